"""The short way for lookups and updates of PyTorch tensors on the same-host channel.

A training step has dozens of tensors, and its kernels take less time than Python needs to build
the usual request. So each kind of call keeps its message, and a step writes only what has changed.
One `torch.cat` gathers all tensors of a type into the staging buffer, and the results are made
while the server works: if they are large and on the GPU, in the reply buffer itself.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hashery._calls.receipts import EntryReceipts
from hashery._calls.reply import Reply
from hashery._calls.request import Request, Tensors
from hashery._embeddings.entries import (
    LIST_FIELDS,
    VECTOR_DTYPES,
    Entry,
    gradient_scale,
    write_settings,
)
from hashery._embeddings.lending import bytes_of, whole_buffer
from hashery._embeddings.rules import rule_message
from hashery._protocol import DTYPES, Message, message_class
from hashery._results import PoolResult, UpdateResult
from hashery._tensors.convert import STORAGE
from hashery._tensors.libraries import torch_kind
from hashery._tensors.tensor import TensorType, size_of, stored_type
from hashery._transport.loans import Lease
from hashery._transport.same_host import Stager
from hashery._transport.staging import Buffer, aligned

_MOST_KINDS = 64
# A message never frees the values that were overwritten in it, so it is made anew after a while.
_MOST_USES = 1000
# Smaller results are copied, since even the smallest buffer would be mostly wasted on them.
_LEAST_LENT_BYTES = 2**20
_IMMUTABLE_KEYS = (type(None), int, str, bytes, tuple)

_Tensor = message_class("Tensor")
# A call is taken out while it is in use, so threads need no lock.
_idle: dict[object, PreparedCall] = {}


def take_prepared(method: str, entries: Sequence[Entry]) -> PreparedCall | None:
    """None unless all lists are PyTorch's, on one device, and need no conversion."""
    torch = sys.modules.get("torch")
    if torch is None or not entries or type(entries[0].lists[0]) is not torch.Tensor:
        return None
    lists = [tensor for entry in entries for tensor in entry.lists]
    plain = (torch.Tensor, torch.nn.Parameter)
    # Empty for an absent list, and None for one that is no plain tensor.
    types = [
        () if x is None else (x.dtype, x.device, x.layout) if type(x) in plain else None
        for x in lists
    ]
    signature = (method, *types, *[(x.table._description.stamp, x.settings) for x in entries])
    try:
        call = _idle.pop(signature, None)
    except TypeError:  # A setting cannot be hashed.
        return None
    if call is None:
        if not _has_short_way(torch, entries, types):
            return None
        call = PreparedCall(method, entries, signature)
    if call.load(entries, [tensor for tensor in lists if tensor is not None]):
        return call
    call.release()
    return None


def _has_short_way(torch: Any, entries: Sequence[Entry], types: list[Any]) -> bool:
    device = entries[0].lists[0].device
    if None in types or any(x and x[1:] != (device, torch.strided) for x in types):
        return False
    if device.type != "cpu" and torch_kind(device).gpu is None:
        return False
    for table, lists, settings, step in entries:
        keys, row_splits, weights, gradients = (x if x is None else _dtype_of(x) for x in lists)
        if not (
            keys == stored_type(table.key).dtype
            and row_splits in (None, "int64", "int32")
            and weights in (None, "float32")
            and gradients in ((None,) if step is None else VECTOR_DTYPES)
            and isinstance(settings[2], _IMMUTABLE_KEYS)
            and not any(x is not None and x.is_nested for x in lists)
        ):
            return False
    return True


def _dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


@dataclass(slots=True)
class _List:
    """One Tensor of the message, and what was last written into it."""

    message: Message
    staged: Message
    field: str
    dtype: Any
    item_bytes: int
    rank: int
    shape: Any = None
    nbytes: int = 0
    # Lists that agree in this are gathered by one launch.
    group: object = None
    place: tuple[int, int] | None = None

    def put_at(self, place: tuple[int, int]) -> None:
        if place != self.place:
            self.staged.buffer, self.staged.offset = self.place = place


@dataclass(slots=True)
class _Output:
    """The result of one lookup."""

    # The row splits, or else the keys.
    counted_by: _List
    vector: TensorType
    vector_bytes: int
    dtype: Any
    strides: tuple[int, ...]

    @property
    def bags(self) -> int:
        return max(int(self.counted_by.shape[0]) - (self.counted_by.field == "row_splits"), 0)


