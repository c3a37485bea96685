"""Checks a request before it is queued, and decides which others it may share a batch with."""

from collections.abc import Hashable
from typing import Any

from msgspec.structs import replace

from batchline_batching.job import Callback, Job, Layout
from batchline_batching.options import BatchOptions
from batchline_protos.datatypes import Tensors
from batchline_protos.errors import ForbiddenError, InvalidInputError, shown
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Parameter, Request
from batchline_protos.padding import hides_padding

PROFILING_IS_OFF = "requests are profiled only if the server is started with --live-profiling"
_NAMED_PRIORITIES = {"high": 1, "normal": 2, "low": 3}
_SCHEDULING_PARAMETERS = frozenset({"priority", "timeout", "profile"})
_MAX_REMEMBERED_LAYOUTS = 4096


def _has_whole_rows(inputs: Tensors, max_rows: int) -> bool:
    """Raises InvalidInputError for rows that don't fit one call, since the request can't be split."""
    if not max_rows:
        return False
    counts = sorted({len(tensor) for tensor in inputs.values()})
    if len(counts) > 1:
        raise InvalidInputError(f"expected every input to have the same batch size, got {counts}")
    if counts and counts[0] > max_rows:
        raise InvalidInputError(
            f"expected a batch size of at most {max_rows}, the model's max_batch_size, got {counts[0]}"
        )
    return any(counts)


class Admission:
    def __init__(self, facts: ModelFacts, options: BatchOptions, *, may_profile: bool = False) -> None:
        self._options = options
        self._priority = options.default_priority
        self._may_profile = may_profile
        self._signature = facts.signature
        self._verdict = facts.verdict
        self._whole = facts.whole_requests
        # Shapes repeat, so each is checked once and then only looked up.
        self._layouts: dict[Hashable, Layout] = {}

    def job(self, request: Request, callback: Callback, received: float, trace: Any = None) -> Job:
        """Raises InvalidInputError if the request doesn't fit the model."""
        inputs = request.inputs
        key = request.shapes_key or tuple([(name, each.dtype, each.shape) for name, each in inputs.items()])
        layout = self._layouts.get(key)
        if layout is None:
            self._signature.check_inputs(inputs)
            if len(self._layouts) >= _MAX_REMEMBERED_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[key] = self._layout(inputs)
        if request.outputs:
            self._signature.check_outputs(request.outputs)
        nbytes = layout.nbytes + len(request.id)
        if layout.has_strings:
            nbytes += sum(sum(map(len, tensor.flat)) for tensor in inputs.values() if tensor.dtype.hasobject)
        job = Job(
            request, callback, received, trace, layout, layout.rows, nbytes, self._priority, layout.shapes
        )
        padding = self._verdict.padding
        if padding and layout.padded_shapes and hides_padding(inputs[padding.mask]):
            job.group, job.paddable = layout.padded_shapes, True
        if request.parameters or request.input_parameters:
            if "profile" in request.parameters:
                self._apply_profile(job)
            _apply_parameters(job, self._options)
        return job

    def _apply_profile(self, job: Job) -> None:
        wanted = job.request.parameters["profile"]
        if not isinstance(wanted, bool):
            raise InvalidInputError(f"parameter 'profile': expected true or false, got {shown(wanted)}")
        if not wanted:
            return
        if not self._may_profile:
            raise ForbiddenError(PROFILING_IS_OFF)
        # It runs alone and whole. No cost is ever recorded for these shapes, which keeps it off the loop.
        job.layout = replace(job.layout, rowwise=False, shapes="profiled")
        job.group, job.paddable, job.profiled = job.layout.shapes, False, True

    def _layout(self, inputs: Tensors) -> Layout:
        tensors = inputs.values()
        whole = self._whole
        has_rows = _has_whole_rows(inputs, whole.max_rows) if whole else self._signature.has_rows(inputs)
        rowwise = self._verdict.independent and has_rows
        rows = len(next(iter(tensors))) if rowwise else 1
        shapes = {name: list(inputs[name].shape) for name in sorted(inputs)}
        if whole and rowwise:
            shapes |= {name: [-1] for name in shapes if name in whole.ragged}
        if rowwise:
            for shape in shapes.values():
                shape[0] = -1
        datatypes = [inputs[name].dtype.char for name in shapes]
        exact, padded = str((shapes, datatypes)), None
        padding = self._verdict.padding
        if (
            rowwise
            and padding
            and len({shapes[name][axis] for name, axis in padding.input_axes.items()}) == 1
        ):
            for name, axis in padding.input_axes.items():
                shapes[name][axis] = -1
            padded = str((shapes, datatypes))
        return Layout(
            rows=rows,
            row_size=max(1, sum(tensor.size for tensor in tensors) // rows),
            shapes=exact,
            rowwise=rowwise,
            padded_shapes=padded,
            nbytes=sum(tensor.nbytes for tensor in tensors),
            has_strings=any(tensor.dtype.hasobject for tensor in tensors),
        )


def _apply_parameters(job: Job, options: BatchOptions) -> None:
    parameters = job.request.parameters
    job.priority = _priority(parameters.get("priority", 0), options)
    timeout = parameters.get("timeout", 0)
    if isinstance(timeout, bool | str) or not 0 <= timeout < 1 << 64 or timeout != int(timeout):
        raise InvalidInputError(f"parameter 'timeout': expected whole microseconds, got {shown(timeout)}")
    job.timeout_us = int(timeout)
    others = sorted(item for item in parameters.items() if item[0] not in _SCHEDULING_PARAMETERS)
    by_input = sorted((name, sorted(own.items())) for name, own in job.request.input_parameters.items())
    if others or by_input or job.priority != options.default_priority:
        # As text, 1, 1.0 and True stay apart.
        text = repr((others, by_input)) if others or by_input else ""
        job.group = (job.group, job.priority, text)
        job.nbytes += len(text)


def _priority(value: Parameter, options: BatchOptions) -> int:
    if isinstance(value, str) and value.lower() in _NAMED_PRIORITIES:
        return _NAMED_PRIORITIES[value.lower()]
    if type(value) is int and value >= 0:
        return value if 0 < value <= (options.priority_levels or value) else options.default_priority
    raise InvalidInputError(
        f"parameter 'priority': expected an integer from 1 (first), 'high', 'normal' or 'low', "
        f"got {shown(value)}"
    )
