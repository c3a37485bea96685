import json

import pytest
from google.protobuf import descriptor_pb2
from tritonclient.grpc import model_config_pb2

from batchline.models.source import worker_name
from batchline.options import Step
from batchline.repository.configs import read_config
from batchline.repository.layout import find_model, find_versions
from batchline_protos.errors import SetupError
from batchline_protos.schemas import POOL
from tests.repository.folders import ECHO, triton_model, write

TUNED = """# A comment
name: "m"
platform: "onnxruntime_onnx"
max_batch_size: 8
output [ { name: "y" data_type: TYPE_FP32 dims: [ -1 ] label_filename: "labels.txt" } ]
dynamic_batching {
  max_queue_delay_microseconds: 1500
  priority_levels: 3
  default_priority_level: 3
  default_queue_policy { max_queue_size: 7 default_timeout_microseconds: 20000 }
}
instance_group [ { count: 2 kind: KIND_GPU }, { kind: KIND_CPU } ]
parameters { key: "intra_op_thread_count" value: { string_value: "4" } }
"""
LABELS = "cat\n\ncafé\n"
AMDINFER = {
    "config.toml": 'name = "m"\nplatform = "{}"\n[[inputs]]\nname = "in"\ndatatype = "FP32"\nshape = [2]\n',
    "m.toml": '[[models]]\nname = "m"\nplatform = "{}"\nid = "any.onnx"\n',
    "config.pbtxt": 'name: "m"\nplatform: "{}"\ninputs [ {{ name: "in" datatype: "FP32" shape: [2] }} ]\n',
}


def test_our_schema_has_every_field_of_tritons():
    def schema(file):
        def shapes(message):
            yield from ((message.name, f.name, f.number, f.type, f.label, f.type_name) for f in message.field)
            yield from ((e.name, v.name, v.number) for e in message.enum_type for v in e.value)
            for nested in message.nested_type:
                yield from shapes(nested)

        messages = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb).message_type
        return {shape for message in messages for shape in shapes(message)}

    assert schema(model_config_pb2.DESCRIPTOR) <= schema(POOL.FindFileByName("model_config.proto"))


def test_settings_become_options(tmp_path, caplog):
    options = find_model(triton_model(tmp_path, TUNED, **{"labels.txt": LABELS}), {}).options
    assert (options.max_batch_size, options.max_delay_ms, options.max_queue) == (8, 1.5, 7)
    assert (options.default_priority, options.priority_levels, options.queue_timeout_ms) == (3, 3, 20)
    assert (options.lanes, options.threads, options.device, options.fallback) == (3, 4, "gpu", "cpu")
    assert not caplog.messages


def test_flags_beat_model_toml_which_beats_the_config(tmp_path):
    folder = triton_model(tmp_path, TUNED, **{"labels.txt": "", "model.toml": "max_queue = 5\nlanes = 5"})
    source = find_model(folder, {"lanes": 6, "device": "npu", "name": "other"})
    options = source.options
    assert (options.max_batch_size, options.max_queue, options.lanes) == (8, 5, 6)
    assert (options.device, options.fallback, source.declared.config["name"]) == ("npu", None, "other")


def test_the_config_has_the_form_of_tritons_json(tmp_path):
    text = "input { name: 'x' dims: 2 } dynamic_batching { max_queue_delay_microseconds: 9 } "
    folder = triton_model(tmp_path, text + "parameters { key: 'k' value { string_value: 'v' } }")
    config = find_model(folder, {}).declared.config
    assert (config["name"], config["max_batch_size"], config["output"]) == ("m", 0, [])
    assert config["input"][0].items() >= {"dims": [2], "format": "FORMAT_NONE", "optional": False}.items()
    assert config["dynamic_batching"]["max_queue_delay_microseconds"] == 9
    assert config["parameters"] == {"k": {"string_value": "v"}}
    assert not {"sequence_batching", "version_policy"} & config.keys()
    assert find_versions(folder, {}, json.dumps(config))[0].declared.config == config


def test_a_callers_config_replaces_the_files(tmp_path):
    folder = triton_model(tmp_path, "not even a config")
    assert find_versions(folder, {}, '{"max_batch_size": "3"}')[0].options.max_batch_size == 3


