"""The commands, as a user types them."""

import json
import sys

import numpy as np
import pytest

from tests import graphs
from tests.servers import ROOT, batchline, tensor


def test_the_bare_command_lists_the_commands():
    result = batchline()
    assert result.returncode == 0
    assert all(f"\n  {command} " in result.stdout for command in ("serve", "run", "inspect"))


def test_help_imports_nothing_heavy():
    timed = batchline("--help", command=[sys.executable, "-X", "importtime", "-m", "batchline"])
    imported = {line.rpartition("|")[2].strip() for line in timed.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "fastapi", "grpc", "onnx", "onnxruntime", "pydantic", "rich"}


def test_inspect_gives_the_signature_and_the_node_that_decided(tmp_path):
    model = graphs.parse(graphs.SUM0)
    model.graph.node[0].name = "the_sum\x1b[2J"
    path = graphs.save(tmp_path, model)
    text = batchline("inspect", path).stdout
    assert all(
        part in text for part in ("x  FP32 [rows, 2]", "requests run alone", "the_sum", "ReduceSum x1")
    )
    assert "\x1b" not in text
    report = json.loads(batchline("inspect", path, "--json").stdout)
    assert (report["inputs"][0]["shape"], report["batching"]["independent"]) == (["rows", 2], False)


def test_a_name_that_the_terminal_cannot_show(tmp_path):
    result = batchline(
        "inspect", graphs.save(tmp_path, graphs.ECHO), "--name", "Zo\u00eb", PYTHONIOENCODING="ascii"
    )
    assert "Zo\\xeb" in result.stdout


def test_run_reads_and_writes_numpy_files(tmp_path):
    a, b = np.array([[5, 6], [7, 8]], ">f4"), np.asfortranarray(np.array([[1, 2], [3, 5]], np.float32))
    np.savez(tmp_path / "in.npz", b=b, a=a)
    np.save(tmp_path / "in.npy", b)
    pair = batchline(
        "run", graphs.save(tmp_path, graphs.PAIR), tmp_path / "in.npz", "--output", tmp_path / "out.npz"
    )
    assert pair.stdout == "y  FP32 [2, 2]  on cpu\n"
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["y"].tolist() == [[4, 4], [4, 3]]
    echo = batchline("run", graphs.save(tmp_path, graphs.ECHO), tmp_path / "in.npy", "--json")
    assert json.loads(echo.stdout)["outputs"][1]["data"] == [2, 4, 6, 10]


def test_run_takes_a_request_with_its_choice_of_outputs(tmp_path):
    request = json.dumps({"inputs": [tensor([[1, 2]])], "outputs": [{"name": "y2"}]})
    (tmp_path / "Request.JSON").write_text(f"{request}\r\n", encoding="utf-8-sig")
    result = batchline("run", graphs.save(tmp_path, graphs.ECHO), tmp_path / "Request.JSON")
    assert result.stdout == "y2  FP32 [1, 2]  on cpu\n[[2. 4.]]\n"


def test_run_prints_strings_as_text(tmp_path):
    assert (
        "[['s\u00ed']]" in batchline("run", graphs.save(tmp_path, graphs.identity("BYTES")), "s\u00ed").stdout
    )


def test_run_takes_a_text(tmp_path):
    result = batchline("run", graphs.save(tmp_path, graphs.identity("BYTES")), "h\u00e9 there", "--json")
    assert json.loads(result.stdout)["outputs"][0]["data"] == ["h\u00e9 there"]


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("serve missing.onnx", "no such file"),
        ("serve notes.txt", "no worker serves"),
        ("serve broken.onnx --http-port 0 --grpc-port 0 --log-level error", "not an ONNX model"),
        ("serve echo.onnx echo.onnx", "both be named 'echo'"),
        ("serve echo.onnx --lanes 0", "lanes can't be 0"),
        ("serve echo.onnx --lanes many", "--lanes"),
        ("serve echo.onnx --lane 1", "--lanes"),
        ("inspect .", "several models"),
        ("inspect echo.onnx --worker nope", "no worker is named 'nope'"),
        ("run echo.onnx missing.npy", "error: missing.npy: No such file"),
        ("run echo.onnx broken.npz", "can't be read"),
        ("run echo.onnx hello", "give an .npy or .npz file"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, monkeypatch, arguments, mention):
    monkeypatch.chdir(tmp_path)
    graphs.save(tmp_path, graphs.ECHO)
    for name in ("notes.txt", "broken.onnx", "broken.npz"):
        (tmp_path / name).write_text("some words")
    result = batchline(*arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    assert mention in result.stderr


@pytest.mark.parametrize("flag", ["--exit-on-error", "--exit-on-error=true"])
def test_one_broken_model_can_be_made_to_stop_the_start(tmp_path, flag):
    graphs.save(tmp_path, graphs.ECHO)
    (tmp_path / "broken.onnx").touch()
    result = batchline("serve", tmp_path, flag, "--http-port=0", "--no-grpc")
    assert result.returncode == 2
    assert result.stderr.endswith("error: these models can't be served: broken\n")


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    graphs.save(tmp_path, graphs.ECHO)
    (tmp_path / "model.toml").write_text('name = "file"')

    def name(*flags, **variables):
        return json.loads(batchline("inspect", tmp_path, "--json", *flags, **variables).stdout)["name"]

    assert name() == "file"
    assert name(BATCHLINE_NAME="variable") == "variable"
    assert name("--name", "flag", BATCHLINE_NAME="variable") == "flag"


def test_a_model_on_the_cpu_imports_nothing_for_other_devices():
    checked = batchline(
        "serve", ROOT / "examples/iris.onnx", "--check", "--device=cpu", PYTHONPROFILEIMPORTTIME="1"
    )
    assert (checked.returncode, "batchline_workers.onnx.cpu" in checked.stderr) == (0, True)
    for package in ("xmodel.lowering", "onnx.accelerated", "onnx.accounting"):
        assert f"batchline_workers.{package}" not in checked.stderr
