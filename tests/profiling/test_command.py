import json

import numpy as np
import pytest

from tests import graphs
from tests.servers import batchline


def test_the_table_uses_the_sample_and_keeps_names_as_text(tmp_path, network):
    result = batchline("profile", graphs.save(tmp_path, network))
    assert result.returncode == 0, result.stderr
    assert 'dense, "first"\\x1b[2J' in result.stdout
    assert "input  x  FP32 [1, 16, 8, 8]  4,096 bytes" in result.stdout
    assert "cycles" not in result.stdout


def test_a_trace_lays_the_layers_end_to_end(tmp_path, network):
    np.save(tmp_path / "x.npy", np.ones((3, 16, 8, 8), np.float32))
    path, output = graphs.save(tmp_path, network), tmp_path / "trace.json"
    result = batchline("profile", path, tmp_path / "x.npy", "--format", "trace", "--output", output)
    assert (result.returncode, result.stdout) == (0, "")
    trace = json.loads(output.read_text())
    spans = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    assert "conv" in [span["name"] for span in spans]
    assert spans[-1]["ts"] + spans[-1]["dur"] == pytest.approx(trace["otherData"]["totals"]["time_us"])
    assert trace["otherData"]["inputs"]["x"]["shape"] == [3, 16, 8, 8]


def test_a_plugin_is_one_layer(tmp_path):
    (path := tmp_path / "m.picky").touch()
    profile = json.loads(batchline("profile", path, "--json").stdout)
    (layer,) = profile["layers"]
    assert (layer["name"], layer["bytes_read"], layer["bytes_written"]) == ("whole call", 32, 32)
    assert profile["totals"]["time_us"] == layer["time_us"] > 0
