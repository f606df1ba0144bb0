"""Requests in order on one PipelineService stream, without a wait between them."""

import math
import os
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from hashery._calls.reply import Reply, Result
from hashery._calls.request import Request
from hashery._calls.retry import Patience, deadline_after
from hashery._channel import Channel
from hashery._errors import (
    AbortedError,
    AttemptError,
    Error,
    FailedPreconditionError,
    UnavailableError,
    failure_in,
    malformed_reply,
)
from hashery._interruption import Interruption, Scope, current_scope
from hashery._protocol import METHODS, Message, message
from hashery._transport.attachments import decode, encode
from hashery._transports import PipelineStream

_RUN = METHODS["Run"]
# Encoded messages merge when they are joined.
_AFTER_SUCCESS: bytes = message("Operation", after_success=True).SerializeToString()
# `put` waits while this much is unanswered.
MOST_OPERATIONS = 1024
_MOST_BYTES = 2**26
# An idle queue gives up its stream and its thread.
_IDLE_SECONDS = 1
_EXIT_GLANCE_SECONDS = 0.05


@dataclass(eq=False)
class _Operation:
    # Without its message and tensors, which are in `payload`.
    request: Request[Any]
    payload: bytes
    future: Future[Any]
    # For a write that has request ids: the first one's sequence, and the sessions that it names.
    sequence: int | None = None
    sessions: frozenset[str] = frozenset()
    # The number of keys, if it is a write that also returns their values.
    keys_read: int = 0
    # Whether those values, which a repeat reads anew, may show a later write.
    has_lost_columns: bool = False
    sendings: int = 0

    @property
    def is_write(self) -> bool:
        return self.sequence is not None or self.request.method.is_sent_once

    def renew_receipts(self) -> None:
        """Replies that came after it was first sent may show writes that a restart has lost."""
        if (request := self.request).receipts is not None:
            operation, attachments = decode(_RUN.request_class, self.payload)
            request.shown = request.receipts.show(getattr(operation, request.method.operation))
            self.payload = encode(operation, attachments)


