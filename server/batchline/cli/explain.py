"""`batchline explain`."""

import csv
import math
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from batchline.cli.flags import AsJson, ModelPath, Overrides, chosen_format, with_options
from batchline.options import ModelOptions
from batchline.telemetry.logs import one_line
from batchline_protos.errors import SetupError
from batchline_protos.placement import CpuNode, Placement, described_shapes, percent

if TYPE_CHECKING:
    from batchline.models.source import ModelSource

_FORMULA_STARTS = ("=", "+", "-", "@")
_WIDEST_COLUMN = 60


@dataclass(frozen=True)
class _Explanation:
    placement: Placement
    verdict: str
    """What `serve` would do with the same options."""
    accepted: bool
    ran: bool = True
    """False where the placement is only what the file's compiler planned."""


@with_options(options=ModelOptions)
def explain(
    path: ModelPath,
    options: Overrides,
    form: Annotated[
        Literal["table", "csv", "json"] | None,
        typer.Option("--format", help="csv has only the nodes. Default: table."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each node that the device doesn't take, with the reason, and the change that would gain most."""
    from batchline.repository.layout import find_model

    chosen = chosen_format(form, as_json)
    source = find_model(path, options)
    found = _explain(source)
    if chosen == "json":
        report = {"name": source.name, "ran": found.ran, "accepted": found.accepted, "verdict": found.verdict}
        content = msgspec.json.encode(report | msgspec.to_builtins(found.placement))
        print(msgspec.json.format(content).decode())
    elif chosen == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(("op", "node", "reason"))
        writer.writerows(map(_inert, _cells(node)) for node in found.placement.cpu_nodes)
    else:
        _print_nodes(found.placement)
        for label, text in _summary(found):
            print(f"{label:12} {one_line(text)}")


def _explain(source: "ModelSource") -> _Explanation:
    """The proof is tried as `serve` would try it, and only if that fails is it done without its limits."""
    is_named = source.options.requested_device != "auto"
    try:
        placement = _placement(source, fallback="none") if is_named else _placement(source)
    except SetupError as refusal:
        return _refused(source, refusal)
    served = _Explanation(placement, f"would run it on {placement.device}", accepted=True)
    if placement.device == "cpu" and (planned := _planned(source)):
        planned = msgspec.structs.replace(planned, passed_over=placement.passed_over)
        return replace(served, placement=planned, ran=False)
    return served


def _refused(source: "ModelSource", refusal: SetupError) -> _Explanation:
    reason = str(refusal).partition(" can't be served: ")[2] or str(refusal)
    reason = reason.removesuffix("; `batchline explain` gives the reason for each node")
    has_spare = source.options.fallback == "cpu" and source.options.requested_device not in ("auto", "cpu")
    verdict = f"would {'fall back to the CPU' if has_spare else 'refuse it'}: {reason}"
    try:
        placement = _placement(source, fallback="none", min_offload=0, max_error=math.inf)
    except SetupError:
        if planned := _planned(source):
            return _Explanation(planned, verdict, accepted=False, ran=False)
        raise refusal from None
    return _Explanation(placement, verdict, accepted=False)


def _placement(source: "ModelSource", **changes: object) -> Placement:
    from batchline.models.loading import load_model

    source = replace(source, options=msgspec.structs.replace(source.options, **changes))
    loaded = load_model(source, cores=1, probe=False)
    try:
        return loaded.placement
    finally:
        loaded.worker.close()


def _planned(source: "ModelSource") -> Placement | None:
    from batchline.models.loading import describe_model

    description, requested = describe_model(source), source.options.requested_device
    planned = description.placement if description else None
    if planned is None or requested not in ("auto", planned.device):
        return None
    return msgspec.structs.replace(planned, requested=requested)


def _cells(node: CpuNode) -> tuple[str, str, str]:
    return one_line(node.op), one_line(node.node), one_line(node.reason) + " (inferred)" * node.inferred


def _inert(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def _print_nodes(placement: Placement) -> None:
    if not placement.cpu_nodes:
        return
    rows = [("share", "op", "node", "why it is on the CPU")]
    rows += [(percent(node.share), *_cells(node)) for node in placement.cpu_nodes]
    share, op, name = (min(_WIDEST_COLUMN, max(len(row[column]) for row in rows)) for column in range(3))
    for row in rows:
        print(f"{row[0]:>{share}}  {row[1]:{op}}  {row[2]:{name}}  {row[3]}")
    print()


def _summary(found: _Explanation) -> list[tuple[str, str]]:
    placement = found.placement
    remark = " (emulated)" * placement.emulated + " (not run: this is the compiler's plan)" * (not found.ran)
    lines = [("device", placement.device + remark)]
    if placement.device != "cpu":
        taken = placement.nodes - len(placement.cpu_nodes)
        parts = f"{placement.partitions} partition{'s' * (placement.partitions != 1)}"
        error = placement.error
        lines += [
            ("shapes", described_shapes(placement.shapes[0].inputs) if placement.shapes else ""),
            (
                "offloaded",
                f"{percent(placement.offload)} of the arithmetic: {taken} of {placement.nodes} nodes, "
                f"in {parts}",
            ),
            ("error", "not measured" if error is None else f"{error:.2g} of the largest output on the CPU"),
            ("advice", placement.advice),
        ]
    lines += [("passed over", f"{name}: {reason}") for name, reason in placement.passed_over.items()]
    if placement.requested == "auto" and placement.device == "cpu" and not placement.passed_over:
        lines.append(("why", "no accelerator was found for it; `batchline doctor` shows what is missing"))
    return [(label, text) for label, text in (*lines, ("serve", found.verdict)) if text]
