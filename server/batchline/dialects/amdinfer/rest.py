"""amdinfer's own routes. Those that it shares with Triton are in `rest/repository.py`."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, PlainTextResponse, Response

from batchline.dialects.amdinfer.service import AmdinferService
from batchline.rest.bodies import read_fields
from batchline_protos.errors import InvalidInputError, NotFoundError, shown


def amdinfer_routes(service: AmdinferService) -> APIRouter:
    routes = APIRouter(prefix="/v2", tags=["amdinfer"])

    @routes.get("/models")
    async def model_list() -> Response:
        return JSONResponse({"models": service.model_list()})

    @routes.post("/hardware")
    async def has_hardware(request: Request) -> Response:
        fields = await read_fields(request)
        name, number = fields.get("name"), fields.get("num", 1)
        if not (isinstance(name, str) and type(number) is int):
            raise InvalidInputError(f"expected a string 'name' and an integer 'num', got {shown(fields)}")
        if not await service.has_hardware(name, number):
            raise NotFoundError(f"this machine has too few DPU cores of the kind {shown(name)}")
        return JSONResponse({"found": True})

    @routes.post("/workers/{worker}/load")
    async def load_worker(worker: str, request: Request) -> Response:
        return PlainTextResponse(await service.load_worker(worker, await read_fields(request)))

    @routes.post("/workers/{endpoint}/unload")
    async def unload_worker(endpoint: str) -> Response:
        await service.unload(endpoint, "", {})
        return JSONResponse({"name": endpoint, "unload": True})

    return routes
