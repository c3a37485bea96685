"""The requests to send: made up from a model's metadata, or read from what the user gives."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from batchline.bench.client import Document
from batchline.given_input import is_item, read_request
from batchline_protos.codecs.elements import MAX_RANK
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.datatypes import Array, Shape, Tensors
from batchline_protos.errors import InvalidInputError, SetupError, shown
from batchline_protos.messages import Request
from batchline_protos.samples import sample_inputs
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.tasks.tokens import IDS

_MAX_TENSOR_BYTES = 1 << 30
_SHAPE = re.compile(r"(.+)=(\d{1,12}(?:,\d{1,12})*)")
_ITEMS = Signature((TensorSpec("item", "BYTES", (-1,)),), ())
"""How a Batchline server takes texts or pictures for a model whose own inputs are tokens or pixels."""


class _Tensor(msgspec.Struct):
    name: str
    datatype: str
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Inputs:
    """What the user asks for. With nothing `given`, one request is made up."""

    given: Sequence[str]
    shapes: Mapping[str, Shape]
    rows: int | None

    def __post_init__(self) -> None:
        if self.given and self.shapes:
            raise SetupError("--shape is for made-up inputs, and --input gives real ones; give one of them")

    def requests(self, metadata: Document, sample_body: bytes | None) -> list[Request]:
        signature, sample = _signature(metadata), None
        with suppress(InvalidInputError):
            sample = decode_request(signature, None, sample_body)[0].inputs if sample_body else None
        if sample:
            # Metadata doesn't say which inputs are optional, but a sample leaves them out.
            specs = (replace(spec, optional=spec.name not in sample) for spec in signature.inputs)
            signature = Signature(tuple(specs), ())
        if self.given and all(map(is_item, self.given)) and _may_take_items(signature):
            signature = _ITEMS
        requests = [read_request(each, signature) for each in self.given] or [
            self._made_up(signature, sample)
        ]
        if self.rows:
            for request in requests:
                request.inputs = _with_rows(request.inputs, self.rows, signature)
        return requests

    def _made_up(self, signature: Signature, sample: Tensors | None) -> Request:
        tensors = sample or sample_inputs(signature)
        if not tensors:
            raise SetupError("no input can be made up from the model's metadata; give one with --input")
        for name, shape in self.shapes.items():
            if not (spec := signature.inputs_by_name.get(name)):
                known = shown(list(signature.inputs_by_name))
                raise SetupError(f"--shape names {name!r}, but the model's inputs are {known}")
            tensors[name] = _repeated(name, tensors.get(name, np.ones(1, spec.dtype)), shape)
        return Request(tensors)


def parse_shapes(entries: Sequence[str]) -> dict[str, Shape]:
    shapes = {}
    for entry in entries:
        if not (found := _SHAPE.fullmatch(entry)) or found[2].count(",") >= MAX_RANK:
            raise SetupError(f"--shape takes an input's name and its sizes, as in ids=1,128; not {entry!r}")
        shapes[found[1]] = tuple(map(int, found[2].split(",")))
    return shapes


def _signature(metadata: Document) -> Signature:
    try:
        # Not strict, because protobuf's JSON has sizes as strings.
        tensors = msgspec.convert(metadata.get("inputs") or [], list[_Tensor], strict=False)
    except msgspec.ValidationError as error:
        raise SetupError(f"the inputs in the model's metadata don't follow the protocol: {error}") from None
    return Signature(tuple(TensorSpec(each.name, each.datatype, each.shape) for each in tensors), ())


def _may_take_items(signature: Signature) -> bool:
    takes_pixels = [len(spec.wire_shape) for spec in signature.required_inputs] == [4]
    return takes_pixels or IDS in signature.inputs_by_name


def _with_rows(tensors: Tensors, rows: int, signature: Signature) -> Tensors:
    free = {spec.name for spec in signature.inputs if spec.wire_shape[:1] == [-1]} & tensors.keys()
    if not free:
        raise SetupError("--rows needs an input whose first axis is free, and there is none; leave it out")
    return tensors | {name: _repeated(name, tensors[name], (rows, *tensors[name].shape[1:])) for name in free}


def _repeated(name: str, values: Array, shape: Shape) -> Array:
    """Repeats values that the model is known to take."""
    if math.prod(filter(None, shape)) * values.itemsize > _MAX_TENSOR_BYTES:
        raise SetupError(f"input {name!r} would be over 1 GiB as {list(shape)}; ask for a smaller one")
    return np.resize(values, shape)
