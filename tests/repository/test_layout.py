import os

import pytest

from batchline.repository.layout import find_model, find_versions, scan
from batchline_protos.errors import SetupError
from tests.repository.folders import ECHO, triton_model, write

STRAYS = {
    ".ipynb_checkpoints/model.onnx": ECHO,
    "lost+found/1/model.onnx": ECHO,
    "__pycache__/model.pyc": "",
    "README.md": "",
    "export.py": "",
    "empty": None,
    "docs/index.md": "",
}


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({}, []),
        ({"net.onnx": ECHO}, ["root"]),
        ({"model.onnx": ECHO, "old.onnx": ECHO, "backup/model.onnx": ECHO}, ["root"]),
        ({"model.toml": "name = 'other'", "a.onnx": ECHO}, ["other"]),
        ({"model.toml": "name = ", "a.onnx": ECHO}, ["root"]),
        ({"1/model.onnx": ECHO, "2/model.onnx": ECHO}, ["root"]),
        ({"config.pbtxt": "{"}, ["root"]),
        ({"model.plan": ""}, ["root"]),
        ({"a.onnx": ECHO, "b.ONNX": ECHO}, ["a", "b"]),
        ({"a.onnx": ECHO, "b/net.onnx": ECHO, "c.v2/1/model.onnx": ECHO}, ["a", "b", "c.v2"]),
        ({"a/1/model.plan": "", "b/config.pbtxt": "{", "c/model.toml": "="}, ["a", "b", "c"]),
        ({"2024/config.pbtxt": "", "2024/1/model.onnx": ECHO}, ["2024"]),
        ({"a/model.toml": "name = 'renamed'", "a/model.onnx": ECHO}, ["renamed"]),
    ],
)
def test_a_folder_is_a_model_or_a_repository_whatever_else_lies_in_it(tmp_path, files, names):
    assert [name for name, _ in scan(write(tmp_path / "root", files | STRAYS))] == names


@pytest.mark.parametrize("folder", ["models", "Model_Repository"])
def test_the_first_file_in_a_folder_for_models_keeps_its_own_name(tmp_path, folder):
    root = write(tmp_path / folder, {"iris.onnx": ECHO})
    assert scan(root) == [("iris", root / "iris.onnx")]


@pytest.mark.parametrize(
    ("settings", "served", "advice"),
    [
        ("model.toml", "net.onnx", "name its folder"),
        ("Model.toml.txt", ".", "rename it Model.toml"),
        ("1/config.pbtxt", ".", "move it up"),
    ],
)
def test_settings_that_are_not_read_are_named(tmp_path, caplog, settings, served, advice):
    find_versions(write(tmp_path, {"net.onnx": ECHO, "1/net.onnx": ECHO, settings: ""}) / served, {})
    assert f"{settings} is not read" in caplog.text
    assert advice in caplog.text


def test_a_kubernetes_volume_has_each_model_once(tmp_path):
    write(tmp_path, {"..2027_01_01/a/1/model.onnx": ECHO, "..2027_01_01/a/config.pbtxt": "name: 'a'"})
    (tmp_path / "..data").symlink_to("..2027_01_01")
    (tmp_path / "a").symlink_to("..data/a")
    assert scan(tmp_path) == [("a", tmp_path / "a")]
    assert find_model(tmp_path / "a", {}).path == tmp_path / "a/1/model.onnx"


def test_a_dangling_link_is_listed_with_its_reason(tmp_path):
    write(tmp_path, {"a.onnx": ECHO})
    (tmp_path / "b.onnx").symlink_to("gone")
    assert [name for name, _ in scan(tmp_path)] == ["a", "b"]
    with pytest.raises(SetupError, match="no such file"):
        find_versions(tmp_path / "b.onnx", {})


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads everything")
def test_an_unreadable_model_is_listed_with_its_reason(tmp_path):
    write(tmp_path, {"a/model.onnx": ECHO, "b": None})
    (tmp_path / "b").chmod(0)
    assert [name for name, _ in scan(tmp_path)] == ["a", "b"]
    with pytest.raises(SetupError, match="b can't be read: Permission denied"):
        find_versions(tmp_path / "b", {})
    (tmp_path / "b").chmod(0o700)


@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        ("", ["10"]),
        ("version_policy { latest { num_versions: 2 } }", ["2", "10"]),
        ("version_policy: { all: {} }", ["1", "2", "10"]),
        ("version_policy { specific { versions: [2, 7, 1] } }", ["1", "2"]),
    ],
)
def test_the_policy_picks_versions(tmp_path, policy, versions):
    others = {f"{name}/model.onnx": ECHO for name in ("2", "10", "011", "v12")} | {"13": None, "14": ""}
    folder = triton_model(tmp_path, policy, **others)
    sources = find_versions(folder, {})
    assert [(each.version, each.path) for each in sources] == [
        (version, folder / version / "model.onnx") for version in versions
    ]
    assert find_model(folder, {}).version == versions[-1]


@pytest.mark.parametrize(
    ("files", "served"),
    [
        ({"3/net.onnx": ECHO}, "3/net.onnx"),
        ({"model.onnx": ECHO, "2024/data.csv": ""}, "model.onnx"),
        ({"config.pbtxt": "", "model.onnx": ECHO}, "model.onnx"),
        ({"1/model.onnx/model.onnx": ECHO, "1/model.onnx/weights": ""}, "1/model.onnx/model.onnx"),
        (
            {"Config.PBTXT": "default_model_filename: 'b.bin' backend: 'onnxruntime'", "1/B.bin": ECHO},
            "1/B.bin",
        ),
        ({"model.toml": "file = 'b.onnx'", "1/a.onnx": ECHO, "1/b.onnx": ECHO}, "1/b.onnx"),
        ({"model.toml": "worker = 'onnx'", "config.pbtxt": "backend: 'x'", "1/a.onnx": ECHO}, "1/a.onnx"),
        ({"config.toml": "colour = 'red'", "net.onnx": ECHO, "export.py": ""}, "net.onnx"),
    ],
)
def test_the_models_file_is_found(tmp_path, files, served):
    assert find_model(write(tmp_path, files), {}).path == tmp_path / served


def test_a_command_for_one_model_refuses_a_repository(tmp_path):
    with pytest.raises(SetupError, match=r"is a repository; name one of its models, such as .*/a$"):
        find_model(write(tmp_path, {"a/model.onnx": ECHO}), {})
