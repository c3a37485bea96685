"""The command line: runs what is named, prints the reports, and fails if Batchline answered badly."""

import json
import signal
from collections.abc import Iterable
from dataclasses import asdict
from typing import Annotated

import typer

from benchmarks import BenchmarkError, jpeg
from benchmarks.comparison import Effort, compare
from benchmarks.experiments import devices, ensemble, footprint, keys, neighbours, overload, tuning
from benchmarks.load import require_generators
from benchmarks.report import Report, announce
from benchmarks.workloads import WORKLOADS

EXPERIMENTS = {
    "jpeg": jpeg.run,
    "tuning": tuning.run,
    "overload": overload.run,
    "neighbours": neighbours.run,
    "ensemble": ensemble.run,
    "keys": keys.run,
    "devices": devices.run,
    "footprint": footprint.run,
}
_CHOICES = f"Workloads (the default is all): {', '.join(WORKLOADS)}. Experiments: {', '.join(EXPERIMENTS)}."


def main(
    names: Annotated[list[str] | None, typer.Argument(help=_CHOICES, metavar="WORKLOAD")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each server takes.")] = 5,
    seconds: Annotated[int, typer.Option(min=1, help="Length of a turn, a trial and a warm-up.")] = 2,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Measure Batchline, with its defaults, against mosec and Triton at their best settings."""
    # Unwinding, as after Ctrl-C, is what stops the servers.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    results: list[dict[str, object]] = []
    try:
        if unknown := [name for name in names or [] if name not in WORKLOADS | EXPERIMENTS]:
            raise BenchmarkError(f"There is no workload {unknown[0]!r}. {_CHOICES}")
        require_generators()
        for name in names or WORKLOADS:
            announce(f"running {name}")
            for report in _run(name, Effort(rounds, seconds)):
                results.append({"name": name} | asdict(report))
                if not as_json:
                    print(f"\n{name}: {report}\n", flush=True)
    except BenchmarkError as error:
        announce(str(error))
        raise typer.Exit(2) from error
    finally:
        if as_json:
            print(json.dumps(results, indent=2))
    if any(result["faults"] for result in results):
        raise typer.Exit(1)


def _run(name: str, effort: Effort) -> Iterable[Report]:
    return [compare(WORKLOADS[name], effort)] if name in WORKLOADS else EXPERIMENTS[name](effort)


if __name__ == "__main__":
    typer.run(main)
