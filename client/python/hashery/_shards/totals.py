"""What the shards say about themselves, added up."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from hashery._info import Counters, ServerInfo, SessionInfo, TableStats, Usage
from hashery._shards.servers import Shards

_Counts = TypeVar("_Counts", Counters, Usage)

_COUNTS_OF_ROWS = ("size", "capacity", "evicted", "expired")


def total_server(shards: Shards, infos: Mapping[int, ServerInfo]) -> ServerInfo:
    each = list(infos.values())
    return ServerInfo(
        version=_distinct(info.version for info in each),
        device=_distinct(info.device for info in each),
        device_description=_distinct(info.device_description for info in each),
        max_message_bytes=min(info.max_message_bytes for info in each),
        sessions=max(info.sessions for info in each),
        counters=_add_up([info.counters for info in each]),
        usage=_add_up([info.usage for info in each]),
        limits=_add_up([info.limits for info in each]),
        warning=_distinct(info.warning for info in each if info.warning) or None,
        shards=_by_address(shards, infos),
        **_sums(each, "memory_bytes", "memory_limit_bytes", "session_memory_limit_bytes"),
    )


def total_session(
    shards: Shards, infos: Mapping[int, SessionInfo], problem: str | None, out_of_service: bool
) -> SessionInfo:
    """`infos` has the shards that hold the name."""
    each = list(infos.values())
    model = next((info for info in each if info.kind != "unknown"), each[0])
    return dataclasses.replace(
        model,
        id=model.shard.table_id if model.shard else model.id,
        problem=problem,
        out_of_service=out_of_service,
        warning=_distinct(info.warning for info in each if info.warning) or None,
        index=_distinct(info.index for info in each if info.index) or None,
        end_row=_end_row(shards, infos),
        counters=_add_up([info.counters for info in each]),
        shard=None,
        shards=_by_address(shards, infos),
        **_sums(each, *_COUNTS_OF_ROWS, "memory_bytes", "disk_bytes", "version"),
        **_sums(each, "max_rows", "memory_limit_bytes"),
    )


def total_stats(shards: Shards, stats: Mapping[int, TableStats]) -> TableStats:
    each = list(stats.values())
    sums = _sums(each, *_COUNTS_OF_ROWS, "index_bytes", "row_bytes")
    probe_lengths = itertools.zip_longest(*(one.probe_lengths for one in each), fillvalue=0)
    return TableStats(
        index=_distinct(one.index for one in each),
        end_row=_end_row(shards, stats),
        load=sum(one.load * one.capacity for one in each) / max(sums["capacity"], 1),
        probe_lengths=tuple(map(sum, probe_lengths)),
        **sums,
    )


def _sums(each: Sequence[object], *fields: str) -> dict[str, Any]:
    """A limit that any shard lacks is none for the whole."""
    values = {field: [getattr(one, field) for one in each] for field in fields}
    return {field: None if None in terms else sum(terms) for field, terms in values.items()}


def _add_up(each: Sequence[_Counts]) -> _Counts:
    return dataclasses.replace(each[0], **_sums(each, *vars(each[0])))


def _distinct(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))


def _end_row(shards: Shards, states: Mapping[int, SessionInfo | TableStats]) -> int:
    last_rows = ((state.end_row - 1) * shards.count + shard for shard, state in states.items())
    return max(-1, *last_rows) + 1


def _by_address(shards: Shards, infos: Mapping[int, Any]) -> dict[str, Any]:
    return {shards.channels[shard].address: infos[shard] for shard in sorted(infos)}
