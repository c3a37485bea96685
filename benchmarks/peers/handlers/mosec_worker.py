"""The mosec service: one stage, so nothing is pickled between processes."""

import mosec
import numpy as np
import orjson
import simdjson
from engine import SETTINGS, Engine, Tensors

INPUTS = [(spec["name"], np.dtype(spec["dtype"]), spec["shape"]) for spec in SETTINGS["inputs"]]


class OnnxWorker(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self._engine = Engine()
        self._parser = simdjson.Parser()

    def deserialize(self, data: bytes) -> Tensors:
        if SETTINGS["binary"]:
            ((name, dtype, shape),) = INPUTS
            return {name: np.frombuffer(data, dtype).reshape(shape)}
        # simdjson fills a buffer without making a Python object for each number.
        document = self._parser.parse(data)
        request = {}
        for place, (name, dtype, shape) in enumerate(INPUTS):
            code, parsed_type = ("d", np.float64) if dtype.kind == "f" else ("i", np.int64)
            values = np.frombuffer(document[place].as_buffer(of_type=code), parsed_type)
            request[name] = values.astype(dtype, copy=False).reshape(shape)
        return request

    def forward(self, data: Tensors | list[Tensors]) -> np.ndarray | list[np.ndarray]:
        # mosec passes a list only when batching is on.
        return self._engine.run(data) if isinstance(data, list) else self._engine.run([data])[0]

    def serialize(self, data: np.ndarray) -> bytes:
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)


def serve(worker: type[mosec.Worker]) -> None:
    server = mosec.Server()
    server.append_worker(
        worker,
        num=SETTINGS["workers"],
        max_batch_size=SETTINGS["batch"],
        max_wait_time=SETTINGS["wait_ms"],
    )
    server.run()


if __name__ == "__main__":
    serve(OnnxWorker)
