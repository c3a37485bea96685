"""Requests that are right, nearly right and wrong, for every format that the server reads."""

import json
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from batchline_protos.codecs.grpc import InferRequest
from batchline_protos.codecs.raw import encode_raw
from batchline_protos.datatypes import DATATYPES, DTYPES

_EFFORT = float(os.environ.get("FUZZ_EFFORT", "1"))
_LONGER = 10


def fuzzed(examples, **strategies):
    """Makes a quick test of a function, and a longer one for `full`. Both are seeded. FUZZ_EFFORT multiplies
    their examples."""

    def decorate(check):
        def test(request, times):
            names = check.__code__.co_varnames[: check.__code__.co_argcount]
            fixtures = {name: request.getfixturevalue(name) for name in names if name not in strategies}
            count = round(examples * times * _EFFORT)
            run = given(**strategies)(lambda **drawn: check(**fixtures, **drawn))
            settings(max_examples=count, suppress_health_check=list(HealthCheck))(run)()

        return pytest.mark.parametrize("times", [1, pytest.param(_LONGER, marks=pytest.mark.full)])(test)

    return decorate


def mostly(usual, unusual):
    return st.sampled_from([usual] * 7 + [unusual]).flatmap(lambda chosen: chosen)


edges = st.sampled_from(
    [0, 1, -1, 255, 256, 2**31, 2**63 - 1, 2**63, 2**64, -(2**63) - 1, 10**400, 1e39, -0.0]
)
words = st.sampled_from(
    ["", "x", "y", "NaN", "FP32", "BYTES", "\0gap", '"data":[1]', "\ud800", "]}", "é", "a b"]
)
keys = st.sampled_from(
    [
        "priority",
        "timeout",
        "classification",
        "binary_data",
        "binary_data_size",
        "binary_data_output",
        "profile",
        "sequence_id",
        "top_k",
        "truncate",
        "prompt_name",
        "dimensions",
        "encoding_format",
        "data",
        "b64",
        "number",
        "x",
        "text",
        "text_pair",
        "image",
        "config",
        "ready",
    ]
)
plain = st.none() | st.booleans() | edges | st.integers(-2, 9) | st.floats() | words
anything = st.recursive(
    plain, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2), max_leaves=6
)
parameters = st.dictionaries(keys, plain, max_size=2)
_shapes = mostly(
    arrays.array_shapes(min_dims=2, max_dims=2, max_side=3),
    arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=2),
)
tensors = st.sampled_from([name for name in DTYPES if name != "BF16"]).flatmap(
    lambda name: arrays.arrays(
        DTYPES[name], _shapes, elements=st.sampled_from([b"", b"a", b"]}"]) if name == "BYTES" else None
    )
)
_SCRAPS = [
    b"[",
    b"]",
    b"{",
    b"}",
    b",",
    b'"',
    b"\\",
    b":",
    b"-",
    b"e9",
    b"null",
    b"\xff",
    b"\0",
    b"\r\n",
    b" ",
]
_edits = st.lists(
    st.tuples(
        st.integers(0, 999),
        st.integers(0, 3),
        st.sampled_from([b"", *_SCRAPS, b"[" * 2000, b"9" * 5000, b"\xff" * 9]) | st.binary(max_size=2),
    ),
    min_size=1,
    max_size=3,
)


def mangled(originals):
    """Half are left alone."""

    def edit(data, edits):
        for thousandths, removed, added in edits:
            place = len(data) * thousandths // 1000
            data = data[:place] + added + data[place + removed :]
        return data

    return st.builds(edit, originals, st.just([]) | _edits)


def as_json(documents):
    return mangled(documents.map(lambda document: json.dumps(document).encode()))


def as_lists(array):
    return array.astype(str).tolist() if array.dtype.hasobject else array.tolist()


def _overrides(*names):
    return mostly(st.just({}), st.dictionaries(st.sampled_from(names), anything, max_size=1))


@st.composite
def v2_requests(draw):
    """The model, which is named after its datatype, the JSON, and the binary data or None."""
    array, binary = draw(tensors), None
    item = {"name": "x", "datatype": DATATYPES[array.dtype], "shape": array.shape}
    if draw(st.integers(0, 3)) == 3:
        binary = draw(mangled(st.just(encode_raw(array))))
        item["parameters"] = {"binary_data_size": len(binary)}
    else:
        flat, cut = as_lists(array.ravel()), draw(st.integers(0, array.size))
        item["data"] = draw(st.sampled_from([as_lists(array), flat, [flat[:cut], flat[cut:]]]))
    document = {"inputs": [item | draw(_overrides("name", "datatype", "shape", "data", "parameters"))]}
    if draw(st.booleans()):
        document |= {
            "parameters": draw(parameters),
            "outputs": [{"name": "y", "parameters": draw(parameters)}],
        }
    document |= draw(_overrides("id", "inputs", "outputs", "data"))
    return item["datatype"], draw(as_json(st.just(document))), binary


@st.composite
def v1_requests(draw):
    array = draw(tensors)
    values = draw(mostly(st.just(as_lists(array)), anything))
    forms = [
        {"instances": values},
        {"inputs": values},
        {"inputs": {"x": values}},
        {"instances": [{"x": values}]},
    ]
    document = draw(st.sampled_from(forms)) | {"parameters": draw(parameters)}
    return DATATYPES[array.dtype], draw(as_json(st.just(document)))


_TYPED = {"b": "bool", "i": "int", "u": "uint", "f": "fp32", "O": "bytes"}
_WIDE = {"INT64": "int64", "UINT64": "uint64", "FP64": "fp64"}
_choices = st.sampled_from(
    [{}, {"bool_param": True}, {"string_param": "é"}, {"double_param": np.nan}, {"uint64_param": 2**64 - 1}]
) | st.integers(-2, 3).map(lambda number: {"int64_param": number})
_sizes = st.lists(st.sampled_from([0, 1, 2, -1, 2**31, 2**63 - 1]), max_size=40)


@st.composite
def _grpc_requests(draw):
    array = draw(tensors)
    datatype, choices = (
        DATATYPES[array.dtype],
        mostly(st.just({}), st.dictionaries(keys, _choices, max_size=2)),
    )
    request = InferRequest(model_name=datatype, id=draw(st.sampled_from(["", "é"])), parameters=draw(choices))
    request.outputs.add(name="y", parameters=draw(choices))
    item = request.inputs.add(name="x", datatype=datatype, shape=draw(mostly(st.just(array.shape), _sizes)))
    if draw(st.booleans()):
        request.raw_input_contents.append(encode_raw(array))
    else:
        field = _WIDE.get(datatype) or _TYPED[array.dtype.kind]
        getattr(item.contents, f"{field}_contents").extend(array.ravel().tolist())
    return request.SerializeToString(deterministic=True)


grpc_requests = mangled(_grpc_requests())
