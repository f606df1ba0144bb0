"""Which shard a key or a row is on, and what share of a total each shard gets."""

import math

import numpy as np

from hashery._protocol import Message, declared_totals
from hashery._tensors.convert import Array
from hashery._threads import in_pieces

MOST_SHARDS = 1024
# Up to this many, a pass for each shard is quicker than a sort.
_MOST_SHARDS_TO_SIFT = 16
# The hashes of this many keys stay in a core's cache from one step to the next.
_HASHED_TOGETHER = 2**16

# Stored tables depend on these, so they never change.
_START = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = (
    (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)),
    (np.uint64(27), np.uint64(0x94D049BB133111EB)),
)
_LAST_SHIFT = np.uint64(31)
_HALF = np.uint64(32)
_WORD = np.dtype("<u8")


def shard_of_keys(keys: Array, shards: int) -> Array:
    """Each key's shard, as uint16[n]. The keys are in their stored type."""
    chosen = np.empty(len(keys), np.uint16)

    def route(piece: slice) -> None:
        for start in range(piece.start, piece.stop, _HASHED_TOGETHER):
            block = slice(start, min(start + _HASHED_TOGETHER, piece.stop))
            hashes = _hashes_of(keys[block])
            hashes >>= _HALF
            hashes *= np.uint64(shards)
            hashes >>= _HALF
            chosen[block] = hashes

    in_pieces(route, len(keys), len(keys) * _WORD.itemsize)
    return chosen


def shard_of_rows(rows: Array, shards: int) -> Array:
    """Any shard answers for a negative row, so it goes to one that the call needs anyway."""
    return np.where(rows < 0, rows.max(initial=0), rows) % shards


def positions_by_shard(shard_of_each: Array) -> dict[int, Array]:
    """For each shard that has elements, their positions in order. Shard 0 takes an empty call."""
    chosen = shard_of_each.astype(np.uint16, copy=False)
    shards = int(chosen.max(initial=0)) + 1
    if shards <= _MOST_SHARDS_TO_SIFT:
        each: list[Array] = [chosen] * shards

        def sift(some: slice) -> None:
            each[some] = [np.flatnonzero(chosen == shard) for shard in range(shards)[some]]

        in_pieces(sift, shards, shards * chosen.nbytes)
    else:
        # NumPy sorts 16-bit integers by radix, in linear time.
        each = np.split(np.argsort(chosen, kind="stable"), np.bincount(chosen).cumsum()[:-1])
    return {shard: own for shard, own in enumerate(each) if len(own)} or {0: each[0]}


def local_rows(rows: Array, shards: int) -> Array:
    return np.where(rows < 0, -1, rows // shards)


def global_rows(rows: Array, shard: int, shards: int) -> Array:
    """A miss stays -1."""
    whole: Array = rows * shards
    whole += shard
    return np.maximum(whole, -1, out=whole)


def share_of(total: int, shard: int, shards: int) -> int:
    """How many of the numbers below `total` are the shard's. The server refuses a negative one."""
    return total if total < 0 else total // shards + (shard < total % shards)


def take_shares(part: Message, whole: Message, shard: int, shards: int) -> None:
    """Gives a shard's message its share of each field that is declared as a total."""
    for name in declared_totals(whole.DESCRIPTOR):
        setattr(part, name, share_of(getattr(whole, name), shard, shards))


def _hashes_of(keys: Array) -> Array:
    hashes, shifted = np.full(len(keys), _START), np.empty(len(keys), np.uint64)
    for words in _words_of(keys).T:
        hashes ^= words
        for shift, factor in _ROUNDS:
            hashes ^= np.right_shift(hashes, shift, out=shifted)
            hashes *= factor
        hashes ^= np.right_shift(hashes, _LAST_SHIFT, out=shifted)
    return hashes


def _words_of(keys: Array) -> Array:
    key_bytes = math.prod(keys.shape[1:]) * keys.itemsize
    data = np.ascontiguousarray(keys).reshape(-1).view(np.uint8).reshape(len(keys), key_bytes)
    if padding := -key_bytes % _WORD.itemsize:
        data = np.concatenate([data, np.zeros((len(keys), padding), np.uint8)], axis=1)
    return data.view(_WORD)
