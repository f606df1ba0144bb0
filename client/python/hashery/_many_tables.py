"""Reads the arguments of a call to many tables, such as `Client.find_many`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from hashery._calls.request import Request, merge
from hashery._embeddings import entries
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._results import FindResult
from hashery._shards.servers import Servers
from hashery._table import ColumnNames, Table, Values

Lookup: TypeAlias = tuple[Table, Values] | tuple[Table, Values, ColumnNames]


def find_many_request(servers: Servers, lookups: Iterable[Lookup]) -> Request[list[FindResult]]:
    expected = "a list of (table, keys) or (table, keys, columns), where table is a hashery.Table"
    if not isinstance(lookups, Iterable):
        raise wrong_argument("lookups", lookups, expected)
    finds = []
    for lookup in lookups:
        is_tuple = isinstance(lookup, tuple | list) and len(lookup) in (2, 3)
        if not (is_tuple and isinstance(lookup[0], Table)):
            raise wrong_argument("lookups", lookup, expected)
        table, keys, columns = lookup[0], lookup[1], lookup[2] if len(lookup) == 3 else None
        _require_at(servers, "lookups", table)
        finds.append(table._find_request(keys, columns))
    return merge("FindMany", finds)


def embedding_entries(
    servers: Servers, field: str, given: Iterable[Sequence[Any]], make: Callable[..., entries.Entry]
) -> list[entries.Entry]:
    """Each of `given` is a table, the arguments of its method, and perhaps a dict of keywords."""
    positional = "keys, row_splits" if make is entries.lookup else "keys, gradients, rule"
    expected = f"a list of (table, {positional}), each of which may end with a dict of options"
    if not isinstance(given, Iterable):
        raise wrong_argument(field, given, expected)
    made = []
    for call in given:
        if not (isinstance(call, (tuple, list)) and call and isinstance(call[0], Table)):
            raise wrong_argument(field, call, expected)
        _require_at(servers, field, call[0])
        try:
            made.append(make(*call[:-1], **call[-1]) if type(call[-1]) is dict else make(*call))
        except TypeError as error:
            raise InvalidArgumentError(f"{field}: {error}; expected {expected}") from None
    return made


def _require_at(servers: Servers, field: str, table: Table) -> None:
    """Only the name is sent, and these servers may have another table of that name."""
    if table._servers.address != servers.address:
        raise wrong_argument(field, table, f"a table at {servers.address}")
