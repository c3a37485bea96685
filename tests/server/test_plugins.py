"""The example plugins, built and installed for real, and plugins that are broken."""

import json
import subprocess
import sys
from contextlib import closing

import pytest
from uv import find_uv_bin

from tests import graphs
from tests.servers import ROOT, Server, batchline, tensor

BROKEN = """
[batchline.workers]
missing = no_such_module:Worker
unfit = json:loads
[batchline.tools]
exits = exits_on_import:command
unreadable = odd_command:command
inspect = json:loads
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    examples = [ROOT / "examples/keyword-worker", ROOT / "examples/load-time-command"]
    install = [find_uv_bin(), "--no-config", "pip", "install", "--offline", "--no-build-isolation"]
    subprocess.run([*install, "--python", sys.executable, "--target", folder, *examples], check=True)
    (folder / "faulty-1.dist-info").mkdir()
    (folder / "faulty-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
    (folder / "faulty-1.dist-info/entry_points.txt").write_text(BROKEN)
    (folder / "exits_on_import.py").write_text("raise SystemExit(1)")
    (folder / "odd_command.py").write_text("def command(value: 'Undefined'): ...")
    return str(folder)


def test_the_example_worker_serves_beside_broken_plugins(site):
    with closing(Server(ROOT / "examples/keyword-worker/praise.keywords", PYTHONPATH=site)) as server:
        assert server.infer("praise", tensor(["Good and fast", "slow"], "text", "BYTES")).data == [2, 0]
        for name in ("missing", "unfit", "exits", "unreadable", "inspect"):
            assert f"plugin {name!r}" in server.log
        assert "from package faulty" in server.log


def test_the_example_command_runs_beside_broken_plugins(site, tmp_path):
    path = graphs.save(tmp_path, graphs.ECHO)
    assert "Say how long a model takes to load." in batchline(PYTHONPATH=site).stdout
    assert batchline("load-time", path, PYTHONPATH=site).stdout.startswith("echo loaded in")
    assert json.loads(batchline("inspect", path, "--json", PYTHONPATH=site).stdout)["name"] == "echo"


def test_asking_for_a_broken_worker_says_why_it_is_broken(site, tmp_path):
    result = batchline("inspect", graphs.save(tmp_path, graphs.ECHO), "--worker", "missing", PYTHONPATH=site)
    assert result.returncode == 2
    assert "no_such_module" in result.stderr.splitlines()[-1]
