"""A view of a frozen table."""

from __future__ import annotations

import math
import struct
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hashery import _arguments, _native
from hashery._embeddings.entries import WEIGHT, dtype_among
from hashery._errors import FailedPreconditionError, InvalidArgumentError
from hashery._handle import copy_of
from hashery._info import SessionInfo
from hashery._mapped.arrays import Shape, arrays_for
from hashery._mapped.fetch import fetch
from hashery._mapped.mapping import Mapping
from hashery._results import FindResult, PoolResult, Tensor
from hashery._tensors.convert import Array
from hashery._tensors.tensor import TensorLike, TensorType, column_field, stored_type

if TYPE_CHECKING:
    from hashery._table import ColumnNames, Table, Values

# The start of a HasheryFind and of a HasheryPool.
_pack_find = struct.Struct("=6Q").pack
_pack_column = struct.Struct("=2Q").pack
_pack_pool = struct.Struct("=10Q").pack
# HasheryPool.grouping.
EACH_KEY, ROW_SPLITS, OFFSETS, EQUAL_BAGS = range(4)
_SPLITS = {name: TensorType(name) for name in ("int64", "int32")}
# By the text of a dtype, as NumPy and PyTorch print it.
_SPLITS |= {f"torch.{name}": kind for name, kind in _SPLITS.items()}


