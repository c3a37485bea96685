"""The compile cache, and bundles."""

import errno
import json
import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import batchline
from batchline.models.compiling import compile_bundle
from batchline.repository.layout import find_model
from batchline_protos.placement import Placement
from batchline_workers.archive import write_archive
from batchline_workers.onnx.accelerated import cache
from tests import graphs, servers
from tests.workers.accelerated.networks import assert_near, dense
from tests.workers.xmodel.networks import filled, folder_with, two_of_everything

INPUTS = {"x": np.array([[1, -2, 3, 0.5]], np.float32)}


def origin(path, model, **options):
    """Where the device's program came from. Checks that it answers as `model` does."""
    with batchline.load(
        path, **{"device": "qnn", "cache_dir": str(path.parent / "cache")} | options
    ) as loaded:
        assert_near(loaded.infer(INPUTS)["y"], model, INPUTS)
        return loaded.placement.origin


def save_apart(model, path):
    path.with_name("weights").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)


def test_the_cache_serves_only_the_same_model_with_the_same_options(tmp_path):
    path = tmp_path / "dense.onnx"
    save_apart(dense(), path)
    assert [origin(path, dense()), origin(path, dense())] == ["compiled", "cache"]
    assert origin(path, dense(), provider_options={"htp_arch": 75}) == "compiled"
    save_apart(dense(seed=1), path)
    assert origin(path, dense(seed=1)) == "compiled"


def test_a_new_runtime_does_not_use_the_cache(tmp_path):
    path, site = graphs.save(tmp_path, dense()), tmp_path / "site"
    assert origin(path, dense()) == "compiled"
    site.mkdir()
    (site / "sitecustomize.py").write_text("import onnxruntime\nonnxruntime.__version__ = '9.9'")
    flags = ("--device", "qnn", "--cache-dir", tmp_path / "cache")
    assert servers.batchline("serve", "--check", path, *flags, PYTHONPATH=str(site)).returncode == 0
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_a_cache_that_is_shared_damaged_or_unwritable_costs_only_time(tmp_path, caplog):
    path = graphs.save(tmp_path, dense())
    with ThreadPoolExecutor(2) as both:
        assert "compiled" in both.map(origin, [path] * 2, [dense()] * 2)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert origin(path, dense()) == "compiled"
    assert origin(path, dense(), cache_dir=str(path / "below a file")) == "compiled"
    assert "damaged" in caplog.text
    assert "--cache-dir" in caplog.text


def test_the_cache_drops_what_was_used_least_recently(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 25_000)
    (program := tmp_path / "program").mkdir()
    (program / "file").write_bytes(bytes(10_000))
    for key in "abc":
        cache.store(tmp_path, cache.Record(key, Placement(), {}), program)
        os.utime(tmp_path / f"{key}.compiled", (ord(key), ord(key)))
    assert [bool(cache.fetch(tmp_path, key, program)) for key in "abc"] == [False, True, True]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    source, path = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("bundles") / "any.name"
    save_apart(dense(), source / "model.onnx")
    result = servers.batchline(
        "compile", source, "--device", "qnn", "--max-batch-size", 4, "--output", path, "--json"
    )
    assert [rung["inputs"] for rung in json.loads(result.stdout)["placement"]["shapes"]] == [
        {"x": [1, 4]},
        {"x": [4, 4]},
    ]
    shutil.rmtree(source)
    return path


def test_a_bundle_restores_its_device_and_options_and_compiles_nothing(bundle, serve, tmp_path):
    server = serve(bundle, "--max-queue", 7)

    def origins():
        reply = server.infer("any", servers.tensor(INPUTS["x"].repeat(4, axis=0).tolist()))
        assert reply.json["parameters"]["device"] == "qnn"
        assert_near(np.array([reply.data[-4:]]), dense(), INPUTS)
        return [rung["origin"] for rung in server.call("/v2/models/any/placement").json["shapes"]]

    servers.wait_until(lambda: origins() == ["bundle", "bundle"])
    assert server.call("/v2/models/any/config").json["max_batch_size"] == 4
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"provider_options": {"htp_arch": "75"}}])
def test_what_was_compiled_in_cannot_be_overridden(bundle, options):
    with pytest.raises(batchline.SetupError, match=f"compiled with {next(iter(options))} ="):
        batchline.load(bundle, **options)


