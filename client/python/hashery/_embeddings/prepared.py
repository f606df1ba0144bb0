"""The short way for lookups and updates of PyTorch tensors, by a server on this host.

A training step has dozens of tensors, and its kernels take less time than Python needs to build
the usual request. So each kind of call keeps its message, and a step writes only what has changed.
On the same-host channel, one `torch.cat` gathers all tensors of a type into the staging buffer, and
the results are made while the server works: if they are large and on the GPU, in the reply buffer
itself. A server in this process reads the tensors where they are, and writes the results' memory.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hashery._calls.receipts import KeptEntryReceipts
from hashery._calls.reply import Reply
from hashery._calls.request import Request
from hashery._embeddings.block import Block
from hashery._embeddings.entries import (
    LIST_FIELDS,
    VECTOR_DTYPES,
    Entry,
    gradient_scale,
    write_settings,
)
from hashery._embeddings.lending import tensor_over, whole_buffer
from hashery._embeddings.rules import rule_message
from hashery._protocol import DTYPES, Message, message_class
from hashery._results import PoolResult, UpdateResult
from hashery._tensors.libraries import torch_kind
from hashery._tensors.tensor import stored_type
from hashery._transport.in_process import Line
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
    types = _types_of(torch, lists)
    signature = (method, *types, *[(x.table._description.stamp, x.settings) for x in entries])
    try:
        call = _idle.pop(signature, None)
    except TypeError:  # A setting cannot be hashed.
        return None
    if call is None:
        if not has_short_way(entries):
            return None
        call = PreparedCall(method, entries, signature)
    if call.load(entries, [tensor for tensor in lists if tensor is not None]):
        return call
    call.release()
    return None


def _types_of(torch: Any, lists: Sequence[Any]) -> list[Any]:
    """Empty for an absent list, and None for one that is no plain tensor."""
    plain = (torch.Tensor, torch.nn.Parameter)
    return [
        () if x is None else (x.dtype, x.device, x.layout) if type(x) in plain else None
        for x in lists
    ]


def has_short_way(entries: Sequence[Entry]) -> bool:
    """The first entry's keys must be a PyTorch tensor."""
    torch = sys.modules["torch"]
    types = _types_of(torch, [tensor for entry in entries for tensor in entry.lists])
    device = entries[0].lists[0].device
    if None in types or any(x and x[1:] != (device, torch.strided) for x in types):
        return False
    if device.type != "cpu" and torch_kind(device).gpu is None:
        return False
    for table, lists, settings, step in entries:
        keys, row_splits, weights, gradients = (
            x if x is None else _name_of(x.dtype) for x in lists
        )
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


def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


class _Slot:
    """A Tensor in a message, and what was last written into it."""

    __slots__ = ("_place", "_staged", "dtype", "field", "message", "nbytes", "rank", "shape")

    def __init__(self, field: str, message: Message, dtype: Any, rank: int) -> None:
        self.field, self.message, self.dtype, self.rank = field, message, dtype, rank
        self.shape: Any = None
        self.nbytes = 0
        self._staged, self._place = message.staged, (0, 0)
        message.dtype = DTYPES[_name_of(dtype)]

    def resize(self, shape: Sequence[int]) -> None:
        self.message.shape[:] = self.shape = shape
        self.nbytes = math.prod(shape) * self.dtype.itemsize

    def put_at(self, place: tuple[int, int]) -> None:
        """`place` is a buffer's number and an offset."""
        if place != self._place:
            self._staged.buffer, self._staged.offset = self._place = place


class _Output(NamedTuple):
    """The result of one lookup."""

    # The tensor that the reply should have.
    slot: _Slot
    # The row splits, or else the keys.
    counted_by: _Slot
    vector_shape: tuple[int, ...]


@dataclass(slots=True)
class _Group:
    """Inputs that differ only in their lengths, so that one launch lays them end to end."""

    indexes: list[int]
    rows: int = 0
    nbytes: int = 0
    # Where they were last put.
    place: tuple[int, int] | None = None


