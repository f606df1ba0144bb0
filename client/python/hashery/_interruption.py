"""Lets one thread end the calls that another is waiting for.

>>> scope = Scope()
>>> scope.run(table.find, keys)    # raises Interruption once another thread calls scope.interrupt()

Each wait for a server is wrapped in `interruptible`, with a function that wakes it by cancelling
its request. `hashery.aio` cancels calls this way, and `replicas=` leaves a silent server.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")

_current: ContextVar[Scope | None] = ContextVar("hashery_scope", default=None)
# A thread that does a part of a call must get its caller's context, or this scope.
current_scope = _current.get
_NO_SCOPE = nullcontext()


class Interruption(Exception):  # noqa: N818
    """It is no `Error`, so that nothing retries the call or tries another way."""


class Scope:
    """The calls made inside `run`. Interrupting `outer` interrupts them too."""

    def __init__(self, outer: Scope | None = None) -> None:
        self.is_interrupted = False
        self._outer = outer
        self._lock = threading.Lock()
        # Guarded by _lock, so that no wait is woken once its socket has gone to another call.
        self._wakers: list[Callable[[], object]] = []

    def run(
        self,
        work: Callable[_Arguments, _Value],
        /,
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> _Value:
        token = _current.set(self)
        try:
            return work(*arguments, **options)
        finally:
            _current.reset(token)

    def interrupt(self) -> None:
        """Never waits for a server. Later calls in the scope fail before they are sent."""
        with self._lock:
            self.is_interrupted = True
            for wake in self._wakers:
                wake()

    def check(self) -> None:
        if self.is_interrupted:
            raise Interruption
        if self._outer is not None:
            self._outer.check()

    @contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[None]:
        """If `wake` is called, the block ends with an Interruption, whatever else came of it."""
        with self._lock:
            self._wakers.append(wake)
            if self.is_interrupted:
                wake()
        try:
            with _NO_SCOPE if self._outer is None else self._outer.waking(wake):
                yield
        finally:
            with self._lock:
                self._wakers.remove(wake)
            if self.is_interrupted:
                raise Interruption


def interruptible(wake: Callable[[], object]) -> AbstractContextManager[None]:
    scope = current_scope()
    return _NO_SCOPE if scope is None else scope.waking(wake)


def sleep(seconds: float) -> None:
    if (scope := current_scope()) is None:
        time.sleep(seconds)
        return
    woken = threading.Event()
    with scope.waking(woken.set):
        woken.wait(seconds)
