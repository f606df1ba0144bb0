"""A handle on one table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from numpy.typing import ArrayLike

from hashery import _arguments
from hashery._channel import Channel
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._info import SessionInfo, read_session_info
from hashery._protocol import CONFLICT_RULES, Message, message
from hashery._results import EraseResult, FindResult, InsertResult
from hashery._tensor import TensorType, column_field, read_tensor, write_list

Values: TypeAlias = ArrayLike | Sequence[bytes]


class Table:
    """A named table on a server, from `Client.create_table` or `Client.table`.

    Each call happens wholly or not at all, as if its keys were taken one at a time, in order.
    """

    def __init__(self, channel: Channel, info: SessionInfo) -> None:
        self._channel = channel
        self._info = info

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def key(self) -> TensorType:
        """The type of one key."""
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
    ) -> InsertResult:
        """Adds the keys that are absent. A new row holds zero in the columns not given.

        For a key that is present, or came earlier in `keys`, `on_conflict="keep"` leaves its
        values and `"replace"` overwrites the columns given.
        """
        request = self._request("InsertRequest", keys)
        request.on_conflict = _arguments.choice("on_conflict", on_conflict, CONFLICT_RULES)
        for name, values in _arguments.by_column(columns).items():
            column = request.columns.add(name=name)
            write_list(column.values, column_field(name), values, self._column_type(name))
        reply = self._channel.call("Insert", request)
        return InsertResult(rows=read_tensor(reply.rows), inserted=read_tensor(reply.inserted))

    def find(self, keys: Values, *, columns: str | Iterable[str] | None = None) -> FindResult:
        """Looks up keys. `columns` names those to return: all if left out, none if `[]`."""
        request = self._request("FindRequest", keys)
        if columns is not None:
            names = [columns] if isinstance(columns, str) else columns
            if not isinstance(names, Iterable):
                raise wrong_argument("columns", columns, "a list of column names")
            request.columns.SetInParent()
            request.columns.names.extend([_arguments.text("column name", name) for name in names])
        reply = self._channel.call("Find", request)
        rows = read_tensor(reply.rows)
        values = {column.name: read_tensor(column.values) for column in reply.columns}
        return FindResult(rows=rows, found=rows >= 0, columns=values)

    def erase(self, keys: Values) -> EraseResult:
        """Removes keys. Later inserts reuse their rows."""
        reply = self._channel.call("Erase", self._request("EraseRequest", keys))
        return EraseResult(erased=read_tensor(reply.erased))

    def describe(self) -> SessionInfo:
        """The table's definition, size, memory and counters, fresh from the server."""
        request = message("GetSessionRequest", name=self.name)
        return read_session_info(self._channel.call("GetSession", request))

    def clear(self) -> None:
        """Removes every key. Rows count from 0 again."""
        self._channel.call("ClearSession", message("ClearSessionRequest", name=self.name))

    def __len__(self) -> int:
        return self.describe().size

    def __bool__(self) -> bool:
        # Otherwise `if table:` would call the server, and take an empty table for no table.
        return True

    def __repr__(self) -> str:
        columns = ", ".join(f"{name} {kind}" for name, kind in self._info.columns.items())
        schema = f"key {self.key}, " + (f"columns {columns}" if columns else "no columns")
        return f"<hashery.Table {self.name!r} at {self._channel.address}: {schema}>"

    def _request(self, type_name: str, keys: Values) -> Message:
        request = message(type_name, name=self.name)
        write_list(request.keys, "keys", keys, self.key)
        return request

    def _column_type(self, name: str) -> TensorType:
        if name not in self._info.columns:
            known = ", ".join(self._info.columns) or "no columns"
            raise InvalidArgumentError(f"unknown {column_field(name)}: the table has {known}")
        return self._info.columns[name]
