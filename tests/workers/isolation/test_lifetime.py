"""Loading, closing, and what becomes of a child when its server is signalled."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from batchline_protos.errors import SetupError
from batchline_workers.isolation import ChildDiedError, supervisor
from tests.servers import ROOT, wait_until
from tests.workers.isolation.harness import has_ended, notes

UNGUARDED_SCRIPT = """
import signal, sys
from pathlib import Path
root, folder, orders = sys.argv[1:]
sys.path.append(root)
from tests.workers.isolation.harness import Subject
from tests.workers.isolation.misbehaving import Stateful
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
worker = Subject(Stateful, Path(folder))
worker.load()
print(worker.errors(orders))
"""


@contextmanager
def script(folder, orders):
    (folder / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, "script.py", ROOT, folder, orders]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, start_new_session=True) as server:
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def nothing_left_behind():
    def held():
        process = psutil.Process()
        return set(threading.enumerate()), process.num_fds(), set(process.children())

    threads, descriptors, children = held()
    yield
    threads_after, descriptors_after, children_after = held()
    assert threads_after <= threads
    assert descriptors_after <= descriptors
    assert children_after <= children


@pytest.mark.parametrize(
    ("orders", "limit", "fate", "output"),
    [
        ("abort", 60, "died of SIGABRT", "F0101 check failed"),
        ("fork exit", 60, "exited with status 3", ""),
        ("freeze", 0.5, "was killed because it exceeded --load-timeout-seconds (0.5)", ""),
    ],
)
def test_a_death_during_load_is_one_error(isolate, caplog, orders, limit, fate, output):
    with nothing_left_behind():
        worker = isolate(load=False, load_timeout_seconds=limit)
        worker.order("on-load", orders)
        with pytest.raises(ChildDiedError) as raised:
            worker.load()
        worker.close()
    assert str(raised.value) == f"while loading, the model's process {fate}"
    assert raised.value.output == output
    assert not caplog.records


@pytest.mark.parametrize(
    ("orders", "message"), [("decline", "no such device"), ("raise", "KeyError: 'a secret'")]
)
def test_a_load_that_raises_is_reported_and_closed(isolate, orders, message):
    worker = isolate(load=False)
    worker.order("on-load", orders)
    with pytest.raises(SetupError) as raised:
        worker.load()
    assert (type(raised.value), str(raised.value)) == (SetupError, message)
    assert worker.notes("closed")


def test_the_child_outlives_the_thread_that_loaded_it(isolate):
    worker = isolate(load=False)
    with ThreadPoolExecutor(1) as pool:
        thread_id = pool.submit(lambda: worker.load() and threading.get_native_id()).result()
    wait_until(lambda: thread_id not in [thread.id for thread in psutil.Process().threads()])
    assert worker.errors("good") == {}
    assert len(worker.notes("children")) == 1


def test_close_closes_the_inner_worker_and_leaves_nothing(isolate):
    with nothing_left_behind():
        worker = isolate(lanes=3)
        worker.signal_child()
        assert worker.errors("good") == {}
        worker.close()
    assert worker.notes("closed") == worker.notes("children")[1:]
    assert worker.errors("late") == {0: "UnavailableError: the model is stopping"}


def test_close_ends_a_child_that_is_stuck(isolate, lanes, monkeypatch):
    monkeypatch.setattr(supervisor, "CLOSE_SECONDS", 0.2)
    worker = isolate()
    call = lanes.submit(worker.errors, "freeze")
    wait_until(lambda: worker.notes("frozen"))
    worker.close()
    assert has_ended(*worker.notes("children"))
    assert call.result() == {0: "UnavailableError: the model is stopping"}


def test_close_ends_a_load(isolate, lanes):
    worker = isolate(load=False)
    worker.order("on-load", "freeze")
    loading = lanes.submit(worker.load)
    wait_until(lambda: worker.notes("frozen"))
    worker.close()
    assert has_ended(*worker.notes("frozen"))
    assert isinstance(loading.exception(), SetupError)


@pytest.mark.parametrize("stuck_in", ["load", "run"])
def test_a_child_stuck_with_the_gil_ends_with_its_killed_server(tmp_path, stuck_in):
    (tmp_path / "on-load").write_text("freeze" if stuck_in == "load" else "")
    with script(tmp_path, "freeze"):
        (child,) = wait_until(lambda: notes(tmp_path, "frozen"))
    wait_until(lambda: has_ended(child), seconds=5)


def test_signals_meant_for_the_server_leave_its_child_to_finish(tmp_path):
    with script(tmp_path, "wait") as server:
        wait_until(lambda: notes(tmp_path, "runs"))
        (child,) = notes(tmp_path, "children")
        for number in (signal.SIGINT, signal.SIGTERM):
            os.killpg(server.pid, number)
            os.kill(int(child), number)
        (tmp_path / "go").touch()
        assert server.communicate(timeout=30)[0] == b"{}\n"
    wait_until(lambda: has_ended(child), seconds=5)
