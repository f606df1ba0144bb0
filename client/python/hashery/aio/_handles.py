"""The classes and functions of `hashery.aio`, with their types."""

from __future__ import annotations

import asyncio
import builtins
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar, cast, overload

from hashery import (
    _changes,
    _client,
    _connect,
    _grid,
    _local,
    _occupancy,
    _pipeline,
    _publish,
    _session,
    _table,
)
from hashery._features import Rule
from hashery._interruption import Scope
from hashery._results import FindResult, MergeResult
from hashery._table import ColumnNames, Values
from hashery._tensors.tensor import TensorType
from hashery._view import live
from hashery.aio import _mirror
from hashery.aio._mirror import HandleMirror, Mirror, attribute, prepared
from hashery.aio._threads import in_thread

_P = ParamSpec("_P")
_Result = TypeVar("_Result")
_Blocking = TypeVar("_Blocking")
_Call: TypeAlias = Coroutine[Any, Any, _Result]
_Lookup: TypeAlias = tuple["Table", Values] | tuple["Table", Values, ColumnNames]


@overload
def _awaited(
    method: Callable[Concatenate[Any, _P], _table.Table],
) -> Callable[Concatenate[Any, _P], _Call[Table]]: ...
@overload
def _awaited(
    method: Callable[Concatenate[Any, _P], _grid.Grid],
) -> Callable[Concatenate[Any, _P], _Call[Grid]]: ...
@overload
def _awaited(
    method: Callable[Concatenate[Any, _P], _occupancy.Occupancy],
) -> Callable[Concatenate[Any, _P], _Call[Occupancy]]: ...
@overload
def _awaited(
    method: Callable[Concatenate[Any, _P], _changes.Delta[_Result]],
) -> Callable[Concatenate[Any, _P], _Call[Delta[_Result]]]: ...
@overload
def _awaited(
    method: Callable[Concatenate[Any, _P], _Result],
) -> Callable[Concatenate[Any, _P], _Call[_Result]]: ...
def _awaited(method: Any) -> Any:
    return _mirror.method(method)


def _paged(
    method: Callable[Concatenate[Any, _P], Generator[_Result, None, None]],
) -> Callable[Concatenate[Any, _P], AsyncGenerator[_Result, None]]:
    return _mirror.method(method)  # type: ignore[no-any-return]


def _connecting(function: Callable[_P, _client.Client]) -> Callable[_P, _Call[Client]]:
    return _mirror.function(function)  # type: ignore[no-any-return]


connect = _connecting(_connect.connect)
local = _connecting(_local.local)
view: Callable[Concatenate[Grid | Occupancy, ...], _Call[live.View]] = _mirror.function(live.view)


async def publish(
    table: Table,
    to: Client | Iterable[Client],
    *,
    since: str | None = None,
    columns: ColumnNames = None,
    name: str | None = None,
) -> str:
    """Does `hashery.publish`."""
    options = {"since": since, "columns": columns, "name": name}
    return cast(str, await in_thread(prepared(_publish.publish, (table, to), options)))


class Delta(Mirror[_changes.Delta[_Result]], of=_changes.Delta):
    """What was written and erased since a version. Read its pages with `async for`."""

    version: str = attribute("version")

    def __aiter__(self) -> AsyncGenerator[_Result, None]:
        return _mirror.pages(self._blocking.__iter__)


class _Session(HandleMirror[_Blocking]):
    name: str = attribute("name")
    describe = _awaited(_session.Session.describe)
    clear = _awaited(_session.Session.clear)
    rename = _awaited(_session.Session.rename)
    snapshot = _awaited(_session.Session.snapshot)
    backup = _awaited(_session.Session.backup)
    reserve = _awaited(_session.Session.reserve)
    shrink = _awaited(_session.Session.shrink)
    set_index = _awaited(_session.Session.set_index)
    stats = _awaited(_session.Session.stats)


class Table(_Session[_table.Table], of=_table.Table):
    key: TensorType = attribute("key")
    columns: dict[str, TensorType] = attribute("columns")
    insert = _awaited(_table.Table.insert)
    find = _awaited(_table.Table.find)
    pool = _awaited(_table.Table.pool)
    update = _awaited(_table.Table.update)
    erase = _awaited(_table.Table.erase)
    read_rows = _awaited(_table.Table.read_rows)
    scan = _paged(_table.Table.scan)
    changes = _awaited(_table.Table.changes)
    to_arrow = _awaited(_table.Table.to_arrow)
    import_rows = _awaited(_table.Table.import_rows)
    add_column = _awaited(_table.Table.add_column)
    drop_column = _awaited(_table.Table.drop_column)
    move_column = _awaited(_table.Table.move_column)
    freeze = _awaited(_table.Table.freeze)
    thaw = _awaited(_table.Table.thaw)
    map = _awaited(_table.Table.map)

    def shard_of(self, keys: Values) -> Any:
        """The shard that each key belongs on. It makes no call, and so is not awaited."""
        return self._blocking.shard_of(keys)


