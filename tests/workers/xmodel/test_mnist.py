"""Real compiled networks read the 10,000 test digits, served to concurrent callers."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from tests.servers import Server, triton_inputs
from tests.workers.xmodel.networks import PRELU, SHARED, folder_with, needs_shared_files

pytestmark = needs_shared_files


def read_idx(name, header_bytes):
    return np.frombuffer(
        gzip.decompress((SHARED / "mnist" / name).read_bytes()), np.uint8, offset=header_bytes
    )


def correct_digits(path, scale):
    images = read_idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1).astype(np.float32) / scale

    def caller(number, share):
        transport = ["http", "grpc"][number % 2]
        with server.client(transport) as client:
            requests = (triton_inputs(transport, {given: rows}) for rows in np.array_split(share, 150))
            return np.concatenate([client.infer("m", request).as_numpy(wanted) for request in requests])

    with closing(Server(path, "--name", "m")) as server, ThreadPoolExecutor(8) as callers:
        metadata = server.call("/v2/models/m").json
        given, wanted = metadata["inputs"][0]["name"], metadata["outputs"][0]["name"]
        scores = np.concatenate(list(callers.map(caller, range(8), np.split(images, 8))))
    return (scores.reshape(-1, 10).argmax(axis=1) == read_idx("t10k-labels-idx1-ubyte.gz", 8)).sum()


def test_the_pynq_classifier():
    assert correct_digits(SHARED / "xmodels/mnist_pynq_zdx8g.xmodel", 255) == 9864


@pytest.mark.parametrize("target", ["zdx8g_isa1_v30", "ahx8h", "vdx8g_isa3", "v2dx8g", "vdx8h"])
def test_the_network_with_a_custom_operator(tmp_path, target):
    folder = folder_with(tmp_path, SHARED / f"xmodels/mnist_customop_{target}.xmodel", PRELU, Mylayer="prelu")
    assert correct_digits(folder, 1) == 9284
