"""Workers that misbehave on cue. Servers under test find them as they would any installed plugin."""

import time

from batchline import InvalidInputError, Result, TensorSpec, Worker


class Echo(Worker):
    inputs = (TensorSpec("x", "FP32", [-1, -1]),)
    outputs = (TensorSpec("y", "FP32", [-1, -1]),)
    independent_rows = True


class Gated(Echo):
    """Notes each batch's first column in its file, and then waits while a file `closed` lies beside that."""

    suffixes = (".gated",)

    def load(self):
        self.wait_while("loading")
        return super().load()

    def infer(self, inputs):
        with self.path.open("a") as journal:
            print(inputs["x"][:, 0].tolist(), file=journal)
        self.wait_while("closed")
        return {"y": inputs["x"]}

    def wait_while(self, name):
        while self.path.with_name(name).exists():
            time.sleep(0.002)


class Picky(Echo):
    suffixes = (".picky",)

    def infer(self, inputs):
        if (inputs["x"] == -1).any():
            raise InvalidInputError("x must not hold -1")
        if (inputs["x"] == -2).any():
            raise RuntimeError("a secret\nforged line")
        if (inputs["x"] == -3).any():
            raise SystemExit(3)
        return {"y": inputs["x"].astype("float64") if (inputs["x"] == -4).any() else inputs["x"]}


class Parrot(Echo):
    """Gives each request its own id and parameters back, as reply parameters."""

    suffixes = (".parrot",)

    def run(self, batch):
        heard = {
            index: {
                "heard_id": request.id,
                **request.parameters,
                **{f"x.{name}": value for name, value in request.input_parameters.get("x", {}).items()},
            }
            for index, request in enumerate(batch.requests)
        }
        return Result({"y": batch.inputs["x"]}, parameters=heard)


class Summing(Echo):
    """Declares independent rows, wrongly."""

    suffixes = (".summing",)

    def infer(self, inputs):
        return {"y": inputs["x"].sum(axis=0, keepdims=True)}


class Blob(Worker):
    suffixes = (".blob",)
    inputs = (TensorSpec("x", "BYTES", [-1]),)
    outputs = (TensorSpec("y", "BYTES", [-1]),)

    def infer(self, inputs):
        return {"y": inputs["x"]}
