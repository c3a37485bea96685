"""A cheap HTTP caller, and the forms in which it asks."""

import asyncio
import re
from array import array

import numpy as np
import orjson

from tests.faults.ledger import Answer, Refusal
from tests.servers import request_bytes

FORMS = ("json", "fastapi", "binary", "large json", "v1")
TYPE_CODES = {"FP32": "f", "INT64": "q"}

_LENGTH = re.compile(rb"\ncontent-length: (\d+)", re.IGNORECASE)
_JSON_LENGTH = re.compile(rb"\ninference-header-content-length: (\d+)", re.IGNORECASE)


def encode(question):
    if question.form == "v1":
        return _encode_v1(question)
    # The direct path leaves a request with a query string to FastAPI.
    path = f"/v2/models/{question.address}/infer" + "?slowly" * (question.form == "fastapi")
    inputs, blobs = [], []
    body = {"id": str(question.number), "inputs": inputs, "parameters": question.parameters}
    for name, datatype, shape, values in question.tensors:
        inputs.append({"name": name, "datatype": datatype, "shape": shape})
        if question.form == "binary":
            blobs.append(array(TYPE_CODES[datatype], values).tobytes())
            inputs[-1]["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            inputs[-1]["data"] = values
    if not blobs:
        return request_bytes(path, orjson.dumps(body))
    body["parameters"]["binary_data_output"] = True
    text = orjson.dumps(body)
    return request_bytes(path, b"".join([text, *blobs]), f"Inference-Header-Content-Length: {len(text)}")


def _encode_v1(question):
    is_torn = question.flaw == "torn"
    inputs = {name: np.resize(values, shape) for name, _, shape, values in question.tensors}
    body = {"inputs": inputs, "parameters": question.parameters}
    text = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
    return request_bytes(f"/v1/models/{question.address}:predict", text[:-1] if is_torn else text)


def _decode(question, head, body):
    if (status := int(head[9:12])) != 200:
        return Refusal(status, body.decode())
    if question.form == "binary":
        length = int(_JSON_LENGTH.search(head)[1])
        reply, values = orjson.loads(body[:length]), array("f", body[length:]).tolist()
    else:
        reply = orjson.loads(body)
        is_v1 = question.form == "v1"
        values = np.ravel(reply["predictions"]).tolist() if is_v1 else reply["outputs"][0]["data"]
    return Answer(values, reply["parameters"]["device"], None if question.form == "v1" else reply["id"])


class RestCaller(asyncio.Protocol):
    """One connection, with one request at a time."""

    def __init__(self, ledger):
        self._ledger = ledger
        self._loop = asyncio.get_running_loop()
        self._received = b""
        self._owed = None
        self._is_listening = True
        self.closed = self._loop.create_future()

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        self.closed.set_result(None)
        if self._owed:
            self._ledger.problems.append(f"missing: the server hung up on {self._owed[0]}")

    def ask(self, question):
        """The future is done once the reply has been judged."""
        self._owed = question, self._loop.create_future()
        self.transport.write(encode(question))
        return self._owed[1]

    def ask_by_half(self, question):
        """Whatever comes of it is not read as a reply."""
        self._ledger.give_up(question)
        self._is_listening = False
        self.transport.write(encode(question)[:-10])

    def vanish(self):
        if self._owed:
            self._ledger.give_up(self._owed[0])
        self._owed = None
        self.transport.abort()

    def data_received(self, data):
        if not self._is_listening:
            return
        self._received += data
        head, has_ended, body = self._received.partition(b"\r\n\r\n")
        if not has_ended or len(body) < (length := int(_LENGTH.search(head)[1])):
            return
        if not self._owed or len(body) > length:
            self._ledger.problems.append(f"doubled: nothing asked for {self._received[-300:]}")
            return
        (question, judged), self._owed, self._received = self._owed, None, b""
        self._ledger.judge(question, _decode(question, head, body))
        if not judged.cancelled():
            judged.set_result(None)
