"""`batchline serve`."""

from pathlib import Path
from typing import Annotated

import typer

from batchline.cli.flags import Overrides, with_options
from batchline.options import ModelOptions, ServerOptions, checked


@with_options(server=ServerOptions, model=ModelOptions)
def serve(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", help="Model files or model folders.")],
    server: Overrides,
    model: Overrides,
    check: Annotated[bool, typer.Option("--check", help="Load every model, report, and exit.")] = False,
) -> None:
    """Serve models over REST and gRPC."""
    from batchline.models.source import find_model
    from batchline.telemetry.tracing import tracing_from_environment

    options = checked(ServerOptions, server, "options")
    sources = [find_model(path, model) for path in paths]
    tracing = tracing_from_environment()

    from batchline.server import check_models, run_loop, serve_models

    run_loop(check_models(sources) if check else serve_models(sources, options, tracing))
