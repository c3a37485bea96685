"""Accounts for real runs: on a device, or on the CPU with its providers' names changed."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from batchline_workers.devices.device import Device
from batchline_workers.devices.providers import find_provider
from batchline_workers.onnx.accounting import Witness, name_nodes
from batchline_workers.onnx.session import CPU_PROVIDER, open_on_cpu, session_settings
from tests.graphs import parse


def model_of(text, **weights):
    """Each keyword is a weight's shape."""
    model = parse(text)
    rng = np.random.default_rng(0)
    for name, shape in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.random(shape, np.float32), name))
    return model


def listed(placement):
    return [each.node for each in placement.cpu_nodes]


def reasons(placement):
    return {each.node: each.reason for each in placement.cpu_nodes}


def on_device(name, model, options=None):
    """Loads a driver, so it belongs in a process of its own."""
    device = Device(find_provider(name), name, options or {})
    with tempfile.TemporaryDirectory() as scratch:
        witness = Witness(device, Path(scratch))
        session, shapes, kernels = _profiled(model, witness, Path(scratch), device.open)
        return witness.account(model, shapes, session, kernels)


class Pretence:
    """A run on the CPU, told as if a provider had taken every operator but those that it `refuses`.
    The names and fusions are the runtime's own. Change `assigned` and `kernels` to tell another story."""

    def __init__(self, model, folder, refuses=(), provider="CUDAExecutionProvider", options=None):
        described = replace(find_provider(provider), static_shapes=False)
        self.witness = Witness(SimpleNamespace(provider=described, options=options or {}), folder)
        self._model, self._folder = model, folder
        session, self._shapes, self.kernels = _profiled(model, self.witness, folder, self._open)
        nodes = [node for part in session.get_provider_graph_assignment_info() for node in part.get_nodes()]
        self.assigned = [
            (n.name, n.op_type, CPU_PROVIDER if n.op_type in refuses else provider) for n in nodes
        ]
        for kernel in self.kernels:
            is_refused = kernel["args"]["op_name"].removeprefix("Fused") in refuses
            kernel["args"]["provider"] = CPU_PROVIDER if is_refused else provider

    def account(self):
        session = object() if self.assigned is None else self
        return self.witness.account(self._model, self._shapes, session, self.kernels)

    def get_provider_graph_assignment_info(self):
        return [
            SimpleNamespace(ep_name=provider, get_nodes=[SimpleNamespace(name=name, op_type=op)].copy)
            for name, op, provider in self.assigned
        ]

    def _open(self, model, settings, provider_options):
        self.provider_options = provider_options
        return open_on_cpu(model, settings)


def kernel(name, op, provider):
    return {"name": f"{name}_kernel_time", "args": {"op_name": op, "provider": provider}}


def _profiled(model, witness, folder, open_session):
    """Every input is ones, and a free dimension is 2."""
    name_nodes(model)
    settings = session_settings(folder / "model.onnx", threads=1)
    settings.enable_profiling, settings.profile_file_prefix = True, str(folder / "profile")
    with witness.watching(settings) as provider_options:
        session = open_session(model.SerializeToString(), settings, provider_options)
    weights = {each.name for each in model.graph.initializer}
    types = {each.name: each.type.tensor_type for each in model.graph.input if each.name not in weights}
    inputs = {
        name: np.ones(
            [dim.dim_value or 2 for dim in each.shape.dim],
            onnx.helper.tensor_dtype_to_np_dtype(each.elem_type),
        )
        for name, each in types.items()
    }
    session.run(None, inputs)
    events = json.loads(Path(session.end_profiling()).read_bytes())
    kernels = [event for event in events if event["cat"] == "Node" and "provider" in event["args"]]
    return session, {name: tensor.shape for name, tensor in inputs.items()}, kernels
