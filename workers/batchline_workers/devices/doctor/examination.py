"""Examines each device in turn, so that no benchmark disturbs another."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from batchline_protos.errors import SetupError
from batchline_workers.devices.catalog import CPU, KINDS, PROVIDERS, UNNAMED, Provider
from batchline_workers.devices.doctor.benchmark import benchmark
from batchline_workers.devices.doctor.chain import chain_of
from batchline_workers.devices.doctor.dpu import examine_dpu
from batchline_workers.devices.doctor.findings import Finding, broken, first_missing
from batchline_workers.devices.providers import find_provider, is_installed
from batchline_workers.isolation import ChildDiedError
from batchline_workers.worker import WorkerOptions


def examine(options: WorkerOptions) -> Iterator[Finding]:
    """The CPU, and then all that `options.device` may stand for. Raises SetupError if that is misspelt."""
    requested = options.device
    if requested in UNNAMED:
        providers = [provider for provider in PROVIDERS if provider.families_for(requested)]
    else:
        providers = [] if requested in ("cpu", "dpu") else [find_provider(requested)]
    yield _examine(CPU, replace(options, device="cpu", provider_options={}))
    for provider in providers:
        # Only a provider that is named offers its emulator.
        yield _examine(provider, replace(options, device=requested if requested in KINDS else provider.name))
    if requested in ("auto", "dpu"):
        yield examine_dpu(options.load_timeout_seconds)


def satisfies(finding: Finding, requested: str) -> bool:
    """Whether it is a device that `--device` would accept."""
    if requested in KINDS:
        return finding.state == "works" and finding.kind == requested
    return requested in ("auto", finding.device) and finding.state in ("works", "emulated")


def _examine(provider: Provider, options: WorkerOptions) -> Finding:
    kind, chain = chain_of(provider, options.device)
    missing = first_missing(chain)
    if missing and not is_installed(provider):
        return broken(provider.name, kind, chain, missing)
    # Files can mislead, so a provider that is installed always gets its chance.
    try:
        return msgspec.structs.replace(benchmark(provider, options), chain=chain)
    except ChildDiedError as error:
        last_words = error.output.strip().splitlines()[-1:]
        fate = str(error).removeprefix("while loading, the model's ")
        problem = ": ".join([f"its {fate}", *last_words])
    except SetupError as error:
        problem = str(error).partition("; `batchline doctor`")[0]
    if missing:
        return msgspec.structs.replace(broken(provider.name, kind, chain, missing), note=problem)
    return Finding(provider.name, "fails", kind, chain, problem)