class PreparedCall(Request[Any]):
    """A request that is used again and again: `load`, send it, and `release`."""

    stages_itself = True
    # These are for one attempt. The reply's buffer, its offset there, and its lease if it is lent.
    _reply: tuple[Buffer, int, Lease | None] | None
    # For each lookup, the tensor that the reply should have, and the result if it does.
    _results: list[tuple[Message, PoolResult | None]]
    # The results' own memory and the reply's, unless they are the same.
    _copy: tuple[Any, Any] | None

    def __init__(self, method: str, entries: Sequence[Entry], signature: object) -> None:
        super().__init__(method, self._read)
        self._torch = sys.modules["torch"]
        self._signature, self._uses_left = signature, _MOST_USES
        self._device = entries[0].lists[0].device
        field = self.method.entries
        self._messages = [
            getattr(self.message, field).add() if field else self.message for _ in entries
        ]
        self._lists: list[_List] = []
        self._outputs: list[_Output] = []
        for message, entry in zip(self._messages, entries, strict=True):
            self._add_entry(message, entry)
        self._names = [message.name for message in self._messages]
        writes = [x for x in self._messages if not self._outputs or x.insert]
        self._identities = [message.request_id for message in writes]
        self._steps: list[tuple[Any, Any] | None] = [None] * len(entries)
        self.is_write, self.may_split = bool(writes), False
        self.is_on_gpu = self._device.type != "cpu"
        self._shapes: list[Any] = []
        self._inputs: Sequence[Any] = ()
        self._clear_attempt()

    def load(self, entries: Sequence[Entry], inputs: Sequence[Any]) -> bool:
        """Takes one step's arguments. False if they need the usual request."""
        shapes = [tensor.shape for tensor in inputs]
        if shapes != self._shapes and not self._take_shapes(shapes):
            return False
        if not self._outputs:
            self._take_steps(entries)
        self._inputs, self.kind = inputs, torch_kind(self._device)
        each = [entry.table._seen.receipts[0] for entry in entries]
        field = self.method.entries
        self.receipts = EntryReceipts(field, self._names, each) if field else each[0]
        self.seen = None if field else entries[0].table._seen
        return True

    def release(self) -> None:
        """Lets go of the step's tensors, and keeps the call for the next step."""
        self._inputs, self.tensors, self.receipts, self.seen = (), [], None, None
        self._clear_attempt()
        self._uses_left -= 1
        if self._uses_left > 0:
            if len(_idle) >= _MOST_KINDS:
                _idle.clear()
            _idle[self._signature] = self

    def identities(self) -> Sequence[Message]:
        return self._identities

    def stage_with(self, stager: Stager) -> bool:
        self._clear_attempt()
        if self.tensors or not (stager.can_reach(self.kind) and self._stage(stager)):
            self._attach_inputs()
            return False
        return True

    def encode(self, outer: Message, most_bytes: int, tensors: Tensors | None = None) -> bytes:
        if tensors is None:
            self._attach_inputs()
        return super().encode(outer, most_bytes, tensors)

    def while_waiting(self) -> None:
        """Makes the results, at the places in the reply buffer where the server puts them."""
        if self._reply is None:
            return
        buffer, offset, lease = self._reply
        if lease is None:
            torch = self._torch
            memory = torch.empty(self._reply_room, dtype=torch.uint8, device=self._device)
            source = whole_buffer(buffer, torch.uint8, self._device)
            self._copy = memory, source[offset : offset + self._reply_room]
        else:
            memory = bytes_of(lease, self._device)
        typed = {dtype: memory.view(dtype) for dtype in {x.dtype for x in self._outputs}}
        start = 0
        for output in self._outputs:
            (dtype, vector), bags = output.vector, output.bags
            first = start // STORAGE[dtype].itemsize
            view = typed[output.dtype].as_strided((bags, *vector), output.strides, first)
            expected = _Tensor(dtype=DTYPES[dtype], shape=view.shape)
            expected.staged.buffer, expected.staged.offset = buffer.number, offset + start
            # `data` is no view for autograd, so a change to one result does not taint the others.
            self._results.append((expected, PoolResult(values=view.data)))
            start += aligned(bags * output.vector_bytes)

    def _read(self, reply: Reply) -> object:
        field = self.method.entries
        answers = getattr(reply.message, field) if field else [reply.message]
        results: list[object]
        if not self._outputs:
            results = [UpdateResult(updated=answer.updated) for answer in answers]
        else:
            if self._copy is not None:
                self._copy[0].copy_(self._copy[1])
            made = self._results or [(None, None)] * len(self._outputs)
            results = [
                result
                if answer.values == expected
                else PoolResult(values=reply.array(answer.values))
                for answer, (expected, result) in zip(answers, made, strict=True)
            ]
        return results if field else results[0]

    def _add_entry(self, message: Message, entry: Entry) -> None:
        vector, key = write_settings(message, entry), entry.table.key
        ranks = (1 + len(stored_type(key).shape), 1, 1, 1 + len(vector.shape))
        own = {}
        for field, given, rank in zip(LIST_FIELDS, entry.lists, ranks, strict=True):
            if given is not None:
                tensor = getattr(message, field)
                tensor.dtype = DTYPES[_dtype_of(given)]
                size = given.element_size()
                own[field] = _List(tensor, tensor.staged, field, given.dtype, size, rank)
        self._lists += own.values()
        if entry.step is None:
            # The server refuses any other column, so the result is never used.
            name = vector.dtype if vector.dtype in VECTOR_DTYPES else "float32"
            vector = TensorType(name, vector.shape)
            strides = tuple(math.prod(vector.shape[at:]) for at in range(len(vector.shape) + 1))
            counted_by, dtype = own.get("row_splits", own["keys"]), getattr(self._torch, name)
            self._outputs.append(_Output(counted_by, vector, size_of(vector), dtype, strides))

    def _take_shapes(self, shapes: list[Any]) -> bool:
        self._shapes = []
        for one, shape in zip(self._lists, shapes, strict=True):
            if shape != one.shape:
                if len(shape) != one.rank:
                    return False
                one.message.shape[:] = one.shape = shape
                one.nbytes = shape.numel() * one.item_bytes
                one.group = one.dtype if one.rank == 1 else (one.dtype, shape[1:])
        self._shapes = shapes
        self.input_bytes = sum([one.nbytes for one in self._lists])
        sizes = [output.bags * output.vector_bytes for output in self._outputs]
        self.reply_bytes, self._reply_room = sum(sizes), sum(map(aligned, sizes))
        return True

    def _take_steps(self, entries: Sequence[Entry]) -> None:
        last, rule, scale = None, None, 0.0
        for index, entry in enumerate(entries):
            step, known = entry.step, self._steps[index]
            assert step is not None
            # By identity, since the arguments are not checked yet. Those that pass are immutable.
            if known is not None and known[0] is step[0] and known[1] is step[1]:
                continue
            if last is None or last[0] is not step[0] or last[1] is not step[1]:
                last, rule, scale = step, rule_message(step[0]), gradient_scale(step[1])
            self._messages[index].rule.CopyFrom(rule)
            self._messages[index].gradient_scale, self._steps[index] = scale, step

    def _stage(self, stager: Stager) -> bool:
        """False if there is no buffer to be had."""
        groups: dict[object, list[tuple[_List, Any]]] = {}
        may_be_lent = stager.has_loans
        for pair in zip(self._lists, self._inputs, strict=True):
            one, tensor = pair
            place = may_be_lent and stager.lent_place(tensor.data_ptr(), one.nbytes)
            if place and tensor.is_contiguous():
                one.put_at(place)
            else:
                groups.setdefault(one.group, []).append(pair)
        sizes = [sum([one.nbytes for one, _ in group]) for group in groups.values()]
        size, room = sum(map(aligned, sizes)), self._reply_room
        lease = stager.lend_for_reply(room) if room >= _LEAST_LENT_BYTES else None
        if lease is not None:
            self._reply = lease.loan.buffer, 0, lease
            room = 0
        if not (groups or room):
            return True
        if (buffer := stager.take_own(size + room)) is None:
            return False
        for group, group_size in zip(groups.values(), sizes, strict=True):
            self._gather(group, buffer, buffer.reserve(group_size))
        if room:
            self._reply = buffer, stager.offer_for_reply(buffer), None
        return True

    def _gather(self, group: list[tuple[_List, Any]], buffer: Buffer, start: int) -> None:
        offset, rows, number, first = start, 0, buffer.number, group[0][0]
        for one, _ in group:
            one.put_at((number, offset))
            offset += one.nbytes
            rows += one.shape[0]
        if offset > start:
            flat = whole_buffer(buffer, first.dtype, self._device)
            target = flat[start // first.item_bytes : offset // first.item_bytes]
            tensors = [x.detach() if x.requires_grad else x for _, x in group]
            self._torch.cat(tensors, out=target.view(rows, *first.shape[1:]))

    def _attach_inputs(self) -> None:
        """Turns it into a usual request, for good: a transport will rewrite its tensors."""
        self._clear_attempt()
        self._uses_left = 0
        if not self.tensors:
            view = torch_kind(self._device).view
            pairs = zip(self._lists, self._inputs, strict=True)
            self.tensors = [(one.message, view(one.field, tensor)) for one, tensor in pairs]

    def _clear_attempt(self) -> None:
        self._reply, self._results, self._copy = None, [], None
