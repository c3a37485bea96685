"""The protocol over REST, with tensors as JSON or as binary data."""

import asyncio
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec

from batchline.bench.address import Address
from batchline.bench.client import MAX_MESSAGE_CHARACTERS, Document, Failure, Outcome, Send, names_in
from batchline.bench.connections import ConnectionPool
from batchline_protos.codecs.raw import encode_raw
from batchline_protos.codecs.rest_reply import encode_request
from batchline_protos.datatypes import DATATYPES, Tensors
from batchline_protos.errors import InvalidInputError, SetupError
from batchline_protos.messages import Request

_MAX_DOCUMENT_BYTES = 1 << 30
# Parsing each reply would cost more than sending the request, so only its start is searched.
_SEARCHED_BYTES = 4096
_find_device = re.compile(rb'"device": ?"([^"]{1,64})"').search


class RestClient:
    def __init__(self, address: Address, timeout_seconds: float) -> None:
        self._address = address
        self._documents = ConnectionPool(address, timeout_seconds, _read_body, _MAX_DOCUMENT_BYTES)
        self._inferences = ConnectionPool(address, timeout_seconds, _read_outcome, _SEARCHED_BYTES)
        self.send: Send = self._inferences.send

    async def is_ready(self) -> bool:
        return not isinstance(await self._fetch("GET", "/v2/health/ready"), Failure)

    async def server_metadata(self) -> Document | Failure:
        return await self._document("/v2")

    async def model_names(self) -> set[str]:
        index = await self._fetch("POST", "/v2/repository/index", b'{"ready":true}')
        if not isinstance(index, Failure):
            with suppress(ValueError):
                return names_in(msgspec.json.decode(index))
        statistics = await self._document("/v2/models/stats")
        return set() if isinstance(statistics, Failure) else names_in(statistics.get("model_stats"))

    async def model_metadata(self, model: str) -> Document | Failure:
        return await self._document(self._path(model))

    async def statistics(self, model: str) -> Document | Failure:
        return await self._document(f"{self._path(model)}/stats")

    async def sample(self, model: str) -> bytes | None:
        body = await self._fetch("GET", f"{self._path(model)}/sample")
        return None if isinstance(body, Failure) else body

    def encode(self, model: str, request: Request, *, binary: bool) -> bytes:
        buffers = [encode_raw(tensor) for tensor in request.inputs.values()] if binary else []
        inputs = _binary_inputs(request.inputs, buffers) if binary else _json_inputs(request.inputs)
        for item in inputs:
            if parameters := request.input_parameters.get(item["name"]):
                item.setdefault("parameters", {}).update(parameters)
        fields = {
            "inputs": inputs,
            "outputs": [{"name": name} for name in request.outputs],
            "parameters": dict(request.parameters) | ({"binary_data_output": True} if binary else {}),
        }
        text = msgspec.json.encode({key: value for key, value in fields.items() if value or key == "inputs"})
        framing = {"content-type": "application/octet-stream", "inference-header-content-length": len(text)}
        body = b"".join([text, *buffers])
        return self._message("POST", f"{self._path(model)}/infer", body, framing if binary else {})

    async def close(self) -> None:
        self._documents.close()
        self._inferences.close()

    def _path(self, model: str) -> str:
        path, version = f"/v2/models/{quote(model, safe='')}", self._address.version
        return f"{path}/versions/{quote(version, safe='')}" if version else path

    def _message(self, method: str, path: str, body: bytes, framing: dict[str, object]) -> bytes:
        headers: dict[str, object] = {"host": self._address.authority}
        if body:
            headers |= {"content-type": "application/json", "content-length": len(body), **framing}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | self._address.headers).items())
        return f"{method} {self._address.prefix}{path} HTTP/1.1\r\n{lines}\r\n".encode() + body

    async def _fetch(self, method: str, path: str, body: bytes = b"") -> bytes | Failure:
        replies: asyncio.Queue[bytes | Failure] = asyncio.Queue()
        self._documents.send(self._message(method, path, body, {}), replies.put_nowait)
        return await replies.get()

    async def _document(self, path: str) -> Document | Failure:
        body = await self._fetch("GET", path)
        try:
            return body if isinstance(body, Failure) else msgspec.json.decode(body, type=Document)
        except ValueError:
            return Failure("200", f"GET {path} gave no JSON object; is this an inference server?")


def _binary_inputs(tensors: Tensors, buffers: list[bytes]) -> list[Document]:
    return [
        {
            "name": name,
            "datatype": DATATYPES[tensor.dtype],
            "shape": tensor.shape,
            "parameters": {"binary_data_size": len(buffer)},
        }
        for (name, tensor), buffer in zip(tensors.items(), buffers, strict=True)
    ]


def _json_inputs(tensors: Tensors) -> Any:
    if all(DATATYPES[tensor.dtype] != "BF16" for tensor in tensors.values()):
        with suppress(InvalidInputError):
            return msgspec.json.decode(encode_request(tensors))["inputs"]
    raise SetupError("JSON can't hold BF16, or bytes that are not UTF-8; use --transport binary")


def _read_outcome(status: int, body: bytes) -> Outcome:
    if status != 200:
        return _refusal(status, body)
    found = _find_device(body, 0, _SEARCHED_BYTES)
    return found[1].decode(errors="replace") if found else ""


def _read_body(status: int, body: bytes) -> bytes | Failure:
    return body if status == 200 else _refusal(status, body)


def _refusal(status: int, body: bytes) -> Failure:
    try:
        message = str(msgspec.json.decode(body, type=Document)["error"])
    except (ValueError, KeyError, RecursionError):
        message = body.decode(errors="replace").strip() or "the reply gives no reason"
    return Failure(str(status), message[:MAX_MESSAGE_CHARACTERS])
