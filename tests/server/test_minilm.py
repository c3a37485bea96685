"""A real model, as published, under real clients."""

from contextlib import closing

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.servers import Server, triton_inputs

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
WORDS = [
    "every",
    "caller",
    "gets",
    "the",
    "answer",
    "that",
    "it",
    "would",
    "get",
    "alone",
    "however",
    "many",
    "others",
    "arrive",
    "unannounced",
]


@pytest.mark.parametrize(("file", "batches"), [("model", True), ("model_quantized", False)])
def test_32_callers_each_get_onnx_runtimes_answer(pool, file, batches):
    path = hf_hub_download(REPOSITORY, f"onnx/{file}.onnx")
    saved = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    saved.padding = None
    tokenizer = saved.compile()
    alone = onnxruntime.InferenceSession(path)

    def caller(number):
        transport, rng = ["http", "grpc"][number % 2], np.random.default_rng(number)
        calls = []
        with server.client(transport) as client:
            for _ in range(12):
                text = tokenizer.encode(" ".join(rng.choice(WORDS, rng.integers(1, 40))))
                fields = {
                    "input_ids": text.ids,
                    "attention_mask": text.attention_mask,
                    "token_type_ids": text.type_ids,
                }
                arrays = {name: np.array([values]) for name, values in fields.items()}
                calls.append(
                    (
                        arrays,
                        client.infer(file, triton_inputs(transport, arrays)).as_numpy("last_hidden_state"),
                    )
                )
        return calls

    with closing(Server(path)) as server:
        calls = [call for calls in pool.map(caller, range(32)) for call in calls]
        assert (max(server.batch_sizes(file)) > 1) == batches
    assert len({answer.shape for _, answer in calls}) > 20
    for arrays, answer in calls:
        (expected,) = alone.run(None, arrays)
        assert answer.shape == expected.shape
        assert np.abs(answer - expected).max() <= 1e-5 * np.abs(expected).max()
