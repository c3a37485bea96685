"""Finds workers and commands through their entry-point groups. The built-in ones register the same way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any

WORKERS = "batchline.workers"
TOOLS = "batchline.tools"


@dataclass
class Plugins:
    loaded: dict[str, Any] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """A message for each plugin that can't be used."""


def find_plugins(group: str, prepare: Callable[[str, Any], Any]) -> Plugins:
    """`prepare` turns each name and object into what is kept, and raises if the object is unfit."""
    plugins = Plugins()
    entries = [(entry.dist.name if entry.dist else "?", entry) for entry in entry_points(group=group)]
    # Built-in names come first and can't be taken over.
    for package, entry in sorted(entries, key=lambda pair: (pair[0] != "batchline", pair[0])):
        try:
            if entry.name in plugins.loaded:
                raise ValueError("that name is taken")
            plugins.loaded[entry.name] = prepare(entry.name, entry.load())
        except (Exception, SystemExit) as error:
            plugins.broken[entry.name] = (
                f"plugin {entry.name!r} ({group}, from package {package}) is broken: "
                f"{type(error).__name__}: {error}"
            )
    return plugins
