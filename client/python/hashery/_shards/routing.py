"""Which shard a key or a row is on, and what share of a total each shard gets."""

import math

import numpy as np

from hashery._protocol import Message, declared_totals
from hashery._tensors.convert import Array

MOST_SHARDS = 1024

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
    """Each key's shard, as int64[n]. The keys are in their stored type."""
    hashes = np.full(len(keys), _START)
    for words in _words_of(keys).T:
        hashes ^= words
        for shift, factor in _ROUNDS:
            hashes ^= hashes >> shift
            hashes *= factor
        hashes ^= hashes >> _LAST_SHIFT
    return (((hashes >> _HALF) * np.uint64(shards)) >> _HALF).view(np.int64)


def shard_of_rows(rows: Array, shards: int) -> Array:
    """Any shard answers for a negative row, so it goes to one that the call needs anyway."""
    return np.where(rows < 0, rows.max(initial=0), rows) % shards


def positions_by_shard(shard_of_each: Array) -> dict[int, Array]:
    """For each shard that has elements, their positions in order. Shard 0 takes an empty call."""
    # NumPy sorts 16-bit integers by radix, in linear time.
    order = np.argsort(shard_of_each.astype(np.uint16), kind="stable")
    positions, start = {}, 0
    for shard, count in enumerate(np.bincount(shard_of_each).tolist()):
        if count:
            positions[shard] = order[start : start + count]
            start += count
    return positions or {0: order}


def local_rows(rows: Array, shards: int) -> Array:
    return np.where(rows < 0, -1, rows // shards)


def global_rows(rows: Array, shard: int, shards: int) -> Array:
    return np.where(rows < 0, rows, rows * shards + shard)


def share_of(total: int, shard: int, shards: int) -> int:
    """How many of the numbers below `total` are the shard's. The server refuses a negative one."""
    return total if total < 0 else total // shards + (shard < total % shards)


def take_shares(part: Message, whole: Message, shard: int, shards: int) -> None:
    """Gives a shard's message its share of each field that is declared as a total."""
    for name in declared_totals(whole.DESCRIPTOR):
        setattr(part, name, share_of(getattr(whole, name), shard, shards))


def _words_of(keys: Array) -> Array:
    key_bytes = math.prod(keys.shape[1:]) * keys.itemsize
    data = np.ascontiguousarray(keys).reshape(-1).view(np.uint8).reshape(len(keys), key_bytes)
    if padding := -key_bytes % _WORD.itemsize:
        data = np.concatenate([data, np.zeros((len(keys), padding), np.uint8)], axis=1)
    return data.view(_WORD)
