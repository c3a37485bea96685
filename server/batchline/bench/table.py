"""A report for people."""

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from batchline.bench.results import Report, Step
from batchline.telemetry.logs import one_line

_HEADINGS = ("load", "requests/s", "p50 ms", "p90 ms", "p99 ms", "max ms", "errors", "batch", "client CPU")
_BAR_WIDTH = 26
# Wider than any table, since a narrow terminal had better wrap a figure than cut it.
_CONSOLE_WIDTH = 400


def print_report(report: Report) -> None:
    """Nothing is read as markup, as names and messages are the server's."""
    console = Console(markup=False, emoji=False, highlight=False, no_color=True, width=_CONSOLE_WIDTH)
    print(one_line(f"{report.model} on {report.server or 'a server'} at {report.url}, as {report.transport}"))
    requests = (", ".join(f"{name} {form}" for name, form in each.items()) for each in report.inputs)
    for request in dict.fromkeys(requests):
        print(one_line(f"input: {request}"))
    for table in (_figures(report.steps), _plot(report.steps)):
        if table.row_count:
            print()
            console.print(table)
    notes = [
        f"{step.load}: {errors.count:,} failed ({kind}): {errors.message}"
        for step in report.steps
        for kind, errors in step.errors.items()
    ]
    notes += [f"warning: {warning}" for warning in report.warnings]
    if notes:
        print("", *map(one_line, notes), sep="\n")


def _figures(steps: list[Step]) -> Table:
    table = Table(*(Column(each, justify="right") for each in _HEADINGS), "device", box=None, pad_edge=False)
    for step in steps:
        latency = step.latency_ms
        percentiles = (latency.p50, latency.p90, latency.p99, latency.max) if latency else (None,) * 4
        table.add_row(
            str(step.load),
            *map(_figure, (step.requests_per_second, *percentiles)),
            f"{sum(errors.count for errors in step.errors.values()):,}",
            _figure(step.mean_batch_size),
            f"{step.client_cores:.0%}",
            one_line(_devices(step)),
        )
    return table


def _plot(steps: list[Step]) -> Table:
    """Where the left bars stop growing and the right ones go on, the server is full."""
    headings = (Column("load", justify="right"), "throughput", "p99 latency")
    table = Table(*headings, box=None, pad_edge=False)
    points = [(step.load, step.requests_per_second, step.latency_ms.p99) for step in steps if step.latency_ms]
    if len(points) > 1:
        fastest = max(throughput for _, throughput, _ in points)
        slowest = max(p99 for _, _, p99 in points)
        for load, throughput, p99 in points:
            table.add_row(str(load), _bar(throughput, fastest), _bar(p99, slowest))
    return table


def _bar(value: float, largest: float) -> ProgressBar:
    return ProgressBar(total=largest or 1, completed=max(value, largest / _BAR_WIDTH), width=_BAR_WIDTH)


def _devices(step: Step) -> str:
    if len(step.devices) < 2:
        return next(iter(step.devices), "-")
    return ", ".join(f"{device} {count / step.succeeded:.0%}" for device, count in step.devices.items())


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
