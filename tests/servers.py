"""Real server processes on free ports, and the plainest ways of calling them."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import np_to_triton_dtype

ROOT = Path(__file__).parents[1]
BATCHLINE = [sys.executable, "-m", "batchline"]
CLIENTS = {"http": tritonclient.http, "grpc": tritonclient.grpc}
on_both_grpc_transports = pytest.mark.parametrize("grpc_transport", ["ngh2", "grpcio"], indirect=True)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def environment(**extra):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "BATCHLINE_"))
    }
    return inherited | {"PYTHONPATH": str(ROOT / "tests/plugins"), "BATCHLINE_GRACE_SECONDS": "0"} | extra


def batchline(*arguments, command=BATCHLINE, **variables):
    return subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment(**variables),
        timeout=60,
    )


def tensor(values, name="x", datatype="FP32", **fields):
    return {"name": name, "datatype": datatype, "shape": list(np.shape(values)), "data": values} | fields


def request_bytes(path, body, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


@dataclass
class Response:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.body, parse_constant=refuse)

    @property
    def data(self):
        assert self.status == 200, self.body
        return self.json["outputs"][0]["data"]


class RawConnection:
    """Sends exactly the bytes that it is given."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall
        self.stream = self.socket.makefile("rb")

    def response(self):
        status = int(self.stream.readline().split()[1])
        headers = {name.lower(): value for name, value in http.client.parse_headers(self.stream).items()}
        return Response(status, headers, self.stream.read(int(headers.get("content-length", 0))))

    def close(self):
        self.stream.close()
        self.socket.close()


class Server:
    def __init__(self, *arguments, command=BATCHLINE, until="ready; try", cwd=None, patience=60, **variables):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*command, "serve", *map(str, arguments), "--http-port", "0", "--grpc-port", "0"],
            stderr=self._log,
            env=environment(**variables),
            cwd=cwd,
        )
        try:
            wait_until(lambda: until in self.log or self.process.poll() is not None, patience)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.close()
            raise
        self.ports = {purpose: int(port) for port, purpose in re.findall(r":(\d+) for (\w+)", self.log)}
        self.port, self.grpc_port = self.ports["HTTP"], self.ports.get("gRPC")

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def connect(self):
        return closing(RawConnection(self.port))

    def call(self, path, body=None, headers=None, method=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
            reply = connection.getresponse()
            return Response(
                reply.status, {name.lower(): value for name, value in reply.getheaders()}, reply.read()
            )

    def infer(self, model, *inputs, headers=None, **fields):
        return self.call(
            f"/v2/models/{model}/infer", json.dumps({"inputs": inputs, **fields}).encode(), headers
        )

    def client(self, transport):
        port = self.port if transport == "http" else self.grpc_port
        patience = {"network_timeout": 600} if transport == "http" else {}
        return closing(CLIENTS[transport].InferenceServerClient(f"127.0.0.1:{port}", **patience))

    def triton_infer(self, transport, model, arrays, outputs=None, **options):
        """One call from an unmodified tritonclient."""
        wanted = outputs and [CLIENTS[transport].InferRequestedOutput(name) for name in outputs]
        with self.client(transport) as client:
            return client.infer(model, triton_inputs(transport, arrays), outputs=wanted, **options)

    def statistics(self, model):
        return self.call(f"/v2/models/{model}/stats").json["model_stats"][0]

    def batch_sizes(self, model):
        stats = self.statistics(model)["batch_stats"]
        return {entry["batch_size"]: entry["compute_infer"]["count"] for entry in stats}

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("/metrics").body.decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def close(self):
        self.process.kill()
        self.process.wait()
        self._log.close()


@contextmanager
def shared_servers(*arguments):
    """Gives a server for a gRPC transport, started when first wanted. None may log a traceback."""

    def checked(server):
        assert server.process.poll() is None
        assert "Traceback" not in server.log, server.log

    @cache
    def server_on(transport):
        server = stack.enter_context(closing(Server(*arguments, "--grpc-transport", transport)))
        stack.callback(checked, server)
        return server

    with ExitStack() as stack:
        yield server_on


def triton_inputs(transport, arrays, **encoding):
    inputs = []
    for name, array in arrays.items():
        inputs.append(CLIENTS[transport].InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, **encoding)
    return inputs
