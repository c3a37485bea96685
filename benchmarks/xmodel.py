"""Times an xmodel on one thread, on the integer and float paths: `python -m benchmarks.xmodel FILE`."""

import time
from pathlib import Path
from statistics import median

import numpy as np
import typer

import batchline
from batchline_protos.datatypes import DTYPES
from batchline_workers.onnx.session import Session
from batchline_workers.xmodel.lowering import arithmetic, lower, repaired
from batchline_workers.xmodel.reader import read_xmodel


def main(path: Path, rounds: int = 100) -> None:
    started = time.perf_counter()
    batchline.load(path).close()
    print(f"load, with imports: {time.perf_counter() - started:.2f} s; {arithmetic()}")

    graph = repaired(read_xmodel(path))
    ops = [op for op in graph.ops if op not in graph.inputs]
    rng = np.random.default_rng(0)
    inputs = {
        op.output.name: rng.integers(-128, 128, op.output.shape).astype(DTYPES[str(op.output.datatype)])
        for op in graph.inputs
    }
    outputs = [op.output.name for op in graph.outputs]
    sessions = [
        Session(path, lower(graph, ops, integer=on).SerializeToString(), 1, {}) for on in (True, False)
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
