"""The INPUT of `run`, `profile` and `bench`: a file of tensors, a request, a picture or a text."""

import os
from pathlib import Path

import numpy as np

from batchline.repository.files import read_text
from batchline.tensor_files import only_input, read_arrays
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.errors import InvalidInputError, SetupError
from batchline_protos.messages import Request
from batchline_protos.signature import Signature

_ARRAYS = (".npz", ".npy")
_REQUEST = ".json"
_TEXT = ".txt"


def is_item(given: str) -> bool:
    """Whether it is a picture or a text, and not tensors."""
    return not given.lower().endswith((*_ARRAYS, _REQUEST))


def read_item(given: str, takes: str) -> bytes:
    """A text may be given as it is. Whatever names a file stands for that file's contents."""
    if takes == "image":
        return Path(given).read_bytes()
    is_file = "." in given and os.path.isfile(given)  # noqa: PTH113 - Path raises for a long text.
    is_text_file = given.lower().endswith(_TEXT) and (is_file or " " not in given)
    if is_text_file or (is_file and takes != "bytes"):
        return read_text(Path(given)).rstrip("\n").encode()
    return Path(given).read_bytes() if is_file else os.fsencode(given)


def read_request(given: str, signature: Signature) -> Request:
    """For the model's own inputs, of which only a lone BYTES one takes an item."""
    if given.lower().endswith(_ARRAYS):
        return Request(read_arrays(given, signature))
    if given.lower().endswith(_REQUEST):
        try:
            return decode_request(signature, None, Path(given).read_bytes())[0]
        except InvalidInputError as error:
            raise SetupError(f"{given}: {error}") from None
    spec = only_input(signature)
    if spec.datatype != "BYTES":
        raise SetupError(
            f"input {spec.name!r} is {spec.datatype} {spec.shape_text} and does not take text; "
            f"give an .npy or .npz file, or a .json request, in place of {given!r}"
        )
    item = np.array(read_item(given, "bytes"), object)
    return Request({spec.name: item.reshape([1] * len(spec.wire_shape))})
