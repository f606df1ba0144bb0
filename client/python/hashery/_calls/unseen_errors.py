"""Keeps a pipeline's errors from going unnoticed."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from concurrent.futures import Future
from typing import Any

# A pipeline may live long. The errors past these get only the warning.
_MOST_KEPT = 1024


class UnseenErrors:
    """The errors that nobody has taken from their futures. One that is dropped so is a warning."""

    def __init__(self) -> None:
        self.is_silenced = False
        self._process = os.getpid()
        self._lock = threading.Lock()
        # Guarded by _lock, and oldest first.
        self._failed: dict[_WatchedFuture, BaseException] = {}

    def new_future(self) -> Future[Any]:
        return _WatchedFuture(self)

    def take_first(self) -> BaseException | None:
        """The others then count as seen too."""
        if os.getpid() != self._process:
            return None
        with self._lock:
            failed, self._failed = self._failed, {}
        for future in failed:
            future.note_seen()
        return next(iter(failed.values()), None)

    def add(self, future: _WatchedFuture, error: BaseException) -> None:
        with self._lock:
            if len(self._failed) < _MOST_KEPT:
                self._failed[future] = error

    def discard(self, future: _WatchedFuture) -> None:
        if os.getpid() == self._process:
            with self._lock:
                self._failed.pop(future, None)


class _WatchedFuture(Future[Any]):
    def __init__(self, unseen: UnseenErrors) -> None:
        super().__init__()
        self._unseen = unseen
        self._warning: weakref.finalize[..., Any] | None = None

    def set_exception(self, exception: BaseException | None) -> None:
        if exception is not None and not self._unseen.is_silenced:
            self._warning = weakref.finalize(self, _warn, os.getpid(), str(exception))
            self._unseen.add(self, exception)
        super().set_exception(exception)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self.note_seen()
        return error

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result()

    def note_seen(self) -> None:
        if self._warning is not None:
            self._warning.detach()
            self._unseen.discard(self)


def _warn(process: int, error: str) -> None:
    if os.getpid() == process:
        message = f"a call in a hashery pipeline failed, and nobody took its error: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
