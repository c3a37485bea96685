"""Published and real-sized models on QNN's emulator, which takes half a minute for 512 tokens."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import batchline
from benchmarks.models import RESNET

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]


def assert_served_by_qnn(server, path, inputs):
    reference = onnxruntime.InferenceSession(path)
    reply = server.triton_infer("http", path.stem, inputs)
    (expected,), actual = reference.run(None, inputs), reply.as_numpy(reference.get_outputs()[0].name)
    assert (reply.get_response()["parameters"]["device"], actual.shape) == ("qnn", expected.shape)
    assert np.abs(actual - expected).max() <= 2e-2 * np.abs(expected).max()
    assert server.call(f"/v2/models/{path.stem}/placement").json["offload"] >= 0.95


def test_minilm_as_published_answers_any_length(serve):
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    server = serve(path, "--device", "qnn")
    for shape in [(1, 1), (3, 9), (1, 17), (1, 300)]:
        ids = np.random.default_rng(0).integers(1000, 29000, shape)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        assert_served_by_qnn(server, path, inputs)


def test_a_resnet_with_a_symbolic_batch(serve):
    server = serve(RESNET.path, "--device", "qnn")
    for rows in (1, 3):
        images = np.random.default_rng(rows).random((rows, 3, 224, 224), np.float32)
        assert_served_by_qnn(server, RESNET.path, {"x": images})


def test_a_bundled_resnet_compiles_nothing(command, tmp_path):
    bundle = tmp_path / "resnet.batchline"
    flags = ("--device", "qnn", "--max-batch-size", 1, "--output", bundle)
    assert command("compile", RESNET.path, *flags).returncode == 0
    with batchline.load(bundle) as model:
        assert (model.placement.origin, model.placement.offload) == ("bundle", 1)
