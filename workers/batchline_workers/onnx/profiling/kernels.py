"""Runs a session with profiling on, and reads what the runtime recorded."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from batchline_protos.errors import ModelError
from batchline_protos.messages import Batch
from batchline_workers.onnx.session import Session, plain_message, session_settings

_MAX_RECORD_BYTES = 128 << 20
"""A loop in the graph records each of its turns."""
_WITH_SUBGRAPHS = frozenset({"If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling"})
_QNN_SUFFIX = re.compile(r"[: ]OpId_\d+ \(cycles\)$")


@dataclass(frozen=True)
class Kernel:
    """One node of the graph that really ran. All that a provider compiled together is one."""

    name: str
    op: str
    provider: str
    time_us: int
    activation_bytes: int
    weight_bytes: int
    """Leaves out the weights that the kernel repacked at load."""
    output_bytes: int
    cycles: Mapping[str, int]
    """For each layer inside it, where the device counts them."""


class _Event(msgspec.Struct):
    cat: str
    name: str
    ts: int
    dur: int
    args: dict[str, Any]


def profiling_settings(path: Path, threads: int, scratch: Path) -> Any:
    settings = session_settings(path, threads)
    settings.enable_profiling = True
    settings.profile_file_prefix = str(scratch / "profile")
    return settings


def second_run(session: Session, batch: Batch) -> tuple[list[Kernel], int]:
    """Its kernels and its microseconds. The first pays for allocation. A session can be asked only once."""
    try:
        for _ in range(2):
            session.run(batch.inputs, batch.outputs)
    except Exception as error:
        raise ModelError(f"the profiled run failed: {plain_message(error)}") from None
    finally:
        record = Path(session.native.end_profiling())
    if record.stat().st_size > _MAX_RECORD_BYTES:
        raise ModelError(f"its record is over {_MAX_RECORD_BYTES >> 20} MiB; give it a shorter input")
    events = msgspec.json.decode(record.read_bytes(), type=list[_Event])
    run = [event for event in events if event.name == "model_run"][-1]
    return _kernels([event for event in events if event.ts >= run.ts]), run.dur


def _kernels(events: list[_Event]) -> list[Kernel]:
    outermost: list[_Event] = []
    cycles: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for event in events:
        args = event.args
        if event.cat == "Node" and "provider" in args:
            # An event is recorded as it ends, and so after those of the subgraphs that its time includes.
            while args["op_name"] in _WITH_SUBGRAPHS and outermost and outermost[-1].ts >= event.ts:
                outermost.pop()
            outermost.append(event)
        elif args.get("qnn_event_type") == "NODE" and args.get("unit") == "CYCLES":
            cycles[args["parent_ort_node"]][_QNN_SUFFIX.sub("", event.name)] += int(args["value"])
    return [
        Kernel(
            event.name.removesuffix("_kernel_time"),
            event.args["op_name"],
            event.args["provider"],
            event.dur,
            int(event.args["activation_size"]),
            int(event.args["parameter_size"]),
            int(event.args["output_size"]),
            cycles[event.name],
        )
        for event in outermost
    ]
