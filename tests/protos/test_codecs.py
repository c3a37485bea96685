"""Properties of the codecs. A tensor's size and nesting choose its parser, and must change nothing else."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from batchline_protos import schemas
from batchline_protos.codecs.raw import decode_raw, encode_raw
from batchline_protos.codecs.rest_reply import encode_request
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.datatypes import DTYPES
from batchline_protos.errors import InvalidInputError
from batchline_protos.signature import Signature

NUMERIC = [datatype for datatype in DTYPES if datatype not in ("BYTES", "BF16")]
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)
tensors = arrays.arrays(st.sampled_from(NUMERIC).map(DTYPES.get), shapes)


def decode(body, *, large):
    return decode_request(Signature((), ()), None, body.ljust(5000 if large else 0))[0].inputs["x"]


def attempt(datatype, shape, data, *, large):
    body = json.dumps(
        {"inputs": [{"name": "x", "datatype": datatype, "shape": shape, "data": data}]}
    ).encode()
    try:
        return decode(body, large=large).tobytes()
    except InvalidInputError as error:
        return "refused" if "'x'" in str(error) else error


@given(tensors, st.booleans(), st.booleans())
def test_json_round_trips(tensor, nested, large):
    request = json.loads(encode_request({"x": tensor}))
    if nested:
        request["inputs"][0]["data"] = tensor.tolist()
    np.testing.assert_array_equal(
        decode(json.dumps(request, indent=1).encode(), large=large), tensor, strict=True
    )


@given(tensors | arrays.arrays(object, shapes, elements=st.binary(max_size=5)), st.integers(0, 7))
def test_raw_round_trips_at_any_offset(tensor, offset):
    decoded = decode_raw(memoryview(bytes(offset) + encode_raw(tensor))[offset:], tensor.dtype, tensor.shape)
    np.testing.assert_array_equal(decoded, tensor, strict=True)
    assert decoded.flags.aligned


edges = [
    sign * (2**bits + step)
    for sign in (1, -1)
    for bits in (7, 8, 15, 16, 31, 32, 53, 63, 64)
    for step in (-1, 0)
]


@pytest.mark.parametrize("datatype", NUMERIC)
def test_small_and_large_requests_agree_at_every_edge(datatype):
    for number in [*edges, 0, 1, 1.0, 0.1, 65519.9, 65520.0, 3.4028235e38, 3.4028236e38, 1e-50, True]:
        assert attempt(datatype, [1], [number], large=False) == attempt(
            datatype, [1], [number], large=True
        ), number


@given(st.recursive(st.just(1), lambda inner: st.lists(inner, max_size=3), max_leaves=8), st.data())
def test_ragged_data_is_never_accepted(data, choices):
    try:
        regular = np.array(data)
    except ValueError:
        count = json.dumps(data).count("1")
        rows = choices.draw(st.sampled_from([rows for rows in range(1, 9) if count % rows == 0]))
        assert attempt("FP32", [rows, count // rows], data, large=False) == "refused"
    else:
        assert attempt("FP32", regular.shape, data, large=False) == regular.astype("f").tobytes()


@pytest.mark.parametrize(
    "body",
    [
        '{"inputs":[{"data":[1,2],"shape":[2],"name":"x","datatype":"FP32"}]}',
        '{"inputs":[{"name":"x","datatype":"FP32","shape":[2],"data" : [1,2]}],"other":{"data":[3,4]}}',
        '{"inputs":[{"name":"x","datatype":"FP32","shape":[2],"a\\"data":[3,4],"data":[1,2]}]}',
        '{"inputs":[{"name":"x","datatype":"FP32","shape":[2],"data":[3,4],"data":\n[1,2]}]}',
        '{"inputs":[{"name":"w","datatype":"BYTES","shape":[2],"data":["]}",""]},'
        '{"name":"x","datatype":"FP32","shape":[2],"data":[1,2]}]}',
        '{"inputs":[{"name":"w","datatype":"FP32","shape":[1],"data":[NaN]},'
        '{"name":"x","datatype":"FP32","shape":[2],"data":[1,2]}]}',
    ],
)
def test_a_large_request_is_not_misled_by_what_only_looks_like_its_data(body):
    assert decode(body.encode(), large=True).tolist() == [1, 2]


def test_the_descriptors_are_those_of_the_proto_files(tmp_path):
    folder = Path(schemas.__file__).parent
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{folder}", f"-o{tmp_path / 'built'}"]
    subprocess.run([*protoc, "model_config.proto", "inference.proto", "xmodel.proto"], check=True)
    assert (tmp_path / "built").read_bytes() == (folder / "descriptors.binpb").read_bytes()


def test_every_field_is_where_tritonclient_has_it():
    from tritonclient.grpc import service_pb2

    def compare(ours, theirs):
        for field in ours.fields:
            if field.full_name.endswith("TensorMetadata.parameters") or ours.name.endswith("oadResponse"):
                assert field.number not in theirs.fields_by_number
                continue
            twin = theirs.fields_by_name[field.name]
            assert (field.number, field.type, field.is_repeated) == (twin.number, twin.type, twin.is_repeated)
            if field.message_type:
                compare(field.message_type, twin.message_type)

    their_methods = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name
    amdinfers = {"ModelList", "HasHardware", "WorkerLoad", "WorkerUnload", "ModelLoad", "ModelUnload"}
    for method in schemas.POOL.FindServiceByName("inference.GRPCInferenceService").methods:
        if method.name in amdinfers:
            continue
        compare(method.input_type, their_methods[method.name].input_type)
        compare(method.output_type, their_methods[method.name].output_type)
