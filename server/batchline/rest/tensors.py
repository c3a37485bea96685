"""Inference in the Open Inference Protocol: tensors in and out, as JSON or binary data."""

from functools import partial

from batchline.dialects.amdinfer import strings
from batchline.models.model import Model
from batchline.rest.coding import JSON
from batchline.rest.handler import Encoded, Parser, RestInference
from batchline_protos.codecs.rest_reply import encode_reply, encode_small_reply
from batchline_protos.codecs.rest_request import decode_request
from batchline_protos.messages import Reply, Request


class TensorInference(RestInference):
    __slots__ = ("_binary_outputs",)

    takes_binary_tensors = True
    _binary_outputs: frozenset[str]

    def parser(self, model: Model) -> Parser:
        json_length = self._framing.json_length
        if (self.from_amdinfer or model.declared.lenient) and json_length is None:
            return partial(strings.decode_json_request, model.facts.signature)
        return partial(decode_request, model.facts.signature, json_length)

    def decode(self) -> Request:
        model = self.model
        request: Request
        if self._parsing or self.from_amdinfer or model.declared.lenient:
            request, self._binary_outputs = self._parsed()
        else:
            body, self._body = self._body, b""
            request, self._binary_outputs = decode_request(
                model.facts.signature, self._framing.json_length, body
            )
        if self._binary_outputs and not request.outputs and (front := model.front) and front.task:
            # The caller wants every output as binary data, and a picture's or a text's have other names.
            self._binary_outputs |= frozenset(front.pipeline().facts.signature.outputs_by_name)
        return request

    def encode(self, reply: Reply) -> Encoded:
        model, binary = self.model, self._binary_outputs
        is_usual = not (binary or self.from_amdinfer or self._service.options.compress_replies)
        if is_usual and (text := encode_small_reply(model.name, model.version, self.request_id, reply)):
            return 200, JSON, text
        encode = strings.encode_json_reply if self.from_amdinfer else encode_reply
        writer = partial(encode, model.name, model.version, self.request_id, reply, binary)
        return self._written(writer, reply, binary)
