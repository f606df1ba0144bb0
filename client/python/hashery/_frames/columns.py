"""Reads one column of pandas or Arrow as NumPy does, but refuses what NumPy would misread."""

import importlib
import math
import sys
from typing import Any

import numpy as np

from hashery._errors import InvalidArgumentError
from hashery._tensors.convert import Array


def pyarrow() -> Any:
    try:
        return importlib.import_module("pyarrow")
    except ModuleNotFoundError:
        advice = "Arrow data needs PyArrow: pip install pyarrow"
        raise ModuleNotFoundError(advice, name="pyarrow") from None


def is_arrow(given: object) -> bool:
    """Whether it has the Arrow PyCapsule interface."""
    return hasattr(type(given), "__arrow_c_stream__") or hasattr(type(given), "__arrow_c_array__")


def is_column(given: object) -> bool:
    # Columns and tables export themselves alike, and only a table has a schema.
    is_array = hasattr(type(given), "null_count") and not hasattr(type(given), "schema")
    return (is_array and is_arrow(given)) or _is_of_pandas(given)


def column_values(field: str, given: Any, first_row: int = 0) -> Any:
    """A column of pandas or Arrow as an array or a list. Anything else stays as it is.

    A list column gains an axis, and strings become Python's. Errors count rows from `first_row`.
    """
    if not is_column(given):
        return given
    reader = _ColumnReader(field, first_row)
    return reader.read_pandas(given) if _is_of_pandas(given) else reader.read_arrow(given)


def _is_of_pandas(given: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        given, (pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray)
    )


class _ColumnReader:
    def __init__(self, field: str, first_row: int) -> None:
        self._field = field
        self._first_row = first_row

    def read_pandas(self, column: Any) -> Any:
        pandas = sys.modules["pandas"]
        if isinstance(column.dtype, pandas.ArrowDtype):
            return self.read_arrow(getattr(column, "array", column).__arrow_array__())
        values = np.asarray(column)
        # In a column of NumPy's floats, a NaN is a number and not a null.
        if not isinstance(column.dtype, np.dtype):
            self._refuse_nulls(np.asarray(column.isna()))
        elif values.dtype == object:
            self._refuse_nulls(pandas.isna(values))
        if values.dtype != object or not len(values) or not _is_list(values[0]):
            return values
        self._list_length(np.array([len(row) if _is_list(row) else 1 for row in values]))
        rows = _as_lists(values)
        is_uniform = len({getattr(row, "dtype", None) for row in rows}) == 1
        if is_uniform and isinstance(rows[0], np.ndarray) and rows[0].ndim == 1:
            return np.concatenate(rows).reshape(len(rows), -1)
        return rows

    def read_arrow(self, column: Any) -> Array:
        arrow = pyarrow()
        if not isinstance(column, arrow.Array):
            is_stream = hasattr(column, "__arrow_c_stream__")
            chunks = arrow.chunked_array(column if is_stream else [arrow.array(column)])
            column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        return self._read_array(column, (len(column),)) if len(column) else np.empty(0)

    def _read_array(self, array: Any, shape: tuple[int, ...]) -> Array:
        """`shape` has the column's length, and those of the lists that `array` is inside."""
        arrow, kind, per_row = pyarrow(), array.type, math.prod(shape[1:])
        types = arrow.types
        if array.null_count:
            self._refuse_nulls(array.is_null().to_numpy(zero_copy_only=False), per_row)
        if types.is_dictionary(kind):
            return self._read_array(_without_views(array.dictionary).take(array.indices), shape)
        if isinstance(kind, arrow.FixedShapeTensorType):
            tensors = self._read_array(array.storage, shape).reshape(-1, *kind.shape)
            if kind.permutation:
                tensors = tensors.transpose(0, *(axis + 1 for axis in kind.permutation))
            return tensors.reshape(*shape, *tensors.shape[1:])
        if getattr(kind, "extension_name", None) == "arrow.uuid":
            return self._read_array(array.storage, shape)
        if types.is_fixed_size_list(kind):
            return self._read_array(array.flatten(), (*shape, kind.list_size))
        if _is_any(kind, "list", "large_list", "list_view", "large_list_view"):
            length = self._list_length(array.value_lengths().to_numpy(), per_row)
            return self._read_array(array.flatten(), (*shape, length))
        if _is_any(kind, "binary", "large_binary", "binary_view"):
            array = _without_views(array)
            lengths = importlib.import_module("pyarrow.compute").binary_length(array).to_numpy()
            length = self._list_length(lengths, per_row, "bytes")
            return self._read_array(array.cast(arrow.binary(length)), shape)
        if types.is_fixed_size_binary(kind) and kind.byte_width:
            start = array.offset * kind.byte_width
            data = np.frombuffer(array.buffers()[1], f"V{kind.byte_width}", len(array), start)
            return data.reshape(shape)
        if _is_any(kind, "integer", "floating", "boolean", "string", "large_string", "string_view"):
            values: Array = array.to_numpy(zero_copy_only=False).reshape(shape)
            return values
        raise InvalidArgumentError(
            f"{self._field}: got the Arrow type {kind}, expected integers, floats, bools, strings, "
            "bytes or lists of them; cast it first"
        )

    def _refuse_nulls(self, is_null: Array, per_row: int = 1) -> None:
        if is_null.any():
            row = self._first_row + int(is_null.argmax()) // per_row
            raise InvalidArgumentError(
                f"{self._field}: got a null in row {row}; fill or drop the nulls first"
            )

    def _list_length(self, lengths: Array, per_row: int = 1, unit: str = "elements") -> int:
        usual = int(lengths[0]) if len(lengths) else 0
        if (differs := lengths != usual).any():
            at = int(differs.argmax())
            raise InvalidArgumentError(
                f"{self._field}: got {lengths[at]} {unit} in row {self._first_row + at // per_row} "
                f"and {usual} in row {self._first_row}, expected the same number in every row"
            )
        return usual


def _is_any(kind: Any, *names: str) -> bool:
    return any(getattr(pyarrow().types, f"is_{name}")(kind) for name in names)


def _without_views(array: Any) -> Any:
    """Arrow has few functions for the views of strings and bytes, which Polars uses."""
    arrow = pyarrow()
    plain = {arrow.string_view(): arrow.large_string(), arrow.binary_view(): arrow.large_binary()}
    return array.cast(plain.get(array.type, array.type))


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _as_lists(values: Array) -> list[Any]:
    """pandas holds a list of lists as an array of arrays, which NumPy does not look into."""
    return [
        _as_lists(value) if isinstance(value, np.ndarray) and value.dtype == object else value
        for value in values
    ]
