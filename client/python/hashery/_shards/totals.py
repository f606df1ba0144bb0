"""Adds up what the shards say about themselves, by each field's declared FieldTraits.Total."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from hashery._calls.reply import Result
from hashery._info import SessionInfo
from hashery._protocol import FieldTraits, declared_totals, message_class
from hashery._shards.servers import Shards


def total(shards: Shards, results: Mapping[int, Result], descriptor: Any) -> Result:
    """Adds up the shards' results, which were read from messages of the type `descriptor`."""
    first: Any = next(iter(results.values()))
    whole: Result = first and dataclasses.replace(first, **_totals(shards, results, descriptor))
    return whole


def total_session(
    shards: Shards, infos: Mapping[int, SessionInfo], problem: str | None, out_of_service: bool
) -> SessionInfo:
    """`infos` has the shards that hold the name."""
    # The definition is taken from the first shard that can read its own.
    model = min(infos.values(), key=lambda info: info.kind == "unknown")
    fields = _totals(shards, infos, message_class("TableSpec").DESCRIPTOR)
    fields |= _totals(shards, infos, message_class("Session").DESCRIPTOR)
    fields |= {"problem": problem, "out_of_service": out_of_service}
    return dataclasses.replace(
        model, id=model.shard.table_id if model.shard else model.id, **fields
    )


def _totals(shards: Shards, results: Mapping[int, Any], descriptor: Any) -> dict[str, Any]:
    """The fields whose value for the whole table may differ from that for one shard."""
    fields: dict[str, Any] = {}
    declared = declared_totals(descriptor)
    for name in vars(next(iter(results.values()))):
        values = {shard: getattr(result, name) for shard, result in results.items()}
        if name == "shards":
            fields[name] = {shards.channels[at].address: results[at] for at in sorted(results)}
        elif name == "shard":
            fields[name] = None
        elif name == "index":  # An enum in the protocol, but a word here.
            fields[name] = _total_by(FieldTraits.DISTINCT, values, results, shards.count)
        elif name in declared:
            fields[name] = _total_by(declared[name], values, results, shards.count)
        elif name in descriptor.fields_by_name and all(
            map(dataclasses.is_dataclass, values.values())
        ):
            fields[name] = total(shards, values, descriptor.fields_by_name[name].message_type)
    return fields


def _total_by(rule: int, values: dict[int, Any], results: Mapping[int, Any], shards: int) -> Any:
    each = list(values.values())
    match rule:
        case FieldTraits.SUM if isinstance(each[0], tuple):
            return tuple(map(sum, itertools.zip_longest(*each, fillvalue=0)))
        case FieldTraits.SUM | FieldTraits.SUM_OF_LIMITS:
            return None if None in each else sum(each)
        case FieldTraits.LOWEST:
            return min(each)
        case FieldTraits.HIGHEST:
            return max(each)
        case FieldTraits.END_ROW:
            return max(-1, *((end - 1) * shards + shard for shard, end in values.items())) + 1
        case FieldTraits.MEAN_BY_CAPACITY:
            weights = [result.capacity for result in results.values()]
            return sum(x * y for x, y in zip(each, weights, strict=True)) / max(sum(weights), 1)
        case FieldTraits.DISTINCT:
            return ", ".join(dict.fromkeys(filter(None, each))) or each[0]
    raise NotImplementedError(f"the total {FieldTraits.Total.Name(rule)}")