class Grid(_Session[_grid.Grid], of=_grid.Grid):
    voxel_size: tuple[float, ...] = attribute("voxel_size")
    origin: tuple[float, ...] = attribute("origin")
    features: dict[str, Rule] = attribute("features")
    covariance: bool = attribute("covariance")
    insert = _awaited(_grid.Grid.insert)
    find = _awaited(_grid.Grid.find)
    nearest = _awaited(_grid.Grid.nearest)
    register = _awaited(_grid.Grid.register)
    merge: Callable[Concatenate[Grid | str | os.PathLike[str], ...], _Call[MergeResult]]
    scan = _paged(_grid.Grid.scan)
    changes = _awaited(_grid.Grid.changes)
    to_arrow = _awaited(_grid.Grid.to_arrow)
    erase = _awaited(_grid.Grid.erase)


class Occupancy(_Session[_occupancy.Occupancy], of=_occupancy.Occupancy):
    voxel_size: float = attribute("voxel_size")
    insert = _awaited(_occupancy.Occupancy.insert)
    find = _awaited(_occupancy.Occupancy.find)
    raycast = _awaited(_occupancy.Occupancy.raycast)
    scan = _paged(_occupancy.Occupancy.scan)
    changes = _awaited(_occupancy.Occupancy.changes)
    erase = _awaited(_occupancy.Occupancy.erase)
    costmap = _awaited(_occupancy.Occupancy.costmap)


class Client(HandleMirror[_client.Client], of=_client.Client):
    """A connection from `hashery.aio.connect`. Any number of tasks may share it and its handles."""

    address: str = attribute("address")
    shards: builtins.list[Client] = attribute("shards")
    transport: str = attribute("transport")
    info = _awaited(_client.Client.info)
    promote = _awaited(_client.Client.promote)
    set_standby = _awaited(_client.Client.set_standby)
    create_table = _awaited(_client.Client.create_table)
    table = _awaited(_client.Client.table)
    create_grid = _awaited(_client.Client.create_grid)
    grid = _awaited(_client.Client.grid)
    create_occupancy = _awaited(_client.Client.create_occupancy)
    occupancy = _awaited(_client.Client.occupancy)
    list = _awaited(_client.Client.list)
    describe = _awaited(_client.Client.describe)
    clear = _awaited(_client.Client.clear)
    delete = _awaited(_client.Client.delete)
    rename = _awaited(_client.Client.rename)
    snapshot = _awaited(_client.Client.snapshot)
    backup = _awaited(_client.Client.backup)
    restore = _awaited(_client.Client.restore)
    find_many: Callable[[Iterable[_Lookup]], _Call[builtins.list[FindResult]]]
    pool_many = _awaited(_client.Client.pool_many)
    update_many = _awaited(_client.Client.update_many)
    voxelize = _awaited(_client.Client.voxelize)
    close = _awaited(_client.Client.close)

    def pipeline(self, *, stop_on_error: bool = False) -> Pipeline:
        """A way to make many calls in order, without waiting for each. Use it in `async with`."""
        return Pipeline(partial(self._blocking.pipeline, stop_on_error=stop_on_error))

    async def __aenter__(self) -> Client:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Pipeline:
    """From `Client.pipeline`. Cancelling `submit`, `close` or its block cancels all of its calls.

    >>> async with client.pipeline() as pipeline:
    ...     await pipeline.submit(users.insert, [5, 9])
    ...     got = await pipeline.submit(users.find, [9])
    >>> (await got).rows
    array([1])
    """

    def __init__(self, begin: Callable[[], _pipeline.Pipeline]) -> None:
        self._scope = Scope()
        self._blocking = self._scope.run(begin)
        self._in_order = asyncio.Lock()

    async def submit(
        self, method: Callable[_P, _Call[_Result]], /, *arguments: _P.args, **options: _P.kwargs
    ) -> Awaitable[_Result]:
        """Sends a call, as `hashery.Pipeline.submit` does, and gives its answer to await later."""
        async with self._in_order:
            work = prepared(self._blocking.submit, (method, *arguments), options)
            return _Answer(await in_thread(work, self._scope))

    async def close(self) -> None:
        """Waits for every answer. Raises the first error that nobody has awaited."""
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Pipeline:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        async with self._in_order:
            await in_thread(partial(self._blocking.__exit__, kind, error, trace), self._scope)

    def __repr__(self) -> str:
        return repr(self._blocking).replace("<hashery.", "<hashery.aio.", 1)


class _Answer(Generic[_Result]):
    """An asyncio future would take the error at once, and so keep `close` from raising it."""

    def __init__(self, future: Future[_Result]) -> None:
        self._future = future

    def __await__(self) -> Generator[Any, None, _Result]:
        return asyncio.wrap_future(self._future).__await__()
