"""A published model under the `openai` client."""

from contextlib import closing

import numpy as np
import openai
import pytest

from tests.servers import Server

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# How sentence-transformers' own embedding of "Hello World" starts.
HELLO = [-0.034477, 0.031023, 0.006735, 0.026109, -0.039362, -0.160302]


@pytest.mark.parametrize(("file", "tolerance"), [("", 1e-5), ("/onnx/model_quantized.onnx", 2e-2)])
def test_the_openai_client(file, tolerance):
    texts = ["Hello World", "Hello there", "word " * 200]
    with (
        closing(Server(f"hf://{REPOSITORY}{file}")) as server,
        openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="unused") as client,
    ):
        together = client.embeddings.create(model=REPOSITORY, input=texts)
        assert together.usage.prompt_tokens == 4 + 4 + 202
        np.testing.assert_allclose(together.data[0].embedding[: len(HELLO)], HELLO, atol=tolerance)
        for text, each in zip(texts, together.data, strict=True):
            alone = client.embeddings.create(model="all-MiniLM-L6-v2", input=text, encoding_format="float")
            np.testing.assert_allclose(alone.data[0].embedding, each.embedding, atol=1e-6)
        with pytest.raises(openai.BadRequestError, match="302 tokens, and the model's limit is 256"):
            client.embeddings.create(model=REPOSITORY, input="word " * 300)
        with pytest.raises(openai.NotFoundError, match="all-MiniLM-L6-v2"):
            client.embeddings.create(model="text-embedding-3-small", input="Hello")
