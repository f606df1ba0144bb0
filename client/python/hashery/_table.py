"""A handle on one table."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TypeAlias
from uuid import UUID

from numpy.typing import ArrayLike

from hashery import _arguments
from hashery._channel import Channel
from hashery._convert import Array
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._protocol import CONFLICT_RULES, MISSING_RULES, Message, message
from hashery._results import EraseResult, FindResult, InsertResult, RowBatch
from hashery._session import Session
from hashery._tensor import TensorType, column_field, read_tensor, write_list

Values: TypeAlias = ArrayLike | Sequence[bytes | bytearray | UUID]
ColumnNames: TypeAlias = str | Iterable[str] | None
Lookup: TypeAlias = tuple["Table", Values] | tuple["Table", Values, ColumnNames]

_ROW = TensorType("int64")


class Table(Session):
    """A named table on a server, from `Client.create_table` or `Client.table`.

    Each call happens wholly or not at all, as if its keys were taken one at a time, in order.
    """

    @property
    def key(self) -> TensorType:
        """The type of one key."""
        assert self._info.key is not None
        return self._info.key

    @property
    def columns(self) -> dict[str, TensorType]:
        """The type of one row's value in each column."""
        return dict(self._info.columns)

    def insert(
        self,
        keys: Values,
        columns: Mapping[str, Values] | None = None,
        *,
        on_conflict: str = "keep",
        on_missing: str = "insert",
        return_columns: ColumnNames = None,
        return_evicted: bool = False,
    ) -> InsertResult:
        """Adds the keys that are absent. A new row holds the default in the columns not given.

        For a key that is present, or came earlier in `keys`, `on_conflict="keep"` leaves its
        values, `"replace"` overwrites the columns given, and `"add"`, `"min"` and `"max"` combine
        them with what is stored. `on_missing="skip"` leaves absent keys out. `return_columns`
        names columns to read back after the whole call, which makes it a find-or-insert.
        """
        request = self._request("InsertRequest", keys)
        self._write_columns(request, columns)
        request.on_conflict = _arguments.choice("on_conflict", on_conflict, CONFLICT_RULES)
        request.on_missing = _arguments.choice("on_missing", on_missing, MISSING_RULES)
        _select(request, "return_columns", return_columns)
        request.return_evicted = _arguments.flag("return_evicted", return_evicted)
        reply = self._channel.call("Insert", request)
        return InsertResult(
            rows=read_tensor(reply.rows),
            inserted=read_tensor(reply.inserted),
            columns=_read_columns(reply),
            evicted=_read_row_batch(reply.evicted) if return_evicted else None,
        )

    def find(self, keys: Values, *, columns: ColumnNames = None) -> FindResult:
        """Looks up keys. `columns` names those to return: all if left out, none if `[]`."""
        return _read_found(self._channel.call("Find", self._find_request(keys, columns)))

    def erase(self, keys: Values) -> EraseResult:
        """Removes keys. Later inserts take their rows, unless the table has `reuse_rows=False`."""
        reply = self._channel.call("Erase", self._request("EraseRequest", keys))
        return EraseResult(erased=read_tensor(reply.erased))

    def read_rows(self, rows: ArrayLike, *, columns: ColumnNames = None) -> RowBatch:
        """The keys and values at the given row numbers."""
        request = message("ReadRowsRequest", name=self.name)
        write_list(request.rows, "rows", rows, _ROW)
        _select(request, "columns", columns)
        return _read_row_batch(self._channel.call("ReadRows", request))

    def scan(
        self, *, columns: ColumnNames = None, page_rows: int | None = None
    ) -> Generator[RowBatch, None, None]:
        """Yields the table in row order, in pages of at most `page_rows`, or of about 2 MiB.

        Other calls go on meanwhile. A key that is present from start to end comes exactly once.
        The scan starts when the first page is asked for, and ends when it is closed or dropped.
        """
        request = message("ScanRequest", name=self.name)
        request.page_rows = _arguments.limit("page_rows", page_rows) or 0
        _select(request, "columns", columns)
        return self._pages(request)

    def import_rows(
        self,
        rows: ArrayLike,
        keys: Values,
        columns: Mapping[str, Values] | None = None,
        *,
        end_row: int = 0,
    ) -> None:
        """Adds new keys at the given rows, which must rise and start at or after the table's end.

        Rows that are passed over count as erased, as do those from the last one up to `end_row`.
        """
        request = message("ImportRowsRequest", name=self.name)
        request.end_row = _arguments.integer("end_row", end_row)
        write_list(request.batch.rows, "rows", rows, _ROW)
        write_list(request.batch.keys, "keys", keys, self.key)
        self._write_columns(request.batch, columns)
        self._channel.call("ImportRows", request)

    def __repr__(self) -> str:
        columns = ", ".join(f"{name} {kind}" for name, kind in self._info.columns.items())
        schema = f"key {self.key}, " + (f"columns {columns}" if columns else "no columns")
        return f"<hashery.Table {self.name!r} at {self._channel.address}: {schema}>"

    def _request(self, type_name: str, keys: Values) -> Message:
        request = message(type_name, name=self.name)
        write_list(request.keys, "keys", keys, self.key)
        return request

    def _find_request(self, keys: Values, columns: ColumnNames = None) -> Message:
        request = self._request("FindRequest", keys)
        _select(request, "columns", columns)
        return request

    def _pages(self, request: Message) -> Generator[RowBatch, None, None]:
        with closing(self._channel.stream("Scan", request)) as replies:
            for reply in replies:
                yield _read_row_batch(reply)

    def _write_columns(self, request: Message, columns: Mapping[str, Values] | None) -> None:
        for name, values in _arguments.by_name("columns", columns).items():
            column = request.columns.add(name=name)
            write_list(column.values, column_field(name), values, self._column_type(name))

    def _column_type(self, name: str) -> TensorType:
        if name not in self._info.columns:
            known = ", ".join(self._info.columns) or "no columns"
            raise InvalidArgumentError(f"unknown {column_field(name)}: the table has {known}")
        return self._info.columns[name]


