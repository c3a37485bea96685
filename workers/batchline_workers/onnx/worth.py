"""Whether a model does enough work for an accelerator to be worth the trip."""

import onnx

from batchline_protos.facts import ModelFacts
from batchline_workers.onnx.accounting.arithmetic import arithmetic
from batchline_workers.onnx.accounting.survey import survey

_LEAST_OPERATIONS = 200_000
"""For one row. A CPU does a batch of such rows in about the time of one call to a device's process."""


def too_little_work(model: onnx.ModelProto, on_cpu: ModelFacts) -> str | None:
    """Why `auto` should leave it on the CPU. None also where a request could be more work than the sample."""
    sample, signature = on_cpu.sample, on_cpu.signature
    first_fixed_axis = int(on_cpu.verdict.independent)
    if not sample or any(
        spec.shape is None or -1 in spec.wire_shape[first_fixed_axis:] for spec in signature.inputs
    ):
        return None
    operations = survey(model, {name: tensor.shape for name, tensor in sample.items()}, ())
    if any(each.bodies or any(value.sized_by for value in each.outputs) for each in operations):
        return None
    rows = len(next(iter(sample.values()))) if on_cpu.verdict.independent else 1
    work = sum(arithmetic(each) for each in operations if not each.static) / rows
    if work >= _LEAST_OPERATIONS:
        return None
    return f"a row takes only about {work:,.0f} operations, which the CPU does sooner than it can send them"
