"""JPEGs to labels with ResNet-18, against a mosec handler that decodes and resizes."""

import io
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnxruntime
import orjson
from PIL import Image

from benchmarks import graphs
from benchmarks.client import Client
from benchmarks.comparison import Effort, Workload, compare
from benchmarks.dialects import Message, Transport
from benchmarks.models import RESNET, Model, Tensors
from benchmarks.peers.handlers.imagenet import PROCESSOR, best_labels, prepared
from benchmarks.peers.mosec import Mosec
from benchmarks.peers.peer import HANDLERS
from benchmarks.processes import CORES, Command
from benchmarks.report import Report
from benchmarks.servers import Batchline, Deployment

_CLASSES = 1000
_CHECKED_PHOTOS = 4


class _Classifier(Model):
    @cached_property
    def path(self) -> Path:
        folder = RESNET.path.parent / "jpeg"
        folder.mkdir(exist_ok=True)
        (folder / "preprocessor_config.json").write_bytes(orjson.dumps(PROCESSOR))
        return Path(shutil.copy(RESNET.path, folder))

    @cached_property
    def examples(self) -> list[tuple[Tensors, np.ndarray]]:
        session = onnxruntime.InferenceSession(self.path, providers=["CPUExecutionProvider"])
        return [
            (photo, _by_class(best_labels(session.run(None, prepared(photo["jpeg"].tobytes()))[0][0])))
            for photo in self._draw(_CHECKED_PHOTOS, seed=2)
        ]


@dataclass(frozen=True)
class _Predictions:
    path: str

    def encode(self, request: Tensors) -> Message:
        return Message(self.path, {"Content-Type": "image/jpeg"}, request["jpeg"].tobytes())

    def decode(self, reply: bytes) -> np.ndarray:
        return _by_class(orjson.loads(reply)["predictions"][0])


class BatchlineJpeg(Batchline):
    def client(self, deployment: Deployment, transport: Transport) -> Client:
        return Client(deployment.http_port, _Predictions(f"/predictions/{deployment.model.name}"))


class MosecJpeg(Mosec):
    requirements = (*Mosec.requirements, f"pillow=={Image.__version__}")

    def prepare(self, deployment: Deployment) -> Command:
        command = super().prepare(deployment)
        python, _, *flags = command.words
        return replace(command, words=[python, HANDLERS / "mosec_jpeg.py", *flags])

    def client(self, deployment: Deployment, transport: Transport) -> Client:
        return Client(deployment.http_port, _Predictions("/inference"))


def run(effort: Effort) -> Iterator[Report]:
    workers = len(CORES)
    rivals = {"mosec": [MosecJpeg(workers=workers), MosecJpeg(workers=workers, batch=4, wait_ms=1)]}
    for summary, size, connections in (("thumbnail", (160, 120), 8), ("24-megapixel", (6000, 4000), 4)):
        model = _Classifier(graphs.resnet, partial(_photo, size))
        workload = Workload(f"A {summary} JPEG to labels", model, Transport.BINARY, connections, rivals)
        yield compare(workload, effort, BatchlineJpeg())


def _photo(size: tuple[int, int], random: np.random.Generator) -> Tensors:
    """Patches of colour under a fine grain, which gives the file a photo's size."""
    patches = Image.fromarray(random.integers(0, 240, (6, 8, 3), np.uint8)).resize(size, Image.BILINEAR)
    file = io.BytesIO()
    Image.fromarray(patches + random.integers(0, 16, (*size[::-1], 1), np.uint8)).save(
        file, "JPEG", quality=90
    )
    return {"jpeg": np.frombuffer(file.getvalue(), np.uint8)[np.newaxis]}


def _by_class(labels: list[dict]) -> np.ndarray:
    """The scores in their classes' places, so that a wrong label is a wrong answer."""
    scores = np.zeros(_CLASSES)
    scores[[int(each["label"]) for each in labels]] = [each["score"] for each in labels]
    return scores
