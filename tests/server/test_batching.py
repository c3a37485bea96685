"""What callers see of batching, over real connections."""

import json
from contextlib import ExitStack, closing

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from batchline.models.loading import load_model
from batchline.repository.layout import find_model
from tests import graphs
from tests.servers import on_both_grpc_transports, request_bytes, tensor, triton_inputs, wait_until


def together(rows):
    """Flags under which exactly this many rows make a batch, however slowly they arrive."""
    return "--max-batch-size", rows, "--max-delay-ms", 60_000


def call_all(server, pool, model, arrays, name="x"):
    """At once, over both transports. Gives each caller's output y, or its error."""

    def call(number, array):
        try:
            return (
                server.triton_infer(["http", "grpc"][number % 2], model, {name: array}).as_numpy("y").tolist()
            )
        except InferenceServerException as error:
            return error

    return list(pool.map(call, range(len(arrays)), arrays))


def floats(*nested):
    return [np.array(values, np.float32) for values in nested]


def enqueue(server, pool, value, depth, **parameters):
    call = pool.submit(server.infer, "gated", tensor([[value]]), parameters=parameters)
    wait_until(lambda: server.metric("batchline_queue_depth") == depth)
    return call


def occupy(server, pool, gate):
    call = pool.submit(server.infer, "gated", tensor([[0]]))
    gate.wait_for_a_batch()
    return call


def test_five_callers_on_two_transports_share_one_run(serve, pool):
    server = serve(graphs.ECHO, *together(5))
    sent = [[[number, -number]] for number in range(5)]
    assert call_all(server, pool, "echo", floats(*sent)) == sent
    assert server.batch_sizes("echo") == {5: 1}


def test_each_caller_gets_the_outputs_that_it_asked_for(serve, pool):
    server = serve(graphs.ECHO, *together(3))
    choices = [[{"name": "y2"}], [], [{"name": "y2"}, {"name": "y"}]]
    replies = pool.map(lambda outputs: server.infer("echo", tensor([[1]]), outputs=outputs).json, choices)
    got = [[(output["name"], *output["data"]) for output in reply["outputs"]] for reply in replies]
    assert got == [[("y2", 2)], [("y", 1), ("y2", 2)], [("y2", 2), ("y", 1)]]
    assert server.batch_sizes("echo") == {3: 1}


def test_a_batch_size_of_one_serves(serve):
    server = serve(graphs.ECHO, "--max-batch-size", 1, "--max-delay-ms", 0)
    assert server.infer("echo", tensor([[1], [2]])).data == [1, 2]
    assert server.batch_sizes("echo") == {1: 2}


def test_a_model_that_mixes_rows_is_never_batched(serve, pool):
    server = serve(graphs.SUM0, *together(2))
    assert call_all(server, pool, "sum0", floats([[1, 2]], [[10, 20]], [[1, 1]] * 3)) == [
        [[1, 2]],
        [[10, 20]],
        [[3, 3]],
    ]
    assert "requests run alone" in server.log
    assert "ReduceSum" in server.log


def test_a_false_promise_of_independent_rows_is_caught(serve, pool):
    server = serve("summing", *together(2))
    assert call_all(server, pool, "summing", floats([[1, 2]], [[10, 20]])) == [[[1, 2]], [[10, 20]]]
    assert "no longer batched: output 'y' had shape [1, 2] for 2 input rows" in server.log
    assert server.call("/v2/models/summing/config").json["max_batch_size"] == 0
    assert server.infer("summing", tensor([[1]] * 5)).data == [5]


def test_one_bad_request_among_eight_fails_alone(serve, pool):
    server = serve(graphs.LOOKUP, *together(8))
    for bad in (2, 5):
        ids = [np.array([99 if number == bad else number % 4]) for number in range(8)]
        replies = call_all(server, pool, "lookup", ids, "ids")
        assert "idx=99" in str(replies.pop(bad))
        assert replies == [[10 + number % 4] for number in range(8) if number != bad]


def test_a_workers_own_refusal_reaches_only_its_caller(serve, pool):
    server = serve("picky", *together(3))
    replies = list(pool.map(lambda value: server.infer("picky", tensor([[value]])), [1, -1, 2]))
    assert [reply.status for reply in replies] == [200, 400, 200]
    assert replies[1].json == {"error": "x must not hold -1"}


def test_the_limit_counts_rows(serve, pool):
    server = serve(graphs.ECHO, "--max-batch-size", 8, "--max-delay-ms", 300)
    sent = [
        np.arange(rows, dtype=np.float32).reshape(-1, 1) + 100 * number
        for number, rows in enumerate([8, 8, 8, 8, 20])
    ]
    assert call_all(server, pool, "echo", sent) == [array.tolist() for array in sent]
    assert server.batch_sizes("echo") == {8: 6, 4: 1}


