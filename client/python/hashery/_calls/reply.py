"""A reply's message, and the way from its tensors to the arrays that users get."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from hashery._errors import FailedPreconditionError, MixedReadError, malformed_reply
from hashery._protocol import DTYPES, Message
from hashery._tensors.convert import STORAGE
from hashery._tensors.cuda import Elements, GpuArray, copy, on_host
from hashery._tensors.kind import NUMPY, Kind
from hashery._transport.attachments import ATTACHMENT_BUFFER

_DTYPE_NAMES = {number: dtype for dtype, number in DTYPES.items()}
# The dtypes that users get as they are stored.
_PLAIN_STORAGE = {DTYPES[dtype]: x for dtype, x in STORAGE.items() if dtype != "bfloat16"}


class Room(Protocol):
    """The part of a staging buffer that a reply's tensors may be in."""

    def view(self, staged: Message, storage: np.dtype[Any], shape: tuple[int, ...]) -> Elements: ...


class Reply:
    """Its tensors are borrowed, so it is good only until its reader returns."""

    __slots__ = ("_attachments", "_room", "kind", "message")

    def __init__(
        self,
        message: Message,
        kind: Kind,
        attachments: Sequence[memoryview] = (),
        room: Room | None = None,
    ) -> None:
        self.message = message
        self.kind = kind
        self._attachments = attachments
        self._room = room

    def array(self, tensor: Message) -> Any:
        """A new array of the reply's kind."""
        # The short way, for the small NumPy results of most calls.
        storage = _PLAIN_STORAGE.get(tensor.dtype)
        if self.kind is NUMPY and storage is not None and (data := tensor.data):
            shape = tensor.shape
            if len(shape) == 1 and len(data) == shape[0] * storage.itemsize:
                return np.frombuffer(data, storage).copy()
        dtype = _dtype_of(tensor)
        elements = self.elements(tensor, dtype)
        if isinstance(elements, np.ndarray):
            return self.kind.from_host(elements.copy(), dtype)
        if not isinstance(elements, GpuArray) or self.kind.gpu is not elements.gpu:
            return self.kind.from_host(on_host(elements), dtype)
        result = self.kind.empty_on_gpu(dtype, elements.shape)
        copy(elements, result)
        return self.kind.from_gpu(result.owner, dtype)

    def optional_array(self, field: str) -> Any:
        return self.array(getattr(self.message, field)) if self.message.HasField(field) else None

    def columns(self, columns: Sequence[Message]) -> dict[str, Any]:
        return {column.name: self.array(column.values) for column in columns} if columns else {}

    def part(self, message: Message, kind: Kind) -> "Reply":
        """A reply that lies inside this one."""
        return Reply(message, kind, self._attachments, self._room)

    def elements(self, tensor: Message, dtype: str) -> Elements:
        storage, shape = STORAGE[dtype], tuple(tensor.shape[:])
        data = tensor.data
        try:
            if not data and tensor.HasField("staged"):
                staged = tensor.staged
                if staged.buffer != ATTACHMENT_BUFFER and self._room is not None:
                    return self._room.view(staged, storage, shape)
                if staged.buffer != ATTACHMENT_BUFFER or staged.offset < 0:
                    raise ValueError("a tensor is staged, but was given no room")
                data = self._attachments[staged.offset]
            array = np.frombuffer(data, storage)
            if array.shape == shape:
                return array
            if len(array) != math.prod(shape):
                raise ValueError(f"{len(data)} bytes for a tensor of {dtype}{list(shape)}")
            return array.reshape(shape)
        except (IndexError, ValueError) as error:
            raise malformed_reply(error) from None


class JoinedReply(Reply):
    """The replies to the parts of a request, as one: lists follow each other, and counts add up."""

    __slots__ = ("_filled", "_length", "_lists")

    def __init__(self, kind: Kind, length: int) -> None:
        """No list will be longer than `length`."""
        super().__init__(None, kind)
        self._length = length
        self._lists: list[Elements] = []
        self._filled: list[int] = []

    def append(self, part: Reply) -> None:
        tensors = list(tensors_in(part.message))
        views = [part.elements(tensor, _dtype_of(tensor)) for tensor in tensors]
        if self.message is None:
            self._begin(part.message, tensors, views)
        else:
            for field, value in part.message.ListFields():
                if isinstance(value, int):
                    setattr(self.message, field.name, getattr(self.message, field.name) + value)
        if [_row_type(view) for view in views] != [_row_type(whole) for whole in self._lists]:
            raise MixedReadError
        for index, view in enumerate(views):
            start = self._filled[index]
            self._filled[index] += view.shape[0]
            if self._filled[index] > self._length:
                raise malformed_reply("more results than elements")
            copy(view, self._lists[index][start : self._filled[index]])

    def array(self, tensor: Message) -> Any:
        dtype, index = _dtype_of(tensor), tensor.staged.offset
        whole, filled = self._lists[index], self._filled[index]
        is_full = filled == self._length
        if not isinstance(whole, GpuArray):
            return self.kind.from_host(whole if is_full else whole[:filled].copy(), dtype)
        if not is_full:
            whole, longer = self.kind.empty_on_gpu(dtype, whole[:filled].shape), whole
            copy(longer[:filled], whole)
        return self.kind.from_gpu(whole.owner, dtype)

    def _begin(self, message: Message, tensors: list[Message], views: list[Elements]) -> None:
        self.message = message
        for index, (tensor, view) in enumerate(zip(tensors, views, strict=True)):
            shape = (self._length, *view.shape[1:])
            if isinstance(view, GpuArray):
                self._lists.append(self.kind.empty_on_gpu(_dtype_of(tensor), shape))
            else:
                self._lists.append(np.empty(shape, view.dtype))
            self._filled.append(0)
            tensor.staged.offset = index


def _dtype_of(tensor: Message) -> str:
    try:
        return _DTYPE_NAMES[tensor.dtype]
    except KeyError:
        cause = f"the reply has a tensor of dtype {tensor.dtype}, which needs a newer client"
        raise FailedPreconditionError(cause) from None


def _row_type(elements: Elements) -> tuple[object, ...]:
    return elements.dtype, elements.shape[1:]


def tensors_in(message: Message) -> Iterator[Message]:
    if message.DESCRIPTOR.name == "Tensor":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from tensors_in(inner)
