import math

import pytest

from batchline_workers.xmodel.accounting import compiled_placement
from batchline_workers.xmodel.reader import read_xmodel
from tests.workers.xmodel.networks import SHARED, copying, needs_shared_files, two_of_everything


def test_the_share_is_of_arithmetic(tmp_path):
    placement = compiled_placement(copying().read(tmp_path))
    assert (placement.offload, placement.nodes, placement.error) == (144 / (144 + 24), 2, None)
    assert ([each.op for each in placement.cpu_nodes], placement.advice) == (["fix2float"], "")


def test_ops_on_the_cpu_have_reasons(tmp_path):
    model = two_of_everything()
    model.op("tanh", model.nodes[-1], partition_msg="DPU does not\nsupport it")
    placement = compiled_placement(model.read(tmp_path))
    by_op = {each.op: (each.reason, each.inferred) for each in placement.cpu_nodes}
    assert by_op["Gain"] == ("Gain is a custom operator, which no DPU has", True)
    assert "float32" in by_op["softmax"][0]
    assert by_op["tanh"] == ("DPU does not support it", False)
    assert placement.partitions == 2
    assert placement.offload > 0.5


@needs_shared_files
@pytest.mark.parametrize("name", ["mnist_pynq_zdx8g", "pointpillars_zdx8g", "yolox_nano_b4096"])
def test_the_estimate_is_near_the_compilers_own(name):
    graph = read_xmodel(SHARED / "xmodels" / f"{name}.xmodel")
    placement = compiled_placement(graph)
    conversion = next(each for each in placement.cpu_nodes if each.op == "fix2float")
    elements = next(op.output.shape for op in graph.ops if op.name == conversion.node)
    on_dpu = placement.offload * math.prod(elements) / conversion.share
    assert on_dpu == pytest.approx(sum(each.attributes["workload"] for each in graph.dpu_subgraphs), rel=0.02)
    assert placement.offload > 0.98
