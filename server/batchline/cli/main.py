"""The `batchline` command: gathers the commands, and turns a user's mistake into one line."""

import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from batchline.cli.peer_flags import translated
from batchline.plugins import TOOLS, find_plugins
from batchline.telemetry.logs import one_line
from batchline_protos.errors import BatchlineError, ModelError


def main() -> None:
    # gRPC's core writes to stderr itself, around the log. What matters of it is also raised.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # A name from a model file may have letters that the terminal's encoding lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Unwinding is what ends child processes and removes temporary folders. `serve` has a handler of its own.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app = _new_app()
    app.callback(invoke_without_command=True)(_overview)
    commands = find_plugins(TOOLS, _as_command)
    for message in commands.broken.values():
        print(f"warning: {one_line(message)}", file=sys.stderr)
    group = typer.main.get_group(app)
    group.commands.update(commands.loaded)
    try:
        arguments = translated(sys.argv[1:]) if sys.argv[1:2] == ["serve"] else None
        status = group.main(arguments, prog_name="batchline", standalone_mode=False)
    except typer.TyperException as error:
        _fail(f"{error.format_message().rstrip('.')}; see --help", 2)
    except ModelError as error:
        _fail(str(error), 1)
    except BatchlineError as error:
        _fail(str(error), 2)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)
    sys.exit(status if isinstance(status, int) else 0)


def _overview(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """An inference server whose batching never changes an answer."""
    if show_version:
        print(f"batchline {version('batchline')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def _new_app() -> typer.Typer:
    # Plain help, because importing rich would double the time that it takes.
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def _as_command(name: str, function: Callable[..., object]) -> object:
    """Built on its own, so that a signature which typer can't read breaks only that command."""
    app = _new_app()
    app.command(name)(function)
    return typer.main.get_command(app)


def _fail(message: str, status: int) -> NoReturn:
    print(f"error: {one_line(message)}", file=sys.stderr)
    sys.exit(status)
