"""One inference, from a transport to a model and back. A transport supplies only its codec and its reply."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from types import CoroutineType
from typing import Any, ClassVar, Generic, TypeVar

from batchline.dialects.amdinfer.binding import bind
from batchline.dialects.classification import classifier
from batchline.models.model import Model
from batchline.models.registry import Registry
from batchline.telemetry.tracing import CallerHeaders, RequestTrace
from batchline_batching.job import Callback, Job
from batchline_protos.errors import AbandonedError, BatchlineError, ModelError
from batchline_protos.messages import NOTHING, Outcome, Reply, Request

log = logging.getLogger("batchline")

Encoded = TypeVar("Encoded")
Result = TypeVar("Result")


class Inference(ABC, Generic[Encoded]):
    """Lives on the event loop. After `start`, `respond` is called exactly once, possibly at once."""

    __slots__ = ("_job", "_task", "_trace", "from_amdinfer", "model", "request_id")

    transport: ClassVar[str]
    model: Model
    request_id: str
    from_amdinfer: bool
    respond: Callable[[Encoded | BatchlineError, Mapping[str, str]], None]
    """Takes the answer, and the headers that carry its trace."""
    _job: Job | None
    _task: asyncio.Task[None] | None
    """That which waits for a large request to be read, or a large reply to be written."""
    _trace: RequestTrace | None

    @abstractmethod
    def decode(self) -> Request: ...

    @abstractmethod
    def encode(self, reply: Reply) -> Encoded | Coroutine[Any, Any, Encoded]:
        """Gives a coroutine for a reply that is written off the loop."""

    @abstractmethod
    def caller_headers(self) -> CallerHeaders:
        """Asked for only when tracing is on."""

    def start(self, registry: Registry, name: str, version: str, received: float) -> None:
        self._job = self._task = self._trace = None
        if (tracing := registry.tracing) and not tracing.drops(headers := self.caller_headers()):
            known_name = name if name in registry.models else ""
            self._trace = tracing.begin(known_name, self.transport, headers, received)
        observer = registry.unrouted
        try:
            self.model = model = registry.find(name, version)
            observer = model.observer
            request = self.decode()
            self.request_id = request.id
            if model.front:
                model, request = model.front.route(request)
                self.model, observer = model, model.observer
            finish: Callback = self._finish
            if self.from_amdinfer or model.declared.lenient:
                request, unbind = bind(request, model.facts)
                finish = _adapted(unbind, finish) if unbind else finish
            if request.classes:
                finish = _adapted(classifier(model, request.classes), finish)
            self._job = model.scheduler.submit(request, finish, received, self._trace)
        except Exception as error:
            refusal = for_caller(error)
            observer.failed(refusal, received)
            self._finish(refusal)

    def refuse_unrouted(self, registry: Registry, error: BatchlineError, received: float) -> None:
        """In place of `start`, for a request whose model is not known."""
        self._job = self._task = None
        registry.unrouted.failed(error, received)
        self.respond(error, NOTHING)

    def after(
        self, work: Coroutine[Any, Any, Result], then: Callable[[Result | BatchlineError], object]
    ) -> None:
        """Calls `then` exactly once, as soon as the work ends or is abandoned."""

        async def wait() -> None:
            outcome: Result | BatchlineError
            try:
                outcome = await work
            except asyncio.CancelledError:
                outcome = _abandoned()
            except Exception as error:
                outcome = for_caller(error)
            self._task = None
            then(outcome)

        self._job, self._task = None, asyncio.create_task(wait())

    def abandon(self) -> None:
        """The caller has gone. A request that is still waiting will never run."""
        if self._job:
            self.model.scheduler.fail(self._job, _abandoned())
        elif task := self._task:
            # A task that is cancelled before its first step never runs, and so would never answer.
            task.get_loop().call_soon(task.cancel)

    def _finish(self, outcome: Outcome) -> BatchlineError | None:
        self._job = None
        if not isinstance(outcome, Reply):
            return self._answer(outcome)
        try:
            answer: Any = self.encode(outcome)
        except Exception as error:
            return self._answer(for_caller(error))
        if type(answer) is CoroutineType:
            self.after(answer, self._answer)
        else:
            self.respond(answer, self._trace.end(None, self.request_id) if self._trace else NOTHING)
        return None

    def _answer(self, answer: Encoded | BatchlineError) -> BatchlineError | None:
        error = answer if isinstance(answer, BatchlineError) else None
        self.respond(answer, self._trace.end(error, self.request_id) if self._trace else NOTHING)
        return error


def _abandoned() -> AbandonedError:
    return AbandonedError("the caller stopped waiting")


def _adapted(adapt: Callable[[Reply], Reply], finish: Callback) -> Callback:
    """Lets a dialect change a reply on its way to `finish`."""

    def callback(outcome: Outcome) -> BatchlineError | None:
        try:
            outcome = adapt(outcome) if isinstance(outcome, Reply) else outcome
        except Exception as error:
            outcome = for_caller(error)
        return finish(outcome)

    return callback


def for_caller(error: Exception) -> BatchlineError:
    if isinstance(error, BatchlineError):
        # The frames behind it hold the whole body, and would until the next garbage collection.
        error.__traceback__ = error.__context__ = None
        return error
    log.error("a request could not be handled", exc_info=error)
    return ModelError("internal error; see the server's log")
