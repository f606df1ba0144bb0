"""What an occupancy map's calls return."""

import math
from dataclasses import dataclass

import numpy as np

from hashery._results import Tensor

BLOCK_EDGE = 8


@dataclass(frozen=True, kw_only=True)
class InsertScanResult:
    """The rays that were cast, those cut at `max_range`, the points left out, and the updates."""

    rays: int
    cut_rays: int
    non_finite_points: int
    near_points: int
    hit_cells: int
    missed_cells: int


@dataclass(frozen=True, eq=False, kw_only=True)
class CellBatch:
    """Cells of an occupancy map. An unknown one has NaN, and is neither `occupied` nor `free`."""

    coords: Tensor
    log_odds: Tensor

    @property
    def occupied(self) -> Tensor:
        return self.log_odds >= 0

    @property
    def free(self) -> Tensor:
        return self.log_odds < 0

    def __len__(self) -> int:
        return len(self.log_odds)

    def __repr__(self) -> str:
        states = f"{int(self.occupied.sum())} occupied and {int(self.free.sum())} free"
        return f"<hashery.CellBatch: {states} of {math.prod(self.log_odds.shape)} cells>"


@dataclass(frozen=True, eq=False, kw_only=True)
class RaycastResult:
    """Each ray's first occupied cell, and how far it goes to enter it: zeros and NaN if none."""

    found: Tensor
    coords: Tensor
    distances: Tensor

    def __repr__(self) -> str:
        found = f"{int(self.found.sum())} of {math.prod(self.found.shape)} rays"
        return f"<hashery.RaycastResult: {found} found a cell>"


@dataclass(frozen=True, kw_only=True)
class EraseCellsResult:
    """How many cells became unknown."""

    count: int


@dataclass(frozen=True, eq=False, kw_only=True)
class CellChanges:
    """A page of a map's delta, which travels as whole blocks.

    Block `b` has the cells from `8 * b` on, and `block_log_odds[i]` has them by z, y and x. For a
    copy that is kept by cell, `coords`, `log_odds` and `erased` say the same as a grid's page does.
    """

    blocks: Tensor
    block_log_odds: Tensor
    erased_blocks: Tensor

    @property
    def coords(self) -> Tensor:
        """The known cells of `blocks`."""
        return cells_of(self.blocks, ~np.isnan(self.block_log_odds))

    @property
    def log_odds(self) -> Tensor:
        return self.block_log_odds[~np.isnan(self.block_log_odds)]

    @property
    def erased(self) -> Tensor:
        """The unknown cells of `blocks`, and every cell of `erased_blocks`."""
        whole = np.ones((len(self.erased_blocks), *self.block_log_odds.shape[1:]), bool)
        unknown = cells_of(self.blocks, np.isnan(self.block_log_odds))
        return np.concatenate([cells_of(self.erased_blocks, whole), unknown])

    def __len__(self) -> int:
        return len(self.blocks)

    def __bool__(self) -> bool:
        return bool(len(self.blocks) or len(self.erased_blocks))

    def __repr__(self) -> str:
        counts = f"{len(self.blocks)} blocks written, {len(self.erased_blocks)} erased"
        return f"<hashery.CellChanges: {counts}>"


def cells_of(blocks: Tensor, chosen: Tensor) -> Tensor:
    """The coordinates of the cells that `chosen`, a bool[n, 8, 8, 8], marks in the blocks."""
    block, z, y, x = np.nonzero(chosen)
    return blocks[block] * BLOCK_EDGE + np.stack([x, y, z], axis=-1).astype(np.int32)
