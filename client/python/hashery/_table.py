"""A handle on one table."""

import dataclasses
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar, cast
from uuid import UUID

from hashery import _arguments
from hashery._calls.receipts import Seen
from hashery._calls.repeated_find import find_repeated
from hashery._calls.reply import Reply, read_as, read_nothing
from hashery._calls.request import Request
from hashery._changes import Delta, read_changes_as, read_delta
from hashery._defaults import Default, write_default
from hashery._embeddings import entries
from hashery._embeddings.calls import run_entries
from hashery._embeddings.rules import UpdateRule
from hashery._errors import Error, InvalidArgumentError, wrong_argument
from hashery._frames.arrow_output import table_reader
from hashery._frames.insert import RowReader, Rows, insert_in_parts, joined
from hashery._frames.sources import holds_frames, is_in_memory
from hashery._handle import pipelined
from hashery._info import SessionInfo, read_session
from hashery._mapped.view import TableView
from hashery._progress import Progress
from hashery._protocol import CONFLICT_RULES, MISSING_RULES, Message
from hashery._results import (
    EraseResult,
    FindResult,
    InsertResult,
    PoolResult,
    RowBatch,
    RowChanges,
    Tensor,
    UpdateResult,
)
from hashery._session import Session, open_session
from hashery._shards.routing import shard_of_keys
from hashery._shards.scatter import checked_lists
from hashery._shards.servers import Servers, Shards
from hashery._tensors.tensor import (
    ROW,
    TensorLike,
    TensorType,
    TypeLike,
    column_field,
    read_type,
    size_of,
    stored_type,
    write_type,
)

Values: TypeAlias = TensorLike | Sequence[bytes | bytearray | UUID]
Frames: TypeAlias = Mapping[str, Values] | Iterable[Any]
ColumnNames: TypeAlias = str | Iterable[str] | None

_ROW_BYTES = size_of(ROW)

_Write = TypeVar("_Write", bound=Callable[..., Any])


def _writes_columns(method: _Write) -> _Write:
    """For a method that converts values to the types that its handle knows, which may be old."""

    @wraps(method)
    def write(self: "Table", *arguments: Any, **options: Any) -> Any:
        known = self._info.columns
        try:
            return method(self, *arguments, **options)
        except InvalidArgumentError as error:
            with suppress(Error):
                if 'column "' in str(error) and self._learn_columns() != known:
                    news = "the table's columns had changed, and this handle has the new ones"
                    error.args = (f"{error}; {news}",)
            raise

    return cast(_Write, write)


