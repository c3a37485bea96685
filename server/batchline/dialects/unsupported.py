"""The peers' routes and methods that are not served. Each is refused by name, as it is no slip of a path."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NoReturn

from fastapi import APIRouter

from batchline.grpc.table import MethodTable, Unary
from batchline_protos.errors import UnsupportedError


@dataclass(frozen=True)
class _Extension:
    name: str
    advice: str
    paths: tuple[str, ...]
    methods: tuple[str, ...] = ()

    def refuse(self, *_: object) -> NoReturn:
        raise UnsupportedError(f"the {self.name!r} extension is not supported; {self.advice}")


_EXTENSIONS = (
    *(
        _Extension(
            f"{memory}_shared_memory",
            "send tensors as binary data",
            (f"/v2/{memory}sharedmemory/{{rest:path}}",),
            tuple(f"{memory.title()}SharedMemory{verb}" for verb in ("Status", "Register", "Unregister")),
        )
        for memory in ("system", "cuda")
    ),
    _Extension(
        "trace",
        "start the server with OTEL_EXPORTER_OTLP_ENDPOINT set",
        ("/v2/trace/setting", "/v2/models/{name}/trace/setting"),
        ("TraceSetting",),
    ),
    _Extension("logging", "start the server with --log-level", ("/v2/logging",), ("LogSettings",)),
    _Extension(
        "generate",
        "use the model's infer route",
        ("/v2/models/{model:path}/generate", "/v2/models/{model:path}/generate_stream"),
    ),
    _Extension("explain", "only :predict is served", ("/v1/models/{model:path}:explain",)),
)


def unsupported_routes() -> APIRouter:
    def endpoint(extension: _Extension) -> Callable[[], Awaitable[None]]:
        async def refuse() -> None:
            extension.refuse()

        return refuse

    routes = APIRouter(include_in_schema=False)
    for extension in _EXTENSIONS:
        for path in extension.paths:
            routes.add_api_route(path, endpoint(extension), methods=["GET", "POST"])
    return routes


def unsupported_methods() -> MethodTable:
    """By name within the inference service."""
    return {method: Unary(extension.refuse) for extension in _EXTENSIONS for method in extension.methods}
