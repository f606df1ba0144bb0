"""Calls a server with messages that the client would refuse to send."""

import math
from functools import partial

import grpc
import numpy as np
from google.protobuf import empty_pb2, unknown_fields

from hashery._protocol import DTYPES, METHODS, message
from hashery._transport.local_token import find_local_token

ELEMENTS = {number: word for word, number in DTYPES.items()}


def tensor(values, element="int64", **overrides):
    """A well-formed Tensor's fields, with `overrides` put over them."""
    array = np.asarray(values, element)
    return {"dtype": DTYPES[element], "shape": array.shape, "data": array.tobytes()} | overrides


def local_token(address):
    """What the server at that address left for its own user, or None."""
    found = find_local_token(address)
    return found and found.text


def bearer(token):
    """A call's metadata."""
    return [("authorization", f"Bearer {token}")] if token else []


class Channel:
    """gRPC's channel, whose calls show the server's local token if it has one."""

    def __init__(self, address):
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self._address = address
        self._channel = grpc.insecure_channel(address, options)
        self.close = self._channel.close

    def __getattr__(self, shape):
        """`unary_unary`, `unary_stream` and so on."""
        metadata = bearer(local_token(self._address))
        return lambda path: partial(getattr(self._channel, shape)(path), metadata=metadata)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def channel(address):
    return Channel(address)


def call_with_bytes(address, method_name, payload):
    method = METHODS[method_name]
    with channel(address) as connection:
        if method.shape == "unary_stream":
            replies = connection.unary_stream(method.path)(payload, 60)
            return [method.reply_class.FromString(reply) for reply in replies]
        return method.reply_class.FromString(connection.unary_unary(method.path)(payload, 60))


def call(address, method_name, **fields):
    payload = message(f"{method_name}Request", **fields).SerializeToString()
    return call_with_bytes(address, method_name, payload)


def refusal(address, method_name, **fields):
    """The code's name and the message of a call that must fail."""
    try:
        call(address, method_name, **fields)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    raise AssertionError(f"the server accepted this {method_name}")


def string_field(number, text):
    """A message with one short string field, as health and reflection requests are."""
    return bytes([number << 3 | 2, len(text)]) + text.encode()


def fields(payload, number):
    parsed = empty_pb2.Empty.FromString(payload)
    return [f.data for f in unknown_fields.UnknownFieldSet(parsed) if f.field_number == number]


def check_health(address, service):
    with channel(address) as connection:
        check = connection.unary_unary("/grpc.health.v1.Health/Check")
        return fields(check(string_field(1, service), 60), 1)


def array(tensor_message):
    """The elements of a Tensor that has them as `data`."""
    element = ELEMENTS[tensor_message.dtype]
    return np.frombuffer(tensor_message.data, element).reshape(tensor_message.shape)


def byte_count(tensor_message):
    return math.prod(tensor_message.shape) * np.dtype(ELEMENTS[tensor_message.dtype]).itemsize


def tensors_in(parent):
    """Every Tensor within a message."""
    if parent.DESCRIPTOR.name == "Tensor":
        yield parent
        return
    for field, value in parent.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from tensors_in(child)


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def number_field(number, value):
    return varint(number << 3) + varint(value)


def bytes_field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload
