"""Keeps a loaded child at hand, and replaces each one that dies."""

import threading
import time
from concurrent.futures import Future
from contextlib import closing

from batchline_protos.errors import SetupError, UnavailableError
from batchline_protos.facts import ModelFacts
from batchline_workers.isolation.child import Child
from batchline_workers.isolation.output import log
from batchline_workers.isolation.protocol import CLOSE_SECONDS, Assignment

_SECONDS_AFTER_DEATHS = (0, 0.1, 0.2, 0.4)
"""For deaths with no answer between them. Callers can cause these, so they never hold others up for long."""
_SECONDS_AFTER_FAILED_RESTARTS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5)
_PERSISTENCE = 5
"""After this many failures in a row, a child is started only for a waiting call, which gets one try, or
when someone asks whether there is one."""
_WAIT_SECONDS = 30
"""How long a call waits for a child, besides twice the time of the first load."""


class Supervisor:
    """Its thread starts every child, because a child can't outlive the thread that started it."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._name = assignment.path.name
        self._thread = threading.Thread(target=self._supervise, name=f"supervisor-{self._name}", daemon=True)
        self._first_facts: Future[ModelFacts] = Future()
        self._load_seconds = 0.0
        self._changed = threading.Condition()
        self._newest: Child | None = None
        self._loaded: Child | None = None
        self._waiting_calls = 0
        self._asked_for = False
        self._deaths = 0
        self._failed_restarts = 0
        self._closed = False

    @property
    def has_child(self) -> bool:
        return self._loaded is not None and self._loaded.takes_calls

    def start(self) -> ModelFacts:
        """Raises whatever keeps the first child from loading."""
        started = time.monotonic()
        self._thread.start()
        facts = self._first_facts.result()
        self._load_seconds = time.monotonic() - started
        return facts

    def child(self) -> Child:
        """Waits for one that is loaded, or raises UnavailableError."""
        with self._changed:
            if not self.has_child:
                self._await_restart()
            if self._closed:
                raise UnavailableError("the model is stopping")
            if not (self._loaded and self.has_child):
                raise UnavailableError("the model's process died and has not restarted; see the server's log")
            return self._loaded

    def ask_for_child(self) -> bool:
        """Whether one is loaded. Asking is demand too: a balancer sends no calls until it hears a yes."""
        if self.has_child:
            return True
        with self._changed:
            self._asked_for = True
            self._changed.notify_all()
        return False

    def note_answer(self) -> None:
        self._deaths = 0

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._newest:
            self._newest.dismiss()
            # One that is still loading may be minutes from listening.
            self._newest.kill("it did not close", CLOSE_SECONDS if self._newest is self._loaded else 0)
        if self._thread.is_alive():
            self._thread.join(CLOSE_SECONDS)

    def _await_restart(self) -> None:
        # With the CPU standing by, callers need not wait to see whether a second try does better.
        too_many = max(1 if self._assignment.options.fallback else _PERSISTENCE, self._failed_restarts + 1)
        self._waiting_calls += 1
        self._changed.notify_all()
        self._changed.wait_for(
            lambda: self._closed or self.has_child or self._failed_restarts >= too_many,
            _WAIT_SECONDS + 2 * self._load_seconds,
        )
        self._waiting_calls -= 1

    def _supervise(self) -> None:
        while True:
            try:
                fate = self._keep_one_child()
            except Exception as error:
                if not self._first_facts.done():
                    self._first_facts.set_exception(error)
                    return
                pause = self._count_failed_restart(error)
            else:
                pause = self._count_death(fate)
            if not self._await_next_start(pause):
                return

    def _keep_one_child(self) -> str:
        """Returns the child's fate, or raises if it could not load."""
        with closing(Child(self._assignment)) as child:
            self._newest = child
            if self._closed:
                raise SetupError("it was closed while loading")
            try:
                facts = child.load()
            except SetupError:
                # That says nothing of whether the model can load.
                if self._first_facts.done() and child.process.killed_from_outside:
                    return child.process.fate
                raise
            self._accept(child, facts)
            child.process.wait()
        return child.process.fate

    def _accept(self, child: Child, facts: ModelFacts) -> None:
        is_first = not self._first_facts.done()
        if not is_first and _promises(facts) != _promises(self._first_facts.result()):
            raise SetupError("its signature, batching or concurrency has changed since it was first loaded")
        with self._changed:
            self._loaded, self._failed_restarts, self._asked_for = child, 0, False
            self._changed.notify_all()
        if is_first:
            self._first_facts.set_result(facts)

    def _count_death(self, fate: str) -> float:
        earlier, self._deaths = self._deaths, self._deaths + 1
        if not self._closed:
            log.warning("the process of %s %s; restarting it", self._name, fate)
        return _capped(_SECONDS_AFTER_DEATHS, earlier)

    def _count_failed_restart(self, error: Exception) -> float:
        if not self._closed:
            log.error("%s could not be restarted: %s", self._name, error)
        with self._changed:
            self._failed_restarts += 1
            self._changed.notify_all()
        return _capped(_SECONDS_AFTER_FAILED_RESTARTS, self._failed_restarts - 1)

    def _await_next_start(self, pause_seconds: float) -> bool:
        """False if there is to be none."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed, pause_seconds)
            if max(self._deaths, self._failed_restarts) >= _PERSISTENCE:
                self._changed.wait_for(lambda: self._closed or self._waiting_calls or self._asked_for)
            self._asked_for = False
            return not self._closed


def _promises(facts: ModelFacts) -> object:
    verdict = facts.verdict
    return facts.signature, verdict.independent, verdict.fixed_rows, facts.concurrency, facts.whole_requests


def _capped(pauses: tuple[float, ...], earlier_failures: int) -> float:
    return pauses[min(earlier_failures, len(pauses) - 1)]
