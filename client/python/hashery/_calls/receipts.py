"""What a handle has seen of its session, so that the server can tell it of writes that were lost.

Each reply has a receipt, and each attempt at a call shows those that the handle holds.
`Expectation` in durability.proto has the rules.
"""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hashery._protocol import Message

# A receipt starts with a session's id and its epoch. Of those that agree in both, the greatest
# stands for all.
_EPOCH_BYTES = 16
_MOST_RECEIPTS = 64
# In the native library's arrays, all receipts have this size.
_NO_RECEIPT = bytes(40)

_lock = threading.Lock()
# A named tuple's own constructor is written in Python, and takes three times as long.
_new_tuple = tuple.__new__


class Shown(NamedTuple):
    """The receipts that went with one attempt."""

    receipts: tuple[bytes, ...] = ()
    # How many losses the handle had reported by then.
    losses: int = 0


class Receipts:
    """The receipts that one handle has from one server. Any number of threads may share it."""

    session_id = table_id = 0

    def __init__(self, *, are_kept: bool, held: Iterable[bytes] = ()) -> None:
        self.are_kept = are_kept
        # These are replaced under _lock, and read without it.
        self.held = Shown(tuple(held))
        self._lost_epochs: set[bytes] = set()

    def show(self, request: Message) -> Shown:
        """Fills in the request's `expect`."""
        shown = self.held
        request.expect.receipts[:] = shown.receipts
        return shown

    def accept(self, shown: Shown, reply: Message) -> None:
        self.take(shown, getattr(reply, "receipt", b""))

    def take(self, shown: Shown, receipt: bytes) -> None:
        if self.held.receipts == (receipt,) or not (receipt and self.are_kept):
            return
        with _lock:
            held, losses = self.held
            if self.held is shown:
                # The short way, for most writes: the new receipt stands for all that were shown.
                self.held = Shown((receipt,), losses)
            # A reply from before a restart can be read after that restart's loss was reported.
            elif losses == shown.losses or _epoch_of(receipt) not in self._lost_epochs:
                others = [one for one in held if one not in shown.receipts]
                self.held = Shown(_latest([*others, receipt]), losses)

    def report(self, shown: Shown, cause: str) -> bool:
        """Notes a DATA_LOSS. False if another call has reported it, so this call may go on."""
        with _lock:
            held, losses = self.held
            if losses != shown.losses:
                return False
            if shown.receipts:
                self._lost_epochs = lost = set(map(_epoch_of, shown.receipts))
                self.held = Shown(tuple(x for x in held if _epoch_of(x) not in lost), losses + 1)
        return True


class Pinned(Receipts):
    """A handle's receipts, for requests that must all meet one session or one sharded table.

    It also holds the receipts of those requests, since another thread's call may be the one that
    reports their loss for the handle.
    """

    def __init__(self, outer: Receipts, *, session_id: int = 0, table_id: int = 0) -> None:
        super().__init__(are_kept=outer.are_kept)
        self._outer = outer
        self.session_id: int = outer.session_id or session_id
        self.table_id: int = outer.table_id or table_id

    @property
    def epochs(self) -> set[bytes]:
        """An epoch for each session that has answered, and for each restart in between."""
        return set(map(_epoch_of, self.held.receipts))

    def show(self, request: Message) -> Shown:
        shown, expect = self._outer.show(request), request.expect
        expect.session_id, expect.table_id = self.session_id, self.table_id
        if self.session_id and self.are_kept:
            # A session that is held cannot answer for receipts of the one that has replaced it.
            start = self.session_id.to_bytes(8, "big")
            own = (x for x in (*shown.receipts, *self.held.receipts) if x.startswith(start))
            shown = Shown(_latest(own), shown.losses)
            expect.receipts[:] = shown.receipts
        return shown

    def accept(self, shown: Shown, reply: Message) -> None:
        self._outer.accept(shown, reply)
        if receipt := getattr(reply, "receipt", b""):
            with _lock:
                self.held = Shown(_latest([*self.held.receipts, receipt]))

    def report(self, shown: Shown, cause: str) -> bool:
        return self._outer.report(shown, cause) or bool(self.session_id and self.held.receipts)


class EntryReceipts:
    """Does the job of Receipts for a call to many tables, whose `field` has an entry for each."""

    def __init__(self, field: str, names: Sequence[str], each: Sequence[Receipts]) -> None:
        self._field, self._names, self._each = field, names, each

    def show(self, request: Message) -> list[Shown]:
        entries = getattr(request, self._field)
        return [one.show(entry) for one, entry in zip(self._each, entries, strict=True)]

    def accept(self, shown: list[Shown], reply: Message) -> None:
        answers = getattr(reply, self._field)
        for one, its_shown, answer in zip(self._each, shown, answers, strict=False):
            one.accept(its_shown, answer)

    def report(self, shown: list[Shown], cause: str) -> bool:
        return _report_all(self._names, self._each, shown, cause)


