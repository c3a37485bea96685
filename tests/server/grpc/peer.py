"""An HTTP/2 caller that does only what it is told, and the messages that it sends."""

import socket
import struct
from collections import defaultdict
from dataclasses import dataclass, field

import ngh2
import numpy as np
from tritonclient.grpc import service_pb2

INFER = "/inference.GRPCInferenceService/ModelInfer"
STREAM = "/inference.GRPCInferenceService/ModelStreamInfer"


def request(values=(1,), model="echo", **fields):
    array = np.array([values], np.float32)
    inputs = [{"name": "x", "datatype": "FP32", "shape": array.shape}]
    return service_pb2.ModelInferRequest(
        model_name=model, inputs=inputs, raw_input_contents=[array.tobytes()], **fields
    )


def values_of(response):
    return np.frombuffer(response.raw_output_contents[0], np.float32).tolist()


def prefix(length, flag=0):
    return struct.pack(">BI", flag, length)


def framed(message, flag=0):
    payload = message if isinstance(message, bytes) else message.SerializeToString()
    return prefix(len(payload), flag) + payload


@dataclass
class Answer:
    fields: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    reset: int | None = None
    is_closed: bool = False

    @property
    def status(self):
        return int(self.fields["grpc-status"])

    @property
    def messages(self):
        messages, start = [], 0
        while start < len(self.body):
            end = start + 5 + struct.unpack_from(">I", self.body, start + 1)[0]
            messages.append(bytes(self.body[start + 5 : end]))
            start = end
        return messages


class Peer:
    def __init__(self, port, *, takes_replies=True, window=65_535):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        configuration = ngh2.Configuration(
            auto_window_update=takes_replies, max_send_header_block_length=1 << 20
        )
        self.h2 = ngh2.Connection(ngh2.Role.CLIENT, configuration)
        self.h2.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: window})
        self.h2.set_local_window_size(1 << 30)
        self.answers = defaultdict(Answer)
        self.goodbyes = []
        self.pongs = 0
        self.is_closed = False

    def open(self, path=INFER, body=b"", *, end=False, headers=None):
        """Nothing leaves before `flush` or `until`."""
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
        fields |= {"content-type": "application/grpc", "te": "trailers"} | (headers or {})
        stream = self.h2.send_request([(name.encode(), value.encode()) for name, value in fields.items()])
        self.h2.send_data(stream, body, end_stream=end)
        return stream

    def call(self, body, path=INFER, **options):
        return self.answer(self.open(path, body, end=True, **options))

    def answer(self, stream):
        self.until(lambda: self.answers[stream].is_closed)
        return self.answers[stream]

    def flush(self):
        if data := self.h2.data_to_send():
            self.socket.sendall(data)
        self._note_events()

    def settle(self):
        """Returns once the server has seen all that could be sent."""
        self.flush()
        wanted = self.pongs + 1
        self.h2.ping()
        self.until(lambda: self.pongs == wanted)

    def until(self, condition):
        self.flush()
        while not condition():
            assert not self.is_closed
            if data := self.socket.recv(1 << 20):
                self.h2.receive_data(data)
                self.flush()
            self.is_closed |= not data

    def close(self):
        self.socket.close()

    def _note_events(self):
        for event in self.h2.events():
            match event:
                case ngh2.ResponseReceived(stream, fields) | ngh2.TrailersReceived(stream, fields):
                    self.answers[stream].fields |= {name.decode(): value.decode() for name, value in fields}
                case ngh2.DataReceived(stream, data):
                    self.answers[stream].body += data
                case ngh2.StreamReset(stream, code):
                    self.answers[stream].reset = code
                case ngh2.StreamClosed(stream):
                    self.answers[stream].is_closed = True
                case ngh2.GoAwayReceived(last_stream):
                    self.goodbyes.append(last_stream)
                case ngh2.PingAcknowledged():
                    self.pongs += 1
                case ngh2.ConnectionClosed():
                    self.is_closed = True


def read_to_end(connection):
    received = bytearray()
    try:
        while data := connection.recv(1 << 20):
            received += data
    except ConnectionResetError:
        pass
    return bytes(received)
