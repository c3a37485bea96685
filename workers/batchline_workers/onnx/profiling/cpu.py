"""The twin on the CPU, in this process."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import onnx
import onnxruntime

from batchline_protos.messages import Batch
from batchline_protos.profile import Layer, Profile
from batchline_workers.onnx import graph
from batchline_workers.onnx.accelerated.program import adapt
from batchline_workers.onnx.profiling.kernels import profiling_settings, second_run
from batchline_workers.onnx.profiling.names import NodeNames
from batchline_workers.onnx.session import Session, open_on_cpu
from batchline_workers.profiling import FileStamps


def profile_file(path: Path, files: FileStamps, batch: Batch) -> Profile:
    files.require_unchanged()
    model = graph.read_model(path)
    twins = adapt(model)
    layers = layers_on_cpu(model, twins, graph.follow_links(model, path), batch)
    files.require_unchanged()
    return Profile(tuple(layers))


def layers_on_cpu(
    model: onnx.ModelProto, bf16_twins: Mapping[str, str], path: Path, batch: Batch, *, fused: bool = True
) -> list[Layer]:
    """Renames the model's nodes. Unless `fused`, they stay as a provider would be offered them."""
    names = NodeNames(model)
    with tempfile.TemporaryDirectory(prefix="batchline-", ignore_cleanup_errors=True) as folder:
        settings = profiling_settings(path, batch.threads, Path(folder))
        if not fused:
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        # Only the graph that really runs shows a fused kernel's result, and weights that were repacked.
        settings.optimized_model_filepath = str(saved := Path(folder, "optimized.onnx"))
        settings.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights"
        )
        kernels, _ = second_run(Session(open_on_cpu(model.SerializeToString(), settings), bf16_twins), batch)
        optimized = graph.read_model(saved).graph
    nodes = {node.name: node for node in optimized.node}
    weights = {each.name: graph.tensor_bytes(each) for each in optimized.initializer}
    layers = []
    for kernel in kernels:
        node = nodes.get(kernel.name, onnx.NodeProto())
        constant = sum(weights.get(name, 0) for name in node.input if name not in batch.inputs)
        read = kernel.activation_bytes + max(constant, kernel.weight_bytes)
        name = names.own(kernel.name, kernel.op, node.output)
        layers.append(Layer(name, kernel.op, "cpu", kernel.time_us, read, kernel.output_bytes))
    return layers
