"""Different lengths in one batch, through a real graph with masked attention."""

import numpy as np
import onnxruntime

from tests import graphs

# `fixed` has four columns at any length, and so must not be trimmed when the longest request has four too.
ATTENTION = """attention (float[rows, length, 4] x, int64[rows, length] mask)
        => (float[rows, length, 4] y, float[rows, 4] fixed)
        <float one = {1}, float far = {-1e9}, int64[1] middle = {1}, int64 first = {0}> {
    keys = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, keys)
    kept = Cast<to = 1>(mask)
    dropped = Sub(one, kept)
    bias = Mul(dropped, far)
    key_bias = Unsqueeze(bias, middle)
    masked = Add(scores, key_bias)
    weights = Softmax<axis = -1>(masked)
    y = MatMul(weights, x)
    fixed = Gather<axis = 1>(y, first)
}"""


def test_only_requests_whose_masks_hide_the_padding_are_padded(serve, pool):
    server = serve(ATTENTION, "--max-batch-size", 4, "--max-delay-ms", 2000)
    alone = onnxruntime.InferenceSession(graphs.parse(ATTENTION).SerializeToString())
    rng = np.random.default_rng(0)
    harmless, harmful = [[1], [1, 1, 1, 1], [0, 1], [1, 1, 0]], [[0, 0], [1, 2, 1]]
    requests = [
        {"x": rng.random((1, len(mask), 4), np.float32), "mask": np.array([mask])}
        for mask in harmless + harmful
    ]

    replies = pool.map(
        lambda request, transport: server.triton_infer(transport, "attention", request),
        requests,
        ["http", "grpc"] * 3,
    )

    for request, reply in zip(requests, replies, strict=True):
        for name, expected in zip(["y", "fixed"], alone.run(None, request), strict=True):
            np.testing.assert_allclose(reply.as_numpy(name), expected, rtol=1e-5, strict=True)
    assert server.batch_sizes("attention") == {4: 1, 1: 2}
    assert "lengths are padded together" in server.log
