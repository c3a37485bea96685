"""A Triton model whose requests are Python expressions. Each gives a response, or a value to put in one."""

import json
import os  # noqa: F401
import threading
import time  # noqa: F401

import numpy as np
import triton_python_backend_utils as pb


def reply(**arrays):
    return pb.InferenceResponse([pb.Tensor(name, array) for name, array in arrays.items()])


def throw(error):
    raise error


class TritonPythonModel:
    def initialize(self, args):
        self.args, self.config = args, json.loads(args["model_config"])
        self.thread = threading.current_thread()

    def execute(self, requests):
        responses = []
        for request in requests:
            code = pb.get_input_tensor_by_name(request, "code").as_numpy().flat[0]
            x = pb.get_input_tensor_by_name(request, "x")
            value = eval(code, globals() | {"self": self, "request": request, "requests": requests, "x": x})
            if isinstance(value, tuple):
                return value[0]
            is_response = isinstance(value, pb.InferenceResponse | None)
            responses.append(value if is_response else reply(text=np.array([json.dumps(value)], object)))
        return responses
