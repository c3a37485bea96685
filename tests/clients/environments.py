"""An environment for each real client, built on first use. Their protobuf stubs can't share a process."""

import shutil
import subprocess
import sys

from uv import find_uv_bin

from tests.servers import ROOT

_FOLDER = ROOT / "build/clients"
_UV = [find_uv_bin(), "--no-config", "--quiet"]


def _built(name, *commands):
    """Each command has the folder in place of `...`. They run again only if they change."""
    folder = _FOLDER / name
    recipe = [[str(folder if word is ... else word) for word in command] for command in commands]
    receipt = folder / "recipe.txt"
    if not receipt.exists() or receipt.read_text() != repr(recipe):
        shutil.rmtree(folder, ignore_errors=True)
        for command in recipe:
            subprocess.run(command, check=True)
        receipt.write_text(repr(recipe))
    return folder


def _conda(name, *packages):
    create = ["micromamba", "create", "--quiet", "--yes", "--prefix", ..., "--channel", "conda-forge"]
    return _built(name, [*create, *packages])


def _python(name, *packages, base=sys.executable):
    create, install = [*_UV, "venv", "--python", base, ...], [*_UV, "pip", "install", "--python", ...]
    return _built(name, create, [*install, *packages]) / "bin/python"


def tritonclient():
    return _python("tritonclient", "tritonclient[grpc,http]==2.76.0")


def kserve():
    return _python("kserve", "kserve==0.21.0")


def amdinfer():
    """Its last wheels are for Python 3.10, and under NumPy 2 it misreads replies."""
    base = _conda("python3.10", "python=3.10") / "bin/python"
    return _python("amdinfer", "amdinfer==0.4.0", "numpy<2", "opencv-python-headless<4.12", base=base)


def perf_analyzer():
    """The command. It needs glibc 2.38, and so brings its own loader and libraries."""
    install = [*_UV, "pip", "install", "--python", sys.executable, "--target", ..., "--no-deps"]
    wheel = _built(
        "perf_analyzer", [*install, "--python-platform=x86_64-manylinux_2_38", "perf-analyzer==2.60.0"]
    )
    system = _conda("glibc", "sysroot_linux-64=2.39", "libstdcxx", "libzlib", "openssl=3")
    glibc = system / "x86_64-conda-linux-gnu/sysroot/lib64"
    program = wheel / "perf_analyzer/bin/perf_analyzer"
    return [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{system / 'lib'}", program]
