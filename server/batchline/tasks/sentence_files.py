"""Reads the files that sentence-transformers and transformers save beside a text model."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from batchline.tasks.settings_files import SettingsFiles
from batchline.tasks.text_options import PoolingMode
from batchline_protos.errors import SetupError
from batchline_workers.tasks.labels import Activation

Saved = TypeVar("Saved")

_MODE_FLAGS: dict[str, PoolingMode] = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""The older form of a pooling file, in the order in which results are joined."""
_ACTIVATIONS: dict[str, Activation] = {"Sigmoid": "sigmoid", "Identity": "none"}
_POSITIONS_FROM_TWO = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer")
# A tokenizer with no limit is saved with 1e30.
_NO_LIMIT = 1 << 20


class _Module(Struct):
    type: str
    path: str = ""


class _Encoder(Struct):
    max_seq_length: int | None = None
    do_lower_case: bool = False


class _Library(Struct):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    activation_fn: str | None = None
    truncate_dim: int | None = None


class _Config(Struct):
    model_type: str = ""
    max_position_embeddings: int | None = None
    sentence_transformers: _Library | None = None
    sbert_ce_default_activation_function: str | None = None


class _Tokenizer(Struct):
    model_max_length: float | None = None


class _Pooling(Struct):
    pooling_mode: PoolingMode | list[PoolingMode] | None = None
    include_prompt: bool = True


class SentenceFiles:
    """Raises SetupError for a file that can't be understood."""

    def __init__(self, files: SettingsFiles) -> None:
        self._files = files
        modules = _converted(files.json("modules.json") or [], list[_Module], "modules.json")
        self.modules = {module.type.rpartition(".")[2]: module.path for module in modules}
        """The folder of each, by its class's name."""
        self._encoder = self._read("sentence_bert_config.json", _Encoder)
        self._library = self._read("config_sentence_transformers.json", _Library)
        self._config = self._read("config.json", _Config)
        self.lowercase = self._encoder.do_lower_case
        self.prompts = {name: text or "" for name, text in self._library.prompts.items()}
        self.default_prompt = self.prompts.get(self._library.default_prompt_name or "", "")
        self.width = self._library.truncate_dim

    def max_tokens(self) -> int | None:
        if self._encoder.max_seq_length:
            return self._encoder.max_seq_length
        positions = self._config.max_position_embeddings
        if positions and self._config.model_type in _POSITIONS_FROM_TWO:
            positions -= 2
        limits = (self._read("tokenizer_config.json", _Tokenizer).model_max_length, positions)
        return min((int(limit) for limit in limits if limit and 0 < limit <= _NO_LIMIT), default=None)

    def pooling(self) -> tuple[list[PoolingMode], bool]:
        """The modes, of which there are none without the file, and whether a prompt's tokens count."""
        name = f"{self.modules.get('Pooling', '1_Pooling')}/config.json"
        table = self._files.table(name)
        saved = _converted(table, _Pooling, name)
        modes = saved.pooling_mode or [mode for flag, mode in _MODE_FLAGS.items() if table.get(flag)]
        return modes if isinstance(modes, list) else [modes], saved.include_prompt

    def activation(self) -> Activation | None:
        """Of a cross-encoder."""
        name = (
            self._library.activation_fn
            or (self._config.sentence_transformers or _Library()).activation_fn
            or self._config.sbert_ce_default_activation_function
            or ""
        ).rpartition(".")[2]
        if name and name not in _ACTIVATIONS:
            raise SetupError(f"its activation {name!r} is not reproduced; set `activation` in model.toml")
        return _ACTIVATIONS.get(name)

    def _read(self, name: str, kind: type[Saved]) -> Saved:
        return _converted(self._files.table(name), kind, name)


def _converted(value: Any, kind: type[Saved], name: str) -> Saved:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise SetupError(f"{name} can't be used: {error}") from None
