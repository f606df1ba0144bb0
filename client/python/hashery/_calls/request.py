"""A call that is ready for any transport: its message, its tensors, and how to read its reply.

>>> request = Request("Erase", read_as(EraseResult))
>>> request.message.name = "users"
>>> request.reply_bytes = request.add_list(request.message.keys, "keys", [5, 9], key_type)
>>> channel.call(request).erased
array([ True, False])
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from hashery import _arguments
from hashery._calls.joining import tensors_in
from hashery._calls.receipts import EntryReceipts, Receipts, Seen
from hashery._calls.reply import Reply, Result
from hashery._errors import ResourceExhaustedError
from hashery._protocol import (
    DTYPES,
    METHODS,
    CallTraits,
    FieldTraits,
    Message,
    field_traits,
    message_class,
)
from hashery._tensors.cuda import Elements, GpuArray, on_host
from hashery._tensors.kind import NUMPY, Kind
from hashery._tensors.libraries import kind_of
from hashery._tensors.points import require_fields_last
from hashery._tensors.shapes import flattened, reshaped
from hashery._tensors.tensor import TensorType, list_elements, stored_type, with_precision
from hashery._transport.attachments import ATTACHMENT_BUFFER, SMALL_BYTES, encode

_PartResult = TypeVar("_PartResult")
# Each Tensor in a message, with its elements.
Tensors: TypeAlias = list[tuple[Message, Elements]]

_Envelope = message_class("SameHostRequest")


class Request(Generic[Result]):
    """The message's lists have only a dtype and a shape, until a transport adds their elements.

    A tensor whose layout is WHOLE is no list: write it into the message, data and all.
    """

    # The kind of the first tensor that is neither a list nor a NumPy array.
    kind = NUMPY
    # The leading axes of the lists and the results, if there are several. Tensors travel flat.
    shape: tuple[int, ...] = ()
    input_bytes = 0
    # The size of the reply's tensors, or the most that it can be.
    reply_bytes = 0
    # For a lookup of embeddings, the type of one bag's result.
    result_type: TensorType | None = None
    is_on_gpu = False
    # Whether it is a shard's part, whose results are next read by kernels on its kind's stream.
    is_joined_on_gpu = False
    # Whether it has `stage_with` and `place_on`, by which it hands over its tensors itself.
    stages_itself = False
    # How long the same-host channel polls for the reply before it sleeps, if not the usual time.
    polling_seconds: float | None = None
    # Whether `row_splits` divides its keys into bags, which no part may cut through.
    has_bags = False
    # For a call to many tables, the request for each.
    entries: Sequence[Request[Any]] = ()
    # What the calling handle has seen, and its receipts from the server that gets this request.
    seen: Seen | None = None
    receipts: Receipts | EntryReceipts | None = None
    # What `receipts` put into the latest attempt.
    shown: Any = None
    # Whether a call has filled in its `identities`.
    has_ids = False

    def __init__(self, method: str, read: Callable[[Reply], Result]) -> None:
        self.method = declared = METHODS[method]
        self.read = read
        # Whether it gets a request id.
        self.is_write = declared.has_request_id
        # Whether it may go as several parts, each with a range of its lists.
        self.may_split = declared.splits_unasked
        self.tensors: Tensors = []
        # For each tensor from `add_list`, its name in errors and the type of one element.
        self.fields: list[tuple[str, TensorType]] = []
        # The message is made in place, so that each transport sends it without a copy.
        self.envelope: Message = _Envelope()
        if declared.operation:
            self.message: Message = getattr(self.envelope.operation, declared.operation)
        elif declared.scan:
            self.message = getattr(self.envelope, declared.scan)
        else:
            self.envelope, self.message = None, declared.request_class()
        self.message.SetInParent()

    @property
    def needs_primary(self) -> bool:
        """False for the reads, which a follower answers too."""
        method = self.method
        return self.is_write or not (
            method.effect == CallTraits.READ or method.shape == "unary_stream"
        )

    @property
    def returns_columns(self) -> bool:
        """Whether it is a write that reads back the state at its end, and so cannot be split."""
        return any(getattr(self.message, x).ByteSize() for x in self.method.fields_preventing_split)

    def note_flags(self) -> None:
        """Makes a read a write, if its message has a flag set that is declared to do so."""
        if any(getattr(self.message, name) for name in self.method.fields_making_write):
            self.is_write, self.may_split = True, False

    def identities(self) -> Sequence[Message]:
        """The `request_id` of each write in the message."""
        if not self.method.entries:
            return (self.message.request_id,)
        pairs = zip(self.entries, getattr(self.message, self.method.entries), strict=True)
        return [message.request_id for entry, message in pairs if entry.is_write]

    def drop_ids(self) -> None:
        """Sent again with its last ids, a kept request would pass for a repeat and do nothing."""
        if self.has_ids:
            for identity in self.identities():
                identity.Clear()
            self.has_ids = False

    def allow_split(self, is_allowed: bool) -> None:
        """Takes a write's argument of that name."""
        self.may_split |= _arguments.flag("allow_split", is_allowed) and self.method.splits

    def add_list(self, tensor: Message, field: str, given: object, element: TensorType) -> int:
        """Makes `tensor` stand for `given`, a list of `element`, and gives its length."""
        kind = kind_of(given)
        elements = list_elements(kind, field, given, element)
        element = stored_type(element)
        if self.shape or (len(elements.shape) > len(element.shape) + 1 and not self.tensors):
            elements = self._flatten(field, elements, element)
        self.fields.append((field, element))
        return self._add(tensor, kind, elements, element.dtype)

    def add_points(self, tensor: Message, given: object, columns: int) -> int:
        """Gives their number. `columns` is the least width that they should have."""
        kind = kind_of(given)
        points, dtype = with_precision(kind, given)
        elements = list_elements(kind, "points", points, TensorType(dtype, (columns,)))
        if len(elements.shape) > 2:
            require_fields_last(elements.shape, columns)
            elements = self._flatten("points", elements, TensorType(dtype, elements.shape[-1:]))
        # In parts, the server would not see that the points are transposed.
        if len(elements.shape) == 2 and elements.shape[0] < elements.shape[1]:
            self.may_split = False
        return self._add(tensor, kind, elements, dtype)

    def finish_with(self, finish: Callable[[Result, Kind], Result]) -> None:
        """Passes each result through `finish`."""
        read = self.read
        self.read = lambda reply: finish(read(reply), reply.kind)

    def attach(self, tensor: Message, elements: Elements) -> None:
        """Gives its elements to a tensor of the message that has its dtype and shape."""
        self.tensors.append((tensor, elements))
        self.input_bytes += elements.nbytes

    def through(self, seen: Seen | None, shard: int = 0) -> Request[Result]:
        """Makes the request show, and update, the receipts of a handle."""
        if seen is not None:
            self.seen, self.receipts = seen, seen.receipts[shard]
        return self

    def contents(self) -> dict[int, int]:
        """The index in `tensors` of the keys and of the rows, by FieldTraits.KEYS and ROWS."""
        self._number_tensors()
        return {x.traits.content: x.tensor.staged.offset for x in tensors_in(self.message)}

    def lists(self) -> dict[str, Elements]:
        """The elements of the message's own lists, by field, in the order of `tensors`."""
        self._number_tensors()
        message = self.message
        names = (name for name in self.method.list_fields if message.HasField(name))
        order = sorted((getattr(message, name).staged.offset, name) for name in names)
        return {name: self.tensors[index][1] for index, name in order}

    def part(
        self, read: Callable[[Reply], _PartResult], lists: Sequence[Elements] = ()
    ) -> Request[_PartResult]:
        """A copy with its own message, no receipts, and `lists` as the elements of `tensors`."""
        part = Request(self.method.name, read)
        part.is_write, part.may_split, part.has_bags = self.is_write, self.may_split, self.has_bags
        self._number_tensors()
        part.message.CopyFrom(self.message)
        for tensor, _, _ in tensors_in(part.message):
            if tensor.HasField("staged"):
                elements = lists[tensor.staged.offset]
                tensor.shape[0] = elements.shape[0]
                part.attach(tensor, elements)
        return part

    def for_shard(self, shard: int) -> Request[Result]:
        """A copy of a request without lists, with the handle's receipts from that shard."""
        return self.part(self.read).through(self.seen, shard)

    def stage_with(self, stager: Any) -> bool:
        """For `stages_itself`. False if it could not, and has filled `tensors` after all."""
        raise NotImplementedError

    def place_on(self, line: Any) -> None:
        """The same for a server in this process, which can reach the tensors where they are."""
        raise NotImplementedError

    def attach_inputs(self) -> None:
        """For `stages_itself`: fills `tensors`, and so turns it into a usual request for good."""

    def while_waiting(self) -> None:
        """Runs before the reply is read, if the server or the device may still be at work."""

    def encode(self, outer: Message, most_bytes: int, tensors: Tensors | None = None) -> bytes:
        """Encodes `outer`, which is the message or holds it, with all or some tensors' elements.

        Each attempt encodes anew, and so shows the handle's latest receipts.
        """
        if self.receipts is not None:
            self.shown = self.receipts.show(self.message)
        if tensors is None:
            self.attach_inputs()
        attachments: list[memoryview] = []
        for tensor, elements in self.tensors if tensors is None else tensors:
            array = on_host(elements)
            if array.nbytes < SMALL_BYTES:
                tensor.data = array.tobytes()
            else:
                tensor.staged.buffer, tensor.staged.offset = ATTACHMENT_BUFFER, len(attachments)
                attachments.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        payload = encode(outer, attachments)
        if len(payload) > most_bytes:
            raise self.too_large(len(payload), most_bytes)
        return payload

    def take(self, reply: Reply) -> Result:
        """Reads the reply to the latest attempt."""
        if self.receipts is not None:
            self.receipts.accept(self.shown, reply.message)
        return self.read(reply)

    def is_loss_known(self, code: str, cause: str) -> bool:
        """Notes a DATA_LOSS. If the handle has raised it already, the request may go again."""
        if code != "DATA_LOSS" or self.receipts is None:
            return False
        return not self.receipts.report(self.shown, cause)

    def too_large(self, size: int, most_bytes: int) -> ResourceExhaustedError:
        can_split = self.is_write and self.method.splits and not self.may_split
        return ResourceExhaustedError(
            f"request: got {size} bytes, expected at most {most_bytes} bytes, the server's "
            "--max-message-size; send fewer elements in a call"
            + (", or pass allow_split=True" if can_split and not self.returns_columns else "")
        )

    def _number_tensors(self) -> None:
        """Marks each list in the message with its index in `tensors`. `encode` removes the mark."""
        for index, (tensor, _) in enumerate(self.tensors):
            tensor.staged.offset = index

    def _flatten(self, field: str, elements: Elements, element: TensorType) -> Elements:
        """The first list decides the shape."""
        if not self.shape:
            shape = self.shape = elements.shape[: len(elements.shape) - len(element.shape)]
            reply = self.method.reply_class.DESCRIPTOR
            # Plain numbers, such as a pose's, have no entry for each element either.
            flat = [
                name
                for name, traits in field_traits(reply).items()
                if (traits.layout and traits.layout != FieldTraits.PER_ELEMENT)
                or reply.fields_by_name[name].message_type is None
            ]
            self.finish_with(lambda result, kind: reshaped(result, kind, shape, flat))
        return flattened(field, elements, element, self.shape)

    def _add(self, tensor: Message, kind: Kind, elements: Elements, dtype: str) -> int:
        shape = elements.shape
        tensor.dtype = DTYPES[dtype]
        tensor.shape.extend(shape)
        self.attach(tensor, elements)
        if kind is not NUMPY:
            self.is_on_gpu |= isinstance(elements, GpuArray) or kind.gpu is not None
            if self.kind is NUMPY:
                self.kind = kind
        return shape[0] if shape else 0


