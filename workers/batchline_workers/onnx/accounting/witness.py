"""Watches one session open, and then accounts for its profiled run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from batchline_protos.datatypes import Shape
from batchline_protos.placement import Placement
from batchline_workers.devices.device import Device
from batchline_workers.onnx.accounting import evidence
from batchline_workers.onnx.accounting.arithmetic import arithmetic
from batchline_workers.onnx.accounting.attribution import Seat, attribute
from batchline_workers.onnx.accounting.evidence import RuntimeNode
from batchline_workers.onnx.accounting.ledger import Entry, placement_of
from batchline_workers.onnx.accounting.operation import Operation
from batchline_workers.onnx.accounting.reasons import HARMLESS, Reasons
from batchline_workers.onnx.accounting.reports import REPORTS, Report
from batchline_workers.onnx.accounting.survey import survey
from batchline_workers.onnx.graph import all_nodes
from batchline_workers.onnx.session import CPU_PROVIDER

_LARGEST_HARMLESS_RESULT = 4096


class Witness:
    """Gathers what the runtime says while it opens one session. `folder` is scratch space.

    The runtime's verbose log is left alone: a session that is opened with it keeps it for life.
    """

    def __init__(self, device: Device, folder: Path) -> None:
        self._device = device
        self._folder = folder
        self._report = REPORTS.get(device.provider.runtime_name, Report)(device.options, folder)

    @contextmanager
    def watching(self, settings: Any) -> Iterator[Mapping[str, str]]:
        """Open the session inside this, with these SessionOptions and the provider options that it yields."""
        settings.add_session_config_entry(evidence.RECORD_ASSIGNMENT, "1")
        with self._report.requested() as provider_options:
            yield provider_options

    def account(
        self,
        model: onnx.ModelProto,
        input_shapes: Mapping[str, Shape],
        session: Any,
        kernels: Sequence[Mapping[str, Any]],
    ) -> Placement:
        """Fills in offload, nodes, cpu_nodes, partitions and advice. `model` is what the session was given,
        and `kernels` are the "Node" events of its profiled run on inputs of those shapes."""
        profiled = evidence.profiled_nodes(kernels)
        operations = survey(model, input_shapes, profiled)
        findings = self._report.read()
        seats = attribute(operations, evidence.settled(evidence.assigned_nodes(session), profiled))
        for operation, seat in seats.items():
            if not findings.cpu_tensors.isdisjoint(operation.proto.output):
                seats[operation] = replace(seat, node=replace(seat.node, provider=CPU_PROVIDER))
        work = _work(operations, seats, profiled)
        on_cpu = {operation: seats[operation] for operation in work if seats[operation].node.on_cpu}
        explain = Reasons(
            self._device, on_cpu, findings.refusals, self._folder if self._report.may_probe else None
        ).of
        # Probes are few, so the nodes that matter most are explained first.
        reasons = {
            operation: explain(operation) if work[operation] else HARMLESS
            for operation in sorted(on_cpu, key=work.__getitem__, reverse=True)
        }
        positions = {node.name: index for index, node in enumerate(all_nodes(model.graph))}
        entries: dict[Operation, Entry] = {}
        for each in operations:
            before = [] if each.static else [*each.producers, *filter(None, [each.owner])]
            entries[each] = Entry(
                each.name,
                each.op,
                positions[each.name],
                work.get(each, 0),
                [entries[earlier] for earlier in before],
                reasons.get(each),
                counted=each in work,
            )
        return placement_of(list(entries.values()))


def _work(
    operations: Sequence[Operation], seats: Mapping[Operation, Seat], profiled: Sequence[RuntimeNode]
) -> dict[Operation, float]:
    """The arithmetic of each node that counts, over the whole run. What is harmless has none."""
    runs = Counter(node.name for node in profiled)
    repeats: dict[Operation, int] = {}
    work: dict[Operation, float] = {}
    for operation in operations:
        seat, times = seats.get(operation), repeats.get(operation, 1)
        seen = [
            max((runs[seats[each].node.name] for each in body if each in seats), default=0)
            for body in operation.bodies
        ]
        for body, count in zip(operation.bodies, seen, strict=True):
            # Nothing inside a compiled partition shows in the profile.
            repeats |= dict.fromkeys(body, count if any(seen) else times)
        if seat is None:
            continue
        if not operation.static:
            # A branch that this run passed by may be the next one's, and is no credit to the device.
            work[operation] = arithmetic(operation) * max(times, seat.node.on_cpu)
        elif seat.node.on_cpu and runs[seat.node.name]:
            is_small = sum(value.size for value in operation.outputs) <= _LARGEST_HARMLESS_RESULT
            work[operation] = 0 if is_small else arithmetic(operation) * runs[seat.node.name]
    return work
