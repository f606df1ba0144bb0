"""Host memory that is shared with the server, and that a caller's tensors may lie in.

A forked child would share it too: it would see later replies in its tensors, and each process would
see the other's writes. So before a fork all such memory becomes copy-on-write, like any other, and
serves no further call.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import weakref
from contextlib import suppress
from ctypes import c_int, c_long, c_size_t, c_void_p

import numpy as np

_MAP_FIXED = 0x10

_lock = threading.RLock()
# Guarded by _lock.
_shared: weakref.WeakSet[LentMemory] = weakref.WeakSet()
_forks_under_way = 0


class LentMemory(mmap.mmap):
    is_shared = True

    def guard_against_forks(self, descriptor: int) -> None:
        self._descriptor = os.dup(descriptor)
        self._close_descriptor = weakref.finalize(self, os.close, self._descriptor)
        # A function that runs at exit may still fork.
        self._close_descriptor.atexit = False
        with _lock:
            if _forks_under_way:
                self.make_private()
            else:
                _shared.add(self)

    def make_private(self) -> None:
        """Maps the same pages at the same address. A reply that is on its way still shows."""
        self.is_shared = False
        address = np.frombuffer(self, np.uint8).ctypes.data
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        remap = ctypes.CDLL(None, use_errno=True).mmap
        remap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
        remap.restype = c_void_p
        if remap(address, len(self), access, flags, self._descriptor, 0) != address:
            raise OSError(ctypes.get_errno(), "cannot give a forked process its own results")
        self._close_descriptor()


def _before_fork() -> None:
    global _forks_under_way
    with _lock, suppress(KeyError):
        _forks_under_way += 1
        while True:
            _shared.pop().make_private()


def _in_parent() -> None:
    global _forks_under_way
    with _lock:
        _forks_under_way -= 1


def _in_child() -> None:
    global _lock, _forks_under_way
    _lock, _forks_under_way = threading.RLock(), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