def merge(method: str, entries: Sequence[Request[Result]]) -> Request[list[Result]]:
    """One call of a method such as FindMany, for these calls of one table each."""
    field = METHODS[method].entries

    def read(reply: Reply) -> list[Result]:
        pairs = zip(entries, getattr(reply.message, field), strict=True)
        return [entry.read(reply.part(answer, entry.kind)) for entry, answer in pairs]

    request = Request(method, read)
    take_entries(request, entries)
    request.is_write = any(entry.is_write for entry in entries)
    for entry in entries:
        message = getattr(request.message, field).add()
        message.CopyFrom(entry.message)
        for name, elements in entry.lists().items():
            request.attach(getattr(message, name), elements)
        request.reply_bytes += entry.reply_bytes
        request.is_on_gpu |= entry.is_on_gpu
    # One reply buffer holds every result, and is read on one stream.
    if len({(entry.kind.gpu, entry.kind.stream) for entry in entries}) == 1:
        request.kind = next((entry.kind for entry in entries if entry.kind is not NUMPY), NUMPY)
    return request


def take_entries(request: Request[Any], entries: Sequence[Request[Any]]) -> None:
    """Makes a call to many tables show, and update, the receipts of these entries."""
    names, receipts = [entry.message.name for entry in entries], list(map(receipts_of, entries))
    request.entries = entries
    request.receipts = EntryReceipts(request.method.entries, names, receipts)


def receipts_of(request: Request[Any]) -> Receipts:
    """The receipts of a handle's request to one table."""
    assert isinstance(request.receipts, Receipts)
    return request.receipts