class PreparedCall(Request[Any]):
    """A request that is used again and again: `load`, send it, and `release`."""

    stages_itself = True
    # A trainer has nothing else to do meanwhile, and a sleeping thread wakes late.
    polling_seconds = 5e-3
    # These are for one attempt. The reply's buffer, its offset there, and its lease if it is lent.
    _reply: tuple[Buffer, int, Lease | None] | None
    # The same in process: the reply buffer's number, and its memory.
    _offered: tuple[int, Any] | None
    _results: Sequence[Any]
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
        self._slots: list[_Slot] = []
        self._outputs: list[_Output] = []
        for message, entry in zip(self._messages, entries, strict=True):
            self._add_entry(message, entry)
        self._expected = [output.slot.message for output in self._outputs]
        self._shown_lists = [message.expect.receipts for message in self._messages]
        self._names = [message.name for message in self._messages]
        writes = [x for x in self._messages if not self._outputs or x.insert]
        self._identities = [message.request_id for message in writes]
        self._steps: list[tuple[Any, Any] | None] = [None] * len(entries)
        self.is_write, self.may_split = bool(writes), False
        self.is_on_gpu = self._device.type != "cpu"
        self._shapes: list[Any] = []
        # Where the outputs' slots say that the results start.
        self._results_place: tuple[int, int] | None = None
        # The indexes of the inputs in `_groups`, which are those that are not sent in place.
        self._gathered: list[int] | None = None
        self._groups: list[_Group] = []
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
        self._take_receipts(entries)
        return True

    def _take_receipts(self, entries: Sequence[Entry]) -> None:
        each = [entry.table._seen.receipts[0] for entry in entries]
        if field := self.method.entries:
            self.receipts = KeptEntryReceipts(field, self._names, each, self._shown_lists)
        else:
            self.receipts, self.seen = each[0], entries[0].table._seen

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
            self.attach_inputs()
            return False
        return True

    def place_on(self, line: Line) -> None:
        self._clear_attempt()
        if self._block.nbytes:
            memory = self._block.empty(self._device)
            self._offered = line.offer_for_reply(self, memory), memory
        # Autograd has tensors of zeros without memory.
        given = [tensor if tensor.data_ptr() else tensor.clone() for tensor in self._inputs]
        self._inputs = [tensor.resolve_neg().contiguous() for tensor in given]
        for slot, tensor in zip(self._slots, self._inputs, strict=True):
            slot.put_at((line.add(tensor.data_ptr(), tensor.nbytes), 0))
        # The same-host channel, if it gets a later call, must give each slot its place anew.
        self._gathered = None

    def while_waiting(self) -> None:
        """Makes the results, at the places in the reply buffer where the server puts them."""
        if self._offered is not None:
            (number, memory), offset = self._offered, 0
        elif self._reply is not None:
            number, offset = self._reply[0].number, self._reply[1]
            memory = self._block.over(self._memory_for_results(*self._reply))
        else:
            return
        self._results = self._block.results_in(memory)
        if self._results_place != (number, offset):
            self._results_place = number, offset
            for output in self._outputs:
                output.slot.put_at((number, offset))
                offset += aligned(output.slot.nbytes)

    def _memory_for_results(self, buffer: Buffer, offset: int, lease: Lease | None) -> Any:
        size, byte = self._block.nbytes, self._torch.int8
        if lease is not None:
            return tensor_over(lease, (size,), byte, self._device)
        memory = self._torch.empty(size, dtype=byte, device=self._device)
        self._copy = memory, whole_buffer(buffer, byte, self._device)[offset : offset + size]
        return memory

    def _read(self, reply: Reply) -> object:
        field = self.method.entries
        answers = getattr(reply.message, field) if field else [reply.message]
        results: list[Any]
        if self._outputs:
            results = [PoolResult(values=values) for values in self._values(reply, answers)]
        else:
            results = [UpdateResult(updated=answer.updated) for answer in answers]
        return results if field else results[0]

    def _values(self, reply: Reply, answers: Sequence[Message]) -> Sequence[Any]:
        if self._copy is not None:
            self._copy[0].copy_(self._copy[1])
        made, tensors = self._results, [answer.values for answer in answers]
        if not made:
            return [*map(reply.array, tensors)]
        if tensors == self._expected:
            return made
        # One differs if it is empty, or if another table has taken the name.
        each = zip(made, tensors, self._expected, strict=True)
        return [x if tensor == expected else reply.array(tensor) for x, tensor, expected in each]

    def _add_entry(self, message: Message, entry: Entry) -> None:
        dtype, shape = write_settings(message, entry)
        ranks = (1 + len(stored_type(entry.table.key).shape), 1, 1, 1 + len(shape))
        own = {
            field: _Slot(field, getattr(message, field), given.dtype, rank)
            for field, given, rank in zip(LIST_FIELDS, entry.lists, ranks, strict=True)
            if given is not None
        }
        self._slots += own.values()
        if entry.step is None:
            # The server refuses a column of any other dtype.
            dtype = getattr(self._torch, dtype if dtype in VECTOR_DTYPES else "float32")
            slot = _Slot("values", _Tensor(), dtype, 1 + len(shape))
            self._outputs.append(_Output(slot, own.get("row_splits", own["keys"]), shape))

    def _take_shapes(self, shapes: list[Any]) -> bool:
        self._shapes, self._gathered = [], None
        for slot, shape in zip(self._slots, shapes, strict=True):
            if len(shape) != slot.rank:
                return False
            if shape != slot.shape:
                slot.resize(shape)
        for slot, counted_by, vector_shape in self._outputs:
            bags = max(counted_by.shape[0] - (counted_by.field == "row_splits"), 0)
            if slot.shape is None or bags != slot.shape[0]:
                slot.resize((bags, *vector_shape))
        self._block = Block([(x.slot.dtype, x.slot.shape) for x in self._outputs])
        self.reply_bytes, self._results_place = self._block.result_bytes, None
        self.input_bytes, self._shapes = sum([slot.nbytes for slot in self._slots]), shapes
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
        self._group(self._send_in_place(stager))
        buffer = self._take_buffers(stager, [group.nbytes for group in self._groups])
        if buffer is False:
            return False
        for group in self._groups:
            self._gather(group, buffer)
        self._offer_rest(stager, buffer)
        return True

    def _take_buffers(self, stager: Stager, sizes: Sequence[int]) -> Any:
        """A buffer for inputs of these sizes, and for the reply unless one is lent for that.

        None if none is needed, and False if there is none to be had.
        """
        room = self._block.nbytes
        lease = stager.lend_for_reply(room) if room >= _LEAST_LENT_BYTES else None
        if lease is not None:
            self._reply, room = (lease.loan.buffer, 0, lease), 0
        if not (sizes or room):
            return None
        return stager.take_own(sum(map(aligned, sizes)) + room) or False

    def _offer_rest(self, stager: Stager, buffer: Buffer) -> None:
        if self._block.nbytes and self._reply is None:
            self._reply = buffer, stager.offer_for_reply(buffer), None

    def _send_in_place(self, stager: Stager) -> list[int]:
        """Does so for the inputs that lie in lent buffers, and gives the indexes of the others."""
        others = []
        for index, tensor in enumerate(self._inputs):
            slot = self._slots[index]
            place = stager.lent_place(tensor.data_ptr(), slot.nbytes)
            if place is not None and tensor.is_contiguous():
                slot.put_at(place)
            else:
                others.append(index)
        return others

    def _group(self, indexes: list[int]) -> None:
        if indexes == self._gathered:
            return
        groups: defaultdict[object, _Group] = defaultdict(lambda: _Group([]))
        for index in indexes:
            slot = self._slots[index]
            group = groups[slot.dtype if slot.rank == 1 else (slot.dtype, slot.shape[1:])]
            group.indexes.append(index)
            group.rows += slot.shape[0]
            group.nbytes += slot.nbytes
        self._gathered, self._groups = indexes, list(groups.values())

    def _gather(self, group: _Group, buffer: Buffer) -> None:
        start = offset = buffer.reserve(group.nbytes)
        if group.place != (buffer.number, start):
            for slot in map(self._slots.__getitem__, group.indexes):
                slot.put_at((buffer.number, offset))
                offset += slot.nbytes
            group.place = buffer.number, start
        if group.nbytes:
            first = self._slots[group.indexes[0]]
            flat, size = whole_buffer(buffer, first.dtype, self._device), first.dtype.itemsize
            target = flat[start // size : (start + group.nbytes) // size]
            tensors = map(self._inputs.__getitem__, group.indexes)
            detached = [tensor.detach() if tensor.requires_grad else tensor for tensor in tensors]
            self._torch.cat(detached, out=target.view(group.rows, *first.shape[1:]))

    def attach_inputs(self) -> None:
        self._clear_attempt()
        self._uses_left = 0
        if not self.tensors:
            view = torch_kind(self._device).view
            pairs = zip(self._slots, self._inputs, strict=True)
            self.tensors = [(slot.message, view(slot.field, tensor)) for slot, tensor in pairs]

    def _clear_attempt(self) -> None:
        self._reply, self._offered, self._results, self._copy = None, None, [], None
