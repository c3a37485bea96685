"""Tries awkward inputs on every test model that would be served in process, and prints what it finds.

It is a program of its own, since it forks, which a process with threads must not do.
"""

import copy
import itertools
import json
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, preprocessing, svm
from sklearn.pipeline import make_pipeline

from batchline_protos.datatypes import DATATYPES
from batchline_workers.onnx.analysis.nodes import operator_name
from batchline_workers.onnx.graph import all_nodes
from batchline_workers.onnx.hazards import TRUSTED, hazard
from tests import graphs
from tests.conformance.awkward import attempts, fatal, loosened
from tests.conformance.cases import Case, network_cases, operator_cases
from tests.workers.accelerated import networks

_MAX_ELEMENTS = 20_000


def _classical_cases():
    features = np.random.default_rng(0).integers(0, 3, (30, 4)).astype(np.float32)
    for steps in (
        [ensemble.RandomForestClassifier(3, random_state=0)],
        [ensemble.GradientBoostingRegressor(n_estimators=3, random_state=0)],
        [impute.SimpleImputer(), preprocessing.StandardScaler(), linear_model.LogisticRegression()],
        [preprocessing.Normalizer(), linear_model.LinearRegression()],
        [svm.SVC()],
        [svm.SVR()],
    ):
        with warnings.catch_warnings(action="ignore"):
            model = to_onnx(make_pipeline(*steps).fit(features, np.arange(30) % 3), features[:1])
        yield Case(type(steps[-1]).__name__, model, {"X": features[:2]})
    encoder = graphs.parse("""g (int64[n] x) => (float[n, 2] y) {
        y = ai.onnx.ml.OneHotEncoder<cats_int64s = [1, 2]>(x)
    }""")
    encoder.opset_import.add(domain="ai.onnx.ml", version=1)
    yield Case("OneHotEncoder", encoder, {"x": np.array([1, 2])})


def _whole_cases():
    """The runtime fuses these into kernels that no single operator reaches."""
    yield Case("encoder", networks.attention(), networks.text(5, 2))
    for case in network_cases():
        if case.name in ("light_squeezenet", "light_shufflenet"):
            yield Case(case.name, case.model, {name: x[..., :64, :64] for name, x in case.inputs.items()})


def _distinct(cases, most_of_each):
    seen, counts = set(), Counter()
    for case in cases:
        tensors, node = case.inputs.values(), case.model.graph.node[-1]
        key = (
            node.op_type,
            *((tensor.dtype, tensor.ndim) for tensor in tensors),
            *((attribute.name, attribute.s, attribute.i) for attribute in node.attribute),
        )
        fits = all(tensor.dtype in DATATYPES and tensor.size < _MAX_ELEMENTS for tensor in tensors)
        if fits and "expanded" not in case.name and key not in seen and counts[node.op_type] < most_of_each:
            seen.add(key)
            if loosened(case.model, case.inputs):
                counts[node.op_type] += 1
                yield case


def _retyped(case):
    """ONNX tests most operators on float32 alone, but each datatype has a kernel of its own."""
    floats = [name for name, tensor in case.inputs.items() if tensor.dtype == np.float32]
    for dtype in map(np.dtype, ("int32", "int64", "uint8", "float16", "float64") if floats else ()):
        model = copy.deepcopy(case.model)
        for value in (*model.graph.input, *model.graph.output):
            if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        with np.errstate(all="ignore"):
            inputs = case.inputs | {name: case.inputs[name].astype(dtype) for name in floats}
        yield Case(f"{case.name} as {dtype}", model, inputs)


def _variants(case):
    """As it is, and with weights, which the runtime repacks for other kernels."""
    names = list(case.inputs)
    guarded = TRUSTED.get(case.model.graph.node[-1].op_type, ())
    sizes = [name for index, name in enumerate(case.model.graph.node[-1].input) if index in guarded]
    for frozen in {frozenset(sizes) & {*names}, frozenset(names[1:])}:
        model = loosened(case.model, case.inputs, frozen=frozen)
        if model and not hazard(model):
            yield model, {name: tensor for name, tensor in case.inputs.items() if name not in frozen}


def main(most_of_each):
    deaths, operators, count = [], set(), 0
    operator_tests = list(_distinct(operator_cases(), most_of_each))
    retyped = [each for case in _distinct(operator_tests, most_of_each // 4) for each in _retyped(case)]
    for case in (*operator_tests, *retyped, *_classical_cases(), *_whole_cases()):
        for model, inputs in _variants(case):
            tries = list(attempts(inputs))
            count += len(tries)
            operators |= {operator_name(node.domain, node.op_type) for node in all_nodes(model.graph)}
            found = itertools.islice(fatal(model, tries), 2)
            deaths += [f"{case.name}: {signal} with {attempt.label}" for attempt, signal in found]
    json.dump({"deaths": deaths, "untried": sorted(TRUSTED.keys() - operators), "count": count}, sys.stdout)


if __name__ == "__main__":
    main(int(sys.argv[1]))
