"""Encodes and decodes messages without handing their large tensors to Protocol Buffers.

It would copy each of them several times. So their bytes stay beside the message, as attachments:
the tensor is `staged` in buffer 0, with the attachment's position as its offset. That form never
leaves the process, and what is sent is an ordinary encoded message.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError

from hashery._errors import malformed_reply
from hashery._protocol import Message, message_class

# Fewer bytes than this are copied sooner than they are kept apart or staged.
SMALL_BYTES = 32 * 2**10
ATTACHMENT_BUFFER = 0

_Piece: TypeAlias = bytes | memoryview
# From a field of a Tensor, by number and value, to the one that takes its place.
_Swap: TypeAlias = Callable[[int, memoryview], tuple[int, _Piece]]

_TENSOR = message_class("Tensor").DESCRIPTOR
_DATA, _STAGED = (_TENSOR.fields_by_name[name].number for name in ("data", "staged"))
_Staged = message_class("Staged")
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def encode(message: Message, attachments: Sequence[memoryview]) -> bytes:
    """Copies each attachment once."""
    encoded: bytes = message.SerializeToString()
    if not attachments:
        return encoded

    def attach(number: int, value: memoryview) -> tuple[int, _Piece]:
        if number == _STAGED:
            staged = _Staged.FromString(bytes(value))
            if staged.buffer == ATTACHMENT_BUFFER:
                return _DATA, attachments[staged.offset]
        return number, value

    return b"".join(_rewrite(memoryview(encoded), message.DESCRIPTOR, attach, 0))


def decode(reply_class: Any, payload: _Piece) -> tuple[Message, list[memoryview]]:
    """The message, and its attachments, which are views of `payload`."""
    attachments: list[memoryview] = []
    try:
        if len(payload) >= 2 * SMALL_BYTES:
            payload = _detach(reply_class.DESCRIPTOR, memoryview(payload), attachments)
        return reply_class.FromString(bytes(payload)), attachments
    except (DecodeError, IndexError) as error:
        raise malformed_reply(error) from None


def _detach(descriptor: Any, payload: memoryview, attachments: list[memoryview]) -> bytes:
    def detach(number: int, value: memoryview) -> tuple[int, _Piece]:
        if number != _DATA:
            return number, value
        attachments.append(value)
        return _STAGED, _Staged(offset=len(attachments) - 1).SerializeToString()

    return b"".join(_rewrite(payload, descriptor, detach, SMALL_BYTES))


def _rewrite(encoded: memoryview, descriptor: Any, swap: _Swap, smallest: int) -> list[_Piece]:
    """The message in pieces, with `swap` applied to Tensors' fields of `smallest` bytes up."""
    pieces: list[_Piece] = []
    copied = 0
    for number, start, value, end in _delimited_fields(encoded):
        field = descriptor.fields_by_number.get(number)
        if field is None or len(value) < smallest:
            continue
        if descriptor.full_name == _TENSOR.full_name:
            number, piece = swap(number, value)
            inner = [piece]
        elif field.message_type is not None:
            inner = _rewrite(value, field.message_type, swap, smallest)
        else:
            continue
        header = _varint(number << 3 | _DELIMITED) + _varint(sum(map(len, inner)))
        pieces += (encoded[copied:start], header, *inner)
        copied = end
    return [*pieces, encoded[copied:]]


def _delimited_fields(encoded: memoryview) -> Iterator[tuple[int, int, memoryview, int]]:
    """The number, the start, the value and the end of each field that has a length."""
    position = 0
    while position < len(encoded):
        start = position
        tag, position = _read_varint(encoded, position)
        wire_type = tag & 7
        if wire_type == _DELIMITED:
            length, position = _read_varint(encoded, position)
            position += length
            if position > len(encoded):
                raise DecodeError("a field passes the end of its message")
            yield tag >> 3, start, encoded[position - length : position], position
        elif wire_type == _VARINT:
            _, position = _read_varint(encoded, position)
        elif wire_type in (_FIXED64, _FIXED32):
            position += 8 if wire_type == _FIXED64 else 4
        else:
            raise DecodeError(f"wire type {wire_type}")


def _read_varint(encoded: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        byte = encoded[start + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError("a varint of more than 10 bytes")


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)
