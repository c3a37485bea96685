"""`batchline serve`."""

import gc
import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from batchline.cli.flags import Overrides, with_options
from batchline.options import ModelOptions, ServerOptions, checked
from batchline_protos.errors import SetupError


@with_options(server=ServerOptions, model=ModelOptions)
def serve(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH", help="Model files, model folders, repositories of them, or hf://OWNER/NAME."
        ),
    ],
    server: Overrides,
    model: Overrides,
    check: Annotated[bool, typer.Option("--check", help="Load every model, report, and exit.")] = False,
    ignored_flag: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Serve models over REST and gRPC. The usual flags of Triton and KServe work too."""
    from batchline.telemetry.tracing import tracing_from_environment

    # Typer takes an empty variable for one that is not set, which here would leave the server open.
    for name in ("API_KEY", "API_KEY_FILE", "TLS_CERT", "TLS_CLIENT_CA"):
        if not os.environ.get(f"BATCHLINE_{name}", "unset").strip():
            raise SetupError(f"BATCHLINE_{name} is empty; give it a value, or unset it")
    options = checked(ServerOptions, server, "options")
    checked(ModelOptions, model, "options")
    if ignored_flag:
        logging.getLogger("batchline").info("these flags have no effect here: %s", ", ".join(ignored_flag))
    # Child processes run users' code, and have no need of it.
    os.environ.pop("BATCHLINE_API_KEY", None)
    tracing = tracing_from_environment()

    # Imports make many objects that last, and next to no garbage, so collecting would only slow the start.
    gc.disable()
    from batchline.hub.address import local_path
    from batchline.server import check_models, run_loop, serve_models

    gc.freeze()
    gc.enable()

    paths = list(map(local_path, paths))
    run_loop(check_models(paths, model, options) if check else serve_models(paths, model, options, tracing))
