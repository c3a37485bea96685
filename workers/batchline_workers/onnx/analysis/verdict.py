"""Whether a model's requests may share a batch, and whether they may be padded to do so."""

import onnx

from batchline_protos.facts import Verdict
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.onnx.analysis.dims import Dim, variable
from batchline_workers.onnx.analysis.nodes import UnprovenError
from batchline_workers.onnx.analysis.padding import prove_padding
from batchline_workers.onnx.analysis.rows import prove_rows_independent
from batchline_workers.onnx.analysis.tensors import Tensor
from batchline_workers.onnx.analysis.trace import trace


def batching_verdict(model: onnx.ModelProto, signature: Signature) -> Verdict:
    """Never raises. Optional inputs are taken to hold their defaults. Declared outputs are not trusted."""
    required = [spec for spec in signature.inputs if not spec.optional]
    try:
        rows = _rows(required)
        traced = trace(model, {spec.name: _input(spec, rows) for spec in required})
        prove_rows_independent(traced, rows)
    except Exception as error:
        return Verdict(False, _reason(error))
    try:
        padding, padding_reason = prove_padding(traced, required)
    except Exception as error:
        padding, padding_reason = None, _reason(error)
    fixed_rows = rows if isinstance(rows, int) else None
    return Verdict(True, "every operator keeps the rows apart", fixed_rows, padding, padding_reason)


def _reason(error: Exception) -> str:
    """A fault in the analysis costs a model its batching, but must not stop it from loading."""
    return str(error) if isinstance(error, UnprovenError) else f"the graph could not be analysed: {error!r}"


def _rows(specs: list[TensorSpec]) -> Dim:
    if not specs:
        raise UnprovenError("the model has no required input, and so no rows")
    leading = {}
    for spec in specs:
        if not spec.shape or spec.shape[0] == 0:
            raise UnprovenError(f"input {spec.name!r} takes {spec.shape_text}, and so has no axis of rows")
        leading[spec.name] = spec.shape[0]
        if isinstance(spec.shape[0], str) and (other := _repeating(specs, spec.shape[0])):
            raise UnprovenError(f"input {other!r} has the rows' dimension {spec.shape[0]!r} on a later axis")
    # An anonymous size may stand beside a name, since only requests whose inputs agree on it are batched.
    stated = set(leading.values()) - {-1}
    fixed = [size for size in stated if isinstance(size, int)]
    if len(stated) > 1 or (fixed and -1 in leading.values()):
        listed = ", ".join(f"{size} in {name!r}" for name, size in leading.items())
        raise UnprovenError(f"the inputs don't share their first dimension: it is {listed}")
    return fixed[0] if fixed else variable("rows")


def _repeating(specs: list[TensorSpec], dimension: str) -> str | None:
    return next((spec.name for spec in specs if dimension in (spec.shape or ())[1:]), None)


def _input(spec: TensorSpec, rows: Dim) -> Tensor:
    shape = [rows]
    for axis, size in list(enumerate(spec.shape or ()))[1:]:
        if isinstance(size, str):
            shape.append(variable(repr(size)))
        else:
            shape.append(size if size >= 0 else variable(f"axis {axis} of {spec.name!r}"))
    return Tensor(tuple(shape))
