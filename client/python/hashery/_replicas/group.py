"""Sends each attempt at a call to the right server of a group.

Stored pickles name this module, so Group must stay in it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from hashery._calls.receipts import is_later
from hashery._calls.reply import Reply, Result, read_nothing
from hashery._calls.request import Request
from hashery._calls.session_requests import named
from hashery._errors import AttemptError, failure_in
from hashery._protocol import METHODS, message_class
from hashery._replicas.roster import Member, Roster
from hashery._transport.attachments import decode
from hashery._transport.grpc_channel import GrpcChannel
from hashery._transport.grpc_process import ForwardedChannel
from hashery._transport.same_host import SameHost
from hashery._transports import PipelineStream, Transports

_Value = TypeVar("_Value")

# These change one server's role, so they go to the address that the client was given first.
_NEVER_REROUTED = ("Promote", "SetStandby")
_ENDING_A_NAME = ("DeleteSession", "RenameSession")
_MOST_NAMES = 4096
_ServerInfo = message_class("ServerInfo")
_NOTHING = b"", None


class Group(Transports):
    """Takes the place of one server's Transports, so a client without replicas pays nothing.

    The request ids are the group's, which makes a write's retry at a new primary apply once.
    """

    def __init__(self, each: Sequence[Transports], group: int = 0, term: int = 0) -> None:
        first = each[0]
        super().__init__(first.address, first.wanted, first.channels, first.credentials)
        self._each = each
        self._roster = Roster(each, group, term)
        # The latest receipt that any handle has had under each name, and the server that gave it.
        self._seen: dict[str, tuple[bytes, Transports | None]] = {}
        weakref.finalize(self, setattr, self._roster, "is_abandoned", True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (self._each, self._roster.group, self._roster.term)

    @property
    def in_use(self) -> str | None:
        if not self.was_greeted:
            return None
        readers = (member.transports for member in self._roster.readers)
        return next(filter(None, (one.in_use for one in (*readers, *self._each))), None)

    @property
    def same_host(self) -> SameHost | None:
        readers = self._roster.readers
        return readers[0].transports.same_host if readers else None

    def grpc(self, number: int = 0) -> GrpcChannel | ForwardedChannel:
        return self._candidates(for_primary=True)[0].transports.grpc(number)

    def knock(self, timeout: float | None) -> None:
        """One server that answers is enough, but a wrong address or token shows at once."""
        roster = self._roster
        roster.survey()
        if (refusal := roster.refusal()) is not None:
            raise refusal
        if all(member.is_silent for member in roster.members):
            # One may be recovering, or far away.
            for transports in self._each:
                try:
                    return transports.knock(timeout)
                except AttemptError:
                    continue
            raise roster.lack_of("server")

    def greet(self, deadline: float | None, *, wait_for_ready: bool = False) -> None:
        self._read(lambda one: one.greet(deadline, wait_for_ready=wait_for_ready), None, deadline)
        self.max_message_bytes = min(one.max_message_bytes for one in self._each)
        self.was_greeted = True

    def await_primary(self, deadline: float | None) -> None:
        self._write(partial(self._call_noting, Request("GetServerInfo", read_nothing), deadline))
        # It may have said that it is a follower.
        self._candidates(for_primary=True)

    def help_to_reconnect(self) -> None:
        for member in self._roster.readers[:1]:
            member.transports.help_to_reconnect()

    def call(self, request: Request[Result], deadline: float | None) -> Result:
        send = partial(self._call_noting, request, deadline)
        if request.method.name in _NEVER_REROUTED:
            return send(self._each[0])
        return self._write(send) if request.needs_primary else self._read(send, request, deadline)

    def read_on(
        self, number: int, request: Request[Any], payload: bytes, deadline: float | None
    ) -> bytes:
        return self._read(
            lambda one: one.read_on(number, request, payload, deadline), request, deadline
        )

    def stream(
        self, request: Request[Result], deadline: float | None, timeout: float | None
    ) -> Generator[Result, None, None]:
        def begin(one: Transports) -> tuple[Transports, Generator[Result, None, None], Any]:
            replies = one.stream(request, deadline, timeout)
            return one, replies, next(replies, None)

        chosen, replies, reply = self._read(begin, request, deadline)
        member = self._roster.member_at(chosen)

        def is_lost() -> bool:
            return member.is_silent and self._roster.is_lost(member)

        with closing(replies):
            while reply is not None:
                yield reply
                reply = self._roster.attend(member, is_lost, partial(next, replies, None))

    def open_pipeline(
        self, deadline: float | None, needs_primary: Callable[[], bool]
    ) -> tuple[PipelineStream, bool]:
        roster = self._roster

        def begin(one: Transports) -> tuple[PipelineStream, bool]:
            member = roster.member_at(one)
            if not (is_primary := member is roster.primary):
                # Any name may come later in the stream.
                self._require_seen(one, list(self._seen), deadline)
            stream = one.open_pipeline(deadline, needs_primary)[0]
            return _GroupStream(roster, member, stream, needs_primary), is_primary

        return self._write(begin) if needs_primary() else self._read(begin, None, deadline)

    def track(self, request: Request[Any]) -> None:
        request.read = self._noting(request, None)

    def release_results(self, clients: Sequence[int]) -> None:
        if (primary := self._roster.primary) is not None and not primary.is_silent:
            primary.transports.release_results(clients)

    def close(self) -> None:
        super().close()
        self._roster.stop()
        for transports in self._each:
            transports.close()

    def disown_after_fork(self) -> None:
        super().disown_after_fork()
        self._roster.disown_after_fork()

    def _candidates(self, *, for_primary: bool) -> list[Member]:
        if self.closed:
            raise AttemptError("CANCELLED")
        roster = self._roster
        roster.survey()
        readers = roster.readers
        if for_primary:
            readers = [member for member in readers[:1] if member is roster.primary]
        if not readers:
            raise roster.lack_of("primary" if for_primary else "server to read from")
        return readers

    def _write(self, send: Callable[[Transports], _Value]) -> _Value:
        (primary,) = self._candidates(for_primary=True)
        is_lost = partial(self._roster.is_lost, primary)
        return self._roster.attend(primary, is_lost, partial(send, primary.transports))

    def _read(
        self,
        send: Callable[[Transports], _Value],
        request: Request[Any] | None,
        deadline: float | None,
    ) -> _Value:
        roster, causes = self._roster, []

        def send_to(member: Member) -> _Value:
            if request is not None and member is not roster.primary:
                self._require_seen(member.transports, _names_in(request), deadline)
            return send(member.transports)

        for member in self._candidates(for_primary=False):
            try:
                is_passed_over = partial(roster.is_passed_over, member)
                return roster.attend(member, is_passed_over, partial(send_to, member))
            except AttemptError as failure:
                if failure.code != "UNAVAILABLE":
                    raise
                causes.append(failure.details)
        raise AttemptError("UNAVAILABLE", "; ".join(causes))

    def _call_noting(
        self, request: Request[Result], deadline: float | None, server: Transports
    ) -> Result:
        read, request.read = request.read, self._noting(request, server)
        try:
            return server.call(request, deadline)
        finally:
            request.read = read

    def _noting(
        self, request: Request[Result], server: Transports | None
    ) -> Callable[[Reply], Result]:
        """The request's reader, which first notes the receipts in the reply."""
        read, method, names, seen = request.read, request.method, _names_in(request), self._seen

        def note_and_read(reply: Reply) -> Result:
            answers = getattr(reply.message, method.entries) if method.entries else (reply.message,)
            if server is not None and method.reply_class is _ServerInfo:
                self._roster.learn(server, reply.message)
            if method.name in _ENDING_A_NAME:
                seen.pop(names[0], None)
            if len(seen) >= _MOST_NAMES:
                seen.clear()
            for asked, answer in zip(names, answers, strict=False):
                # After a rename, the reply has another name than the request.
                name, receipt = getattr(answer, "name", asked), getattr(answer, "receipt", b"")
                if receipt and not is_later(seen.get(name, _NOTHING)[0], receipt):
                    seen[name] = receipt, server
            return read(reply)

        return note_and_read

    def _require_seen(self, follower: Transports, names: list[str], deadline: float | None) -> None:
        """Fails if the follower is behind. A loss is left to the handles that it concerns."""
        for name in names:
            receipt, source = self._seen.get(name, _NOTHING)
            if not receipt or source is follower:
                continue
            look = named("GetSession", name, read_nothing)
            look.message.expect.receipts.append(receipt)
            try:
                self._call_noting(look, deadline, follower)
            except AttemptError as failure:
                if failure.code not in ("DATA_LOSS", "NOT_FOUND"):
                    raise
                self._seen.pop(name, None)


