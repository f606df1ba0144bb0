"""A reply's message, and the way from it to the result that a user gets.

>>> request = Request("Erase", read_as(EraseResult))

A result type is a dataclass with the names of the reply's fields, so it needs no reader of its own.
A field that may be None is None if the reply leaves it unset, and `found` follows from `rows`.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar, get_args

import numpy as np

from hashery._errors import FailedPreconditionError, malformed_reply
from hashery._protocol import DTYPES, Message
from hashery._tensors.convert import STORAGE
from hashery._tensors.cuda import Elements, GpuArray, copy, on_host
from hashery._tensors.kind import NUMPY, Kind
from hashery._transport.attachments import ATTACHMENT_BUFFER
from hashery._transport.loans import Lease
from hashery._transport.staging import Buffer

Result = TypeVar("Result")

_LEAST_KEPT_BYTES = 2**18
_DTYPE_NAMES = {number: dtype for dtype, number in DTYPES.items()}
# The dtypes that users get as they are stored.
_PLAIN_STORAGE = {DTYPES[dtype]: x for dtype, x in STORAGE.items() if dtype != "bfloat16"}


class Reply:
    """A reply that borrows its tensors, and so is valid only until its reader returns."""

    __slots__ = ("_attachments", "_buffer", "_lease", "kind", "message")

    def __init__(
        self,
        message: Message,
        kind: Kind,
        attachments: Sequence[memoryview] = (),
        buffer: Buffer | None = None,
        lease: Lease | None = None,
    ) -> None:
        """`lease` is the buffer's, if results may stay in it."""
        self.message = message
        self.kind = kind
        self._attachments = attachments
        self._buffer = buffer
        self._lease = lease

    def result(self, result_type: type[Result], message: Message, **given: Any) -> Result:
        """Fills a dataclass from `message`, which is the reply's or lies inside it, and `given`."""
        readers, has_found = _readers(result_type, type(message))  # type: ignore[arg-type]
        values: dict[str, Any] = {}
        for name, read, is_optional in readers:
            value = getattr(message, name)
            if read is None:
                values[name] = (value or None) if is_optional else value
            else:
                is_absent = is_optional and not message.HasField(name)
                values[name] = None if is_absent else read(self, value)
        if has_found:
            values["found"] = self.kind.found(values["rows"])
        return result_type(**(values | given))

    def array(self, tensor: Message) -> Any:
        """A new array of the reply's kind."""
        # The short way, for the small NumPy results of most calls.
        storage, shape = _PLAIN_STORAGE.get(tensor.dtype), tensor.shape
        if self.kind is NUMPY and storage is not None and len(shape) == 1:
            data = tensor.data
            if data and len(data) == shape[0] * storage.itemsize:
                return np.frombuffer(data, storage).copy()
        dtype = dtype_of(tensor)
        elements = self.elements(tensor, dtype)
        if isinstance(elements, np.ndarray):
            return self.kind.from_host(on_host(self._kept(tensor, elements)), dtype)
        if not isinstance(elements, GpuArray) or self.kind.gpu is not elements.gpu:
            return self.kind.from_host(on_host(elements), dtype)
        result = self.kind.empty_on_gpu(dtype, elements.shape)
        copy(elements, result)
        return self.kind.from_gpu(result.owner, dtype)

    def kept(self, tensor: Message) -> Elements:
        """Elements that outlive the reply, on the device where it has them."""
        return self._kept(tensor, self.elements(tensor, dtype_of(tensor)))

    def fill(self, tensor: Message, address: int, size: int) -> bool:
        """Copies a staged tensor of that size to memory on its buffer's device, if it is staged."""
        buffer, staged = self._buffer, tensor.staged
        if buffer is None or staged.buffer != buffer.number:
            return False
        try:
            source = buffer.address + buffer.offset_in_reply(staged, size)
        except ValueError as error:
            raise malformed_reply(error) from None
        buffer.copy_bytes(address, source, size, self.kind.stream)
        return True

    def skip(self, tensor: Message) -> None:
        """Says that a tensor will not be read, so that its memory can go."""

    def columns(self, columns: Sequence[Message]) -> dict[str, Any]:
        return {column.name: self.array(column.values) for column in columns} if columns else {}

    def part(self, message: Message, kind: Kind) -> "Reply":
        """A reply that lies inside this one."""
        return Reply(message, kind, self._attachments, self._buffer, self._lease)

    def elements(self, tensor: Message, dtype: str) -> Elements:
        storage, shape = STORAGE[dtype], tuple(tensor.shape[:])
        data = tensor.data
        try:
            if not data and tensor.HasField("staged"):
                staged = tensor.staged
                if staged.buffer != ATTACHMENT_BUFFER and self._buffer is not None:
                    return self._buffer.view(staged, storage, shape)
                if staged.buffer != ATTACHMENT_BUFFER or staged.offset < 0:
                    raise ValueError("a tensor is staged, but the request offered no reply buffer")
                data = self._attachments[staged.offset]
            array = np.frombuffer(data, storage)
            if array.shape == shape:
                return array
            if len(array) != math.prod(shape):
                raise ValueError(f"{len(data)} bytes for a tensor of {dtype}{list(shape)}")
            return array.reshape(shape)
        except (IndexError, ValueError) as error:
            raise malformed_reply(error) from None

    def _kept(self, tensor: Message, view: Elements) -> Elements:
        lease, is_on_gpu = self._lease, isinstance(view, GpuArray)
        # A few bytes that the caller keeps should not hold a large buffer.
        if (
            lease is not None
            and tensor.staged.buffer == lease.loan.buffer.number
            and (is_on_gpu or view.nbytes >= _LEAST_KEPT_BYTES)
            and not tensor.data
        ):
            return lease.keeping(view)
        if is_on_gpu:
            own: Elements = self.kind.empty_on_gpu(dtype_of(tensor), view.shape)
        else:
            own = np.empty(view.shape, view.dtype)
        copy(view, own)
        return own


def read_as(result_type: type[Result]) -> Callable[[Reply], Result]:
    return lambda reply: reply.result(result_type, reply.message)


def read_nothing(_: Reply) -> None:
    return None


@cache
def _readers(result_type: Any, message_type: Any) -> tuple[list[tuple[str, Any, bool]], bool]:
    """Each shared field's name, reader and whether it may be None; and whether there is `found`."""
    types = {field.name: field.type for field in dataclasses.fields(result_type)}
    readers = []
    for field in message_type.DESCRIPTOR.fields:
        if wanted := types.get(field.name):
            is_optional = type(None) in get_args(wanted)
            read = _reader(field, get_args(wanted)[0] if is_optional else wanted)
            readers.append((field.name, read, is_optional))
    return readers, "found" in types and "rows" in types


def _reader(source: Any, wanted: Any) -> Callable[[Reply, Any], object] | None:
    """None for a scalar, which is taken as it is."""
    if source.message_type is None:
        return (lambda _, numbers: tuple(numbers)) if get_args(wanted) else None
    if source.message_type.name == "Tensor":
        return lambda reply, tensor: reply.array(tensor)
    if source.message_type.name == "ColumnValues":
        return Reply.columns
    if entry_types := get_args(wanted):
        return lambda reply, entries: tuple(reply.result(entry_types[0], x) for x in entries)
    return lambda reply, inner: reply.result(wanted, inner)


def dtype_of(tensor: Message) -> str:
    try:
        return _DTYPE_NAMES[tensor.dtype]
    except KeyError:
        cause = f"the reply has a tensor of dtype {tensor.dtype}, which needs a newer client"
        raise FailedPreconditionError(cause) from None
