"""KServe's V1 protocol."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.servers import Server


def predict(server, model, body, **options):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return server.call(f"/v1/models/{model}:predict", body, **options)


@pytest.mark.parametrize(
    ("model", "body", "predictions"),
    [
        ("echo", {"instances": [[1, 2], [3, 4]]}, [{"y": [1, 2], "y2": [2, 4]}, {"y": [3, 4], "y2": [6, 8]}]),
        ("echo/versions/1", {"inputs": [[1, 2]]}, {"y": [[1, 2]], "y2": [[2, 4]]}),
        ("pair", {"instances": [{"b": [1, 1], "a": [5, 7]}]}, [[4, 6]]),
        ("pair", {"inputs": {"b": [[1, 1]], "a": [[5, 7]]}}, [[4, 6]]),
        ("sum0", {"inputs": [[1, 2], [10, 20]]}, [[11, 22]]),
        ("pets", {"instances": [[float("nan"), "-Infinity", 0.1, 1]]}, [["NaN", "-Infinity", 0.1, 1]]),
        ("text", {"instances": [["caf\u00e9", {"b64": "aGk="}]]}, [["caf\u00e9", "hi"]]),
        ("integers", {"instances": [[], []]}, [[], []]),
    ],
)
def test_predictions(server, model, body, predictions):
    assert predict(server, model, body).json == {"predictions": predictions, "parameters": {"device": "cpu"}}


@pytest.mark.parametrize(
    ("model", "body", "mention"),
    [
        ("echo", b"{", "JSON"),
        ("echo", b'{"instances":' + b"[" * 100_000, "JSON"),
        ("echo", b'{"instances":[[1e999, NaN]]}', "range"),
        ("echo", {}, "neither"),
        ("echo", {"instances": [[1]], "inputs": [[1]]}, "both"),
        ("echo", {"instances": 1}, "instances"),
        ("echo", {"instances": []}, "at least one"),
        ("echo", {"instances": [[1], [2, 3]]}, "ragged"),
        ("echo", {"instances": [[None]]}, "null"),
        ("echo", {"instances": [{"z": [1]}]}, "unknown input 'z'"),
        ("echo", {"instances": [[1]], "parameters": {"priority": "soon"}}, "'priority'"),
        ("integers", {"instances": [[128]]}, "-128 to 127"),
        ("integers", {"instances": [[1.5]]}, "1.5"),
        ("pair", {"instances": [[1, 2]]}, "['a', 'b']"),
        ("pair", {"instances": [{"a": [1, 2], "b": [1, 2]}, {"a": [1, 2]}]}, "instance 1"),
        ("text", {"instances": [[{"b64": "!"}]]}, "base64"),
        ("sum0", {"instances": [[1, 2], [3, 4]]}, "send 'inputs'"),
        ("amd_text", {"instances": ["a", "b"]}, "rank 2"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request(server, model, body, mention):
    reply = predict(server, model, body)
    assert reply.status == 400
    assert mention in reply.json["error"]


def test_the_other_routes_and_every_error_has_text(server):
    assert server.call("/").json == {"status": "alive"}
    assert "echo" in server.call("/v1/models").json["models"]
    assert "echo" in [model["id"] for model in server.call("/v1/models").json["data"]]
    assert server.call("/v1/models/echo").json == {"name": "echo", "ready": True}
    for status, reply in [
        (404, server.call("/v1/models/nope")),
        (404, predict(server, "nope", {"instances": [[1]]})),
        (404, server.call("/v1/nope")),
        (501, server.call("/v1/models/echo:explain", b"{}")),
    ]:
        assert (reply.status, bool(reply.json["error"])) == (status, True)


def test_predictions_are_batched_counted_and_bounded(tmp_path):
    (tmp_path / "gated.gated").touch()
    (tmp_path / "blob.blob").touch()
    flags = ["--max-batch-size", 2, "--max-delay-ms", 60_000, "--max-request-bytes", 200]
    with closing(Server(tmp_path, *flags)) as server, ThreadPoolExecutor() as pool:
        replies = pool.map(lambda value: predict(server, "gated", {"instances": [[value]]}), [1, 2])
        assert [reply.json["predictions"] for reply in replies] == [[[1]], [[2]]]
        assert server.batch_sizes("gated") == {2: 1}
        assert server.metric("batchline_requests_total", outcome="success") == 2

        body, zipped = b'{"instances":[{"b64":"/w=="}]}', {"Content-Encoding": "gzip"}
        assert predict(server, "blob", gzip.compress(body), headers=zipped).json["predictions"] == [
            {"b64": "/w=="}
        ]
        assert predict(server, "blob", body.ljust(201)).status == 413
        assert predict(server, "blob", gzip.compress(body.ljust(201)), headers=zipped).status == 413
