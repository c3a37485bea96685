"""The CPU's own table stands in for a device's."""

import pytest
from onnxruntime.capi import _pybind_state

from batchline_workers.onnx.session import CPU_PROVIDER
from tests.workers.accounting.runs import Pretence, model_of, reasons


@pytest.mark.parametrize(
    ("keeps", "reason"),
    [
        (lambda each: each.op_name != "Abs", "this device has no kernel for Abs"),
        (
            lambda each: each.version_range[0] < 13,
            "opset 21; this device has no kernel for that version of Abs",
        ),
        (
            lambda each: each.type_constraints.get("T") == ["tensor(float)"],
            "float64; this device takes Abs in float32",
        ),
        (lambda each: True, "this device has a kernel for Abs, but the runtime chose the CPU"),
        (lambda each: False, "the device gave no reason; its inputs are float64 [3]"),
    ],
)
def test_the_table_tells_operator_from_opset_from_datatype(tmp_path, monkeypatch, keeps, reason):
    table = [each for each in _pybind_state.get_all_opkernel_def() if each.provider == CPU_PROVIDER]
    monkeypatch.setattr(_pybind_state, "get_registered_ep_kernel_defs", lambda _: filter(keeps, table))
    model = model_of("g (double[3] x) => (double[3] y) { a = Neg(x) [left] y = Abs(a) }")
    assert reasons(Pretence(model, tmp_path, ("Abs",)).account())["left"].startswith(reason)
