"""Threads that wait on the shards of a call, or take pieces of a large copy, all at once.

A ThreadPoolExecutor would not do. It does not survive a fork, refuses work once the main thread has
ended, and holds up the exit after Ctrl-C for as long as a shard that is down is retried.
"""

import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

_Value = TypeVar("_Value")
_Inbox: TypeAlias = "queue.SimpleQueue[Callable[[], None]]"

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_IDLE_SECONDS = 5
# Less than this is done before another thread would wake.
_PIECE_BYTES = 2**20
LEAST_SHARED_BYTES = 2 * _PIECE_BYTES
_MOST_PIECES = 4

# There is no bound, or calls that wait for a shard that is down would hold up the others.
_idle: list[_Inbox] = []


def at_once(work: Callable[[int], _Value], shards: Iterable[int]) -> dict[int, Future[_Value]]:
    """Does `work` for each shard, the first on this thread, and waits until all have ended."""
    outcomes: dict[int, Future[_Value]] = {shard: Future() for shard in shards}
    tasks = [partial(settle, future, partial(work, shard)) for shard, future in outcomes.items()]
    for task in tasks[1:]:
        hand_over(task)
    for task in tasks[:1]:
        task()
    for future in outcomes.values():
        future.exception()
    return outcomes


def in_pieces(work: Callable[[slice], object], length: int, size: int) -> None:
    """Shares a pass over `size` bytes among threads, since one core cannot fill the memory bus.

    `work` takes a range of the `length` elements, and lets go of the GIL. This thread takes any
    piece that no other has begun, so it never waits for one to wake. A thread that wakes late holds
    nothing of `work`, whose arrays may lie in a buffer that the next call could use again.
    """
    count = max(min(size // _PIECE_BYTES, _MOST_PIECES, usable_cores() // 2), 1)
    bounds = [length * at // count for at in range(count + 1)]
    pieces = deque(partial(work, slice(start, stop)) for start, stop in pairwise(bounds))
    ended: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def take_pieces() -> None:
        while True:
            try:
                piece = pieces.popleft()
            except IndexError:
                return
            try:
                piece()
            except Exception as error:
                ended.put(error)
            else:
                del piece
                ended.put(None)

    for _ in range(count - 1):
        hand_over(take_pieces)
    take_pieces()
    for failure in [ended.get() for _ in range(count)]:
        if failure is not None:
            raise failure


def usable_cores() -> int:
    """A container's quota counts, since threads that poll or share work would use it up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _cores_allowed_by(_CPU_QUOTA))


@cache
def _cores_allowed_by(file: Path) -> int:
    try:
        quota, period = map(int, file.read_bytes().split())
    except (OSError, ValueError):  # Without a quota, the file says "max" or is missing.
        return sys.maxsize
    return -(-quota // period)


def settle(future: Future[Any], work: Callable[[], object]) -> None:
    try:
        result = work()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)


def hand_over(task: Callable[[], None]) -> None:
    """Starts the task on another thread. It has this one's context, to be interrupted with it."""
    context = copy_context()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        try:
            threading.Thread(target=_serve, args=(inbox,), name="hashery-call", daemon=True).start()
        except RuntimeError:
            # Such as in an `atexit` function. Other parts may be under way, so this one must run.
            task()
            return
    inbox.put(lambda: context.run(task))


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            # Unless a caller has just taken this thread.
            with suppress(ValueError):
                _idle.remove(inbox)
                return
        else:
            _idle.append(inbox)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
