"""A scan as a stream of Arrow record batches."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hashery._errors import InvalidArgumentError
from hashery._frames.columns import pyarrow
from hashery._results import RowBatch, VoxelBatch
from hashery._tensors.convert import STORAGE, Array, from_storage
from hashery._tensors.tensor import CELL, ROW, TensorType

_NUMBER = TensorType("float64")


def table_reader(
    pages: Iterable[RowBatch],
    key_type: TensorType,
    columns: Mapping[str, TensorType],
    *,
    key: str,
    row: str | None,
) -> Any:
    """`key` and `row` name the columns for the keys and the row numbers."""
    names = [key, *([] if row is None else [row]), *columns]
    if len(set(names)) < len(names):
        raise InvalidArgumentError(
            f"got the column names {names}, expected each once; choose others with key= or row="
        )

    def batch(keys: Array, rows: Array, values: Mapping[str, Array]) -> Any:
        arrays = [_key_array(keys), *([] if row is None else [_array(rows)])]
        return pyarrow().record_batch(arrays + [_array(values[name]) for name in columns], names)

    empty = batch(_empty(key_type), _empty(ROW), {name: _empty(x) for name, x in columns.items()})
    batches = (batch(page.keys, page.rows, page.columns) for page in pages)
    return pyarrow().RecordBatchReader.from_batches(empty.schema, batches)


def grid_reader(pages: Iterable[VoxelBatch], features: Iterable[str]) -> Any:
    features = list(features)
    if taken := [name for name in features if name in ("x", "y", "z")]:
        raise InvalidArgumentError(f"the features {taken} have the centroid's names; use scan()")
    names = ["x", "y", "z", *features]
    # Features keep their names, by which `Grid.insert` takes them.
    for name in ("coords", "count", "time"):
        while name in names:
            name = f"_{name}"
        names.append(name)

    def batch(*columns: Array) -> Any:
        return pyarrow().record_batch([_array(column) for column in columns], names)

    types = [_NUMBER] * (3 + len(features)) + [CELL, TensorType("int64"), _NUMBER]
    batches = (
        batch(*page.centroids.T, *(page[x] for x in features), page.coords, page.counts, page.times)
        for page in pages
    )
    return pyarrow().RecordBatchReader.from_batches(batch(*map(_empty, types)).schema, batches)


def _empty(element: TensorType) -> Array:
    return from_storage(np.empty((0, *element.shape), STORAGE[element.dtype]), element.dtype)


def _array(values: Array) -> Any:
    """A fixed-size list for each axis after the first. Numbers are not copied."""
    arrow = pyarrow()
    array = arrow.array(values.reshape(-1))
    for length in reversed(values.shape[1:]):
        array = arrow.FixedSizeListArray.from_arrays(array, length)
    return array


def _key_array(keys: Array) -> Any:
    """Keys of bytes are binary, on which other tools can join."""
    if keys.dtype != np.uint8 or keys.ndim != 2:
        return _array(keys)
    arrow = pyarrow()
    buffers = [None, arrow.py_buffer(keys.reshape(-1))]
    return arrow.Array.from_buffers(arrow.binary(keys.shape[1]), len(keys), buffers)
