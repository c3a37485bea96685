"""Makes a flag and a `BATCHLINE_*` variable of each option, for every command that takes it."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from msgspec import Struct
from msgspec.structs import FieldInfo, fields

from batchline.options import LogOptions, checked
from batchline.telemetry.logs import configure_logging
from batchline_protos.errors import SetupError

ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file, folder or bundle, or hf://OWNER/NAME.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

Overrides = dict[str, object]
"""The options that the user gave, and only those, so that a file can supply the rest."""


def with_options(**groups: type[Struct]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Each named parameter of the command becomes the flags of its group, and is passed as `Overrides`.
    Logging is set up before the command runs."""
    groups["logging"] = LogOptions

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            for parameter, group in groups.items():
                given = {name: arguments.pop(name, None) for name in group.__struct_fields__}
                tables = {field.name for field in fields(group) if field.default_factory is dict}
                arguments[parameter] = {
                    name: _table(name, value) if name in tables else value
                    for name, value in given.items()
                    if value is not None
                }
            configure_logging(checked(LogOptions, arguments.pop("logging"), "options"))
            command(**arguments)

        own = [each for each in inspect.signature(command).parameters.values() if each.name not in groups]
        parameters = own + [
            _flag(field)
            for group in groups.values()
            for field in fields(group)
            if get_origin(field.type) not in (dict, list, None)  # With no description, it is for files.
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def chosen_format(form: str | None, as_json: bool) -> str:
    """For a command that has `--format` as well as `--json`."""
    if as_json and form not in (None, "json"):
        raise SetupError(f"--json and --format {form} ask for different things; give one of them")
    return "json" if as_json else form or "table"


def as_flags(overrides: Overrides) -> list[str]:
    """The arguments that give another command the same options."""
    flags = []
    for option, value in overrides.items():
        flag = _flag_name(option, is_table=isinstance(value, dict))
        if isinstance(value, dict):
            flags += [f"{flag}={key}={entry}" for key, entry in value.items()]
        elif value is not False:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags


def _flag(field: FieldInfo) -> inspect.Parameter:
    annotated = field.type if get_origin(field.type) is Annotated else get_args(field.type)[0]
    kind, meta = get_args(annotated)
    is_table = get_origin(kind) is dict
    default = (
        ""
        if field.default is None or kind is bool or get_origin(kind) in (dict, list)
        else f" Default: {field.default}."
    )
    kind = list[str] if is_table else kind
    option = typer.Option(
        _flag_name(field.name, is_table=is_table),
        metavar="KEY=VALUE" if is_table else None,
        envvar=f"BATCHLINE_{field.name.upper()}",
        show_envvar=False,
        case_sensitive=False,
        help=meta.description + default,
    )
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def _flag_name(option: str, *, is_table: bool) -> str:
    """A table's flag gives one entry, and so is in the singular."""
    return f"--{(option.removesuffix('s') if is_table else option).replace('_', '-')}"


def _table(option: str, entries: list[str]) -> dict[str, str]:
    for entry in entries:
        if "=" not in entry:
            raise SetupError(f"{_flag_name(option, is_table=True)} takes KEY=VALUE, not {entry!r}")
    return dict(entry.split("=", 1) for entry in entries)
