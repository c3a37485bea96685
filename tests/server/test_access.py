"""Keys, origins, hosts and TLS."""

import http.client
import json
import re
import ssl
import subprocess
from contextlib import closing

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import trustme
from tritonclient.utils import InferenceServerException

from batchline_protos.schemas import POOL
from tests import graphs
from tests.servers import (
    Server,
    batchline,
    on_both_grpc_transports,
    request_bytes,
    tensor,
    triton_inputs,
    wait_until,
)

KEY, OTHER_KEY = "first-s3cret", "second-s3cret"
BODY = json.dumps({"inputs": [tensor([[1]])]}).encode()
INFER = "/v2/models/echo/infer"
X = {"x": np.ones((1, 1), np.float32)}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    path = graphs.save(tmp_path_factory.mktemp("locked"), graphs.ECHO)
    flags = ("--log-level", "debug", "--metrics-port", 0, "--allow-origin", "https://App.example:443/")
    with closing(Server(path, *flags, BATCHLINE_API_KEY=f"{KEY} {OTHER_KEY}")) as server:
        yield server
        assert "s3cret" not in server.log
        assert "Traceback" not in server.log


def test_every_route_but_the_probes_needs_a_key(locked):
    paths = locked.call("/openapi.json", headers=bearer(KEY)).json["paths"]
    routes = {(method.upper(), re.sub(r"{.*?}", "echo", path)) for path in paths for method in paths[path]}
    routes |= {
        ("GET", path) for path in ("/docs", "/openapi.json", "/absent", "/v2/health/live/../../../metrics")
    }
    assert len(routes) > 20
    opened = {path for method, path in routes if locked.call(path, method=method).status != 401}
    assert opened == {"/docs", "/v2/health/live", "/v2/health/ready", "/v2/models/echo/ready"}
    assert b"echo" not in locked.call("/v2/models/absent/ready").body
    with closing(http.client.HTTPConnection("127.0.0.1", locked.ports["metrics"])) as connection:
        connection.request("GET", "/metrics")
        assert connection.getresponse().status == 401


@pytest.mark.parametrize("path", [INFER, f"{INFER}?"])
def test_each_request_on_a_connection_is_checked(locked, path):
    offers = [
        f"Bearer {KEY}",
        "",
        f"bearer  {OTHER_KEY}",
        f"Bearer {KEY[:-1]}",
        f"Basic  {KEY}",
        "Bearer ",
        "Bearer é",
    ]
    with locked.connect() as connection:
        replies = []
        for offer in offers:
            connection.send(request_bytes(path, BODY, f"Authorization: {offer}"))
            replies.append(connection.response())
    assert [reply.status for reply in replies] == [200, 401, 200, 401, 401, 401, 401]
    assert replies[1].headers["www-authenticate"] == "Bearer"


def test_a_key_is_asked_for_before_the_body(locked):
    with locked.connect() as connection:
        connection.send(request_bytes(INFER, bytes(1000))[:-1000])
        assert connection.response().status == 401


