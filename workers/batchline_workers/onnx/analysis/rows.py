"""The proof that each output row depends on the same row of the inputs, and on nothing else."""

from batchline_workers.onnx.analysis.dims import Dim
from batchline_workers.onnx.analysis.follower import Follower, Place
from batchline_workers.onnx.analysis.nodes import UnprovenError
from batchline_workers.onnx.analysis.tensors import Read, Tensor
from batchline_workers.onnx.analysis.trace import Step, Trace


class _RowFollower(Follower):
    entries = "rows"

    def input_places(self, tensor: Tensor) -> set[Place]:
        return {Place(0)}

    def allow_mixing(self, step: Step, read: Read, place: Place) -> bool:
        return False

    def leak(self, tensor: Tensor) -> str | None:
        counted = [axis for ramp in (tensor.ramp or {}, *tensor.coordinates) for axis in ramp]
        if any(self.varies(tensor.shape[axis]) for axis in counted):
            return "each row's position in the batch"
        return super().leak(tensor)

    def new_places(self, step: Step, inherited: set[Place]) -> set[Place]:
        result = step.result
        places = super().new_places(step, inherited)
        if len(inherited | places) > 1:
            raise step.node.refusal("pairs each row with every other")
        if inherited or places or self.count == 1:
            return places
        # A fixed batch is a number like any other. Equal elements may safely be taken for rows.
        return set([Place(axis) for axis in result.repeated if result.shape[axis] == self.count][:1])


def prove_rows_independent(trace: Trace, rows: Dim) -> None:
    """Raises UnprovenError otherwise."""
    follower = _RowFollower(trace, rows)
    for step in trace.steps:
        follower.follow(step)
    for name, tensor in trace.outputs.items():
        if follower.output_places(tensor) != {Place(0)} or tensor.shape[0] != rows:
            problem = f"output {name!r} without one row on its first axis for each input row"
            maker = next((step.node for step in trace.steps if step.result is tensor), None)
            raise maker.refusal(f"leaves {problem}") if maker else UnprovenError(f"the graph has {problem}")
