"""Sentences to embeddings, against a mosec handler that tokenizes, pads and pools."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from batchline.hub.address import local_path
from benchmarks import graphs
from benchmarks.client import Client
from benchmarks.comparison import Workload
from benchmarks.dialects import OpenAiEmbeddings, Transport
from benchmarks.models import Model, Tensors
from benchmarks.peers.mosec import Mosec
from benchmarks.peers.peer import HANDLERS
from benchmarks.processes import CORES, Command
from benchmarks.servers import Deployment

_WORDS = (
    "the a of and to in is was for on with my your how why where when does can should order parcel refund "
    "train station morning garden river music teacher doctor window kitchen weather mountain library arrive "
    "cancel repair borrow explain quickly never yesterday broken cheap quiet northern password invoice"
)


@dataclass(frozen=True)
class SentenceModel(Model):
    """MiniLM as published. Its answers are those of each sentence run alone, with the graph's own pooling."""

    checked_requests: int = 16

    @cached_property
    def path(self) -> Path:
        return local_path(Path("hf://Xenova/all-MiniLM-L6-v2"))

    @cached_property
    def examples(self) -> list[tuple[Tensors, np.ndarray]]:
        session = onnxruntime.InferenceSession(self.build().SerializeToString())
        tokenizer = Tokenizer.from_file(str(self.path / "tokenizer.json")).compile()

        def embedding(text: str) -> np.ndarray:
            ids = np.array([tokenizer.encode(text, padding=None).ids])
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            (pooled,) = session.run(None, inputs)[0]
            return pooled / np.linalg.norm(pooled)

        requests = self._draw(self.checked_requests, seed=2)
        return [(request, np.stack([embedding(text) for text in request["text"]])) for request in requests]


@dataclass(frozen=True)
class MosecEmbedder(Mosec):
    requirements = (*Mosec.requirements, "tokenizers")

    def prepare(self, deployment: Deployment) -> Command:
        command = super().prepare(deployment)
        python, _, *flags = command.words
        return replace(command, words=[python, HANDLERS / "mosec_embedder.py", *flags, "--timeout=30000"])

    def client(self, deployment: Deployment, transport: Transport) -> Client:
        return Client(deployment.http_port, OpenAiEmbeddings("/inference"))


def _sentences(count: int, random: np.random.Generator) -> Tensors:
    """Of about 4 to 24 tokens."""
    lengths = random.integers(2, 22, count, endpoint=True)
    return {"text": np.array([" ".join(random.choice(_WORDS.split(), size)) for size in lengths], object)}


_ALL = len(CORES)
_ONE = SentenceModel(graphs.minilm, partial(_sentences, 1), lengths_vary=True)
_THOUSAND = SentenceModel(graphs.minilm, partial(_sentences, 1000), checked_requests=1)
_ALONE = {"mosec": [MosecEmbedder(threads=_ALL, spin=True), MosecEmbedder(threads=_ALL)]}

EMBEDDING_WORKLOADS = {
    "embeddings": Workload(
        "A short sentence to its embedding",
        _ONE,
        Transport.OPENAI,
        64,
        {"mosec": [MosecEmbedder(workers=_ALL, batch=batch, wait_ms=1) for batch in (1, 4, 8, 32)]},
    ),
    "embeddings-one": Workload("A short sentence to its embedding", _ONE, Transport.OPENAI, 1, _ALONE),
    "embeddings-1000": Workload(
        "A thousand sentences in a request", _THOUSAND, Transport.OPENAI, 1, _ALONE, least_seconds=20
    ),
}
