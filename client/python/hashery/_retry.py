"""What makes a call safe to send again, and how long to keep trying."""

import os
import random
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.5
# The user's seeded generator must give the same numbers whether or not a call was retried.
_JITTER = random.SystemRandom()


@dataclass
class _Lane:
    client: int
    sequence: int = 0


class RequestIds:
    """Hands out the ids of writes, to any number of threads.

    A write borrows a lane: a random client number with its own rising sequence. A lane has one
    write in flight, so the server keeps one result for it, and no thread's writes can push another
    thread's slow one out of the server's window.
    """

    def __init__(self) -> None:
        # By process id, since a forked child that went on with its parent's lanes would repeat ids.
        self._idle_lanes: defaultdict[int, list[_Lane]] = defaultdict(list)

    @contextmanager
    def borrow(self) -> Iterator[dict[str, int]]:
        """The fields of a RequestId that is new."""
        idle = self._idle_lanes[os.getpid()]
        try:
            lane = idle.pop()
        except IndexError:
            lane = _Lane(client=1 + secrets.randbelow(2**64 - 1))
        lane.sequence += 1
        try:
            yield {
                "client": lane.client,
                "sequence": lane.sequence,
                "oldest_pending": lane.sequence,
            }
        finally:
            idle.append(lane)


class Patience:
    """The time that one call has left. Its retry time runs from its first failure."""

    def __init__(self, timeout: float | None, retry_time: float) -> None:
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._retry_time = retry_time
        self._retry_until: float | None = None
        self._pause = _FIRST_PAUSE_SECONDS

    def timeout(self) -> float | None:
        """The seconds that the next attempt may take."""
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)

    def pause(self) -> float:
        """Sleeps after a failure, and returns the seconds left for trying again, which may be 0."""
        if self._retry_until is None:
            self._retry_until = time.monotonic() + self._retry_time
            if self._deadline is not None:
                self._retry_until = min(self._retry_until, self._deadline)
        left = max(self._retry_until - time.monotonic(), 0)
        time.sleep(min(self._pause * _JITTER.uniform(0.5, 1), left))
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE_SECONDS)
        return max(self._retry_until - time.monotonic(), 0)
