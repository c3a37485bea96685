"""Where a test says nothing else, its expected values are those that Triton's Python backend gives."""

from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest

import batchline
from batchline_protos.errors import InvalidInputError, ModelError, NotFoundError, SetupError, UnavailableError
from tests.servers import wait_until
from tests.workers.python.harness import CONFIG, SCRIPTED, Subject

COMPLETING = """
import asyncio, json, pathlib
import triton_python_backend_utils as pb

class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": [-1]})
        config.add_output({"name": "y", "data_type": "TYPE_FP32", "dims": [-1]})
        config.set_max_batch_size(8)
        config.set_dynamic_batching()
        return config

    async def execute(self, requests):
        await asyncio.sleep(0)
        return [pb.InferenceResponse([pb.Tensor("y", each.inputs()[0].as_numpy() * 2)]) for each in requests]

    def finalize(self):
        pathlib.Path(pb.get_model_dir(), "finalized").touch()
"""


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    with closing(Subject(tmp_path_factory.mktemp("toy"), SCRIPTED, CONFIG)) as subject:
        yield subject


def test_initialize_gets_tritons_arguments(toy):
    arguments = toy.value("self.args")
    del arguments["model_config"]
    assert arguments == {
        "model_instance_kind": "CPU",
        "model_instance_name": "toy_0",
        "model_instance_device_id": "0",
        "model_repository": str(toy.file.parents[1]),
        "model_version": "1",
        "model_name": "toy",
    }
    assert toy.value("pb.get_model_dir()") == str(toy.file.parent)
    assert toy.loaded.facts.config is None


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("[self.config['parameters'], self.config['input'][0]['optional']]", [{}, False]),
        ("pb.get_output_config_by_name(self.config, 'y')['data_type']", "TYPE_FP32"),
        ("pb.get_input_config_by_name(self.config, 'y') is None", True),
        ("pb.triton_string_to_numpy('TYPE_STRING') is np.object_", True),
        ("[pb.numpy_to_triton_type(np.float32), pb.triton_to_numpy_type(9) is np.int64]", [11, True]),
        ("pb.deserialize_bytes_tensor(pb.serialize_byte_tensor(np.array([b'a', b'']))).size", 2),
        ("[x.name(), x.shape(), x.is_cpu(), x.as_numpy().flags.writeable]", ["x", [1, 2], True, True]),
        ("pb.Tensor.from_dlpack('y', x.to_dlpack()).as_numpy().tolist()", [[1, 2]]),
        ("pb.Tensor.from_dlpack('y', np.from_dlpack(x)).shape()", [1, 2]),
        ("[request.parameters(), request.flags(), request.is_cancelled()]", ['{"a":1}', 0, False]),
        ("sorted(request.requested_output_names())", ["text", "y"]),
        ("self.thread is threading.current_thread()", True),
    ],
)
def test_what_a_model_sees(toy, code, expected):
    assert toy.value(code, x=[[1, 2]], a=1, priority=1) == expected


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (
            "np.array(['é', b'a\\0', np.str_('s'), 1, None], object)",
            ["é".encode(), b"a\0", b"s", b"1", b"None"],
        ),
        ("np.array([b'ab'])", [b"ab"]),
        # Triton refuses the first of these, and sends the second's repr.
        ("np.array(['é'])", ["é".encode()]),
        ("np.array([np.bytes_(b'a')], object)", [b"a"]),
    ],
)
def test_strings_in_any_form_become_bytes(toy, array, expected):
    assert toy.submit(f"reply(text={array})").result()["text"].tolist() == expected


def test_outputs_are_sent_as_they_come(toy, caplog):
    outputs = toy.submit("reply(y=np.ones((3, 2, 1)), extra=np.ones(1))").result().outputs
    assert {name: (array.dtype, array.shape) for name, array in outputs.items()} == {"y": (float, (3, 2, 1))}
    wait_until(lambda: "'y' is declared as FP32, but is sent as FP64" in caplog.text)
    assert toy.submit("reply(y=np.ones(1))", outputs=["text"]).result().outputs == {}


@pytest.mark.parametrize("size", [0, 3, 100_000])
def test_tensors_of_any_size_come_back(toy, size):
    x = np.arange(2 * size).reshape(2, size)
    np.testing.assert_array_equal(toy.submit("reply(y=x.as_numpy().T)", 2, x).result()["y"], x.T)


