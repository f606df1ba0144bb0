"""Runs the blocking client's calls on threads, so that a task can await and cancel them."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, suppress
from numbers import Number
from typing import Any, TypeVar
from uuid import UUID

from hashery._errors import DeadlineExceededError, error_for
from hashery._interruption import Interruption, Scope
from hashery._tensors.libraries import kind_of
from hashery._threads import hand_over

_Value = TypeVar("_Value")

# Each call in flight holds a thread, and on the same-host channel a socket.
MOST_IN_FLIGHT = 64
_MOST_ARGUMENTS = 16


async def in_thread(work: Callable[[], _Value], scope: Scope | None = None) -> _Value:
    """A cancelled task goes on only once `work` has ended, so nothing is sent or read after it."""
    loop, scope = asyncio.get_running_loop(), scope or Scope()
    ended = asyncio.Event()
    results: list[_Value] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(scope.run(work))
        except Interruption:
            errors.append(error_for("CANCELLED", "an earlier call was cancelled, and this with it"))
        except BaseException as error:
            errors.append(error)
        # The loop may have been closed with the task still in it.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(ended.set)

    hand_over(run)
    try:
        await ended.wait()
    except asyncio.CancelledError:
        scope.interrupt()
        while not ended.is_set():
            with suppress(asyncio.CancelledError):
                await ended.wait()
        raise
    if errors:
        raise errors.pop()
    return results.pop()


def as_caller(work: Callable[[], _Value], arguments: object) -> Callable[[], _Value]:
    """Gives `work` the settings that tensor libraries keep for each thread, such as the stream."""
    settings = list(_settings_for(arguments))
    torch = sys.modules.get("torch")
    has_gradients = torch is not None and torch.is_grad_enabled()

    def run() -> _Value:
        with ExitStack() as stack:
            for setting in settings:
                stack.enter_context(setting())
            if torch is not None:
                stack.enter_context(torch.set_grad_enabled(has_gradients))
            return work()

    return run if settings else work


def _settings_for(given: Any) -> Iterator[Callable[[], AbstractContextManager[object]]]:
    if hasattr(given, "__dlpack__"):
        yield kind_of(given).current
    elif isinstance(given, Mapping):
        yield from _settings_for(tuple(given.values()))
    elif may_hold_objects(given):
        for part in given:
            yield from _settings_for(part)


def may_hold_objects(given: Any) -> bool:
    """Whether it is a list in which to look for tensors and handles, and no long list of keys."""
    if type(given) not in (tuple, list):
        return False
    return len(given) <= _MOST_ARGUMENTS or _is_object(given[0])


def _is_object(given: Any) -> bool:
    if type(given) in (tuple, list):
        return any(map(_is_object, given[:_MOST_ARGUMENTS]))
    return not isinstance(given, Number | str | bytes | bytearray | UUID)


class Turns:
    """Keeps the calls of one client and its handles to MOST_IN_FLIGHT at a time."""

    def __init__(self) -> None:
        self._of_loop: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None

    @asynccontextmanager
    async def take(self, timeout: float | None) -> AsyncIterator[float | None]:
        """Gives the seconds that are left of `timeout` if there was a wait, and otherwise None."""
        loop = asyncio.get_running_loop()
        # A semaphore serves one loop, and a client may outlive its loop.
        if (of_loop := self._of_loop) is None or of_loop[0] is not loop:
            self._of_loop = of_loop = loop, asyncio.Semaphore(MOST_IN_FLIGHT)
        free, left = of_loop[1], None
        if timeout is None or not free.locked():
            await free.acquire()
        else:
            deadline = loop.time() + timeout
            try:
                await asyncio.wait_for(free.acquire(), timeout)
            except asyncio.TimeoutError:
                raise _no_turn(timeout) from None
            left = deadline - loop.time()
        try:
            if timeout is not None and left is not None and left <= 0:
                raise _no_turn(timeout)
            yield left
        finally:
            free.release()


def _no_turn(timeout: float) -> DeadlineExceededError:
    return DeadlineExceededError(
        f"the call was not sent: {MOST_IN_FLIGHT} others of this client were in flight for all of "
        f"the timeout of {timeout:g} s"
    )
