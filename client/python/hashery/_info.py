"""What a server says about itself and its sessions."""

from dataclasses import dataclass

from hashery._defaults import Default, read_default
from hashery._protocol import FULL_RULES, INDEX_KINDS, Message, word_for
from hashery._tensor import TensorType, read_type


@dataclass(frozen=True, kw_only=True)
class Counters:
    """Work done. `requests / launches` is how many requests were merged into a launch."""

    requests: int
    launches: int
    elements: int


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """A server's identity, limits and totals."""

    version: str
    device: str
    device_description: str
    memory_bytes: int
    memory_limit_bytes: int
    max_message_bytes: int
    sessions: int
    counters: Counters


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    """A session's definition and state. `max_rows` and `ttl` are None if there is no limit."""

    name: str
    kind: str
    key: TensorType
    columns: dict[str, TensorType]
    defaults: dict[str, Default]
    index: str
    max_rows: int | None
    reuse_rows: bool
    when_full: str
    ttl: float | None
    size: int
    capacity: int
    end_row: int
    memory_bytes: int
    evicted: int
    expired: int
    counters: Counters


@dataclass(frozen=True, kw_only=True)
class TableStats:
    """A table's state at one moment.

    `probe_lengths[k]` counts the keys that are found with k + 1 bucket reads. Only `Table.stats`
    fills it.
    """

    index: str
    size: int
    capacity: int
    end_row: int
    load: float
    index_bytes: int
    row_bytes: int
    evicted: int
    expired: int
    probe_lengths: tuple[int, ...]


def read_server_info(message: Message) -> ServerInfo:
    return ServerInfo(
        version=message.version,
        device=message.device,
        device_description=message.device_description,
        memory_bytes=message.memory_bytes,
        memory_limit_bytes=message.memory_limit_bytes,
        max_message_bytes=message.max_message_bytes,
        sessions=message.sessions,
        counters=_read_counters(message.counters),
    )


def read_session_info(message: Message) -> SessionInfo:
    table = message.table
    return SessionInfo(
        name=message.name,
        kind=message.WhichOneof("kind") or "unknown",
        key=read_type(table.key),
        columns={column.name: read_type(column.type) for column in table.columns},
        defaults={column.name: read_default(column.default_value) for column in table.columns},
        index=word_for(INDEX_KINDS, table.index),
        max_rows=table.max_rows or None,
        reuse_rows=table.reuse_rows or not table.HasField("reuse_rows"),
        when_full=word_for(FULL_RULES, table.when_full) if table.when_full else "refuse",
        ttl=table.ttl_seconds or None,
        size=message.size,
        capacity=message.capacity,
        end_row=message.end_row,
        memory_bytes=message.memory_bytes,
        evicted=message.evicted,
        expired=message.expired,
        counters=_read_counters(message.counters),
    )


def read_table_stats(message: Message) -> TableStats:
    return TableStats(
        index=word_for(INDEX_KINDS, message.index),
        size=message.size,
        capacity=message.capacity,
        end_row=message.end_row,
        load=message.load,
        index_bytes=message.index_bytes,
        row_bytes=message.row_bytes,
        evicted=message.evicted,
        expired=message.expired,
        probe_lengths=tuple(message.probe_lengths),
    )


def _read_counters(message: Message) -> Counters:
    return Counters(requests=message.requests, launches=message.launches, elements=message.elements)
