"""Runs requests that are already in memory. HTTP only starts a run or checks an answer, and is not timed."""

import io
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice

import numpy as np
from engine import SETTINGS, Engine, Tensors


def plan_batches(requests: list[Tensors], size: int, window: int) -> list[list[Tensors]]:
    """Joins similar lengths in each window. Oldest batch first, or a short run would favour short texts."""
    window = max(window, size)
    arrivals = list(islice(cycle(requests), max(len(requests), window)))
    lengths = [next(iter(request.values())).size for request in arrivals]
    batches = []
    for start in range(0, len(arrivals), window):
        places = sorted(range(len(arrivals))[start : start + window], key=lengths.__getitem__)
        batches += [places[first : first + size] for first in range(0, len(places), size)]
    return [[arrivals[place] for place in batch] for batch in sorted(batches, key=min)]


def run(seconds: float) -> dict[str, float]:
    waiting = cycle(BATCHES)
    latencies_ms = []

    def call_until_time_is_up(started: float) -> float:
        answered, now = 0, started
        while now < started + seconds:
            answered += len(ENGINE.run(next(waiting)))
            before, now = now, time.perf_counter()
            latencies_ms.append((now - before) * 1000)
        return answered / (now - started)

    with ThreadPoolExecutor(SETTINGS["workers"]) as callers:
        rate = sum(callers.map(call_until_time_is_up, [time.perf_counter()] * SETTINGS["workers"]))
    p50_ms, p99_ms = np.percentile(latencies_ms, [50, 99]).tolist()
    return {"rate": rate, "p50_ms": p50_ms, "p99_ms": p99_ms}


def answer(request: Tensors) -> bytes:
    """From a full batch, so that joining and padding are checked too."""
    file = io.BytesIO()
    np.save(file, ENGINE.run([request, *BATCHES[0][1:]])[0])
    return file.getvalue()


class Orders(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_run = self.path == "/run"
        reply = json.dumps(run(float(body))).encode() if is_run else answer(dict(np.load(io.BytesIO(body))))
        self.send_response(HTTPStatus.OK)
        self.end_headers()
        self.wfile.write(reply)


if __name__ == "__main__":
    host, port, *files = sys.argv[1:]
    ENGINE = Engine()
    BATCHES = plan_batches([dict(np.load(file)) for file in files], SETTINGS["batch"], SETTINGS["window"])
    ThreadingHTTPServer((host, int(port)), Orders).serve_forever()
