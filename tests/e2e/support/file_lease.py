"""Stalls a server at a file, so that a test can look at it during recovery."""

import contextlib
import fcntl
import signal

import pytest


@contextlib.contextmanager
def holding_up_readers(path):
    """While this process has a lease on a file, another that opens it waits."""
    with path.open("rb") as file:
        try:
            # The kernel tells the holder with a signal, and this one is ignored by default.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            pytest.skip(f"no file leases here: {error}")
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK
