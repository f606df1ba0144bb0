"""What a client, a table and a grid have in common: the way from a method to the server."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from hashery import _arguments
from hashery._calls import split
from hashery._calls.reply import Result
from hashery._calls.request import Request
from hashery._shards import calls
from hashery._shards.servers import Servers, Shards

_Handle = TypeVar("_Handle", bound="Handle")
_Method = TypeVar("_Method", bound=Callable[..., Any])

_PIPELINED: set[Callable[..., Any]] = set()


def pipelined(method: _Method) -> _Method:
    """Lets pipelines take a method. Its only call to the server must be its last, `self._run`."""
    _PIPELINED.add(method)
    return method


def is_pipelined(function: object) -> bool:
    return function in _PIPELINED


class Handle:
    # Set while `plan` has a method make its one request.
    _is_planning = False

    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    def with_timeout(self: _Handle, timeout: float | timedelta | None) -> _Handle:
        """A copy on the same connection, whose calls may each take this many seconds."""
        other = copy_of(self)
        other._servers = self._servers.with_timeout(_arguments.timeout(timeout))
        return other

    def _run(self, request: Request[Result]) -> Result:
        if isinstance(self._servers, Shards):
            return calls.run(self._servers, request)
        return split.run(self._servers, request)


def plan(method: Any, /, *arguments: Any, **options: Any) -> tuple[Servers, Request[Any]] | None:
    """The request that a bound method would run, or None unless the method is `pipelined`."""
    if not is_pipelined(getattr(method, "__func__", None)):
        return None
    planner = copy_of(method.__self__)
    planner._is_planning, planner._run = True, lambda request: request
    return planner._servers, method.__func__(planner, *arguments, **options)


def copy_of(handle: _Handle) -> _Handle:
    # `copy.copy` would go through a subclass's way of pickling.
    other = object.__new__(type(handle))
    vars(other).update(vars(handle))
    return other
