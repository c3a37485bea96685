"""Tensors in NumPy's files. Nothing is ever pickled or unpickled."""

import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from batchline_protos.datatypes import DTYPES, Array, Tensors, as_tensor
from batchline_protos.errors import SetupError
from batchline_protos.signature import Signature, TensorSpec

# NumPy's format has no BF16, and stores such an array as opaque pairs of bytes.
_SAVED_BF16 = np.dtype("V2")
_SUFFIXES = (".npz", ".npy")


def is_item(given: str, signature: Signature) -> bool:
    """Whether it is a picture or a text, which has to be turned into the model's tensors."""
    takes_bytes = any(spec.datatype == "BYTES" for spec in signature.inputs)
    return not (takes_bytes or given.lower().endswith(_SUFFIXES))


def read_item(given: str, takes: str) -> Tensors:
    """`given` is the path of a picture, or the text itself."""
    return {takes: np.array([Path(given).read_bytes() if takes == "image" else os.fsencode(given)], object)}


def read_inputs(given: str, signature: Signature) -> Tensors:
    """`given` is the path of an .npz or .npy file, or else a text."""
    if not given.lower().endswith(_SUFFIXES):
        spec = _only_input(signature)
        if spec.datatype != "BYTES":
            raise SetupError(
                f"{given!r} is not an .npz or .npy file, and input {spec.name!r} does not take text"
            )
        return {spec.name: np.array(os.fsencode(given), dtype=object).reshape([1] * len(spec.wire_shape))}
    return read_arrays(given, signature)


def read_arrays(path: str, signature: Signature | None = None) -> Tensors:
    """An .npy file has no name for its array, and so needs the signature."""
    try:
        with Path(path).open("rb") as file:
            saved = np.load(file)
            if not isinstance(saved, np.ndarray):
                arrays = dict(saved)
            elif signature:
                arrays = {_only_input(signature).name: saved}
            else:
                raise SetupError(f"{path} names no input; save it with np.savez, keyed by input name")
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        problem = "it is not one, or it holds Python objects" if "pickle" in str(error) else error
        raise SetupError(f"{path} can't be read as a NumPy file: {problem}") from None
    return {
        name: array.view(DTYPES["BF16"]) if array.dtype == _SAVED_BF16 else as_tensor(array)
        for name, array in arrays.items()
    }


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


def _only_input(signature: Signature) -> TensorSpec:
    required = signature.required_inputs
    if len(required) != 1:
        raise SetupError(f"give an .npz file with the model's inputs: {[spec.name for spec in required]}")
    return required[0]
