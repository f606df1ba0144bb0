"""Threads that wait on the shards of a call, so that all of them work at once.

A ThreadPoolExecutor would not do. It does not survive a fork, refuses work once the main thread has
ended, and holds up the exit after Ctrl-C for as long as a shard that is down is retried.
"""

import os
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeAlias, TypeVar

_Value = TypeVar("_Value")
_Inbox: TypeAlias = "queue.SimpleQueue[Callable[[], None]]"

_IDLE_SECONDS = 5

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
