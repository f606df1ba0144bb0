"""Runs a request whole, or in parts if it is too large for one message or for one connection.

All parts of a call meet one session, whatever takes its name meanwhile.
"""

import copy
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, TypeAlias, cast

from hashery._calls.operations import OperationQueue
from hashery._calls.receipts import Pinned
from hashery._calls.reply import JoinedReply
from hashery._calls.request import Request, Result, receipts_of
from hashery._calls.session_requests import hold, named
from hashery._channel import UNKNOWN_OUTCOME, Channel
from hashery._errors import AbortedError, DataLossError, Error, InvalidArgumentError, MixedReadError
from hashery._progress import Progress
from hashery._transports import read_reply

# Half of the lowest size limit that a server can have.
_NEVER_SPLIT_BYTES = 512
# A read of this size is spread over the gRPC connections, in parts that stay in the CPU's cache.
_SPREAD_BYTES = 2**22
_SPREAD_PART_BYTES = 2**21
# The parts of any other request are small enough for the server to queue several.
_PART_BYTES = 2**25
# For names, shapes and the like, if the size limit is not tiny.
_OVERHEAD_BYTES = 2**14
# Only a restart ends a hold early.
MOST_HOLDS = 3

_Parts: TypeAlias = Iterator[tuple[Request[None], int]]


def run(channel: Channel, request: Request[Result]) -> Result:
    if not (part_bytes := _part_bytes(channel, request)):
        return channel.call(request)
    if request.method.has_request_id:
        return _write_in_parts(channel, request, part_bytes)
    if request.finds:
        return cast(Result, _find_one_by_one(channel, request.finds))
    return _read_from_one_session(channel, [request])[0]


def require_sendable(request: Request[Any], limit: int) -> None:
    """Refuses a request that is over the server's size limit and cannot go in parts."""
    size = max(request.input_bytes, request.reply_bytes)
    if request.may_split and size > limit and request.returns_columns:
        raise InvalidArgumentError(
            f"return_columns: this insert of {size} bytes is over the server's "
            f"--max-message-size of {limit}, and in parts it would return values from before "
            "its end; leave return_columns out and call find afterwards, or send fewer keys"
        )
    if not request.may_split and request.input_bytes > limit:
        raise request.too_large(request.input_bytes, limit)


