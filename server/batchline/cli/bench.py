"""`batchline bench`."""

import os
import re
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from batchline.bench.options import BenchOptions
from batchline.cli.flags import AsJson, Overrides, as_flags, with_options
from batchline.options import ModelOptions, checked
from batchline_protos.errors import SetupError

_SIGNAL_STATUS = 128


@with_options(options=BenchOptions, served=ModelOptions)
def bench(
    target: Annotated[
        str,
        typer.Argument(
            metavar="MODEL|URL", help="What `serve` takes, or a server's http(s):// or grpc(s):// URL."
        ),
    ],
    options: Overrides,
    served: Overrides,
    given: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="INPUT",
            help="As for `run`. Repeat it to send each in turn.",
        ),
    ] = None,
    shapes: Annotated[
        list[str] | None, typer.Option("--shape", metavar="NAME=1,128", help="A made-up input's shape.")
    ] = None,
    headers: Annotated[
        list[str] | None, typer.Option("--header", metavar="'NAME: VALUE'", help="Sent with every request.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure throughput and latency under load."""
    from batchline.bench.address import is_url, parse_headers
    from batchline.bench.benchmark import Benchmark
    from batchline.bench.inputs import Inputs, parse_shapes
    from batchline.bench.table import print_report
    from batchline.hub.address import local_path

    # A variable may be meant for other commands, so only a flag is a mistake.
    flagged = {name: value for name, value in served.items() if f"BATCHLINE_{name.upper()}" not in os.environ}
    if is_url(target) and flagged:
        flag = as_flags(flagged)[0].partition("=")[0]
        raise SetupError(f"{flag} is for a MODEL that is served here; leave it out with a URL")
    if re.fullmatch(r"[\w.-]+:\d+(/.*)?", target) and not Path(target).exists():
        raise SetupError(f"a URL needs its scheme: write http://{target} or grpc://{target}")
    settings = checked(BenchOptions, options, "options")
    inputs = Inputs(given or (), parse_shapes(shapes or ()), settings.rows)
    # Downloaded here, where its progress shows.
    target = str(local_path(Path(target))) if target.startswith("hf://") else target
    benchmark = Benchmark(target, as_flags(served), parse_headers(headers or ()), inputs, settings)
    benchmark.run()
    report = benchmark.report
    if report and as_json:
        print(msgspec.json.format(msgspec.json.encode(report)).decode())
    elif report:
        print_report(report)
    if benchmark.interrupted_by:
        raise typer.Exit(_SIGNAL_STATUS + benchmark.interrupted_by)
    if report and report.steps[-1].server_lost:
        raise typer.Exit(1)
