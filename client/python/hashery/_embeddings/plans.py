"""A prepared call that its owner keeps, and whose lists come already laid end to end.

It looks at four tensors a step, however many tables there are. `hashery.torch` uses it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hashery._calls.reply import Reply
from hashery._channel import Channel
from hashery._embeddings.entries import LIST_FIELDS, Counts, Entry, Packs, PlanTerms, gradient_scale
from hashery._embeddings.kept import KeptCall
from hashery._embeddings.lending import whole_buffer
from hashery._embeddings.prepared import PreparedCall, has_short_way
from hashery._embeddings.rules import rule_message
from hashery._tensors.libraries import torch_kind
from hashery._transport.same_host import Stager


def plan_for(method: str, entries: Sequence[Entry]) -> Plan | KeptCall | None:
    """Takes one step's entries as a model. None if they have no short way."""
    channel = entries[0].table._servers
    if not (isinstance(channel, Channel) and has_short_way(entries)):
        return None
    if (own := channel.transports.in_process) is not None:
        is_reached = own.reaches(torch_kind(entries[0].lists[0].device))
        return KeptCall(method, entries) if is_reached else None
    return Plan(method, entries) if channel.transport_in_use == "same_host" else None


class Plan(PreparedCall):
    """For the same-host channel, and for one thread at a time.

    Its packs must have the dtypes and the device of its entries.
    """

    def __init__(self, method: str, entries: Sequence[Entry]) -> None:
        super().__init__(method, entries, None)
        self._channel: Any = entries[0].table._servers
        self._terms = PlanTerms(entries)
        self._take_receipts(entries)
        # For each slot: its entry, its field, and the shape of one of its elements.
        self._forms = [
            (place, field, tuple(given.shape[1:]))
            for place, entry in enumerate(entries)
            for field, given in zip(LIST_FIELDS, entry.lists, strict=True)
            if given is not None
        ]
        self._slots_of_packs = [[x for x in self._slots if x.field == f] for f in LIST_FIELDS]
        self._counts: Counts | None = None
        self._places: list[tuple[int, int] | None] = []
        self._packs: Sequence[Any] = ()
        self._step: object = None

    def run(self, packs: Packs, counts: Counts, step: tuple[Any, float] | None = None) -> Any:
        """Gives each lookup's values, or None, with nothing sent, if they need the usual call.

        `step` is the rule and the gradients' scale, for every entry of an update.
        """
        if counts != self._counts:
            self._take_counts(counts)
        if self._uses_left <= 0 or not self._terms.hold(self.input_bytes, self.reply_bytes):
            return None
        if type(packs[-1]) is list:  # From the parent, in a child that it has forked.
            return None
        if step is not None and step != self._step:
            rule, scale = rule_message(step[0]), gradient_scale(step[1])
            for message in self._messages:
                message.rule.CopyFrom(rule)
                message.gradient_scale = scale
            self._step = step
        self._packs, self.kind = packs, torch_kind(self._device)
        try:
            return self._channel.call(self)
        finally:
            self._packs, self._inputs, self.tensors = (), (), []
            self._clear_attempt()
            self._uses_left -= 1

    def _read(self, reply: Reply) -> Sequence[Any]:
        return self._values(reply, reply.message.pools) if self._outputs else ()

    def _take_counts(self, counts: Counts) -> None:
        keys, bags = counts
        lengths = {"keys": keys, "weights": keys, "gradients": bags}
        lengths["row_splits"] = tuple(count + 1 for count in bags)
        self._take_shapes([(lengths[field][at], *shape) for at, field, shape in self._forms])
        self._counts, self._places = counts, [None] * len(LIST_FIELDS)

    def _put_pack(self, at: int, place: tuple[int, int]) -> None:
        if place != self._places[at]:
            number, offset = self._places[at] = place
            for slot in self._slots_of_packs[at]:
                slot.put_at((number, offset))
                offset += slot.nbytes

    def _stage(self, stager: Stager) -> bool:
        places = {
            at: stager.lent_place(pack.data_ptr(), pack.nbytes)
            for at, pack in enumerate(self._packs)
            if pack is not None
        }
        copied = [at for at, place in places.items() if place is None]
        buffer = self._take_buffers(stager, [self._packs[at].nbytes for at in copied])
        if buffer is False:
            return False
        for at in copied:
            pack = self._packs[at]
            start = buffer.reserve(pack.nbytes)
            places[at], first = (buffer.number, start), start // pack.element_size()
            whole_buffer(buffer, pack.dtype, self._device)[first : first + len(pack)].copy_(pack)
        self._offer_rest(stager, buffer)
        for at, place in places.items():
            if place is not None:
                self._put_pack(at, place)
        return True

    def attach_inputs(self) -> None:
        lists: dict[object, Any] = {}
        for pack, slots in zip(self._packs, self._slots_of_packs, strict=True):
            if slots:
                sizes = [slot.nbytes // slot.dtype.itemsize for slot in slots]
                parts = pack.split(sizes)
                lists |= {slot: x.view(slot.shape) for slot, x in zip(slots, parts, strict=True)}
        self._inputs = [lists[slot] for slot in self._slots]
        super().attach_inputs()
