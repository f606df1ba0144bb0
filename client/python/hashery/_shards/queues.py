"""A pipeline over shards: a stream to each, and answers in the order of the calls."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

from hashery._calls.operations import MOST_OPERATIONS, OperationQueue, left_out
from hashery._calls.reply import Result
from hashery._calls.request import Request
from hashery._errors import Error, FailedPreconditionError, error_for
from hashery._shards import calls, following
from hashery._shards.servers import FanOut, Outcomes, Shards
from hashery._threads import settle


class ShardQueues:
    """Does the job of an OperationQueue. A thread of its own joins the parts' answers.

    In a chain, each shard stops at its own first failure, and all do once a failure is answered.

    The calls for a table that has been replaced are refused, and that thread sends them again in
    order. A chain cannot go on after a refusal, so it looks for a new table before it begins.
    """

    def __init__(self, shards: Shards, *, is_chain: bool) -> None:
        self._shards = shards
        self._is_chain = is_chain
        self._queues = [OperationQueue(channel, is_chain=is_chain) for channel in shards.channels]
        self._cancelled: Future[Any] = Future()
        self._process = os.getpid()
        self._changed = threading.Condition()
        # All that follows is guarded by _changed.
        self._pending: deque[tuple[Future[Any], Callable[[], object]]] = deque()
        self._joiner: threading.Thread | None = None
        self._has_failed = False
        # What the latest calls were sent for.
        self._table_ids: dict[str, int] = {}

    @property
    def unanswered(self) -> int:
        return len(self._pending)

    def put(self, request: Request[Result], future: Future[Result]) -> Future[Result]:
        self._queues[0].require_usable()
        is_in_steps = calls.is_in_steps(request.method)
        # What a call in steps checks first must be what the calls before it have left.
        self._await_fewer_than(1 if is_in_steps else MOST_OPERATIONS, is_needed=is_in_steps)
        future.set_running_or_notify_cancel()
        if self._is_chain and self._has_failed:
            self._answer_in_turn(future, _leave_out)
        elif is_in_steps:
            self._table_ids.clear()
            settle(future, partial(self._noting_failure, partial(calls.run, self._shards, request)))
        else:
            fan_out = calls.fan_out(self._shards, request)
            ids = self._tables_for(fan_out)
            outcomes = self._send(following.aimed(fan_out, ids))
            self._answer_in_turn(future, partial(self._join, fan_out, ids, outcomes))
        return future

    def close(self, *, cancel: bool = False) -> None:
        if os.getpid() != self._process:
            return
        for queue in self._queues:
            queue.close(cancel=cancel)
        if not cancel:
            self._await_fewer_than(1, is_needed=False)
        elif not self._cancelled.done():
            self._cancelled.set_exception(error_for("CANCELLED", "the pipeline was cancelled"))

    def _await_fewer_than(self, count: int, *, is_needed: bool) -> None:
        with self._changed:
            # A future's callback runs on the joiner, which is what would end the wait.
            if threading.current_thread() is not self._joiner:
                self._changed.wait_for(lambda: len(self._pending) < count)
            elif is_needed:
                raise FailedPreconditionError(
                    "over shards this call waits for those before it, so a future's callback "
                    "cannot submit it"
                )

    def _tables_for(self, fan_out: FanOut) -> following.TableIds:
        ids, earlier = following.table_ids(fan_out), self._table_ids
        if self._is_chain and ids.keys() - earlier.keys():
            # The call itself meets any error again, and so its future gets it.
            with suppress(Error):
                ids = following.check(self._shards, fan_out)
        if any(earlier.get(name, wanted) != wanted for name, wanted in ids.items()):
            # This call must not overtake the calls that are still to be sent again.
            self._await_fewer_than(1, is_needed=False)
            if self._pending:
                ids = {name: earlier.get(name, wanted) for name, wanted in ids.items()}
        earlier.update(ids)
        return ids

    def _send(self, parts: dict[int, Request[Any]]) -> Outcomes:
        for shard in parts:
            with self._shards.blaming(shard) as channel:
                channel.transport()
        outcomes: dict[int, Future[Any]] = {}
        for shard, part in parts.items():
            outcomes[shard] = Future()
            try:
                self._queues[shard].put(part, outcomes[shard])
            except Error as error:
                if len(outcomes) == 1:
                    raise self._shards.blame(shard, error) from None
                # Other parts are on their way, and the call's future must tell of them.
                outcomes[shard].set_exception(error)
        return outcomes

    def _answer_in_turn(self, future: Future[Any], answer: Callable[[], object]) -> None:
        with self._changed:
            self._pending.append((future, answer))
            if self._joiner is None:
                # The thread is no daemon, so that the process lives until all is answered.
                self._joiner = threading.Thread(
                    target=self._answer_all, name="hashery-join", daemon=False
                )
                self._joiner.start()

    def _answer_all(self) -> None:
        while True:
            future, answer = self._pending[0]
            settle(future, partial(self._noting_failure, answer))
            with self._changed:
                self._pending.popleft()
                self._changed.notify_all()
                if not self._pending:
                    self._joiner = None
                    return

    def _join(self, fan_out: FanOut, ids: following.TableIds, outcomes: Outcomes) -> object:
        for outcome in outcomes.values():
            wait((outcome, self._cancelled), return_when=FIRST_COMPLETED)
        outcomes = {s: x if x.done() else self._cancelled for s, x in outcomes.items()}
        may_follow = not (self._is_chain or self._cancelled.done())
        return following.finish(self._shards, fan_out, ids if may_follow else {}, outcomes)

    def _noting_failure(self, answer: Callable[[], object]) -> object:
        try:
            return answer()
        except BaseException:
            with self._changed:
                self._has_failed = True
            raise


def _leave_out() -> None:
    raise left_out()
