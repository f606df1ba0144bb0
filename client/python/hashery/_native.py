"""Loads libhashery_native.so, whose functions the headers in native/ describe."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_void_p
from typing import Any

import hashery
from hashery._errors import _CODE_NAMES, AttemptError, FailedPreconditionError, error_for
from hashery._installed import native_library

NO_STREAM = -1
ROOM = 2
HELD_BUFFER = 0xFFFFFFFF
OTHER_RESULTS = -1


class Reply(ctypes.Structure):
    _fields_ = (("message", c_void_p), ("message_bytes", c_int64), ("held_bytes", c_int64))


# Each function's result, and then its arguments. Buffers are packed triples of int64.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "hashery_last_error": (c_char_p,),
    "hashery_server_start": (c_int, POINTER(c_char_p), c_int, c_int, POINTER(c_void_p)),
    "hashery_server_address": (c_char_p, c_void_p),
    "hashery_server_gpu_uuid": (c_void_p, c_void_p),
    "hashery_server_stop": (c_int, c_void_p, c_int),
    "hashery_server_free": (None, c_void_p),
    "hashery_line_open": (c_void_p, c_void_p),
    "hashery_line_close": (None, c_void_p),
    "hashery_line_call": (None, c_void_p, c_void_p, c_int64, c_void_p, c_int64, c_void_p, c_void_p),
    "hashery_line_fetch": (c_int, c_void_p, c_int64, c_int64, c_void_p, c_int),
    "hashery_kept_call_open": (c_int, c_char_p, c_int64, c_char_p, c_int64, POINTER(c_void_p)),
    "hashery_kept_call_close": (None, c_void_p),
    "hashery_kept_call_set_rule": (c_int, c_void_p, c_char_p, c_int64, c_double),
    "hashery_kept_call_run": (c_int, *[c_void_p] * 4, c_int64, *[c_void_p] * 3),
    "hashery_view_begin": (c_int, c_char_p, c_int64, c_int, POINTER(c_void_p)),
    "hashery_view_add_piece": (c_int, c_void_p, c_int),
    "hashery_view_gpu": (c_int, c_void_p),
    "hashery_view_find": (c_int, c_void_p, c_char_p),
    "hashery_view_pool": (c_int, c_void_p, c_char_p),
    "hashery_view_close": (None, c_void_p),
    "hashery_view_free": (None, c_void_p),
}


@functools.cache
def library() -> ctypes.CDLL:
    """Its functions release the GIL."""
    path = native_library()
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        raise FailedPreconditionError(f"cannot load {path}: {error}") from None
    loaded.hashery_version.restype = c_char_p
    if (version := loaded.hashery_version().decode()) != hashery.__version__:
        raise FailedPreconditionError(
            f"{path} is of Hashery {version}, and this package of {hashery.__version__}. Run "
            f'pip install "hashery[server]=={hashery.__version__}"'
        )
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def last_failure(code: int) -> AttemptError:
    """That which a function of the library has just returned on this thread."""
    message = library().hashery_last_error().decode(errors="replace")
    return AttemptError(_CODE_NAMES.get(code, "UNKNOWN"), message)


def check(code: int) -> None:
    if code:
        failure = last_failure(code)
        raise error_for(failure.code, failure.details)