def test_a_bundle_that_is_damaged_anywhere_is_refused(bundle, tmp_path):
    whole, path = bundle.read_bytes(), tmp_path / "damaged.name"
    places = {*range(0, len(whole), len(whole) // 100), *range(64), *range(len(whole) - 200, len(whole))}
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for content in [*changed, whole[:-1], whole[:100], whole + b"\n"]:
        path.write_bytes(content)
        with pytest.raises(batchline.SetupError, match="damaged"):
            batchline.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format=2), "has format 2"),
        (lambda manifest: manifest["placement"]["environment"].update(onnxruntime="0.1"), "onnxruntime 0.1"),
    ],
)
def test_a_bundle_for_another_release_or_runtime_is_refused(bundle, tmp_path, change, message):
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["batchline-bundle.json"])
    change(manifest)
    write_archive(tmp_path / "other", members | {"batchline-bundle.json": json.dumps(manifest).encode()})
    with pytest.raises(batchline.SetupError, match=message):
        batchline.load(tmp_path / "other")


def test_an_xmodel_is_bundled_with_its_custom_operators(tmp_path, command):
    folder = folder_with(tmp_path, two_of_everything(), "def gain(x, factor): return x * factor", Gain="gain")
    path = tmp_path / "served" / "model.batchline"
    path.parent.mkdir()
    assert command("compile", folder, "--output", path).returncode == 0
    for file in folder.glob("*.*"):
        file.unlink()
    with batchline.load(path.parent) as model:
        assert model.infer({"a": filled(1), "b": filled(5)})["second"].tolist() == filled(-3).tolist()


def test_a_program_that_is_given_an_optional_input_opens_again(tmp_path):
    model = "m (float[1, 4] x, float[4] b) => (float[1, 4] y) <float[4] b = {1, 2, 3, 4}> { y = Add(x, b) }"
    path, inputs = graphs.save(tmp_path, model), INPUTS | {"b": np.full(4, 8, np.float32)}
    for expected in ("compiled", "cache"):
        with batchline.load(path, device="qnn", cache_dir=str(tmp_path / "cache")) as loaded:
            np.testing.assert_allclose(loaded.infer(inputs)["y"], INPUTS["x"] + 8, rtol=1e-3)
            assert loaded.placement.shapes[1].origin == expected


def test_nothing_is_compiled_from_weights_that_changed_after_the_load(tmp_path, caplog):
    def save(gain):
        model = graphs.parse(
            "m (float[rows, length, 4] x) => (float[rows, length, 4] y) { y = MatMul(x, w) }"
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4, dtype=np.float32) * gain, "w"))
        save_apart(model, tmp_path / "m.onnx")

    save(1)
    with batchline.load(tmp_path / "m.onnx", device="qnn", cache_dir=str(tmp_path / "cache")) as model:
        save(1)
        assert model.infer({"x": np.ones((1, 2, 4), np.float32)}).device == "qnn"
        save(1.01)
        with pytest.raises(batchline.ModelError):
            model.infer({"x": np.ones((1, 3, 4), np.float32)})
    assert "weights has changed since it was loaded" in caplog.text


def test_a_model_that_is_compiled_already_is_refused_with_the_fix(tmp_path):
    path = graphs.save(tmp_path, "m (float[1] x) => (float[1] y) { y = com.microsoft.EPContext(x) }")
    with pytest.raises(batchline.SetupError, match=r"already compiled.*give the original"):
        batchline.load(path, device="qnn")


def test_a_bundle_of_which_the_device_takes_nothing_loads(tmp_path, command):
    path = graphs.save(tmp_path, "odd (float[1, 3, 3] x) => (float[1] y) { y = Det(x) }")
    flags = ("--device", "qnn", "--min-offload", 0, "--output", tmp_path / "odd.batchline")
    assert command("compile", path, *flags).returncode == 0
    with batchline.load(tmp_path / "odd.batchline") as model:
        assert model.infer({"x": np.eye(3, dtype=np.float32)[None]}).device == "cpu"


def test_an_output_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    def full(path, _):
        raise OSError(errno.ENOSPC, "No space left on device", "a.draft")

    monkeypatch.setattr("batchline.models.bundle.write_archive", full)
    source = find_model(graphs.save(tmp_path, dense()), {"device": "cpu"})
    with pytest.raises(batchline.SetupError, match=r"dense\.batchline can't be written: No space"):
        compile_bundle(source, tmp_path / "dense.batchline", print)
