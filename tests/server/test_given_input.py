"""A command's INPUT, as people save it."""

import numpy as np
import pytest

from batchline import SetupError, TensorSpec
from batchline.given_input import read_item, read_request
from batchline_protos.signature import Signature


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(given, datatype):
    return read_request(given, Signature((TensorSpec("x", datatype, [-1]),), ())).inputs["x"]


@pytest.mark.parametrize(
    ("saved", "datatype", "expected"),
    [
        (np.float64([0.1, np.inf]), "FP32", np.float32([0.1, np.inf])),
        (np.int32([7]), "INT64", np.int64([7])),
        (np.float64([7]), "INT32", np.int32([7])),
        (np.uint8([255]), "FP32", np.uint8([255])),
    ],
)
def test_numbers_get_the_inputs_datatype_unless_they_may_be_pixels(saved, datatype, expected):
    np.save("x.npy", saved)
    np.savez("unnamed.npz", saved)
    np.savez("named.npz", x=saved)
    for file in ("x.npy", "unnamed.npz", "named.npz"):
        np.testing.assert_array_equal(read(file, datatype), expected, strict=True)


@pytest.mark.parametrize(
    ("saved", "datatype", "mention"),
    [
        (np.float64([1e300]), "FP32", "x.npy: input 'x'.*1e"),
        (np.float64([1.5]), "INT64", "1.5"),
        (np.float64([np.nan]), "INT64", "got nan"),
        (np.int64([2**40]), "INT32", str(2**40)),
        (np.int64([-1]), "UINT64", "-1"),
        (np.complex64([1]), "FP32", "no complex64"),
        (np.array(["a"], object), "BYTES", r"astype\(str\)"),
    ],
)
def test_a_value_that_would_change_is_refused(saved, datatype, mention):
    np.save("x.npy", saved)
    with pytest.raises(SetupError, match=mention):
        read("x.npy", datatype)


@pytest.mark.parametrize("name", ["review.txt", "My Review.TXT", "review.md"])
def test_a_text_file_stands_for_its_contents(tmp_path, name):
    (tmp_path / name).write_bytes("\ufeffh\u00e9\r\nthere\r\n\r\n".encode())
    assert read_item(name, "text") == "h\u00e9\nthere".encode()


def test_any_other_file_reaches_a_bytes_input_unchanged(tmp_path):
    (tmp_path / "cat.jpg").write_bytes(b"\xff\xd8\r\n")
    assert read("cat.jpg", "BYTES").tolist() == [b"\xff\xd8\r\n"]


def test_a_missing_text_file_is_not_taken_for_a_text():
    with pytest.raises(FileNotFoundError):
        read_item("reveiw.txt", "text")
    for text in ("please see notes.txt", "a long text. " * 999):
        assert read_item(text, "text") == text.encode()
