"""The wrapper itself: finds which request killed a child, and answers all the others."""

from dataclasses import replace
from pathlib import Path

from batchline_protos.errors import BatchlineError, ModelError, UnavailableError
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Result
from batchline_workers.isolation.child import Loss
from batchline_workers.isolation.output import log
from batchline_workers.isolation.protocol import Assignment, UnexpectedError
from batchline_workers.isolation.singles import Singles
from batchline_workers.isolation.supervisor import Supervisor
from batchline_workers.isolation.turns import Turns
from batchline_workers.worker import Worker, WorkerOptions

_BLAMELESS_TRIES = 5
"""How often a batch is sent to children that die for no known fault of its own. It may yet be the cause, as
when it exhausts their memory."""


class IsolatedWorker(Worker):
    """Runs `inner`, which must be importable by name, in a child process.

    A death, or a child that can't be restarted, is reported in `Result.errors`. If it were raised, the
    scheduler would run the same requests again.
    """

    def __init__(self, inner: type[Worker], path: Path, options: WorkerOptions, *arguments: object) -> None:
        super().__init__(path, options)
        self._assignment = Assignment(inner, path, options, arguments)
        self._supervisor = Supervisor(self._assignment)

    def load(self) -> ModelFacts:
        """Raises ChildDiedError if the child dies or runs out of time."""
        self._facts = self._supervisor.start()
        self._turns = Turns(self._assignment.lane_count(self._facts))
        return replace(self._facts, cost_follows_shape=False)

    def run(self, batch: Batch) -> Result:
        with self._turns.take(alone=False):
            outcome = self._send(batch)
        if isinstance(outcome, Result):
            return outcome
        several = len(batch.requests) > 1
        repeatable = self._facts.repeatable or self._facts.verdict.independent
        # A child that takes whole requests has one call at a time.
        own_doing = outcome.timed_out_alone or (
            self._facts.whole_requests and not outcome.killed_from_outside
        )
        if not repeatable or (own_doing and not several):
            return _failed(batch, _blame(outcome))
        with self._turns.take(alone=True):
            if not several:
                return self._retry(batch)
            singles = Singles(batch, self._facts)
            results = self._retry_each(singles)
        return singles.join(results)

    def is_ready(self) -> bool:
        return self._supervisor.ask_for_child()

    def close(self) -> None:
        self._supervisor.close()

    def _retry_each(self, singles: Singles) -> list[Result]:
        results = []
        refused = False
        for single in singles:
            # Once one has waited for a child in vain, the rest don't each wait as long.
            if not refused or self._supervisor.has_child:
                result = self._retry(single)
                refused = isinstance(result.errors.get(0), UnavailableError)
            results.append(result)
        return results

    def _retry(self, single: Batch) -> Result:
        """Nothing else is in the child, so a death is this request's doing unless it came from outside."""
        for _ in range(_BLAMELESS_TRIES):
            try:
                outcome = self._send(single)
            except BatchlineError as error:
                return _failed(single, error.with_traceback(None))
            if isinstance(outcome, Result):
                return outcome
            blame = _blame(outcome)
            if not outcome.killed_from_outside:
                break
        return _failed(single, blame)

    def _send(self, batch: Batch) -> Result | Loss:
        """The worker sees the batch at most once."""
        for _ in range(_BLAMELESS_TRIES):
            try:
                child = self._supervisor.child()
            except UnavailableError as error:
                return _failed(batch, error.with_traceback(None))
            try:
                outcome = child.run(batch)
            except UnexpectedError as error:
                # One of several will fail again alone, and is logged then.
                if len(batch.requests) <= 1:
                    log.error("%s failed", self.path.name, exc_info=error)
                raise ModelError(f"the model raised {error.kind}; see the server's log") from None
            if isinstance(outcome, Result):
                self._supervisor.note_answer()
            if isinstance(outcome, Result) or outcome.began:
                break
        return outcome


def _blame(loss: Loss) -> ModelError:
    return ModelError(f"while running this request, the model's process {loss.fate}")


def _failed(batch: Batch, error: BatchlineError) -> Result:
    return Result({}, errors=dict.fromkeys(range(len(batch.requests) or 1), error))
