"""Texts to tokens, with nothing padded, and nothing cut unless the request asks."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer, Truncation, set_max_threads

from batchline_protos.datatypes import Array
from batchline_protos.errors import BatchlineError, InvalidInputError, SetupError, TooLargeError, shown
from batchline_protos.facts import ModelFacts
from batchline_protos.messages import Batch, Parameters, Result
from batchline_protos.signature import TensorSpec
from batchline_workers.tasks.tokens import TOKENS, pack
from batchline_workers.worker import Worker, WorkerOptions

# Of a long text, this many bytes for each token of the limit are tried in turn, until they hold enough.
_BYTES_PER_TOKEN = (32, 256, 2048)


@dataclass(frozen=True)
class Prompts:
    """Texts that go before the caller's own, such as "query: "."""

    by_name: Mapping[str, str] = field(default_factory=dict)
    default: str = ""

    def chosen(self, parameters: Parameters) -> str:
        name = parameters.get("prompt_name")
        if name is None:
            return self.default
        if name not in self.by_name:
            raise InvalidInputError(
                f"parameter 'prompt_name': expected one of {list(self.by_name)}, got {shown(name)}"
            )
        return self.by_name[str(name)]


class TokenizerWorker(Worker):
    """One `text` goes with each `text_pair`, or a lone one with them all."""

    inputs = (TensorSpec("text", "BYTES", [-1]), TensorSpec("text_pair", "BYTES", [-1], optional=True))
    outputs = (TOKENS,)
    independent_rows = True

    def __init__(self, path: Path, max_tokens: int, prompts: Prompts, *, lowercase: bool) -> None:
        """`path` is a tokenizer.json. Raises SetupError."""
        super().__init__(path, WorkerOptions())
        self._max_tokens = max_tokens
        self._prompts = prompts
        self._lowercase = lowercase
        set_max_threads(1)  # The cores are the model's.
        try:
            saved = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
            saved.padding = saved.truncation = None
            self._tokenizer = saved.compile()
        except Exception as error:  # The library has no error class of its own.
            raise SetupError(f"{path.name} can't be read: {error}") from None

    def load(self) -> ModelFacts:
        # Tokenizing costs a hundredth of what the model does, which must not give up a lane for it.
        return replace(super().load(), waits_on_device=True)

    def prompt_tokens(self) -> dict[object, int]:
        """The positions that each prompt takes, with the special tokens before it. None is the default."""
        counts: dict[object, int] = {}
        for name, prompt in [(None, self._prompts.default), *self._prompts.by_name.items()]:
            ids = self._tokenizer.encode(self._cased(prompt)).ids if prompt else []
            counts[name] = len(ids) - bool(ids and ids[-1] in self._tokenizer.added_tokens)
        return counts

    def run(self, batch: Batch) -> Result:
        rows: list[bytes] = []
        errors: dict[int, BatchlineError] = {}
        for place, request in enumerate(batch.requests):
            try:
                rows += self._rows(request.inputs, request.parameters)
            except BatchlineError as error:
                errors[place] = error.with_traceback(None)
                rows += [b""] * batch.rows[place]
        return Result({TOKENS.name: np.array(rows, object)}, errors=errors)

    def _rows(self, inputs: Mapping[str, Array], parameters: Parameters) -> list[bytes]:
        truncate = parameters.get("truncate", False)
        if not isinstance(truncate, bool):
            raise InvalidInputError(f"parameter 'truncate': expected true or false, got {shown(truncate)}")
        prompt = self._prompts.chosen(parameters)
        texts = [self._text(raw, prompt, truncate) for raw in inputs["text"]]
        if not texts:
            raise InvalidInputError("expected at least one text")
        if "text_pair" not in inputs:
            return [pack(self._encoded(text, truncate)) for text in texts]
        seconds = [self._text(raw, "", truncate) for raw in inputs["text_pair"]]
        if not seconds or len(texts) not in (1, len(seconds)):
            raise InvalidInputError(
                f"expected one 'text', or one for each 'text_pair', got {len(texts)} and {len(seconds)}"
            )
        pairs = zip(texts * (len(seconds) // len(texts)), seconds, strict=True)
        return [pack(self._encoded(pair, truncate)) for pair in pairs]

    def _encoded(self, item: str | tuple[str, str], truncate: bool) -> Encoding:
        encoding = self._tokenizer.encode(item, truncation=Truncation(self._max_tokens) if truncate else None)
        if len(encoding) > self._max_tokens:
            raise self._too_long(item, str(len(encoding)))
        if not len(encoding):
            raise InvalidInputError(f"the text {shown(item)} has no tokens")
        return encoding

    def _text(self, raw: bytes, prompt: str, truncate: bool) -> str:
        """All of it; or of a huge text, a start that is far enough over the limit to be cut the same."""
        for bytes_per_token in _BYTES_PER_TOKEN:
            size = bytes_per_token * self._max_tokens
            text = self._cased(prompt + _decoded(raw, size))
            if len(raw) <= size:
                return text
            count = len(self._tokenizer.encode(text))
            if count > 2 * self._max_tokens:
                if truncate:
                    return text
                raise self._too_long(text, f"{len(raw)} bytes, of which the first {size} make {count}")
        raise TooLargeError(
            f"the text {shown(text[:40])} has {len(raw)} bytes, with only {count} tokens in the first "
            f"{size}, and no more than that is read"
        )

    def _cased(self, text: str) -> str:
        return text.lower() if self._lowercase else text

    def _too_long(self, item: str | tuple[str, str], length: str) -> InvalidInputError:
        what = f"text that starts {item[:40]!r}" if isinstance(item, str) else f"pair with {item[1][:40]!r}"
        return InvalidInputError(
            f"the {what} has {length} tokens, and the model's limit is {self._max_tokens}; "
            "shorten it, or set 'truncate' to true"
        )


def _decoded(raw: bytes, size: int) -> str:
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(raw[:size], final=len(raw) <= size)
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"expected text in UTF-8, but byte {error.start} is not") from None
