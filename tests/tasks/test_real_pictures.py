"""Real models read real pictures."""

import json
import os
import shutil
import subprocess
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import pytest
from PIL import Image

import batchline
from tests.servers import Server
from tests.tasks.pictures import encoded
from tests.workers.xmodel.networks import SHARED, needs_shared_files
from tests.workers.xmodel.test_mnist import read_idx

TRANSFORMERS_PYTHON = os.environ.get("TRANSFORMERS_PYTHON")


@needs_shared_files
def test_the_mnist_xmodel_reads_pngs_of_digits(tmp_path):
    shutil.copy(SHARED / "xmodels/mnist_pynq_zdx8g.xmodel", tmp_path)
    (tmp_path / "model.toml").write_text("[image]\nscale = 0.00392157")
    digits = read_idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)[:16]
    with batchline.load(tmp_path) as model:
        labels = model.infer({"image": [encoded(Image.fromarray(digit)) for digit in digits]})["label"]
    assert list(map(int, labels[:, 0])) == read_idx("t10k-labels-idx1-ubyte.gz", 8)[:16].tolist()


@pytest.mark.full
@pytest.mark.timeout(300)
@pytest.mark.skipif(
    not TRANSFORMERS_PYTHON, reason="needs TRANSFORMERS_PYTHON: a Python with torch, transformers and Pillow"
)
def test_resnet_labels_photos_as_transformers_does(tmp_path):
    photos = [str(files("sklearn.datasets.images") / name) for name in ("china.jpg", "flower.jpg")]
    export = Path(__file__).with_name("export_resnet.py")
    subprocess.run([TRANSFORMERS_PYTHON, export, tmp_path, *photos], check=True)
    expected = json.loads((tmp_path / "expected.json").read_text())
    with closing(Server(tmp_path, "--name", "resnet")) as server:
        for photo in photos:
            url = f"http://127.0.0.1:{server.port}/predictions/resnet"
            reply = json.loads(subprocess.check_output(["curl", "-s", "--data-binary", f"@{photo}", url]))
            assert reply["predictions"] == [[pytest.approx(each, abs=1e-4) for each in expected[photo]]]
