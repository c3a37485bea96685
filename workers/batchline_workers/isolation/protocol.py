"""What the server and its child say to each other.

On the first channel the server sends an `Assignment`. The child answers with its facts or an error, and then
offers a channel for each lane. On those it acknowledges each batch as it begins, and sends a result or an
error. The server hangs up to make it close.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchline_protos.datatypes import Array, Shape, Tensors
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Request, Result
from batchline_workers.isolation.channel import Frame, encode
from batchline_workers.isolation.packing import pack, unpack
from batchline_workers.worker import Worker, WorkerOptions

CLOSE_SECONDS = 5.0
"""How long a child may take to close."""

_MAX_LANES = 256
"""Each takes a thread and two descriptors."""


@dataclass(frozen=True)
class Assignment:
    worker: type[Worker]
    path: Path
    options: WorkerOptions
    arguments: tuple[object, ...] = ()
    """For the worker's constructor, after those two."""

    def lane_count(self, facts: ModelFacts) -> int:
        return min(facts.concurrency or self.options.lanes, _MAX_LANES)


class UnexpectedError(Exception):
    """Stands for an exception whose message is not for the caller, and which may not survive pickling."""

    def __init__(self, kind: str, traceback: str) -> None:
        super().__init__(kind, traceback)
        self.kind = kind
        self.traceback = traceback

    def __str__(self) -> str:
        return f"in the child process:\n{self.traceback.rstrip()}"


def encode_batch(batch: Batch) -> Frame:
    """Where the requests' own inputs lie within the batch's, only their shapes are sent."""
    joined, tensors = bool(batch.inputs), batch.inputs
    if joined:
        inputs = [{name: tensor.shape for name, tensor in each.inputs.items()} for each in batch.requests]
    else:
        inputs, tensors = pack([each.inputs for each in batch.requests])
    requests = [
        (own, each.outputs, each.id, dict(each.parameters), dict(each.input_parameters))
        for own, each in zip(inputs, batch.requests, strict=True)
    ]
    return encode((joined, batch.outputs, requests, batch.rows, batch.threads, batch.profile), tensors)


def decode_batch(message: Any, inputs: Tensors) -> Batch:
    joined, wanted, outlines, rows, threads, profile = message
    if not joined:
        whole = [Request(unpack(own, inputs), *fields) for own, *fields in outlines]
        return Batch({}, wanted, whole, rows, threads, profile)
    requests = []
    start = 0
    for (shapes, *fields), count in zip(outlines, rows, strict=True):
        own = {name: _part(inputs[name], start, shape) for name, shape in shapes.items()}
        requests.append(Request(own, *fields))
        start += count
    return Batch(inputs, wanted, requests, rows, threads, profile)


def _part(tensor: Array, start: int, shape: Shape) -> Array:
    """A view that leaves out other requests' rows, and any padding."""
    if tensor.shape == shape:
        return tensor
    return tensor[start:][tuple(map(slice, shape))]


def encode_result(result: Result) -> Frame:
    packed, tensors = pack(result.replies.values()) if result.replies else ([], result.outputs)
    replies = dict(zip(result.replies, packed, strict=True))
    return encode(
        (result.device, dict(result.errors), dict(result.parameters), result.profile, replies), tensors
    )


def decode_result(message: Any, outputs: Tensors) -> Result:
    """Raises the error, if that is what came."""
    if isinstance(message, Exception):
        raise message
    device, errors, parameters, profile, packed = message
    replies = {index: unpack(own, outputs) for index, own in packed.items()}
    return Result({} if replies else outputs, device, errors, parameters, profile, replies)
