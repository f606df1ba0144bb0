"""What makes a call safe to send again, and how long to keep trying."""

import math
import os
import random
import secrets
import time
from collections import defaultdict

from hashery._protocol import Message

_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.5
# The user's seeded generator must give the same numbers whether or not a call was retried.
_JITTER = random.SystemRandom()


class Lane:
    """A random client number with its own rising sequence.

    With `in_order`, a session refuses a write once it has applied a later one of the lane.
    """

    def __init__(self, *, in_order: bool = False) -> None:
        self._in_order = in_order
        self.client = 1 + secrets.randbelow(2**64 - 1)
        self.sequence = 0

    def stamp(self, request: Message, oldest_pending: int | None = None) -> None:
        """Gives the request a new id."""
        self.sequence += 1
        identity = request.request_id
        identity.client, identity.sequence = self.client, self.sequence
        identity.oldest_pending = oldest_pending or self.sequence
        identity.in_order = self._in_order


class RequestIds:
    """Hands out the ids of writes, to any number of threads.

    A write borrows a lane, and a pipeline has one. The server then keeps few results for each,
    and no thread's writes can push another thread's slow one out of the server's window.
    """

    def __init__(self) -> None:
        # By process id, since a forked child that went on with its parent's lanes would repeat ids.
        self._idle_lanes: defaultdict[int, list[Lane]] = defaultdict(list)
        self._pipeline_lanes: defaultdict[int, dict[int, Lane]] = defaultdict(dict)

    def take(self) -> Lane:
        try:
            return self._idle_lanes[os.getpid()].pop()
        except IndexError:
            return Lane()

    def give_back(self, lane: Lane) -> None:
        self._idle_lanes[os.getpid()].append(lane)

    def take_for_pipeline(self) -> Lane:
        lane = Lane(in_order=True)
        self._pipeline_lanes[os.getpid()][lane.client] = lane
        return lane

    def retire(self, lane: Lane) -> list[int]:
        """Ends a pipeline's lane. Gives its client number, if the server keeps results for it."""
        is_open = self._pipeline_lanes[os.getpid()].pop(lane.client, None) is not None
        return [lane.client] if is_open and lane.sequence else []

    def retire_all(self) -> list[int]:
        """The same for every lane but those of writes in flight."""
        lanes = self._idle_lanes.pop(os.getpid(), [])
        lanes += self._pipeline_lanes.pop(os.getpid(), {}).values()
        return [lane.client for lane in lanes if lane.sequence]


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
        time.sleep(min(self._pause * _JITTER.uniform(0.5, 1), left))
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE_SECONDS)
        return max(self._until - time.monotonic(), 0)
