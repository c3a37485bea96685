"""The protocol over gRPC, with raw tensors, on one connection."""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError

from batchline.bench.address import Address
from batchline.bench.client import MAX_MESSAGE_CHARACTERS, Document, Failure, Outcome, names_in, timed_out
from batchline_protos.codecs.grpc import InferRequest, InferResponse, parameter_fields
from batchline_protos.codecs.raw import encode_raw
from batchline_protos.datatypes import DATATYPES
from batchline_protos.messages import NOTHING, Request
from batchline_protos.schemas import message_class

_SERVICE = "/inference.GRPCInferenceService"
_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


class GrpcClient:
    def __init__(self, address: Address, timeout_seconds: float) -> None:
        self._channel = (
            grpc.aio.secure_channel(address.authority, grpc.ssl_channel_credentials(), _CHANNEL_OPTIONS)
            if address.is_secure
            else grpc.aio.insecure_channel(address.authority, _CHANNEL_OPTIONS)
        )
        self._version = address.version
        self._metadata = tuple(
            (name, value.encode() if name.endswith("-bin") else value)
            for name, value in address.headers.items()
        )
        self._timeout_seconds = timeout_seconds
        self._model_infer: Any = self._channel.unary_unary(f"{_SERVICE}/ModelInfer")
        self._calls: set[asyncio.Task[None]] = set()

    def send(self, message: bytes, done: Callable[[Outcome], None]) -> None:
        call = asyncio.create_task(self._infer(message, done))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    async def server_metadata(self) -> Document | Failure:
        return await self._document("ServerMetadata")

    async def model_names(self) -> set[str]:
        statistics = await self._document("ModelStatistics")
        return set() if isinstance(statistics, Failure) else names_in(statistics.get("model_stats"))

    async def model_metadata(self, model: str) -> Document | Failure:
        return await self._document("ModelMetadata", name=model, version=self._version)

    async def statistics(self, model: str) -> Document | Failure:
        return await self._document("ModelStatistics", name=model, version=self._version)

    async def sample(self, model: str) -> None:
        """gRPC has no method for it."""

    def encode(self, model: str, request: Request, *, binary: bool) -> bytes:
        message = InferRequest(
            model_name=model,
            model_version=self._version,
            parameters=parameter_fields(request.parameters),
            outputs=[{"name": name} for name in request.outputs],
            raw_input_contents=map(encode_raw, request.inputs.values()),
        )
        for name, tensor in request.inputs.items():
            parameters = parameter_fields(request.input_parameters.get(name, NOTHING))
            datatype = DATATYPES[tensor.dtype]
            message.inputs.add(name=name, datatype=datatype, shape=tensor.shape, parameters=parameters)
        return bytes(message.SerializeToString())

    async def close(self) -> None:
        for call in self._calls:
            call.cancel()
        await self._channel.close(None)

    async def _infer(self, message: bytes, done: Callable[[Outcome], None]) -> None:
        reply = await self._call(self._model_infer, message, InferResponse)
        done(reply if isinstance(reply, Failure) else reply.parameters["device"].string_param)

    async def _document(self, method: str, **fields: str) -> Document | Failure:
        message = message_class(f"inference.{method}Request")(**fields).SerializeToString()
        reply_type = message_class(f"inference.{method}Response")
        reply = await self._call(self._channel.unary_unary(f"{_SERVICE}/{method}"), message, reply_type)
        return reply if isinstance(reply, Failure) else MessageToDict(reply, preserving_proto_field_name=True)

    async def _call(self, method: Any, message: bytes, reply_type: Any) -> Any:
        try:
            reply = await method(message, timeout=self._timeout_seconds, metadata=self._metadata)
            return reply_type.FromString(reply)
        except DecodeError:
            return Failure("OK", f"the reply is not a valid {reply_type.DESCRIPTOR.name}")
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                return timed_out(self._timeout_seconds)
            # A full queue and a lost connection have the same code.
            is_connected = self._channel.get_state() is grpc.ChannelConnectivity.READY
            kind = error.code().name if is_connected else "connection"
            return Failure(kind, (error.details() or "")[:MAX_MESSAGE_CHARACTERS])
