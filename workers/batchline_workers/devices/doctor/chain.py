"""The links between a device and a model, as far as files show them."""

from collections.abc import Sequence

from batchline_workers.devices import hardware
from batchline_workers.devices.catalog import Provider
from batchline_workers.devices.doctor.findings import Link
from batchline_workers.devices.families import Family
from batchline_workers.devices.providers import is_installed, wanted_hardware

_UNTOLD = "can't be told on this system"


def chain_of(provider: Provider, requested: str) -> tuple[str, tuple[Link, ...]]:
    """The kind of hardware that it would use, and its links."""
    families = provider.families_for(requested)
    installed = is_installed(provider)
    detail = provider.runtime_name + " is not installed" * (not installed)
    last = Link("provider", installed, detail, "" if installed else provider.install)
    if not families:
        return "", (last,)
    family, links = hardware_links(families)
    return family.kind, (*links, _runtime_link(provider, family.kind), last)


def hardware_links(families: Sequence[Family]) -> tuple[Family, tuple[Link, Link]]:
    """The hardware's and the driver's, for the best of these families that is there."""
    best = next(iter(hardware.find_hardware(*families)), None)
    if best:
        present = True if best.certain else None
        driver = Link("driver", False if best.obstacle else present, best.obstacle or best.driver, best.fix)
        return best.family, (Link("hardware", present, best.identity), driver)
    if not hardware.SEES_ALL_HARDWARE:
        return families[0], (Link("hardware", None, _UNTOLD), Link("driver", None, _UNTOLD))
    # Hardware that is not on the PCI bus shows only through its driver.
    fix = "" if families[0].vendor else f"if there is one, {families[0].driver_fix}"
    absent = Link("hardware", False, f"no {wanted_hardware(families)} was found", fix)
    return families[0], (absent, Link("driver", None, "there is nothing to drive"))


def _runtime_link(provider: Provider, kind: str) -> Link:
    runtime = provider.runtimes.get(kind)
    if runtime is None:
        return Link("runtime", None, "comes with the provider")
    if not hardware.SEES_ALL_HARDWARE:
        return Link("runtime", None, _UNTOLD)
    files = {name: hardware.find_library(name) for name in runtime.libraries}
    if missing := [f"{name}.so" for name, file in files.items() if not file]:
        return Link("runtime", False, f"can't find {', '.join(missing)}", runtime.fix)
    return Link("runtime", True, ", ".join(filter(None, files.values())))
