"""The machine and the interpreter that figures were taken on."""

import hashlib
import platform
import re
import sys
import sysconfig
from pathlib import Path

from benchmarks.processes import CORES


def describe_machine() -> str:
    build = "an optimised (PGO) build" if is_optimised() else "not an optimised (PGO) build"
    return f"{_cpu()}, cores: {len(CORES)}, Python {platform.python_version()}, {build}"


def is_optimised() -> bool:
    """Debian's and Ubuntu's own Pythons are, but report the options of their separately built library."""
    options = f"{sysconfig.get_config_var('CONFIG_ARGS')} {sysconfig.get_config_var('PY_CFLAGS_NODIST')}"
    asked = re.search(r"--enable-optimizations(?!=no)|-fprofile-(instr-)?use", options)
    return bool(asked) or "deb_system" in sysconfig.get_scheme_names()


def interpreter_key() -> str:
    """Differs between builds of one Python version, and not between virtual environments of one build."""
    identity = f"{Path(sys.executable).resolve()} {sys.version}"
    return f"{platform.python_version()}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def _cpu() -> str:
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()
