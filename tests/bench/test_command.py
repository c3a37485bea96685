"""The command, against real servers."""

import json
import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import psutil
import pytest

from batchline.cli.flags import as_flags
from tests.bench.scripted import measure
from tests.servers import BATCHLINE, ROOT, Server, batchline, environment

IRIS = ROOT / "examples/iris.onnx"


@contextmanager
def bench_at_step(number, *arguments):
    command = [*BATCHLINE, "bench", *map(str, arguments), "--warmup-seconds=0", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=environment(), **pipes) as process:
        try:
            assert any(f"step {number} of" in line for line in process.stderr)
            yield process
        finally:
            process.terminate()


def test_ctrl_c_reports_the_finished_steps_and_stops_the_server():
    options = ("--name=flower", "--transport=grpc", "--rows=3", "--max-batch-size=3", "--seconds=0.3")
    with bench_at_step(2, IRIS, *options, "--concurrency=" + ",".join(["4"] * 50)) as process:
        [server] = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGINT)
        output, log = process.communicate(timeout=30)
    assert (process.returncode, server.is_running()) == (130, False)
    assert "Traceback" not in log
    report = json.loads(output)
    assert (report["model"], report["inputs"]) == ("flower", [{"measurements": "FP32 [3, 4]"}])
    step = report["steps"][0]
    assert (step["devices"], step["mean_batch_size"]) == ({"cpu": step["succeeded"]}, 3)


def test_every_transport_reaches_a_running_server_and_survives_its_death():
    with closing(Server(IRIS)) as server:
        url, answered = f"http://127.0.0.1:{server.port}", 0
        for asked, used in ((None, "binary"), ("json", "json")):
            report = measure(url, transport=asked, concurrency="4")
            [step] = report.steps
            assert (report.transport, step.devices, step.errors) == (used, {"cpu": step.succeeded}, {})
            answered += step.succeeded + 1
        assert server.statistics("iris")["inference_count"] == answered

        steps = "--concurrency=" + ",".join(["2"] * 50)
        with bench_at_step(2, f"grpc://127.0.0.1:{server.grpc_port}", steps, "--seconds=0.3") as process:
            server.process.kill()
            output, _ = process.communicate(timeout=30)
    first, *_, last = json.loads(output)["steps"]
    assert (process.returncode, first["errors"], last["server_lost"]) == (1, {}, True)
    assert last["errors"]["connection"]["count"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx"], "missing.onnx"),
        (["localhost:0"], "write http://localhost:0"),
        (["http://127.0.0.1:0", "--device=cpu"], "--device is for a MODEL"),
    ],
)
def test_a_mistake_ends_in_one_line(arguments, message):
    result = batchline("bench", *arguments, "--log-level=warning")
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert message in line


def test_options_become_flags_again():
    options = {"lanes": 2, "assume_independent_rows": True, "provider_options": {"a": "b=c"}}
    assert as_flags(options) == ["--lanes=2", "--assume-independent-rows", "--provider-option=a=b=c"]


def test_help_imports_nothing_heavy():
    code = "import sys, batchline.cli.bench; print(*{'numpy', 'rich', 'grpc', 'uvicorn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
