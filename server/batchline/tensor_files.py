"""Tensors in NumPy's files. Nothing is ever pickled or unpickled."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from batchline_protos.codecs.elements import narrowed
from batchline_protos.datatypes import DATATYPES, DTYPES, Array, Tensors, as_tensor
from batchline_protos.errors import InvalidInputError, SetupError
from batchline_protos.signature import Signature, TensorSpec

# NumPy's format has no BF16, and stores such an array as opaque pairs of bytes.
_SAVED_BF16 = np.dtype("V2")
_UNNAMED = "arr_0"
"""What `np.savez` calls an array that it is given no name for."""


def read_arrays(path: str, signature: Signature | None = None) -> Tensors:
    """With a signature, a lone array needs no name, and numbers get their input's datatype."""
    arrays = _saved_arrays(path)
    if signature is None:
        if _UNNAMED in arrays:
            raise SetupError(f"{path} names no input; save it with np.savez, keyed by input name")
        return arrays
    specs = signature.inputs_by_name
    if list(arrays) == [_UNNAMED]:
        arrays = {only_input(signature).name: arrays[_UNNAMED]}
    for name, array in arrays.items():
        try:
            arrays[name] = _converted(array, specs[name]) if name in specs else array
        except InvalidInputError as error:
            raise SetupError(f"{path}: input {name!r}: {error}") from None
        if arrays[name].dtype not in DATATYPES:
            raise SetupError(f"{path}: the protocol has no {array.dtype}; convert {name!r} and save it")
    return arrays


def _saved_arrays(path: str) -> Tensors:
    try:
        with Path(path).open("rb") as file:
            saved = np.load(file)
            arrays = {_UNNAMED: saved} if isinstance(saved, np.ndarray) else dict(saved)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        problem = "it is of another format" if "pickle" in str(error) else str(error)
        if "Object arrays" in str(error):
            problem = "it holds Python objects; save strings with .astype(str)"
        raise SetupError(f"{path} can't be read as a NumPy file: {problem}") from None
    return {
        name: array.view(DTYPES["BF16"]) if array.dtype == _SAVED_BF16 else as_tensor(array)
        for name, array in arrays.items()
    }


@np.errstate(invalid="ignore")
def _converted(array: Array, spec: TensorSpec) -> Array:
    """NumPy saves 64 bits unless told otherwise. As in JSON, a float may round and nothing else may change.
    Integers are not taken for floats: they may be pixels that were never scaled."""
    kinds = "f" if spec.dtype.kind == "f" else "iuf" if spec.dtype.kind in "iu" else ""
    return (
        narrowed(array, spec.dtype) if array.dtype.kind in kinds and not spec.allows(array.dtype) else array
    )


def write_outputs(path: Path, outputs: Tensors) -> None:
    # np.savez takes names as keyword arguments, and so can't save an output that is called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, tensor in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _without_objects(name, tensor), allow_pickle=False)


def _without_objects(name: str, tensor: Array) -> Array:
    if not tensor.dtype.hasobject:
        return tensor
    if any(item.endswith(b"\0") for item in tensor.flat):
        raise SetupError(f"output {name!r} has strings that end in a zero byte, which .npz drops; use --json")
    return tensor.astype(np.bytes_)


def only_input(signature: Signature) -> TensorSpec:
    required = signature.required_inputs
    if len(required) != 1:
        raise SetupError(f"give an .npz file with the model's inputs: {[spec.name for spec in required]}")
    return required[0]
