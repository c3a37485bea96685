"""The README's own commands, and the two ways of installing from outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from uv import find_uv_bin

from tests.servers import ROOT, Server, batchline

README = (ROOT / "README.md").read_text()


def output_of(command):
    return subprocess.run(command, shell=True, capture_output=True, check=True, text=True).stdout


def readme_answer(server):
    command = re.search(r"^curl .*?'$", README, re.MULTILINE | re.DOTALL)[0]
    return json.loads(output_of(command.replace(":8000", f":{server.port}")))


def test_the_readmes_first_request():
    model = re.search(r"^uv run batchline serve (\S+)", README, re.MULTILINE)[1]
    with closing(Server(model, cwd=ROOT)) as server:
        assert readme_answer(server)["outputs"][0]["data"] == ["setosa"]


@pytest.mark.parametrize("command", re.findall(r"^batchline (\w+(?: [\w.]+)*) +#", README, re.MULTILINE))
def test_the_readmes_commands_for_a_model_of_ones_own(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples/iris.onnx", "model.onnx")
    np.savez("inputs.npz", measurements=np.array([[5.1, 3.5, 1.4, 0.2]], np.float32))
    name, *arguments = command.split()
    if name == "serve":
        with closing(Server(*arguments, until="curl")) as server:
            printed = output_of(re.search(r"curl .*", server.log)[0])
    else:
        done = batchline(name, *arguments)
        assert done.returncode == 0, done.stderr
        printed = done.stdout
    assert {"serve": '"outputs"', "run": "setosa", "inspect": "measurements"}.get(name, "cpu") in printed


@pytest.mark.full
def test_the_readmes_model_from_the_hub():
    model, curl = re.search(r"^batchline serve (hf://\S+).*\n(curl .*)", README, re.MULTILINE).groups()
    with closing(Server(model)) as server:
        answer = json.loads(output_of(curl.replace(":8000", f":{server.port}")))
    assert len(answer["predictions"][0]["embedding"]) == 384


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readmes_python(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], {})
    assert "setosa" in capsys.readouterr().out


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installing_elsewhere(tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([find_uv_bin(), "build", "--out-dir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", requirement], check=True)
    shutil.copy(ROOT / "examples/iris.onnx", tmp_path)
    with closing(Server("iris.onnx", command=[tmp_path / "venv/bin/batchline"], cwd=tmp_path)) as server:
        assert readme_answer(server)["outputs"][0]["data"] == ["setosa"]
        with server.client("grpc") as client:
            assert client.is_model_ready("iris")
