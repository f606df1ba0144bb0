"""Which server of a group is the primary, and which of them answer.

A thread for each server asks it about itself: once a second, and ten times a second while a call
waits or fails. A call may rightly take long, so it is left only when its server fails such a probe.
client/cpp/replicas/roster.h follows the same rules.
"""

from __future__ import annotations

import atexit
import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from hashery._errors import NO_ANSWER, AttemptError, Error
from hashery._interruption import Interruption, Scope, current_scope, interruptible, sleep
from hashery._protocol import METHODS, Message
from hashery._transport.attachments import decode
from hashery._transports import Transports

_Value = TypeVar("_Value")

_PROBE = METHODS["GetServerInfo"]
# A connection of its own, on which no probe waits behind a large message.
_PROBE_CONNECTION = -1
_TICK_SECONDS = 0.1
_CALM_SECONDS = 1
_PROBE_SECONDS = 0.5
# A call that cannot go on elsewhere waits this long for a silent server.
_LOST_SECONDS = 10
_REFUSAL = "this server is a read-only follower"

_all: weakref.WeakSet[Roster] = weakref.WeakSet()


@dataclass(eq=False)
class Member:
    transports: Transports
    term: int = 0
    is_follower: bool = True
    is_ready: bool = False
    was_asked: bool = False
    # Why the latest probe failed.
    failure: AttemptError | None = None
    silent_since: float = math.inf
    # When it last failed a call. Followers are tried in this order.
    failed_at: float = -math.inf
    answered_at: float = -math.inf

    @property
    def is_silent(self) -> bool:
        return self.silent_since != math.inf


