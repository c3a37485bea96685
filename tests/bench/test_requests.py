"""What is sent, and where."""

import json
import shutil
import socket
import ssl
import subprocess
from contextlib import closing

import numpy as np
import pytest

from batchline.bench.address import parse_headers
from batchline.bench.inputs import parse_shapes
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.errors import SetupError
from batchline_protos.signature import Signature
from tests.bench.scripted import ScriptedServer, measure
from tests.servers import tensor


def received_requests(server, count):
    for _, headers, body in server.received[:count]:
        length = headers["inference-header-content-length"]
        yield decode_request(Signature((), ()), length and int(length), body)[0]


def test_a_full_url_and_headers_reach_the_server(scripted):
    scripted.reply_headers = {"Connection": "close"}
    url = f"{scripted.url}/proxy/v2/models/m/versions/2"
    report = measure(url, headers=parse_headers(["Authorization: Bearer secret"]))
    path, headers, _ = scripted.received[-1]
    assert (path, headers["authorization"]) == ("/proxy/v2/models/m/versions/2/infer", "Bearer secret")
    assert (report.transport, report.steps[0].errors) == ("json", {})
    assert "secret" not in repr(report)


def test_shape_and_rows_size_a_made_up_input(scripted):
    measure(scripted.url, shapes=parse_shapes(["x=1,128"]), rows=5, seconds=0.01)
    [request] = received_requests(scripted, 1)
    assert request.inputs["x"].shape == (5, 128)


@pytest.mark.parametrize("transport", ["json", "binary"])
def test_real_inputs_are_sent_in_turn(scripted, tmp_path, transport):
    files = [tmp_path / name for name in ("a.npy", "b.npz", "c.json")]
    np.save(files[0], np.float32([[1]]))
    np.savez(files[1], x=np.float32([[2]]))
    fields = {"parameters": {"priority": 1}, "outputs": [{"name": "y"}]}
    files[2].write_text(json.dumps({"inputs": [tensor([[3]], parameters={"unit": "cm"})], **fields}))
    measure(scripted.url, given=files, transport=transport, seconds=0.2)
    requests = list(received_requests(scripted, 6))
    assert [request.inputs["x"].item() for request in requests] == [1, 2, 3, 1, 2, 3]
    last = requests[-1]
    assert (last.parameters, last.outputs) == ({"priority": 1}, ("y",))
    assert last.input_parameters == {"x": {"unit": "cm"}}


def test_text_is_sent_to_a_model_that_takes_it(scripted):
    scripted.inputs = [{"name": "text", "datatype": "BYTES", "shape": [-1, 1]}]
    measure(scripted.url, given=["héllo"], rows=2, seconds=0.01)
    [request] = received_requests(scripted, 1)
    assert request.inputs["text"].tolist() == [["héllo".encode()]] * 2


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_checks_the_certificate(tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with closing(ScriptedServer(tls)) as server:
        with pytest.raises(SetupError, match="certificate verify failed"):
            measure(server.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert measure(server.url).steps[0].succeeded


def test_a_refused_request_fails_with_the_servers_message_before_any_load(scripted):
    scripted.script = lambda number: (400, {"error": "x must be square"})
    with pytest.raises(SetupError, match=r"x must be square \(400\); --shape or --input"):
        measure(scripted.url)
    assert len(scripted.received) == 1


def test_a_closed_port_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(SetupError, match="can't be reached"):
            measure(f"http://127.0.0.1:{unused.getsockname()[1]}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": None}, r"models \['m', 'other'\]; name one with --model"),
        ({"model": "other"}, "does not describe model 'other': no such thing"),
        ({"concurrency": "1,0"}, "--concurrency takes whole numbers"),
        ({"rate": "nan"}, "--rate takes numbers"),
        ({"rate": "1", "concurrency": "1"}, "give one of them"),
        ({"transport": "grpc"}, "needs the server's grpc:// URL"),
        ({"shapes": {"z": (1,)}}, r"inputs are \['x'\]"),
        ({"rows": 10**12}, "over 1 GiB"),
        ({"given": ["words"]}, "does not take text"),
    ],
)
def test_mistakes_are_named(scripted, options, message):
    scripted.models = ["m", "other"]
    with pytest.raises(SetupError, match=message):
        measure(scripted.url, **{"model": "m"} | options)
    assert not scripted.received


@pytest.mark.parametrize("line", ["no colon", "Key: a\r\nOther: b"])
def test_a_malformed_header_is_refused(line):
    with pytest.raises(SetupError, match="--header takes"):
        parse_headers([line])
