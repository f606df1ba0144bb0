"""What calls return. Every array is the caller's own, and of the kind that the call was given."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

# A NumPy array, or a tensor of the library, and on the device, that the call's input came from.
Tensor: TypeAlias = Any


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithColumns:
    columns: dict[str, Tensor]

    # Otherwise Python would iterate by asking for the columns 0, 1 and so on.
    __iter__ = __reversed__ = None

    def __getitem__(self, name: str) -> Tensor:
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

    rows: Tensor
    keys: Tensor
    found: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return (
            f"<hashery.RowBatch: {math.prod(self.rows.shape)} rows, columns {list(self.columns)}>"
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class RowChanges(RowBatch):
    """A page of a table's delta: the rows that were written, and the keys that were `erased`."""

    erased: Tensor

    def __bool__(self) -> bool:
        return bool(len(self) or len(self.erased))

    def __repr__(self) -> str:
        counts = f"{len(self)} written, {len(self.erased)} erased"
        return f"<hashery.RowChanges: {counts}, columns {list(self.columns)}>"


@dataclass(frozen=True, eq=False, kw_only=True)
class InsertResult(_WithColumns):
    """Each key's row, and whether that element added its key. A skipped key has row -1.

    `result[name]` gives a column that `return_columns` named. `evicted` is None unless
    `return_evicted` asked for it.
    """

    rows: Tensor
    inserted: Tensor
    evicted: RowBatch | None

    def __repr__(self) -> str:
        inserted = f"{int(self.inserted.sum())} of {math.prod(self.rows.shape)} keys inserted"
        return f"<hashery.InsertResult: {inserted}>"


@dataclass(frozen=True, eq=False, kw_only=True)
class FindResult(_WithColumns):
    """Each key's row and values. A miss has row -1 and defaults; `result[name]` gives a column."""

    rows: Tensor
    found: Tensor

    def __repr__(self) -> str:
        found = f"{int(self.found.sum())} of {math.prod(self.rows.shape)} keys found"
        return f"<hashery.FindResult: {found}, columns {list(self.columns)}>"


@dataclass(frozen=True, eq=False, kw_only=True)
class EraseResult:
    """Whether each element removed its key."""

    erased: Tensor

    def __repr__(self) -> str:
        erased = f"{int(self.erased.sum())} of {math.prod(self.erased.shape)} keys erased"
        return f"<hashery.EraseResult: {erased}>"


@dataclass(frozen=True, eq=False, kw_only=True)
class PoolResult:
    """The sum or the mean of each bag's vectors."""

    values: Tensor

    def __repr__(self) -> str:
        return f"<hashery.PoolResult: values of shape {list(self.values.shape)}>"


@dataclass(frozen=True, kw_only=True)
class UpdateResult:
    """How many distinct keys had their vectors updated. An absent key is not among them."""

    updated: int


@dataclass(frozen=True, kw_only=True)
class InsertPointsResult:
    """How many points went into a grid, how many voxels they added, and what was left out."""

    points_kept: int
    new_voxels: int
    non_finite_points: int
    out_of_range_points: int
    # Values of features that were NaN or infinite. Their points were kept.
    non_finite_values: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class VoxelBatch:
    """Voxels of a grid. `batch[name]` gives a feature, and only `Grid.nearest` fills `distances`.

    Where there is no voxel, the row is -1, the cell and the count are 0, and every float is NaN.
    `coords` are int32, `rows` and `counts` int64, and the floats float64.
    """

    rows: Tensor
    found: Tensor
    coords: Tensor
    counts: Tensor
    centroids: Tensor
    times: Tensor
    features: dict[str, Tensor]
    distances: Tensor | None
    # From a grid with covariance.
    normals: Tensor | None = None
    covariances: Tensor | None = None

    __iter__ = __reversed__ = None

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.features:
            raise KeyError(f"no feature {name!r} in this result, which has {list(self.features)}")
        return self.features[name]

    def __contains__(self, name: object) -> bool:
        return name in self.features

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        found = f"{int(self.found.sum())} of {math.prod(self.rows.shape)} voxels found"
        return f"<hashery.VoxelBatch: {found}, features {list(self.features)}>"


@dataclass(frozen=True, eq=False, kw_only=True)
class VoxelChanges(VoxelBatch):
    """A page of a grid's delta: the voxels that were written, and the cells that were `erased`."""

    erased: Tensor

    def __bool__(self) -> bool:
        return bool(len(self) or len(self.erased))

    def __repr__(self) -> str:
        return f"<hashery.VoxelChanges: {len(self)} written, {len(self.erased)} erased>"


@dataclass(frozen=True, eq=False, kw_only=True)
class Registration:
    """Where a scan is in a grid. Use `pose` only if `converged`; otherwise `problem` says why not.

    `pose`, 4x4, and `information`, 6x6, are NumPy arrays whatever the points were. `information` is
    the inverse covariance of a small turn and then shift, in the scan's own frame. `inliers` counts
    the scan's flat voxels that lie on the grid's planes, and `rmse` is their distance from those.
    `overlap` is their share, among the surfaces that face the direction in which it is lowest.
    """

    pose: Tensor
    converged: bool
    problem: str | None
    inliers: int
    rmse: float
    overlap: float
    information: Tensor
    iterations: int

    def __repr__(self) -> str:
        fit = f"converged, {self.inliers} inliers, rmse {self.rmse:.3g}"
        return f"<hashery.Registration: {self.problem or fit}>"


@dataclass(frozen=True, kw_only=True)
class MergeResult:
    """How many voxels a merge brought, and how many of those were new to the grid."""

    voxels: int
    new_voxels: int


@dataclass(frozen=True, eq=False, kw_only=True)
class EraseVoxelsResult:
    """How many voxels went. For an erase by `cells`, `erased` says which cells removed one."""

    count: int
    erased: Tensor | None

    def __repr__(self) -> str:
        return f"<hashery.EraseVoxelsResult: {self.count} voxels erased>"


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
    from `batch_splits[b]` up to `batch_splits[b + 1]`. An array that the call did not ask for is
    None.
    """

    voxel_coords: Tensor
    point_indices: Tensor | None
    point_row_splits: Tensor | None
    batch_splits: Tensor
    voxels: Tensor | None
    counts: Tensor | None
    means: Tensor | None
    point_voxels: Tensor | None
    grid_shape: tuple[int, ...]
    range_min: tuple[float, ...]
    dropped: Dropped
    device: str

    def __repr__(self) -> str:
        kept = f"{len(self.voxel_coords)} voxels"
        if self.point_indices is not None:
            kept = f"{len(self.point_indices)} points in {kept}"
        return f"<hashery.VoxelizeResult: {kept}, grid {self.grid_shape}, on {self.device}>"