class OperationQueue:
    """A thread of its own reads the outcomes, and opens the stream again after a restart.

    In a chain, an operation runs only if all before it succeeded.
    """

    def __init__(self, channel: Channel, *, is_chain: bool) -> None:
        self._channel = channel
        self._is_chain = is_chain
        self._process = os.getpid()
        # For the reader's waits. Interrupting it, or the scope around it, cancels every operation.
        self._scope = Scope(current_scope())
        self._changed = threading.Condition()
        # All that follows is guarded by _changed.
        self._ids = channel.transports.request_ids.take_for_pipeline()
        self._pending: deque[_Operation] = deque()
        self._pending_sequences: deque[int] = deque()
        self._pending_bytes = 0
        self._stream: PipelineStream | None = None
        self._has_sent = self._takes_writes = False
        # How many of the first pending operations the stream answered with UNAVAILABLE.
        self._deferred = 0
        # Why the last write among them was turned away.
        self._write_refusal: AttemptError | None = None
        self._reader: threading.Thread | None = None
        self._is_closed = self._has_failed = self._is_exiting = False

    @property
    def unanswered(self) -> int:
        return len(self._pending)

    def require_usable(self) -> None:
        if os.getpid() != self._process:
            raise FailedPreconditionError("this pipeline was made by another process")
        self._channel.require_open()
        if self._is_closed:
            raise FailedPreconditionError("the pipeline is closed")

    def put(self, request: Request[Result], future: Future[Result]) -> Future[Result]:
        """Uses up the request, whose tensors have been copied when it returns."""
        self.require_usable()
        self._channel.transport()
        with self._changed:
            # A future's callback runs on the reader, which is the thread that would free space.
            if threading.current_thread() is not self._reader:
                self._changed.wait_for(self._has_space)
                self.require_usable()
            operation = self._encode(request, future)
            operation.future.set_running_or_notify_cancel()
            if self._is_chain and self._has_failed:
                operation.future.set_exception(left_out())
            else:
                self._enqueue(operation)
        return operation.future

    def close(self, *, cancel: bool = False) -> None:
        """Waits for every outcome, unless it cancels them."""
        if os.getpid() != self._process:
            return
        if cancel:
            self._scope.interrupt()
        with self._changed:
            self._is_closed = True
            if cancel and self._stream is not None:
                self._stream.close()
            reader = self._reader
            self._changed.notify_all()
        if not cancel and reader is not None and reader is not threading.current_thread():
            reader.join()
        if not self._pending:
            transports = self._channel.transports
            transports.release_results(transports.request_ids.retire(self._ids))

    def _has_space(self) -> bool:
        return len(self._pending) < MOST_OPERATIONS and self._pending_bytes < _MOST_BYTES

    def _encode(self, request: Request[Any], future: Future[Any]) -> _Operation:
        sequence, sessions, keys_read = None, frozenset[str](), 0
        if request.is_write:
            oldest = next(iter(self._pending_sequences), None)
            sequence = self._ids.stamp(request.identities(), oldest)
            calls = request.entries or [request]
            sessions = frozenset(call.message.name for call in calls)
            reading = (x for x in calls if x.returns_columns or x.method.fields_making_write)
            keys_read = sum(math.prod(call.tensors[0][1].shape[:1]) for call in reading)
        self._channel.transports.track(request)
        most_bytes = self._channel.transports.max_message_bytes - len(_AFTER_SUCCESS)
        payload = request.encode(request.envelope.operation, most_bytes)
        request.envelope, request.message, request.tensors = None, None, []
        return _Operation(request, payload, future, sequence, sessions, keys_read)

    def _enqueue(self, operation: _Operation) -> None:
        self._pending.append(operation)
        self._pending_bytes += len(operation.payload)
        if operation.sequence is not None:
            self._pending_sequences.append(operation.sequence)
        if self._stream is not None:
            self._send(self._stream, operation)
        if self._reader is None:
            self._reader = threading.Thread(target=self._read, name="hashery-pipeline", daemon=True)
            self._reader.start()
            threading.Thread(
                target=self._hold_exit, args=(self._reader,), name="hashery-exit", daemon=False
            ).start()
        self._changed.notify_all()

    def _hold_exit(self, reader: threading.Thread) -> None:
        """Keeps the process alive until all is answered or cancelled.

        An `atexit` function could start no thread, and a `multiprocessing` worker would skip it.
        """
        while reader.is_alive() and not self._scope.is_interrupted:
            if not threading.main_thread().is_alive():
                with self._changed:
                    self._is_exiting = True
                    self._changed.notify_all()
            reader.join(_EXIT_GLANCE_SECONDS)

    def _send(self, stream: PipelineStream, operation: _Operation) -> None:
        if not self._takes_writes and operation.request.needs_primary:
            # The stream goes to a follower. The reader opens another, to the primary.
            stream.close()
            return
        is_chained = self._is_chain and self._has_sent
        stream.send(operation.payload + _AFTER_SUCCESS if is_chained else operation.payload)
        operation.sendings += 1
        self._has_sent = True

    def _remove(self, operation: _Operation, *, has_failed: bool) -> None:
        with self._changed:
            self._pending.remove(operation)
            self._pending_bytes -= len(operation.payload)
            if operation.sequence is not None:
                self._pending_sequences.remove(operation.sequence)
            self._has_failed |= has_failed
            self._changed.notify_all()

    def _read(self) -> None:
        patience = None
        while self._await_work():
            try:
                patience = self._read_one(patience)
            except Interruption:
                self._fail_all(AttemptError("CANCELLED", "the pipeline was cancelled"))
            except Error as error:
                self._fail_all(AttemptError(error.code, str(error)))

    def _read_one(self, patience: Patience | None) -> Patience | None:
        """Gives the patience that is left while the server stays away."""
        try:
            stream = self._stream or self._scope.run(self._open)
            payload = self._scope.run(stream.receive, self._channel.timeout)
            if payload is None:
                raise AttemptError("UNAVAILABLE", "it ended the pipeline")
            return None if self._settle(payload) else patience
        except AttemptError as failure:
            deadline = deadline_after(self._channel.timeout)
            patience = patience or Patience(deadline, self._channel.retry_time)
            return patience if self._recover(failure, patience) else None

    def _fail_all(self, failure: AttemptError) -> None:
        self._end_stream()
        self._fail(list(self._pending), failure)

    def _await_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(
                lambda: self._pending or self._is_closed or self._is_exiting, _IDLE_SECONDS
            )
            if not self._pending:
                self._end_stream()
                self._reader = None
            return self._reader is not None

    def _open(self) -> PipelineStream:
        deadline = deadline_after(self._channel.timeout)
        stream, takes_writes = self._channel.transports.open_pipeline(deadline, self._needs_primary)
        with self._changed:
            self._stream, self._takes_writes, self._has_sent = stream, takes_writes, False
            self._scope.check()
            if self._is_chain and self._has_failed:
                raise AttemptError("ABORTED", "an earlier operation failed")
            for operation in self._pending:
                if operation.sendings:
                    self._pending_bytes -= len(operation.payload)
                    operation.renew_receipts()
                    self._pending_bytes += len(operation.payload)
                self._send(stream, operation)
        return stream

    def _needs_primary(self) -> bool:
        return any(operation.request.needs_primary for operation in self._pending.copy())

    def _end_stream(self) -> None:
        with self._changed:
            if self._stream is not None:
                self._stream.close()
            self._stream, self._deferred, self._write_refusal = None, 0, None

    def _settle(self, payload: bytes) -> bool:
        """False if the outcome only puts its operation off."""
        outcome, attachments = decode(_RUN.reply_class, payload)
        failure = failure_in(outcome) if outcome.code else None
        is_read = not self._pending[self._deferred].request.needs_primary
        if failure is not None and failure.code == "UNAVAILABLE":
            self._write_refusal = self._write_refusal if is_read else failure
            self._defer(failure)
            return False
        # A primary that is stopping still answers reads, which must follow the write's retry.
        if is_read and self._write_refusal is not None:
            self._defer(self._write_refusal)
            return False
        if self._deferred:
            # Sent again now, they would take effect after this one.
            overtaken = [self._pending[index] for index in range(self._deferred)]
            self._deferred, self._write_refusal = 0, None
            self._fail(overtaken, AttemptError("UNAVAILABLE", "it turned this call away"))
        if failure is None:
            self._succeed(self._pending[0], outcome, attachments)
        else:
            self._fail([self._pending[0]], failure)
        return True

    def _defer(self, failure: AttemptError) -> None:
        with self._changed:
            self._deferred += 1
            if self._is_chain or self._deferred == len(self._pending):
                self._end_stream()
                raise failure

    def _succeed(
        self, operation: _Operation, outcome: Message, attachments: list[memoryview]
    ) -> None:
        request = operation.request
        if not outcome.HasField(field := request.method.operation):
            raise malformed_reply(f"it has no {field}")
        answer = getattr(outcome, field)
        if request.receipts is not None:
            request.receipts.accept(request.shown, answer)
        self._remove(operation, has_failed=False)
        if operation.has_lost_columns:
            operation.future.set_exception(_columns_lost(operation.keys_read))
            return
        try:
            with request.kind.current():
                result = request.read(Reply(answer, request.kind, attachments))
        except Exception as error:
            operation.future.set_exception(error)
        else:
            operation.future.set_result(result)

    def _recover(self, failure: AttemptError, patience: Patience) -> bool:
        """Fails the operations that may not be sent again. False if that is all of them."""
        self._end_stream()
        self._scope.check()
        is_away = failure.code == "UNAVAILABLE"
        is_back = is_away and self._scope.run(self._channel.await_server, patience)
        with self._changed:
            pending = list(self._pending)
        _mark_lost_columns(pending)
        self._fail(_unrepeatable(pending, self._is_chain) if is_back else pending, failure)
        return bool(self._pending)

    def _fail(self, operations: list[_Operation], failure: AttemptError) -> None:
        for operation in operations:
            follows_failure = self._is_chain and self._has_failed
            # Notes a loss. The operation is not sent again, as it would follow later ones.
            operation.request.is_loss_known(failure.code, failure.details)
            self._remove(operation, has_failed=True)
            is_write = operation.is_write and operation.sendings > 0
            is_repeat = operation.sendings > 1
            error = self._channel.error(failure, is_write=is_write, is_repeat=is_repeat)
            if failure.code == "ABORTED" and not self._is_chain and is_write and is_repeat:
                error = _overtaken()
            elif failure.code == "ABORTED" and follows_failure and not is_repeat:
                error = left_out()
            operation.future.set_exception(error)


