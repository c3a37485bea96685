"""amdinfer's own gRPC methods."""

from collections.abc import Awaitable, Callable
from typing import Any

from batchline.dialects.amdinfer.service import AmdinferService
from batchline.grpc.repository import parameters_of


def amdinfer_methods(service: AmdinferService) -> dict[str, Callable[[Any], Awaitable[dict[str, Any]]]]:
    async def model_list(_: Any) -> dict[str, Any]:
        return {"models": service.model_list()}

    async def has_hardware(request: Any) -> dict[str, Any]:
        return {"found": await service.has_hardware(request.name, request.num)}

    async def load_worker(request: Any) -> dict[str, Any]:
        return {"endpoint": await service.load_worker(request.name, parameters_of(request))}

    async def unload_worker(request: Any) -> dict[str, Any]:
        await service.unload(request.name, "", {})
        return {}

    async def load_model(request: Any) -> dict[str, Any]:
        await service.load_model(request.name, request.version, parameters_of(request))
        return {}

    async def unload_model(request: Any) -> dict[str, Any]:
        await service.unload(request.name, request.version, {})
        return {}

    return {
        "ModelList": model_list,
        "HasHardware": has_hardware,
        "WorkerLoad": load_worker,
        "WorkerUnload": unload_worker,
        "ModelLoad": load_model,
        "ModelUnload": unload_model,
    }
