"""Builds small graphs, and compares what ONNX Runtime answers for requests together and alone."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from batchline_protos.datatypes import DATATYPES
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.onnx.analysis import batching_verdict

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
END = 2**63 - 1
CULPRIT = "culprit"
"""The name that a test gives to the node that should decide the verdict."""


class Graph:
    """`graph.Add(x, 1.0)` adds a node and returns its output's name. Operands but names become constants."""

    def __init__(self, opset=18):
        self.opset = opset
        self.nodes, self.inputs, self.constants = [], [], []
        self._random = np.random.default_rng(0)

    def input(self, name, shape, element_type=FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def constant(self, value):
        array = np.asarray(value)
        name = f"constant_{len(self.constants)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def weights(self, *shape):
        return self.constant(self._random.normal(0, 0.5, shape))

    def size(self, tensor, axis):
        """As a list of one."""
        return self.Gather(self.Shape(tensor), [axis])

    def positions(self, tensor, axis):
        return self.Range(0, self.Gather(self.Shape(tensor), axis), 1)

    def sizes(self, *parts):
        return self.Concat(*(part if isinstance(part, str) else [part] for part in parts), axis=0)

    def __getattr__(self, op_type):
        def add(*operands, name=None, outputs=1, domain="", **attributes):
            inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
            name = name or f"{op_type}_{len(self.nodes)}"
            results = [f"{name}:{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op_type, inputs, results, name, domain=domain, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def model(self, outputs):
        names = [outputs] if isinstance(outputs, str) else outputs
        declared = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.constants)
        opsets = {"": self.opset, "ai.onnx.ml": 3, "com.microsoft": 1}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


def signature_of(model):
    defaults = {proto.name for proto in model.graph.initializer}

    def spec(value):
        declared = value.type.tensor_type
        datatype = DATATYPES[helper.tensor_dtype_to_np_dtype(declared.elem_type)]
        shape = [dim.dim_param or dim.dim_value or -1 for dim in declared.shape.dim]
        return TensorSpec(
            value.name, datatype, shape if declared.HasField("shape") else None, value.name in defaults
        )

    return Signature(tuple(map(spec, model.graph.input)), ())


def verdict_of(model):
    return batching_verdict(model, signature_of(model))


def runner(model):
    """A function from named inputs to named outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def random_inputs(model, rows, length=3, seed=0):
    """Integers are 0 or 1. `rows` also replaces a fixed batch."""
    random, inputs = np.random.default_rng(seed), {}
    for spec in signature_of(model).inputs:
        if not spec.optional:
            shape = [rows, *(size if size != -1 else length for size in spec.wire_shape[1:])]
            values = random.normal(size=shape) if spec.dtype.kind == "f" else random.integers(0, 2, shape)
            inputs[spec.name] = (values.astype(str) if spec.dtype == object else values).astype(spec.dtype)
    return inputs


def _agree(left, right):
    if left.shape != right.shape:
        return False
    if left.dtype.kind != "f":
        return np.array_equal(left, right)
    return np.allclose(left, right, rtol=1e-3, atol=1e-4, equal_nan=True)


def _joined(requests):
    return {name: np.concatenate([request[name] for request in requests]) for name in requests[0]}


def batching_changes_nothing(model, fixed_rows=None):
    """A fixed batch can't run a row alone, so there the row is moved among other neighbours instead."""
    run = runner(model)
    rows = [random_inputs(model, 1, seed=seed) for seed in range(fixed_rows or 3)]
    together = run(_joined(rows))
    if any(output.shape[:1] != (len(rows),) for output in together.values()):
        return False
    strangers = [random_inputs(model, 1, seed=100 + seed) for seed in range((fixed_rows or 1) - 1)]
    return all(
        _agree(output[:1], together[name][index : index + 1]) and len(output) == 1 + len(strangers)
        for index, row in enumerate(rows)
        for name, output in run(_joined([row, *strangers])).items()
    )


def padding_changes_nothing(model, padding):
    """Pads the mask with zeros, and other inputs with copies of the first position that the mask keeps."""
    run = runner(model)
    for seed, mask in enumerate([[1], [1, 1, 1], [1, 1, 0], [0, 0, 1, 0, 1]]):
        inputs = random_inputs(model, 1, len(mask), seed)
        inputs[padding.mask] = np.array([mask], inputs[padding.mask].dtype)
        padded = dict(inputs)
        for name, axis in padding.input_axes.items():
            copies = inputs[name].take([mask.index(1)] * 2, axis)
            filler = np.zeros_like(copies) if name == padding.mask else copies
            padded[name] = np.concatenate([inputs[name], filler], axis)
        alone = run(inputs)
        for name, output in run(padded).items():
            axis = padding.output_axes.get(name)
            if not _agree(output if axis is None else output.take(range(len(mask)), axis), alone[name]):
                return False
    return True
