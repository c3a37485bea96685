"""Two replicas behind haproxy, under load from callers that never try again."""

import csv
import http.client
import json
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from tests import graphs
from tests.deploy.programs import free_ports, running, wait_for_ok
from tests.servers import BATCHLINE, tensor, triton_inputs, wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(240)]
CALLERS_OF_EACH_KIND = 4


class Fleet:
    def __init__(self, folder, stack):
        self._stack = stack
        self._model = graphs.save(folder, graphs.linear(np.eye(1, dtype=np.float32)), "echo")
        self._stats = str(folder / "stats")
        names = [f"{transport}_{place}" for transport in ("HTTP", "GRPC") for place in ("FRONT", "A", "B")]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.replicas = {}
        for name in "AB":
            self.start(name)
        variables = {name: str(port) for name, port in self.ports.items()}
        config = Path(__file__).with_name("haproxy.cfg")
        haproxy = stack.enter_context(
            running("haproxy", "-db", "-f", config, STATS_SOCKET=self._stats, **variables)
        )
        wait_for_ok(haproxy, self.ports["HTTP_FRONT"], "/v2/health/ready")

    def start(self, name):
        http, grpc = self.ports[f"HTTP_{name}"], self.ports[f"GRPC_{name}"]
        # The delay keeps requests in the queue, for the signal to find there.
        flags = f"--http-port={http}", f"--grpc-port={grpc}", "--grace-seconds=3", "--max-delay-ms=5"
        self.replicas[name] = self._stack.enter_context(running(*BATCHLINE, "serve", self._model, *flags))
        wait_for_ok(self.replicas[name], http, "/v2/health/ready")

    def wait_for_traffic(self, name):
        """Until it has taken a hundred more requests on each transport."""
        before = self._requests_sent(name)
        wait_until(lambda: (self._requests_sent(name) >= before + 100).all(), 60)

    def _requests_sent(self, name):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self._stats)
            connection.sendall(b"show stat\n")
            with connection.makefile() as table:
                rest, grpc = (
                    int(row["stot"]) for row in csv.DictReader(table) if row["svname"] == name.lower()
                )
        return np.array([rest, grpc])


@contextmanager
def rest_caller(ports):
    with closing(http.client.HTTPConnection("127.0.0.1", ports["HTTP_FRONT"], timeout=30)) as connection:

        def call(number):
            try:
                connection.request(
                    "POST", "/v2/models/echo/infer", json.dumps({"inputs": [tensor([[number]])]})
                )
                reply = connection.getresponse()
                body = reply.read()
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                return repr(error)
            return (
                json.loads(body)["outputs"][0]["data"][0] if reply.status == 200 else f"status {reply.status}"
            )

        yield call


@contextmanager
def grpc_caller(ports):
    options = [("grpc.enable_retries", 0), ("grpc.use_local_subchannel_pool", 1)]
    with tritonclient.grpc.InferenceServerClient(
        f"127.0.0.1:{ports['GRPC_FRONT']}", channel_args=options
    ) as client:

        def call(number):
            inputs = triton_inputs("grpc", {"x": np.float32([[number]])})
            try:
                return client.infer("echo", inputs, client_timeout=30).as_numpy("y").item()
            except InferenceServerException as error:
                return str(error)

        yield call


@contextmanager
def load(ports):
    """Gives the list of outcomes, each a kind of caller with "right" or with what it got instead."""
    outcomes, done = [], threading.Event()

    def keep_calling(caller):
        with caller(ports) as call:
            for number in range(100_000):
                answer = call(number)
                outcomes.append((caller.__name__, "right" if answer == number else answer))
                if done.is_set():
                    return

    with ThreadPoolExecutor(2 * CALLERS_OF_EACH_KIND) as pool:
        calls = [
            pool.submit(keep_calling, each) for each in [rest_caller, grpc_caller] * CALLERS_OF_EACH_KIND
        ]
        try:
            yield outcomes
        finally:
            done.set()
        for call in calls:
            call.result()


@pytest.fixture
def fleet(tmp_path):
    with ExitStack() as stack:
        yield Fleet(tmp_path, stack)


def test_replicas_restarted_in_turn_lose_no_request(fleet):
    with load(fleet.ports) as outcomes:
        for name in "AB":
            fleet.wait_for_traffic(name)
            fleet.replicas[name].terminate()
            assert fleet.replicas[name].wait(60) == 0
            fleet.start(name)
            fleet.wait_for_traffic(name)
    print(counts := Counter(outcomes))
    assert set(counts) == {("rest_caller", "right"), ("grpc_caller", "right")}


def test_nothing_hides_the_losses_of_a_replica_that_is_killed(fleet):
    with load(fleet.ports) as outcomes:
        # A kill can fall between two of a replica's requests, and then loses none.
        for _ in range(5):
            fleet.wait_for_traffic("A")
            fleet.replicas["A"].kill()
            fleet.wait_for_traffic("B")
            if len(losers := {caller for caller, outcome in outcomes if outcome != "right"}) == 2:
                break
            fleet.start("A")
    assert losers == {"rest_caller", "grpc_caller"}
