"""Runs models on awkward but well-typed inputs, in forked processes, to see which end or hang them."""

import faulthandler
import itertools
import mmap
import os
import resource
import signal
import struct
from contextlib import suppress
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
import psutil

from batchline_protos.datatypes import DATATYPES, FLOATS
from batchline_protos.errors import SetupError
from batchline_workers.onnx.session import Session, open_on_cpu, session_settings

_SPARE_BYTES = 256 << 20
_CPU_SECONDS = 2


class Attempt(NamedTuple):
    label: str
    inputs: dict


def attempts(inputs):
    yield from _with_other_values(inputs)
    yield from _with_other_shapes(inputs)


def _with_other_values(inputs):
    for name, tensor in inputs.items():
        for value in _extremes(tensor.dtype):
            yield Attempt(f"{name} all {value!s:.30}", inputs | {name: np.full_like(tensor, value)})
            for place in (0, tensor.size - 1) if tensor.size > 1 else ():
                changed = tensor.copy()
                changed.flat[place] = value
                yield Attempt(f"{name}[{place}] = {value!s:.30}", inputs | {name: changed})
    signed = [name for name, tensor in inputs.items() if tensor.dtype.kind == "i"]
    for first, second in itertools.permutations(signed, 2):
        lowest = np.full_like(inputs[first], np.iinfo(inputs[first].dtype).min)
        changed = {first: lowest, second: np.full_like(inputs[second], -1)}
        yield Attempt(f"{first} the lowest, {second} -1", inputs | changed)
        # Vector instructions don't trap, where those for a lone element do.
        single = {name: np.resize(tensor, (1,) * tensor.ndim) for name, tensor in changed.items()}
        yield Attempt(f"one element: {first} the lowest, {second} -1", inputs | single)


def _with_other_shapes(inputs):
    for name, tensor in inputs.items():
        for axis, size in enumerate(tensor.shape):
            for other in {0, 1, size + 1} - {size}:
                yield _reshaped(inputs, {name: (*tensor.shape[:axis], other, *tensor.shape[axis + 1 :])})
        for shape in {(), tensor.shape[1:], (1, *tensor.shape)} - {tensor.shape}:
            yield _reshaped(inputs, {name: shape})
    # Axes of equal size often have to stay equal.
    for size, other in itertools.product({size for each in inputs.values() for size in each.shape}, (0, 1)):
        shapes = {name: [other if n == size else n for n in each.shape] for name, each in inputs.items()}
        yield _reshaped(inputs, shapes)


def _reshaped(inputs, shapes):
    changed = {name: np.resize(inputs[name], shape) for name, shape in shapes.items()}
    return Attempt(f"shapes {shapes}", inputs | changed)


def _extremes(dtype):
    if DATATYPES[dtype] in FLOATS:
        largest = ml_dtypes.finfo(dtype).max
        return [np.nan, np.inf, -np.inf, largest, -largest, 0, -1]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = {limits.min, limits.max, -1, 0, 100, -100, 1 << 31, 1 << 32, 1 << 40, -(1 << 40), 1 << 62}
        return sorted(value for value in values if limits.min <= value <= limits.max)
    return [False, True] if dtype.kind == "b" else [b"", b"\0", b"-1", b"nan", b"a " * 5000]


def loosened(model, inputs, *, frozen=()):
    """A copy that lets any shape through to its operators, with the `frozen` inputs as weights. It claims an
    older opset if ONNX Runtime needs that, and is None if none helps."""
    loose = onnx.ModelProto()
    loose.CopyFrom(model)
    loose.ir_version = max(4, min(model.ir_version, 10))
    graph = loose.graph
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for value in [value for value in graph.input if value.name in frozen]:
        graph.initializer.append(onnx.numpy_helper.from_array(inputs[value.name], value.name))
        graph.input.remove(value)
    for newest in (25, 21):
        with suppress(SetupError):
            _session(loose, threads=1)
            return loose
        for opset in loose.opset_import:
            opset.version = min(opset.version, newest)
    with suppress(SetupError):
        _session(loose, threads=1)
        return loose
    return None


def _session(model, threads):
    return Session(open_on_cpu(model.SerializeToString(), session_settings(None, threads)), {})


def fatal(model, tries):
    """Yields each attempt that ended its process, with the signal. SIGVTALRM is a hang."""
    progress, start = mmap.mmap(-1, 8), 0
    while start < len(tries):
        if not (child := os.fork()):
            try:
                _run_all(model, tries, start, progress)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        if not os.WIFSIGNALED(status):
            assert not status, "the harness itself failed"
            return
        (index,) = struct.unpack_from("q", progress)
        yield tries[index], signal.Signals(os.WTERMSIG(status)).name
        start = index + 1


def _run_all(model, tries, start, progress):
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    session = _session(model, threads=2)
    limit = psutil.Process().memory_info().vms + _SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    outputs = [output.name for output in model.graph.output]
    for index in range(start, len(tries)):
        struct.pack_into("q", progress, 0, index)
        signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
        with suppress(Exception):
            session.run(tries[index].inputs, outputs)
