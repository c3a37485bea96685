"""The requests that a Triton model is given, and the responses that it makes."""

import json
from collections.abc import Iterable, Sequence
from concurrent.futures import Future

from batchline_protos.messages import NOTHING, Parameters
from batchline_workers.python.triton.errors import TritonError, TritonModelException, refusal
from batchline_workers.python.triton.tensors import Tensor

_SCHEDULING_PARAMETERS = ("priority", "timeout", "profile")


class InferenceResponse:
    __slots__ = ("_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        self._tensors = list(output_tensors or ())
        for tensor in self._tensors:
            if not isinstance(tensor, Tensor):
                raise TritonModelException(
                    f"expected a response to hold Tensors, got {type(tensor).__name__}"
                )
        if error is not None and not isinstance(error, TritonModelException):
            raise TritonModelException(f"expected a TritonError as the error, got {type(error).__name__}")
        for key, value in parameters.items() if parameters else ():
            if not isinstance(key, str) or type(value) not in (bool, int, float, str):
                raise TritonModelException(f"response parameter {key!r}: expected a bool, number or string")
        self._error = error
        self._parameters = dict(parameters) if parameters else NOTHING

    def output_tensors(self) -> list[Tensor]:
        return self._tensors

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> Parameters:
        return self._parameters


class ResponseSender:
    """Carries a request's one response, from any thread, for a model that doesn't return it."""

    def __init__(self) -> None:
        self.response: Future[InferenceResponse | None] = Future()

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if not self.response.done():
            self.response.set_result(response)
        elif response is not None:
            refusal("decoupled replies", "send one response for each request")()

    def is_cancelled(self) -> bool:
        return False


class _Trace:
    def get_context(self) -> None:
        """Triton gives the same for a request that is not traced."""


class InferenceRequest:
    """A model may build one to hand to its own code, as Triton allows. It can't be run."""

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Sequence[Tensor] = (),
        requested_output_names: Sequence[str] = (),
        *_: object,
        parameters: Parameters = NOTHING,
        **__: object,
    ) -> None:
        self._id = request_id
        self._correlation_id = correlation_id
        self._inputs = inputs
        self._outputs = requested_output_names
        self._parameters = parameters
        self.sender: ResponseSender | None = None

    def inputs(self) -> list[Tensor]:
        return list(self._inputs)

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def parameters(self) -> str:
        own = {key: value for key, value in self._parameters.items() if key not in _SCHEDULING_PARAMETERS}
        return json.dumps(own, separators=(",", ":"))

    def timeout(self) -> int:
        return int(self._parameters.get("timeout", 0))

    def flags(self) -> int:
        return 0

    def is_cancelled(self) -> bool:
        """A request that is cancelled while it runs only has its response discarded."""
        return False

    def trace(self) -> _Trace:
        return _Trace()

    def get_response_sender(self) -> ResponseSender:
        self.sender = self.sender or ResponseSender()
        return self.sender

    exec = async_exec = refusal(
        "calls to other models (InferenceRequest.exec)", "join the models in a pipeline"
    )
    set_flags = refusal("sequences (set_flags)", "have the caller send the state")
    set_release_flags = refusal("rescheduling (set_release_flags)", "answer each request in one call")


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    return _named(inference_request.inputs(), name)


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return _named(inference_response.output_tensors(), name)


def _named(tensors: list[Tensor], name: str) -> Tensor | None:
    for tensor in tensors:
        if tensor.name() == name:
            return tensor
    return None
