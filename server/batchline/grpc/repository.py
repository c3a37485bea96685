"""The repository API's methods."""

from collections.abc import Awaitable, Callable
from typing import Any

from batchline.models.control import Control


def repository_methods(control: Control) -> dict[str, Callable[[Any], Awaitable[dict[str, Any]]]]:
    async def index(request: Any) -> dict[str, Any]:
        return {"models": await control.index(only_ready=request.ready)}

    async def load(request: Any) -> dict[str, Any]:
        await control.load(_name(request), parameters_of(request))
        return {"model_name": _name(request), "isLoaded": True}

    async def unload(request: Any) -> dict[str, Any]:
        await control.unload(_name(request), parameters_of(request))
        return {"model_name": _name(request), "isUnloaded": True}

    return {"RepositoryIndex": index, "RepositoryModelLoad": load, "RepositoryModelUnload": unload}


def _name(request: Any) -> str:
    """KServe has the model in the field where Triton has the repository."""
    return str(request.model_name or request.repository_name)


def parameters_of(request: Any) -> dict[str, object]:
    return {name: value for name, choice in request.parameters.items() for _, value in choice.ListFields()}
