"""`batchline doctor`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from msgspec import Meta, Struct, field

from batchline.cli.flags import AsJson, Overrides, with_options
from batchline.options import checked
from batchline.telemetry.logs import one_line

if TYPE_CHECKING:
    from batchline_workers.devices.doctor.findings import Benchmark, Finding

_MARKS = {True: "ok", False: "missing", None: "-"}


class DoctorOptions(Struct, frozen=True, kw_only=True):
    device: Annotated[
        str, Meta(description="Examine only this device, and exit with 1 if it doesn't work.")
    ] = "auto"
    provider_options: Annotated[
        dict[str, str], Meta(description="An option for the device's provider. Repeat it for more.")
    ] = field(default_factory=dict)
    load_timeout_seconds: Annotated[
        float, Meta(gt=0, le=1e6, description="How long each device may take.")
    ] = 60


@with_options(options=DoctorOptions)
def doctor(options: Overrides, as_json: AsJson = False) -> None:
    """Show which devices work, and what is missing for the others."""
    from batchline_batching.cpus import usable_cpus
    from batchline_workers.devices.catalog import short_name
    from batchline_workers.devices.doctor.examination import examine, satisfies
    from batchline_workers.worker import WorkerOptions

    given = checked(DoctorOptions, options, "options")
    device = short_name(given.device)
    settings = WorkerOptions(
        thread_counts=(usable_cpus(),),
        device=device,
        provider_options=given.provider_options,
        load_timeout_seconds=given.load_timeout_seconds,
    )
    findings = []
    for finding in examine(settings):
        findings.append(finding)
        if not as_json:
            for line in _lines(finding, findings[0], is_named=finding.device == device):
                print(one_line(line), flush=True)
    works = any(satisfies(finding, device) for finding in findings)
    if as_json:
        report = {"requested": device, "works": works, "devices": findings}
        print(msgspec.json.format(msgspec.json.encode(report)).decode())
    if not works:
        typer.echo(f"error: --device {one_line(device)} does not work here", err=True)
        raise typer.Exit(1)


def _lines(finding: "Finding", cpu: "Finding", *, is_named: bool) -> Iterator[str]:
    """A device with no hardware gets one line, unless it was asked for or is emulated."""
    is_brief = finding.state == "missing" and finding.chain[0].present is False and not is_named
    yield f"{finding.device:10}{finding.state:10}{finding.problem}".rstrip()
    if is_brief:
        return
    if finding is not cpu:
        for link in finding.chain:
            yield f"  {link.name:10}{_MARKS[link.present]:9}{link.detail}"
    for result in finding.benchmarks:
        beside = [each for each in cpu.benchmarks if each.datatype == result.datatype and finding is not cpu]
        yield (
            f"  {'matmul':10}{'ok':9}{_rate(result)}"
            + "".join(f" (cpu: {_rate(each)})" for each in beside)
            + f" in {result.datatype}, within {result.error:.1g} of NumPy"
        )
    emulated = "the CPU stands in for the hardware, so the speed says nothing of it"
    for label, text in (
        ("note", emulated * (finding.state == "emulated") or finding.note),
        ("fix", finding.fix),
    ):
        if text:
            yield f"  {label:10}{text}"


def _rate(result: "Benchmark") -> str:
    unit, size = ("TOPS", 1e12) if result.datatype == "INT8" else ("GFLOP/s", 1e9)
    rate = result.operations_per_second / size
    return f"{rate:,.0f} {unit}" if rate >= 100 else f"{rate:.3g} {unit}"
