"""Makes coroutines of the blocking client's functions, and wraps the objects that they give."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Callable, Generator, ItemsView, Iterator, ValuesView
from datetime import timedelta
from functools import partial, wraps
from typing import Any, ClassVar, Generic, TypeVar

from hashery._handle import Handle, is_pipelined
from hashery._interruption import Scope
from hashery._shards.servers import Shards
from hashery.aio._threads import Turns, as_caller, in_thread, may_hold_objects

_Blocking = TypeVar("_Blocking")
_Mirror = TypeVar("_Mirror", bound="HandleMirror[Any]")
_Page = TypeVar("_Page")


class Mirror(Generic[_Blocking]):
    """Stands for an object of the blocking client.

    A subclass gets each public method and property of the class that it is `of`. Those that it
    spells out have types too.
    """

    _subclasses: ClassVar[dict[type, type[Mirror[Any]]]] = {}
    _untyped: ClassVar[set[str]]

    def __init_subclass__(cls, of: type | None = None) -> None:
        super().__init_subclass__()
        if of is None:
            return
        cls._subclasses[of], cls.__doc__ = cls, cls.__doc__ or of.__doc__
        cls._untyped = {name for name in dir(of) if name[0] != "_" and not hasattr(cls, name)}
        for name in cls._untyped:
            member = getattr(of, name)
            setattr(cls, name, method(member) if callable(member) else attribute(name))

    def __init__(self, blocking: _Blocking, turns: Turns | None = None) -> None:
        self._blocking = blocking
        self._turns = turns or Turns()

    @property
    def blocking(self) -> _Blocking:
        """The same object for use without asyncio, as by `hashery.torch`."""
        return self._blocking

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._blocking,)

    def __repr__(self) -> str:
        return repr(self._blocking).replace("<hashery.", "<hashery.aio.", 1)


class HandleMirror(Mirror[_Blocking]):
    def with_timeout(self: _Mirror, timeout: float | timedelta | None) -> _Mirror:
        """A copy on the same connection, whose calls may each take this many seconds."""
        return type(self)(self._blocking.with_timeout(timeout), self._turns)


def attribute(name: str) -> Any:
    return property(lambda self: _mirrored(getattr(self._blocking, name), self._turns))


def function(blocking: Callable[..., Any]) -> Any:
    @wraps(blocking)
    async def call(*arguments: Any, **options: Any) -> Any:
        return _mirrored(await in_thread(prepared(blocking, arguments, options)), None)

    return call


def method(blocking: Callable[..., Any]) -> Any:
    """A coroutine, or for a method that returns a generator, an asynchronous one."""

    async def call(self: Mirror[Any], /, *arguments: Any, **options: Any) -> Any:
        work = prepared(blocking, (self, *arguments), options)
        return _mirrored(await in_thread(work), self._turns)

    async def call_in_turn(self: Mirror[Handle], /, *arguments: Any, **options: Any) -> Any:
        servers = self._blocking._servers
        timeout = (servers.channels[0] if isinstance(servers, Shards) else servers).timeout
        async with self._turns.take(timeout) as left:
            handle = self._blocking if left is None else self._blocking.with_timeout(left)
            return await in_thread(prepared(blocking, (handle, *arguments), options))

    def stream(self: Mirror[Any], /, *arguments: Any, **options: Any) -> Any:
        return pages(prepared(blocking, (self, *arguments), options))

    if "Generator[" in str(inspect.signature(blocking).return_annotation):
        return wraps(blocking)(stream)
    # The other calls are few and may be long, so they neither wait for a turn nor hold one.
    return wraps(blocking)(call_in_turn if is_pipelined(blocking) else call)


async def pages(begin: Callable[[], Iterator[_Page]]) -> AsyncGenerator[_Page, None]:
    scope = Scope()
    source = await in_thread(begin, scope)
    try:
        while (page := await in_thread(partial(next, source, None), scope)) is not None:
            yield page
    finally:
        # This only cancels a stream or closes a socket, so it needs no thread.
        if isinstance(source, Generator):
            source.close()


def prepared(
    blocking: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> Callable[[], Any]:
    """The call, for another thread."""
    # Only an insert takes a stream. Any other iterator is read here, for its tensors and handles.
    convert = _unmirrored if blocking.__name__ == "insert" else lambda x: _unmirrored(_listed(x))
    options = {name: convert(value) for name, value in options.items()}
    arguments = tuple(map(convert, arguments))
    return as_caller(partial(blocking, *arguments, **options), (*arguments, options))


def _listed(given: Any) -> Any:
    return list(given) if isinstance(given, Iterator | ItemsView | ValuesView) else given


def _unmirrored(given: Any) -> Any:
    if isinstance(given, Mirror):
        return given._blocking
    if inspect.ismethod(given) and isinstance(given.__self__, Mirror):
        return getattr(given.__self__._blocking, given.__name__)
    return type(given)(map(_unmirrored, given)) if may_hold_objects(given) else given


def _mirrored(result: Any, turns: Turns | None) -> Any:
    if isinstance(result, list):
        return [_mirrored(one, turns) for one in result]
    mirror = Mirror._subclasses.get(type(result))
    return result if mirror is None else mirror(result, turns)
