"""What a Plan is for a server in this process: the native library keeps the parsed request.

A step hands over only addresses, counts and receipts, so Python touches no message.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from array import array
from collections.abc import Sequence
from typing import Any

from hashery import _native
from hashery._calls.receipts import PackedReceipts
from hashery._calls.request import Request
from hashery._embeddings.block import Block
from hashery._embeddings.entries import (
    LIST_FIELDS,
    Counts,
    Entry,
    Packs,
    PlanTerms,
    gradient_scale,
    write_settings,
)
from hashery._embeddings.rules import rule_message
from hashery._interruption import current_scope
from hashery._protocol import DTYPES
from hashery._tensors.libraries import torch_kind
from hashery._transport.in_process import micros_in


class KeptCall:
    """For one thread at a time. Its packs must have the dtypes and the device of its entries."""

    def __init__(self, method: str, entries: Sequence[Entry]) -> None:
        """Takes one step's entries as a model. Their vectors have one axis."""
        channel: Any = entries[0].table._servers
        self._channel = channel
        self._terms = PlanTerms(entries)
        self._device = entries[0].lists[0].device
        self._is_on_gpu = self._device.type != "cpu"
        self._receipts = PackedReceipts(
            [x.table.name for x in entries], [x.table._seen.receipts[0] for x in entries]
        )
        request = Request(method, lambda _: None)
        messages = [getattr(request.message, request.method.entries).add() for _ in entries]
        vectors = [*map(_write_entry, messages, entries)]
        if channel.timeout is not None:
            request.envelope.operation.timeout_micros = micros_in(channel.timeout)
        self._is_lookup = entries[0].step is None
        self._is_write = not self._is_lookup or any(message.insert for message in messages)
        self._vectors = [(getattr(sys.modules["torch"], x.dtype), x.shape[0]) for x in vectors]

        self._library, self._pointer = _native.library(), ctypes.c_void_p()
        payload = request.envelope.SerializeToString()
        widths = array("q", [width for _, width in self._vectors]).tobytes()
        opened = payload, len(payload), widths, len(entries), self._pointer
        _native.check(self._library.hashery_kept_call_open(*opened))
        weakref.finalize(self, self._library.hashery_kept_call_close, self._pointer).atexit = False
        # Those of the last run.
        self._counts: Counts = (), ()
        self._packed_counts, self._block = b"", Block([])
        self._step: object = None

    def run(self, packs: Packs, counts: Counts, step: tuple[Any, float] | None = None) -> Any:
        """As `Plan.run`. The gradients may also be a list of each entry's, which is contiguous."""
        transports = self._channel.transports
        if (
            transports.in_process is None
            or transports.closed
            or current_scope() is not None
            or (shown := self._receipts.show()) is None
        ):
            return None
        if counts is not self._counts:
            self._take_counts(counts)
        if step != self._step:
            self._take_step(step)
        *tensors, gradients = packs
        if not self._is_lookup:
            tensors += gradients if type(gradients) is list else [gradients]
        buffers: list[int] = []
        for x in tensors:
            buffers += (0, 0, 0) if x is None else (x.data_ptr(), x.nbytes, self._is_on_gpu)
        if not self._terms.hold(sum(buffers[1::3]), self._block.result_bytes):
            return None
        if self._is_lookup:
            results = self._block.empty(self._device)
            buffers += results.data_ptr(), results.nbytes, self._is_on_gpu
        stream = torch_kind(self._device).stream if self._is_on_gpu else _native.NO_STREAM
        code = transports.in_process.run_kept(
            self._pointer, self._packed_counts, buffers, stream, shown, self._receipts.new
        )
        if code > 0:
            return self._fail(code)
        self._receipts.accept()
        if code == _native.OTHER_RESULTS:
            return None
        return self._block.results_in(results) if self._is_lookup else ()

    def _take_counts(self, counts: Counts) -> None:
        if self._is_lookup and counts[1] != self._counts[1]:
            each = zip(self._vectors, counts[1], strict=True)
            self._block = Block([(dtype, (bags, width)) for (dtype, width), bags in each])
        self._counts, self._packed_counts = counts, array("q", counts[0] + counts[1]).tobytes()

    def _take_step(self, step: Any) -> None:
        rule, scale = rule_message(step[0]).SerializeToString(), gradient_scale(step[1])
        _native.check(
            self._library.hashery_kept_call_set_rule(self._pointer, rule, len(rule), scale)
        )
        self._step = step

    def _fail(self, code: int) -> None:
        """Returns where a channel would send the call again, which is left to the usual way."""
        failure = _native.last_failure(code)
        is_loss_known = failure.code == "DATA_LOSS" and not self._receipts.report(failure.details)
        if not is_loss_known and failure.code != "UNAVAILABLE":
            raise self._channel.error(failure, is_write=self._is_write)


def _write_entry(message: Any, entry: Entry) -> Any:
    """Gives the type of one bag's vector."""
    for field, given in zip(LIST_FIELDS, entry.lists, strict=True):
        if given is not None:
            tensor = getattr(message, field)
            tensor.dtype = DTYPES[str(given.dtype).removeprefix("torch.")]
            tensor.shape[:] = given.shape
    return write_settings(message, entry)
