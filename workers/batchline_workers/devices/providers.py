"""Which providers a value of `--device` stands for on this machine. Nothing here loads a driver."""

import difflib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.util import find_spec

import onnxruntime

from batchline_protos.errors import SetupError, shown
from batchline_workers.devices import hardware
from batchline_workers.devices.catalog import CPU, KINDS, PROVIDERS, SUFFIX, UNNAMED, Provider, short_name
from batchline_workers.devices.families import OTHER_GPU, Family

__all__ = [
    "Provider",
    "candidates",
    "find_provider",
    "has_plugin",
    "is_installed",
    "suggestion",
    "wanted_hardware",
]


def find_provider(name: str) -> Provider:
    """Takes a short or a full name, in any case. Raises SetupError for one that no provider has."""
    known, short = _known(), short_name(name)
    if short in known:
        return known[short]
    if short == "dpu":
        raise SetupError("a DPU runs only xmodel files; compile it to one, or use --device vitisai")
    usual = ", ".join([*UNNAMED, CPU.name, *(provider.name for provider in PROVIDERS)])
    fix = suggestion(short, [*known, *UNNAMED, "dpu"]) or f"use one of {usual}"
    raise SetupError(f"there is no device {shown(name)}; {fix}")


def candidates(requested: str) -> tuple[list[str], dict[str, str]]:
    """The providers worth trying, best first, and the reasons against others that one might expect."""
    if requested not in UNNAMED:
        return [find_provider(requested).name], {}
    worth_trying, reasons = survey(requested)
    return list(worth_trying), dict(reasons)


def has_plugin(provider: Provider) -> bool:
    return bool(provider.plugin and find_spec(provider.plugin))


def is_installed(provider: Provider) -> bool:
    return has_plugin(provider) or provider.runtime_name in onnxruntime.get_available_providers()


def suggestion(word: str, known: Iterable[str]) -> str:
    """Empty if nothing is near."""
    return "".join(f"did you mean {near}?" for near in difflib.get_close_matches(word, list(known), n=1))


def wanted_hardware(families: Sequence[Family]) -> str:
    return "GPU" if OTHER_GPU in families else " or ".join(family.name for family in families)


@cache
def _known() -> dict[str, Provider]:
    names = [*onnxruntime.get_all_providers(), *onnxruntime.get_available_providers()]
    others = [Provider(short_name(name), name) for name in names if name.endswith(SUFFIX)]
    return {provider.name: provider for provider in (*others, CPU, *PROVIDERS)}


@cache
def survey(requested: str) -> tuple[list[str], dict[str, str]]:
    """For a value that names no provider. Kept for the life of the process."""
    worth_trying, reasons = [], {}
    spoken_for: set[Family] = set()
    for provider in PROVIDERS:
        families = provider.families_for(requested)
        if not families:
            continue
        if is_installed(provider):
            if reason := _objection(provider, requested):
                reasons[provider.name] = reason
            else:
                worth_trying.append(provider.name)
        elif requested in KINDS:
            present = [each for each in hardware.find_hardware(*families) if each.certain]
            if present and present[0].family not in spoken_for:
                reasons[provider.name] = (
                    f"there is hardware ({present[0].identity}) but no provider; {provider.install}"
                )
        # Only the best provider for a family is worth recommending.
        spoken_for.update(families)
    return worth_trying, reasons


def _objection(provider: Provider, requested: str) -> str:
    families = provider.families_for(requested)
    found = hardware.find_hardware(*families)
    if hardware.SEES_ALL_HARDWARE and not found:
        return f"no {wanted_hardware(families)} was found"
    if found and found[0].obstacle:
        return f"{found[0].identity} is there, but {found[0].obstacle}; {found[0].fix}"
    if provider.only_by_name:
        return f"{provider.only_by_name}, so only --device {provider.name} uses it"
    return ""
