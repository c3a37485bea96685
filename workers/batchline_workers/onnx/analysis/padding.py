"""The proof that positions appended along the length axis change nothing at the original ones.

It relies on the mask being zero there. Of other inputs it assumes no more there than anywhere else: that
they, and what is computed from them, are `Rough.ORDINARY`.
"""

from collections.abc import Mapping, Sequence

from batchline_protos.facts import Padding
from batchline_protos.signature import TensorSpec
from batchline_workers.onnx.analysis.dims import Dim, is_capped, roots
from batchline_workers.onnx.analysis.follower import Follower, Place
from batchline_workers.onnx.analysis.levels import Rough, equals, is_ordinary
from batchline_workers.onnx.analysis.masks import MaskTracker
from batchline_workers.onnx.analysis.nodes import Node, UnprovenError
from batchline_workers.onnx.analysis.operators import einsum_labels
from batchline_workers.onnx.analysis.tensors import Read, Tensor
from batchline_workers.onnx.analysis.trace import Step, Trace


def _is_matrix_product(einsum: Node) -> bool:
    """Whether it has two operands, and sums over just one label, which they share."""
    terms, output = einsum_labels(einsum)
    summed = [set(term) - set(output) for term in terms]
    return len(summed) == 2 and len(summed[0]) == 1 and summed[0] == summed[1]


class _LengthFollower(Follower):
    entries = "positions"
    mixing_note = ", and nothing is known to keep the padding out"

    def __init__(self, trace: Trace, length: Dim, mask: TensorSpec) -> None:
        super().__init__(trace, length)
        self._mask = mask.name
        self._maskings = MaskTracker(self, trace.inputs[mask.name], mask.dtype)
        self._mask_is_used = False

    def prove(self) -> Padding:
        for step in self.trace.steps:
            self.follow(step)
            self._maskings.track(step)
        input_axes = self._length_axes("input", self.trace.inputs)
        output_axes = self._length_axes("output", self.trace.outputs)
        if not self._mask_is_used and not any(map(self._is_blanked, self.trace.outputs.values())):
            raise UnprovenError(f"input {self._mask!r} masks no attention, sum or output")
        return Padding(self._mask, input_axes, output_axes)

    def _is_blanked(self, tensor: Tensor) -> bool:
        """Whether it holds data where the mask is 1, and zeros where it is 0."""
        cases = self._maskings[tensor].cases
        return cases.live_past is Rough.ORDINARY and equals(cases.masked_past, 0)

    def _length_axes(self, role: str, tensors: Mapping[str, Tensor]) -> dict[str, int]:
        axes = {}
        for name, tensor in tensors.items():
            for place in self.output_places(tensor):
                if name in axes or tensor.shape[place.axis] != self.count:
                    raise UnprovenError(f"{role} {name!r} doesn't have the length as exactly one of its axes")
                axes[name] = place.axis
        return axes

    def input_places(self, tensor: Tensor) -> set[Place]:
        return {Place(axis) for axis, dim in enumerate(tensor.shape) if dim == self.count}

    def new_places(self, step: Step, inherited: set[Place]) -> set[Place]:
        result = step.result
        sizes = {axis: result.shape[axis] for axis in result.counted}
        counted = {
            Place(axis) for axis, dim in sizes.items() if dim == self.count or is_capped(dim, self.count)
        }
        return super().new_places(step, inherited) | counted

    def allow_mixing(self, step: Step, read: Read, place: Place) -> bool:
        node = step.node
        if read.tensor.shape[place.axis] != self.count:
            return False
        match node.operator:
            case "Softmax":
                hidden = self._maskings[read.tensor].hides_padding_from_softmax
                return len(read.mixed) == 1 and hidden and self._is_masked_along(read, place.axis)
            case "ReduceSum":
                return self._is_zero_at_padding(read, place.axis)
            case "MatMul" | "Einsum" if node.operator == "MatMul" or _is_matrix_product(node):
                left, right = step.result.reads
                return self._weights(left, right) or self._weights(right, left)
            case "Gather":
                # Only position 0 is sure to be one of the request's own.
                indices = node.input(1).constant
                return indices is not None and not indices.any()
            case "Slice":
                return step.result.shape[place.axis] == 1
            case "CumSum":
                return not node.attribute("reverse")
            case "Trilu":
                return True
        return False

    def _is_masked_along(self, read: Read, axis: int) -> bool:
        masking = self._maskings[read.tensor]
        if masking.key != Place(axis):
            return False
        self._mask_is_used |= masking.follows_mask
        return True

    def _is_zero_at_padding(self, read: Read, axis: int) -> bool:
        return equals(self._maskings[read.tensor].cases.masked_future, 0) and self._is_masked_along(
            read, axis
        )

    def _weights(self, weights: Read, values: Read) -> bool:
        """Whether a matrix product gives every appended position of `values` a weight of zero."""
        weights_axis, values_axis = ((read.axes or ()).index(None) for read in (weights, values))
        return (
            values.tensor.shape[values_axis] == self.count
            and all(map(is_ordinary, self._maskings[values.tensor].cases))
            and self._is_zero_at_padding(weights, weights_axis)
        )


def prove_padding(trace: Trace, inputs: Sequence[TensorSpec]) -> tuple[Padding | None, str]:
    """How to pad a graph whose rows are independent, if that is safe, and the reason either way."""
    lengths = {dim for tensor in trace.inputs.values() for dim in tensor.shape[1:] if roots(dim)}
    if not lengths:
        return None, ""
    if len(lengths) > 1:
        names = sorted(name for length in lengths for name in roots(length))
        return None, f"the inputs have more than one free length: {', '.join(names)}"
    length = lengths.pop()
    masks = [s for s in inputs if trace.inputs[s.name].shape[1:] == (length,) and s.dtype.kind in "biuf"]
    refusals = []
    # The name decides only which input is tried first, and so whose refusal is reported.
    for mask in sorted(masks, key=lambda spec: "mask" not in spec.name.lower()):
        try:
            padding = _LengthFollower(trace, length, mask).prove()
        except UnprovenError as refusal:
            refusals.append(str(refusal))
        else:
            return padding, f"input {mask.name!r} hides the padding wherever positions meet"
    return None, refusals[0] if refusals else "no input has the shape of a mask, [rows, length]"