@on_both_grpc_transports
def test_every_method_but_the_probes_needs_a_key(serve):
    locked = serve(graphs.ECHO, "--api-key", KEY, "--api-key", OTHER_KEY)
    service = POOL.FindServiceByName("inference.GRPCInferenceService")
    paths = [f"/{service.full_name}/{method.name}" for method in service.methods]
    paths += ["/grpc.health.v1.Health/Check", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"]
    with grpc.insecure_channel(f"127.0.0.1:{locked.grpc_port}") as channel:
        calls = {path: channel.stream_stream(path)(iter([b""]), timeout=30) for path in paths}
        for call in calls.values():
            with pytest.raises((grpc.RpcError, StopIteration)):
                [next(call), next(call)]
        opened = {
            path.rpartition("/")[2] for path, call in calls.items() if call.code().name != "UNAUTHENTICATED"
        }
    assert opened == {"ServerLive", "ServerReady", "ModelReady", "Check"}
    assert locked.triton_infer("grpc", "echo", X, headers=bearer(OTHER_KEY)).as_numpy("y") == 1


def test_the_printed_curl_line_takes_the_key_from_its_variable(locked):
    command = f"BATCHLINE_API_KEY={KEY}; " + re.search("try: (.*)", locked.log)[1]
    assert b"outputs" in subprocess.run(command, shell=True, capture_output=True, check=True).stdout


def test_keys_in_a_file_are_rotated_while_serving(serve, tmp_path):
    keys = tmp_path / "keys"
    keys.write_bytes(f"\ufeff# ours\r\n{KEY} \r\n\r\n".encode())
    server = serve(graphs.ECHO, "--api-key-file", keys)

    def statuses():
        return [server.call(INFER, BODY, bearer(key)).status for key in (KEY, OTHER_KEY, "")]

    assert statuses() == [200, 401, 401]
    keys.write_text(OTHER_KEY)
    wait_until(lambda: statuses() == [401, 200, 401])
    keys.write_text("")
    wait_until(lambda: "holds no key" in server.log)
    assert statuses() == [401, 200, 401]


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (["--api-key", ""], {}, "can't be empty"),
        (["--api-key", "two s3cret"], {}, "no spaces"),
        ([], {"BATCHLINE_API_KEY": ""}, "is empty"),
        (["--api-key-file", "absent"], {}, "can't be read"),
        (["--allow-origin", "app.example"], {}, "https://"),
        (["--tls-client-ca", "absent"], {}, "--tls-cert"),
        (["--tls-cert", __file__, "--tls-key", __file__], {}, "PEM"),
    ],
)
def test_a_guard_that_cannot_be_set_up_stops_the_server(tmp_path, flags, variables, message):
    result = batchline("serve", graphs.save(tmp_path, graphs.ECHO), "--http-port=0", *flags, **variables)
    assert (result.returncode, result.stderr.count("\n"), message in result.stderr) == (2, 1, True), (
        result.stderr
    )
    assert "s3cret" not in result.stderr


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "LOCALHOST:1", "origin": "http://localhost:1"}, 200),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, 200),
        (
            {"host": "rebound.example", "origin": "http://rebound.example", "sec-fetch-site": "same-origin"},
            403,
        ),
        ({"host": "localhost.evil.example"}, 403),
        ({"host": "127.0.0.1.evil.example"}, 403),
        ({"host": "10.0.0.1"}, 403),
        ({"host": "["}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
        (
            {"origin": "http://evil.example", "sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
            403,
        ),
    ],
)
def test_pages_elsewhere_and_foreign_hosts_are_refused(server, headers, status):
    replies = [server.call(INFER, BODY, headers), server.call("/v2", headers=headers)]
    assert [reply.status for reply in replies] == [status] * 2
    assert not any("access-control-allow-origin" in reply.headers for reply in replies)


def test_a_named_origin_is_let_in(locked):
    page = {"origin": "https://app.example", "sec-fetch-site": "cross-site"}
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    replies = [
        locked.call(INFER, headers=page | asking, method="OPTIONS"),
        locked.call(INFER, BODY, page | bearer(KEY)),
        locked.call(INFER, BODY, page),
    ]
    assert [reply.status for reply in replies] == [200, 200, 401]
    assert {reply.headers["access-control-allow-origin"] for reply in replies} == {"https://app.example"}
    assert locked.call(INFER, BODY, {"origin": "https://app.example.evil"} | bearer(KEY)).status == 403


def test_a_named_host_is_let_in(serve):
    server = serve(graphs.ECHO, "--allow-host", "Models.Example")
    assert [server.call(INFER, BODY, {"host": host}).status for host in ("models.example:443", "other")] == [
        200,
        403,
    ]
    assert server.metric("batchline_requests_total", outcome="forbidden") == 1


@on_both_grpc_transports
@pytest.mark.parametrize("checks_callers", [False, True])
def test_tls_on_both_transports(serve, tmp_path, checks_callers):
    authority, stranger = trustme.CA(), trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    for name, issuer in {"server": authority, "caller": authority, "stranger": stranger}.items():
        issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    flags = ["--tls-cert", tmp_path / "server", "--tls-key", tmp_path / "server", "--metrics-port", 0]
    server = serve(graphs.ECHO, *flags, *["--tls-client-ca", ca] * checks_callers)

    def over_http(identity, port=server.port, request=("POST", INFER, BODY)):
        context = ssl.create_default_context(cafile=ca)
        if identity:
            context.load_cert_chain(tmp_path / identity)
        with closing(
            http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=30)
        ) as connection:
            try:
                connection.request(*request)
                return connection.getresponse().status == 200
            except OSError:
                return False

    def over_grpc(identity):
        own = identity and tmp_path / identity
        files = {"root_certificates": ca, "private_key": own, "certificate_chain": own}
        with tritonclient.grpc.InferenceServerClient(
            f"127.0.0.1:{server.grpc_port}", ssl=True, **files
        ) as client:
            try:
                return client.infer("echo", triton_inputs("grpc", X)).as_numpy("y") == 1
            except InferenceServerException:
                return False

    for call in (over_http, over_grpc):
        assert [call(each) for each in ("caller", None, "stranger")] == [True, *[not checks_callers] * 2]
    assert over_http(None, server.ports["metrics"], ("GET", "/v2/health/ready"))
    with pytest.raises((OSError, http.client.HTTPException)):
        server.call("/v2")
    assert "try: curl https://" in server.log
    assert "Traceback" not in server.log
