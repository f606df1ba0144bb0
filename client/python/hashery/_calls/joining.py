"""Joins the replies to the parts of a call into one, from which its result is read as usual."""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hashery._calls.reply import Reply, dtype_of
from hashery._errors import MixedReadError, malformed_reply
from hashery._protocol import FieldTraits, Message, declared_totals, field_traits
from hashery._tensors.cuda import Elements, GpuArray, copy, on_host
from hashery._tensors.kind import Kind


class Slot(NamedTuple):
    """A Tensor inside a message, its FieldTraits, and the `name` beside it, such as a column's."""

    tensor: Message
    traits: Message
    name: str


class OwnedReply(Reply):
    """A reply that has an array in `lists` for each Tensor in `slots`."""

    def __init__(
        self, message: Message, kind: Kind, slots: Sequence[Slot], lists: Sequence[Elements]
    ) -> None:
        super().__init__(message, kind)
        self.slots, self.lists = slots, lists
        for index, slot in enumerate(slots):
            slot.tensor.staged.offset = index

    def array(self, tensor: Message) -> Any:
        elements, dtype = self.lists[tensor.staged.offset], dtype_of(tensor)
        if isinstance(elements, GpuArray):
            return self.kind.from_gpu(elements.owner, dtype)
        return self.kind.from_host(on_host(elements), dtype)

    def columns(self, columns: Sequence[Message]) -> dict[str, Any]:
        return {x.name: self.array(x.values) for x in columns if x.values.HasField("staged")}

    def keep(self, indexes: Sequence[int]) -> None:
        """Leaves out every tensor but these, which take this order."""
        for slot in self.slots:
            slot.tensor.ClearField("staged")
        slots, lists = [self.slots[i] for i in indexes], [self.lists[i] for i in indexes]
        OwnedReply.__init__(self, self.message, self.kind, slots, lists)


class JoinedReply(OwnedReply):
    """The replies to the parts of a call, as one: lists follow each other, and counts add up."""

    def __init__(self, kind: Kind, length: int) -> None:
        """No list may be longer than `length`, the number of elements in the call."""
        super().__init__(None, kind, (), ())
        self._length = length
        self._filled: list[int] = []

    def append(self, part: Reply) -> None:
        slots = tensors_in(part.message)
        if self.message is not None and outline(slots) != outline(self.slots):
            earlier, own = in_common([self.slots, slots])
            self.keep(earlier)
            self._filled, slots = [self._filled[i] for i in earlier], [slots[i] for i in own]
        views = [part.elements(slot.tensor, dtype_of(slot.tensor)) for slot in slots]
        if self.message is None:
            lists = [self._empty(x.tensor, view) for x, view in zip(slots, views, strict=True)]
            super().__init__(part.message, self.kind, slots, lists)
            self._filled = [0] * len(slots)
        elif outline(slots) != outline(self.slots):
            raise MixedReadError
        else:
            add_counts(self.message, part.message)
        for index, view in enumerate(views):
            start = self._filled[index]
            self._filled[index] += view.shape[0]
            if self._filled[index] > self._length:
                raise malformed_reply("more results than elements")
            copy(view, self.lists[index][start : self._filled[index]])

    def array(self, tensor: Message) -> Any:
        dtype, index = dtype_of(tensor), tensor.staged.offset
        whole, filled = self.lists[index], self._filled[index]
        is_full = filled == self._length
        if not isinstance(whole, GpuArray):
            array = on_host(whole)
            return self.kind.from_host(array if is_full else array[:filled].copy(), dtype)
        if not is_full:
            whole, longer = self.kind.empty_on_gpu(dtype, whole[:filled].shape), whole
            copy(longer[:filled], whole)
        return self.kind.from_gpu(whole.owner, dtype)

    def trimmed(self) -> OwnedReply:
        lists = [whole[:filled] for whole, filled in zip(self.lists, self._filled, strict=True)]
        return OwnedReply(self.message, self.kind, self.slots, lists)

    def _empty(self, tensor: Message, view: Elements) -> Elements:
        shape = (self._length, *view.shape[1:])
        if isinstance(view, GpuArray):
            return self.kind.empty_on_gpu(dtype_of(tensor), shape)
        return np.empty(shape, view.dtype)


def owned(reply: Reply) -> OwnedReply:
    """Keeps a shard's reply until the other shards have answered."""
    if isinstance(reply, JoinedReply):
        return reply.trimmed()
    slots = tensors_in(reply.message)
    lists = [reply.kept(slot.tensor) for slot in slots]
    return OwnedReply(reply.message, reply.kind, slots, lists)


def tensors_in(message: Message, outer_layout: int = 0) -> list[Slot]:
    """Every Tensor that is set, at any depth, in the order of the fields."""
    slots = []
    for name, traits, is_tensor in _fields_with_tensors(message.DESCRIPTOR, outer_layout):
        value = getattr(message, name)
        if is_tensor:
            if message.HasField(name):
                slots.append(Slot(value, traits, getattr(message, "name", "")))
        else:
            for inner in [value] if hasattr(value, "DESCRIPTOR") else value:
                slots += tensors_in(inner, traits.layout)
    return slots


def outline(slots: Sequence[Slot]) -> list[object]:
    """What the replies to the parts of a call must have in common to be joined."""
    return [(name, tensor.dtype, tensor.shape[1:]) for tensor, _, name in slots]


def in_common(replies: Sequence[Sequence[Slot]]) -> list[list[int]]:
    """Where each reply has the tensors that all have. A column may come or go during a call."""
    places = []
    for slots in replies:
        unnamed = itertools.count()
        places.append({(x.name or next(unnamed), x.traits.layout): i for i, x in enumerate(slots)})
    common = [tensor for tensor in places[0] if all(tensor in each for each in places)]
    return [[each[tensor] for tensor in common] for each in places]


def add_counts(whole: Message, part: Message) -> None:
    """The only total that a reply with lists may declare is SUM."""
    for name in declared_totals(whole.DESCRIPTOR):
        setattr(whole, name, getattr(whole, name) + getattr(part, name))


@cache
def _fields_with_tensors(descriptor: Any, outer_layout: int) -> list[tuple[str, Message, bool]]:
    """Each one's name, its FieldTraits, and whether it is a Tensor itself."""
    found = []
    for field in descriptor.fields:
        inner, declared = field.message_type, field_traits(descriptor)[field.name]
        if inner and (inner.name == "Tensor" or _fields_with_tensors(inner, 0)):
            traits = FieldTraits(layout=outer_layout or declared.layout, content=declared.content)
            found.append((field.name, traits, inner.name == "Tensor"))
    return found
