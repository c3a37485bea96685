"""Faults that people have met in other servers, as a caller would meet them here."""

from contextlib import closing

from tests import graphs
from tests.servers import Server, tensor, wait_until

PAIRS_ONLY = "--max-batch-size", 2, "--max-delay-ms", 60_000
EXITS_ON_ZERO = """
import os, time
from batchline import TensorSpec, Worker

class Fragile(Worker):
    inputs = (TensorSpec("x", "FP32", [-1]),)
    outputs = (TensorSpec("y", "FP32", [-1]),)

    def load(self):
        while self.path.with_name("hold").exists():
            time.sleep(0.005)
        return super().load()

    def infer(self, inputs):
        return {"y": inputs["x"]} if inputs["x"].all() else os._exit(3)
"""


def waiting(server, pool, model, sent):
    call = pool.submit(server.infer, model, sent)
    wait_until(lambda: server.metric("batchline_queue_depth") == 1)
    return call


def test_a_malformed_request_never_joins_the_batch_that_is_forming(serve, pool):
    server = serve(graphs.ECHO, *PAIRS_ONLY)
    first = waiting(server, pool, "echo", tensor([[2.75, 1]]))
    for malformed, mention in [
        (tensor([[1, 2]], datatype="INT32"), "expected datatype FP32, got INT32"),
        (tensor([1], shape=[1, 2]), "expected 2 values"),
        (tensor([7, 8, 9], shape=[1, 2]), "expected 2 values"),
        (tensor([7, 8], shape=[-1, 2]), "[-1, 2]"),
    ]:
        refusal = server.infer("echo", malformed)
        assert refusal.status == 400
        assert mention in refusal.json["error"]
    assert [server.infer("echo", tensor([[3, 4]])).data, first.result().data] == [[3, 4], [2.75, 1]]
    assert server.batch_sizes("echo") == {2: 1}


def test_a_string_shaped_by_its_length_takes_no_other_callers_string(serve, pool):
    server = serve("text (string[rows] x) => (string[rows] y) { y = Identity(x) }", *PAIRS_ONLY)
    first = waiting(server, pool, "text", tensor(["abc"], datatype="BYTES"))
    assert server.infer("text", tensor(["de"], datatype="BYTES", shape=[2])).status == 400
    assert [server.infer("text", tensor(["f"], datatype="BYTES")).data, first.result().data] == [
        ["f"],
        ["abc"],
    ]


def test_health_tells_of_a_dead_worker_until_it_is_back(tmp_path):
    (tmp_path / "model.py").write_text(EXITS_ON_ZERO)
    with closing(Server(tmp_path, "--name", "m")) as server:

        def probes():
            return [
                server.call(f"/v2/{path}").status
                for path in ("health/live", "health/ready", "models/m/ready")
            ]

        (tmp_path / "hold").touch()
        assert server.infer("m", tensor([0])).status == 500
        assert probes() == [200, 503, 503]
        (tmp_path / "hold").unlink()
        wait_until(lambda: probes() == [200, 200, 200])
        assert server.infer("m", tensor([1])).data == [1]


def test_a_slow_model_meets_no_limit_but_the_callers_own(serve, gate, pool):
    server = serve("gated")
    patient = pool.submit(server.infer, "gated", tensor([[1]]))
    gate.wait_for_a_batch()
    limited = server.infer("gated", tensor([[2]]), parameters={"timeout": 5_000_000})
    assert "'timeout' of 5000000 microseconds" in limited.json["error"]
    gate.open()
    assert patient.result().data == [1]
