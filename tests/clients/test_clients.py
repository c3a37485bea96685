"""The peers' own clients, unmodified. Each program in `programs/` makes its calls and checks the replies."""

import csv
import subprocess
from pathlib import Path

import pytest

from tests.clients import environments
from tests.dialects.models import repository
from tests.servers import on_both_grpc_transports, shared_servers

# The first test of each client installs it.
pytestmark = [pytest.mark.full, pytest.mark.timeout(900), on_both_grpc_transports]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return repository(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def servers(models):
    with shared_servers(models, "--model-control-mode", "explicit") as server_on:
        yield server_on


@pytest.fixture
def server(servers, grpc_transport):
    return servers(grpc_transport)


def address(server, protocol):
    return f"127.0.0.1:{server.grpc_port if protocol.startswith('grpc') else server.port}"


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("client", "protocol"),
    [
        *(("tritonclient", protocol) for protocol in ("http", "grpc", "http.aio", "grpc.aio")),
        *(("kserve", protocol) for protocol in ("v1", "v2", "grpc")),
        *(("amdinfer", protocol) for protocol in ("http", "grpc")),
    ],
)
def test_a_python_client(server, models, client, protocol):
    python, program = getattr(environments, client)(), Path(__file__).parent / f"programs/with_{client}.py"
    assert run(python, program, protocol, address(server, protocol), models).endswith("passed\n")


@pytest.mark.parametrize(
    ("protocol", "flags"),
    [
        ("http", "-m batched -b 2"),
        ("http", "-m echo --shape x:3 --async --input-tensor-format json --input-data zero"),
        ("grpc", "-m whole --shape x:2,4"),
        ("grpc", "-m amd --input-data zero --async --streaming"),
    ],
)
def test_perf_analyzer(server, tmp_path, protocol, flags):
    bounds = "--concurrency-range 2 --measurement-interval 200 --stability-percentage 999 --max-trials 5"
    target = ["-i", protocol, "-u", address(server, protocol), "-f", tmp_path / "report.csv"]
    printed = run(*environments.perf_analyzer(), *target, *flags.split(), *bounds.split())
    (row,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert int(row["Server Compute Infer"]) > 0, printed
    assert "Execution count" in printed
