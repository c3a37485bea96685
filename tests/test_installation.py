"""The README's own commands, and the two ways of installing from outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from uv import find_uv_bin

from tests.servers import ROOT, Server

README = (ROOT / "README.md").read_text()


def readme_answer(server):
    command = re.search(r"^curl .*?'$", README, re.MULTILINE | re.DOTALL)[0].replace(
        ":8000", f":{server.port}"
    )
    return json.loads(subprocess.run(command, shell=True, capture_output=True, check=True).stdout)


def test_the_readmes_first_request():
    model = re.search(r"^uv run batchline serve (\S+)", README, re.MULTILINE)[1]
    with closing(Server(model, cwd=ROOT)) as server:
        assert readme_answer(server)["outputs"][0]["data"] == ["setosa"]


def test_the_readmes_python(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], {})
    assert "setosa" in capsys.readouterr().out


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installing_elsewhere(tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([find_uv_bin(), "build", "--out-dir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", requirement], check=True)
    shutil.copy(ROOT / "examples/iris.onnx", tmp_path)
    with closing(Server("iris.onnx", command=[tmp_path / "venv/bin/batchline"], cwd=tmp_path)) as server:
        assert readme_answer(server)["outputs"][0]["data"] == ["setosa"]
        with server.client("grpc") as client:
            assert client.is_model_ready("iris")
