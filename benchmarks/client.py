"""Single requests to a running server. Each opens its own connection, so any thread may send one."""

import http.client
from contextlib import closing
from dataclasses import dataclass

import grpc
import numpy as np

from benchmarks import HOST, BenchmarkError
from benchmarks.dialects import Dialect, Message, OpenInferenceGrpc
from benchmarks.models import Tensors

TIMEOUT_S = 30

# A shared subchannel would remember a refused connection and back off while the server starts.
_CHANNEL_OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


class RequestError(BenchmarkError):
    """The server could not be reached, or answered with an error."""


@dataclass(frozen=True)
class Client:
    port: int
    dialect: Dialect

    @property
    def speaks_grpc(self) -> bool:
        return isinstance(self.dialect, OpenInferenceGrpc)

    def infer(self, request: Tensors) -> np.ndarray:
        return self.dialect.decode(self.send(self.dialect.encode(request)))

    def send(self, message: Message) -> bytes:
        return _call_grpc(self.port, message) if self.speaks_grpc else call_http(self.port, "POST", message)


def call_http(port: int, method: str, message: Message, extra_s: float = 0) -> bytes:
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=TIMEOUT_S + extra_s)) as connection:
            connection.request(method, message.path, message.body, message.headers)
            response = connection.getresponse()
            reply = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise RequestError(repr(error)) from error
    if response.status != http.client.OK:
        raise RequestError(f"HTTP {response.status}: {reply[:200].decode(errors='replace')}")
    return reply


def _call_grpc(port: int, message: Message) -> bytes:
    try:
        with grpc.insecure_channel(f"{HOST}:{port}", _CHANNEL_OPTIONS) as channel:
            method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(message.path)
            return method(message.body, timeout=TIMEOUT_S)
    except grpc.RpcError as error:
        raise RequestError(f"gRPC {error.code().name}: {error.details()}") from error
