"""A damaged bundle or cache entry is refused in one line, even if its checksum has been made to match."""

import hashlib
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import batchline
from batchline.models.bundle import Bundle, stored_name, write_bundle
from batchline.options import ModelOptions
from batchline_protos.errors import SetupError
from batchline_protos.placement import Placement
from batchline_workers.archive import write_archive
from batchline_workers.onnx.accelerated import cache
from tests import graphs
from tests.memory import capped_growth
from tests.workers.xmodel.mutations import damaged

MANIFEST = "batchline-bundle.json"
OPTIONS = {"device": "cpu", "file": "echo.onnx", "worker": "onnx"}
quick_or_full = pytest.mark.parametrize("examples", [100, pytest.param(1000, marks=pytest.mark.full)])


@pytest.fixture
def bundle(tmp_path):
    path = tmp_path / "model.batchline"
    write_bundle(path, {"echo.onnx": graphs.save(tmp_path, graphs.ECHO)}, [], OPTIONS, Placement())
    return path


def resealed(content):
    return content[:-64] + hashlib.sha256(content[:-64]).hexdigest().encode()


def fuzz(examples, strategy, attempt):
    @settings(max_examples=examples, suppress_health_check=list(HealthCheck))
    @given(strategy)
    def check(example):
        try:
            attempt(example)
        except SetupError as refusal:
            refusals.append(str(refusal))
            assert refusals[-1].isprintable()

    refusals = []
    with capped_growth():
        check()
    return refusals


@quick_or_full
def test_changed_bytes_of_a_bundle(bundle, examples):
    def unpack(content):
        bundle.write_bytes(resealed(content))
        stored_name(bundle)
        Bundle(bundle).close()

    assert 0 < len(fuzz(examples, damaged(bundle.read_bytes()), unpack)) < examples


@quick_or_full
def test_changed_bytes_of_a_cache_entry(tmp_path, examples):
    def fetch(content):
        entry.write_bytes(resealed(content))
        found.add(cache.fetch(tmp_path, "key", tmp_path / "unpacked") is not None)

    (tmp_path / "files").mkdir()
    (tmp_path / "files/program").write_bytes(b"program")
    cache.store(tmp_path, cache.Record("key", Placement(), {}), tmp_path / "files")
    entry, found = tmp_path / "key.compiled", set()
    assert not fuzz(examples, damaged(entry.read_bytes()), fetch)
    assert found == {False, True}


@quick_or_full
def test_changed_options_of_a_bundle(bundle, tmp_path, examples):
    def load(changes):
        write_bundle(bundle, {"echo.onnx": tmp_path / "echo.onnx"}, [], OPTIONS | changes, Placement())
        batchline.load(bundle).close()

    values = st.sampled_from([None, True, -1, 2, 0.5, "", "a\nb", "\0", "..", [], [{}], {"a": 1}, {"a": "b"}])
    names = st.sampled_from([*ModelOptions.__struct_fields__, "a\nb"])
    assert fuzz(examples // 2, st.dictionaries(names, values, min_size=1, max_size=2), load)


@pytest.mark.parametrize(
    "members",
    [{MANIFEST: b'{"format": 1, "x": ' + b"[" * 100_000}, {"a": b"", "a/b": b""}, {"a" * 300: b""}],
    ids=["nested", "a file as a folder", "a long name"],
)
def test_members_that_cannot_be_unpacked(bundle, members):
    with zipfile.ZipFile(bundle) as sound:
        write_archive(bundle, {name: sound.read(name) for name in sound.namelist()} | members)
    with pytest.raises(SetupError, match="can't be used"):
        batchline.load(bundle)


@pytest.mark.parametrize("option", ["file", "sample"])
def test_a_bundle_cannot_name_a_file_outside_itself(bundle, tmp_path, option):
    model = tmp_path / "echo.onnx"
    write_bundle(bundle, {model.name: model}, [], OPTIONS | {option: str(model)}, Placement())
    with pytest.raises(SetupError, match="which it doesn't hold"):
        batchline.load(bundle)


def test_members_that_share_their_bytes(bundle):
    """Each would be written out, so that a small file could fill a disk."""
    with zipfile.ZipFile(bundle, "a") as archive:
        archive.writestr("large", bytes(10_000))
        archive.filelist += archive.filelist[-1:] * 100
    bundle.write_bytes(resealed(bundle.read_bytes()))
    with pytest.raises(SetupError, match="larger than the whole file"):
        Bundle(bundle)
