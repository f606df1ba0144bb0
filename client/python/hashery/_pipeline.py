"""Many calls in order, without a wait for each."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ParamSpec

from hashery._calls.operations import OperationQueue
from hashery._calls.reply import Result
from hashery._calls.unseen_errors import UnseenErrors
from hashery._errors import wrong_argument
from hashery._handle import plan
from hashery._shards.queues import ShardQueues
from hashery._shards.servers import Servers, Shards

_Arguments = ParamSpec("_Arguments")


class Pipeline:
    """From `Client.pipeline`. Its calls take effect, and are answered, in the order submitted.

    >>> with client.pipeline() as pipeline:
    ...     pipeline.submit(users.insert, [5, 9])
    ...     got = pipeline.submit(users.find, [9])
    >>> got.result().rows
    array([1])

    A program that ends without `close` waits for the answers too, and an error that nobody took
    becomes a `RuntimeWarning`. Closing the client, or Ctrl-C in the `with` block, cancels what is
    unanswered. After a lost connection the unanswered calls are sent again, but under
    `stop_on_error`, or with a delete or a rename among them, they may raise an `UnavailableError`.

    On shards, `stop_on_error` stops each shard after its own first failure, and a table that is
    replaced meanwhile is a failure. Submitting a clear, delete, rename, reserve, shrink or
    set_index there waits for all calls up to it, so a future's callback cannot submit one.
    """

    def __init__(self, servers: Servers, stop_on_error: bool) -> None:
        self._address = servers.address
        self._operations = (
            ShardQueues(servers, is_chain=stop_on_error)
            if isinstance(servers, Shards)
            else OperationQueue(servers, is_chain=stop_on_error)
        )
        self._unseen = UnseenErrors()

    def submit(
        self,
        method: Callable[_Arguments, Result],
        /,
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> Future[Result]:
        """Sends a call of a table's, a grid's or the client's method, and gives its future.

        The arguments are checked and copied at once. It waits only while 1,024 calls or 64 MiB
        are unanswered. A call goes as one request, so it must fit the server's size limit.
        """
        if (planned := plan(method, *arguments, **options)) is None:
            expected = "a method that makes one call, such as table.insert or client.voxelize"
            raise wrong_argument("method", getattr(method, "__qualname__", method), expected)
        servers, request = planned
        if servers.address != self._address:
            raise wrong_argument("method", method, f"one of a handle at {self._address}")
        return self._operations.put(request, self._unseen.new_future())

    def close(self) -> None:
        """Waits for every answer. Raises the first error that nobody has taken from its future."""
        self._operations.close()
        if (error := self._unseen.take_first()) is not None:
            raise error

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.close()
            return
        # The block's own exception is the one to see.
        self._unseen.is_silenced = True
        self._operations.close(cancel=isinstance(error, KeyboardInterrupt | CancelledError))
        self._unseen.take_first()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a pipeline cannot be pickled; pickle its client, and make another")

    def __repr__(self) -> str:
        waiting = self._operations.unanswered
        return f"<hashery.Pipeline to {self._address}: {waiting} calls unanswered>"
