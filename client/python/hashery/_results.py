"""What calls return. Every array is new and writable."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithColumns:
    columns: dict[str, NDArray[Any]]

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self.columns:
            raise KeyError(f"no column {name!r} in this result, which has {list(self.columns)}")
        return self.columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self.columns


@dataclass(frozen=True, eq=False, kw_only=True)
class RowBatch(_WithColumns):
    """Whole rows: their numbers, keys and values. `batch[name]` gives a column.

    From `Table.read_rows`, a row that holds no key is -1, with zeros for its key and values.
    """

    rows: NDArray[np.int64]
    keys: NDArray[Any]
    found: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<hashery.RowBatch: {len(self)} rows, columns {list(self.columns)}>"


@dataclass(frozen=True, eq=False, kw_only=True)
class InsertResult(_WithColumns):
    """Each key's row, and whether that element added its key. A skipped key has row -1.

    `result[name]` gives a column that `return_columns` named. `evicted` is None unless
    `return_evicted` asked for it.
    """

    rows: NDArray[np.int64]
    inserted: NDArray[np.bool_]
    evicted: RowBatch | None

    def __repr__(self) -> str:
        return f"<hashery.InsertResult: {self.inserted.sum()} of {len(self.rows)} keys inserted>"


@dataclass(frozen=True, eq=False, kw_only=True)
class FindResult(_WithColumns):
    """Each key's row and values. A miss has row -1 and defaults; `result[name]` gives a column."""

    rows: NDArray[np.int64]
    found: NDArray[np.bool_]

    def __repr__(self) -> str:
        found = f"{self.found.sum()} of {len(self.rows)} keys found"
        return f"<hashery.FindResult: {found}, columns {list(self.columns)}>"


@dataclass(frozen=True, eq=False, kw_only=True)
class EraseResult:
    """Whether each element removed its key."""

    erased: NDArray[np.bool_]

    def __repr__(self) -> str:
        return f"<hashery.EraseResult: {self.erased.sum()} of {len(self.erased)} keys erased>"


@dataclass(frozen=True, kw_only=True)
class Dropped:
    """What voxelize left out. A point counts under the first reason that applies."""

    non_finite_points: int
    out_of_range_points: int
    max_voxels_points: int
    max_points_per_voxel_points: int
    voxels: int


@dataclass(frozen=True, eq=False, kw_only=True)
class VoxelizeResult:
    """Voxel `i` is the cell `voxel_coords[i]`, and holds the points whose indices are
    `point_indices[point_row_splits[i]:point_row_splits[i + 1]]`. Batch item `b` has the voxels
    from `batch_splits[b]` up to `batch_splits[b + 1]`.
    """

    voxel_coords: NDArray[np.int32]
    point_indices: NDArray[np.int64]
    point_row_splits: NDArray[np.int64]
    batch_splits: NDArray[np.int64]
    grid_shape: tuple[int, ...]
    range_min: tuple[float, ...]
    dropped: Dropped
    device: str

    def __repr__(self) -> str:
        kept = f"{len(self.point_indices)} points in {len(self.voxel_coords)} voxels"
        return f"<hashery.VoxelizeResult: {kept}, grid {self.grid_shape}, on {self.device}>"
