"""Usage: with_amdinfer.py http|grpc ADDRESS REPOSITORY. It runs on Python 3.10."""

import sys

import amdinfer
import numpy as np

protocol, address, repository = sys.argv[1:]
client = amdinfer.GrpcClient(address) if protocol == "grpc" else amdinfer.HttpClient(f"http://{address}")
IMAGE = np.arange(-12, 12, dtype=np.int8).reshape(2, 4, 3)
XMODEL = f"{repository}/amd/1/net.xmodel"


def parameters(**values):
    filled = amdinfer.ParameterMap()
    for name, value in values.items():
        filled.put(name, value)
    return filled


def refusal(call, *arguments):
    try:
        call(*arguments)
    except (amdinfer.BadStatus, amdinfer.RuntimeError) as error:
        return str(error)
    raise AssertionError("it was not refused")


def only_output(reply):
    assert not reply.isError(), reply.getError()
    (output,) = reply.getOutputs()
    return output


def check_copies(model, version=""):
    output = only_output(client.modelInfer(model, amdinfer.ImageInferenceRequest(IMAGE), version))
    assert (output.shape, output.datatype) == ([2, 4, 3], amdinfer.DataType.INT8)
    assert output.getInt8Data().tolist() == IMAGE.ravel().tolist()


amdinfer.waitUntilServerReady(client)
assert client.serverLive()
assert amdinfer.serverHasExtension(client, "vitis")
assert not amdinfer.serverHasExtension(client, "tfzendnn")
assert not client.hasHardware("DPUCADF8H", 1)

endpoint = client.workerLoad("Xmodel", parameters(model=XMODEL))
assert endpoint == "xmodel" == client.workerLoad("xmodel", parameters(model=XMODEL))
other = client.workerLoad("xmodel", parameters(model=XMODEL, batch_size=4, timeout=5, share=False))
assert other == "xmodel-0"
amdinfer.waitUntilModelReady(client, endpoint)
assert {endpoint, other, "amd"} <= set(client.modelList())
assert client.modelMetadata(endpoint).getInputs()[0].name == "x"
check_copies(endpoint)
requests = [amdinfer.ImageInferenceRequest(IMAGE.astype(np.float32) * step / 64) for step in range(4)]
for step, reply in enumerate(amdinfer.inferAsyncOrdered(client, other, requests)):
    assert (only_output(reply).getFp32Data() * 64).tolist() == (IMAGE.ravel() * step).tolist()
client.workerUnload(endpoint)
amdinfer.unloadModels(client, [other])
amdinfer.waitUntilModelNotReady(client, other)
assert {endpoint, other}.isdisjoint(client.modelList())

assert "not a file" in refusal(client.workerLoad, "xmodel", parameters(model=f"{repository}/missing.xmodel"))
assert "'next'" in refusal(client.workerLoad, "xmodel", parameters(model=XMODEL, next="amd"))

client.modelUnload("amd")
assert not client.modelReady("amd")
client.modelLoad("amd")
check_copies("amd")
client.modelUnload("amd", "1")
client.modelLoad("amd", parameters(batch_size=2), "1")
assert client.modelReady("amd", "1")
check_copies("amd", "1")

# Models that didn't come from amdinfer are lenient to its callers too.
reply = client.modelInfer("mixed", amdinfer.ImageInferenceRequest([np.float32([5, 7]), np.int32([1, 2])]))
assert only_output(reply).getFp32Data().tolist() == [4, 5]

string = amdinfer.InferenceRequestInput()
string.name, string.datatype, string.shape = "words", amdinfer.DataType.BYTES, [5]
string.setStringData(amdinfer.stringToArray("hello"))
request = amdinfer.InferenceRequest()
request.addInputTensor(string)
assert bytes(only_output(client.modelInfer("text", request)).getStringData()) == b"hello"

print("passed")
