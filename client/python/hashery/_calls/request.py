"""A call that is ready for any transport: its message, its tensors, and how to read its reply."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from hashery._calls.receipts import Lookups, Receipts, Seen
from hashery._calls.reply import Reply
from hashery._errors import ResourceExhaustedError
from hashery._protocol import DTYPES, METHODS, Message, message_class
from hashery._tensors.cuda import Elements, GpuArray, on_host
from hashery._tensors.kind import NUMPY, Kind
from hashery._tensors.libraries import kind_of
from hashery._tensors.points import require_fields_last
from hashery._tensors.shapes import flattened, reshaped
from hashery._tensors.tensor import TensorType, list_elements, stored_type, with_precision
from hashery._transport.attachments import ATTACHMENT_BUFFER, SMALL_BYTES, encode

Result = TypeVar("Result")
_PartResult = TypeVar("_PartResult")
# Each Tensor in a message, with its elements.
Tensors: TypeAlias = list[tuple[Message, Elements]]

_Envelope = message_class("SameHostRequest")
# The fields of SameHostRequest and of SameHostReply for each scan.
SCAN_FIELDS = {"Scan": ("scan", "rows"), "ScanVoxels": ("scan_voxels", "voxels")}


class Request(Generic[Result]):
    """The message's tensors have a dtype and a shape. A transport puts in their elements."""

    # The kind of its first tensor that is neither a list nor a NumPy array.
    kind = NUMPY
    # The leading axes of its lists and its results, if there are several. Its tensors are flat.
    shape: tuple[int, ...] = ()
    input_bytes = 0
    # The size of the reply's tensors, or the most that it can be.
    reply_bytes = 0
    is_on_gpu = False
    # Whether it may go as several requests, each with a range of its lists.
    may_split = False
    # The message's fields that only the last of those has.
    last_part_fields: tuple[str, ...] = ()
    # The lookups of a FindMany. They go one by one if it is too large.
    finds: Sequence[Request[Any]] = ()
    # Of the handle that made it: all that it knows, and its part for the server that this goes to.
    seen: Seen | None = None
    receipts: Receipts | Lookups | None = None
    # What `receipts` put into the latest attempt.
    shown: Any = None

    def __init__(self, method: str, read: Callable[[Reply], Result]) -> None:
        self.method = METHODS[method]
        self.read = read
        self.tensors: Tensors = []
        # For each tensor from `add_list`, its name in errors and the type of one element.
        self.fields: list[tuple[str, TensorType]] = []
        # The message is made in place, so that each transport sends it without a copy.
        self.envelope: Message = _Envelope()
        if self.method.operation:
            self.message: Message = getattr(self.envelope.operation, self.method.operation)
        elif method in SCAN_FIELDS:
            self.message = getattr(self.envelope, SCAN_FIELDS[method][0])
        else:
            self.envelope, self.message = None, self.method.request_class()
        self.message.SetInParent()

    @property
    def returns_columns(self) -> bool:
        """Whether it is a write that also reads, as of its own end."""
        return self.method.name == "Insert" and bool(self.message.return_columns.names)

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
        """Makes it a call of the handle that has seen this."""
        if seen is not None:
            self.seen, self.receipts = seen, seen.receipts[shard]
        return self

    def bare_copy(self, shard: int) -> Request[Result]:
        """The same call for one shard, with its own message, whose tensors have no elements yet."""
        other = Request(self.method.name, self.read).through(self.seen, shard)
        other.message.CopyFrom(self.message)
        other.may_split, other.last_part_fields = self.may_split, self.last_part_fields
        return other

    def encode(self, outer: Message, most_bytes: int, tensors: Tensors | None = None) -> bytes:
        """`outer`, which is the message or holds it, with the elements of all or some tensors.

        Each attempt calls it anew, and so shows the receipts of its own moment.
        """
        if self.receipts is not None:
            self.shown = self.receipts.show(self.message)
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

    def is_loss_known(self, cause: str) -> bool:
        """Follows DATA_LOSS. If the handle has raised it already, the request may go again."""
        return self.receipts is not None and not self.receipts.report(self.shown, cause)

    def too_large(self, size: int, most_bytes: int) -> ResourceExhaustedError:
        can_split = self.method.has_request_id and self.tensors and not self.may_split
        return ResourceExhaustedError(
            f"request: got {size} bytes, expected at most {most_bytes} bytes, the server's "
            "--max-message-size; send fewer elements in a call"
            + (", or pass allow_split=True" if can_split and not self.returns_columns else "")
        )

    def parts(
        self, count: int, read: Callable[[Reply], _PartResult], receipts: Receipts
    ) -> Generator[tuple[Request[_PartResult], int], None, None]:
        """Each part with its length. They share the message, so each is good until the next."""
        total = self.tensors[0][1].shape[0]
        held_back = {field: getattr(self.message, field) for field in self.last_part_fields}
        try:
            # They are equally long, since a short last part of wide points would look transposed.
            for start, stop in itertools.pairwise(total * n // count for n in range(count + 1)):
                part: Request[_PartResult] = copy.copy(self)  # type: ignore[arg-type]
                part.read, part.receipts = read, receipts
                part.tensors = [(tensor, elements[start:stop]) for tensor, elements in self.tensors]
                part.input_bytes = self.input_bytes // total * (stop - start)
                part.reply_bytes = self.reply_bytes // total * (stop - start)
                for tensor, _ in self.tensors:
                    tensor.shape[0] = stop - start
                for field, value in held_back.items():
                    setattr(self.message, field, value if stop == total else 0)
                yield part, stop - start
        finally:
            for field, value in held_back.items():
                setattr(self.message, field, value)

    def _flatten(self, field: str, elements: Elements, element: TensorType) -> Elements:
        """The first list decides the shape."""
        if not self.shape:
            shape = self.shape = elements.shape[: len(elements.shape) - len(element.shape)]
            self.finish_with(lambda result, kind: reshaped(result, kind, shape))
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


def merge_finds(finds: Sequence[Request[Result]]) -> Request[list[Result]]:
    """One FindMany for these Finds."""

    def read(reply: Reply) -> list[Result]:
        pairs = zip(finds, reply.message.finds, strict=True)
        return [find.read(reply.part(found, find.kind)) for find, found in pairs]

    request = Request("FindMany", read)
    request.finds, request.receipts = finds, receipts_of_finds(finds)
    for find in finds:
        lookup = request.message.finds.add()
        lookup.CopyFrom(find.message)
        request.attach(lookup.keys, find.tensors[0][1])
        request.reply_bytes += find.reply_bytes
        request.is_on_gpu |= find.is_on_gpu
    # One room holds every result, and is read on one stream.
    if len({(find.kind.gpu, find.kind.stream) for find in finds}) == 1:
        request.kind = next((find.kind for find in finds if find.kind is not NUMPY), NUMPY)
    return request


def receipts_of(request: Request[Any]) -> Receipts:
    """Of a handle's call for one session."""
    assert isinstance(request.receipts, Receipts)
    return request.receipts


def receipts_of_finds(finds: Sequence[Request[Any]]) -> Lookups:
    return Lookups([find.message.name for find in finds], list(map(receipts_of, finds)))


def read_nothing(_: Reply) -> None:
    return None
