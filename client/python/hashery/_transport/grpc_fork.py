"""Keeps a fork, and the copy of gRPC that the child inherits, from doing harm."""

import ctypes
import os
import re
import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_LONGEST_WAIT_FOR_CALLS_SECONDS = 2
_FORK_HANDLERS = "GRPC_ENABLE_FORK_SUPPORT"
_was_started = False


@contextmanager
def without_fork_handlers() -> Iterator[None]:
    """Wraps gRPC's import and its first channel, since its releases read settings at either.

    The handlers start gRPC's threads in every child, where they can abort it, even on its way to an
    `exec`. A child does not use this gRPC, so they are off unless the program has asked for them.
    """
    if _was_started or _FORK_HANDLERS in os.environ:
        yield
        return
    os.environ[_FORK_HANDLERS] = "0"
    try:
        yield
    finally:
        os.environ.pop(_FORK_HANDLERS, None)


with without_fork_handlers():
    import grpc

# Before this release, gRPC closes a child's copies of its connections but restarts their timers,
# which then send a ping into whatever socket has since got the same descriptor.
_PINGS_STRAY = [int(part) for part in re.findall("[0-9]+", grpc.__version__)[:2]] < [1, 80]


class _Gate:
    """Wraps each gRPC call, so that forks and calls wait for each other.

    If gRPC's fork handlers are on, they now and then lose a call that the parent has in flight.
    """

    def __init__(self) -> None:
        self.reset()

    def __enter__(self) -> None:
        with self._changed:
            while self._forks:
                self._changed.wait()
            self._calls += 1

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            self._calls -= 1
            if self._forks:
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: not self._calls, _LONGEST_WAIT_FOR_CALLS_SECONDS)

    def open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def reset(self) -> None:
        self._changed = threading.Condition()
        # Guarded by _changed.
        self._calls = self._forks = 0


GATE = _Gate()
# Whatever holds state of gRPC's in this process.
_holders: weakref.WeakSet[object] = weakref.WeakSet()
_is_inherited = False
_open_before_fork: list[int] = []


def note_holder(holder: object) -> None:
    global _was_started
    _was_started = True
    _holders.add(holder)


def is_inherited() -> bool:
    """Whether gRPC was started before a fork that led to this process, and so is unsafe in it."""
    return _is_inherited


def _before_fork() -> None:
    GATE.close()
    if _was_started and _PINGS_STRAY:
        with suppress(OSError):
            _open_before_fork[:] = map(int, os.listdir("/dev/fd"))  # noqa: PTH208


def _in_child() -> None:
    global _is_inherited
    _is_inherited = _was_started
    GATE.reset()
    # Freeing them would cancel the parent's calls, on connections that the two processes share.
    for holder in list(_holders):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
    _holders.clear()
    with suppress(OSError):
        _fill_closed(_open_before_fork)


def _fill_closed(descriptors: list[int]) -> None:
    """Puts a socket that leads nowhere at each that is no longer open."""
    for descriptor in [descriptor for descriptor in descriptors if not _is_open(descriptor)]:
        plug = socket.socket(socket.AF_UNIX).detach()
        if plug != descriptor:
            os.dup2(plug, descriptor, inheritable=False)
            os.close(plug)


def _is_open(descriptor: int) -> bool:
    try:
        os.fstat(descriptor)
    except OSError:
        return False
    return True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=GATE.open, after_in_child=_in_child)
