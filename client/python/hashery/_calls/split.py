"""Runs a request whole, or in parts if it is too large for one message or for one connection.

All parts of a call meet one session, whatever takes its name meanwhile.
tests/golden/client-rules.txt has the rule for the number of parts, which the C++ client shares.
"""

import copy
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeAlias, cast

from hashery._calls import bags
from hashery._calls.joining import JoinedReply
from hashery._calls.operations import OperationQueue
from hashery._calls.receipts import Pinned
from hashery._calls.reply import Result
from hashery._calls.request import Request, receipts_of
from hashery._calls.session_requests import hold, named
from hashery._channel import UNKNOWN_OUTCOME, Channel
from hashery._errors import AbortedError, DataLossError, Error, InvalidArgumentError, MixedReadError
from hashery._progress import Progress
from hashery._protocol import FieldTraits, declared_totals
from hashery._tensors.cuda import Elements
from hashery._transports import read_reply

# Half of the lowest size limit that a server can have.
_NEVER_SPLIT_BYTES = 512
# A read gets one gRPC connection for each of these, and its parts then stay in the CPU's cache.
_BYTES_FOR_A_CONNECTION = _SPREAD_PART_BYTES = 2**21
# The parts of any other call are small enough for the server to queue several.
_PART_BYTES = 2**24
# The bytes of a message that are left for names, shapes and the like.
_OVERHEAD_BYTES = 2**14
# Only a restart ends a hold early.
MOST_HOLDS = 3

_Parts: TypeAlias = Iterator[tuple[Request[None], int]]


def run(channel: Channel, request: Request[Result]) -> Result:
    if (count := _count_parts(channel, request)) == 1:
        return channel.call(request)
    if request.entries:
        one_by_one = _write_one_by_one if request.is_write else _read_one_by_one
        return cast(Result, one_by_one(channel, request.entries))
    if request.is_write:
        return _write_in_parts(channel, request, count)
    return _read_from_one_session(channel, [request])[0]


def require_sendable(request: Request[Any], limit: int) -> None:
    """Refuses a request that is over the server's size limit and cannot go in parts."""
    if _may_go_one_by_one(request):
        for entry in request.entries:
            require_sendable(entry, limit)
        return
    size = max(request.input_bytes, request.reply_bytes)
    if request.may_split and size > limit and request.returns_columns:
        raise InvalidArgumentError(
            f"return_columns: this insert of {size} bytes is over the server's "
            f"--max-message-size of {limit}, and in parts it would return values from before "
            "its end; leave return_columns out and call find afterwards, or send fewer keys"
        )
    if not request.may_split and request.input_bytes > limit:
        raise request.too_large(request.input_bytes, limit)