class KeptEntryReceipts(EntryReceipts):
    """The same in less time, for a message that is kept and for Receipts that are not Pinned."""

    def __init__(
        self, field: str, names: Sequence[str], each: Sequence[Receipts], lists: Sequence[Any]
    ) -> None:
        """`lists` has the `expect.receipts` of each of the message's entries."""
        super().__init__(field, names, each)
        self._lists = lists
        self._last_shown: list[Shown] = []

    def show(self, request: Message) -> list[Shown]:
        shown = [one.held for one in self._each]
        if shown != self._last_shown:
            self._last_shown = []
            for its_list, (receipts, _) in zip(self._lists, shown, strict=True):
                its_list[:] = receipts
            self._last_shown = shown
        return shown

    def accept(self, shown: list[Shown], reply: Message) -> None:
        _take_all(self._each, shown, [answer.receipt for answer in getattr(reply, self._field)])


class PackedReceipts:
    """The same for a call that the native library keeps, which has arrays in place of messages."""

    def __init__(self, names: Sequence[str], each: Sequence[Receipts]) -> None:
        # The library writes the reply's receipts here.
        self.new = ctypes.create_string_buffer(len(_NO_RECEIPT) * len(each))
        self._unpack = struct.Struct(f"{len(_NO_RECEIPT)}s" * len(each)).unpack
        self._names, self._each = names, each
        self._shown: list[Shown] = []
        self._packed = b""

    def show(self) -> bytes | None:
        """None while a handle holds several receipts."""
        shown = [one.held for one in self._each]
        if shown != self._shown:
            packed = b"".join([x for receipts, _ in shown for x in receipts or (_NO_RECEIPT,)])
            if len(packed) != len(self.new):
                return None
            self._shown, self._packed = shown, packed
        return self._packed

    def accept(self) -> None:
        if (new := self.new.raw) != self._packed:
            _take_all(self._each, self._shown, self._unpack(new))

    def report(self, cause: str) -> bool:
        return _report_all(self._names, self._each, self._shown, cause)


def _report_all(
    names: Sequence[str], each: Sequence[Receipts], shown: Sequence[Shown], cause: str
) -> bool:
    """The tables that the server does not name may be sound, and keep their receipts."""
    everyone = range(len(shown))
    named = [at for at in everyone if f'"{names[at]}"' in cause]
    return sum(each[at].report(shown[at], cause) for at in named or everyone) > 0


def _take_all(each: Sequence[Receipts], shown: Sequence[Shown], new: Sequence[bytes]) -> None:
    """Takes the short way of `Receipts.take` under one lock."""
    others = []
    with _lock:
        for one, its_shown, receipt in zip(each, shown, new, strict=False):
            if not (receipt and one.are_kept) or receipt == _NO_RECEIPT:
                continue
            if one.held is not its_shown:
                others.append((one, its_shown, receipt))
            elif its_shown.receipts != (receipt,):
                one.held = _new_tuple(Shown, ((receipt,), its_shown.losses))
    for one, its_shown, receipt in others:
        one.take(its_shown, receipt)


class Seen:
    """What a handle and its copies know of their session."""

    def __init__(self, receipts: Sequence[Receipts], table_id: int = 0) -> None:
        # The receipts from each shard, or from the one server.
        self.receipts = receipts
        # The `table_id` that the shards had when they last agreed.
        self.table_id = table_id
        # The shards' session ids while they do not agree, and since when.
        self.disagreement: tuple[object, float] | None = None

    def copy(self) -> Seen:
        """A copy that shares no further receipts with the original."""
        each = [Receipts(are_kept=one.are_kept, held=one.held.receipts) for one in self.receipts]
        return Seen(each, self.table_id)


def is_later(receipt: bytes, other: bytes) -> bool:
    """False also if the two have no order."""
    return _epoch_of(receipt) == _epoch_of(other) and receipt > other


def _epoch_of(receipt: bytes) -> bytes:
    return receipt[:_EPOCH_BYTES]


def _latest(receipts: Iterable[bytes]) -> tuple[bytes, ...]:
    """Past the limit, those of the sessions that were seen first go: others have replaced them."""
    by_epoch: dict[bytes, bytes] = {}
    for receipt in receipts:
        epoch = _epoch_of(receipt)
        by_epoch[epoch] = max(receipt, by_epoch.get(epoch, b""))
    return tuple(by_epoch.values())[-_MOST_RECEIPTS:]


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
