"""The command line: runs what is named, prints the reports, and fails if Batchline answered badly."""

import json
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import BenchmarkError, jpeg
from benchmarks.comparison import Comparison, Effort, compare
from benchmarks.experiments import (
    crowds,
    devices,
    ensemble,
    footprint,
    keys,
    neighbours,
    overload,
    served_xmodel,
    stalls,
    traces,
    tuning,
    wide,
)
from benchmarks.load import require_generators
from benchmarks.machine import describe_machine
from benchmarks.report import Report, announce
from benchmarks.targets import TARGETS, Score, score, summarize
from benchmarks.workloads import WORKLOADS

EXPERIMENTS: dict[str, Callable[[Effort], Iterable[Report]]] = {
    "w1-traced": traces.run,
    "w1-connections": crowds.run_connections,
    "w1-models": crowds.run_models,
    "w1-busy-models": crowds.run_busy_models,
    "xmodel": served_xmodel.run,
    "stalls": stalls.run,
    "wide": wide.run,
    "jpeg": jpeg.run,
    "tuning": tuning.run,
    "overload": overload.run,
    "neighbours": neighbours.run,
    "ensemble": ensemble.run,
    "keys": keys.run,
    "devices": devices.run,
    "footprint": footprint.run,
}
_CHOICES = f"Workloads: {', '.join(WORKLOADS)}. Experiments: {', '.join(EXPERIMENTS)}."


def main(
    names: Annotated[
        list[str] | None,
        typer.Argument(help=f"The default is all that have a target. {_CHOICES}", metavar="WORKLOAD"),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each server takes.")] = 5,
    seconds: Annotated[int, typer.Option(min=1, help="Length of a turn and of a trial.")] = 2,
    xmodel: Annotated[
        Path | None,
        typer.Option(envvar="BENCHMARK_XMODEL", help="YOLOX-nano's file. Without it, `xmodel` is skipped."),
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Draw the targets in this SVG file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Measure Batchline, with its defaults, against mosec, Triton and bare ONNX Runtime at their best."""
    # Unwinding, as after Ctrl-C, is what stops the servers.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    names = list(dict.fromkeys(names or [target.name for target in TARGETS]))
    try:
        _check_arguments(names, chart)
        require_generators()
    except BenchmarkError as error:
        announce(str(error))
        raise typer.Exit(2) from error

    results: list[tuple[str, Report]] = []

    def publish(name: str, report: Report) -> None:
        results.append((name, report))
        if not as_json:
            print(f"\n{name}: {report}\n", flush=True)

    machine, incomplete = describe_machine(), False
    try:
        publish("machine", Report(machine, []))
        for name in names:
            announce(f"running {name}")
            started = time.monotonic()
            try:
                for report in _run(name, Effort(rounds, seconds), xmodel):
                    publish(name, report)
                    incomplete |= isinstance(report, Comparison) and bool(report.left_out)
            except BenchmarkError as error:
                publish(name, Report("Broke off", [], [str(error)]))
                incomplete = True
            announce(f"{name} took {time.monotonic() - started:.0f} s")
        if scores := _scores(dict(results)):
            publish("summary", summarize(scores, machine))
    finally:
        if as_json:
            print(json.dumps([{"name": name} | asdict(report) for name, report in results], indent=2))
    if chart:
        from benchmarks.chart import draw

        draw(scores, machine, chart)
    if incomplete:
        raise typer.Exit(2)
    if any(report.faults for _, report in results):
        raise typer.Exit(1)


def _check_arguments(names: list[str], chart: Path | None) -> None:
    if unknown := [name for name in names if name not in WORKLOADS | EXPERIMENTS]:
        raise BenchmarkError(f"There is no workload {unknown[0]!r}. {_CHOICES}")
    if chart is None:
        return
    if not any(target.name in names for target in TARGETS):
        raise BenchmarkError("--chart needs a workload that has a target")
    if not chart.parent.is_dir():
        raise BenchmarkError(f"There is no folder {chart.parent} for the chart")
    if find_spec("matplotlib") is None:
        raise BenchmarkError("--chart needs matplotlib: use `uv run --group chart`")


def _run(name: str, effort: Effort, xmodel: Path | None) -> Iterable[Report]:
    if name in WORKLOADS:
        return [compare(WORKLOADS[name], effort)]
    return served_xmodel.run(effort, xmodel) if name == "xmodel" else EXPERIMENTS[name](effort)


def _scores(reports: dict[str, Report]) -> list[Score]:
    return [
        score(target, report.rounds if isinstance(report, Comparison) else {}, faulty=bool(report.faults))
        for target in TARGETS
        if (report := reports.get(target.name))
    ]


if __name__ == "__main__":
    typer.run(main)
