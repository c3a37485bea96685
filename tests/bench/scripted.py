"""Another maker's v2 server, whose timing and faults a test sets."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from batchline.bench.benchmark import Benchmark
from batchline.bench.inputs import Inputs
from batchline.bench.options import BenchOptions


def measure(target, *, given=(), shapes=None, headers=None, **options):
    """`batchline bench` in this process, briefly."""
    brief = {"seconds": 0.1, "warmup_seconds": 0} | ({} if "rate" in options else {"concurrency": "1"})
    settings = BenchOptions(**brief | options)
    inputs = Inputs(list(map(str, given)), shapes or {}, settings.rows)
    benchmark = Benchmark(target, (), headers or {}, inputs, settings)
    benchmark.run()
    return benchmark.report


class ScriptedServer(ThreadingHTTPServer):
    """`script` gets each inference's number. It returns a status and a body, or None to hang up."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.models = ["m"]
        self.inputs = [{"name": "x", "datatype": "FP32", "shape": [-1, -1]}]
        self.script = lambda number: (200, {})
        self.reply_headers = {}
        self.received = []
        self.lock = threading.Lock()
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def answer_after(self, seconds):
        self.closed.wait(seconds)
        return 200, {}

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        count = len(self.server.received)
        documents = {
            "/v2/models/m": {"name": "m", "inputs": self.server.inputs},
            "/v2/models/m/stats": {"model_stats": [{"inference_count": 3 * count, "execution_count": count}]},
        }
        document = documents.get(self.path.removeprefix("/proxy").replace("/versions/2", ""))
        self.reply(*((200, document) if document else (404, {"error": "no such thing"})))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v2/repository/index":
            return self.reply(200, [{"name": name} for name in self.server.models])
        with self.server.lock:
            number = len(self.server.received)
            self.server.received.append((self.path, self.headers, body))
        if answer := self.server.script(number):
            return self.reply(*answer)
        self.close_connection = True

    def reply(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **self.server.reply_headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
