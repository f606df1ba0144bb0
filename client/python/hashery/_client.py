"""A connection to a server, or to a list of shards."""

# The defaults from `usual` are immutable.
# ruff: noqa: B008

from __future__ import annotations

import builtins
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, cast

from hashery import _arguments, _backup
from hashery._calls.receipts import Seen, Shown
from hashery._calls.reply import Reply, read_as, read_nothing
from hashery._calls.request import Request
from hashery._calls.session_requests import in_service, named, rename_request
from hashery._defaults import Default
from hashery._definitions import create_request, usual, without_training
from hashery._embeddings import entries
from hashery._embeddings.calls import run_entries
from hashery._errors import wrong_argument
from hashery._features import Rule
from hashery._grid import Grid
from hashery._handle import Handle, pipelined
from hashery._info import ServerInfo, SessionInfo, read_session
from hashery._many_tables import Lookup, embedding_entries, find_many_request
from hashery._occupancy import Occupancy
from hashery._pipeline import Pipeline
from hashery._protocol import CONVENTIONS, Message, message
from hashery._results import FindResult, PoolResult, UpdateResult, VoxelizeResult
from hashery._session import Session, last_seen, open_session, snapshot
from hashery._shards.servers import Shards, one_server
from hashery._table import Table
from hashery._tensors.points import Points
from hashery._tensors.tensor import TensorLike, TypeLike
from hashery._voxelize import voxelize_request

_NO_GRIDS = "occupancy maps and grids are not sharded: connect to one server for them"