def find_many(channel: Channel, lookups: Iterable[Lookup]) -> list[FindResult]:
    expected = "a list of (table, keys) or (table, keys, columns), where table is a hashery.Table"
    if not isinstance(lookups, Iterable):
        raise wrong_argument("lookups", lookups, expected)
    request = message("FindManyRequest")
    for lookup in lookups:
        is_tuple = isinstance(lookup, tuple | list) and len(lookup) in (2, 3)
        if not (is_tuple and isinstance(lookup[0], Table)):
            raise wrong_argument("lookups", lookup, expected)
        table = lookup[0]
        # Only the name is sent, and this server may have another table of that name.
        if table._channel.address != channel.address:
            raise wrong_argument("lookups", table, f"a table at {channel.address}")
        request.finds.append(table._find_request(*lookup[1:]))
    return [_read_found(reply) for reply in channel.call("FindMany", request).finds]


def _select(request: Message, field: str, columns: ColumnNames) -> None:
    if columns is None:
        return
    names = [columns] if isinstance(columns, str) else columns
    if not isinstance(names, Iterable):
        raise wrong_argument(field, columns, "a list of column names")
    selection = getattr(request, field)
    selection.SetInParent()
    selection.names.extend([_arguments.text("column name", name) for name in names])


def _read_columns(reply: Message) -> dict[str, Array]:
    return {column.name: read_tensor(column.values) for column in reply.columns}


def _read_found(reply: Message) -> FindResult:
    rows = read_tensor(reply.rows)
    return FindResult(rows=rows, found=rows >= 0, columns=_read_columns(reply))


def _read_row_batch(reply: Message) -> RowBatch:
    rows, keys = read_tensor(reply.rows), read_tensor(reply.keys)
    return RowBatch(rows=rows, keys=keys, found=rows >= 0, columns=_read_columns(reply))
