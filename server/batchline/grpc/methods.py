"""The method table: inference, health and reflection."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from batchline.dialects.amdinfer.grpc import amdinfer_methods
from batchline.dialects.amdinfer.service import AmdinferService
from batchline.dialects.unsupported import unsupported_methods
from batchline.grpc.handler import InferMethods
from batchline.grpc.repository import repository_methods
from batchline.grpc.table import MethodTable, Payload, Stream, Unary, eventual, immediate
from batchline.models import descriptions
from batchline.models.control import Control
from batchline.models.registry import Registry
from batchline.offload import Offload
from batchline.options import ServerOptions
from batchline_protos.codecs.grpc import parameter_fields, parse
from batchline_protos.errors import InvalidInputError, NotFoundError, shown
from batchline_protos.schemas import POOL, message_class

_INFERENCE = "inference.GRPCInferenceService"
_HEALTH = "grpc.health.v1.Health"
_REFLECTION = "grpc.reflection.v1alpha.ServerReflection"
_WATCH_INTERVAL_SECONDS = 0.25

for _module in (health_pb2, reflection_pb2):
    POOL.AddSerializedFile(_module.DESCRIPTOR.serialized_pb)


def method_table(
    control: Control, amdinfer: AmdinferService, options: ServerOptions, offload: Offload
) -> MethodTable:
    registry = control.registry
    return (
        _inference_methods(control, amdinfer, options, offload)
        | _health_methods(registry)
        | _reflection_methods(registry)
    )


def _inference_methods(
    control: Control, amdinfer: AmdinferService, options: ServerOptions, offload: Offload
) -> MethodTable:
    registry = control.registry

    def model_ready(request: Any) -> dict[str, Any]:
        # Clients poll this for a model that may not exist yet, and expect false as from REST.
        with suppress(NotFoundError):
            return {"ready": registry.is_ready(request.name, request.version)}
        return {"ready": False}

    queries: dict[str, Callable[[Any], dict[str, Any]]] = {
        "ServerLive": lambda _: {"live": True},
        "ServerReady": lambda _: {"ready": registry.ready},
        "ServerMetadata": lambda _: descriptions.server_metadata(control.allowed),
        "ModelReady": model_ready,
        "ModelMetadata": lambda asked: descriptions.model_metadata(
            registry, asked.name, asked.version, parameter_fields
        ),
        "ModelConfig": lambda asked: {
            "config": descriptions.model_config(registry.find(asked.name, asked.version))
        },
        "ModelStatistics": lambda asked: descriptions.model_statistics(registry, asked.name, asked.version),
    }
    infer = InferMethods(registry, options, offload)
    methods: MethodTable = {"ModelInfer": Unary(infer.unary), "ModelStreamInfer": Stream(infer.stream)}
    methods |= {name: immediate(*_messages(name), answer) for name, answer in queries.items()}
    changes = repository_methods(control) | amdinfer_methods(amdinfer)
    methods |= {name: eventual(*_messages(name), answer) for name, answer in changes.items()}
    methods |= unsupported_methods()
    return {f"/{_INFERENCE}/{name}": method for name, method in methods.items()}


def _messages(method: str) -> tuple[Any, Any]:
    return message_class(f"inference.{method}Request"), message_class(f"inference.{method}Response")


def _health_methods(registry: Registry) -> MethodTable:
    def status(service: str) -> str:
        if service not in ("", _INFERENCE):
            return "SERVICE_UNKNOWN"
        return "SERVING" if registry.ready else "NOT_SERVING"

    def check(request: Any) -> dict[str, Any]:
        if status(request.service) == "SERVICE_UNKNOWN":
            raise NotFoundError(f"unknown service {shown(request.service)}")
        return {"status": status(request.service)}

    async def watch(payloads: AsyncIterator[Payload], *_: object) -> AsyncGenerator[bytes, None]:
        service = parse(health_pb2.HealthCheckRequest, await anext(payloads, b"")).service
        # What is left unread would count as an upload for as long as the watch lasts.
        if await anext(payloads, None) is not None:
            raise InvalidInputError("expected one message, got more")
        reported = None
        while True:
            stopping = registry.stopping.is_set()
            if status(service) != reported:
                reported = status(service)
                yield health_pb2.HealthCheckResponse(status=reported).SerializeToString()
            if stopping:
                return
            await asyncio.sleep(_WATCH_INTERVAL_SECONDS)

    return {
        f"/{_HEALTH}/Check": immediate(health_pb2.HealthCheckRequest, health_pb2.HealthCheckResponse, check),
        f"/{_HEALTH}/Watch": Stream(watch),
    }


def _reflection_methods(registry: Registry) -> MethodTable:
    async def until_stopping(payloads: AsyncIterator[Payload]) -> AsyncIterator[Any]:
        """Tools keep this stream open, and must not keep the server from stopping."""
        while True:
            waits: list[asyncio.Future[Any]] = [
                asyncio.ensure_future(anext(payloads, None)),
                asyncio.ensure_future(registry.stopping.wait()),
            ]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                if registry.stopping.is_set() or (payload := waits[0].result()) is None:
                    return
            finally:
                for wait in waits:
                    wait.cancel()
            request = parse(reflection_pb2.ServerReflectionRequest, payload)
            # The pool finds a service's file, but not a method's.
            if (service := request.file_containing_symbol.rpartition(".")[0]) in (_INFERENCE, _HEALTH):
                request.file_containing_symbol = service
            yield request

    async def reflect(payloads: AsyncIterator[Payload], *_: object) -> AsyncGenerator[bytes, None]:
        # This brings in all of grpcio, which most servers never need.
        reflection = await asyncio.to_thread(import_module, "grpc_reflection.v1alpha.reflection")
        servicer = reflection.aio.ReflectionServicer([_INFERENCE, _HEALTH, _REFLECTION], POOL)
        async for response in servicer.ServerReflectionInfo(until_stopping(payloads), None):
            yield response.SerializeToString()

    # The two versions are the same on the wire.
    services = (_REFLECTION, _REFLECTION.replace("v1alpha", "v1"))
    return {f"/{service}/ServerReflectionInfo": Stream(reflect) for service in services}
