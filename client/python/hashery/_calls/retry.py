"""What makes a call safe to send again, and how long to keep trying."""

import math
import os
import random
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable

from hashery._interruption import sleep
from hashery._protocol import Message

_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.5
# The user's seeded generator must give the same numbers whether or not a call was retried.
_JITTER = random.SystemRandom()


class IdSeries:
    """A source of request ids: a random client number with its own rising sequence.

    With `in_order`, a session refuses a write once it has applied a later one of the series.
    """

    def __init__(self, *, in_order: bool = False) -> None:
        self._in_order = in_order
        self.client = 1 + secrets.randbelow(2**64 - 1)
        self.sequence = 0

    def stamp(self, identities: Iterable[Message], oldest_pending: int | None = None) -> int:
        """Fills in a new id for each write of one call, and gives the first one's sequence."""
        first = self.sequence + 1
        for identity in identities:
            self.sequence += 1
            identity.client, identity.sequence = self.client, self.sequence
            identity.oldest_pending = oldest_pending or first
            identity.in_order = self._in_order
        return first


class RequestIds:
    """Hands out the ids of writes, to any number of threads.

    A write borrows a series, and a pipeline has one. The server then keeps few results for each,
    and no thread's writes can push another thread's slow one out of the server's window.
    """

    def __init__(self) -> None:
        # By process id, since a forked child that used its parent's series would repeat ids.
        self._idle: defaultdict[int, list[IdSeries]] = defaultdict(list)
        self._of_pipelines: defaultdict[int, dict[int, IdSeries]] = defaultdict(dict)

    def take(self) -> IdSeries:
        try:
            return self._idle[os.getpid()].pop()
        except IndexError:
            return IdSeries()

    def give_back(self, series: IdSeries) -> None:
        self._idle[os.getpid()].append(series)

    def take_for_pipeline(self) -> IdSeries:
        series = IdSeries(in_order=True)
        self._of_pipelines[os.getpid()][series.client] = series
        return series

    def retire(self, series: IdSeries) -> list[int]:
        """Ends a pipeline's series. Gives its client number, if the server keeps results for it."""
        is_open = self._of_pipelines[os.getpid()].pop(series.client, None) is not None
        return [series.client] if is_open and series.sequence else []

    def retire_all(self) -> list[int]:
        """Retires every series, except those of writes in flight."""
        retired = self._idle.pop(os.getpid(), [])
        retired += self._of_pipelines.pop(os.getpid(), {}).values()
        return [series.client for series in retired if series.sequence]


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)


class Patience:
    """How long a call that has just failed for the first time goes on trying."""

    def __init__(self, deadline: float | None, retry_time: float) -> None:
        self._until = min(time.monotonic() + retry_time, math.inf if deadline is None else deadline)
        self._pause = _FIRST_PAUSE_SECONDS

    def pause(self) -> float:
        """Sleeps after a failure, and returns the seconds left for trying again, which may be 0."""
        left = max(self._until - time.monotonic(), 0)
        sleep(min(self._pause * _JITTER.uniform(0.5, 1), left))
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE_SECONDS)
        return max(self._until - time.monotonic(), 0)
