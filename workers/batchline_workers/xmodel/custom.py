"""Operators whose arithmetic is not in the file, and which the user defines in Python."""

import importlib.util
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np

from batchline_protos.datatypes import DTYPES, Array, Tensors
from batchline_protos.errors import ModelError, SetupError
from batchline_workers.xmodel.graph import Graph, Op
from batchline_workers.xmodel.lowering import is_built_in, static_value

Function = Callable[..., object]


def custom_stages(
    graph: Graph, ops: Sequence[Op], definitions: Mapping[str, str], folder: Path, *, free_batch: bool
) -> list["CustomStage"]:
    """One stage for each of `ops` that is not built in, or that the user has chosen to define."""
    custom = [op for op in ops if op.type in definitions or not is_built_in(op)]
    types = sorted({op.type for op in custom})
    for name in types:
        if name not in definitions:
            raise SetupError(
                f"its operator {name!r} is not built in; serve the model's folder, with a model.toml "
                f'that defines it under [operators], as {name} = "custom.py:function"'
            )
    modules: dict[Path, ModuleType] = {}
    functions = {name: _function(name, definitions[name], folder, modules) for name in types}
    # Users' functions need not be thread-safe.
    lock = threading.Lock()
    return [CustomStage(graph, op, functions[op.type], lock, free_batch=free_batch) for op in custom]


class CustomStage:
    """The function is called once for each row, with the file's own shapes, so it can't mix callers' rows."""

    def __init__(
        self, graph: Graph, op: Op, function: Function, lock: threading.Lock, *, free_batch: bool
    ) -> None:
        self.ops: Sequence[Op] = (op,)
        self._op = op
        self._lock = lock
        self._free_batch = free_batch
        self._constants = {each: static_value(graph, each) for each in op.operands if each in graph.static}
        self._function = function
        if _takes_attributes(function):
            self._function = partial(function, attributes=dict(op.attributes))
        if op.output.datatype is None:
            raise SetupError(f"operator {op.type!r} gives a tensor that is neither INT8, FP32 nor INT32")
        self._dtype = DTYPES[op.output.datatype]

    def run(self, values: Tensors, threads: int) -> Tensors:
        if not self._free_batch:
            return {self._op.output.name: self._call(values, slice(None))}
        rows = len(
            next(values[each.output.name] for each in self._op.operands if each not in self._constants)
        )
        result = np.empty((rows, *self._op.output.shape[1:]), self._dtype)
        for row in range(rows):
            result[row] = self._call(values, slice(row, row + 1))[0]
        return {self._op.output.name: result}

    def _call(self, values: Tensors, rows: slice) -> Array:
        op = self._op
        arrays = [
            (self._constants[each] if each in self._constants else values[each.output.name][rows]).copy()
            for each in op.operands
        ]
        with self._lock:
            result = np.asarray(self._function(*arrays))
            if result.shape != op.output.shape or not np.can_cast(result.dtype, self._dtype, "same_kind"):
                raise ModelError(
                    f"operator {op.type!r} must return {self._dtype} {list(op.output.shape)}, "
                    f"but returned {result.dtype} {list(result.shape)}"
                )
            if self._dtype.kind == "i":
                result = result.clip(np.iinfo(self._dtype).min, np.iinfo(self._dtype).max)
            return result.astype(self._dtype)


def _function(operator: str, definition: str, folder: Path, modules: dict[Path, ModuleType]) -> Function:
    file, _, name = definition.strip().rpartition(":")
    path = folder / file
    spec = importlib.util.spec_from_file_location(f"batchline_operators_{abs(hash(path.absolute()))}", path)
    if not (spec and spec.loader and path.is_file()):
        raise SetupError(
            f'operator {operator!r}: expected "file.py:function" for a file in {folder}, got {definition!r}'
        )
    if path not in modules:
        modules[path] = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            with _importing_from(path.absolute().parent):
                spec.loader.exec_module(modules[path])
        except Exception as error:
            raise SetupError(f"{path} can't be imported: {type(error).__name__}: {error}") from None
    function: Function | None = getattr(modules[path], name, None)
    if not callable(function):
        raise SetupError(f"operator {operator!r}: {path} has no function {name!r}")
    return function


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Files beside the module can be imported, and are then forgotten: another model may use their names."""
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            top = folder / name.partition(".")[0]
            if top.is_dir() or top.with_suffix(".py").is_file():
                del sys.modules[name]


def _takes_attributes(function: Function) -> bool:
    try:
        return "attributes" in inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False