@pytest.mark.parametrize("config", ["{", "[1]", "7", '{"max_batch": 3}', '{"input": 3}', "[" * 5000])
def test_a_callers_bad_config_is_one_line(tmp_path, config):
    with pytest.raises(SetupError, match=r"^the config given for 'm': .*$"):
        find_versions(triton_model(tmp_path, ""), {}, config)


def test_a_callers_config_cant_read_what_lies_beside_a_lone_file(tmp_path):
    write(tmp_path, {"net.onnx": ECHO, "private": "text"})
    with pytest.raises(SetupError, match="no such file as 'private'"):
        find_versions(tmp_path / "net.onnx", {}, '{"output": [{"name": "y", "label_filename": "private"}]}')


@pytest.mark.parametrize("backend", ["", "backend: 'python'"])
def test_a_python_model_keeps_its_own_device_and_parameters(tmp_path, backend):
    config = backend + " instance_group { kind: KIND_GPU count: 2 } parameters { key: 'own' value {} }"
    write(tmp_path, {"config.pbtxt": config, "1/model.py": ""})
    peer = read_config(tmp_path, "m", "", worker_was_given=False)
    assert (peer.options, peer.ignored) == ({"worker": "python", "lanes": 2}, [])


def test_an_ensemble_becomes_steps_and_needs_no_version_folder(tmp_path):
    config = """platform: "ensemble" output { name: "c" } ensemble_scheduling { step [
        { model_name: "one" model_version: -1
          input_map { key: "x" value: "a" } output_map { key: "y" value: "b" } },
        { model_name: "two" model_version: 2
          input_map { key: "x" value: "b" } output_map { key: "y" value: "c" } }
    ] }"""
    source = find_model(write(tmp_path, {"config.pbtxt": config}), {})
    assert source.options.steps == [
        Step("one", None, {"x": "a"}, {"y": "b"}),
        Step("two", 2, {"x": "b"}, {"y": "c"}),
    ]
    assert (source.options.outputs, source.version) == (["c"], "1")


def test_ignored_settings_are_logged_once_in_one_line(tmp_path, caplog):
    config = """version_policy { all {} } response_cache { enable: true } optimization {}
        instance_group [ { gpus: 0 }, { gpus: 1 } ]
        parameters { key: "execution_mode" value { string_value: "1" } }
        dynamic_batching { preferred_batch_size: [4]
                           default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 5 } }"""
    folder = triton_model(tmp_path, config, **{"2/model.onnx": ECHO})
    for _ in range(2):
        assert [each.options.queue_timeout_ms for each in find_versions(folder, {})] == [None, None]
    (line,) = caplog.messages
    assert line.rpartition(": ")[2].split(", ") == [
        "instance_group.gpus",
        "dynamic_batching.preferred_batch_size",
        "dynamic_batching.default_queue_policy.timeout_action",
        "dynamic_batching.default_queue_policy.default_timeout_microseconds",
        "parameters.execution_mode",
        "response_cache",
    ]


