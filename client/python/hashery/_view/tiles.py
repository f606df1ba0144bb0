"""A viewer's copy of a map, in tiles. Rerun replaces an entity whole, so each tile is one."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from hashery._tensors.convert import Array

TILE_EDGE = 64
Place: TypeAlias = tuple[int, ...]


class Spots(NamedTuple):
    """What is drawn: for each voxel or occupied cell, its cell, position and colour's value."""

    cells: Array
    positions: Array
    values: Array

    def take(self, which: Array) -> "Spots":
        return Spots(*(each[which] for each in self))


_NONE = Spots(np.empty((0, 3), np.int32), np.empty((0, 3)), np.empty(0))


class Tiles:
    def __init__(self) -> None:
        self._tiles: dict[Place, Spots] = {}
        # The tiles that pages have reached since the last `changed`, as they were then.
        self._before: dict[Place, Spots] = {}

    def clear(self) -> None:
        self._before = self._tiles | self._before
        self._tiles = {}

    def replace(self, units: Array, spots: Spots, edge: int) -> None:
        """Puts `spots` in the place of all that is in `units`, which are cubes of `edge` cells."""
        corners = units * edge
        added = dict(_by_tile(spots.cells))
        for place, members in _by_tile(corners):
            old = self._tiles.get(place, _NONE)
            self._before.setdefault(place, old)
            stays = ~np.isin(_numbers(old.cells, edge), _numbers(corners[members], edge))
            new = spots.take(added[place]) if place in added else _NONE
            self._tiles[place] = Spots(*map(np.concatenate, zip(old.take(stays), new, strict=True)))

    def changed(self) -> dict[Place, Spots]:
        """The tiles that look different than at the last call. One that has gone has no spots."""
        different = {}
        for place, before in self._before.items():
            now = self._tiles.pop(place, _NONE)
            now = now.take(np.argsort(_numbers(now.cells, 1)))
            if len(now.cells):
                self._tiles[place] = now
            if any(a.tobytes() != b.tobytes() for a, b in zip(before, now, strict=True)):
                different[place] = now
        self._before = {}
        return different


def _numbers(cells: Array, edge: int) -> Array:
    """Tells apart the units of one tile."""
    numbers: Array = (cells % TILE_EDGE // edge) @ [1, TILE_EDGE, TILE_EDGE**2]
    return numbers


def _by_tile(cells: Array) -> Iterator[tuple[Place, Array]]:
    """Each tile that the cells are in, with the indices of its own."""
    if not len(cells):
        return
    places = cells // TILE_EDGE
    order = np.lexsort(places.T)
    starts = np.flatnonzero(np.diff(places[order], axis=0).any(axis=1)) + 1
    for members in np.split(order, starts):
        yield tuple(places[members[0]].tolist()), members
