"""Looks up or updates many tables in as few calls as their servers allow."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from hashery._client import Client
from hashery._embeddings.rules import UpdateRule
from hashery._table import Table
from hashery.torch._bags import Terms, places_by_label

MOST_TABLES_IN_A_CALL = 1024


class Update(NamedTuple):
    table: Table
    column: str
    terms: Terms
    rule: UpdateRule
    gradient_scale: float = 1.0


def pool_all(lookups: Sequence[tuple[Any, ...]]) -> list[torch.Tensor]:
    """Takes what `Client.pool_many` does, for tables on any servers."""
    values: list[Any] = [None] * len(lookups)
    for places in _calls([lookup[0]._servers.address for lookup in lookups]):
        client = Client(lookups[places[0]][0]._servers)
        results = client.pool_many([lookups[place] for place in places])
        for place, result in zip(places, results, strict=True):
            values[place] = result.values
    return values


def update_all(updates: Sequence[Update]) -> None:
    """A call takes each table once, so a table's second update goes in a second call."""
    entries: list[Any] = []
    calls: list[Hashable] = []
    counts: dict[Hashable, int] = {}
    for table, column, (bags, gradients), rule, gradient_scale in updates:
        options = bags.options(column)
        options["row_splits"], options["gradient_scale"] = bags.row_splits, gradient_scale
        entries.append((table, bags.keys, gradients, rule, options))
        place = table._servers.address, table.name
        counts[place] = counts.get(place, 0) + 1
        calls.append((place[0], counts[place]))
    for places in _calls(calls):
        Client(entries[places[0]][0]._servers).update_many([entries[place] for place in places])


def _calls(labels: Sequence[Hashable]) -> Iterator[Sequence[int]]:
    """The places of the entries of each call. Entries with equal labels can share one."""
    for places in places_by_label(labels).values():
        for start in range(0, len(places), MOST_TABLES_IN_A_CALL):
            yield places[start : start + MOST_TABLES_IN_A_CALL]
