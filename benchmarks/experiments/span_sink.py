"""An OTLP/HTTP receiver that only counts."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import HOST


class SpanSink(HTTPServer):
    """Keeps what arrives unparsed, so as to take next to nothing from a timed run."""

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Export)
        self.exports: list[bytes] = []

    @property
    def endpoint(self) -> str:
        return f"http://{HOST}:{self.server_port}/v1/traces"

    def span_names(self) -> Counter[str]:
        return Counter(
            span.name
            for export in self.exports
            for resource in ExportTraceServiceRequest.FromString(export).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        )


class _Export(BaseHTTPRequestHandler):
    server: SpanSink

    def do_POST(self) -> None:
        self.server.exports.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(HTTPStatus.OK)
        self.end_headers()


@contextmanager
def receiving_spans() -> Iterator[SpanSink]:
    with SpanSink() as sink:
        Thread(target=sink.serve_forever, daemon=True).start()
        try:
            yield sink
        finally:
            sink.shutdown()
