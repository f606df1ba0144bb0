"""Puts the shards' answers to a call back into the caller's order and tensor library."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hashery._errors import FailedPreconditionError
from hashery._shards.routing import global_rows
from hashery._tensors.convert import Array
from hashery._tensors.kind import Kind


class _Stored(NamedTuple):
    elements: Array
    dtype: str


class _StoredKind(Kind):
    """Leaves results as they are stored, so that each is converted once, when it is whole."""

    def from_host(self, elements: Array, dtype: str) -> _Stored:
        return _Stored(elements, dtype)

    def found(self, rows: Any) -> None:
        return None

    def reshape(self, tensor: Any, leading: tuple[int, ...]) -> Any:
        return tensor


STORED = _StoredKind()


def gather(
    results: Mapping[int, Any], positions: Mapping[int, Array] | None, kind: Kind, shards: int
) -> Any:
    """One result from each shard's, whose kind is STORED. Without `positions`, they go in turn."""
    first = next(iter(results.values()))
    if first is None:
        return None
    fields: dict[str, Any] = {}
    with kind.current():
        for field, value in vars(first).items():
            parts = {shard: getattr(result, field) for shard, result in results.items()}
            if field == "rows":
                for shard, (rows, dtype) in parts.items():
                    parts[shard] = _Stored(global_rows(rows, shard, shards), dtype)
            if field == "columns":
                fields[field] = _gather_columns(parts, positions, kind)
            elif field == "evicted":
                fields[field] = gather(parts, None, kind, shards)
            elif value is not None:
                fields[field] = _gather_list(parts, positions, kind)
        if hasattr(first, "found"):
            fields["found"] = kind.found(fields["rows"])
    return dataclasses.replace(first, **fields)


def _gather_columns(
    parts: Mapping[int, dict[str, _Stored]], positions: Mapping[int, Array] | None, kind: Kind
) -> dict[str, Any]:
    names = next(iter(parts.values())).keys()
    if any(columns.keys() != names for columns in parts.values()):
        raise _of_two_tables()
    return {
        name: _gather_list({shard: part[name] for shard, part in parts.items()}, positions, kind)
        for name in names
    }


def _gather_list(
    parts: Mapping[int, _Stored], positions: Mapping[int, Array] | None, kind: Kind
) -> Any:
    first, dtype = next(iter(parts.values()))
    if any((x.dtype, x.elements.shape[1:]) != (dtype, first.shape[1:]) for x in parts.values()):
        raise _of_two_tables()
    if len(parts) == 1:
        whole = first
    elif positions is None:
        whole = np.concatenate([parts[shard].elements for shard in sorted(parts)])
    else:
        whole = np.empty((sum(map(len, positions.values())), *first.shape[1:]), first.dtype)
        for shard, part in parts.items():
            _as_records(whole)[positions[shard]] = _as_records(part.elements)
    return kind.from_host(whole, dtype)


def _as_records(values: Array) -> Array:
    """A view with one item for each row, which NumPy scatters faster than rows of numbers."""
    if values.ndim == 1 or not values.size:
        return values
    return values.reshape(len(values), -1).view(f"V{values[0].nbytes}")[:, 0]


def _of_two_tables() -> FailedPreconditionError:
    return FailedPreconditionError(
        "the shards answered with different columns, so the table has been replaced on only some "
        "of them; a write was applied all the same"
    )
