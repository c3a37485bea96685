"""Starting and stopping."""

import json
import queue
import re
import signal
import socket
import subprocess
from contextlib import closing

import grpc
import numpy as np
import psutil
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from tests import graphs
from tests.servers import ROOT, Server, batchline, on_both_grpc_transports, tensor, triton_inputs, wait_until

X = np.array([[7]], np.float32)
WIDE = "wide (float[rows, 5000] x) => (float[rows, 5000] y) { y = Neg(x) }"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("model", [graphs.LOOKUP, WIDE, "blob"])
def test_the_printed_curl_line_works(serve, model):
    command = re.search("try: (.*)", serve(model, "--name", "it's odd").log)[1]
    reply = json.loads(subprocess.run(command, shell=True, capture_output=True, check=True).stdout)
    assert reply["outputs"][0]["name"] == "y"


@on_both_grpc_transports
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_what_was_accepted(serve, gate, pool, number):
    server = serve("gated")
    running = pool.submit(server.infer, "gated", tensor([[1]]))
    gate.wait_for_a_batch()
    routed = pool.submit(
        server.call, "/v2/models/gated/infer?", json.dumps({"inputs": [tensor([[2]])]}).encode()
    )
    unary = pool.submit(server.triton_infer, "grpc", "gated", {"x": X})
    streamed = []
    with server.client("grpc") as client, server.connect() as idle:
        client.start_stream(lambda result, error: streamed.append(error or result))
        client.async_stream_infer("gated", triton_inputs("grpc", {"x": X}))
        wait_until(lambda: server.metric("batchline_queue_depth") == 3)

        server.process.send_signal(number)
        wait_until(lambda: not is_listening(server.port))
        assert idle.stream.read() == b""
        gate.open()

        assert server.process.wait(20) == 0
    assert [running.result().data, routed.result().data] == [[1], [2]]
    assert unary.result().as_numpy("y") == streamed[0].as_numpy("y") == 7
    assert "warning" not in server.log
    assert "Traceback" not in server.log


@pytest.mark.parametrize("signals", [1, 2])
def test_a_stuck_model_cannot_keep_the_server_or_its_callers(serve, gate, pool, signals):
    server = serve("gated", "--drain-seconds", 600 if signals == 2 else 1)
    running = pool.submit(server.infer, "gated", tensor([[1]]))
    gate.wait_for_a_batch()
    server.process.terminate()
    if signals == 2:
        wait_until(lambda: "stopping" in server.log)
        server.process.terminate()
    assert (running.result().status, server.process.wait(20)) == (503, 0)


@on_both_grpc_transports
def test_idle_grpc_peers_do_not_delay_stopping(serve):
    server = serve(graphs.ECHO)
    with (
        socket.create_connection(("127.0.0.1", server.grpc_port)),
        grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel,
    ):
        questions = queue.Queue()
        questions.put(
            reflection_pb2.ServerReflectionRequest(
                file_containing_symbol="inference.GRPCInferenceService.ModelInfer"
            )
        )
        answers = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
            iter(questions.get, None)
        )
        assert next(answers).HasField("file_descriptor_response")
        server.process.terminate()
        assert server.process.wait(15) == 0
        questions.put(None)
    assert "warning" not in server.log


@pytest.mark.parametrize(
    "variable", [{"OTEL_PROPAGATORS": "b3"}, {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}]
)
def test_tracing_that_cannot_be_set_up_is_one_line(tmp_path, variable):
    result = batchline("serve", graphs.save(tmp_path, graphs.ECHO), OTEL_TRACES_EXPORTER="otlp", **variable)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr


def test_probes_are_answered_while_a_model_loads(serve, tmp_path):
    (tmp_path / "loading").touch()
    server = serve("gated", until="listening")
    assert server.call("/v2/health/live").status == 200
    assert server.call("/v2/health/ready").json == {"ready": False}
    assert server.call("/v2/models/gated/ready").status == 503
    refused = server.infer("gated", tensor([[1]]))
    assert (refused.status, refused.headers["retry-after"]) == (503, "1")
    (tmp_path / "loading").unlink()
    wait_until(lambda: server.call("/v2/health/ready").status == 200)


def test_a_broken_model_stops_no_other(tmp_path):
    broken = tmp_path / "broken.onnx"
    broken.write_text("not a model")
    paths = [broken, graphs.save(tmp_path, graphs.ECHO)]
    with closing(Server(*paths)) as server:
        assert server.infer("echo", tensor([[1]])).data == [1]
        assert server.infer("broken", tensor([[1]])).status == 503
        assert "broken.onnx can't be served: it is not an ONNX model" in server.log
    checked = batchline("serve", "--check", *paths)
    assert (checked.returncode, checked.stdout) == (2, "echo: ok\n")


@on_both_grpc_transports
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_port_in_use_is_one_line(server, tmp_path, transport, grpc_transport):
    ports = (server.port, 0) if transport == "http" else (0, server.grpc_port)
    path = graphs.save(tmp_path, graphs.ECHO)
    flags = "--http-port", ports[0], "--grpc-port", ports[1], "--grpc-transport", grpc_transport
    result = batchline("serve", path, *flags)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert f"--{transport}-port" in result.stderr


def test_only_loopback_is_listened_on_by_default(server):
    listeners = [
        each for each in psutil.Process(server.process.pid).net_connections() if each.status == "LISTEN"
    ]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in listeners} == {"127.0.0.1"}


@on_both_grpc_transports
def test_after_sigterm_it_is_not_ready_but_serves_until_the_grace_ends(serve):
    server = serve(graphs.ECHO, "--grace-seconds", 600)
    server.process.terminate()
    wait_until(lambda: server.call("/v2/health/ready").status == 503)
    for path in ("/v2/models/echo/infer", "/v2/models/echo/infer?"):
        reply = server.call(path, json.dumps({"inputs": [tensor([[1]])]}).encode())
        assert (reply.data, reply.headers["connection"]) == ([1], "close")
    with server.client("grpc") as client:
        assert (client.is_server_live(), client.is_server_ready()) == (True, False)
        assert client.infer("echo", triton_inputs("grpc", {"x": X})).as_numpy("y") == 7
    server.process.terminate()
    assert server.process.wait(20) == 0


def test_the_grace_ends_by_itself_and_children_are_reaped():
    with closing(Server(ROOT / "examples/word-count", "--grace-seconds", 0.3)) as server:
        children = psutil.Process(server.process.pid).children()
        server.process.terminate()
        assert server.process.wait(20) == 0
    assert [child.is_running() for child in children] == [False]