class Table(Session):
    """A named table on a server, from `Client.create_table` or `Client.table`.

    Each call happens wholly or not at all, as if its keys were taken one at a time, in order. On
    a list of shards, that holds for each shard's part of the call.
    """

    def __init__(self, servers: Servers, info: SessionInfo, seen: Seen) -> None:
        super().__init__(servers, info, seen)
        assert info.key is not None
        self._key = info.key
        self._key_bytes = size_of(stored_type(info.key))

    @property
    def key(self) -> TensorType:
        """The type of one key."""
        return self._key

    @property
    def columns(self) -> dict[str, TensorType]:
        """The type of one row's value in each column, as this handle last learned them.

        It leaves out the optimizers' state, as reads do unless they name it.
        """
        return dict(self._info.columns)

    @pipelined
    @_writes_columns
    def insert(
        self,
        keys: Values | Frames,
        columns: Mapping[str, Values] | ColumnNames = None,
        *,
        key: ColumnNames = None,
        on_conflict: str = "keep",
        on_missing: str = "insert",
        return_columns: ColumnNames = None,
        return_evicted: bool = False,
        allow_split: bool = False,
    ) -> InsertResult:
        """Adds the keys that are absent. A new row holds the default in the columns not given.

        For a key that is present, or came earlier in `keys`, `on_conflict="keep"` leaves its
        values, `"replace"` overwrites the columns given, and `"add"`, `"min"` and `"max"` combine
        them with what is stored. `on_missing="skip"` leaves absent keys out, and "admit"
        adds them at once, whatever the table's `admit_after`. `return_columns`
        names columns to read back after the whole call, which makes it a find-or-insert.

        With `allow_split`, a call over the server's size limit goes as several, in order. One
        with `return_columns` cannot, and is refused.

        In place of `keys` it takes a DataFrame, an Arrow table or stream, or an iterable of those.
        `key` then names the column of the keys, and `columns` those to store, by default all
        others. A stream, or a frame over the size limit, goes as several calls.
        """
        if key is not None or (not isinstance(columns, Mapping) and holds_frames(keys)):
            batches: Iterable[Rows] = self._row_reader(key, columns).read(keys)
            is_one_call = self._is_planning or return_columns is not None or return_evicted
            if not is_one_call and is_in_memory(keys):
                batches = list(batches)
                fits = sum(batch.nbytes for batch in batches) <= self._max_message_bytes()
                is_one_call = fits and not _arguments.flag("allow_split", allow_split)
            if not is_one_call:
                return self._insert_in_parts(batches, on_conflict, on_missing)
            whole: Any = joined(list(batches))
            keys, columns, allow_split = whole.keys, whole.columns, True
        request = self._request("Insert", read_as(InsertResult))
        message = request.message
        count = request.add_list(message.keys, "keys", keys, self._key)
        self._add_columns(request, message, columns)
        message.on_conflict = _arguments.choice("on_conflict", on_conflict, CONFLICT_RULES)
        message.on_missing = _arguments.choice("on_missing", on_missing, MISSING_RULES)
        row_bytes = _ROW_BYTES + 1
        if return_columns is not None:
            row_bytes += self._select(message, "return_columns", return_columns)
        if _arguments.flag("return_evicted", return_evicted):
            message.return_evicted = True
            row_bytes += _ROW_BYTES + self._key_bytes + self._description.value_bytes
        request.reply_bytes = count * row_bytes
        request.allow_split(allow_split)
        return self._run(request)

    @pipelined
    def find(self, keys: Values, *, columns: ColumnNames = None) -> FindResult:
        """Looks up keys. `columns` names those to return: all if left out, none if `[]`."""
        if not self._is_planning and (found := find_repeated(self, keys, columns)) is not None:
            return found
        return self._run(self._find_request(keys, columns))

    @pipelined
    def pool(
        self,
        keys: Values,
        row_splits: TensorLike | None = None,
        *,
        column: str = "embedding",
        weights: TensorLike | None = None,
        mode: str = "sum",
        insert: bool = False,
        padding_key: object = None,
        dtype: object = None,
        allow_split: bool = False,
    ) -> PoolResult:
        """The "sum" or the "mean" of the vectors in each bag of keys. An empty bag gives zeros.

        Bag `i` is `keys[row_splits[i]:row_splits[i + 1]]`. Without `row_splits`, each key is a bag.
        `weights` has a factor for each key of a sum, and `padding_key` is left out of its bags.
        An absent key counts as its default, and with `insert` it is added. The result is rounded
        to `dtype`: "float32", "float16" or "bfloat16", by default the column's.

        With `insert`, a call over the server's size limit goes in parts only with `allow_split`.
        """
        entry = entries.lookup(
            self,
            keys,
            row_splits,
            column=column,
            weights=weights,
            mode=mode,
            insert=insert,
            padding_key=padding_key,
            dtype=dtype,
            allow_split=allow_split,
        )
        return cast(PoolResult, run_entries(self, "Pool", [entry]))

    @pipelined
    def update(
        self,
        keys: Values,
        gradients: TensorLike,
        rule: UpdateRule,
        *,
        column: str = "embedding",
        row_splits: TensorLike | None = None,
        weights: TensorLike | None = None,
        mode: str = "sum",
        padding_key: object = None,
        gradient_scale: float = 1.0,
    ) -> UpdateResult:
        """Sums each key's gradients, and applies `rule` to its vector once. It skips absent keys.

        `gradients` has the shape of what `pool` gives for the same arguments. Each key's sum is
        multiplied by `gradient_scale`. An update that is not finite is refused.
        """
        entry = entries.update(
            self,
            keys,
            gradients,
            rule,
            column=column,
            row_splits=row_splits,
            weights=weights,
            mode=mode,
            padding_key=padding_key,
            gradient_scale=gradient_scale,
        )
        return cast(UpdateResult, run_entries(self, "Update", [entry]))

    @pipelined
    def erase(self, keys: Values, *, allow_split: bool = False) -> EraseResult:
        """Removes keys. Later inserts take their rows, unless the table has `reuse_rows=False`."""
        request = self._request("Erase", read_as(EraseResult))
        request.reply_bytes = request.add_list(request.message.keys, "keys", keys, self._key)
        request.allow_split(allow_split)
        return self._run(request)

    @pipelined
    def read_rows(self, rows: TensorLike, *, columns: ColumnNames = None) -> RowBatch:
        """The keys and values at the given row numbers."""
        request = self._request("ReadRows", read_as(RowBatch))
        count = request.add_list(request.message.rows, "rows", rows, ROW)
        value_bytes = self._select(request.message, "columns", columns)
        request.reply_bytes = count * (_ROW_BYTES + self._key_bytes + value_bytes)
        return self._run(request)

    def scan(
        self, *, columns: ColumnNames = None, page_rows: int | None = None
    ) -> Generator[RowBatch, None, None]:
        """Yields the table in row order, in pages of at most `page_rows`, or of about 2 MiB.

        Other calls go on meanwhile. A key that is present from start to end comes exactly once.
        The scan starts when the first page is asked for, and ends when it is closed or dropped.
        """
        request = self._request("Scan", read_as(RowBatch))
        request.message.page_rows = _arguments.limit("page_rows", page_rows) or 0
        value_bytes = self._select(request.message, "columns", columns)
        row_bytes = _ROW_BYTES + self._key_bytes + value_bytes
        return self._pages(request, row_bytes, "rows", is_whole=True)

    def changes(
        self, since: str | None = None, *, columns: ColumnNames = None, page_rows: int | None = None
    ) -> Delta[RowChanges]:
        """What was written, erased, evicted or expired since the `version` of an earlier delta.

        The table needs `track_changes`. Without `since`, the delta has every row. Its pages have at
        most `page_rows` keys, or about 2 MiB. An `OutOfRangeError` says to start again without it.
        """
        names = None if columns is None else _arguments.names("columns", columns)

        def new_request() -> Request[RowChanges]:
            request = self._request("ReadChanges", read_changes_as(RowChanges))
            self._select(request.message, "columns", names)
            return request

        row_bytes = _ROW_BYTES + self._key_bytes + self._description.value_bytes
        return read_delta(self, new_request, since, page_rows, row_bytes)

    def to_arrow(
        self,
        *,
        key: str = "key",
        row: str | None = None,
        columns: ColumnNames = None,
        page_rows: int | None = None,
    ) -> Any:
        """A `scan` as a `pyarrow.RecordBatchReader`, which `insert` takes back.

        `key` names the column of the keys, and `row`, if given, one of the row numbers.
        """
        known = self._learn_columns()
        names = list(known) if columns is None else _arguments.names("columns", columns)
        return table_reader(
            self.scan(columns=names, page_rows=page_rows),
            stored_type(self._key),
            {name: self._column_type(name) for name in names},
            key=_arguments.text("key", key),
            row=None if row is None else _arguments.text("row", row),
        )

    @pipelined
    @_writes_columns
    def import_rows(
        self,
        rows: TensorLike,
        keys: Values,
        columns: Mapping[str, Values] | None = None,
        *,
        end_row: int = 0,
        allow_split: bool = False,
    ) -> None:
        """Adds new keys at the given rows, which must rise and start at or after the table's end.

        Rows that are passed over count as erased, as do those from the last one up to `end_row`.
        """
        request = self._request("ImportRows", read_nothing)
        request.message.end_row = _arguments.integer("end_row", end_row)
        batch = request.message.batch
        request.add_list(batch.rows, "rows", rows, ROW)
        request.add_list(batch.keys, "keys", keys, self._key)
        self._add_columns(request, batch, columns)
        request.allow_split(allow_split)
        return self._run(request)

    def add_column(
        self, name: str, type: TypeLike, default: Default | None = None, *, on_host: bool = False
    ) -> None:
        """Adds a column, in which every row holds the default. See `Client.create_table`."""
        request = self._request("AddColumn", read_session)
        column = request.message.column
        column.name = _arguments.text("name", name)
        column.on_host = _arguments.flag("on_host", on_host)
        write_type(column.type, column_field(name), type)
        if default is not None:
            field, dtype = f"{column_field(name)}: default", read_type(column.type).dtype
            write_default(column.default_value, field, default, dtype)
        self._description.replace(self._run(request))

    def drop_column(self, name: str) -> None:
        """Removes a column and its values, and frees their memory."""
        request = self._request("DropColumn", read_session)
        request.message.column = _arguments.text("name", name)
        self._description.replace(self._run(request))

    def move_column(self, name: str, to: str, *, leave_state: bool = False) -> None:
        """Moves a column to the memory of the "host" or of the "device". No value changes.

        Its optimizer's state moves too, unless `leave_state`.
        """
        request = self._request("MoveColumn", read_session)
        request.message.column = _arguments.text("name", name)
        request.message.on_host = bool(_arguments.choice("to", to, {"device": 0, "host": 1}))
        request.message.leave_state = _arguments.flag("leave_state", leave_state)
        self._description.replace(self._run(request))

    @pipelined
    def freeze(self) -> None:
        """Makes the table refuse writes, and stops its expiry, so that processes can `map` it.

        That lasts through restarts, until `thaw`. It can still be renamed, replaced and deleted.
        """
        return self._run(self._request("Freeze", read_nothing))

    @pipelined
    def thaw(self) -> None:
        """Lets the table take writes again. If it is mapped, the server needs room for a copy."""
        return self._run(self._request("Thaw", read_nothing))

    def map(self) -> TableView:
        """Maps a frozen table's memory into this process, for lookups that need no server.

        The server must be on this host, and the token needs the right to write.
        """
        return TableView(self)

    def shard_of(self, keys: Values) -> Tensor:
        """The shard that each key belongs on, as int64, without a call. A whole table is 0."""
        request = self._find_request(keys, None)
        (stored,) = checked_lists(request)
        kind = request.kind
        chosen = shard_of_keys(stored, len(self._info.shards) or 1)
        shards = kind.from_host(chosen.astype("int64"), "int64")
        return kind.reshape(shards, request.shape) if request.shape else shards

    def __repr__(self) -> str:
        columns = ", ".join(f"{name} {kind}" for name, kind in self._info.columns.items())
        schema = f"key {self.key}, " + (f"columns {columns}" if columns else "no columns")
        return f"<hashery.Table {self.name!r} at {self._servers.address}: {schema}>"

    def _find_request(self, keys: Values, columns: ColumnNames) -> Request[FindResult]:
        request = self._request("Find", _read_found)
        count = request.add_list(request.message.keys, "keys", keys, self._key)
        value_bytes = self._select(request.message, "columns", columns)
        request.reply_bytes = count * (_ROW_BYTES + value_bytes)
        return request

    def _row_reader(self, key: ColumnNames, columns: ColumnNames) -> RowReader:
        if isinstance(columns, Mapping):
            raise wrong_argument("columns", "dict", "the names of the frame's columns to store")
        names = None if columns is None else _arguments.names("columns", columns)
        for name in names or ():
            self._column_type(name)
        key_names = ["key"] if key is None else _arguments.names("key", key)
        return RowReader(self._key, self._columns_with, key_names, names)

    def _insert_in_parts(
        self, batches: Iterable[Rows], on_conflict: str, on_missing: str
    ) -> InsertResult:
        with (
            self._as_one_write() as pinned,
            Progress(self._servers.shows_progress, f"{self.name}: insert", "rows") as progress,
        ):
            insert = partial(pinned.insert, on_conflict=on_conflict, on_missing=on_missing)
            # The other half is for names, shapes and the like.
            return insert_in_parts(batches, insert, self._max_message_bytes() // 2, progress)

    def _max_message_bytes(self) -> int:
        servers = self._servers
        servers.transport()
        channels = servers.channels if isinstance(servers, Shards) else [servers]
        return min(channel.transports.max_message_bytes for channel in channels)

    def _add_columns(self, request: Request[Any], message: Message, columns: Any) -> None:
        for name, values in _arguments.by_name("columns", columns).items():
            column = message.columns.add(name=name)
            request.add_list(column.values, column_field(name), values, self._column_type(name))

    def _select(self, message: Message, field: str, columns: ColumnNames) -> int:
        """Names `columns` in the message, and gives their bytes in one row. None means all."""
        if columns is None:
            return self._description.value_bytes
        selection, names = getattr(message, field), _arguments.names(field, columns)
        if self._description.info.shards:
            for name in names:
                self._column_type(name)
        selection.SetInParent()
        selection.names.extend(names)
        return sum([self._description.column_bytes.get(name, 0) for name in names])

    def _column_type(self, name: str) -> TensorType:
        columns = self._description.column_types
        if name not in columns and name not in (columns := self._columns_with([name])):
            known = ", ".join(columns) or "no columns"
            raise InvalidArgumentError(f"unknown {column_field(name)}: the table has {known}")
        return columns[name]

    def _columns_with(self, names: Iterable[str]) -> dict[str, TensorType]:
        """Every column, the optimizers' state too, learned anew if one of `names` is unknown."""
        if not self._description.column_types.keys() >= set(names):
            self._learn_columns()
        return self._description.column_types

    def _learn_columns(self) -> dict[str, TensorType]:
        """Asks the server, since another handle may have added or dropped some."""
        now = open_session("table", self._servers, self.name, self._servers.new_seen())
        learned = dataclasses.replace(
            self._info, columns=now.columns, defaults=now.defaults, state_columns=now.state_columns
        )
        self._description.replace(learned)
        return now.columns


def _read_found(reply: Reply) -> FindResult:
    """Does what `read_as` would, but saves a small find about 3% of its instructions."""
    rows, columns = reply.array(reply.message.rows), reply.columns(reply.message.columns)
    return FindResult(rows=rows, found=reply.kind.found(rows), columns=columns)
