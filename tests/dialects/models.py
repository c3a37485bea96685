"""A repository with a model for each thing that the dialects do."""

from tests import graphs
from tests.repository.folders import ECHO, onnx, write
from tests.workers.xmodel.networks import copying

SCORES = onnx("scores (float[rows, 4] x) => (float[rows, 4] y) { y = Identity(x) }")
MIXED = """mixed (float[rows, 2] a, int32[rows, 2] b) => (float[rows, 2] y) {
    cast = Cast<to = 1>(b)
    y = Sub(a, cast)
}"""
LABELLED = """backend: "onnxruntime" max_batch_size: {}
input {{ name: "x" data_type: TYPE_FP32 dims: {dims} }}
output {{ name: "y" data_type: TYPE_FP32 dims: {dims} label_filename: "labels.txt" }}
"""
LABELS = "cat\r\ndog\r\nfox\r\n"


def repository(folder):
    identities = {"text": "BYTES", "integers": "INT8"}
    return write(
        folder,
        {
            "echo/1/model.onnx": ECHO,
            "pair/1/model.onnx": onnx(graphs.PAIR),
            "mixed/1/model.onnx": onnx(MIXED),
            "sum0/1/model.onnx": onnx(graphs.SUM0),
            "pets/1/model.onnx": SCORES,
            "pets/labels.txt": LABELS,
            "batched/1/model.onnx": SCORES,
            "batched/config.pbtxt": LABELLED.format(8, dims=[4]),
            "batched/labels.txt": LABELS,
            "whole/1/model.onnx": SCORES,
            "whole/config.pbtxt": LABELLED.format(0, dims=[-1, 4]),
            "whole/labels.txt": LABELS,
            "amd/1/net.xmodel": copying().serialize(),
            "amd/config.toml": 'name = "amd"\nplatform = "vitis_xmodel"\n',
            "amd_text/1/net.onnx": graphs.identity("BYTES").SerializeToString(),
            "amd_text/2/net.onnx": graphs.identity("BYTES").SerializeToString(),
            "amd_text/config.toml": 'name = "amd_text"\nplatform = "onnx_onnxv1"\n',
        }
        | {
            f"{name}/1/model.onnx": graphs.identity(each).SerializeToString()
            for name, each in identities.items()
        },
    )
