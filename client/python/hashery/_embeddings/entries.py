"""One table's part in a lookup or an update, from the caller's arguments to a request."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from hashery import _arguments
from hashery._calls.reply import read_as
from hashery._calls.request import Request
from hashery._calls.split import capacity_of
from hashery._embeddings.rules import rule_message
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._protocol import DTYPES, POOL_MODES, Message
from hashery._results import PoolResult, UpdateResult
from hashery._tensors.cuda import on_host
from hashery._tensors.kind import NUMPY, LibraryKind
from hashery._tensors.libraries import kind_of
from hashery._tensors.tensor import TensorType, dtype_name, list_elements, size_of, stored_type

if TYPE_CHECKING:
    from hashery._table import Table

VECTOR_DTYPES = ("float32", "float16", "bfloat16")
WEIGHT = TensorType("float32")
LIST_FIELDS = ("keys", "row_splits", "weights", "gradients")

# For each of LIST_FIELDS, None or a flat tensor with the lists of the entries that have that field.
Packs: TypeAlias = tuple[Any, Any, Any, Any]
# Each entry's number of keys, and each one's number of bags.
Counts: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]


class Entry(NamedTuple):
    """The arguments as they were given, sorted by how often they change between steps."""

    table: Table
    # One for each of LIST_FIELDS, or None.
    lists: tuple[Any, Any, Any, Any]
    # The column, the mode and the padding key; for a lookup also `insert`, `dtype`, `allow_split`.
    settings: tuple[Any, ...]
    # For an update, the rule and the gradients' scale.
    step: tuple[Any, Any] | None


def lookup(
    table: Table,
    keys: object,
    row_splits: object = None,
    *,
    column: object = "embedding",
    weights: object = None,
    mode: object = "sum",
    insert: object = False,
    padding_key: object = None,
    dtype: object = None,
    allow_split: object = False,
) -> Entry:
    settings = (column, mode, padding_key, insert, dtype, allow_split)
    return Entry(table, (keys, row_splits, weights, None), settings, None)


def update(
    table: Table,
    keys: object,
    gradients: object,
    rule: object,
    *,
    column: object = "embedding",
    row_splits: object = None,
    weights: object = None,
    mode: object = "sum",
    padding_key: object = None,
    gradient_scale: object = 1.0,
) -> Entry:
    lists = (keys, row_splits, weights, gradients)
    return Entry(table, lists, (column, mode, padding_key), (rule, gradient_scale))


class PlanTerms:
    """What must hold for a call that was made from one step's entries to serve a later step."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._tables = [entry.table for entry in entries]
        self._channel: Any = self._tables[0]._servers
        self._stamps = self._current_stamps()

    def hold(self, request_bytes: int, reply_bytes: int) -> bool:
        """Whether the tensors fit in a message, and no handle has learned of a changed table."""
        most_bytes = capacity_of(self._channel.transports.max_message_bytes)
        fits = request_bytes <= most_bytes and reply_bytes <= most_bytes
        return fits and self._current_stamps() == self._stamps

    def _current_stamps(self) -> list[object]:
        return [table._description.stamp for table in self._tables]


def request_for(entry: Entry) -> Request[Any]:
    table, (keys, row_splits, weights, gradients), settings, step = entry
    result: Any = PoolResult if step is None else UpdateResult
    request = table._request("Pool" if step is None else "Update", read_as(result))
    message = request.message
    vector = write_settings(message, entry)
    count = request.add_list(message.keys, "keys", keys, table.key)
    if row_splits is not None:
        if request.shape:
            given = TensorType(table.key.dtype, request.shape + table.key.shape)
            raise InvalidArgumentError(f"keys: got {given}, expected a flat list with row_splits")
        split = TensorType(dtype_among(("int64", "int32"), "row_splits", row_splits))
        count = max(request.add_list(message.row_splits, "row_splits", row_splits, split) - 1, 0)
        request.has_bags = True
    if weights is not None:
        request.add_list(message.weights, "weights", weights, WEIGHT)
    if step is not None:
        gradient = TensorType(dtype_among(VECTOR_DTYPES, "gradients", gradients), vector.shape)
        request.add_list(message.gradients, "gradients", gradients, gradient)
        message.rule.CopyFrom(rule_message(step[0]))
        message.gradient_scale = gradient_scale(step[1])
        return request
    request.note_flags()
    request.allow_split(settings[-1])
    request.reply_bytes = count * size_of(vector)
    request.result_type = vector
    if leading := request.shape:
        request.finish_with(lambda x, kind: PoolResult(values=kind.reshape(x.values, leading)))
    return request


def write_settings(message: Message, entry: Entry) -> TensorType:
    """Gives the type of one bag's vector: for a lookup, as it will come."""
    table, (column, mode, padding_key, *of_lookup) = entry.table, entry.settings
    message.name, message.column = table.name, _arguments.text("column", column)
    vector = table._column_type(column)
    message.mode = _arguments.choice("mode", mode, POOL_MODES)
    if mode == "mean" and entry.lists[2] is not None:
        raise InvalidArgumentError('weights: got some with mode="mean", which takes none')
    if padding_key is not None:
        write_padding_key(message.padding_key, padding_key, table.key)
    if not of_lookup:
        return vector
    insert, dtype, allow_split = of_lookup
    message.insert = _arguments.flag("insert", insert)
    _arguments.flag("allow_split", allow_split)
    if dtype is None:
        return vector
    name = result_dtype(dtype)
    message.result_dtype = DTYPES[name]
    return TensorType(name, vector.shape)


def result_dtype(given: object) -> str:
    name = str(dtype_name(given)).removeprefix("torch.")
    if name not in VECTOR_DTYPES:
        raise wrong_argument("dtype", given, f"one of {', '.join(VECTOR_DTYPES)}")
    return name


def gradient_scale(given: object) -> float:
    if not math.isfinite(scale := _arguments.real("gradient_scale", given)):
        raise wrong_argument("gradient_scale", given, "a finite number")
    return scale


def write_padding_key(tensor: Message, given: object, key: TensorType) -> None:
    values = kind_of(given).values("padding_key", given)
    elements, stored = on_host(list_elements(NUMPY, "padding_key", [values], key)), stored_type(key)
    if elements.shape[1:] != stored.shape:
        raise wrong_argument("padding_key", given, f"one key of type {key}")
    tensor.dtype, tensor.data = DTYPES[stored.dtype], elements.tobytes()
    tensor.shape.extend(stored.shape)


def dtype_among(dtypes: tuple[str, ...], field: str, given: object) -> str:
    """The tensor's own dtype if the server takes that, and otherwise the first of `dtypes`."""
    if isinstance(kind := kind_of(given), LibraryKind):
        own = kind.dtype_of(field, given)
    else:
        own = str(getattr(given, "dtype", ""))
    return own if own in dtypes else dtypes[0]
