"""What a server says about itself and its sessions."""

from dataclasses import dataclass, field
from typing import Any

from hashery._calls.reply import Reply
from hashery._defaults import Default, read_default
from hashery._features import Rule, read_features
from hashery._protocol import (
    DURABILITIES,
    EVICTION_ORDERS,
    FULL_RULES,
    INDEX_KINDS,
    Message,
    word_for,
)
from hashery._tensors.tensor import STRING, TensorType, read_type


@dataclass(frozen=True, kw_only=True)
class Counters:
    """Work done. `requests / launches` is how many requests were merged into a launch.

    `dropped` counts the requests that were cancelled, or had run out of time, before their launch.
    """

    requests: int
    launches: int
    elements: int
    log_syncs: int
    snapshots: int
    dropped: int


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What all callers hold of a server at the moment, or its limit on each."""

    queued_bytes: int
    streams: int
    sockets: int
    buffers: int
    buffer_bytes: int
    kept_result_bytes: int = 0
    calls: int = 0
    connections: int = 0
    descriptors: int = 0


@dataclass(frozen=True, kw_only=True)
class Follower:
    """A follower, as its primary sees it."""

    address: str
    is_standby: bool
    lag_seconds: float


@dataclass(frozen=True, kw_only=True)
class Replication:
    """A server's part in a group of one primary and its followers.

    A lone server is the primary of term 1, and each promotion raises the term. `primary`,
    `is_standby`, `is_connected` and `lag_seconds` describe a follower, and `followers` a primary.
    """

    is_follower: bool = False
    term: int = 1
    group_id: int = 0
    primary: str | None = None
    standby: str | None = None
    is_standby: bool = False
    is_connected: bool = False
    lag_seconds: float = 0.0
    is_ready: bool = True
    problem: str | None = None
    followers: tuple[Follower, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """A server's identity, limits and totals.

    `warning` says what its operator should know, such as why a GPU that is there is not used.
    `uses_mps` says whether it shares its GPU through CUDA MPS.
    For a list of shards it has their sums, and `shards` has each server's own by its address.
    `max_message_bytes` is then the lowest, `sessions` the highest, and a text lists each value.
    """

    version: str
    device: str
    device_description: str
    memory_bytes: int
    memory_limit_bytes: int
    host_memory_bytes: int = 0
    host_memory_limit_bytes: int = 0
    session_memory_limit_bytes: int | None
    max_message_bytes: int
    sessions: int
    counters: Counters
    usage: Usage
    # The default is for pickles of 0.1.0, which lack the field.
    limits: Usage = Usage(queued_bytes=0, streams=0, sockets=0, buffers=0, buffer_bytes=0)
    warning: str | None = None
    replication: Replication = Replication()
    uses_mps: bool = False
    shards: dict[str, "ServerInfo"] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class Shard:
    """A table's place among the shards of a larger one, which all have one `table_id`.

    `members` is a digest of the servers that the table was created on.
    """

    index: int
    count: int
    table_id: int
    members: int = 0

    def __str__(self) -> str:
        return f"shard {self.index} of {self.count}"


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    """A session's definition and state.

    `kind` is "table", "grid", "occupancy", or "unknown" if the definition is unreadable or newer.
    A field that the kind does not have is None or empty, and so is a limit that is not set.
    `id` stays through restarts and renames, and `version` rises with each write. `problem` says
    what needs an operator, and `out_of_service` whether that keeps the session from answering.
    `warning` says what its user should know. `lag_seconds` is how far a follower is behind.
    `state_columns` are those in which optimizers keep their state, and `steps` counts the updates
    of each column that has had any. `host_columns` hold `host_memory_bytes`, beside `memory_bytes`.
    `frozen` says that the table, or one of its shards, refuses writes until `Table.thaw`.
    `is_copy` says that `hashery.publish` made the table, and `source_version` which version of its
    source it equals, unless something else has written to it since.

    Through a list of shards it has their sums, and `shards` has each one's own by its address.
    `shard` is set only in those, and in what one server says of a shard that it holds.
    """

    name: str
    kind: str
    id: int = 0
    version: int = 0
    problem: str | None
    out_of_service: bool = False
    warning: str | None = None
    lag_seconds: float | None = None
    durability: str | None = None
    index: str | None = None
    memory_limit_bytes: int | None = None
    track_changes: bool = False

    key: TensorType | None = None
    columns: dict[str, TensorType] = field(default_factory=dict)
    defaults: dict[str, Default] = field(default_factory=dict)
    state_columns: dict[str, TensorType] = field(default_factory=dict)
    steps: dict[str, int] = field(default_factory=dict)
    host_columns: tuple[str, ...] = ()
    max_rows: int | None = None
    reuse_rows: bool | None = None
    when_full: str | None = None
    evict_by: str | None = None
    admit_after: int | None = None
    max_candidates: int | None = None
    ttl: float | None = None
    shard: Shard | None = None
    shards: dict[str, "SessionInfo"] = field(default_factory=dict)
    frozen: bool = False
    is_copy: bool = False
    source_version: str | None = None

    voxel_size: tuple[float, ...] | None = None
    origin: tuple[float, ...] | None = None
    features: dict[str, Rule] = field(default_factory=dict)
    covariance: bool = False
    max_voxels: int | None = None
    hit: float | None = None
    miss: float | None = None
    clamp: tuple[float, ...] | None = None

    size: int
    capacity: int
    end_row: int
    memory_bytes: int
    host_memory_bytes: int = 0
    disk_bytes: int
    evicted: int
    expired: int
    counters: Counters

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of 0.1.0 lack these fields.
        vars(self).update({"state_columns": {}, "steps": {}} | state)


@dataclass(frozen=True, kw_only=True)
class TableStats:
    """The state of a table, or of the table behind a grid, at one moment.

    `probe_lengths[k]` counts the keys that are found with k + 1 bucket reads. Only `stats`
    fills it. `candidates` counts the keys that await `admit_after`.
    """

    index: str
    size: int
    capacity: int
    end_row: int
    load: float
    index_bytes: int
    row_bytes: int
    host_bytes: int = 0
    evicted: int
    expired: int
    probe_lengths: tuple[int, ...]
    candidates: int = 0


def read_session(reply: Reply) -> SessionInfo:
    message = reply.message
    if (kind := message.WhichOneof("kind")) is None:
        return reply.result(SessionInfo, message, kind="unknown")
    spec = getattr(message, kind)
    read_own = {"grid": _read_grid_spec, "occupancy": _read_occupancy_spec}.get(kind)
    return reply.result(
        SessionInfo,
        message,
        kind=kind,
        durability=word_for(DURABILITIES, spec.durability),
        index=word_for(INDEX_KINDS, spec.index),
        memory_limit_bytes=spec.memory_limit_bytes or None,
        track_changes=spec.track_changes,
        **(read_own(spec) if read_own else _read_table_spec(reply, spec)),
    )


def read_stats(reply: Reply) -> TableStats:
    return reply.result(TableStats, reply.message, index=word_for(INDEX_KINDS, reply.message.index))


def _read_table_spec(reply: Reply, spec: Message) -> dict[str, Any]:
    plain = [column for column in spec.columns if not column.is_state]
    return {
        "key": STRING if spec.string_keys else read_type(spec.key),
        "columns": {column.name: read_type(column.type) for column in plain},
        "defaults": {column.name: read_default(column.default_value) for column in plain},
        "state_columns": {x.name: read_type(x.type) for x in spec.columns if x.is_state},
        "steps": {column.name: column.steps for column in spec.columns if column.steps},
        "host_columns": tuple(column.name for column in spec.columns if column.on_host),
        "max_rows": spec.max_rows or None,
        "reuse_rows": spec.reuse_rows or not spec.HasField("reuse_rows"),
        "when_full": word_for(FULL_RULES, spec.when_full) if spec.when_full else "refuse",
        "evict_by": word_for(EVICTION_ORDERS, spec.evict_by) if spec.evict_by else "recency",
        "admit_after": spec.admit_after or 1,
        "max_candidates": spec.max_candidates or None,
        "ttl": spec.ttl_seconds or None,
        "shard": reply.result(Shard, spec.shard) if spec.shard.count > 1 else None,
    }


def _read_occupancy_spec(spec: Message) -> dict[str, Any]:
    return {
        "voxel_size": (spec.voxel_size,) * 3,
        "hit": spec.hit,
        "miss": spec.miss,
        "clamp": tuple(spec.clamp),
    }


def _read_grid_spec(spec: Message) -> dict[str, Any]:
    return {
        "voxel_size": tuple(spec.voxel_size),
        "origin": tuple(spec.origin),
        "features": read_features(spec),
        "covariance": spec.covariance,
        "max_voxels": spec.max_voxels or None,
    }
