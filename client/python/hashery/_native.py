"""Loads libhashery_native.so, whose functions native/hashery_native.h describes."""

import ctypes
import functools
import os
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import hashery
from hashery._errors import _CODE_NAMES, FailedPreconditionError, error_for

NO_STREAM = -1
HELD_BUFFER = 0xFFFFFFFF

_FILE_NAME = "libhashery_native.so"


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
}


@functools.cache
def library() -> ctypes.CDLL:
    """Its functions release the GIL."""
    path = _find()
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


def check(code: int) -> None:
    """Raises the failure that a function of the library has just returned on this thread."""
    if code:
        message = library().hashery_last_error().decode(errors="replace")
        raise error_for(_CODE_NAMES.get(code, "UNKNOWN"), message)


def _find() -> Path:
    if programs := os.environ.get("HASHERY_BIN_DIR"):
        folders = [Path(programs).absolute().parent / "lib"]
    else:
        server = find_spec("hashery_server")
        places = server.submodule_search_locations if server else None
        folders = [Path(place) / "lib" for place in places or ()]
        package = Path(__file__).resolve().parent
        if package.parts[-3:-1] == ("client", "python"):
            folders.append(package.parents[2] / "build" / "lib")
    for folder in folders:
        if (path := folder / _FILE_NAME).is_file():
            return path
    where = f" in {', '.join(map(str, folders))}" if folders else ""
    raise FailedPreconditionError(
        f'found no {_FILE_NAME}{where}. Run pip install "hashery[server]"'
    )