def _part_bytes(channel: Channel, request: Request[Any]) -> int:
    """0 if the request goes whole."""
    size = max(request.input_bytes, request.reply_bytes)
    if size < _NEVER_SPLIT_BYTES:
        return 0
    transports = channel.transports
    # The short way, for most calls. The limit is known once the server has been greeted.
    if (
        size < _SPREAD_BYTES
        and size <= transports.max_message_bytes // 2
        and transports.was_greeted
    ):
        return 0
    is_write = request.method.has_request_id
    is_grpc = channel.transport() == "grpc"
    limit = transports.max_message_bytes
    room = max(limit - _OVERHEAD_BYTES, limit // 2)
    is_spread = is_grpc and not is_write and transports.channels > 1 and size >= _SPREAD_BYTES
    if size > room and request.finds:
        return room
    require_sendable(request, limit)
    if request.may_split and not request.returns_columns and (size > room or is_spread):
        return min(room, _SPREAD_PART_BYTES if is_spread else _PART_BYTES)
    return 0


def _write_in_parts(channel: Channel, request: Request[Result], part_bytes: int) -> Result:
    receipts = receipts_of(request)
    while True:
        ask = named("GetSession", request.message.name, lambda reply: reply.message.id)
        ask.receipts = receipts
        try:
            pinned = Pinned(receipts, session_id=channel.call(ask))
        except Error as error:
            error.applied = 0
            raise
        try:
            return _run_in_parts(channel, request, part_bytes, pinned)
        except AbortedError as error:
            # Otherwise the session was replaced before the first part.
            if error.applied:
                raise


def _find_one_by_one(channel: Channel, finds: Sequence[Request[Result]]) -> list[Result]:
    by_name: dict[str, list[Request[Result]]] = {}
    for find in finds:
        by_name.setdefault(find.message.name, []).append(find)
    found = {name: iter(_read_from_one_session(channel, some)) for name, some in by_name.items()}
    return [next(found[find.message.name]) for find in finds]


def _read_from_one_session(channel: Channel, reads: Sequence[Request[Result]]) -> list[Result]:
    """The reads have one name. A hold costs a stream, so it is taken only when it is needed."""
    with suppress(MixedReadError):
        return _read_all(channel, reads, session_id=0)
    holds_left = MOST_HOLDS
    while True:
        holds_left -= 1
        with hold(channel, reads[0].message.name) as held:
            try:
                return _read_all(channel, reads, held.id)
            except AbortedError as error:
                if not holds_left:
                    raise AbortedError(str(error)) from None


def _read_all(channel: Channel, reads: Sequence[Request[Result]], session_id: int) -> list[Result]:
    results, epochs = [], set()
    for read in map(copy.copy, reads):
        read.receipts = pinned = Pinned(receipts_of(read), session_id=session_id)
        if part_bytes := _part_bytes(channel, read):
            results.append(_run_in_parts(channel, read, part_bytes, pinned))
        else:
            results.append(channel.call(read))
        epochs |= pinned.epochs
        if len(epochs) > 1:
            raise MixedReadError
    return results


def _run_in_parts(
    channel: Channel, request: Request[Result], part_bytes: int, receipts: Pinned
) -> Result:
    shapes = [list(elements.shape) for _, elements in request.tensors]
    if any(not shape or shape[0] != shapes[0][0] for shape in shapes):
        raise InvalidArgumentError(f"got shapes {shapes}, expected lists of one length")
    total = shapes[0][0]
    longest = max(part_bytes * total // max(request.input_bytes, request.reply_bytes), 1)
    joined = JoinedReply(request.kind, total)
    parts = request.parts(math.ceil(total / longest), joined.append, receipts)
    is_write, is_grpc = request.method.has_request_id, channel.transport() == "grpc"
    run_parts = (_chain if is_write else _spread) if is_grpc else _one_by_one
    label = f"{request.message.name}: {request.method.operation.replace('_', ' ')}"
    done = 0
    with (
        closing(parts),
        Progress(channel.shows_progress, label, "elements", lambda: total) as progress,
    ):
        try:
            for length in run_parts(channel, parts):
                done += length
                progress.advance(length)
        except Error as error:
            if is_write:
                say_what_was_applied(error, done, f"of {total} elements")
            raise
    return request.read(joined)


def say_what_was_applied(error: Error, done: int, what: str) -> None:
    """For the error of a write's part, after `done` elements. `what` follows that number."""
    account = f"the first {done} {what} were applied"
    error.applied = done
    if done and isinstance(error, DataLossError):
        account += f" before the loss, so {UNKNOWN_OUTCOME}"
        error.applied = 0
    elif done and isinstance(error, AbortedError):
        account += " to the session that had the name before"
    error.args = (f"{error}; {account}",)


# Each of these yields the length of each part, in order, once its reply has been read.


def _one_by_one(channel: Channel, parts: _Parts) -> Iterator[int]:
    for part, length in parts:
        channel.call(part)
        yield length


def _chain(channel: Channel, parts: _Parts) -> Iterator[int]:
    operations = OperationQueue(channel, is_chain=True)
    sent: deque[tuple[Future[None], int]] = deque()

    def answered(*, wait: bool) -> Iterator[int]:
        while sent and (wait or sent[0][0].done()):
            future, length = sent.popleft()
            future.result()
            yield length

    try:
        for part, length in parts:
            try:
                sent.append((operations.put(part, Future()), length))
            except Error:
                # The count of what was applied needs the answers to the earlier parts.
                yield from answered(wait=True)
                raise
            yield from answered(wait=False)
        yield from answered(wait=True)
    finally:
        operations.close(cancel=True)


def _spread(channel: Channel, parts: _Parts) -> Iterator[int]:
    """This thread encodes and reads, while one for each connection waits for gRPC."""
    transports = channel.transports
    waiters = [ThreadPoolExecutor(1, "hashery-read") for _ in range(transports.channels)]
    sent: deque[tuple[Future[bytes], Request[None], int]] = deque()

    def read_oldest() -> int:
        future, part, length = sent.popleft()
        try:
            read_reply(part, future.result())
        except DataLossError as error:
            if part.is_loss_known(str(error)):
                raise MixedReadError from None
            raise
        return length

    try:
        for (part, length), number in zip(parts, itertools.cycle(range(len(waiters)))):
            payload = part.encode(part.message, transports.max_message_bytes)
            future = waiters[number].submit(channel.read_on, number, part.method.path, payload)
            sent.append((future, part, length))
            if len(sent) == 2 * len(waiters):
                yield read_oldest()
        while sent:
            yield read_oldest()
    finally:
        for waiter in waiters:
            waiter.shutdown(wait=False, cancel_futures=True)