def test_different_shapes_and_parameters_run_apart(serve, pool):
    server = serve(graphs.ECHO, *together(2))
    sent = [[[1, 2]], [[9]], [[3, 4, 5]], [[6, 7]], [[8]], [[0, 0, 0]]]
    assert call_all(server, pool, "echo", floats(*sent)) == sent
    assert server.batch_sizes("echo") == {2: 3}


def test_a_fixed_batch_is_filled_split_and_trimmed(serve):
    server = serve(graphs.FIXED)
    assert server.call("/v2/models/fixed").json["inputs"][0]["shape"] == [-1, 3]
    for rows in (1, 3, 6):
        sent = np.arange(rows * 3).reshape(rows, 3)
        assert server.infer("fixed", tensor(sent.tolist())).data == (-sent).ravel().tolist()


def test_higher_priorities_go_first_and_each_level_keeps_its_order(serve, gate, pool):
    server = serve("gated", "--max-batch-size", 1)
    calls = [occupy(server, pool, gate)]
    for value, priority in enumerate(["low", 0, "HIGH", 2, 1, 3], 1):
        calls.append(enqueue(server, pool, value, value, priority=priority))
    gate.open()
    assert [call.result().data for call in calls] == [[value] for value in range(7)]
    assert gate.batches == [[0], [3], [5], [2], [4], [1], [6]]


def test_a_full_queue_refuses_at_once_or_makes_room(serve, gate, pool):
    server = serve("gated", "--max-queue", 2)
    running, older, newer = (
        occupy(server, pool, gate),
        enqueue(server, pool, 1, 1),
        enqueue(server, pool, 2, 2),
    )
    refused = server.infer("gated", tensor([[3]]))
    assert (refused.status, refused.headers["retry-after"]) == (503, "1")
    with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.*Exceeds maximum queue size"):
        server.triton_infer("grpc", "gated", {"x": floats([[3]])[0]})

    urgent = pool.submit(server.triton_infer, "grpc", "gated", {"x": floats([[4]])[0]}, priority=1)
    assert newer.result().status == 503
    gate.open()
    assert [running.result().data, older.result().data, urgent.result().as_numpy("y")] == [[0], [1], 4]
    assert gate.batches == [[0], [4], [1]]


def test_a_timeout_fires_while_a_batch_runs(serve, gate):
    server = serve("gated")
    own_run = server.infer("gated", tensor([[1]]), parameters={"timeout": 300_000})
    assert own_run.status == 503
    assert "'timeout' of 300000 microseconds" in own_run.json["error"]
    with pytest.raises(InferenceServerException, match="Request timeout expired"):
        server.triton_infer("grpc", "gated", {"x": floats([[2]])[0]}, timeout=50_000)
    gate.open()
    assert server.infer("gated", tensor([[3]])).data == [3]
    assert gate.batches == [[1], [3]]


@on_both_grpc_transports
def test_abandoned_work_never_runs(serve, gate, pool):
    server = serve("gated")
    running = occupy(server, pool, gate)
    body = json.dumps({"inputs": [tensor([[1]])]}).encode()
    with ExitStack() as connections:
        for number in range(500):
            path = "/v2/models/gated/infer" + "?" * (number % 2)
            request = request_bytes(path, body)
            connections.enter_context(server.connect()).send(request)
        client = connections.enter_context(server.client("grpc"))
        client.start_stream(lambda result, error: None)
        client.async_stream_infer("gated", triton_inputs("grpc", {"x": floats([[2]])[0]}))
        wait_until(lambda: server.metric("batchline_queue_depth") == 501)
        client.stop_stream(cancel_requests=True)
    with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
        server.triton_infer("grpc", "gated", {"x": floats([[2]])[0]}, client_timeout=0.5)
    wait_until(lambda: server.metric("batchline_requests_total", outcome="cancelled") == 502)

    gate.open()
    assert [running.result().data, server.infer("gated", tensor([[3]])).data] == [[0], [3]]
    assert gate.batches == [[0], [3]]
    assert "Traceback" not in server.log


@pytest.mark.parametrize("assumed", [False, True])
def test_rows_that_are_only_assumed_to_be_independent_never_run_on_the_loop(tmp_path, assumed):
    path = graphs.save(tmp_path, "mix (float[rows, 2] x) => (float[rows, 2] y) { y = Softmax<axis = 0>(x) }")
    loaded = load_model(find_model(path, {"device": "cpu", "assume_independent_rows": assumed}), 1)
    with closing(loaded.worker):
        assert loaded.facts.cost_follows_shape != assumed
