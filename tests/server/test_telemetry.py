"""Metrics, traces and logs."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import grpc
import pytest
from opentelemetry import propagate
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.sampling import DEFAULT_ON, ParentBasedTraceIdRatio
from tritonclient.grpc import service_pb2, service_pb2_grpc

from batchline.telemetry.exporting import _Reporting
from batchline.telemetry.sampling import Presampler
from tests import graphs
from tests.server.grpc import peer
from tests.servers import Server, tensor, wait_until

CALLER_SPAN = "00f067aa0ba902b7"


def test_metrics_count_every_outcome(serve, gate, pool):
    server = serve("gated", "--max-queue", 1)
    running = pool.submit(server.infer, "gated", tensor([[1], [2], [3]]))
    gate.wait_for_a_batch()
    assert server.infer("gated", tensor([[1]]), parameters={"timeout": 1000}).status == 503
    waiting = pool.submit(server.infer, "gated", tensor([[1]]))
    wait_until(lambda: server.metric("batchline_queue_depth", model="gated", version="1") == 1)
    assert server.infer("gated", tensor([[1]])).status == 503
    assert server.infer("gated", tensor([1])).status == 400
    assert server.infer("made-up", tensor([1])).status == 404
    gate.open()
    assert running.result().status == waiting.result().status == 200

    expected = {"success": 2, "expired": 1, "unavailable": 1, "invalid": 1, "error": 0}
    assert {
        name: server.metric("batchline_requests_total", model="gated", outcome=name) for name in expected
    } == expected
    assert server.metric("batchline_requests_total", model="", outcome="not_found") == 1
    assert b"made-up" not in server.call("/metrics").body
    assert server.metric("batchline_rows_total") == server.metric("batchline_batch_size_sum") == 4
    assert [server.metric("batchline_batch_size_bucket", le=bound) for bound in ("1.0", "2.0", "4.0")] == [
        1,
        1,
        2,
    ]
    seconds = {}
    for name in ("request", "queue", "compute"):
        assert server.metric(f"batchline_{name}_duration_seconds_count") == 2
        seconds[name] = server.metric(f"batchline_{name}_duration_seconds_sum")
    assert seconds["request"] > seconds["queue"] + seconds["compute"] > seconds["queue"] > 0


@pytest.mark.full
def test_promtool_accepts_the_metrics(server):
    server.infer("echo", tensor([[1]]))
    server.infer("nope", tensor([[1]]))
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=server.call("/metrics").body, capture_output=True
    )
    # Status 3 is for style alone, which Triton's names don't follow.
    assert checked.returncode in (0, 3), checked.stderr
    assert [line for line in checked.stderr.splitlines() if not line.startswith(b"nv_inference_")] == []


class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans, self.services = [], set()

    def Export(self, request, context=None):  # noqa: N802
        for resource in request.resource_spans:
            self.services.add(attributes(resource.resource)["service.name"])
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@pytest.fixture(params=["http/protobuf", "grpc"])
def receiver(request):
    """An OTLP receiver, with the variables that lead a server to it."""
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["content-length"]))
            receiver.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    over_grpc = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(receiver, over_grpc)
    with HTTPServer(("127.0.0.1", 0), Handler) as over_http:
        ports = {"grpc": over_grpc.add_insecure_port("127.0.0.1:0"), "http/protobuf": over_http.server_port}
        over_grpc.start()
        threading.Thread(target=over_http.serve_forever, args=(0.01,)).start()
        receiver.variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{ports[request.param]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": request.param,
        }
        yield receiver
        over_http.shutdown()
        over_grpc.stop(None)


def traceparent(digit, sampled=True):
    return f"00-{digit * 32}-{CALLER_SPAN}-0{int(sampled)}"


def test_traces_tie_each_request_to_its_batch(serve, receiver, pool):
    flags = ("--max-batch-size", 4, "--max-delay-ms", 60_000)
    server = serve(graphs.ECHO, *flags, OTEL_SERVICE_NAME="mine", **receiver.variables)
    body = json.dumps({"inputs": [tensor([[1]])]}).encode()

    def over_http(path, parent):
        headers = server.call(path, body, {"traceparent": parent, "tracestate": "a=b"}).headers
        assert headers["tracestate"] == "a=b"
        return headers["traceparent"]

    def over_grpc(parent):
        given = {"name": "x", "datatype": "FP32", "shape": [1, 1], "contents": {"fp32_contents": [1]}}
        with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
            method = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
            request = service_pb2.ModelInferRequest(model_name="echo", inputs=[given])
            call = method.with_call(request, metadata=[("traceparent", parent)])[1]
            return dict(call.trailing_metadata())["traceparent"]

    calls = {
        "1": pool.submit(over_http, "/v2/models/echo/infer", traceparent("1")),
        "2": pool.submit(over_http, "/v2/models/echo/infer?", traceparent("2")),
        "3": pool.submit(over_grpc, traceparent("3")),
    }
    unsampled = server.call("/v2/models/echo/infer", body, {"traceparent": traceparent("4", sampled=False)})
    assert (unsampled.status, "traceparent" in unsampled.headers) == (200, False)
    server.infer("echo", tensor([1]), headers={"traceparent": traceparent("5")})
    returned = {digit: call.result() for digit, call in calls.items()}
    server.process.terminate()
    assert server.process.wait(20) == 0

    def trace(digit):
        return {span.name: span for span in receiver.spans if span.trace_id.hex() == digit * 32}

    (batch,) = [span for span in receiver.spans if span.name == "batch echo"]
    assert attributes(batch)["batchline.batch.rows"] == 4
    assert sorted(link.trace_id.hex()[0] for link in batch.links) == ["1", "2", "3"]
    for digit in calls:
        request, queued, compute = map(trace(digit).get, ["infer echo", "queue", "compute"])
        assert returned[digit] == f"00-{digit * 32}-{request.span_id.hex()}-01"
        assert request.parent_span_id.hex() == CALLER_SPAN
        assert queued.parent_span_id == compute.parent_span_id == request.span_id
        assert (
            [link.span_id for link in request.links]
            == [link.span_id for link in compute.links]
            == [batch.span_id]
        )
        assert request.start_time_unix_nano <= queued.start_time_unix_nano
        assert queued.end_time_unix_nano == compute.start_time_unix_nano
        assert compute.end_time_unix_nano <= request.end_time_unix_nano
    assert not trace("4")
    assert "rank" in trace("5")["infer echo"].status.message
    assert receiver.services == {"mine"}


def test_a_models_failure_is_logged_and_kept_from_the_caller(serve):
    server = serve("picky")
    for value in (-2, -3, -4):
        reply = server.infer("picky", tensor([[value]]))
        assert reply.status == 500
        assert "secret" not in reply.json["error"]
    assert server.infer("picky", tensor([[1]])).data == [1]
    assert "a secret" in server.log
    assert "\nforged line" not in server.log


def test_json_logs(serve):
    server = serve("picky", "--log-format", "JSON")
    server.infer("picky", tensor([[-2]]))
    entries = [json.loads(line) for line in server.log.splitlines()]
    assert [entry["level"] for entry in entries] == ["info", "info", "info", "error"]
    assert "RuntimeError: a secret" in entries[-1]["exception"]


def test_a_pipeline_has_one_trace_throughout(tmp_path, receiver):
    (tmp_path / "flow").mkdir()
    steps = 'steps = [{model = "echo"}, {model = "pair", inputs = {a = "y", b = "y2"}, outputs = {y = "z"}}]'
    (tmp_path / "flow/model.toml").write_text(steps)
    paths = [tmp_path / "flow", graphs.save(tmp_path, graphs.ECHO), graphs.save(tmp_path, graphs.PAIR)]
    with closing(Server(*paths, **receiver.variables)) as server:
        for digit, sampled in (("1", True), ("2", False)):
            headers = {"traceparent": traceparent(digit, sampled)}
            assert server.infer("flow", tensor([[1, 2]]), headers=headers).data == [-1, -2]
        server.process.terminate()
        assert server.process.wait(20) == 0
    spans = [span for span in receiver.spans if not span.name.startswith("batch ")]
    names = {span.span_id: span.name for span in spans}
    assert {span.trace_id.hex() for span in spans} == {"1" * 32}
    assert {(names.get(span.parent_span_id), span.name) for span in spans} == {
        (None, "infer flow"),
        *(("infer flow", f"step {model}") for model in ("echo", "pair")),
        *((f"step {model}", part) for model in ("echo", "pair") for part in ("queue", "compute")),
    }


@pytest.mark.parametrize("sampler", ["traceidratio", "parentbased_traceidratio"])
def test_a_ratio_of_requests_is_sampled_as_the_sdk_would(serve, receiver, sampler):
    server = serve(
        graphs.ECHO, OTEL_TRACES_SAMPLER=sampler, OTEL_TRACES_SAMPLER_ARG="0.25", **receiver.variables
    )

    def returned(**headers):
        return server.infer("echo", tensor([[1]]), headers=headers).headers.get("traceparent")

    for headers in ({}, {"traceparent": "nonsense"}, {"baggage": "a=b"}):
        ids = [int(parent.split("-")[1], 16) for _ in range(200) if (parent := returned(**headers))]
        assert 15 < len(ids) < 90
        assert all(trace_id % 2**64 < 2**62 for trace_id in ids)
    obeys_parent = sampler.startswith("parentbased")
    assert bool(returned(traceparent=traceparent("f"))) == obeys_parent
    assert bool(returned(traceparent=traceparent("1", sampled=False))) != obeys_parent


@pytest.mark.parametrize("parent", [f"00-{'0' * 32}-{'0' * 16}-00", "nonsense-00", f"{traceparent('1')}-00"])
def test_an_invalid_parent_counts_as_none_whatever_its_flags(parent):
    presampler = Presampler(DEFAULT_ON)
    assert not presampler.drops({"traceparent": parent})
    assert not presampler.drops({b"traceparent": parent.encode()})
    assert presampler.drops({b"traceparent": traceparent("1", sampled=False).encode()})


def test_another_propagator_gets_to_see_every_request(monkeypatch):
    monkeypatch.setattr(propagate, "get_global_textmap", lambda: SimpleNamespace(fields={"x-b3-traceid"}))
    presampler, headers = Presampler(ParentBasedTraceIdRatio(0)), {"b3": f"{'1' * 32}-{CALLER_SPAN}-1"}
    assert (presampler.drops(headers), presampler.drops_orphan(headers)) == (False, True)


def test_no_caller_can_make_tracing_write_to_the_log(serve, gate, receiver):
    server = serve("gated", **receiver.variables)
    malformed = {"traceparent": traceparent("1"), "tracestate": "?", "baggage": "?"}
    expiring = {"headers": malformed, "parameters": {"timeout": 100_000}}
    wait_until(lambda: server.infer("gated", tensor([[1]]), **expiring).status == 503 and gate.batches)
    gate.open()
    wait_until(lambda: server.batch_sizes("gated"))
    assert "warning" not in server.log


def test_a_large_batch_is_linked_to_every_request(serve, receiver):
    server = serve(graphs.ECHO, "--max-batch-size", 200, "--max-delay-ms", 60_000, **receiver.variables)
    with closing(peer.Peer(server.grpc_port)) as caller:
        streams = [caller.open(body=peer.framed(peer.request()), end=True) for _ in range(200)]
        assert {caller.answer(stream).status for stream in streams} == {0}
    server.process.terminate()
    assert server.process.wait(20) == 0
    assert [len(span.links) for span in receiver.spans if span.name == "batch echo"] == [200]


def test_an_outage_of_the_collector_is_logged_when_it_begins_and_when_it_ends(caplog):
    results = [SpanExportResult[name] for name in ("SUCCESS", "FAILURE", "FAILURE", "SUCCESS", "SUCCESS")]
    script = iter(results)
    exporter = _Reporting(SimpleNamespace(export=lambda _: next(script)))
    assert [exporter.export([]) for _ in results] == results
    assert ["again" in message for message in caplog.messages] == [False, True]