def _names_in(request: Request[Any]) -> list[str]:
    """That of its session, or one for each entry of a call such as FindMany."""
    message, field = request.message, request.method.entries
    return [getattr(one, "name", "") for one in (getattr(message, field) if field else (message,))]


class _GroupStream:
    """A pipeline's stream. It breaks when its operations belong elsewhere, and is then reopened."""

    def __init__(
        self,
        roster: Roster,
        member: Member,
        stream: PipelineStream,
        needs_primary: Callable[[], bool],
    ) -> None:
        self._roster, self._member, self._needs_primary = roster, member, needs_primary
        self._stream = stream

    def send(self, payload: bytes) -> None:
        self._stream.send(payload)

    def receive(self, timeout: float | None) -> bytes | None:
        roster, member = self._roster, self._member
        payload = roster.attend(member, self._must_leave, partial(self._stream.receive, timeout))
        if payload is not None and (outcome := decode(METHODS["Run"].reply_class, payload)[0]).code:
            failure = roster.interpret(member, failure_in(outcome))
            if failure.code == "UNAVAILABLE" and member is not roster.primary:
                raise failure
        return payload

    def close(self) -> None:
        self._stream.close()

    def _must_leave(self) -> bool:
        roster, member = self._roster, self._member
        if member in roster.readers:
            return member is not roster.primary and roster.has_sound_primary()
        return roster.is_lost(member) if self._needs_primary() else roster.is_passed_over(member)
