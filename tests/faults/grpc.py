"""A cheap gRPC caller, and the forms in which it asks."""

import asyncio
from array import array
from collections import deque
from dataclasses import dataclass, field
from urllib.parse import unquote

import ngh2
from grpc import StatusCode
from tritonclient.grpc import service_pb2

from tests.faults.ledger import Answer, Refusal
from tests.faults.rest import TYPE_CODES
from tests.server.grpc.peer import INFER, STREAM, framed

FORMS = ("raw", "typed", "stream")

_STATUS_NAMES = {str(code.value[0]).encode(): code.name for code in StatusCode}
_CONTENTS = {"FP32": "fp32_contents", "INT64": "int64_contents"}
_MESSAGES_PER_STREAM = 200


def _head(path):
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    return [(name.encode(), value.encode()) for name, value in fields.items()]


_UNARY_HEAD, _STREAM_HEAD = _head(INFER), _head(STREAM)


def _encode(question):
    message = service_pb2.ModelInferRequest(model_name=question.address, id=str(question.number))
    for name, value in question.parameters.items():
        message.parameters[name].int64_param = value
    for name, datatype, shape, values in question.tensors:
        tensor = message.inputs.add(name=name, datatype=datatype, shape=shape)
        if question.form == "typed":
            getattr(tensor.contents, _CONTENTS[datatype]).extend(values)
        else:
            message.raw_input_contents.append(array(TYPE_CODES[datatype], values).tobytes())
    return framed(message)


def _decode(question, payload):
    if question.form == "stream":
        streamed = service_pb2.ModelStreamInferResponse.FromString(payload)
        if streamed.error_message:
            return Refusal(None, streamed.error_message)
        reply = streamed.infer_response
    else:
        reply = service_pb2.ModelInferResponse.FromString(payload)
    if question.form == "typed":
        values = list(reply.outputs[0].contents.fp32_contents)
    else:
        values = array("f", reply.raw_output_contents[0]).tolist()
    return Answer(values, reply.parameters["device"].string_param, reply.id)


@dataclass(slots=True)
class _Call:
    owed: deque = field(default_factory=deque)
    received: bytes = b""
    is_stream: bool = False


class GrpcCaller(asyncio.Protocol):
    """One connection, with any number of requests at a time."""

    def __init__(self, ledger):
        self._ledger = ledger
        self._loop = asyncio.get_running_loop()
        self._h2 = ngh2.Connection(ngh2.Role.CLIENT, ngh2.Configuration())
        self._calls = {}
        self._stream = self._streamed = 0
        self._flush_due = False
        self.closed = self._loop.create_future()

    def connection_made(self, transport):
        self.transport = transport
        self._h2.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: 1 << 20})
        self._h2.set_local_window_size(1 << 30)
        self.flush()

    def connection_lost(self, error):
        self.closed.set_result(None)
        for call in self._calls.values():
            self._ledger.problems += [f"missing: the server hung up on {owed[0]}" for owed in call.owed]

    def ask(self, question):
        """The future is done once the reply has been judged."""
        if question.form == "stream":
            if self._streamed % _MESSAGES_PER_STREAM == 0:
                self._stream = self._h2.send_request(_STREAM_HEAD)
                self._calls[self._stream] = _Call(is_stream=True)
            self._streamed += 1
            stream, is_last = self._stream, self._streamed % _MESSAGES_PER_STREAM == 0
        else:
            stream, is_last = self._h2.send_request(_UNARY_HEAD), True
            self._calls[stream] = _Call()
        self._h2.send_data(stream, _encode(question), end_stream=is_last)
        self._calls[stream].owed.append((question, judged := self._loop.create_future()))
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self.flush)
        return judged

    def ask_by_half(self, question):
        """Whatever comes of it is not read as a reply."""
        self._ledger.give_up(question)
        self._h2.send_data(self._h2.send_request(_UNARY_HEAD), _encode(question)[:-10], end_stream=False)
        self.flush()

    def cancel_calls(self):
        self.flush()
        for stream in self._calls:
            self._h2.reset_stream(stream, ngh2.ErrorCode.CANCEL)
        self._give_up()
        self.flush()

    def vanish(self):
        self.flush()
        self._give_up()
        self.transport.abort()

    def flush(self):
        self._flush_due = False
        if not self.transport.is_closing() and (data := self._h2.data_to_send()):
            self.transport.write(data)

    def data_received(self, data):
        self._h2.receive_data(data)
        for event in self._h2.events():
            match event:
                case ngh2.DataReceived(stream, chunk) if stream in self._calls:
                    self._read_messages(self._calls[stream], chunk)
                case ngh2.ResponseReceived(stream, fields) | ngh2.TrailersReceived(stream, fields):
                    if b"grpc-status" in (fields := dict(fields)) and stream in self._calls:
                        self._end(self._calls.pop(stream), fields)
                case ngh2.StreamReset(stream, code) if stream in self._calls:
                    self._ledger.problems.append(f"missing: the server reset a call with code {code}")
        self.flush()

    def _read_messages(self, call, chunk):
        data = call.received + chunk
        while len(data) >= (end := 5 + int.from_bytes(data[1:5])):
            if call.owed:
                self._judge(call, _decode(call.owed[0][0], data[5:end]))
            else:
                self._ledger.problems.append(f"doubled: nothing asked for {data[:300]}")
            data = data[end:]
        call.received = data

    def _end(self, call, trailers):
        status = _STATUS_NAMES[trailers[b"grpc-status"]]
        if call.owed and not call.is_stream and status != "OK":
            self._judge(call, Refusal(status, unquote(trailers[b"grpc-message"])))
        elif call.owed or status != "OK":
            self._ledger.problems.append(f"missing: a call that owed {len(call.owed)} ended with {trailers}")

    def _judge(self, call, reply):
        question, judged = call.owed.popleft()
        self._ledger.judge(question, reply)
        if not judged.cancelled():
            judged.set_result(None)

    def _give_up(self):
        for call in self._calls.values():
            for question, _ in call.owed:
                self._ledger.give_up(question)
        self._calls.clear()
        self._streamed = 0
