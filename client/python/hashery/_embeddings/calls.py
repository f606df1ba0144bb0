"""Runs a lookup or an update, of one table or of many."""

from collections.abc import Sequence

from hashery._calls.request import merge
from hashery._calls.split import capacity_of
from hashery._channel import Channel
from hashery._embeddings.entries import Entry, request_for
from hashery._embeddings.prepared import take_prepared
from hashery._handle import Handle
from hashery._protocol import METHODS
from hashery._transports import NEAR_TRANSPORTS


def run_entries(handle: Handle, method: str, entries: Sequence[Entry]) -> object:
    channel = handle._servers
    if (
        isinstance(channel, Channel)
        and channel.transport_in_use in NEAR_TRANSPORTS
        and not handle._is_planning
        and (call := take_prepared(method, entries)) is not None
    ):
        try:
            size = max(call.input_bytes, call.reply_bytes)
            if size <= capacity_of(channel.transports.max_message_bytes):
                return channel.call(call)
        finally:
            call.release()
    requests = list(map(request_for, entries))
    return handle._run(merge(method, requests) if METHODS[method].entries else requests[0])
