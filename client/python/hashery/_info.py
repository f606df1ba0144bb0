"""What a server says about itself and its sessions."""

from dataclasses import dataclass

from hashery._protocol import INDEX_KINDS, Message, word_for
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
    """A session's definition and state. `max_rows` is None if there is no limit."""

    name: str
    kind: str
    key: TensorType
    columns: dict[str, TensorType]
    index: str
    max_rows: int | None
    size: int
    capacity: int
    memory_bytes: int
    counters: Counters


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
        index=word_for(INDEX_KINDS, table.index),
        max_rows=table.max_rows or None,
        size=message.size,
        capacity=message.capacity,
        memory_bytes=message.memory_bytes,
        counters=_read_counters(message.counters),
    )


def _read_counters(message: Message) -> Counters:
    return Counters(requests=message.requests, launches=message.launches, elements=message.elements)