def test_a_response_may_have_parameters_or_go_through_the_sender(toy):
    assert toy.submit("pb.InferenceResponse(parameters={'a': 1})").result().parameters == {"a": 1}
    sent = toy.submit("(request.get_response_sender().send(reply(y=np.float32([7])), 1),)")
    assert sent.result()["y"] == [7]


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [
        ("pb.InferenceResponse(error=pb.TritonError('bad'))", ModelError, "^bad$"),
        (
            "pb.InferenceResponse([], pb.TritonError('bad', pb.TritonError.INVALID_ARG))",
            InvalidInputError,
            "bad",
        ),
        ("pb.InferenceResponse([], pb.TritonError('bad', pb.TritonError.NOT_FOUND))", NotFoundError, "bad"),
        (
            "pb.InferenceResponse([], pb.TritonError('bad', pb.TritonError.UNAVAILABLE))",
            UnavailableError,
            "bad",
        ),
        ("throw(pb.TritonModelException('boo'))", ModelError, "^boo$"),
        ("([],)", ModelError, "0 responses for 1 requests"),
        ("(None,)", ModelError, "must return a list"),
        ("([1],)", ModelError, "must give an InferenceResponse, got int"),
        ("reply(y=[1])", ModelError, "expected a NumPy array"),
        ("reply(y=np.ones(1, complex))", ModelError, "no datatype for complex"),
        ("pb.InferenceRequest(model_name='other', inputs=[]).exec()", ModelError, "calls to other models"),
        ("[request.get_response_sender().send(reply()) for _ in 'ab']", ModelError, "decoupled replies"),
    ],
)
def test_errors(toy, code, kind, message):
    with pytest.raises(kind, match=message):
        toy.submit(code).result()


def test_any_other_exception_goes_only_to_the_log(toy, caplog):
    with pytest.raises(ModelError, match=r"^the model raised KeyError; see the server's log$"):
        toy.submit("{}['secret']").result()
    assert "model.py" in caplog.text
    assert "KeyError: 'secret'" in caplog.text


def test_rows_must_fit_the_config(toy):
    with pytest.raises(InvalidInputError, match="at most 4, the model's max_batch_size, got 5"):
        toy.value("1", rows=5)
    with pytest.raises(InvalidInputError, match=r"the same batch size, got \[1, 2\]"):
        toy.value("1", rows=2, x=[[1]])


def test_the_logger_and_metrics(toy, caplog):
    counted = "[(m := pb.MetricFamily('n', '', pb.MetricFamily.COUNTER).Metric({})).increment(2), m.value()]"
    assert toy.value(counted) == toy.value(counted) == [None, 2]
    toy.value("[pb.Logger.log('100% one', pb.Logger.ERROR), pb.Logger.log_warn('two')]")
    wait_until(lambda: "two" in caplog.text)
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("WARNING", "model.py: its custom metrics are not exported"),
        ("ERROR", "model.py: 100% one"),
        ("WARNING", "model.py: two"),
    ]


def test_the_module_exists_only_in_the_child(toy):
    assert find_spec("triton_python_backend_utils") is None


def test_a_repositorys_config_and_warm_up(tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/model.py").write_text(COMPLETING)
    (tmp_path / "config.pbtxt").write_text("""
        backend: "python" max_batch_size: 4
        model_warmup {
            name: "zeros" batch_size: 2
            inputs { key: "x" value { data_type: TYPE_FP32 dims: [3] zero_data: true } }
        }
    """)
    with batchline.load(tmp_path) as model:
        assert model.infer({"x": [[1, 2]]})["y"].tolist() == [[2, 4]]


def test_reshape(load):
    x = {"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 1], "reshape": {"shape": [-1]}, "optional": True}
    y = {"name": "y", "data_type": "TYPE_FP32", "dims": [1], "reshape": {}}
    toy = load(config=CONFIG | {"input": [CONFIG["input"][0], x], "output": [y]})
    assert toy.submit("reply(y=x.as_numpy().sum(1))", 2, np.ones((2, 3, 1))).result()["y"].tolist() == [
        [3],
        [3],
    ]
    assert toy.submit("reply(y=np.ones((1, 1), 'f'))").result()["y"].shape == (1, 1)
    with pytest.raises(ModelError, match=r"shape \[1, 3, 1\], which can't be reshaped"):
        toy.submit("reply(y=np.ones((1, 3, 1), 'f'))").result()


def test_auto_complete_async_execute_and_finalize(load):
    toy = load(COMPLETING, {})
    assert toy.model.infer({"x": [[1, 2]]})["y"].tolist() == [[2, 4]]
    assert toy.loaded.facts.config["max_batch_size"] == 8
    assert toy.model.verdict.independent
    toy.close()
    assert toy.file.with_name("finalized").exists()


@pytest.mark.parametrize(
    ("source", "config", "message"),
    [
        ("import missing", {"model_transaction_policy": {"decoupled": True}}, "decoupled replies"),
        ("import missing", {"sequence_batching": {}}, "sequence_batching"),
        ("import missing", {"parameters": {"EXECUTION_ENV_PATH": {}}}, "EXECUTION_ENV_PATH"),
        (
            COMPLETING.replace("dynamic_batching(", "model_transaction_policy({'decoupled': 1}"),
            {},
            "decoupled",
        ),
        (COMPLETING, CONFIG | {"max_batch_size": 9}, "max_batch_size is 9 in the config"),
        (SCRIPTED, {}, "add a config.pbtxt"),
    ],
    ids=["decoupled", "sequences", "environment", "completed", "contradicted", "no config"],
)
def test_refusals_at_load(load, source, config, message):
    with pytest.raises(SetupError, match=message):
        load(source, config)
