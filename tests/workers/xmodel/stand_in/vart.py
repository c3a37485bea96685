"""Stands in for AMD's `vart` module and a DPU with a batch of 3, aborting where those do.

It computes with the CPU lowering, so it tests what lies around the DPU and not the DPU's arithmetic.
STAND_IN_FAULT makes it misbehave, and STAND_IN_JOURNAL names a file in which it notes what it is asked.
"""

import os
import sys
import threading
from dataclasses import dataclass

import numpy as np
import onnxruntime
from xir import abort

from batchline_workers.xmodel.lowering import lower

BATCH = 3
FINGERPRINT = 0x101000056010407
FAULT = os.environ.get("STAND_IN_FAULT")
POISON = [-13, -13, -13, -13]


@dataclass
class Tensor:
    name: str
    dims: list
    dtype: str = "xint8"


def note(event):
    with open(os.environ.get("STAND_IN_JOURNAL", os.devnull), "a") as journal:  # noqa: PTH123
        print(event, file=journal)


class Runner:
    @staticmethod
    def create_runner(subgraph, mode=""):
        if mode != "run" or FAULT == "no dpu":
            abort("cannot open /dev/dpu")
        note("runner")
        return Runner(subgraph.graph, subgraph.stored)

    def __init__(self, graph, subgraph):
        self._fingerprint = subgraph.fingerprint
        self._inputs, self._outputs = (
            sorted(
                (Tensor(op.output.name, [BATCH, *op.output.shape[1:]]) for op in side),
                key=lambda each: each.name,
            )
            for side in graph.boundary(subgraph.ops)
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(lower(graph, subgraph.ops).SerializeToString(), options)
        self._busy = threading.Lock()

    def get_input_tensors(self):
        return list(self._inputs)

    def get_output_tensors(self):
        return list(self._outputs)

    def execute_async(self, inputs, outputs):
        if not self._busy.acquire(blocking=False):
            abort("a runner was entered twice")
        if self._fingerprint != FINGERPRINT:
            print(
                f"model_fingerprint {self._fingerprint:#x} dpu_fingerprint {FINGERPRINT:#x}", file=sys.stderr
            )
            abort("fingerprint check failure.")
        for array, tensor in zip([*inputs, *outputs], [*self._inputs, *self._outputs], strict=True):
            if not array.flags.writeable:
                raise ValueError("buffer source array is read-only")
            # The real one takes an array of the wrong size or strides without a word, and reads past it.
            if array.dtype != np.int8 or list(array.shape) != tensor.dims or not array.flags.c_contiguous:
                abort(f"unsupported array for {tensor.name}")
        if POISON in inputs[0].reshape(BATCH, -1)[:, :4].tolist():
            abort("dpu timeout!")
        note(f"buffer {os.getpid()} {inputs[0].ctypes.data}")
        for row in range(BATCH):
            taken = slice(1) if FAULT == "first row only" else slice(row, row + 1)
            feed = {tensor.name: array[taken] for tensor, array in zip(self._inputs, inputs, strict=True)}
            results = self._session.run([tensor.name for tensor in self._outputs], feed)
            for array, result in zip(outputs, results, strict=True):
                array[row] = result[0]
        return 1, 0

    def wait(self, job):
        assert job == (1, 0)
        self._busy.release()
        return 0
