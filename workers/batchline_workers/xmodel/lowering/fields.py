"""An op's attributes and operands, read on the assumption that any of them may be missing or wrong."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from batchline_protos.errors import SetupError, shown
from batchline_workers.xmodel.graph import Op

T = TypeVar("T", bound=int | float | str | bytes)


def refusal(op: Op, predicate: str) -> SetupError:
    return SetupError(f"op {shown(op.name)} ({shown(op.type)[1:-1]}) {predicate}")


def unsupported(op: Op, name: str) -> SetupError:
    if name not in op.attributes:
        return refusal(op, f"lacks its attribute {name!r}")
    return refusal(op, f"has {name} = {shown(op.attributes[name])}, which is not supported")


def scalar(op: Op, name: str, kind: type[T], default: T | None = None) -> T:
    value = op.attributes.get(name, default)
    if not isinstance(value, kind):
        raise unsupported(op, name)
    return value


def integer(op: Op, name: str, allowed: range, default: int | None = None) -> int:
    value = scalar(op, name, int, default)
    if value not in allowed:
        raise unsupported(op, name)
    return int(value)


def integers(op: Op, name: str, allowed: range, count: int | None, default: Sequence[int] = ()) -> list[int]:
    """A `count` of None accepts any but 0."""
    values = op.attributes.get(name, list(default))
    if not (isinstance(values, list) and values and count in (None, len(values))):
        raise unsupported(op, name)
    if not all(type(value) is int and value in allowed for value in values):
        raise unsupported(op, name)
    return values


def sizes(op: Op, name: str) -> list[float]:
    """Finite and not negative. Empty if the attribute is absent."""
    values = op.attributes.get(name, [])
    if not (isinstance(values, list) and all(type(v) is float and 0 <= v < math.inf for v in values)):
        raise unsupported(op, name)
    return values


def choice(op: Op, name: str, options: Sequence[str], default: str | None = None) -> str:
    """Toolchains 1.1 and 1.2 store an index into `options`, where later ones store the name."""
    value = op.attributes.get(name, "")
    if isinstance(value, int) and value in range(len(options)):
        return options[value]
    if value == "" and default:
        return default
    if value not in options:
        raise unsupported(op, name)
    return str(value)


def axis(op: Op, rank: int) -> int:
    return integer(op, "axis", range(-rank, rank)) % rank


def axes(op: Op, rank: int) -> list[int]:
    return sorted({each % rank for each in integers(op, "axis", range(-rank, rank), None)})


def operands(op: Op, role: str = "input", count: int | None = None) -> tuple[Op, ...]:
    """A `count` of None accepts any but 0."""
    found = op.arguments.get(role, ())
    if not found or count not in (None, len(found)):
        raise refusal(op, f"has {len(found)} operands as its {role}, and needs {count or 'at least 1'}")
    return found


def operand(op: Op, role: str = "input") -> Op:
    return operands(op, role, 1)[0]


def image_shape(op: Op, source: Op) -> tuple[int, int, int, int]:
    """The shape of `source`, which `op` needs to have four axes."""
    if len(source.output.shape) != 4:
        raise refusal(op, f"needs four axes, but {shown(source.output.name)} has {len(source.output.shape)}")
    batch, height, width, channels = source.output.shape
    return batch, height, width, channels


def check_shape(op: Op, computed: Sequence[int]) -> None:
    if tuple(computed) != op.output.shape:
        raise refusal(op, f"stores the shape {list(op.output.shape)}, but its operands give {list(computed)}")


def check_size(op: Op, source: Op) -> None:
    if math.prod(source.output.shape) != math.prod(op.output.shape):
        raise refusal(op, f"can't make the shape {list(op.output.shape)} of {list(source.output.shape)}")


def fix_point(op: Op) -> int:
    if op.output.fix_point is None:
        raise refusal(op, "is used as 8-bit fixed point, but its result is not stored as that")
    return op.output.fix_point


def check_fix_point(op: Op, computed: int | None) -> None:
    if op.output.datatype == "INT8" and computed != fix_point(op):
        given = "floats" if computed is None else computed
        raise refusal(op, f"stores the fix point {fix_point(op)}, but its operands give {given}")


def order(op: Op) -> list[int]:
    """A transposition's axes, checked against its shapes."""
    shape = operand(op).output.shape
    listed = integers(op, "order", range(len(shape)), len(shape))
    if len(set(listed)) < len(listed):
        raise unsupported(op, "order")
    check_shape(op, [shape[each] for each in listed])
    return listed


def rounded_fix_point(op: Op) -> int:
    """The fix point of an op that rounds as a DPU does."""
    mode = op.output.attributes.get("round_mode", "DPU_ROUND")
    if mode != "DPU_ROUND":
        raise refusal(op, f"rounds by {shown(mode)}, where only DPU_ROUND is supported")
    return fix_point(op)


def same_shape_operand(op: Op) -> Op:
    source = operand(op)
    check_shape(op, source.output.shape)
    return source


def bias(op: Op) -> Op | None:
    if "bias" not in op.arguments:
        return None
    found = operand(op, "bias")
    if found.output.shape != op.output.shape[-1:]:
        raise refusal(
            op, f"has {op.output.shape[-1]} channels, but biases of shape {list(found.output.shape)}"
        )
    return found


def broadcast(op: Op, shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise refusal(op, f"can't broadcast the shapes {shown([list(each) for each in shapes])}") from None
