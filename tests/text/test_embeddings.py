"""/v1/embeddings, and how a request's texts reach the model."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_allclose

import batchline
from batchline_protos.errors import ExpiredError
from tests import servers
from tests.servers import Server
from tests.text import folders
from tests.text.folders import LIMIT, PLAIN, SENTENCE, embedding, sentences, write


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("texts")
    write(root / "mean", PLAIN | SENTENCE | {"model.toml": b'aliases = ["me/mean"]'}, place="onnx/model.onnx")
    write(root / "mixer", PLAIN | SENTENCE, folders.ROW_MIXER)
    write(root / "unknown", PLAIN)
    write(root / "ranker", PLAIN, folders.CROSS_ENCODER)
    with closing(Server(root, "--device", "cpu", "--max-queue", "64")) as server:
        yield server


def embed(server, texts, path="/v1/embeddings", **fields):
    return server.call(path, json.dumps({"model": "mean", "input": texts} | fields).encode())


def assert_embeds(reply, texts):
    assert reply.status == 200, reply.body
    assert [each["index"] for each in reply.json["data"]] == list(range(len(texts)))
    assert_allclose(
        [each["embedding"] for each in reply.json["data"]], list(map(embedding, texts)), atol=1e-5
    )


@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/embeddings?not=direct"])
def test_one_string(server, path):
    reply = embed(server, "a b c", path, model="me/mean", dimensions=3, user="anyone")
    assert_embeds(reply, ["a b c"])
    assert reply.json["usage"] == {"prompt_tokens": 5, "total_tokens": 5}
    assert (reply.json["model"], reply.json["object"]) == ("me/mean", "list")


def test_the_announced_command_sends_a_text(server):
    assert f"try: curl http://127.0.0.1:{server.port}/predictions/mean -d Hello" in server.log
    assert len(server.call("/predictions/mean", b"Hello").json["predictions"][0]["embedding"]) == 3


def test_base64(server):
    data = embed(server, ["a", "b c"], encoding_format="base64").json["data"]
    decoded = [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in data]
    assert_allclose(decoded, [embedding("a"), embedding("b c")], atol=1e-5)


def test_the_most_texts_keep_their_order(server):
    texts = sentences(2048)
    reply = embed(server, texts)
    assert_embeds(reply, texts)
    assert reply.json["usage"]["total_tokens"] == sum(len(text.split()) + 2 for text in texts)
    assert max(server.batch_sizes("mean")) > 1


def test_a_model_that_mixes_rows_gets_each_text_alone(server):
    texts = sentences(200)
    assert_embeds(embed(server, texts, model="mixer"), texts)
    assert server.batch_sizes("mixer") == {1: 200}


def test_a_long_text_fails_only_its_own_caller(server):
    texts = [text if place % 4 else "a " * LIMIT for place, text in enumerate(sentences(96))]
    with ThreadPoolExecutor(16) as callers:
        replies = list(callers.map(lambda text: embed(server, text), texts))
    assert {reply.status for reply in replies[::4]} == {400}
    for place in set(range(96)) - set(range(0, 96, 4)):
        assert_embeds(replies[place], [texts[place]])


@pytest.mark.parametrize("repeats", [LIMIT, 1_000_000])
def test_truncation_keeps_the_start(server, repeats):
    reply = embed(server, "a b " + "c " * repeats, truncate=True)
    assert_embeds(reply, ["a b " + "c " * (LIMIT - 4)])
    assert reply.json["usage"]["prompt_tokens"] == LIMIT


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"input": ["a", "b " * 11]}, 400, "has 13 tokens, and the model's limit is 12"),
        ({"input": "a \u00e9 " * 100_000}, 400, "has 500000 bytes, of which the first 384 make"),
        ({"input": " " * 100_000 + "a", "truncate": True}, 413, "no more than that is read"),
        ({"input": ["a"] * 2049}, 413, "may hold 2048 texts"),
        ({"input": []}, 400, "at least one text"),
        ({"input": [[1, 2]]}, 400, "Token arrays are not supported"),
        ({"input": None}, 400, "$.input"),
        ({"input": "\ud800"}, 400, "expected a JSON object"),
        ({"dimensions": 2}, 400, "dimensions: only the model's own 3"),
        ({"encoding_format": "int8"}, 400, "$.encoding_format"),
        ({"priority": "soon"}, 400, "parameter 'priority'"),
        ({"model": "other/mean"}, 404, "the embedding models are"),
        ({"model": "ranker"}, 400, "gives score, not embeddings"),
        ({"model": "unknown"}, 400, "set `pooling`"),
    ],
)
def test_refusals_have_openais_form(server, fields, status, message):
    reply = embed(server, "a", **fields)
    assert (reply.status, reply.json["error"]["type"]) == (status, "invalid_request_error")
    assert message in reply.json["error"]["message"]


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_the_v2_routes_take_text_as_bytes(server, transport):
    result = server.triton_infer(transport, "mean", {"text": np.array([b"a b", b"c"], object)})
    assert_allclose(result.as_numpy("embedding"), [embedding("a b"), embedding("c")], atol=1e-5)


def test_predictions_scores_pairs_and_refuses_what_is_not_text(server):
    body = json.dumps({"text": "a", "text_pair": ["b", "b c"]}).encode()
    scores = [each["score"] for each in server.call("/predictions/ranker", body).json["predictions"]]
    assert_allclose(scores, 1 / (1 + np.exp([-2, -3])), atol=1e-5)
    refusal = server.call("/predictions/mean", b"a \xff")
    assert (refusal.status, refusal.json["error"]) == (400, "expected text in UTF-8, but byte 2 is not")


def test_a_large_request_neither_fills_the_queue_nor_goes_first(tmp_path):
    folder = write(tmp_path, PLAIN | SENTENCE, folders.ROW_MIXER)
    with batchline.load(folder, device="cpu", max_queue=1000) as model:
        large = model.submit({"text": ["a"] * 2048})
        model.infer({"text": "b"})
        model.infer({"input_ids": [[1]], "attention_mask": [[1]]})
        assert not large.done()
        assert len(large.result()["embedding"]) == 2048


def test_a_request_that_expires_leaves_the_model_serving(tmp_path):
    with batchline.load(write(tmp_path, PLAIN | SENTENCE, folders.ROW_MIXER), device="cpu") as model:
        with pytest.raises(ExpiredError):
            model.infer({"text": ["a"] * 2048}, timeout=30_000)
        assert_allclose(model.infer({"text": "b"})["embedding"], [embedding("b")], atol=1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"text": "a "b" c"}', "not valid JSON"),
        (b"'{text: a}'", "not valid JSON"),
        (b'{"Txet": "a"}', "unknown option 'Txet'"),
        (b"text=a&topk=1", "unknown option 'topk'"),
        (b'{"text": "a", "text_pair": []}', "at least one text"),
    ],
)
def test_a_faulty_request_is_not_scored_as_a_text(server, body, message):
    reply = server.call("/predictions/ranker", body, {"content-type": "application/x-www-form-urlencoded"})
    assert reply.status == 400
    assert message in reply.json["error"]


@pytest.mark.parametrize(
    "body", [b"a b", b'{"inputs": "a b"}', b'["a b"]', b"text=a+b", b"truncate=true&text=a%20b"]
)
def test_each_form_that_curl_sends_gives_the_texts_own_answer(server, body):
    reply = server.call("/predictions/mean", body, {"content-type": "application/x-www-form-urlencoded"})
    assert_allclose(reply.json["predictions"][0]["embedding"], embedding("a b"), atol=1e-5)


def test_a_lone_text_pair_is_not_taken_for_the_text(server):
    pair = {"name": "text_pair", "datatype": "BYTES", "shape": [1], "data": ["a"]}
    reply = server.call("/v2/models/ranker/infer", json.dumps({"inputs": [pair]}).encode())
    assert reply.status == 400
    assert "'text'" in reply.json["error"]


def test_run_scores_a_pair(tmp_path):
    folder = write(tmp_path, PLAIN, folders.CROSS_ENCODER)
    result = servers.batchline("run", folder, "a", "--text-pair", "b c", "--json", "--device", "cpu")
    assert json.loads(result.stdout)["predictions"] == [{"score": pytest.approx(1 / (1 + np.exp(-3)))}]


def test_bench_sends_a_text(server):
    url = f"http://127.0.0.1:{server.port}/v2/models/mean"
    before = server.metric("batchline_requests_total", model="mean/predict", outcome="success")
    result = servers.batchline(
        "bench", url, "--input=a b", "--rate=20", "--seconds=0.1", "--warmup-seconds=0"
    )
    assert result.returncode == 0, result.stderr
    assert server.metric("batchline_requests_total", model="mean/predict", outcome="success") > before
