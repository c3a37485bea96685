"""Usage: with_kserve.py v1|v2|grpc ADDRESS"""

import asyncio
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

protocol, address = sys.argv[1:3]
URL = f"http://{address}"


async def refusal(call):
    try:
        await call
    except Exception as error:
        return str(error)
    raise AssertionError("it was not refused")


def request(model, array, datatype, binary):
    tensor = InferInput("x", list(array.shape), datatype)
    tensor.set_data_from_numpy(array, binary_data=binary)
    return InferRequest(model, [tensor])


async def check_v1(client):
    reply = await client.infer(URL, {"instances": [[1, 2], [3, 4]]}, "echo")
    assert reply["predictions"] == [{"y": [1, 2], "y2": [2, 4]}, {"y": [3, 4], "y2": [6, 8]}]
    assert (await client.infer(URL, {"inputs": [["a", "b"]]}, "text"))["predictions"] == [["a", "b"]]
    assert "ragged" in await refusal(client.infer(URL, {"instances": [[1], [2, 3]]}, "echo"))


async def check_v2(infer):
    numbers, words = np.array([[1.5, 2]], np.float32), np.array([["one", "two"]], object)
    for binary in (True, False):
        reply = await infer(request("echo", numbers, "FP32", binary))
        assert reply.get_output_by_name("y2").as_numpy().tolist() == [[3, 4]]
        reply = await infer(request("text", words, "BYTES", binary))
        assert reply.outputs[0].as_numpy().tolist() in ([["one", "two"]], [[b"one", b"two"]])
    assert "unknown model" in await refusal(infer(request("nope", numbers, "FP32", True)))


async def main():
    is_grpc = protocol == "grpc"
    client = InferenceGRPCClient(address) if is_grpc else InferenceRESTClient(RESTConfig(protocol=protocol))
    base = [] if is_grpc else [URL]
    assert await client.is_server_live(*base)
    assert await client.is_model_ready(*base, "echo")
    if protocol == "v1":
        await check_v1(client)
    else:
        assert await client.is_server_ready(*base)
        await check_v2(client.infer if is_grpc else lambda each: client.infer(URL, each, each.model_name))
    await client.close()
    print("passed")


asyncio.run(main())
