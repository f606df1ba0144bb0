"""A channel to each shard, and errors that say which shard failed.

Stored pickles name this module, so Shards must stay in it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias, TypeVar

from hashery._calls import split
from hashery._calls.receipts import Seen
from hashery._calls.request import Request
from hashery._channel import Channel, may_have_applied
from hashery._errors import NO_ANSWER, Error, FailedPreconditionError, error_for
from hashery._threads import at_once

_Value = TypeVar("_Value")

# By shard, and all done.
Outcomes: TypeAlias = Mapping[int, Future[Any]]

# Which of several failures a call raises. A loss is told only once, and ABORTED may be overcome.
_PRECEDENCE = {"DATA_LOSS": -1, "ABORTED": 1}


class FanOut(NamedTuple):
    """A call as a request for each of some shards, and the way from their answers to its result."""

    parts: dict[int, Request[Any]]
    join: Callable[[Outcomes], Any]
    is_write: bool = False


class Shards:
    """What a client of a list of servers and its handles share, in place of one Channel."""

    def __init__(self, channels: Sequence[Channel]) -> None:
        self.channels = channels
        self.count = len(channels)
        self.address = ",".join(channel.address for channel in channels)
        self.shows_progress = channels[0].shows_progress
        # In a list, so that the copies from `with_timeout` share it.
        self._turn = [0]
        for channel in channels[1:]:
            # Only shard 0 shows a progress bar, since several would overwrite each other.
            channel.shows_progress = False

    def with_timeout(self, timeout: float | None) -> Shards:
        other = copy.copy(self)
        other.channels = [channel.with_timeout(timeout) for channel in self.channels]
        return other

    def each_alone(self) -> list[Channel]:
        """A channel to each server for use without the others. They share the connections."""
        copies = [channel.with_timeout(channel.timeout) for channel in self.channels]
        for channel in copies:
            channel.shows_progress = self.shows_progress
        return copies

    def new_seen(self) -> Seen:
        return Seen([channel.new_seen().receipts[0] for channel in self.channels])

    def open(self) -> None:
        """A shard that is down is left to the calls that need it, unless all of them are."""
        outcomes = self.on_each(Channel.open)
        answers = {
            shard: outcome
            for shard, outcome in outcomes.items()
            if getattr(outcome.exception(), "code", None) not in NO_ANSWER
        }
        self.results(answers or outcomes)

    @property
    def transport_in_use(self) -> str | None:
        known = {channel.transport_in_use for channel in self.channels} - {None}
        return "mixed" if len(known) > 1 else next(iter(known), None)

    def transport(self) -> str:
        if self.transport_in_use is None:
            self.open()
        return self.transport_in_use or "grpc"

    @property
    def is_closed(self) -> bool:
        return any(channel.is_closed for channel in self.channels)

    def require_open(self) -> None:
        for channel in self.channels:
            channel.require_open()

    def close(self) -> None:
        # Closing a channel may wait a moment for a silent server, so all close at once.
        closings = at_once(lambda shard: self.channels[shard].close(), range(self.count))
        for outcome in closings.values():
            outcome.result()

    def take_turn(self) -> int:
        shard = self._turn[0]
        self._turn[0] = (shard + 1) % self.count
        return shard

    def on_each(self, work: Callable[[Channel], _Value]) -> dict[int, Future[_Value]]:
        self.require_open()
        return at_once(lambda shard: work(self.channels[shard]), range(self.count))

    def send(self, parts: Mapping[int, Request[Any]]) -> Outcomes:
        self.require_open()

        def run(shard: int) -> object:
            with parts[shard].kind.current():
                return split.run(self.channels[shard], parts[shard])

        return at_once(run, parts)

    def results(self, outcomes: Outcomes, *, is_write: bool = False) -> dict[int, Any]:
        """Each shard's result, or else one failure, with what became of a write's parts."""
        failures = {shard: e for shard, outcome in outcomes.items() if (e := outcome.exception())}
        if not failures:
            return {shard: outcome.result() for shard, outcome in outcomes.items()}
        shard = min(
            failures, key=lambda s: (_PRECEDENCE.get(getattr(failures[s], "code", ""), 0), s)
        )
        if not isinstance(failure := failures[shard], Error):
            raise failure
        error = self.blame(shard, failure)
        if is_write:
            error.shards_applied = tuple(sorted(outcomes.keys() - failures.keys()))
            error.shards_in_doubt = tuple(s for s in sorted(failures) if _is_in_doubt(failures[s]))
            error.args = (f"{error}; {_account_of(error)}",)
        raise error from None

    def blame(self, shard: int, cause: Error) -> Error:
        where = f"shard {shard} of {self.count} ({self.channels[shard].address})"
        error = error_for(cause.code, f"{where}: {cause}")
        error.shard = shard
        return error

    @contextmanager
    def blaming(self, shard: int) -> Iterator[Channel]:
        try:
            yield self.channels[shard]
        except Error as cause:
            raise self.blame(shard, cause) from None


Servers: TypeAlias = Channel | Shards


def one_server(servers: Servers, refusal: str) -> Channel:
    if isinstance(servers, Shards):
        raise FailedPreconditionError(f"this client has {servers.count} shards, and {refusal}")
    return servers


def _is_in_doubt(failure: BaseException) -> bool:
    return not isinstance(failure, Error) or may_have_applied(failure)


def _account_of(error: Error) -> str:
    applied, in_doubt = error.shards_applied, error.shards_in_doubt
    if not (applied or in_doubt):
        return "no shard applied its part"
    accounts = [f"applied on {listed(applied)}"] if applied else []
    accounts += [f"may have been applied on {listed(in_doubt)}"] if in_doubt else []
    return f"the call {'was ' if applied else ''}{' and '.join(accounts)}"


def listed(shards: Sequence[int]) -> str:
    return f"shard{'s' if len(shards) > 1 else ''} {', '.join(map(str, shards))}"