def _unrepeatable(pending: list[_Operation], is_chain: bool) -> list[_Operation]:
    """A write has its id, but a repeated read could see a write that came after it."""
    sent = [operation for operation in pending if operation.sendings]
    last_write = max((i for i, operation in enumerate(sent) if operation.is_write), default=0)
    reads = [operation for operation in sent[:last_write] if not operation.is_write]
    if any(operation.request.method.is_sent_once for operation in sent) or (reads and is_chain):
        return sent
    return reads


def _mark_lost_columns(pending: list[_Operation]) -> None:
    written_later: set[str] = set()
    for operation in reversed(pending):
        if operation.sendings and operation.sequence is not None:
            if operation.keys_read and operation.sessions & written_later:
                operation.has_lost_columns = True
            written_later |= operation.sessions


def _columns_lost(keys: int) -> UnavailableError:
    error = UnavailableError(
        "this insert was applied, so do not repeat it, but its return_columns or pooled values "
        "were lost with the connection, and later writes of the pipeline may have changed them"
    )
    error.applied = keys
    return error


def _overtaken() -> AbortedError:
    return AbortedError(
        "this write was not applied: the server refused it, the reason was lost with the "
        "connection, and a second try would have come after later writes of the pipeline"
    )


def left_out() -> AbortedError:
    return AbortedError("this operation was not run, because an earlier one failed")
