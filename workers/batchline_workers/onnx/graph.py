"""Reads and walks an ONNX file, and adapts outputs that ONNX Runtime could not hand over as arrays."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper, inliner

from batchline_protos.datatypes import Shape
from batchline_protos.errors import SetupError


def read_model(path: Path) -> onnx.ModelProto:
    """External weights stay on disk."""
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if model.HasField("graph"):
        return model
    with path.open("rb") as file:
        if file.read(64).startswith(b"version https://git-lfs"):
            raise SetupError("it is a Git LFS pointer, not the model; run `git lfs pull`")
    raise SetupError("it is not an ONNX model: the file is empty, cut short or of another format")


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """In the file's order, each followed by those inside it."""
    for node in graph.node:
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def inline_functions(model: onnx.ModelProto) -> None:
    """Writes out the model's own functions, where ONNX is able to."""
    if model.functions:
        with suppress(RuntimeError, onnx.checker.ValidationError):
            model.CopyFrom(inliner.inline_local_functions(model))


def unzip_maps(model: onnx.ModelProto) -> bool:
    """scikit-learn classifiers end in ZipMap, which turns a tensor of scores into maps that the protocol
    can't carry. Makes each such output the tensor itself, and says whether there was any."""
    outputs = {output.name: output for output in model.graph.output}
    nodes = [node for node in model.graph.node if node.op_type == "ZipMap" and node.output[0] in outputs]
    for node in nodes:
        classes = max(len(attribute.ints) + len(attribute.strings) for attribute in node.attribute)
        scores = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, classes])
        outputs[node.output[0]].type.CopyFrom(scores)
        node.CopyFrom(onnx.helper.make_node("Identity", list(node.input), list(node.output), node.name))
    if nodes and not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.add(domain="", version=13)
    return bool(nodes)


def name_locales(model: onnx.ModelProto) -> bool:
    """scikit-learn's text models normalise strings in en_US.UTF-8 unless told otherwise, and most containers
    lack that. C.UTF-8 has the same letter cases. Says whether any node was given it."""
    nodes = [
        node
        for node in all_nodes(model.graph)
        if sys.platform == "linux"
        and node.op_type == "StringNormalizer"
        and all(attribute.name != "locale" for attribute in node.attribute)
    ]
    for node in nodes:
        node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
    return bool(nodes)


def fp32_twins(model: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, str]]:
    """ONNX Runtime returns no BF16 array. Returns what to add to the model so that each such output has an
    FP32 twin, and the twins' names."""
    addition = onnx.ModelProto()
    twins = {
        output.name: f"{output.name}/as_fp32"
        for output in model.graph.output
        if output.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
    }
    for name, twin in twins.items():
        addition.graph.node.append(onnx.helper.make_node("Cast", [name], [twin], to=onnx.TensorProto.FLOAT))
        addition.graph.output.append(onnx.helper.make_tensor_value_info(twin, onnx.TensorProto.FLOAT, None))
    return addition, twins


def pin_shapes(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> None:
    """Fixes these inputs' shapes, and drops their defaults. Any other default becomes a constant."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name in shapes]:
        model.graph.initializer.remove(tensor)
    for value in list(model.graph.input):
        if value.name in shapes and value.type.HasField("tensor_type"):
            element = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shapes[value.name]))
        elif value.name in defaults and model.ir_version >= onnx.IR_VERSION_2019_1_22:
            model.graph.input.remove(value)


def external_files(model: onnx.ModelProto) -> list[str]:
    """Where its external weights are, relative to its own folder."""
    return sorted({entry.value for entry in _locations(model)})


def follow_links(model: onnx.ModelProto, path: Path) -> Path:
    """In a hub's cache, a model and its weights are links into one other folder. ONNX Runtime follows those
    only for a model that it reads itself. Points the weights there, and returns the model's path there."""
    real = path.resolve()
    targets = {name: (path.parent / name).resolve() for name in external_files(model)}
    if not (path.is_symlink() and all(target.parent == real.parent for target in targets.values())):
        return path
    for entry in _locations(model):
        entry.value = targets[entry.value].name
    return real


def external_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    return filter(external_data_helper.uses_external_data, _tensors(message))


def _locations(model: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    entries = (entry for tensor in external_tensors(model) for entry in tensor.external_data)
    return [entry for entry in entries if entry.key == "location"]


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor at any depth: initializers and attributes, in subgraphs and functions too."""
    for description, value in message.ListFields():
        if description.message_type:
            for item in [value] if isinstance(value, Message) else value:
                yield from [item] if isinstance(item, onnx.TensorProto) else _tensors(item)


def weight_bytes(model: onnx.ModelProto) -> int:
    return sum(map(tensor_bytes, model.graph.initializer))


def tensor_bytes(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def describe(model: onnx.ModelProto) -> dict[str, str]:
    operators = Counter(node.op_type for node in model.graph.node)
    subgraphs = [
        f"{node.name or node.op_type}.{attribute.name} ({len(attribute.g.node)} nodes)"
        for node in model.graph.node
        for attribute in node.attribute
        if attribute.HasField("g")
    ]
    details = {
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "opsets": ", ".join(f"{opset.domain or 'ai.onnx'} {opset.version}" for opset in model.opset_import),
        "weights": f"{weight_bytes(model):,} bytes",
        "operators": ", ".join(f"{name} x{count}" for name, count in operators.most_common()),
        "subgraphs": ", ".join(subgraphs),
    }
    return {label: text for label, text in details.items() if text}
