"""How a kernel moves over an image, in ONNX's terms. An xmodel lists width before height."""

import math
from dataclasses import dataclass

from batchline_protos.datatypes import Shape
from batchline_workers.xmodel.graph import Op
from batchline_workers.xmodel.lowering import fields
from batchline_workers.xmodel.reader import MAX_TENSOR_ELEMENTS

_SIZES, _PADS = range(1, 1 << 16), range(1 << 16)


@dataclass(frozen=True)
class Window:
    """Height comes before width."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)
    """Top, left, bottom, right."""

    @property
    def attributes(self) -> dict[str, tuple[int, ...]]:
        return {
            "kernel_shape": self.kernel,
            "strides": self.strides,
            "dilations": self.dilations,
            "pads": self.pads,
        }

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * step + 1 for size, step in zip(self.kernel, self.dilations, strict=True)]


def stored_window(op: Op) -> Window:
    kernel, strides, dilations = (
        tuple(reversed(fields.integers(op, name, _SIZES, 2, default)))
        for name, default in (("kernel", ()), ("stride", ()), ("dilation", (1, 1)))
    )
    left, right, top, bottom = fields.integers(op, "pad", _PADS, 4, (0, 0, 0, 0))
    return Window(kernel, strides, dilations, (top, left, bottom, right))


def sliding_window(op: Op) -> Window:
    """The padding at the bottom and the right is whatever gives the stored shape, as on a DPU."""
    sizes, counts = _sides(op)
    stored = Window(sizes) if fields.scalar(op, "global", int, False) else stored_window(op)
    mode = _pad_mode(op)
    is_centred = mode == "SAME" and not any(stored.pads) and not op.type.endswith("-fix")
    before, after = [], []
    for at, (size, count, span) in enumerate(zip(sizes, counts, stored.spans, strict=True)):
        stride, (first, last) = stored.strides[at], stored.pads[at::2]
        overhang = (count - 1) * stride + span - size
        if is_centred:
            first = max(overhang, 0) // 2
        if not -stride < overhang - first < max(span, last + 1):
            raise fields.refusal(op, f"can't fit {list(counts)} windows to an image of {list(sizes)}")
        before.append(first)
        after.append(max(overhang - first, 0))
    return _bounded(op, Window(stored.kernel, stored.strides, stored.dilations, (*before, *after)), counts)


def transposed_window(op: Op) -> Window:
    sizes, counts = _sides(op)
    stored = stored_window(op)
    if stored.dilations != (1, 1):
        raise fields.unsupported(op, "dilation")
    mode = _pad_mode(op)
    after = tuple(
        (size - 1) * stride + span - first - count
        for size, stride, span, first, count in zip(
            sizes, stored.strides, stored.kernel, stored.pads[:2], counts, strict=True
        )
    )
    if mode == "SAME" and after != stored.pads[2:]:
        raise fields.unsupported(op, "pad_mode")
    pads = (*stored.pads[:2], *after)
    if not all(0 <= pad < span for pad, span in zip(pads, stored.kernel * 2, strict=True)):
        raise fields.refusal(op, f"can't spread an image of {list(sizes)} to {list(counts)}")
    return _bounded(op, Window(stored.kernel, stored.strides, pads=pads), sizes)


def _sides(op: Op) -> tuple[Shape, Shape]:
    """The height and width of the input, and of the result."""
    return fields.image_shape(op, fields.operand(op))[1:3], fields.image_shape(op, op)[1:3]


def _pad_mode(op: Op) -> str:
    return fields.choice(op, "pad_mode", ("FLOOR", "CEIL", "SAME", "VALID"), "FLOOR")


def _bounded(op: Op, window: Window, positions: tuple[int, ...]) -> Window:
    """ONNX Runtime allocates an entry for each element of each window."""
    if math.prod((*window.kernel, *positions)) > MAX_TENSOR_ELEMENTS:
        raise fields.refusal(op, f"has windows of more than {MAX_TENSOR_ELEMENTS} pixels in all")
    return window
