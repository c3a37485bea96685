"""hf:// addresses, against a hub on loopback."""

import json
from contextlib import closing
from pathlib import Path

import onnx
import pytest
from huggingface_hub import constants, hf_api, hf_hub_download, snapshot_download
from numpy.testing import assert_allclose
from onnx.external_data_helper import set_external_data

import batchline
from tests import servers
from tests.text import folders
from tests.text.fake_hub import FakeHub
from tests.text.folders import PLAIN, SENTENCE, embedding, graph, vectors

WHOLE = PLAIN | SENTENCE | {"onnx/model.onnx": graph()}
CONVERTED = PLAIN | {"onnx/model.onnx": graph(), "README.md": b"---\nbase_model: them/base\n---\n"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with closing(FakeHub()) as hub:
        # The library has read its variables by now.
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield hub


def embedded(address, text="a b"):
    with batchline.load(address, device="cpu") as model:
        assert model.name == "name"
        return model.infer({"text": text})["embedding"][0]


def with_weights_in(location):
    model = graph()
    set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    return model


def test_only_what_is_needed_is_downloaded_and_only_once(hub):
    needed = WHOLE | {"onnx/model.onnx": with_weights_in("w.bin"), "onnx/w.bin": folders.TABLE.tobytes()}
    code = {"model.py": b"raise SystemExit", "model.toml": b'file = "model.py"', "config.pbtxt": b"?"}
    hub.publish("me/name", needed | code | {"onnx/model_q4.onnx": b"", "model.safetensors": b"large"})
    for _ in range(2):
        assert_allclose(embedded("hf://me/name"), embedding("a b"), atol=1e-5)
    assert sorted(hub.downloads) == sorted(f"me/name/{file}" for file in needed)


def test_weights_load_from_the_caches_store_of_large_files(hub, tmp_path):
    """It keeps each in a folder that is named after the start of its hash."""
    files = {"onnx/model.onnx": with_weights_in("w.bin"), "onnx/w.bin": folders.TABLE.tobytes()}
    hub.publish("me/name", WHOLE | files)
    for name in files:
        blob = Path(hf_hub_download("me/name", name)).resolve()
        stored = tmp_path / "hub/blobs" / blob.name[:2] / blob.name
        stored.parent.mkdir(parents=True)
        blob.symlink_to(blob.rename(stored))
    assert_allclose(embedded("hf://me/name"), embedding("a b"), atol=1e-5)


def test_a_cache_that_was_filled_without_the_card_serves_offline(hub, monkeypatch):
    hub.publish("me/name", WHOLE | {"README.md": b""})
    snapshot_download("me/name", ignore_patterns=["*.md"])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_allclose(embedded("hf://me/name"), embedding("a b"), atol=1e-5)


@pytest.mark.parametrize("written", ["me/name", "https://huggingface.co/me/name/tree/main"])
def test_another_way_of_naming_a_repository_is_shown_the_address(written):
    with pytest.raises(batchline.SetupError, match="is written hf://me/name"):
        batchline.load(written)


def test_a_revision_and_a_file_can_be_named(hub):
    hub.publish("me/name", WHOLE)
    hub.publish("me/name", WHOLE | {"other/sum.onnx": graph(folders.summing("sentence_embedding"))}, "v2")
    assert_allclose(embedded("hf://me/name@v2/other/sum.onnx"), vectors("a b").sum(0), atol=1e-5)


def test_the_base_model_supplies_the_sentence_files(hub):
    hub.publish("me/name", CONVERTED)
    hub.publish("them/base", SENTENCE | {"model.onnx": b"not wanted"})
    assert_allclose(embedded("hf://me/name"), embedding("a b"), atol=1e-5)
    assert "them/base/model.onnx" not in hub.downloads
    with pytest.raises(batchline.InvalidInputError, match=f"limit is {folders.LIMIT}"):
        embedded("hf://me/name", "a " * 20)


def test_without_its_base_model_it_says_what_to_set(hub, caplog):
    hub.publish("me/name", CONVERTED)
    with pytest.raises(batchline.InvalidInputError, match="set `pooling`"):
        embedded("hf://me/name")
    assert "hf://them/base: there is no such repository" in caplog.text


def test_the_cache_serves_when_the_hub_is_gone(hub, monkeypatch):
    hub.publish("me/name", CONVERTED)
    hub.publish("them/base", SENTENCE)
    online = embedded("hf://me/name")
    hub.close()
    assert_allclose(embedded("hf://me/name"), online)
    with pytest.raises(batchline.SetupError, match="the hub can't be reached"):
        embedded("hf://me/other")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_allclose(embedded("hf://me/name"), online)
    with pytest.raises(batchline.SetupError, match="HF_HUB_OFFLINE is set"):
        embedded("hf://me/other")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("me", "expected hf://OWNER/NAME"),
        ("me/absent", "no such repository"),
        ("me/gated", "it is gated"),
        ("me/name@v9", "no such branch"),
        ("me/name/model.py", "has no ONNX file 'model.py'"),
        ("me/torch", "optimum-cli export onnx --model me/torch"),
        ("me/several", "as in hf://me/several/a.onnx"),
        ("me/outside", "its weights '../config.json' are not beside it"),
    ],
)
def test_each_failure_is_one_line(hub, address, message):
    hub.gated.add("me/gated")
    for name, files in {
        "gated": WHOLE,
        "name": WHOLE | {"model.py": b""},
        "torch": PLAIN,
        "several": PLAIN | {"a.onnx": b"", "b.onnx": b""},
        "outside": PLAIN | {"onnx/model.onnx": with_weights_in("../config.json")},
    }.items():
        hub.publish(f"me/{name}", files)
    with pytest.raises(batchline.SetupError, match=message) as refusal:
        batchline.load(f"hf://{address}")
    assert "\n" not in str(refusal.value)


def test_commands_take_an_address(hub, tmp_path):
    hub.publish("me/name", WHOLE)
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
    variables |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "BATCHLINE_DEVICE": "cpu"}
    report = servers.batchline("inspect", "hf://me/name", "--json", **variables)
    assert json.loads(report.stdout)["name"] == "name"
    with closing(servers.Server("hf://me/name", **variables)) as server:
        for fields in ({"model": "me/name"}, {"model": "name"}, {}):
            reply = server.call("/v1/embeddings", json.dumps({"input": "a"} | fields).encode())
            assert_allclose(reply.json["data"][0]["embedding"], embedding("a"), atol=1e-5)


def test_its_own_sentence_files_beat_the_base_models(hub):
    hub.publish("me/name", CONVERTED | {"1_Pooling/config.json": {"pooling_mode": "max"}})
    hub.publish("them/base", SENTENCE | folders.modules())
    assert_allclose(embedded("hf://me/name"), vectors("a b").max(0), atol=1e-5)
