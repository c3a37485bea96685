import csv
import json
from importlib.util import find_spec

import pytest

from tests.graphs import save
from tests.servers import batchline
from tests.workers.accounting.runs import model_of
from tests.workers.xmodel.networks import copying, two_of_everything

needs_qnn = pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason="needs QNN's emulator")


def two_unsupported(folder, first="one", second="two"):
    model = model_of(
        "g (float[1, 16] x) => (float[1, 16] y) { a = Shrink(x) b = MatMul(a, k) y = Shrink(b) }", k=(16, 16)
    )
    model.graph.node[0].name, model.graph.node[2].name = first, second
    return save(folder, model)


@needs_qnn
def test_the_csv_has_only_the_nodes_and_no_formula(tmp_path):
    path = two_unsupported(tmp_path, "=SUM(A1)", 'a,"b"\n\x1b[2J')
    done = batchline("explain", path, "--device", "qnn", "--format", "csv")
    reason = "Operators of type `Shrink` are not supported by QNN EP"
    assert list(csv.reader(done.stdout.splitlines())) == [
        ["op", "node", "reason"],
        ["Shrink", "'=SUM(A1)", reason],
        ["Shrink", 'a,"b"\\n\\x1b[2J', reason],
    ]


@needs_qnn
def test_a_model_that_fails_the_proof_is_still_explained(tmp_path):
    done = batchline("explain", two_unsupported(tmp_path), "--device", "qnn", "--min-offload", 0.99)
    lines = done.stdout.splitlines()
    assert done.returncode == 0
    assert [line.split()[:3] for line in lines[1:3]] == [["2.9%", "Shrink", "one"], ["2.9%", "Shrink", "two"]]
    assert "device       qnn (emulated)" in lines
    assert "94.1% of the arithmetic: 1 of 3 nodes" in done.stdout
    assert lines[-1].startswith("serve        would refuse it: on qnn, it takes 94.1%")


def test_auto_says_what_it_chose(tmp_path):
    report = json.loads(batchline("explain", two_unsupported(tmp_path), "--json").stdout)
    assert (report["requested"], report["accepted"], report["ran"]) == ("auto", True, True)
    assert report["verdict"] == f"would run it on {report['device']}"


def test_an_xmodel_shows_the_compilers_plan_without_a_dpu(tmp_path):
    printed = batchline("explain", copying().save(tmp_path / "m.xmodel")).stdout
    for part in ("dpu (not run", "(inferred)", "85.7%", "passed over  dpu: ", "would run it on cpu"):
        assert part in printed


def test_the_plan_is_shown_even_if_nothing_can_run_it(tmp_path):
    path = two_of_everything().save(tmp_path / "m.xmodel")
    report = json.loads(batchline("explain", path, "--device", "dpu", "--format", "json").stdout)
    assert (report["device"], report["ran"], report["accepted"]) == ("dpu", False, False)
    assert "Gain" in [each["op"] for each in report["cpu_nodes"]]


def test_a_misspelt_device_is_one_line(tmp_path):
    done = batchline("explain", two_unsupported(tmp_path), "--device", "qmn")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "qnn" in done.stderr