def warmup(fields):
    return f"model_warmup {{ inputs {{ key: 'x' value {{ data_type: TYPE_FP32 {fields} }} }} }}"


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("name: 'm'\n  max_batch: 8", r'config.pbtxt, line 2, column 3: .* no field named "max_batch"'),
        ("input [\n{ dims: [1 2] } ]", r"config.pbtxt, line 2, column 12: Expected"),
        ("name: 'other'", "names the model 'other', but its folder is 'm'"),
        ("platform: 'tensorrt_plan'", "platform 'tensorrt_plan' is not supported.*export the model to ONNX"),
        ("backend: 'vllm'", "backend 'vllm' is not supported"),
        ("sequence_batching {}", "sequence_batching is not supported"),
        ("model_transaction_policy { decoupled: true }", "decoupled models are not supported"),
        ("platform: 'ensemble'", "at least one step"),
        ("version_policy { specific { versions: 3 } }", r"asks for \[3\], but there is only \[1\]"),
        ("input { name: 'x' } input { name: 'x' }", "input 'x' needs a name of its own"),
        ("input { name: 'x' dims: 4 reshape { shape: [3] } }", "input 'x' .* differ in size"),
        ("instance_group { count: -1 }", "config.pbtxt: lanes can't be -1"),
        ("output { name: 'y' label_filename: 'gone.txt' }", "no such file as 'gone.txt'"),
        ("output { name: 'y' label_filename: '../beside' }", "label_filename .* is outside"),
        ("output { name: 'y' label_filename: '..\\\\beside' }", "label_filename .* is outside"),
        ("output { name: 'y' label_filename: 'ROOT/beside' }", "label_filename .* is outside"),
        ("default_model_filename: '../../beside'", "default_model_filename .* is outside"),
        (warmup("dims: 1 input_data_file: '../../beside'"), "input_data_file .* is outside"),
        (warmup("dims: 2 input_data_file: 'one'"), "input 'x': expected 8 bytes"),
        (warmup("dims: [-1]"), r"input 'x' can't have shape \[-1\]"),
        (warmup("dims: [100000, 100000]"), "at most 134,217,728 elements"),
        ("name: 'm'".encode("utf-16"), "config.pbtxt, line 1: .*UTF-16.*save it as UTF-8"),
        ("name: 'm'".encode("utf-16-le"), "config.pbtxt, line 1: .*UTF-16.*save it as UTF-8"),
    ],
)
def test_a_config_that_cant_be_honoured_is_refused_by_name(tmp_path, config, words):
    config = config.replace("ROOT", str(tmp_path)) if isinstance(config, str) else config
    folder = triton_model(write(tmp_path, {"beside": "1234"}), config, **{"warmup/one": "1234"})
    with pytest.raises(SetupError, match=words) as refusal:
        find_versions(folder, {})
    assert "\n" not in str(refusal.value)


def test_files_saved_on_windows_read_the_same(tmp_path):
    files = {"config.pbtxt": TUNED, "labels.txt": LABELS, "model.toml": "lanes = 5\n"}
    saved = {name.upper(): "\ufeff" + (text + "\n").replace("\n", "\r\n") for name, text in files.items()}
    clean = find_model(write(tmp_path / "clean/m", files | {"1/model.onnx": ECHO}), {})
    windows = find_model(write(tmp_path / "windows/m", saved | {"1/Model.ONNX": ECHO}), {})
    assert (windows.options, windows.declared) == (clean.options, clean.declared)
    assert windows.declared.labels == {"y": ("cat", "", "café")}


@pytest.mark.parametrize("served", ["", "net.onnx"])
def test_labels_beside_a_model_are_for_any_output(tmp_path, served):
    write(tmp_path, {"net.onnx": ECHO, "Labels.txt": "a\r\nb"})
    assert find_model(tmp_path / served, {}).declared.labels == {"": ("a", "b")}


@pytest.mark.parametrize("file", AMDINFER)
def test_amdinfers_configs(tmp_path, file):
    folder = write(tmp_path / "m", {file: AMDINFER[file].format("onnx_onnxv1"), "1/any.onnx": ECHO})
    source = find_model(folder, {})
    assert (source.path.name, worker_name(source.worker), source.declared.lenient) == (
        "any.onnx",
        "onnx",
        True,
    )
    write(folder, {file: AMDINFER[file].format("tensorflow_graphdef")})
    with pytest.raises(SetupError, match="platform 'tensorflow_graphdef' is not supported"):
        find_model(folder, {})


def test_amdinfers_toml_beats_its_pbtxt(tmp_path):
    files = {"config.toml": AMDINFER["config.toml"].format("vitis_xmodel"), "config.pbtxt": "{"}
    source = find_model(write(tmp_path / "m", files | {"1/a.xmodel": "", "1/a.onnx": ECHO}), {})
    assert (source.path.name, worker_name(source.worker)) == ("a.xmodel", "xmodel")


def test_amdinfers_ensembles_are_refused_by_name(tmp_path):
    with pytest.raises(SetupError, match=r"ensembles \(\[\[models\]\]\) are not supported"):
        find_model(write(tmp_path, {"config.toml": AMDINFER["m.toml"] * 2, "1/any.onnx": ECHO}), {})


def test_labels_among_unrelated_models_belong_to_none(tmp_path):
    write(tmp_path, {"pets.onnx": ECHO, "cars.onnx": ECHO, "labels.txt": "cat\ndog"})
    assert not find_model(tmp_path / "cars.onnx", {}).declared.labels
