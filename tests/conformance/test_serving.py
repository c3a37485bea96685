"""Each of ONNX's test models gives ONNX Runtime's own values, or is refused for a true reason."""

import ctypes
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
import pytest

from batchline_protos.datatypes import DATATYPES, DTYPES, FLOATS, as_tensor
from batchline_workers.onnx.graph import all_nodes, name_locales
from batchline_workers.onnx.hazards import hazard
from tests import graphs
from tests.conformance.cases import graph_cases, network_cases, operator_cases
from tests.servers import Server, tensor, triton_inputs

BF16 = DTYPES["BF16"]
SAMPLE = ("shrink", "sign_model", "expand_shape_model1", "sequence_model8", "gradient_of_add", "single_relu")
_RANDOM = re.compile("Random|Bernoulli|Multinomial|Dropout")
_CARRIED = re.compile(r"(optional\()?tensor\((bool|string|u?int(8|16|32|64)|b?float16|float|double)\)\)?")


def open_session(case):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    model = deepcopy(case.model)
    name_locales(model)  # The runtime's default one is seldom installed.
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), settings, enable_fallback=0)
    except Exception:
        return None


def why_refused(session):
    """What the server's own reason must mention, or None if it must be served."""
    if session is None:
        return "ONNX Runtime refused it"
    values = (*session.get_inputs(), *session.get_outputs())
    return None if all(_CARRIED.fullmatch(value.type) for value in values) else "protocol can't carry"


def run_directly(session, inputs):
    """None if the runtime fails on them."""
    names = [output.name for output in session.get_outputs()]
    try:
        if any("bfloat16" in value.type for value in (*session.get_inputs(), *session.get_outputs())):
            values = session.run_with_ort_values(names, {name: _to_value(x) for name, x in inputs.items()})
            outputs = map(_from_value, values)
        else:
            outputs = session.run(names, {name: _as_text(x) for name, x in inputs.items()})
        return {name: as_tensor(y) for name, y in zip(names, outputs, strict=True) if y is not None}
    except Exception:
        return None


def _as_text(array):
    return np.vectorize(bytes.decode, "O")(array) if array.dtype.hasobject else array


def _to_value(array):
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, element)


def _from_value(value):
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    return np.frombuffer(content, dtype).reshape(value.shape())


def over_json(server, name, inputs):
    tensors = [
        tensor(_as_text(x).ravel().tolist(), key, DATATYPES[x.dtype], shape=list(x.shape))
        for key, x in inputs.items()
    ]
    reply = server.infer(name, *tensors)
    assert reply.status == 200, reply.body
    return {each["name"]: _from_json(**each) for each in reply.json["outputs"]}


def _from_json(datatype, shape, data, **_):
    if datatype == "BYTES":
        return as_tensor(np.array(data, object)).reshape(shape)
    return np.array([*map(float, data)] if datatype in FLOATS else data, DTYPES[datatype]).reshape(shape)


def over_client(client, transport, name, inputs):
    reply = client.infer(name, triton_inputs(transport, inputs))
    described = reply.get_response()
    names = (
        [y["name"] for y in described["outputs"]]
        if transport == "http"
        else [y.name for y in described.outputs]
    )
    return {name: reply.as_numpy(name) for name in names}


def assert_same(actual, expected, case):
    """The last digit of a sum depends on where its operands lie in memory."""
    assert actual.keys() == expected.keys()
    is_random = any(_RANDOM.match(node.op_type) for node in all_nodes(case.model.graph))
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape)
        if is_random and not case.name.startswith("light"):
            continue
        if DATATYPES[wanted.dtype] in FLOATS:
            got, wanted = actual[name].astype(float), wanted.astype(float)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * largest)
        else:
            np.testing.assert_array_equal(actual[name], wanted)


def check_batches(server, case, session, pool):
    """Callers send different numbers of rows, each in its own order."""
    rows = len(next(iter(case.inputs.values())))
    picks = [np.arange(count, 2 * count) % rows for count in (1, 2, 3, 4)]

    def send(picked):
        with server.client("grpc") as client:
            return over_client(
                client, "grpc", case.name, {name: x[picked] for name, x in case.inputs.items()}
            )

    whole = run_directly(session, case.inputs)
    for picked, reply in zip(picks, pool.map(send, picks), strict=True):
        assert_same(reply, {name: y[picked] for name, y in whole.items()}, case)


def outcome(server, clients, pool, case, reason):
    session = open_session(case)
    if expected_reason := why_refused(session):
        assert expected_reason in (reason or "it is served")
        return expected_reason
    assert not reason
    if (expected := run_directly(session, case.inputs)) is None:
        with pytest.raises(AssertionError, match=r"the model (refused|failed)|expected shape"):
            over_json(server, case.name, case.inputs)
        return "fails in the runtime too"
    # As on Triton, BF16 has no JSON form.
    if all(array.dtype != BF16 for array in (*case.inputs.values(), *expected.values())):
        assert_same(over_json(server, case.name, case.inputs), expected, case)
    for transport, client in clients.items():
        assert_same(over_client(client, transport, case.name, case.inputs), expected, case)
    if not server.call(f"/v2/models/{case.name}/config").json.get("max_batch_size"):
        return "served"
    check_batches(server, case, session, pool)
    return "served in batches"


def serve_all(folder, cases):
    for case in cases:
        graphs.save(folder, case.model, case.name)
    outcomes, failures = Counter(), {}
    with (
        closing(Server(folder, "--threads", 1, patience=300)) as server,
        server.client("http") as http,
        server.client("grpc") as grpc,
        ThreadPoolExecutor(4) as pool,
    ):
        index = server.call("/v2/repository/index", b"{}").json
        reasons = {each["name"]: each["state"] != "READY" and each["reason"] for each in index}
        for case in cases:
            try:
                outcomes[outcome(server, {"http": http, "grpc": grpc}, pool, case, reasons[case.name])] += 1
            except Exception as error:
                failures[case.name] = f"{error!r:.300}"
        assert "Traceback" not in server.log
    print(outcomes)
    assert not failures, "\n".join(map(str, failures.items()))
    return outcomes


def with_few_processes(cases):
    """A process takes most of a second to start, so one model stands for all that need one for its reason."""
    seen = set()
    for case in cases:
        reason = hazard(case.model)
        if reason not in seen and not (reason and "expanded" in case.name):
            seen |= {reason} - {None}
            yield case


def test_a_sample_of_the_graphs(tmp_path):
    outcomes = serve_all(tmp_path, [case for case in graph_cases() if case.name.startswith(SAMPLE)])
    assert outcomes.keys() >= {"served", "served in batches", "ONNX Runtime refused it"}


@pytest.mark.full
@pytest.mark.timeout(400)
def test_every_model(tmp_path):
    networks = [case for case in network_cases() if re.search("squeeze|shuffle|resnet|inception", case.name)]
    outcomes = serve_all(tmp_path, [*with_few_processes([*operator_cases(), *graph_cases()]), *networks])
    assert outcomes["served"] + outcomes["served in batches"] > 1000
