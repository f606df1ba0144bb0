"""Turns a frame or a stream into the keys and columns of one insert, or of a run of them."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from typing import Any, NamedTuple

import numpy as np

from hashery._calls.split import cut, say_what_was_applied
from hashery._errors import Error, InvalidArgumentError, error_for, wrong_argument
from hashery._frames.sources import Frame, frames_in, is_in_memory, listed
from hashery._progress import Progress
from hashery._results import InsertResult
from hashery._tensors.chunks import Chunks
from hashery._tensors.convert import Array, to_storage
from hashery._tensors.cuda import on_host
from hashery._tensors.libraries import kind_of
from hashery._tensors.tensor import (
    TensorType,
    column_field,
    list_elements,
    stored_type,
    vectors_from,
)

# Smaller batches are joined, so that they share a call and a flush of the log.
_LEAST_PART_BYTES = 2**24
_MOST_PART_BYTES = 2**25
_MOST_PART_BATCHES = 1024
# A row's number and its flag.
_REPLY_BYTES = 9


class Rows(NamedTuple):
    keys: Chunks
    columns: dict[str, Chunks]

    @property
    def length(self) -> int:
        return self.keys.shape[0]

    @property
    def nbytes(self) -> int:
        """Of the request and the reply together."""
        values = sum(column.nbytes for column in self.columns.values())
        return self.keys.nbytes + values + _REPLY_BYTES * self.length


def joined(batches: Sequence[Rows]) -> Rows:
    def join(lists: Iterable[Chunks]) -> Chunks:
        return Chunks([array for chunks in lists for array in chunks.arrays])

    columns = {name: join(x.columns[name] for x in batches) for name in batches[0].columns}
    return Rows(join(batch.keys for batch in batches), columns)


class RowReader:
    """`key` names the frame's key columns, and `names` those to store, or for None all others.

    `types_for` gives the table's columns. It asks the server if it does not know one of the names.
    """

    def __init__(
        self,
        key_type: TensorType,
        types_for: Callable[[Iterable[str]], Mapping[str, TensorType]],
        key: list[str],
        names: list[str] | None,
    ) -> None:
        if len(key) != 1 and key_type.shape != (len(key),):
            raise wrong_argument("key", key, f"the column that holds the table's {key_type} keys")
        self._key_type, self._types_for = key_type, types_for
        self._column_types = types_for(())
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
            keys, columns = self._arrays(frame.possible_keys, names, first_row)
            # A part is still being sent while the next frame is made.
            keep = np.asarray if frame.is_immutable or is_in_memory(source) else np.array
            yield Rows(Chunks([keep(keys)]), {n: Chunks([keep(x)]) for n, x in columns.items()})
            first_row += len(keys)
        if first_names is None:
            yield Rows(Chunks([_values("keys", [], self._key_type, 0)]), {})

    def _stored_names(self, frame: Frame) -> list[str]:
        for field, wanted, present in (
            ("key", self._key, frame.possible_keys),
            ("columns", self._names or [], frame.fields),
        ):
            if absent := [name for name in wanted if name not in present]:
                raise InvalidArgumentError(
                    f"{field}: the frame has no column {listed(absent)}; "
                    f"pass {field}= with names from {listed(present)}"
                )
        if self._names is not None:
            return self._names
        known = self._column_types = self._types_for(set(frame.columns) - set(self._key))
        if unknown := [x for x in frame.columns if x not in known and x not in self._key]:
            raise InvalidArgumentError(
                f"unknown columns {listed(unknown)}: the table has {listed(known)}; rename them, "
                "or name those to store with columns="
            )
        return [name for name in frame.fields if name in known]

    def _arrays(
        self, fields: dict[Any, Any], names: list[str], first_row: int
    ) -> tuple[Array, dict[str, Array]]:
        by_label = {f"key {column_field(name)}": fields[name] for name in self._key}
        if len(self._key) > 1:
            dtype = self._key_type.dtype
            keys = to_storage("key", vectors_from(by_label.items(), dtype, first_row), dtype)
        else:
            keys = _values(*by_label.popitem(), self._key_type, first_row)
        columns = {}
        for name in names:
            field = column_field(name)
            columns[name] = _values(field, fields[name], self._column_types[name], first_row)
            if len(columns[name]) != len(keys):
                raise wrong_argument(f"{field}: length", len(columns[name]), f"{len(keys)}")
        return keys, columns


def insert_in_parts(
    batches: Iterable[Rows],
    insert: Callable[..., InsertResult],
    most_bytes: int,
    progress: Progress,
) -> InsertResult:
    """Another thread sends each part while this one, which the source may need, reads the next."""
    rows, inserted = bytearray(), bytearray()

    def send(part: Rows) -> None:
        try:
            done = insert(*part)
        except Error as error:
            say_what_was_applied(error, len(inserted), "rows")
            raise
        rows.extend(done.rows.data)
        inserted.extend(done.inserted.data)
        progress.advance(part.length)

    parts = _parts(batches, min(most_bytes, _MOST_PART_BYTES))
    with closing(parts), ThreadPoolExecutor(1, "hashery-insert") as sender:
        sending = sender.submit(copy_context().run, send, next(parts))
        while True:
            try:
                part = next(parts, None)
            except Exception as cause:
                sending.result()
                raise _source_error(cause, len(inserted)) from cause
            sending.result()
            if part is None:
                break
            sending = sender.submit(copy_context().run, send, part)
    flags = np.frombuffer(inserted, bool)
    return InsertResult(
        rows=np.frombuffer(rows, np.int64), inserted=flags, columns={}, evicted=None
    )


def _source_error(cause: Exception, applied: int) -> Error:
    if isinstance(cause, Error):
        code, details = cause.code, str(cause)
    else:
        code, details = "INVALID_ARGUMENT", f"the stream raised {type(cause).__name__}: {cause}"
    error = error_for(code, f"{details}; the first {applied} rows were applied")
    error.applied = applied
    return error


def _parts(batches: Iterable[Rows], most_bytes: int) -> Generator[Rows, None, None]:
    waiting: list[Rows] = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= min(_LEAST_PART_BYTES, most_bytes) or len(waiting) == _MOST_PART_BATCHES:
            yield from _cut(joined(waiting), most_bytes)
            waiting, size = [], 0
    if waiting:
        yield from _cut(joined(waiting), most_bytes)


def _cut(rows: Rows, most_bytes: int) -> Iterator[Rows]:
    """Even no rows make a call, which checks the options."""
    count = rows.length
    longest = max(most_bytes * count // max(rows.nbytes, 1), 1)
    for span in cut(count, max(-(-count // longest), 1)):
        yield Rows(rows.keys[span], {name: x[span] for name, x in rows.columns.items()})


def _values(field: str, given: object, element: TensorType, first_row: int) -> Array:
    values = on_host(list_elements(kind_of(given), field, given, element, first_row))
    stored = stored_type(element)
    if not values.ndim or values.shape[1:] != stored.shape:
        shown = TensorType(stored.dtype, values.shape[1:])
        raise InvalidArgumentError(f"{field}: got {shown} in each row, expected {element}")
    return values
