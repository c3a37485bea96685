"""Works out whether a model takes text, how that is tokenized, and what the answer is."""

from collections.abc import Mapping

from batchline.models.source import ModelSource
from batchline.tasks.by_length import ByLength
from batchline.tasks.counts import MAX_TEXTS
from batchline.tasks.labels import find_activation, find_labels, labels_writer
from batchline.tasks.sentence_files import SentenceFiles
from batchline.tasks.settings_files import SettingsFiles
from batchline.tasks.task import Task
from batchline.tasks.text_options import Gives, TextOptions
from batchline_protos.datatypes import FLOATS
from batchline_protos.errors import SetupError
from batchline_protos.facts import ModelFacts
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.tasks.pooling import Pooling, PoolingWorker
from batchline_workers.tasks.scoring import ScoreWorker
from batchline_workers.tasks.tokens import IDS, MASK, TYPES
from batchline_workers.worker import Worker

_FINISHED = "sentence_embedding"
_USUAL_OUTPUTS = (_FINISHED, "logits", "token_embeddings", "last_hidden_state")
_REPRODUCED_MODULES = ("Transformer", "Pooling", "Normalize")


def find_text_task(source: ModelSource, facts: ModelFacts) -> Task | None:
    signature, table = facts.signature, source.options.text
    if IDS not in signature.inputs_by_name:
        if table != TextOptions():
            raise SetupError(f"[text] needs a model with an input named {IDS!r}")
        return None
    files = SettingsFiles(source)
    tokenizer = files.find("tokenizer.json")
    if tokenizer is None:
        own = "a folder of its own with its" if files.passed_over else "the same folder as its"
        raise SetupError(f"to send it text, put it in {own} tokenizer.json")
    saved, fixed_length = SentenceFiles(files), _fixed_length(signature)
    output = _output(signature, table)
    gives = table.gives or _gives(output, saved, bool(find_labels(source, files, output.name)[0]))
    limits = [limit for limit in (table.max_tokens or saved.max_tokens(), fixed_length) if limit]
    if not limits:
        raise _unset("max_tokens", "the most tokens that the model was trained to read")

    from batchline_workers.tasks.tokenizing import Prompts, TokenizerWorker  # Loaded only where it is used.

    prompts = Prompts(saved.prompts, saved.default_prompt if table.prompt is None else table.prompt)
    lowercase = saved.lowercase if table.lowercase is None else table.lowercase
    reader = TokenizerWorker(tokenizer, min(limits), prompts, lowercase=lowercase)
    details = {"output": output.name, "max_tokens": str(min(limits))}
    if prompts.default:
        details["prompt"] = prompts.default
    writer: Worker
    if gives == "embedding":
        pooling = _pooling(output, table, saved, reader.prompt_tokens())
        writer = PoolingWorker(output, signature.inputs_by_name[MASK] if fixed_length else None, pooling)
        details |= {"pooling": ", ".join(pooling.modes) or "the graph's", "normalize": str(pooling.normalize)}
    elif output.wire_shape[1:] not in ([], [1], [-1]) if gives == "score" else len(output.wire_shape) != 2:
        raise SetupError(f"output {output.name!r} is {output.shape_text}, which can't give a text's {gives}")
    elif gives == "score":
        activation = find_activation(source, files, output.name, saved.activation)
        writer = ScoreWorker(output, sigmoid=activation != "none")
    else:
        writer = labels_writer(source, files, output)
    cutting = ByLength(facts.verdict.independent, fixed_length)
    return Task("text", gives, reader, writer, MAX_TEXTS, cutting, details)


def _fixed_length(signature: Signature) -> int | None:
    """Also refuses inputs that a tokenizer can't supply."""
    for spec in signature.required_inputs:
        if spec.name not in (IDS, MASK, TYPES) or len(spec.wire_shape) != 2:
            raise SetupError(
                f"a tokenizer gives {IDS}, {MASK} and {TYPES} as [texts, tokens], and it needs "
                f"{spec.name!r} as {spec.shape_text}"
            )
    length = signature.inputs_by_name[IDS].wire_shape[-1]
    if length != -1 and MASK not in signature.inputs_by_name:
        raise SetupError(f"it takes exactly {length} tokens, and has no {MASK} to hide padding with")
    return None if length == -1 else length


def _output(signature: Signature, table: TextOptions) -> TensorSpec:
    specs = {spec.name: spec for spec in signature.outputs if spec.datatype in FLOATS and spec.shape}
    wanted = [table.output] if table.output else list(specs) if len(specs) == 1 else _USUAL_OUTPUTS
    if name := next((name for name in wanted if name in specs), None):
        return specs[name]
    raise _unset("output", f"the one of {list(specs)} that holds the answer")


def _gives(output: TensorSpec, saved: SentenceFiles, has_labels: bool) -> Gives:
    sizes = output.wire_shape[1:]
    if sizes in ([], [1]):
        return "score"
    if output.name == "logits":
        return "labels"
    if len(sizes) > 1 or "embed" in output.name.lower() or "Pooling" in saved.modules:
        return "embedding"
    if has_labels:
        return "labels"
    raise _unset("gives", f'"embedding" or "labels", as output {output.name!r} could be either')


def _pooling(
    output: TensorSpec, table: TextOptions, saved: SentenceFiles, prompt_tokens: Mapping[object, int]
) -> Pooling:
    rank = len(output.wire_shape)
    if rank not in (2, 3):
        raise SetupError(f"output {output.name!r} is {output.shape_text}, which can't give an embedding")
    if rank == 2 and table.pooling:
        raise _unset("output", f"one with a vector for each token, as {output.name!r} is pooled already")
    if output.name == _FINISHED:
        return Pooling((), bool(table.normalize), width=saved.width)
    if missing := [name for name in saved.modules if name not in _REPRODUCED_MODULES]:
        raise SetupError(
            f"modules.json has a {missing[0]} module, which the graph lacks; export the whole model, with "
            "`optimum-cli export onnx --library-name sentence_transformers`"
        )
    normalize = "Normalize" in saved.modules if table.normalize is None else table.normalize
    if rank == 2:
        return Pooling((), normalize, width=saved.width)
    modes, includes_prompt = saved.pooling()
    modes = [table.pooling] if table.pooling else modes
    if not modes or (table.normalize is None and not saved.modules):
        raise SetupError(
            "nothing says how its tokens become an embedding. Put its modules.json and 1_Pooling folder "
            'beside it, or set `pooling` ("mean", "cls", "max" or "lasttoken") and `normalize` (true or '
            "false) under [text] in model.toml"
        )
    return Pooling(modes, normalize, {} if includes_prompt else prompt_tokens, saved.width)


def _unset(name: str, wanted: str) -> SetupError:
    return SetupError(f"set `{name}` under [text] in model.toml to {wanted}")