class Roster:
    """`primary` and `readers` are replaced under the lock, and read without it."""

    def __init__(self, each: Sequence[Transports], group: int, term: int) -> None:
        self.members = [Member(transports) for transports in each]
        # The group that answered first, and the highest term that any of its servers has shown.
        self.group, self.term = group, term
        self.primary: Member | None = None
        # Those of that term that answer, the primary first.
        self.readers: list[Member] = []
        self.is_abandoned = False
        self._hurry_until = -math.inf
        self.disown_after_fork()
        _all.add(self)

    def disown_after_fork(self) -> None:
        self._changed = threading.Condition()
        self._probes = Scope()
        self._threads: list[threading.Thread] = []
        # For each call in flight, its start and whether it should be left.
        self._waits: dict[Scope, tuple[float, Callable[[], bool]]] = {}
        self._is_surveyed = False

    def survey(self) -> None:
        """Starts the probes in this process, and waits for the end of each server's first."""
        if self._is_surveyed:
            return
        with interruptible(self._wake), self._changed:
            if not self._threads:
                self._threads = list(map(self._start_probing, self.members))
            while not (self._probes.is_interrupted or all(x.was_asked for x in self.members)):
                if (scope := current_scope()) is not None:
                    scope.check()
                self._changed.wait()
        self._is_surveyed = True

    def stop(self) -> None:
        self._probes.interrupt()
        self._wake()
        for thread in self._threads:
            thread.join(_CALM_SECONDS)

    def learn(self, server: Transports, info: Message) -> None:
        """Takes the ServerInfo in the reply to a user's call, which may show a new term first."""
        with self._changed:
            self._note_answer(self.member_at(server), info)
            self._choose()

    def member_at(self, server: Transports) -> Member:
        return next(member for member in self.members if member.transports is server)

    def attend(
        self, member: Member, must_leave: Callable[[], bool], call: Callable[[], _Value]
    ) -> _Value:
        """Makes one call to the member, which fails with UNAVAILABLE once `must_leave` holds."""
        outer = current_scope()
        scope = Scope(outer)
        self._waits[scope] = time.monotonic(), must_leave
        try:
            if not must_leave():
                return scope.run(call)
        except Interruption:
            if outer is not None:
                outer.check()
        except AttemptError as failure:
            raise self.interpret(member, failure) from None
        finally:
            self._waits.pop(scope, None)
        raise AttemptError("UNAVAILABLE", self._state_of(member))

    def interpret(self, member: Member, failure: AttemptError) -> AttemptError:
        """Notes a call's failure. A follower's refusal of a write becomes UNAVAILABLE."""
        is_refusal = failure.code == "FAILED_PRECONDITION" and _REFUSAL in failure.details
        if failure.code != "UNAVAILABLE" and not is_refusal:
            return failure
        self._hurry_until = time.monotonic() + _CALM_SECONDS
        with self._changed:
            member.failed_at = time.monotonic()
            member.is_follower |= is_refusal
            self._choose()
        return AttemptError("UNAVAILABLE", f"{member.transports.address}: {failure.details}")

    def is_passed_over(self, member: Member) -> bool:
        """Whether a read that waits for this member would do better at another."""
        readers = self.readers
        return member not in readers and (bool(readers) or self.is_lost(member))

    def has_sound_primary(self) -> bool:
        """A primary that has just died is still a reader, until its next probe fails."""
        primary = self.primary
        if primary is None or primary.is_silent:
            return False
        return primary.answered_at > primary.failed_at

    def is_lost(self, member: Member) -> bool:
        return member.term < self.term or time.monotonic() - member.silent_since > _LOST_SECONDS

    def refusal(self) -> AttemptError | None:
        """A failure that waiting would not mend, such as that of a wrong token."""
        for member in self.members:
            if (failure := member.failure) is not None and failure.code != "UNAVAILABLE":
                return AttemptError(failure.code, f"{member.transports.address}: {failure.details}")
        return None

    def lack_of(self, wanted: str) -> AttemptError:
        self._hurry_until = time.monotonic() + _CALM_SECONDS
        if not self.readers and (refusal := self.refusal()) and self.primary is None:
            return refusal
        states = "; ".join(map(self._state_of, self.members))
        return AttemptError("UNAVAILABLE", f"found no {wanted}: {states}")

    def _state_of(self, member: Member) -> str:
        state = "it is the primary"
        if member.failure is not None:
            state = member.failure.details
        elif member.term < self.term:
            state = f"it is of term {member.term}, and this client has seen term {self.term}"
        elif member.is_follower:
            state = "it is a follower" + ("" if member.is_ready else " that is not ready")
        return f"{member.transports.address}: {state}"

    def _probe(self, member: Member) -> None:
        # A server that is silent already gets the time to connect over a slow link.
        is_patient = member.is_silent
        seconds = 2 * _PROBE_SECONDS if is_patient else _PROBE_SECONDS
        info = failure = None
        try:
            channel = member.transports.grpc(_PROBE_CONNECTION)
            info = decode(_PROBE.reply_class, channel.call(_PROBE.path, b"", seconds, is_patient))[
                0
            ]
        except AttemptError as cause:
            failure = cause
        except Error as cause:
            failure = AttemptError(cause.code, str(cause))
        with self._changed:
            if failure is None:
                self._note_answer(member, info)
            elif failure.code not in NO_ANSWER:
                member.failure, member.silent_since = failure, math.inf
            elif not member.is_silent:
                details = failure.details if failure.code == "UNAVAILABLE" else "it is silent"
                member.failure = AttemptError("UNAVAILABLE", details)
                member.silent_since = time.monotonic()
            member.was_asked = True
            self._choose()

    def _note_answer(self, member: Member, info: Message) -> None:
        # A server of 0.1.0 is a lone primary, and says nothing of it.
        role = info.replication
        group = role.group_id or (0 if role.is_follower else info.id)
        self.group = self.group or group
        member.failure, member.silent_since = None, math.inf
        member.answered_at = time.monotonic()
        member.transports.max_message_bytes = info.max_message_bytes
        if group and group != self.group:
            cause = (
                "it is no primary or follower of the other servers given; check the addresses, "
                "and connect again if a data directory was replaced"
            )
            member.failure = AttemptError("FAILED_PRECONDITION", cause)
            member.term, member.is_follower, member.is_ready = 0, True, False
            return
        member.term, member.is_follower = role.term, role.is_follower
        member.is_ready = role.is_ready
        self.term = max(self.term, role.term)

    def _choose(self) -> None:
        current = [member for member in self.members if member.term == self.term]
        primaries = [member for member in current if not member.is_follower]
        # Two forced promotions can give one term two primaries. Writes must not go to and fro.
        if self.primary not in primaries:
            self.primary = next(iter(primaries), None)
        followers = [member for member in current if member.is_follower and member.is_ready]
        in_order = [self.primary, *sorted(followers, key=lambda member: member.failed_at)]
        self.readers = [member for member in in_order if member and not member.is_silent]
        self._changed.notify_all()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _start_probing(self, member: Member) -> threading.Thread:
        work = (self._keep_probing, member)
        thread = threading.Thread(target=self._probes.run, args=work, name="hashery-probe")
        thread.daemon = True
        thread.start()
        return thread

    def _keep_probing(self, member: Member) -> None:
        due = -math.inf
        with suppress(Interruption):
            while not self.is_abandoned:
                now = time.monotonic()
                starts = [start for start, _ in self._waits.copy().values()]
                is_waiting = now - min(starts, default=now) > _TICK_SECONDS
                if is_waiting or now >= due or now < self._hurry_until:
                    due = now + _CALM_SECONDS
                    self._probe(member)
                for scope, (_, must_leave) in self._waits.copy().items():
                    if must_leave():
                        scope.interrupt()
                sleep(_TICK_SECONDS)


@atexit.register
def _stop_at_exit() -> None:
    """A thread that returns from gRPC while Python is ending can abort the process."""
    for roster in list(_all):
        roster.stop()
