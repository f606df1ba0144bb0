"""Calls with their timeouts, retries and request ids, and their failures turned into errors.

tests/golden/client-rules.txt has the rules for retries, which the C++ client shares. Stored pickles
name this module, so Channel must stay in it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from hashery._calls.receipts import Receipts, Seen
from hashery._calls.reply import Result
from hashery._calls.request import Request
from hashery._calls.retry import Patience, deadline_after
from hashery._errors import NO_ANSWER, AttemptError, Error, error_for, malformed_reply
from hashery._transports import Transports, read_reply

_Value = TypeVar("_Value")

_LONGEST_PROBE_SECONDS = 1
UNKNOWN_OUTCOME = "the outcome of this write is unknown"
# A server that says one of these is running, and waits for another server of its group.
_SIGNS_OF_LIFE = ("of a replicated session", "is behind the primary")


class Channel:
    """What a client and its handles share."""

    # Whether handles keep receipts, and so learn of lost writes. Pickles of 0.1.0 lack it.
    reports_loss = True

    def __init__(
        self,
        transports: Transports,
        timeout: float | None,
        retry_time: float,
        progress: bool,
        reports_loss: bool,
    ) -> None:
        self.transports = transports
        self.address = transports.address
        self.timeout = timeout
        self.retry_time = retry_time
        self.shows_progress = progress
        self.reports_loss = reports_loss
        self._origin: Channel | None = None

    def with_timeout(self, timeout: float | None) -> Channel:
        other = copy.copy(self)
        # A server from `hashery.local` lives as long as its first channel.
        other.timeout, other._origin = timeout, self._origin or self
        return other

    def without_retries(self) -> Channel:
        other = self.with_timeout(self.timeout)
        other.retry_time = 0
        return other

    def new_seen(self) -> Seen:
        return Seen([Receipts(are_kept=self.reports_loss)])

    def open(self) -> None:
        """Waits for a server that is recovering, but fails at once if nothing listens."""
        deadline = deadline_after(self.timeout)
        try:
            self.transports.knock(self.timeout)
        except AttemptError as failure:
            raise self.error(failure) from None
        self._retry(lambda: self.transports.greet(deadline), deadline)

    @property
    def transport_in_use(self) -> str | None:
        """None until the server has been greeted."""
        return self.transports.in_use

    def transport(self) -> str:
        """Connects, if that has not happened yet."""
        if self.transports.in_use is None:
            deadline = deadline_after(self.timeout)
            self._retry(lambda: self.transports.greet(deadline), deadline)
        return self.transports.in_use or "grpc"

    def call(self, request: Request[Result]) -> Result:
        transports, deadline = self.transports, deadline_after(self.timeout)

        if (own := transports.in_process) is not None and own.takes(request):
            # No reply can be lost on the way, so a write needs no request id.
            request.drop_ids()
            is_write = request.is_write or request.method.is_sent_once
            return self._retry(
                partial(own.call, request, deadline), deadline, request, is_write=is_write
            )

        def send() -> Result:
            return transports.call(request, deadline)

        if request.method.is_sent_once:
            return self._call_once(send, request)
        if not request.is_write:
            return self._retry(send, deadline, request)
        ids = transports.request_ids.take()
        try:
            request.has_ids = True
            ids.stamp(request.identities())
            return self._retry(send, deadline, request, is_write=True)
        finally:
            transports.request_ids.give_back(ids)

    def read_on(self, number: int, request: Request[Any], payload: bytes) -> bytes:
        """Sends an encoded read on the gRPC connection of that number."""
        transports, deadline = self.transports, deadline_after(self.timeout)
        return self._retry(lambda: transports.read_on(number, request, payload, deadline), deadline)

    def upload(self, first: Request[Result], others: Iterable[bytes]) -> Result:
        """Sends a stream of requests. The timeout applies to each wait."""

        def send() -> Result:
            with closing(self.transports.grpc().open_stream(first.method.path)) as stream:
                stream.send(first.message.SerializeToString())
                for payload in others:
                    if not stream.await_space(self.timeout):
                        break
                    stream.send(payload)
                stream.finish()
                if (reply := stream.receive(self.timeout)) is None:
                    raise malformed_reply("there is none")
                return read_reply(first, reply)

        return self._call_once(send, first)

    def stream(self, request: Request[Result]) -> Generator[Result, None, None]:
        """Yields each reply, and cancels the call when it is closed or dropped.

        The timeout applies to each wait, so that the time the caller spends on a reply is free.
        The call is sent again only until its first reply.
        """
        deadline = deadline_after(self.timeout)

        def begin() -> tuple[Generator[Result, None, None], Result | None]:
            replies = self.transports.stream(request, deadline, self.timeout)
            return replies, next(replies, None)

        replies, reply = self._retry(begin, deadline, request)
        with closing(replies):
            while reply is not None:
                yield reply
                self.require_open()
                try:
                    reply = next(replies, None)
                except AttemptError as failure:
                    raise self.error(failure) from None

    def await_server(self, patience: Patience) -> bool:
        """Asks with a small call, so that a large one is not sent over and over in vain."""
        transports = self.transports
        while not transports.closed and (seconds := min(patience.pause(), _LONGEST_PROBE_SECONDS)):
            try:
                transports.greet(deadline_after(seconds), wait_for_ready=True)
            except AttemptError as failure:
                if failure.code in NO_ANSWER:
                    continue
            return not transports.closed
        transports.help_to_reconnect()
        return False

    @property
    def is_closed(self) -> bool:
        return self.transports.closed

    def close(self) -> None:
        self.transports.close()

    def require_open(self) -> None:
        if self.transports.closed:
            raise error_for("FAILED_PRECONDITION", "the client is closed")

    def error(
        self, failure: AttemptError, *, is_write: bool = False, is_repeat: bool = False
    ) -> Error:
        code, details = failure.code, failure.details
        if self.transports.closed and code in ("UNAVAILABLE", "CANCELLED"):
            code, details = "CANCELLED", "the client was closed during the call"
        elif code == "UNAVAILABLE":
            details = self._explain_unavailable(details)
        elif code in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            details += f"; {self.transports.credentials.advice_on(code)}"
        elif code == "DEADLINE_EXCEEDED":
            details = f"no reply from {self.address} within the timeout of {self.timeout or 0:g} s"
        elif code == "UNIMPLEMENTED":
            details = (
                f"the server at {self.address} lacks this call; it may be older than the client"
            )
        # A session that has lost earlier writes has lost an earlier attempt at this one too.
        is_loss = code == "DATA_LOSS" and "this call was not applied" in details
        if is_write and code in (*NO_ANSWER, "CANCELLED"):
            details += f"; {UNKNOWN_OUTCOME}"
        elif is_write and is_repeat and not is_loss:
            details += f"; an earlier attempt got no answer, so {UNKNOWN_OUTCOME}"
        return error_for(code, details)

    def _explain_unavailable(self, details: str) -> str:
        if any(sign in details for sign in _SIGNS_OF_LIFE):
            return details
        credentials = self.transports.credentials
        if problem := credentials.handshake_problem(details):
            return f"cannot connect to the server at {self.address}: {problem} ({details})"
        explanation = f"no server is available at {self.address}; is hasheryd running?"
        is_plain_socket = self.address.startswith("unix:")
        if not (self.transports.was_greeted or is_plain_socket or "refused" in details):
            explanation += f" {credentials.handshake_guess()}"
        return f"{explanation} ({details})"

    def _call_once(self, send: Callable[[], _Value], request: Request[Any]) -> _Value:
        # This read waits out a restart that is under way, which would use up the one attempt.
        deadline = deadline_after(self.timeout)
        self._retry(lambda: self.transports.await_primary(deadline), deadline)
        return self.without_retries()._retry(send, None, request, is_write=True)

    def _retry(
        self,
        send: Callable[[], _Value],
        deadline: float | None,
        request: Request[Any] | None = None,
        *,
        is_write: bool = False,
    ) -> _Value:
        self.require_open()
        patience = None
        while True:
            try:
                return send()
            except AttemptError as failure:
                if request is not None and request.is_loss_known(failure.code, failure.details):
                    continue
                is_repeat = patience is not None
                patience = patience or Patience(deadline, self.retry_time)
                if failure.code != "UNAVAILABLE" or not self.await_server(patience):
                    raise self.error(failure, is_write=is_write, is_repeat=is_repeat) from None


def may_have_applied(error: Error) -> bool:
    """Whether some or all of a write that ended with this error may have happened."""
    is_unanswered = error.code in (*NO_ANSWER, "CANCELLED", "INTERNAL", "UNKNOWN")
    return is_unanswered or bool(error.applied) or UNKNOWN_OUTCOME in str(error)
