"""Tiny text models whose answers can be worked out by hand: a token's vector is its row of `TABLE`."""

import json

import numpy as np
from onnx import numpy_helper

from tests import graphs

VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "a", "b", "c", "d", "query"]
TABLE = np.random.default_rng(0).normal(size=(len(VOCABULARY), 3)).astype(np.float32)
LIMIT = 12

_INPUTS = "int64[rows, length] input_ids, int64[rows, length] attention_mask"
ENCODER = f"""m ({_INPUTS}) => (float[rows, length, 3] last_hidden_state) {{
    last_hidden_state = Gather(table, input_ids)
}}"""
ROW_MIXER = f"""m ({_INPUTS}) => (float[rows, length, 3] last_hidden_state) <int64[1] first = {{0}}> {{
    vectors = Gather(table, input_ids)
    last_hidden_state = ReduceSum(vectors, first)
}}"""
CROSS_ENCODER = f"""m ({_INPUTS}, int64[rows, length] token_type_ids) => (float[rows, 1] logits)
        <int64[1] tokens = {{1}}> {{
    types = Cast<to = 1>(token_type_ids)
    logits = ReduceSum(types, tokens)
}}"""


def summing(output):
    return f"""m ({_INPUTS}) => (float[rows, 3] {output}) <int64[1] tokens = {{1}}> {{
        vectors = Gather(table, input_ids)
        {output} = ReduceSum<keepdims = 0>(vectors, tokens)
    }}"""


def _special(name, type_id=0):
    return {"SpecialToken": {"id": name, "type_id": type_id}}


_SINGLE = [_special("[CLS]"), {"Sequence": {"id": "A", "type_id": 0}}, _special("[SEP]")]
TOKENIZER = {
    "version": "1.0",
    # Neither of these is the model's limit.
    "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
    "padding": {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 3, "pad_type_id": 0}
    | {"pad_token": "[PAD]", "pad_to_multiple_of": None},
    "added_tokens": [
        {"id": index, "content": name, "special": True}
        | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        for index, name in enumerate(VOCABULARY[:4])
    ],
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": {
        "type": "TemplateProcessing",
        "single": _SINGLE,
        "pair": [*_SINGLE, {"Sequence": {"id": "B", "type_id": 1}}, _special("[SEP]", 1)],
        "special_tokens": {
            name: {"id": name, "ids": [VOCABULARY.index(name)], "tokens": [name]}
            for name in ("[CLS]", "[SEP]")
        },
    },
    "model": {"type": "WordLevel", "vocab": {name: index for index, name in enumerate(VOCABULARY)}}
    | {"unk_token": "[UNK]"},
}


def modules(*names):
    listed = [
        {"path": f"{index}_{name}", "type": f"sentence_transformers.models.{name}"}
        for index, name in enumerate(["Transformer", "Pooling", *names])
    ]
    return {"modules.json": listed}


PLAIN = {"tokenizer.json": TOKENIZER, "config.json": {"max_position_embeddings": 64}}
SENTENCE = modules("Normalize") | {
    "1_Pooling/config.json": {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True},
    "sentence_bert_config.json": {"max_seq_length": LIMIT},
}


def graph(text=ENCODER):
    model = graphs.parse(text)
    model.graph.initializer.append(numpy_helper.from_array(TABLE, "table"))
    return model


def as_bytes(content):
    if hasattr(content, "SerializeToString"):
        return content.SerializeToString()
    return content if isinstance(content, bytes) else json.dumps(content).encode()


def write(folder, files, text=ENCODER, place="model.onnx"):
    for name, content in (files | {place: graph(text)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder


def vectors(text):
    return TABLE[[VOCABULARY.index(word) for word in ["[CLS]", *text.split(), "[SEP]"]]]


def embedding(text):
    mean = vectors(text).mean(axis=0)
    return mean / np.linalg.norm(mean)


def sentences(count):
    random = np.random.default_rng(count)
    return [" ".join(random.choice(list("abcd"), random.integers(LIMIT - 1))) for _ in range(count)]
