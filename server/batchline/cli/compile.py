"""`batchline compile`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from batchline.cli.flags import AsJson, ModelPath, Overrides, with_options
from batchline.options import ModelOptions
from batchline.telemetry.logs import one_line


@with_options(options=ModelOptions)
def compile_model(
    path: ModelPath,
    options: Overrides,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The bundle to write. Default: NAME.batchline.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compile a model for a device, into a bundle that every command loads without compiling."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from batchline.models.bundle import SUFFIX
    from batchline.models.compiling import compile_bundle
    from batchline.repository.layout import find_model
    from batchline_protos.placement import described_shapes

    source = find_model(path, options)
    output = output or Path(source.name + SUFFIX)
    console = Console(stderr=True)
    columns = ("compiling", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=None)
        placement = compile_bundle(
            source, output, lambda done, total: progress.update(task, completed=done, total=total)
        )
    size = output.stat().st_size
    if as_json:
        print(msgspec.json.encode({"bundle": str(output), "bytes": size, "placement": placement}).decode())
        return
    print(f"{one_line(str(output))}: {size:,} bytes, for {placement.summary}")
    for rung in placement.shapes:
        outcome = (
            f"compiled in {rung.open_seconds:.2f} s" if rung.state == "ready" else f"left out: {rung.reason}"
        )
        print(f"  {described_shapes(rung.inputs)}  {one_line(outcome)}")