class Client(Handle):
    """A connection from `hashery.connect`.

    Threads may share it and its handles. Other processes get them by a pickle or a fork.
    """

    @property
    def address(self) -> str:
        """The server's address, or those of the shards with commas between them."""
        return self._servers.address

    @property
    def shards(self) -> builtins.list[Client]:
        """A client of each of its servers alone, in order. They share this one's connections."""
        servers = self._servers
        return list(map(Client, servers.each_alone())) if isinstance(servers, Shards) else [self]

    @property
    def transport(self) -> str:
        """What its calls take: "in_process", "same_host" or "grpc", or "mixed" if shards differ."""
        return self._servers.transport()

    @pipelined
    def info(self) -> ServerInfo:
        """The server's version, device, limits, counters and usage."""
        return self._run(Request("GetServerInfo", read_as(ServerInfo)))

    def promote(self, *, force: bool = False) -> ServerInfo:
        """Makes this client's server, a follower, the primary.

        Unless it is the standby, it first takes over from the standby. `force` does without that,
        and may lose acknowledged writes.
        """
        request = Request("Promote", read_as(ServerInfo))
        request.message.force = _arguments.flag("force", force)
        return self._run(request)

    def set_standby(self, address: str, *, force: bool = False) -> ServerInfo:
        """Makes the follower at this address the standby of this client's server, a primary.

        `force` goes on without an answer from the present standby, which must then not be promoted.
        """
        request = Request("SetStandby", read_as(ServerInfo))
        request.message.address = address
        request.message.force = _arguments.flag("force", force)
        return self._run(request)

    def pipeline(self, *, stop_on_error: bool = False) -> Pipeline:
        """A way to make many calls in order, without waiting for each.

        With `stop_on_error`, the calls after one that failed are not run.
        """
        self._servers.require_open()
        return Pipeline(self._servers, _arguments.flag("stop_on_error", stop_on_error))

    def create_table(
        self,
        name: str,
        *,
        key: TypeLike = usual("int64"),
        columns: Mapping[str, TypeLike] | None = usual(None),
        defaults: Mapping[str, Default] | None = usual(None),
        host_columns: str | Iterable[str] | None = usual(None),
        index: str = usual("linear"),
        capacity: int | None = usual(None),
        max_rows: int | None = usual(None),
        when_full: str = usual("refuse"),
        evict_by: str = usual("recency"),
        admit_after: int = usual(1),
        max_candidates: int | None = usual(None),
        ttl: float | timedelta | None = usual(None),
        reuse_rows: bool = usual(True),
        memory_limit: int | str | None = usual(None),
        durability: str = usual("sync"),
        track_changes: bool = usual(False),
        like: Table | None = None,
        exist_ok: bool = False,
    ) -> Table:
        """Makes an empty table.

        A type is a dtype, such as `"int64"`, or a dtype and a shape, such as `("float32", 64)`.
        With `key="string"`, keys are strings, of which the table keeps 128-bit hashes.
        A column's default is zero, unless `defaults` gives it a number, a `Uniform` or a `Normal`.
        `host_columns` live in the host's memory in place of the device's, and so does their
        optimizers' state.
        `capacity` rows are allocated at first; the table grows by itself, up to `max_rows`, where
        `when_full` is "refuse" or "evict". A key is erased `ttl` seconds after its last insert.
        `evict_by` is "recency", or "frequency", which counts how often inserts have named a key.
        A key gets a row once inserts have named it `admit_after` times, and until then is one of at
        most `max_candidates` keys that have only a count.
        `memory_limit` is the most memory that it may grow to: bytes, or such as "2GiB".
        `durability` is "replicated", "sync", "async", "snapshot" or "none": what an acknowledged
        write survives.
        `track_changes` allows `Table.changes` and `hashery.publish`, for 8 bytes a row.

        With `like`, the options that are left out are that table's. With `exist_ok`, a table of
        that name is opened, if it agrees in its key, its columns and each option that is given,
        `capacity` and `host_columns` aside.

        On a list of shards, `capacity` and the limits are split evenly among them.
        """
        request = create_request(
            "table",
            name,
            exist_ok,
            without_training(_model(like, Table)),
            key=key,
            columns=columns,
            defaults=defaults,
            host_columns=host_columns,
            index=index,
            capacity=capacity,
            memory_limit=memory_limit,
            durability=durability,
            max_rows=max_rows,
            when_full=when_full,
            evict_by=evict_by,
            admit_after=admit_after,
            max_candidates=max_candidates,
            ttl=ttl,
            reuse_rows=reuse_rows,
            track_changes=track_changes,
        )
        return Table(self._servers, *self._create("table", request))

    def table(self, name: str) -> Table:
        """Opens an existing table."""
        seen = self._servers.new_seen()
        return Table(self._servers, open_session("table", self._servers, name, seen), seen)

    def create_grid(
        self,
        name: str,
        voxel_size: TensorLike | None = usual(None),
        *,
        origin: TensorLike = usual(0),
        features: Mapping[str, Rule] | None = usual(None),
        covariance: bool = usual(False),
        index: str = usual("linear"),
        capacity: int | None = usual(None),
        max_voxels: int | None = usual(None),
        memory_limit: int | str | None = usual(None),
        durability: str = usual("sync"),
        track_changes: bool = usual(False),
        like: Grid | None = None,
        exist_ok: bool = False,
    ) -> Grid:
        """Makes an empty grid, whose cells are `floor((position - origin) / voxel_size)`.

        `features` names the points' columns after x, y and z, in order, and gives each a rule:
        "mean", "min", "max", "latest" or a `Vote`. With `covariance`, each voxel keeps that of its
        points, and gives a normal. `track_changes` allows `Grid.changes`.

        With `like`, the options that are left out are that grid's. With `exist_ok`, a grid of that
        name is opened, if it agrees in its voxel size, its origin, its features, `covariance` and
        each option that is given, `capacity` aside.
        """
        channel = one_server(self._servers, _NO_GRIDS)
        request = create_request(
            "grid",
            name,
            exist_ok,
            _model(like, Grid),
            voxel_size=voxel_size,
            origin=origin,
            features=features,
            covariance=covariance,
            index=index,
            capacity=capacity,
            memory_limit=memory_limit,
            durability=durability,
            max_voxels=max_voxels,
            track_changes=track_changes,
        )
        return Grid(channel, *self._create("grid", request))

    def grid(self, name: str) -> Grid:
        """Opens an existing grid."""
        channel = one_server(self._servers, _NO_GRIDS)
        seen = channel.new_seen()
        return Grid(channel, open_session("grid", channel, name, seen), seen)

    def create_occupancy(
        self,
        name: str,
        voxel_size: float | None = usual(None),
        *,
        hit: float = usual(0.7),
        miss: float = usual(0.4),
        clamp: tuple[float, float] = usual((0.1192, 0.971)),
        index: str = usual("linear"),
        memory_limit: int | str | None = usual(None),
        durability: str = usual("sync"),
        track_changes: bool = usual(False),
        like: Occupancy | None = None,
        exist_ok: bool = False,
    ) -> Occupancy:
        """Makes an occupancy map, in which all space is unknown. The defaults are OctoMap's.

        `hit` and `miss` are the probabilities that a cell is occupied if a ray ends in it, and if a
        ray crosses it. `clamp` bounds a cell's probability, so that it can change its state again.
        `like` and `exist_ok` are as in `create_grid`.
        """
        channel = one_server(self._servers, _NO_GRIDS)
        request = create_request(
            "occupancy",
            name,
            exist_ok,
            _model(like, Occupancy),
            voxel_size=voxel_size,
            hit=hit,
            miss=miss,
            clamp=clamp,
            index=index,
            memory_limit=memory_limit,
            durability=durability,
            track_changes=track_changes,
        )
        return Occupancy(channel, *self._create("occupancy", request))

    def occupancy(self, name: str) -> Occupancy:
        """Opens an existing occupancy map."""
        channel = one_server(self._servers, _NO_GRIDS)
        seen = channel.new_seen()
        return Occupancy(channel, open_session("occupancy", channel, name, seen), seen)

    @pipelined
    def list(self) -> builtins.list[SessionInfo]:
        """Describes every session, sorted by name."""
        return self._run(Request("ListSessions", _read_sessions))

    @pipelined
    def describe(self, name: str) -> SessionInfo:
        """A session's definition, size, memory and counters."""
        return self._run(named("GetSession", name, read_session))

    @pipelined
    def clear(self, name: str) -> None:
        """Empties a session and keeps its definition."""
        return self._run(named("ClearSession", name, read_nothing))

    @pipelined
    def delete(self, name: str) -> None:
        """Removes a session and its files."""
        return self._run(named("DeleteSession", name, read_nothing))

    @pipelined
    def rename(self, name: str, new_name: str, *, replace: bool = False) -> None:
        """Gives a session another name in one step.

        With `replace`, a session that has the new name is deleted, and its callers see the old
        session or this one, never a gap.
        """
        seen = last_seen(self._servers, name)
        return self._run(rename_request(name, new_name, replace).through(seen))

    def snapshot(self, name: str) -> SessionInfo:
        """Saves a session in the server's data directory now, and cuts its log."""
        return snapshot(self._servers, name, last_seen(self._servers, name))

    def backup(self, name: str, path: str | os.PathLike[str]) -> int:
        """Writes a session, as of one moment, to a file on this machine, and returns its size.

        Other calls go on meanwhile. `path` changes only once the whole backup is on disk.
        """
        return _backup.backup(self._servers, name, path, last_seen(self._servers, name))

    def restore(
        self, name: str, path: str | os.PathLike[str], *, replace: bool = False
    ) -> SessionInfo:
        """Makes a session of any name from a backup, with the same definition and rows.

        With `replace`, it takes the place of a session that has the name, in one step.
        """
        return _backup.restore(self._servers, name, path, replace)

    @pipelined
    def find_many(self, lookups: Iterable[Lookup]) -> builtins.list[FindResult]:
        """Does several finds in one call: each is `(table, keys)` or `(table, keys, columns)`."""
        return self._run(find_many_request(self._servers, lookups))

    @pipelined
    def pool_many(self, lookups: Iterable[Sequence[Any]]) -> builtins.list[PoolResult]:
        """Does `Table.pool` for several tables in one call, in which they share launches.

        Each lookup is `(table, keys)` or `(table, keys, row_splits)`, and may end with a dict of
        that method's other arguments, such as `{"mode": "mean"}`.
        """
        made = embedding_entries(self._servers, "lookups", lookups, entries.lookup)
        return cast("list[PoolResult]", run_entries(self, "PoolMany", made))

    @pipelined
    def update_many(self, updates: Iterable[Sequence[Any]]) -> builtins.list[UpdateResult]:
        """Does `Table.update` for different tables in one call. If any is refused, none applies.

        Each update is `(table, keys, gradients, rule)`, and may end with a dict of that method's
        other arguments, such as `{"row_splits": splits}`.
        """
        made = embedding_entries(self._servers, "updates", updates, entries.update)
        return cast("list[UpdateResult]", run_entries(self, "UpdateMany", made))

    @pipelined
    def voxelize(
        self,
        points: Points,
        voxel_size: TensorLike,
        *,
        features: str | Iterable[str] | None = None,
        range_min: TensorLike | None = None,
        range_max: TensorLike | None = None,
        max_points_per_voxel: int | None = None,
        max_voxels: int | None = None,
        convention: str = "open3d",
        row_splits: TensorLike | None = None,
        ragged: bool = True,
        dense: bool = False,
        means: bool = False,
        point_voxels: bool = False,
        batch_index: bool = False,
    ) -> VoxelizeResult:
        """Groups points by the cell that they fall in.

        `points` is [n, k] or [H, W, k]. As many leading columns as `voxel_size` has entries, or
        three for a single number, are the position. Of points with named fields, the columns are x,
        y, z and then `features`, by default all others. Without a range, every finite point counts.
        `row_splits` divides the points into batch items, and `max_voxels` applies to each.
        `convention` is "open3d", or "mmcv", which is also spconv's.

        `ragged` asks for `point_indices` and `point_row_splits`, `dense` for `voxels` and `counts`,
        `means` for `means` and `counts`, and `point_voxels` for each point's voxel. `batch_index`
        puts each voxel's batch item in front of its cell.
        """
        sizes = _arguments.per_axis("voxel_size", voxel_size, 3)
        settings = message(
            "VoxelizeSettings",
            voxel_size=sizes,
            range_min=_arguments.per_axis("range_min", range_min, len(sizes)),
            range_max=_arguments.per_axis("range_max", range_max, len(sizes)),
            max_points_per_voxel=_arguments.limit("max_points_per_voxel", max_points_per_voxel),
            max_voxels=_arguments.limit("max_voxels", max_voxels),
            convention=_arguments.choice("convention", convention, CONVENTIONS),
            ragged=_arguments.flag("ragged", ragged),
            dense=_arguments.flag("dense", dense),
            means=_arguments.flag("means", means),
            point_voxels=_arguments.flag("point_voxels", point_voxels),
            batch_index=_arguments.flag("batch_index", batch_index),
        )
        return self._run(voxelize_request(points, features, row_splits, settings))

    def close(self) -> None:
        """Ends the connection. Sessions stay on the server."""
        self._servers.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        transport = self._servers.transport_in_use
        state = f"over {transport}" if transport else "not yet connected"
        return (
            f"<hashery.Client at {self.address}, {'closed' if self._servers.is_closed else state}>"
        )

    def _create(self, kind: str, request: Request[SessionInfo]) -> tuple[SessionInfo, Seen]:
        servers = self._servers
        request.seen = seen = servers.new_seen()
        if isinstance(servers, Shards):
            return self._run(request), seen

        def read(reply: Reply) -> SessionInfo:
            # A create shows no receipts, but its reply has the handle's first.
            seen.receipts[0].accept(Shown(), reply.message)
            return read_session(reply)

        request.read = read
        return in_service(kind, servers, self._run(request)), seen


def _model(like: Session | None, kind: type[Session]) -> Message | None:
    if like is not None and not isinstance(like, kind):
        raise wrong_argument("like", like, f"a hashery.{kind.__name__}")
    return None if like is None else like._definition()


def _read_sessions(reply: Reply) -> list[SessionInfo]:
    return [read_session(reply.part(session, reply.kind)) for session in reply.message.sessions]