class TableView:
    """A frozen table's own memory, mapped into this process by `Table.map`.

    Lookups give what the server's do, with no call to it. With tensors on the table's GPU, each is
    a kernel on the current stream, which a CUDA graph can capture. Any threads may share a view.
    It shows the same table until `refresh` or `close`, whatever becomes of it or of its server.
    """

    def __init__(self, table: Table) -> None:
        # A copy keeps the name if the handle is renamed.
        self._table = copy_of(table)
        self._changing = threading.RLock()
        self._mapping: Mapping | None = fetch(self._table)

    @property
    def name(self) -> str:
        return self._table.name

    @property
    def key(self) -> TensorType:
        """The type of one key."""
        return self._current().key

    @property
    def columns(self) -> dict[str, TensorType]:
        """The type of one row's value in each column. Optimizers' state is not mapped."""
        return dict(self._current().info.columns)

    @property
    def device(self) -> str:
        """Where the table is: "cpu", or "cuda:N" as this process numbers its GPUs."""
        return "cpu" if (ordinal := self._current().ordinal) < 0 else f"cuda:{ordinal}"

    def describe(self) -> SessionInfo:
        """The table as it was mapped."""
        return self._current().info

    def find(self, keys: Values, *, columns: ColumnNames = None) -> FindResult:
        """Does `Table.find`."""
        names = None if columns is None else _arguments.names("columns", columns)
        result: FindResult = self._on_current(_find, keys, names)
        return result

    def pool(
        self,
        keys: Values,
        row_splits: TensorLike | None = None,
        *,
        column: str = "embedding",
        weights: TensorLike | None = None,
        mode: str = "sum",
        padding_key: object = None,
        dtype: object = None,
    ) -> PoolResult:
        """Does `Table.pool`. Bad `row_splits` on the table's GPU give NaN bags, not an error."""
        grouping = EACH_KEY if row_splits is None else ROW_SPLITS
        settings = column, mode, padding_key, dtype
        values = self._on_current(pool_on, keys, grouping, row_splits, weights, settings)
        return PoolResult(values=values)

    def refresh(self) -> bool:
        """Moves to the table that has the name now, and says whether that was a change.

        After an error the view is as it was. A CUDA graph keeps the table that it captured.
        """
        while True:
            before = self._current()
            after = fetch(self._table, before)
            if after is before:
                return False
            with self._changing:
                if has_moved := self._mapping is before:
                    self._mapping = after
            if has_moved:
                before.close()
                return True
            # Another thread has closed the view, or has moved it to what may be a newer table.
            after.close()

    def close(self) -> None:
        """Waits for this process's work on the GPU, and lets go of the table."""
        with self._changing:
            mapping, self._mapping = self._mapping, None
        if mapping is not None:
            mapping.close()

    def __len__(self) -> int:
        return self._current().info.size

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> TableView:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy maps the table that has the name then."""
        return TableView, (self._table,)

    def __repr__(self) -> str:
        state = "closed" if self._mapping is None else f"{len(self)} keys on {self.device}"
        return f"<hashery.TableView {self.name!r}: {state}>"

    def _current(self) -> Mapping:
        if (mapping := self._mapping) is None:
            raise FailedPreconditionError("the view is closed")
        return mapping

    def _on_current(self, look_up: Callable[..., Any], *arguments: Any) -> Any:
        while True:
            mapping = self._current()
            try:
                return look_up(mapping, *arguments)
            except FailedPreconditionError:
                # Otherwise another thread has refreshed the view, and closed this mapping.
                if self._mapping is mapping:
                    raise


def _find(mapping: Mapping, keys: object, names: list[str] | None) -> FindResult:
    types = mapping.info.columns
    if names is not None:
        types = {name: mapping.column_type(name) for name in names}
        if len(types) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InvalidArgumentError(f"{column_field(twice)} is named twice")
    arrays = arrays_for(mapping, keys)
    try:
        keys_at, shape = arrays.read("keys", keys, mapping.key)
        shape = _leading(mapping, shape)
        (rows_at, rows), (found_at, found) = arrays.new("int64", shape), arrays.new("bool", shape)
        call = _pack_find(arrays.stream, keys_at, math.prod(shape), rows_at, found_at, len(types))
        results = {}
        for name, kind in types.items():
            address, results[name] = arrays.new(kind.dtype, (*shape, *kind.shape))
            call += _pack_column(mapping.numbers[name], address)
        if code := mapping.find(call):
            _native.check(code)
        return FindResult(
            rows=arrays.take(rows, "int64"),
            found=arrays.take(found, "bool"),
            columns={name: arrays.take(x, types[name].dtype) for name, x in results.items()},
        )
    finally:
        arrays.close()


def pool_on(
    mapping: Mapping,
    keys: object,
    grouping: int,
    splits: Any,
    weights: object,
    settings: tuple[object, ...],
) -> Tensor:
    """With EQUAL_BAGS, each row of a matrix of keys is a bag."""
    packed_settings, vector, is_mean = mapping.pool_settings(*settings)
    arrays = arrays_for(mapping, keys, splits, weights)
    try:
        keys_at, shape = arrays.read("keys", keys, mapping.key)
        bags = shape = _leading(mapping, shape)
        splits_at = split_bytes = bag_length = weights_at = 0
        if grouping == EQUAL_BAGS:
            bags, bag_length = shape[:1], shape[1]
        elif grouping != EACH_KEY:
            if len(shape) != 1:
                given = TensorType(mapping.key.dtype, (*shape, *mapping.key.shape))
                raise InvalidArgumentError(
                    f"keys: got {given}, expected a flat list with row_splits"
                )
            field = "offsets" if grouping == OFFSETS else "row_splits"
            split = _SPLITS.get(str(getattr(splits, "dtype", "")))
            split = split or _SPLITS[dtype_among(("int64", "int32"), field, splits)]
            splits_at, given_shape = arrays.read(field, splits, split)
            if len(given_shape) != 1 or (grouping == ROW_SPLITS and not given_shape[0]):
                given = TensorType(split.dtype, tuple(given_shape))
                length = "bags" if grouping == OFFSETS else "bags + 1"
                raise InvalidArgumentError(f"{field}: got {given}, expected {split}[{length}]")
            if field in arrays.uploaded:
                _check_splits(field, arrays.uploaded[field], shape[0])
            bags = (given_shape[0] - (grouping == ROW_SPLITS),)
            split_bytes = 8 if split.dtype == "int64" else 4
        if weights is not None:
            if is_mean:
                raise InvalidArgumentError('weights: got some with mode="mean", which takes none')
            weights_at, given_shape = arrays.read("weights", weights, WEIGHT)
            if given_shape != shape:
                given, wanted = (TensorType("float32", tuple(x)) for x in (given_shape, shape))
                raise InvalidArgumentError(f"weights: got {given}, expected {wanted}")
        result_at, result = arrays.new(vector.dtype, (*bags, *vector.shape))
        call = _pack_pool(
            arrays.stream, keys_at, math.prod(shape), weights_at, result_at,
            grouping, math.prod(bags), splits_at, split_bytes, bag_length,
        )  # fmt: skip
        if code := mapping.pool(call + packed_settings):
            _native.check(code)
        return arrays.take(result, vector.dtype)
    finally:
        arrays.close()


def _check_splits(field: str, splits: Array, key_count: int) -> None:
    """For splits that pass through the host to a GPU, whose kernel has no way to refuse them."""
    if field == "offsets":
        splits = np.append(splits, key_count)
    if splits[0] != 0 or splits[-1] != key_count or (splits[1:] < splits[:-1]).any():
        raise InvalidArgumentError(
            f"{field}: expected numbers that never fall, from 0 to the number of keys, {key_count}"
        )


def _leading(mapping: Mapping, shape: Shape) -> Shape:
    """The axes of a list of keys, without those of one key."""
    if not (of_key := mapping.key_shape) and shape:
        return shape
    if len(shape) > len(of_key) and shape[-len(of_key) :] == of_key:
        return shape[: -len(of_key)]
    stored = stored_type(mapping.key)
    given, axes = TensorType(stored.dtype, tuple(shape)), ", ".join(["n", *map(str, of_key)])
    raise InvalidArgumentError(f"keys: got {given}, expected {stored.dtype}[{axes}]")
