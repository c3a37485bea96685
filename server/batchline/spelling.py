"""Compares the words in a user's options with the declared ones."""

import difflib
from collections.abc import Mapping
from functools import cache, reduce
from typing import Any

from msgspec import Struct
from msgspec.inspect import ListType, LiteralType, Metadata, StructType, Type, UnionType, type_info

from batchline_protos.errors import SetupError

_type_info = cache(type_info)


def spelt_as_declared(options: type[Struct], values: Mapping[str, object], source: str) -> dict[str, Any]:
    """Gives each choice its declared letter case, and refuses an unknown key or choice at any depth. Other
    faults are left for the conversion to find."""

    def spelt(kind: Type, value: Any, name: str) -> Any:
        match kind, value:
            case Metadata(type=inner), _:
                return spelt(inner, value, name)
            case UnionType(types=types), _:
                return reduce(lambda so_far, each: spelt(each, so_far, name), types, value)
            case ListType(item_type=inner), list():
                return [spelt(inner, item, name) for item in value]
            case LiteralType(values=choices), str():
                known = {str(choice).lower(): str(choice) for choice in choices}
                if value.lower() not in known:
                    raise SetupError(
                        f"{source}: {name} can't be {value!r}; {_hint(value, [*known.values()])}"
                    )
                return known[value.lower()]
            case StructType(fields=fields), Mapping():
                return table({each.name: each.type for each in fields}, value, name and f"{name}.")
        return value

    def table(kinds: dict[str, Type], given: Mapping[str, object], prefix: str) -> dict[str, object]:
        for key in given:
            if key not in kinds:
                is_misplaced = key in options.__struct_fields__
                hint = "move it above the first [table]" if is_misplaced else _hint(key, list(kinds))
                raise SetupError(f"{source}: unknown option {prefix + key!r}; {hint}")
        return {key: spelt(kinds[key], value, prefix + key) for key, value in given.items()}

    return dict(spelt(_type_info(options), values, ""))


def _hint(word: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"expected one of {', '.join(known)}"
