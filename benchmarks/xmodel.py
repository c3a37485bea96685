"""Times an xmodel on one thread, on the integer and float paths: `python -m benchmarks.xmodel FILE`."""

import time
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import typer

import batchline
from batchline_protos.datatypes import DTYPES, Tensors
from batchline_workers.onnx.session import Session, open_on_cpu, session_settings
from batchline_workers.xmodel.graph import Graph
from batchline_workers.xmodel.lowering import arithmetic, lower, repaired
from batchline_workers.xmodel.reader import read_xmodel


def lowered(graph: Graph, *, integer: bool = True) -> onnx.ModelProto:
    return lower(graph, [op for op in graph.ops if op not in graph.inputs], integer=integer)


def random_inputs(graph: Graph, random: np.random.Generator) -> Tensors:
    return {
        op.output.name: random.integers(-128, 128, op.output.shape).astype(DTYPES[str(op.output.datatype)])
        for op in graph.inputs
    }


def main(path: Path, rounds: int = 100) -> None:
    started = time.perf_counter()
    batchline.load(path).close()
    print(f"load, with imports: {time.perf_counter() - started:.2f} s; {arithmetic()}")

    graph = repaired(read_xmodel(path))
    inputs = random_inputs(graph, np.random.default_rng(0))
    outputs = [op.output.name for op in graph.outputs]
    sessions = [
        Session(open_on_cpu(lowered(graph, integer=on).SerializeToString(), session_settings(None, 1)), {})
        for on in (True, False)
    ]

    def milliseconds(session: Session) -> float:
        started = time.perf_counter()
        session.run(inputs, outputs)
        return (time.perf_counter() - started) * 1000

    turns = [[milliseconds(session) for session in sessions] for _ in range(rounds)]
    integer, floating = map(median, zip(*turns, strict=True))
    print(f"integer {integer:.1f} ms, float {floating:.1f} ms, ratio {integer / floating:.2f}")


if __name__ == "__main__":
    typer.run(main)
