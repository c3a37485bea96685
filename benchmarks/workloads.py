"""The workloads, and the settings that each peer may choose from."""

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.comparison import Workload
from benchmarks.dialects import Transport
from benchmarks.embeddings import EMBEDDING_WORKLOADS
from benchmarks.models import MINILM, MINILM_SHORT, MLP, POOL, RESNET
from benchmarks.peers.bare import BareEngine
from benchmarks.peers.mosec import Mosec
from benchmarks.peers.triton import Triton
from benchmarks.processes import CORES
from benchmarks.servers import Server

BARE_ENGINE = "bare engine"

_ALL = len(CORES)

_TRITON_CROWDED = [Triton(batch=32, wait_ms=1), Triton(batch=64), Triton(batch=64, wait_ms=5)]
_MOSEC_CROWDED = [
    Mosec(batch=32, wait_ms=1, workers=2),
    Mosec(batch=64, wait_ms=1),
    Mosec(batch=64, wait_ms=5),
]
_TRITON_LARGE = [
    Triton(http_threads=_ALL),
    Triton(http_threads=_ALL, workers=_ALL),
    Triton(http_threads=_ALL, batch=8),
]
_LARGE: dict[str, Sequence[Server]] = {
    "mosec": [Mosec(), Mosec(workers=_ALL), Mosec(workers=_ALL, batch=4, wait_ms=1)],
    "Triton": _TRITON_LARGE,
}


def against_bare_engine(workload: Workload) -> Workload:
    grid = [
        *(BareEngine(workers=_ALL, batch=batch, window=workload.connections) for batch in (1, 2, 4)),
        BareEngine(threads=_ALL, spin=True),
    ]
    # A run's last, unfinished batches count against a server, so it has to hold many of them.
    return replace(workload, rivals={BARE_ENGINE: grid}, least_seconds=3)


WORKLOADS = {
    "w1": Workload(
        "MLP",
        MLP,
        Transport.JSON,
        64,
        {"mosec": _MOSEC_CROWDED, "Triton": _TRITON_CROWDED},
        pinned=True,
        native_speedup=1.5,
    ),
    "w2": Workload(
        "MLP", MLP, Transport.GRPC, 64, {"Triton": _TRITON_CROWDED}, pinned=True, native_speedup=1.9
    ),
    "w3": Workload(
        "MLP",
        MLP,
        Transport.JSON,
        1,
        {"mosec": [Mosec()], "Triton": [Triton(), Triton(batch=32)]},
        pinned=True,
        native_speedup=1 / 0.55,
    ),
    "w4-json": Workload("Image into a pooling layer", POOL, Transport.JSON, 8, _LARGE, native_speedup=1),
    "w4-binary": Workload(
        "Image into a pooling layer", POOL, Transport.BINARY, 8, _LARGE, native_speedup=1.8
    ),
    "w4-grpc": Workload("Image into a pooling layer", POOL, Transport.GRPC, 8, {"Triton": _TRITON_LARGE}),
    "w5": Workload(
        "MiniLM with 8-128 tokens",
        MINILM,
        Transport.JSON,
        32,
        {
            "mosec": [
                Mosec(workers=_ALL),
                Mosec(threads=_ALL, spin=True),
                Mosec(workers=_ALL, batch=8, wait_ms=1),
            ],
            "Triton": [Triton(workers=_ALL), Triton(threads=_ALL), Triton(workers=_ALL, batch=8)],
        },
        native_speedup=1,
    ),
    "w5-short": Workload(
        "MiniLM with 4-24 tokens",
        MINILM_SHORT,
        Transport.JSON,
        64,
        {
            "one at a time": [Mosec(workers=_ALL), Triton(workers=_ALL)],
            # Triton joins equal lengths that are adjacent in its queue; mosec's handler regroups a batch.
            "equal lengths": [Triton(workers=_ALL, batch=32), Mosec(workers=_ALL, batch=32, wait_ms=5)],
            "padded in arrival order": [
                peer(workers=_ALL, batch=batch, wait_ms=1, pad=True)
                for peer in (Mosec, Triton)
                for batch in (4, 8)
            ],
        },
    ),
    "resnet": Workload(
        "ResNet-18",
        RESNET,
        Transport.BINARY,
        8,
        {
            label: [peer(workers=_ALL), peer(workers=_ALL, batch=4, wait_ms=1), peer(threads=_ALL, spin=True)]
            for label, peer in {"mosec": Mosec, "Triton": Triton}.items()
        },
    ),
} | EMBEDDING_WORKLOADS

WORKLOADS |= {f"{name}-bare": against_bare_engine(WORKLOADS[name]) for name in ("w5", "resnet")}
