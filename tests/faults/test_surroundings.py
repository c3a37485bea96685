"""A full disk, a cache that can't be written, a port in use and a trace collector that is away."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import numpy as np
import psutil
import pytest

from tests import graphs
from tests.faults.models import PYTHON
from tests.servers import (
    BATCHLINE,
    RawConnection,
    Server,
    batchline,
    environment,
    request_bytes,
    tensor,
    wait_until,
)

ROOM_BYTES = 32 << 10
WITH_LITTLE_ROOM = [
    sys.executable,
    "-c",
    f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, [{ROOM_BYTES}] * 2); "
    "from batchline.cli.main import main; main()",
]
"""A write fails, as on a full disk, once its file is that large."""
WIDTH = 256
ONES = tensor([[1] * WIDTH])


@pytest.fixture
def model(tmp_path):
    return graphs.save(tmp_path, graphs.linear(np.eye(WIDTH, dtype="f")))


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def serve(scratch):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            closing(Server(*arguments, TMPDIR=str(scratch), **options))
        )


def assert_answers(server):
    assert server.infer("linear", ONES).data == pytest.approx([1] * WIDTH, rel=1e-3)


def only_line(refusal):
    assert (refusal.returncode, refusal.stderr.count("\n")) == (2, 1), refusal.stderr
    return refusal.stderr


def test_an_update_that_finds_the_disk_full_says_so_and_the_old_model_serves_on(serve, tmp_path, scratch):
    (file := tmp_path / "python/model.py").parent.mkdir()
    file.write_text(PYTHON)
    server = serve(file.parent, "--model-control-mode", "explicit", command=WITH_LITTLE_ROOM)
    file.write_text(PYTHON.replace("+ 1", "+ 2") + "#" * ROOM_BYTES)
    refusal = server.call("/v2/repository/models/python/load", b"")
    assert (refusal.status, "TMPDIR" in refusal.json["error"]) == (400, True)
    assert f"needs room in {scratch}" in server.log
    (worker,) = psutil.Process(server.process.pid).children()
    worker.kill()
    assert server.infer("python", tensor([[1] * 4])).data == [2] * 4
    assert len(list(scratch.iterdir())) == 1


def test_a_bundle_is_neither_half_written_nor_half_unpacked(model, tmp_path, scratch):
    bundle = tmp_path / "out/linear.batchline"
    bundle.parent.mkdir()
    compiling = ("compile", model, "--device", "cpu", "--output", bundle)
    assert batchline(*compiling).returncode == 0
    before = bundle.read_bytes()
    assert f"{bundle} can't be written" in only_line(batchline(*compiling, command=WITH_LITTLE_ROOM))
    assert [path.read_bytes() for path in bundle.parent.iterdir()] == [before]
    refusal = batchline("serve", "--check", bundle, command=WITH_LITTLE_ROOM, TMPDIR=str(scratch))
    assert f"needs room in {scratch}" in only_line(refusal)
    assert not list(scratch.iterdir())


def test_the_cpu_stands_in_for_a_device_that_has_no_room_to_compile(serve, model, scratch):
    server = serve(model, "--device", "qnn", "--fallback", "cpu", command=WITH_LITTLE_ROOM)
    assert_answers(server)
    assert f"needs room in {scratch}" in server.log


def test_a_cache_that_cannot_be_written_costs_only_a_warning(serve, model):
    server = serve(model, "--device", "qnn", "--cache-dir", model / "cache")
    assert_answers(server)
    assert server.infer("linear", ONES).json["parameters"]["device"] == "qnn"
    assert f"can't be kept in {model / 'cache'} (--cache-dir)" in server.log


def test_a_log_that_cannot_be_written_stops_nothing(tmp_path):
    (file := tmp_path / "noisy.py").write_text(PYTHON)
    command = [*BATCHLINE, "serve", file, "--http-port", "0", "--no-grpc"]
    with ExitStack() as stack:
        full = stack.enter_context(open("/dev/full", "wb"))  # noqa: PTH123
        process = stack.enter_context(subprocess.Popen(command, stdout=full, stderr=full, env=environment()))
        stack.callback(process.kill)
        (listening,) = wait_until(psutil.Process(process.pid).net_connections, 60)

        def status(value):
            body = json.dumps({"inputs": [tensor([[value] * 4])]}).encode()
            with closing(RawConnection(listening.laddr.port)) as connection:
                connection.send(request_bytes("/v2/models/noisy/infer", body))
                return connection.response().status

        wait_until(lambda: status(1) == 200, 60)
        # Far more tracebacks than the buffer of standard error holds.
        assert [status(value) for value in (-1, 1) * 50] == [500, 200] * 50
        process.terminate()
        assert process.wait(30) == 0


@pytest.mark.parametrize(
    ("flag", "transport"),
    [("--http-port", "ngh2"), ("--metrics-port", "ngh2"), ("--grpc-port", "ngh2"), ("--grpc-port", "grpcio")],
)
def test_a_port_in_use_is_one_line_that_names_its_flag(model, flag, transport):
    # A server that shares its port must not be robbed of half of its callers.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        ports = {"--http-port": 0, "--grpc-port": 0, flag: taken.getsockname()[1]}
        flags = [f"{name}={port}" for name, port in ports.items()]
        line = only_line(batchline("serve", model, "--grpc-transport", transport, *flags))
    assert [word for word in (f"127.0.0.1:{ports[flag]}", "in use", flag) if word not in line] == []


@pytest.fixture(params=["http/protobuf", "grpc"])
def collector(request):
    """A port that refuses connections until it listens, and the variables that send spans there."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield (
            port,
            {
                "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port.getsockname()[1]}",
                "OTEL_EXPORTER_OTLP_PROTOCOL": request.param,
                "OTEL_BSP_SCHEDULE_DELAY": "10",
            },
        )


@pytest.mark.parametrize("accepts", [False, True])
def test_a_collector_that_is_away_is_reported_once_and_costs_no_request(serve, model, collector, accepts):
    port, variables = collector
    if accepts:
        port.listen()
    server = serve(model, OTEL_EXPORTER_OTLP_TIMEOUT="0.2", **variables)
    wait_until(lambda: assert_answers(server) or "the trace collector takes no spans" in server.log)
    assert_answers(server)
    server.process.terminate()
    assert server.process.wait(30) == 0
    _, _, afterwards = server.log.partition("OTEL_EXPORTER_OTLP_ENDPOINT")
    assert "export" not in afterwards


def test_a_collector_that_never_answers_does_not_hold_up_the_exit(serve, model, collector):
    port, variables = collector
    port.listen()
    server = serve(model, OTEL_EXPORTER_OTLP_TIMEOUT="600", **variables)
    assert_answers(server)
    server.process.terminate()
    assert server.process.wait(60) == 0
    assert "did not take the last spans" in server.log