def capacity_of(limit: int) -> int:
    """The most bytes of tensors that fit in one message, under a server's size limit."""
    return max(limit - _OVERHEAD_BYTES, limit // 2)


def part_count(
    elements: int,
    request_bytes: int,
    reply_bytes: int,
    capacity: int,
    connections: int,
    spread_part_bytes: int = _SPREAD_PART_BYTES,
) -> int:
    """`capacity` is the most bytes of tensors that fit in one message."""
    size = max(request_bytes, reply_bytes)
    spread = min(max((request_bytes + reply_bytes) // _BYTES_FOR_A_CONNECTION, 1), connections)
    if spread == 1 and size <= capacity:
        return 1
    part_bytes = min(capacity, spread_part_bytes if spread > 1 else _PART_BYTES)
    longest = max(part_bytes * elements // size, 1)
    return min(math.ceil(elements / (longest * spread)) * spread, elements)


def cut(elements: int, count: int) -> Iterator[slice]:
    """Equally long parts, since a short last part of wide points would look transposed."""
    edges = (elements * part // count for part in range(count + 1))
    return itertools.starmap(slice, itertools.pairwise(edges))


def _may_go_one_by_one(request: Request[Any]) -> bool:
    """Lookups may. Updates may not, since no table changes if any of them is refused."""
    return bool(request.entries) and not request.method.has_request_id


def _count_parts(channel: Channel, request: Request[Any]) -> int:
    size = max(request.input_bytes, request.reply_bytes)
    if size < _NEVER_SPLIT_BYTES:
        return 1
    transports = channel.transports
    # The short way, for most calls. The limit is known once the server has been greeted.
    if (
        size < _BYTES_FOR_A_CONNECTION
        and size <= transports.max_message_bytes // 2
        and transports.was_greeted
    ):
        return 1
    may_spread = channel.transport() == "grpc" and not request.is_write
    limit = transports.max_message_bytes
    capacity = capacity_of(limit)
    require_sendable(request, limit)
    if size > capacity and _may_go_one_by_one(request):
        return math.ceil(size / capacity)
    if not request.may_split or request.returns_columns:
        return 1
    shape, connections = request.tensors[0][1].shape, transports.channels if may_spread else 1
    elements = max(bags.count_in(request) if request.has_bags else math.prod(shape[:1]), 1)
    return part_count(elements, request.input_bytes, request.reply_bytes, capacity, connections)


def _write_in_parts(channel: Channel, request: Request[Result], count: int) -> Result:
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
            return _run_in_parts(channel, request, count, pinned)
        except AbortedError as error:
            # If no part was applied, the write starts again on the session that has the name.
            if error.applied:
                raise


def _write_one_by_one(channel: Channel, entries: Sequence[Request[Result]]) -> list[Result]:
    return [run(channel, entry) for entry in entries]


def _read_one_by_one(channel: Channel, reads: Sequence[Request[Result]]) -> list[Result]:
    by_name: dict[str, list[Request[Result]]] = {}
    for read in reads:
        by_name.setdefault(read.message.name, []).append(read)
    found = {name: iter(_read_from_one_session(channel, some)) for name, some in by_name.items()}
    return [next(found[read.message.name]) for read in reads]


def _read_from_one_session(channel: Channel, reads: Sequence[Request[Result]]) -> list[Result]:
    """The reads name one session. A hold costs a stream, so the first try goes without."""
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
        if (count := _count_parts(channel, read)) > 1:
            results.append(_run_in_parts(channel, read, count, pinned))
        else:
            results.append(channel.call(read))
        epochs |= pinned.epochs
        if len(epochs) > 1:
            raise MixedReadError
    return results


def _run_in_parts(
    channel: Channel, request: Request[Result], count: int, receipts: Pinned
) -> Result:
    results, pieces = (bags.pieces_of if request.has_bags else _pieces_of)(request, count)
    total = request.tensors[0][1].shape[0]
    joined = JoinedReply(request.kind, results)
    parts = (_part(request, span, results, lists, joined, receipts) for span, lists in pieces)
    is_write, is_grpc = request.is_write, channel.transport() == "grpc"
    run_parts = (_chain if is_write else _spread) if is_grpc else _one_by_one
    label = f"{request.message.name}: {request.method.operation.replace('_', ' ')}"
    done = 0
    with Progress(channel.shows_progress, label, "elements", lambda: total) as progress:
        try:
            for length in run_parts(channel, parts):
                done += length
                progress.advance(length)
        except Error as error:
            if is_write:
                say_what_was_applied(error, done, f"of {total} elements")
            raise
    return request.read(joined)


def _pieces_of(request: Request[Any], count: int) -> tuple[int, bags.Pieces]:
    """The number of elements, and each part's range of them with its lists."""
    lists = [elements for _, elements in request.tensors]
    shapes = [list(elements.shape) for elements in lists]
    if any(not shape or shape[0] != shapes[0][0] for shape in shapes):
        raise InvalidArgumentError(f"got shapes {shapes}, expected lists of one length")
    total = shapes[0][0]
    return total, ((span, [elements[span] for elements in lists]) for span in cut(total, count))


def _part(
    request: Request[Any],
    span: slice,
    total: int,
    lists: Sequence[Elements],
    joined: JoinedReply,
    receipts: Pinned,
) -> tuple[Request[None], int]:
    """The request for a range of the call's `total` results, and the number of its elements."""
    part = request.part(joined.append, lists)
    part.receipts, part.kind, part.is_on_gpu = receipts, request.kind, request.is_on_gpu
    part.reply_bytes = request.reply_bytes // total * (span.stop - span.start)
    for name, rule in declared_totals(part.message.DESCRIPTOR).items():
        # Raised any sooner, the table's end would shut out the later parts' rows.
        if rule == FieldTraits.END_ROW and span.stop < total:
            part.message.ClearField(name)
    return part, lists[0].shape[0]


def say_what_was_applied(error: Error, done: int, what: str) -> None:
    """Adds to the error of a write's part that `done` elements, called `what`, are in."""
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
            if part.is_loss_known(error.code, str(error)):
                raise MixedReadError from None
            raise
        return length

    try:
        for (part, length), number in zip(parts, itertools.cycle(range(len(waiters)))):
            payload = part.encode(part.message, transports.max_message_bytes)
            future = waiters[number].submit(
                copy_context().run, channel.read_on, number, part, payload
            )
            sent.append((future, part, length))
            if len(sent) == 2 * len(waiters):
                yield read_oldest()
        while sent:
            yield read_oldest()
    finally:
        for waiter in waiters:
            waiter.shutdown(wait=False, cancel_futures=True)
