"""One inference, from a transport to a model and back. A transport supplies only its codec and its reply."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Generic, TypeVar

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


class Inference(ABC, Generic[Encoded]):
    """Lives on the event loop. After `start`, `respond` is called exactly once, possibly at once."""

    __slots__ = ("_job", "_trace", "from_amdinfer", "model", "request_id")

    transport: ClassVar[str]
    model: Model
    request_id: str
    from_amdinfer: bool
    respond: Callable[[Encoded | BatchlineError, Mapping[str, str]], None]
    """Takes the answer, and the headers that carry its trace."""
    _job: Job | None
    _trace: RequestTrace | None

    @abstractmethod
    def decode(self) -> Request: ...

    @abstractmethod
    def encode(self, reply: Reply) -> Encoded: ...

    @abstractmethod
    def caller_headers(self) -> CallerHeaders:
        """Asked for only when tracing is on."""

    def start(self, registry: Registry, name: str, version: str, received: float) -> None:
        self._job = self._trace = None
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

    def abandon(self) -> None:
        """The caller has gone. A request that is still waiting will never run."""
        if self._job:
            self.model.scheduler.fail(self._job, AbandonedError("the caller stopped waiting"))

    def _finish(self, outcome: Outcome) -> BatchlineError | None:
        self._job = None
        answer: Encoded | BatchlineError
        error = None
        if isinstance(outcome, Reply):
            try:
                answer = self.encode(outcome)
            except Exception as failure:
                answer = error = for_caller(failure)
        else:
            answer = error = outcome
        self.respond(answer, self._trace.end(error, self.request_id) if self._trace else NOTHING)
        return error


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
