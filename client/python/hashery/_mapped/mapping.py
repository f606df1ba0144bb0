"""One table's memory in the native library. native/hashery_views.h describes each call."""

import functools
import struct
import weakref
from ctypes import byref, c_void_p
from typing import Any, NamedTuple

from hashery import _arguments, _native
from hashery._embeddings.entries import VECTOR_DTYPES, result_dtype, write_padding_key
from hashery._errors import InvalidArgumentError
from hashery._info import SessionInfo
from hashery._protocol import DTYPES, POOL_MODES, message
from hashery._tensors.cuda import find_gpu
from hashery._tensors.tensor import TensorType, column_field, stored_type

_POOL_SETTINGS = struct.Struct("=4q16s")
_MOST_PADDING_BYTES = 16
_MOST_KNOWN_SETTINGS = 256


class PoolSettings(NamedTuple):
    """The arguments of a pool that seldom change."""

    # The end of a HasheryPool.
    packed: bytes
    result: TensorType
    is_mean: bool


class Mapping:
    """It never changes once it has its pieces. `identity` tells whether another would differ."""

    def __init__(self, info: SessionInfo, identity: object, layout: bytes, lease: int) -> None:
        assert info.key is not None
        self.info, self.identity = info, identity
        self.key, self.key_shape = info.key, stored_type(info.key).shape
        self.numbers = {name: number for number, name in enumerate(info.columns)}
        self._known_settings: dict[object, PoolSettings] = {}
        self._library, handle = _native.library(), c_void_p()
        _native.check(self._library.hashery_view_begin(layout, len(layout), lease, byref(handle)))
        # The driver may be gone at exit, and the end of the process frees the memory anyway.
        weakref.finalize(self, self._library.hashery_view_free, handle).atexit = False
        self._handle = handle
        self.ordinal: int = self._library.hashery_view_gpu(handle)
        self.gpu = find_gpu(self.ordinal) if self.ordinal >= 0 else None
        self.find = functools.partial(self._library.hashery_view_find, handle)
        self.pool = functools.partial(self._library.hashery_view_pool, handle)

    def add_piece(self, descriptor: int) -> None:
        _native.check(self._library.hashery_view_add_piece(self._handle, descriptor))

    def close(self) -> None:
        self._library.hashery_view_close(self._handle)

    def column_type(self, name: str) -> TensorType:
        if (kind := self.info.columns.get(name)) is not None:
            return kind
        if name in self.info.state_columns:
            raise InvalidArgumentError(f"{column_field(name)}: an optimizer's state is not mapped")
        known = ", ".join(self.info.columns) or "no columns"
        raise InvalidArgumentError(f"unknown {column_field(name)}: the table has {known}")

    def pool_settings(self, *given: Any) -> PoolSettings:
        """Takes a pool's `column`, `mode`, `padding_key` and `dtype`."""
        try:
            return self._known_settings[given]
        except (KeyError, TypeError):
            settings = self._read_settings(*given)
        is_plain = given[2] is None or type(given[2]) in (int, str, bytes)
        if is_plain and len(self._known_settings) < _MOST_KNOWN_SETTINGS:
            self._known_settings[given] = settings
        return settings

    def _read_settings(self, column: Any, mode: Any, padding_key: Any, dtype: Any) -> PoolSettings:
        vector = self.column_type(_arguments.text("column", column))
        if vector.dtype not in VECTOR_DTYPES:
            raise InvalidArgumentError(
                f"{column_field(column)}: dtype: got {vector.dtype}, expected float32, float16 or "
                "bfloat16"
            )
        result = vector if dtype is None else TensorType(result_dtype(dtype), vector.shape)
        padding = message("Tensor")
        if padding_key is not None:
            write_padding_key(padding, padding_key, self.key)
        if len(padding.data) > _MOST_PADDING_BYTES:
            raise InvalidArgumentError(
                f"padding_key: got {len(padding.data)} bytes, expected at most "
                f"{_MOST_PADDING_BYTES}; leave such keys out of their bags instead"
            )
        numbers = self.numbers[column], _arguments.choice("mode", mode, POOL_MODES)
        packed = _POOL_SETTINGS.pack(
            *numbers, DTYPES[result.dtype], padding_key is not None, padding.data
        )
        return PoolSettings(packed, result, mode == "mean")
