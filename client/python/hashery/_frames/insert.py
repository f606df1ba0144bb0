"""Turns a frame or a stream into the keys and columns of one insert, or of a run of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from hashery._convert import Array, from_storage
from hashery._cuda import on_host
from hashery._errors import Error, InvalidArgumentError, wrong_argument
from hashery._frames.sources import Frame, frames_in, listed
from hashery._libraries import kind_of
from hashery._progress import Progress
from hashery._results import InsertResult
from hashery._tensor import TensorType, column_field, list_elements, stored_type, vectors_from

# Smaller batches are joined, so that they share a call and a flush of the log.
_LEAST_PART_BYTES = 2**22
_MOST_PART_BYTES = 2**25
# A row's number and its flag.
_REPLY_BYTES = 9


class Rows(NamedTuple):
    """Checked, and in the table's dtypes."""

    keys: Array
    columns: dict[str, Array]

    @property
    def nbytes(self) -> int:
        """Of the request and the reply together."""
        values = sum(column.nbytes for column in self.columns.values())
        return self.keys.nbytes + values + _REPLY_BYTES * len(self.keys)

    def cut(self, start: int, stop: int) -> "Rows":
        return Rows(self.keys[start:stop], {n: x[start:stop] for n, x in self.columns.items()})


def joined(batches: Sequence[Rows]) -> Rows:
    first = batches[0]
    if len(batches) == 1:
        return first
    columns = {name: np.concatenate([x.columns[name] for x in batches]) for name in first.columns}
    return Rows(np.concatenate([batch.keys for batch in batches]), columns)


class RowReader:
    """`key` names the frame's key columns, and `names` those to store, or for None all others."""

    def __init__(
        self,
        key_type: TensorType,
        column_types: Mapping[str, TensorType],
        key: list[str],
        names: list[str] | None,
    ) -> None:
        if len(key) != 1 and key_type.shape != (len(key),):
            raise wrong_argument("key", key, f"the column that holds the table's {key_type} keys")
        self._key_type, self._column_types = key_type, column_types
        self._key, self._names = key, names

    def read(self, source: object) -> Iterator[Rows]:
        """Yields at least one batch."""
        first_row, first_names = 0, None
        for frame in frames_in("keys", source):
            names = self._stored_names(frame)
            first_names = names if first_names is None else first_names
            if set(names) != set(first_names):
                raise InvalidArgumentError(
                    f"columns: got {listed(names)} from row {first_row} on, expected "
                    f"{listed(first_names)} as before"
                )
            rows = self._rows(frame.fields, names, first_row)
            first_row += len(rows.keys)
            yield rows
        if first_names is None:
            yield Rows(_values("keys", [], self._key_type, 0), {})

    def _stored_names(self, frame: Frame) -> list[str]:
        for field, wanted in (("key", self._key), ("columns", self._names or [])):
            if absent := [name for name in wanted if name not in frame.fields]:
                raise InvalidArgumentError(
                    f"{field}: the frame has no column {listed(absent)}; "
                    f"pass {field}= with names from {listed(frame.fields)}"
                )
        if self._names is not None:
            return self._names
        known = self._column_types
        if unknown := [x for x in frame.columns if x not in known and x not in self._key]:
            raise InvalidArgumentError(
                f"unknown columns {listed(unknown)}: the table has {listed(known)}; rename them, "
                "or name those to store with columns="
            )
        return [name for name in frame.fields if name in known]

    def _rows(self, fields: dict[Any, Any], names: list[str], first_row: int) -> Rows:
        by_label = {f"key {column_field(name)}": fields[name] for name in self._key}
        if len(self._key) > 1:
            keys = vectors_from(by_label.items(), self._key_type.dtype, first_row)
        else:
            keys = _values(*by_label.popitem(), self._key_type, first_row)
        columns = {}
        for name in names:
            field = column_field(name)
            columns[name] = _values(field, fields[name], self._column_types[name], first_row)
            if len(columns[name]) != len(keys):
                raise wrong_argument(f"{field}: length", len(columns[name]), f"{len(keys)}")
        return Rows(keys, columns)


def insert_in_parts(
    batches: Iterable[Rows],
    insert: Callable[[Array, dict[str, Array]], InsertResult],
    most_bytes: int,
    progress: Progress,
) -> InsertResult:
    """Another thread sends each part while this one, which the source may need, reads the next."""
    rows, inserted = bytearray(), bytearray()

    def send(part: Rows) -> None:
        done = insert(*part)
        rows.extend(done.rows.data)
        inserted.extend(done.inserted.data)
        progress.advance(len(part.keys))

    try:
        with progress, ThreadPoolExecutor(1, "hashery-insert") as sender:
            sending: Future[None] | None = None
            try:
                for part in _parts(batches, min(most_bytes, _MOST_PART_BYTES)):
                    if sending is not None:
                        sending.result()
                    sending = sender.submit(send, part)
            finally:
                # A part's failure comes before that of a later batch.
                if sending is not None:
                    sending.result()
    except Exception as cause:
        if not inserted and not isinstance(cause, Error):
            raise
        raise _with_count(cause, len(inserted))  # noqa: B904
    flags = np.frombuffer(inserted, bool)
    return InsertResult(
        rows=np.frombuffer(rows, np.int64), inserted=flags, columns={}, evicted=None
    )


def _with_count(cause: Exception, applied: int) -> Error:
    if isinstance(cause, Error):
        error = cause
    else:
        error = InvalidArgumentError(f"the stream failed with {type(cause).__name__}: {cause}")
        error.__cause__ = cause
    error.applied = applied
    error.args = (f"{error}; the first {applied} rows were applied",)
    return error


def _parts(batches: Iterable[Rows], most_bytes: int) -> Iterator[Rows]:
    waiting: list[Rows] = []
    size = 0
    for batch in batches:
        # Joining would copy the large batch.
        if waiting and batch.nbytes >= _MOST_PART_BYTES:
            yield from _cut(joined(waiting), most_bytes)
            waiting, size = [], 0
        waiting.append(batch)
        size += batch.nbytes
        if size >= min(_LEAST_PART_BYTES, most_bytes):
            yield from _cut(joined(waiting), most_bytes)
            waiting, size = [], 0
    if waiting:
        yield from _cut(joined(waiting), most_bytes)


def _cut(rows: Rows, most_bytes: int) -> Iterator[Rows]:
    """Even no rows make a call, which checks the options."""
    count = len(rows.keys)
    longest = max(most_bytes * count // max(rows.nbytes, 1), 1)
    parts = max(-(-count // longest), 1)
    for part in range(parts):
        yield rows.cut(count * part // parts, count * (part + 1) // parts)


def _values(field: str, given: object, element: TensorType, first_row: int) -> Array:
    values = on_host(list_elements(kind_of(given), field, given, element, first_row))
    stored = stored_type(element)
    if not values.ndim or values.shape[1:] != stored.shape:
        shown = TensorType(stored.dtype, values.shape[1:])
        raise InvalidArgumentError(f"{field}: got {shown} in each row, expected {element}")
    return from_storage(values, stored.dtype)
