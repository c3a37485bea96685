"""Usage: with_tritonclient.py http|grpc|http.aio|grpc.aio ADDRESS"""

import asyncio
import inspect
import queue
import sys
from importlib import import_module

import numpy as np
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

protocol, address = sys.argv[1:3]
triton = import_module(f"tritonclient.{protocol}")
AS_JSON = {"as_json": True} if protocol.startswith("grpc") else {}
SCORES = np.array([[0.5, 2, 1, -1], [4, 3, 2, 5]], np.float32)


def inputs(array):
    return [
        triton.InferInput("x", list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
    ]


async def call(method, *arguments, **options):
    result = method(*arguments, **options)
    return await result if inspect.isawaitable(result) else result


async def refusal(method, *arguments, **options):
    try:
        await call(method, *arguments, **options)
    except InferenceServerException as error:
        return error.message()
    raise AssertionError(f"{method.__name__} was not refused")


async def describe(client):
    assert await call(client.is_server_live)
    assert await call(client.is_server_ready)
    assert "classification" in (await call(client.get_server_metadata, **AS_JSON))["extensions"]
    assert (await call(client.get_model_metadata, "echo", "1", **AS_JSON))["inputs"][0]["name"] == "x"
    config = await call(client.get_model_config, "batched", **AS_JSON)
    assert config.get("config", config)["max_batch_size"] == 8
    assert (await call(client.get_inference_statistics, "echo", **AS_JSON))["model_stats"][0][
        "name"
    ] == "echo"


async def infer(client):
    reply = await call(client.infer, "echo", inputs(SCORES), request_id="mine", priority=1, timeout=10**7)
    assert reply.as_numpy("y2").tolist() == (2 * SCORES).tolist()
    words = np.array([[b"one", "tw\u00f6".encode()]], object)
    assert (await call(client.infer, "text", inputs(words))).as_numpy("y").tolist() == words.tolist()
    best = [triton.InferRequestedOutput("y", class_count=2)]
    assert (await call(client.infer, "batched", inputs(SCORES), outputs=best)).as_numpy("y").tolist() == [
        [b"2.000000:1:dog", b"1.000000:2:fox"],
        [b"5.000000:3", b"4.000000:0:cat"],
    ]
    assert "unknown model" in await refusal(client.infer, "nope", inputs(SCORES))


async def manage(client):
    await call(client.unload_model, "pets")
    assert not await call(client.is_model_ready, "pets")
    index = await call(client.get_model_repository_index, **AS_JSON)
    states = {row["name"]: row["state"] for row in (index["models"] if AS_JSON else index)}
    assert (states["pets"], states["echo"]) == ("UNAVAILABLE", "READY")
    await call(client.load_model, "pets")
    assert await call(client.is_model_ready, "pets")


async def ask_for_the_unsupported(client):
    assert "system_shared_memory" in await refusal(client.register_system_shared_memory, "region", "/key", 8)
    assert "cuda_shared_memory" in await refusal(client.unregister_cuda_shared_memory)
    assert "trace" in await refusal(client.get_trace_settings, "echo")
    assert "logging" in await refusal(client.update_log_settings, {"log_info": False})
    assert "sequence" in await refusal(client.infer, "echo", inputs(SCORES), sequence_id=7)
    shared = triton.InferInput("x", [1, 2], "FP32").set_shared_memory("region", 8)
    assert "shared memory" in await refusal(client.infer, "echo", [shared])


async def stream(client):
    requests = [
        {"model_name": model, "inputs": inputs(SCORES * number), "request_id": str(number)}
        for number, model in enumerate(["echo", "nope", "echo"])
    ]
    if protocol == "grpc":
        arrived = queue.SimpleQueue()
        client.start_stream(lambda result, error: arrived.put((result, error)))
        for request in requests:
            client.async_stream_infer(**request)
        replies = [arrived.get(timeout=30) for _ in requests]
        client.stop_stream()
    else:

        async def sent():
            for request in requests:
                yield request

        replies = [reply async for reply in client.stream_infer(sent())]
    (first, _), (_, error), (last, _) = replies
    assert (first.get_response().id, last.get_response().id) == ("0", "2")
    assert "unknown model" in error.message()
    assert last.as_numpy("y").tolist() == (2 * SCORES).tolist()


async def main():
    client = triton.InferenceServerClient(address)
    for check in (describe, infer, manage, ask_for_the_unsupported, *[stream] * protocol.startswith("grpc")):
        await check(client)
    await call(client.close)
    print("passed")


asyncio.run(main())
