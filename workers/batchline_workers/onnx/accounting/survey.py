"""Works out the shape and datatype that each of a graph's tensors had in the profiled run."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import TopologicalSorter

import onnx

from batchline_protos.datatypes import Shape
from batchline_workers.onnx.accounting.evidence import RuntimeNode
from batchline_workers.onnx.accounting.operation import Operation, Value
from batchline_workers.onnx.analysis.nodes import Node, operator_name
from batchline_workers.onnx.analysis.operators import RULES
from batchline_workers.onnx.analysis.outline import inferred_types
from batchline_workers.onnx.analysis.tensors import Tensor, stored
from batchline_workers.onnx.graph import all_nodes, subgraphs

_Scope = ChainMap[str, Value]

_ELEMENTS = dict(onnx.TensorProto.DataType.items())
_SIZED_BY_VALUES = {"NonZero", "Unique", "Compress", "NonMaxSuppression"}
_FIRST_SIZING_INPUT = {"Range": 0, "ConstantOfShape": 0} | dict.fromkeys(
    ("Reshape", "Expand", "Tile", "Slice", "TopK", "Resize"), 1
)


def survey(
    model: onnx.ModelProto, input_shapes: Mapping[str, Shape], kernels: Sequence[RuntimeNode]
) -> list[Operation]:
    """Every node at any depth, each after those that it depends on."""
    surveyor = _Surveyor(model, input_shapes, kernels)
    surveyor.visit(model.graph, ChainMap(), input_shapes, None)
    return surveyor.operations


class _Surveyor:
    """A shape comes from the analysis's rules, else the profile, else ONNX's inference, else is a guess."""

    def __init__(
        self, model: onnx.ModelProto, input_shapes: Mapping[str, Shape], kernels: Sequence[RuntimeNode]
    ) -> None:
        self.operations: list[Operation] = []
        self._opsets = {entry.domain or "ai.onnx": entry.version for entry in model.opset_import}
        self._inferred = inferred_types(model, input_shapes)
        self._profiled = {(kernel.name, kernel.op): kernel for kernel in kernels}
        self._tensors: dict[Value, Tensor] = {}

    def visit(
        self,
        graph: onnx.GraphProto,
        outer: _Scope,
        input_shapes: Mapping[str, Shape],
        owner: Operation | None,
    ) -> list[Value | None]:
        """Returns the graph's outputs."""
        scope = outer.new_child()
        for weight in graph.initializer:
            scope[weight.name] = value = Value(weight.name, tuple(weight.dims), weight.data_type, static=True)
            with suppress(ValueError, TypeError):
                self._tensors[value] = stored(weight)
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            scope[name] = Value(name, tuple(sparse.dims), sparse.values.data_type, static=True)
        for each in graph.input:
            if each.name in input_shapes or each.name not in scope.maps[0]:
                shape = input_shapes.get(each.name, self._inferred_shape(each.name) or ())
                scope[each.name] = Value(each.name, tuple(shape), self._element(each.name))
        for proto in _in_order(graph):
            self._add(proto, scope, owner)
        return [scope.get(output.name) for output in graph.output]

    def _add(self, proto: onnx.NodeProto, scope: _Scope, owner: Operation | None) -> None:
        opset = self._opsets.get(proto.domain or "ai.onnx", 1)
        operation = Operation(proto, opset, [scope.get(name) for name in proto.input], owner)
        operation.static = _is_static(operation)
        for producer in operation.producers:
            producer.consumers.append(operation)
        self.operations.append(operation)
        if owner:
            owner.bodies[-1].append(operation)
        results: list[Value | None] = []
        for body in subgraphs(proto):
            operation.bodies.append([])
            results = self.visit(body, scope, _body_shapes(operation, body), operation)
        ruled, sized_by = self._by_rule(operation), _sized_by(operation)
        kernel = self._profiled.get((proto.name, proto.op_type))
        profiled = dict(enumerate(kernel.output_shapes if kernel else ()))
        types = dict(enumerate(kernel.output_types if kernel else ()))
        for index, name in enumerate(filter(None, proto.output)):
            tensor = ruled.get(name)
            like = results[index] if index < len(results) and operation.op == "If" else None
            like = like or max(
                operation.operands, key=lambda each: (not each.static, each.size), default=None
            )
            shapes = (
                _concrete(tensor.shape) if tensor else None,
                profiled.get(index),
                self._inferred_shape(name),
                like.shape if like else (),
            )
            shape = next(shape for shape in shapes if shape is not None)
            element = self._element(name) or _ELEMENTS.get(types.get(index, "").upper(), 0)
            scope[name] = value = Value(name, shape, element, operation.static, operation, sized_by)
            operation.outputs.append(value)
            if tensor and tensor.shape == shape:
                self._tensors[value] = Tensor(shape, value=tensor.constant)

    def _by_rule(self, operation: Operation) -> dict[str, Tensor]:
        proto = operation.proto
        inputs = [
            (self._tensors.get(value) or Tensor(value.shape)) if value else None for value in operation.inputs
        ]
        try:
            made = RULES[operator_name(proto.domain, proto.op_type)](Node(proto, operation.opset, inputs))
        except Exception:  # The rules refuse much that is valid, and there are other sources.
            return {}
        return dict(zip(proto.output, [made] if isinstance(made, Tensor) else made, strict=False))

    def _inferred_shape(self, name: str) -> Shape | None:
        declared = self._inferred.get(name)
        if declared is None or not declared.HasField("shape"):
            return None
        return _concrete([dim.dim_value if dim.HasField("dim_value") else None for dim in declared.shape.dim])

    def _element(self, name: str) -> int:
        return self._inferred[name].elem_type if name in self._inferred else onnx.TensorProto.UNDEFINED


def _concrete(dims: Sequence[object]) -> Shape | None:
    sizes = tuple(dim for dim in dims if isinstance(dim, int) and dim >= 0)
    return sizes if len(sizes) == len(dims) else None


def _is_static(operation: Operation) -> bool:
    if operation.op in ("Shape", "Size"):
        return True
    if operation.op.startswith("Random") or subgraphs(operation.proto):
        return False
    return all(value.static for value in operation.operands)


def _sized_by(operation: Operation) -> Operation | None:
    sizing = operation.inputs[_FIRST_SIZING_INPUT.get(operation.op, len(operation.inputs)) :]
    if earlier := next((value.sized_by for value in operation.operands if value.sized_by), None):
        return earlier
    follows_values = operation.op in _SIZED_BY_VALUES or any(value and not value.static for value in sizing)
    return operation if follows_values and not operation.static else None


def _body_shapes(owner: Operation, body: onnx.GraphProto) -> dict[str, Shape]:
    """A Loop's or Scan's inputs line up with its body's, but a Scan hands over one slice at a time."""
    first_sliced = len(owner.inputs) - owner.attribute("num_scan_inputs", 0)
    return {
        declared.name: value.shape[1:] if index >= first_sliced else value.shape
        for index, (declared, value) in enumerate(zip(body.input, owner.inputs, strict=False))
        if value
    }


def _in_order(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """ONNX Runtime accepts unsorted graphs, and its own tools write them."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {}
    for index, node in enumerate(nodes):
        inner = [each for body in subgraphs(node) for each in all_nodes(body)]
        own = {name for each in inner for name in each.output}
        needs[index] = [
            makers[name]
            for each in (node, *inner)
            for name in each.input
            if name in makers and name not in own
        ]
    return (nodes[index] for index in TopologicalSorter(needs).static_order())
