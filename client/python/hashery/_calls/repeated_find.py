"""A small find of a PyTorch tensor, whose results are allocated while the server works."""

from __future__ import annotations

import ctypes
import sys
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hashery._calls.receipts import Receipts
from hashery._calls.repeated import RepeatedRequest, has_short_way, run_repeated
from hashery._calls.reply import Reply
from hashery._protocol import DTYPES, Message
from hashery._results import FindResult
from hashery._tensors.tensor import ROW, TensorType, size_of, stored_type
from hashery._transport.attachments import SMALL_BYTES
from hashery._transport.in_process import LEAST_BLOCK_BYTES

if TYPE_CHECKING:
    from hashery._table import Table


class _Result(NamedTuple):
    """The rows, whose name is empty, or a column, as the handle knows it."""

    # The name, and the dtype and one row's shape as a message has them.
    form: tuple[str, int, list[int]]
    dtype: Any


def find_repeated(table: Table, keys: Any, columns: Any) -> FindResult | None:
    """None, with nothing sent, if the find must go the usual way."""
    if not has_short_way(table._servers, keys) or type(table._seen.receipts[0]) is not Receipts:
        return None
    if columns is not None:
        columns = (columns,) if type(columns) is str else columns
        if type(columns) not in (list, tuple) or not {str}.issuperset(map(type, columns)):
            return None
        columns = tuple(columns)
    channel: Any = table._servers
    is_small = keys.nbytes < SMALL_BYTES and channel.transports.in_process is None
    for way in (_InlineFind, _Find) if is_small else (_Find,):
        settings = table._description.stamp, columns, way
        make = partial(way.of, table, keys, columns)
        if (found := run_repeated(channel, keys, settings, make, table._seen)) is not None:
            return found
    return None


class _Find(RepeatedRequest[FindResult]):
    # A larger result is made in place, which saves more than the short way does.
    _MOST_REPLY_BYTES = LEAST_BLOCK_BYTES - 1

    @classmethod
    def of(cls, table: Table, keys: Any, columns: tuple[str, ...] | None) -> _Find | None:
        torch, key, known = sys.modules["torch"], stored_type(table.key), table._description
        names = list(known.info.columns if columns is None else columns)
        if keys.dtype is not getattr(torch, key.dtype, None) or not known.column_types.keys() >= {
            *names
        }:
            return None
        types = [("", ROW), *((name, known.column_types[name]) for name in names)]
        if not all(hasattr(torch, kind.dtype) for _, kind in types):
            return None
        find = cls(key, keys.device, types)
        find.message.name = table.name
        table._select(find.message, "columns", columns)
        return find

    def __init__(self, key: TensorType, device: Any, types: list[tuple[str, TensorType]]) -> None:
        super().__init__("Find", "keys", key.dtype, device)
        self._key_shape, self._row_bytes = key.shape, sum(size_of(kind) for _, kind in types)
        self._results = [
            _Result((name, DTYPES[x.dtype], [*x.shape]), getattr(self._torch, x.dtype))
            for name, x in types
        ]
        # PyTorch would make a tensor of a plain 0 in each call.
        self._zero = self._torch.zeros((), dtype=self._torch.int64, device="cpu")

    def while_waiting(self) -> None:
        """Allocates each of `_results`, and then `found`."""
        empty, count, device = self._torch.empty, self._shape[0], self._device
        self._made = [empty(count, *x.form[2], dtype=x.dtype, device=device) for x in self._results]
        self._made.append(empty(count, dtype=self._torch.bool, device=device))

    def _reply_bytes_for(self, shape: Any) -> int | None:
        is_list = shape and shape[0] and shape[1:] == self._key_shape
        size = shape[0] * self._row_bytes if is_list else 0
        return size if 0 < size <= self._MOST_REPLY_BYTES else None

    def _read(self, reply: Reply) -> FindResult:
        message = reply.message
        rows = self._result(reply, 0, "", message.rows)
        found = self._found(rows, message.rows)
        columns = {}
        for at, column in enumerate(message.columns[:], 1):
            name = column.name
            columns[name] = self._result(reply, at, name, column.values)
        return FindResult(rows=rows, found=found, columns=columns)

    def _found(self, rows: Any, tensor: Message) -> Any:
        return self._torch.ge(rows, self._zero, out=self._made[-1] if self._made else None)

    def _result(self, reply: Reply, at: int, name: str, tensor: Message) -> Any:
        """It is not the expected one if the table has changed since the handle learned of it."""
        made, (count, *shape) = self._made, tensor.shape[:]
        if (
            at < len(made) - 1
            and (name, tensor.dtype, shape) == self._results[at].form
            and count == self._shape[0]
        ):
            return self._filled(made[at], reply, tensor)
        return reply.array(tensor)


class _InlineFind(_Find):
    """Its keys and results go in the messages, which for a few is quicker than a staging buffer.

    With GPU tensors this process then launches no kernel, and the server shares no memory with it.
    """

    stages_itself = False
    _MOST_REPLY_BYTES = SMALL_BYTES - 1
    # Each use leaves its keys behind in the message.
    _MOST_USES = 100

    def __init__(self, key: TensorType, device: Any, types: list[tuple[str, TensorType]]) -> None:
        super().__init__(key, device, types)
        self.is_on_gpu, self.uses_left = False, min(self.uses_left, self._MOST_USES)
        self._on_host = ctypes.create_string_buffer(SMALL_BYTES)
        # What the copies to the GPU are reading.
        self._sources: list[bytes] = []

    def attach_inputs(self) -> None:
        address, size, gpu = self._input.data_ptr(), self.input_bytes, self.kind.gpu
        if gpu is None:
            self._list.data = ctypes.string_at(address, size)
        else:
            gpu.call("cuMemcpyDtoHAsync_v2", self._on_host, address, size, self.kind.stream)
            gpu.wait(self.kind.stream)
            self._list.data = self._on_host[:size]

    def _read(self, reply: Reply) -> FindResult:
        try:
            return super()._read(reply)
        finally:
            if (gpu := self.kind.gpu) is not None:
                gpu.wait(self.kind.stream)
                self._sources.clear()

    def _filled(self, result: Any, reply: Reply, tensor: Message) -> Any:
        data = tensor.data
        return self._copied(data, result) if len(data) == result.nbytes else reply.array(tensor)

    def _found(self, rows: Any, tensor: Message) -> Any:
        if not self._made or len(data := tensor.data) != self._made[0].nbytes:
            return super()._found(rows, tensor)
        return self._copied((np.frombuffer(data, "<i8") >= 0).tobytes(), self._made[-1])

    def _copied(self, data: bytes, result: Any) -> Any:
        if (gpu := self.kind.gpu) is None:
            ctypes.memmove(result.data_ptr(), data, len(data))
        else:
            self._sources.append(data)
            gpu.call("cuMemcpyHtoDAsync_v2", result.data_ptr(), data, len(data), self.kind.stream)
        return result
