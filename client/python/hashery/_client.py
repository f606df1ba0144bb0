"""A connection to a server."""

from __future__ import annotations

import builtins
import math
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta

from numpy.typing import ArrayLike

from hashery import _arguments, _table, _voxelize
from hashery._channel import Channel
from hashery._defaults import Default, write_default
from hashery._errors import wrong_argument
from hashery._info import ServerInfo, SessionInfo, read_server_info, read_session_info
from hashery._protocol import CONVENTIONS, FULL_RULES, INDEX_KINDS, Message, message
from hashery._results import FindResult, VoxelizeResult
from hashery._table import Lookup, Table
from hashery._tensor import TensorType, TypeLike, column_field, read_type, write_list, write_type

_DEFAULT_ADDRESS = "127.0.0.1:7411"


def connect(address: str | None = None, *, timeout: float | None = None) -> Client:
    """Connects to the server at "HOST:PORT" or "unix:PATH", and checks that it answers.

    The address defaults to $HASHERY_SERVER, and then to 127.0.0.1:7411. `timeout` is the most
    seconds that any one call, or the wait for one page of a scan, may take.
    """
    if address is None:
        address = os.environ.get("HASHERY_SERVER") or _DEFAULT_ADDRESS
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise wrong_argument("timeout", timeout, "seconds above 0, or None")
    channel = Channel(_arguments.text("address", address), None if timeout == math.inf else timeout)
    client = Client(channel)
    try:
        channel.max_message_bytes = client.info().max_message_bytes
    except BaseException:
        client.close()
        raise
    return client


class Client:
    """A connection from `hashery.connect`. Threads may share it and its tables."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    @property
    def address(self) -> str:
        return self._channel.address

    def info(self) -> ServerInfo:
        """The server's version, device, limits and counters."""
        reply = self._channel.call("GetServerInfo", message("GetServerInfoRequest"))
        return read_server_info(reply)

    def create_table(
        self,
        name: str,
        *,
        key: TypeLike = "int64",
        columns: Mapping[str, TypeLike] | None = None,
        defaults: Mapping[str, Default] | None = None,
        index: str = "linear",
        capacity: int | None = None,
        max_rows: int | None = None,
        when_full: str = "refuse",
        ttl: float | timedelta | None = None,
        reuse_rows: bool = True,
        exist_ok: bool = False,
    ) -> Table:
        """Makes an empty table.

        A type is a dtype, such as `"int64"`, or a dtype and a shape, such as `("float32", 64)`.
        A column's default is zero, unless `defaults` gives it a number, a `Uniform` or a `Normal`.
        `capacity` is the room made at first; the table grows by itself, up to `max_rows`, where
        `when_full` is "refuse" or "evict". A key is erased `ttl` seconds after its last insert.
        With `exist_ok`, a table of that name with the same key and columns is opened as it is.
        """
        request = _named("CreateSessionRequest", name)
        request.exist_ok = bool(exist_ok)
        spec = request.table
        write_type(spec.key, "key", key)
        _write_columns(spec, columns, defaults)
        spec.index = _arguments.choice("index", index, INDEX_KINDS)
        spec.capacity = 0 if capacity is None else _arguments.integer("capacity", capacity)
        spec.max_rows = _arguments.limit("max_rows", max_rows) or 0
        spec.when_full = _arguments.choice("when_full", when_full, FULL_RULES)
        spec.ttl_seconds = 0 if ttl is None else _arguments.seconds("ttl", ttl)
        spec.reuse_rows = _arguments.flag("reuse_rows", reuse_rows)
        return Table(self._channel, read_session_info(self._channel.call("CreateSession", request)))

    def table(self, name: str) -> Table:
        """Opens an existing table."""
        info = self.describe(name)
        if info.kind != "table":
            raise wrong_argument("name", name, "the name of a table")
        return Table(self._channel, info)

    def list(self) -> builtins.list[SessionInfo]:
        """Describes every session, sorted by name."""
        reply = self._channel.call("ListSessions", message("ListSessionsRequest"))
        return [read_session_info(session) for session in reply.sessions]

    def describe(self, name: str) -> SessionInfo:
        """A session's definition, size, memory and counters."""
        reply = self._channel.call("GetSession", _named("GetSessionRequest", name))
        return read_session_info(reply)

    def clear(self, name: str) -> None:
        """Empties a session and keeps its definition."""
        self._channel.call("ClearSession", _named("ClearSessionRequest", name))

    def delete(self, name: str) -> None:
        """Removes a session and frees its memory."""
        self._channel.call("DeleteSession", _named("DeleteSessionRequest", name))

    def rename(self, name: str, new_name: str, *, replace: bool = False) -> None:
        """Gives a session another name in one step.

        With `replace`, a session that has the new name is deleted, and its callers see the old
        session or this one, never a gap.
        """
        _table.rename(self._channel, name, new_name, replace)

    def find_many(self, lookups: Iterable[Lookup]) -> builtins.list[FindResult]:
        """Does several finds in one call: each is `(table, keys)` or `(table, keys, columns)`."""
        return _table.find_many(self._channel, lookups)

    def voxelize(
        self,
        points: ArrayLike,
        voxel_size: ArrayLike,
        *,
        range_min: ArrayLike | None = None,
        range_max: ArrayLike | None = None,
        max_points_per_voxel: int | None = None,
        max_voxels: int | None = None,
        convention: str = "open3d",
        row_splits: ArrayLike | None = None,
    ) -> VoxelizeResult:
        """Groups points by the cell that they fall in.

        `points` is [n, k]. As many leading columns as `voxel_size` has entries, or three for a
        single number, are the position. Without a range, every finite point is in range.
        `row_splits` divides the points into batch items, and `max_voxels` applies to each.
        """
        sizes = _voxelize.per_axis("voxel_size", voxel_size, 3)
        settings = message(
            "VoxelizeSettings",
            voxel_size=sizes,
            range_min=_voxelize.per_axis("range_min", range_min, len(sizes)),
            range_max=_voxelize.per_axis("range_max", range_max, len(sizes)),
            max_points_per_voxel=_arguments.limit("max_points_per_voxel", max_points_per_voxel),
            max_voxels=_arguments.limit("max_voxels", max_voxels),
            convention=_arguments.choice("convention", convention, CONVENTIONS),
        )
        request = message("VoxelizeRequest", settings=settings)
        _voxelize.write_points(request.points, points, len(sizes))
        if row_splits is not None:
            write_list(request.row_splits, "row_splits", row_splits, TensorType("int64"))
        return _voxelize.read_result(self._channel.call("Voxelize", request))

    def close(self) -> None:
        """Ends the connection. Sessions stay on the server."""
        self._channel.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<hashery.Client at {self.address}{', closed' if self._channel.closed else ''}>"


def _write_columns(
    spec: Message, columns: Mapping[str, TypeLike] | None, defaults: Mapping[str, Default] | None
) -> None:
    added = {}
    for name, kind in _arguments.by_column("columns", columns).items():
        added[name] = spec.columns.add(name=name)
        write_type(added[name].type, column_field(name), kind)
    for name, default in _arguments.by_column("defaults", defaults).items():
        if name not in added:
            raise wrong_argument("defaults", name, f"a name in columns: {list(added)}")
        field, dtype = f"{column_field(name)}: default", read_type(added[name].type).dtype
        write_default(added[name].default_value, field, default, dtype)


def _named(type_name: str, name: str) -> Message:
    return message(type_name, name=_arguments.text("name", name))
