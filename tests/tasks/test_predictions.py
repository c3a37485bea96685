"""Pictures sent to a real server, in every way that it takes them."""

import base64
import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from batchline import load
from batchline_protos.errors import TooLargeError, UnavailableError
from tests import graphs
from tests.servers import Server, batchline, tensor
from tests.tasks.pictures import (
    BLUE,
    COLOURS,
    GREEN,
    PLAIN,
    RED,
    encoded,
    filled,
    mirror,
    model_folder,
    scene,
)

FILES = {"model.toml": PLAIN, "labels.txt": "\ufeffred\r\ngreen\r\nblue\r\n"}
JSON = {"content-type": "application/json"}
FORM = {"content-type": "multipart/form-data; boundary=edge"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    model_folder(root / "colours", COLOURS, FILES)
    model_folder(root / "mirror", mirror("rows, 3, 2, 2"), {"model.toml": PLAIN})
    model_folder(root / "unknown", COLOURS, {})
    model_folder(root / "echo", graphs.ECHO, {})
    with closing(Server(root, "--device", "cpu")) as server:
        yield server
        assert "Traceback" not in server.log, server.log


def as_base64(file):
    return base64.b64encode(file).decode()


def form(*parts):
    head = b"--edge\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n"
    return b"".join(head % part for part in parts) + b"--edge--\r\n"


def top_labels(response):
    assert response.status == 200, response.body
    return [labels[0]["label"] for labels in response.json["predictions"]]


@pytest.mark.parametrize(
    "content_type",
    ["image/png", "application/x-www-form-urlencoded", "application/json", "text/plain", *FORM.values()],
)
def test_a_raw_body_is_a_picture_whatever_its_content_type(server, content_type):
    response = server.call("/predictions/colours", filled(GREEN, "JPEG"), {"content-type": content_type})
    assert top_labels(response) == ["green"]


@pytest.mark.parametrize("version", ["", "/1", "/versions/1"])
def test_the_reply(server, version):
    assert server.call(f"/predictions/colours{version}?top_k=1", filled(BLUE)).json == {
        "model_name": "colours",
        "model_version": "1",
        "device": "cpu",
        "predictions": [[{"label": "blue", "score": 1.0}]],
    }


def test_an_upload_of_several_files_with_an_option(server):
    large = filled(BLUE, "BMP", (400, 400))
    body = form(
        (b'name="a"; filename="a.png"', filled(RED)),
        (b'name="top_k"', b"2"),
        (b'name="a"; filename="b"', large),
    )
    response = server.call("/predictions/colours", body, FORM)
    assert top_labels(response) == ["red", "blue"]
    assert [len(labels) for labels in response.json["predictions"]] == [2, 2]


@pytest.mark.parametrize("headers", [JSON, {}])
def test_base64_in_json(server, headers):
    images = [
        as_base64(filled(RED, "JPEG")),
        f"data:image/png;base64,{as_base64(filled(GREEN))}",
        base64.urlsafe_b64encode(filled(BLUE, "JPEG")).decode().rstrip("="),
        base64.encodebytes(filled(RED)).decode(),
    ]
    response = server.call("/predictions/colours", json.dumps({"image": images}), headers)
    assert top_labels(response) == ["red", "green", "blue", "red"]


def test_a_compressed_body(server):
    response = server.call("/predictions/colours", gzip.compress(filled(RED)), {"content-encoding": "gzip"})
    assert top_labels(response) == ["red"]


def test_base64_as_bytes_on_the_v2_route(server):
    response = server.infer("colours", tensor([as_base64(filled(BLUE, "JPEG"))], "anything", "BYTES"))
    assert response.data[0] == "blue"


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_raw_bytes_from_tritonclient(server, transport):
    result = server.triton_infer(
        transport, "colours", {"image": np.array([filled(RED), filled(BLUE)], object)}
    )
    assert result.as_numpy("label")[:, 0].tolist() == [b"red", b"blue"]


def test_the_same_labels_serve_the_classification_extension(server):
    pixels = np.broadcast_to(np.reshape([1.0, 3.0, 2.0], (3, 1, 1)), (1, 3, 8, 8)).tolist()
    outputs = [{"name": "logits", "parameters": {"classification": 3}}]
    classes = server.infer("colours", tensor(pixels), outputs=outputs).data
    assert [each.split(":")[2] for each in classes] == ["green", "blue", "red"]


def test_another_kind_of_model_gives_its_outputs_for_each_picture(server):
    body = json.dumps({"image": [as_base64(filled(RED)), as_base64(filled(BLUE))]})
    predictions = server.call("/predictions/mirror", body).json["predictions"]
    assert [np.array(each["y"])[:, 0, 0].tolist() for each in predictions] == [list(RED), list(BLUE)]


def bitmap_claiming(width, height):
    file = filled(RED, "BMP")
    return file[:18] + np.array([width, height], "<i4").tobytes() + file[26:]


REFUSED = {
    "text": (b"plain words, not a picture", {}, 400, "expected a picture"),
    "nothing": (b"", {}, 400, "holds no image"),
    "tiff": (filled(RED, "TIFF"), {}, 400, "JPEG, PNG"),
    "half a jpeg": (encoded(scene(), "JPEG")[:-200], {}, 400, "cut short"),
    "half a png": (encoded(scene())[:-200], {}, 400, "cut short"),
    "a line": (encoded(Image.new("L", (1, 5000))), {}, 400, "100 times"),
    "81 megapixels": (bitmap_claiming(9000, 9000), {}, 413, "80,000,000 pixels"),
    "a gigapixel": (bitmap_claiming(40000, 40000), {}, 413, "80,000,000 pixels"),
    "a url": (b'{"image": "file:///cat.jpg"}', JSON, 400, "never fetched"),
    "a number": (b'{"image": 3}', JSON, 400, "expected a string"),
    "broken json": (b'{"image": ', JSON, 400, "not valid JSON"),
    "a misspelt option": (b'{"image": "", "topk": 3}', JSON, 400, "top_k"),
    "no labels": (json.dumps({"image": as_base64(filled(RED)), "top_k": 0}), JSON, 400, "top_k"),
    "too many": (json.dumps({"image": [""] * 65}), JSON, 413, "64 images"),
    "half a form": (form((b'name="a"; filename="a"', filled(RED)))[:-12], FORM, 400, "cut short"),
    "a broken form": (b"--edge\r\n\0\r\n--edge--", FORM, 400, "multipart"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_input_is_named(server, case):
    body, headers, status, message = REFUSED[case]
    response = server.call("/predictions/colours", body, headers)
    assert response.status == status
    assert message in response.json["error"]


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [("unknown", 400, "[image]"), ("echo", 400, "only tensors"), ("absent", 404, "absent")],
)
def test_a_model_that_takes_no_pictures_says_why(server, name, status, message):
    response = server.call(f"/predictions/{name}", filled(RED))
    assert response.status == status
    assert message in response.json["error"]


def test_a_bad_picture_fails_only_its_caller_and_all_are_counted(server):
    def counts():
        return [
            server.metric("batchline_requests_total", model="colours/predict", outcome=outcome)
            for outcome in ("success", "invalid")
        ]

    def answer(body):
        response = server.call("/predictions/colours", body)
        return top_labels(response)[0] if response.status == 200 else response.status

    before = counts()
    with ThreadPoolExecutor(16) as callers:
        answers = list(callers.map(answer, [filled(RED), b"junk", filled(GREEN), filled(BLUE)] * 16))
    assert answers == ["red", 400, "green", "blue"] * 16
    assert np.subtract(counts(), before).tolist() == [48, 16]


def test_waiting_pictures_count_as_the_tensors_that_they_become(tmp_path):
    folder = model_folder(tmp_path, COLOURS, FILES)
    with load(folder, device="cpu", max_queue_bytes=1000, max_delay_ms=60_000) as model:
        model.submit({"image": [filled(RED)]})
        with pytest.raises(UnavailableError, match="max-queue-bytes"):
            model.infer({"image": [filled(RED)]})


def test_run_takes_a_picture(tmp_path):
    folder = model_folder(tmp_path / "m", COLOURS, FILES)
    (tmp_path / "leaf.jpg").write_bytes(filled(GREEN, "JPEG"))
    result = batchline("run", folder, tmp_path / "leaf.jpg", "--top-k", 1, "--device", "cpu")
    assert result.stdout == "1.0000  green\non cpu\n", result.stderr


def mixing(output):
    return f"""m (float[rows, 3, 2, 2] x) => (float[rows, 3] {output}) <int64[2] sides = {{2, 3}}> {{
        sums = ReduceSum<keepdims = 0>(x, sides)
        largest = ReduceMax(sums)
        {output} = Div(sums, largest)
    }}"""


def test_a_classifier_that_mixes_rows_gets_each_picture_alone(tmp_path):
    pictures = [filled((10, 20, 30)), filled(RED), filled((5, 50, 5))] * 10
    with load(
        model_folder(tmp_path / "m", mixing("logits"), FILES), device="cpu", activation="none"
    ) as model:
        reply = model.infer({"image": pictures}, top_k=1)
    assert reply["label"].tolist() == [[b"blue"], [b"red"], [b"green"]] * 10
    assert reply["score"].tolist() == [[1]] * 30


def test_any_other_model_that_mixes_rows_takes_one_picture(tmp_path):
    with load(model_folder(tmp_path / "m", mixing("features"), FILES), device="cpu") as model:
        assert model.infer({"image": [filled(RED)]})["features"].tolist() == [[1, 0, 0]]
        with pytest.raises(TooLargeError, match="this has 2"):
            model.infer({"image": [filled(RED)] * 2})


def test_no_pictures_at_all_is_the_callers_fault(server):
    empty = {"name": "image", "datatype": "BYTES", "shape": [0], "data": []}
    response = server.call("/v2/models/colours/infer", json.dumps({"inputs": [empty]}).encode())
    assert (response.status, response.json["error"]) == (400, "expected at least one image")
