"""String keys, which a table holds as their hashes."""

import importlib
from typing import Any

import numpy as np

from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._frames.columns import column_values
from hashery._tensors.convert import Array

HASH_BYTES = 16


def hash_strings(strings: Any) -> Array:
    """The key that each string has in a table with `key="string"`, as uint8[..., 16]."""
    return _hashes("strings", _as_array("strings", column_values("strings", strings)))


def hashed(field: str, given: Any) -> Any:
    """Hashes strings. The hashes themselves, as a scan gives them, stay as they are."""
    if isinstance(given, np.ndarray) and given.dtype.kind == "S":
        raise InvalidArgumentError(
            f"{field}: got {given.dtype.str[1:]}, which may be text or hashes; pass "
            f'np.char.decode({field}, "utf-8") for text, or {field}.view("V16") for hashes'
        )
    if isinstance(given, np.ndarray) and given.dtype.type in (np.uint8, np.void):
        return given
    values = _as_array(field, given)
    first = values.flat[0] if values.size else ""
    if isinstance(first, int):
        # An array of wider integers is more likely a batch of ids that went to the wrong table.
        are_hashes = not isinstance(given, np.ndarray) and values.shape[1:][-1:] == (HASH_BYTES,)
    elif isinstance(first, bytes | bytearray):
        are_hashes = len(first) == HASH_BYTES
    else:
        are_hashes = isinstance(first, np.void)
    return given if are_hashes else _hashes(field, values)


def _as_array(field: str, given: Any) -> Array:
    if np.ma.is_masked(given):
        raise InvalidArgumentError(f"{field}: got masked elements; fill or remove them first")
    try:
        # NumPy's own strings would drop trailing zero bytes, and turn numbers into text.
        values = np.asarray(given, dtype=object)
    except ValueError as error:
        raise InvalidArgumentError(f"{field}: cannot be read as an array: {error}") from None
    if not values.ndim:
        raise wrong_argument(field, given, "a list, even of one")
    return values


def _hashes(field: str, strings: Array) -> Array:
    # Here, so that a program without string keys runs without the package.
    digest = importlib.import_module("xxhash").xxh3_128_digest
    digests = map(digest, map(str.encode, strings.flat))
    try:
        joined = np.fromiter(digests, f"S{HASH_BYTES}", strings.size)
    except UnicodeEncodeError as error:
        raise wrong_argument(field, error.object, "valid Unicode") from None
    except TypeError:
        other = next(value for value in strings.flat if not isinstance(value, str))
        raise wrong_argument(field, other, "a string, in lists that are equally long") from None
    return joined.view(np.uint8).reshape(*strings.shape, HASH_BYTES)
