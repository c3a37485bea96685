"""A tokenizer for Triton's Python backend, which both servers run as it is. Word 7 is spelt "w7"."""

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.vocabulary = {f"w{token}": token for token in range(30_000)}

    def execute(self, requests):
        return [self.tokenize(request) for request in requests]

    def tokenize(self, request):
        (text,) = pb_utils.get_input_tensor_by_name(request, "text").as_numpy().ravel()
        ids = np.array([[self.vocabulary[word] for word in text.decode().split()]], np.int64)
        tensors = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        return pb_utils.InferenceResponse([pb_utils.Tensor(*item) for item in tensors.items()])
