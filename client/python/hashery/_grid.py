"""A handle on one grid."""

import os
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hashery import _arguments
from hashery._calls.reply import Reply, read_as
from hashery._changes import Delta, read_changes_as, read_delta
from hashery._errors import AbortedError, InvalidArgumentError, wrong_argument
from hashery._features import Rule
from hashery._frames.arrow_output import grid_reader
from hashery._grid_export import read_export
from hashery._handle import pipelined
from hashery._protocol import REGISTER_METHODS, Message
from hashery._regions import Region, write_region
from hashery._results import (
    EraseVoxelsResult,
    InsertPointsResult,
    MergeResult,
    Registration,
    VoxelBatch,
    VoxelChanges,
)
from hashery._session import Session
from hashery._tensors.convert import Array
from hashery._tensors.gradients import distances_with_gradients, needs_gradient
from hashery._tensors.points import Points, fine_enough, point_array
from hashery._tensors.tensor import CELL, TensorLike, TensorType

# A row, a cell, a count, a centroid and a time; and each feature or distance.
_VOXEL_BYTES = 8 + 12 + 8 + 24 + 8
_NUMBER_BYTES = 8
_MOST_NEAREST = 128
# A normal and a covariance.
_SHAPE_BYTES = 24 + 72


class Grid(Session):
    """A named map of voxels on a server, from `Client.create_grid` or `Client.grid`.

    Each call happens wholly or not at all, as if its points were taken one at a time, in order.
    """

    @property
    def voxel_size(self) -> tuple[float, ...]:
        """A cell's edge on x, y and z."""
        assert self._info.voxel_size is not None
        return self._info.voxel_size

    @property
    def origin(self) -> tuple[float, ...]:
        """The lower corner of cell (0, 0, 0)."""
        assert self._info.origin is not None
        return self._info.origin

    @property
    def features(self) -> dict[str, Rule]:
        """Each feature's rule, in the order of the points' columns."""
        return dict(self._info.features)

    @property
    def covariance(self) -> bool:
        """Whether each voxel keeps the covariance of its points."""
        return self._info.covariance

    @pipelined
    def insert(
        self,
        points: Points,
        *,
        pose: TensorLike | None = None,
        time: float | None = None,
        min_range: float = 0,
        max_range: float | None = None,
        allow_split: bool = False,
    ) -> InsertPointsResult:
        """Adds [n, k] points: x, y, z, then the grid's features. Further columns are ignored.

        They may also be [H, W, k], or have named fields: a structured array, a dict or a frame.

        `pose` is a 4x4 or 3x4 matrix from the points' frame to the grid's. `time` is on any scale
        that the writers share, and defaults to the server's clock in seconds since 1970. The ranges
        leave out points by their distance from the origin of their own frame.

        With `allow_split`, a call over the server's size limit goes as several, in order.
        """
        request = self._request("InsertPoints", read_as(InsertPointsResult))
        request.allow_split(allow_split)
        message, features = request.message, list(self._info.features)
        message.features.extend(features)
        points = point_array(points, self.voxel_size, features)
        request.add_points(message.points, points, 3 + len(features))
        if pose is not None:
            message.pose.extend(self._pose_numbers(pose))
        if time is not None:
            message.time = _arguments.real("time", time)
        message.min_range = _arguments.real("min_range", min_range)
        if max_range is not None:
            message.max_range = _arguments.real("max_range", max_range)
        return self._run(request)

    @pipelined
    def find(self, points: Points | None = None, *, cells: TensorLike | None = None) -> VoxelBatch:
        """The voxel at each of the points, which are in the grid's frame, or at each cell."""
        if (points is None) == (cells is None):
            raise InvalidArgumentError("find: expected either points or cells")
        request = self._request("FindVoxels", read_as(VoxelBatch))
        if cells is None:
            points = point_array(points, self.voxel_size)
            count = request.add_points(request.message.points, points, 3)
        else:
            count = request.add_list(request.message.cells, "cells", cells, CELL)
        request.reply_bytes = count * self._voxel_bytes()
        return self._run(request)

    @pipelined
    def nearest(self, points: Points, radius: float, k: int | None = None) -> VoxelBatch:
        """The voxel whose centroid is nearest to each point, if one is within `radius`.

        With `k`, each point gets that many, nearest first, along one more axis.
        """
        request = self._request("FindNearest", read_as(VoxelBatch))
        points = point_array(points, self.voxel_size)
        count = request.add_points(request.message.points, points, 3)
        request.message.radius = _arguments.real("radius", radius)
        if k is not None:
            request.message.k = _arguments.small_integer("k", k)
            count *= request.message.k if 0 < request.message.k <= _MOST_NEAREST else 0
        request.reply_bytes = count * (self._voxel_bytes() + _NUMBER_BYTES)
        if needs_gradient(points):
            request.finish_with(lambda nearest, _: distances_with_gradients(nearest, points))
        return self._run(request)

    @pipelined
    def register(
        self,
        points: Points,
        guess: TensorLike | None = None,
        *,
        method: str = "plane",
        max_distance: float | None = None,
        min_overlap: float = 0.25,
        min_range: float = 0,
        max_range: float | None = None,
    ) -> Registration:
        """Finds the pose at which a scan lies on the grid's surfaces. The grid does not change.

        `guess` is a 4x4 or 3x4 matrix, by default the identity. It may be off by about
        `max_distance`, which is 8 voxels unless given. `method` is "plane", for point to plane, or
        "gaussian", for Gaussian to Gaussian. The ranges are as in `insert`.
        """
        request = self._request("RegisterPoints", _read_registration)
        message = request.message
        request.add_points(message.points, point_array(points, self.voxel_size), 3)
        if guess is not None:
            message.guess.extend(pose_numbers("guess", guess))
        message.method = _arguments.choice("method", method, REGISTER_METHODS)
        if max_distance is not None:
            message.max_distance = _arguments.real("max_distance", max_distance)
        message.min_overlap = _arguments.real("min_overlap", min_overlap)
        message.min_range = _arguments.real("min_range", min_range)
        if max_range is not None:
            message.max_range = _arguments.real("max_range", max_range)
        return self._run(request)

    def merge(
        self,
        other: "Grid | str | os.PathLike[str]",
        *,
        pose: TensorLike | None = None,
        allow_split: bool = False,
    ) -> MergeResult:
        """Adds the voxels of a grid on any server, or of a .npz from `hashery grid export`.

        The result is that of inserting their points, but for the rounding of "mean" features. The
        features and `covariance` must agree, and without `pose` the voxel size and origin too.
        With it, each voxel goes whole into the cell of its moved centroid.

        The voxels are all read first, and then go in one request, unless `allow_split`.
        """
        request = self._request("MergeVoxels", read_as(MergeResult))
        request.allow_split(allow_split)
        message = request.message
        if pose is not None:
            message.pose.extend(self._pose_numbers(pose))
        if isinstance(other, Grid):
            cells, states = other._read_states(message.source)
        elif isinstance(other, str | os.PathLike):
            cells, states = read_export(other, message.source)
        else:
            raise wrong_argument("other", type(other).__name__, "a Grid, or the path of an export")
        if len(cells) == 0:
            return MergeResult(voxels=0, new_voxels=0)
        request.add_list(message.cells, "cells", cells, CELL)
        request.add_list(message.states, "states", states, TensorType("uint64", states.shape[1:]))
        return self._run(request)

    def scan(
        self,
        *,
        inside: Region | None = None,
        outside: Region | None = None,
        older_than: float | None = None,
        min_count: int = 0,
        page_rows: int | None = None,
    ) -> Generator[VoxelBatch, None, None]:
        """Yields the voxels that meet every condition given, in row order and in pages.

        Other calls go on meanwhile. A page has at most `page_rows` voxels, or about 2 MiB. The scan
        starts when the first page is asked for, and ends when it is closed or dropped.
        """
        request = self._request("ScanVoxels", read_as(VoxelBatch))
        conditions = request.message.filter
        _write_filter(conditions, inside, outside, older_than)
        conditions.min_count = _arguments.integer("min_count", min_count)
        request.message.page_rows = _arguments.limit("page_rows", page_rows) or 0
        is_whole = not conditions.ListFields()
        return self._pages(request, self._voxel_bytes(), "voxels", is_whole=is_whole)

    def changes(
        self, since: str | None = None, *, page_rows: int | None = None
    ) -> Delta[VoxelChanges]:
        """The voxels that have been written and the cells erased. See `Table.changes`."""
        new_request = partial(self._request, "ReadVoxelChanges", read_changes_as(VoxelChanges))
        return read_delta(self, new_request, since, page_rows, self._voxel_bytes())

    def to_arrow(
        self,
        *,
        inside: Region | None = None,
        outside: Region | None = None,
        older_than: float | None = None,
        min_count: int = 0,
        page_rows: int | None = None,
    ) -> Any:
        """A `scan` as a `pyarrow.RecordBatchReader`, which `insert` takes as points.

        Its columns are the centroid's x, y and z, the features, and coords, count and time.
        """
        pages = self.scan(
            inside=inside,
            outside=outside,
            older_than=older_than,
            min_count=min_count,
            page_rows=page_rows,
        )
        return grid_reader(pages, self._info.features)

    @pipelined
    def erase(
        self,
        *,
        cells: TensorLike | None = None,
        inside: Region | None = None,
        outside: Region | None = None,
        older_than: float | None = None,
        allow_split: bool = False,
    ) -> EraseVoxelsResult:
        """Removes the voxels at `cells`, or else those that meet every other condition given."""
        has_filter = any(given is not None for given in (inside, outside, older_than))
        if has_filter == (cells is not None):
            raise InvalidArgumentError(
                "erase: expected either cells, or any of inside, outside and older_than; "
                "clear() erases every voxel"
            )
        request = self._request("EraseVoxels", read_as(EraseVoxelsResult))
        if has_filter:
            _write_filter(request.message.filter, inside, outside, older_than)
        else:
            request.reply_bytes = request.add_list(request.message.cells, "cells", cells, CELL)
        request.allow_split(allow_split)
        return self._run(request)

    def __repr__(self) -> str:
        features = ", ".join(f"{name} {rule}" for name, rule in self._info.features.items())
        schema = f"voxel_size {self.voxel_size}, "
        schema += f"features {features}" if features else "no features"
        return f"<hashery.Grid {self.name!r} at {self._servers.address}: {schema}>"

    def _pose_numbers(self, pose: TensorLike) -> list[float]:
        return pose_numbers("pose", fine_enough("pose", pose, min(self.voxel_size)))

    def _voxel_bytes(self) -> int:
        shape_bytes = _SHAPE_BYTES if self._info.covariance else 0
        return _VOXEL_BYTES + _NUMBER_BYTES * len(self._info.features) + shape_bytes

    def _read_states(self, spec: Message) -> tuple[Array, Array]:
        """Gives every cell and state, and writes the definition that they go with to `spec`."""

        def read_spec(reply: Reply) -> int:
            spec.CopyFrom(reply.message.grid)
            return int(reply.message.id)

        grid_id = self._run(self._request("GetSession", read_spec))
        request = self._request("ScanVoxels", read_as(_States))
        request.message.with_states = True
        pages = list(self._pages(request, self._voxel_bytes(), "voxels", is_whole=True))
        if self.describe().id != grid_id:
            raise AbortedError(f'grid "{self.name}" was replaced while it was read')
        if not pages:
            return np.empty(0), np.empty(0)
        return np.concatenate([x.coords for x in pages]), np.concatenate([x.states for x in pages])


@dataclass(frozen=True)
class _States:
    coords: Array
    states: Array

    def __len__(self) -> int:
        return len(self.coords)


def _read_registration(reply: Reply) -> Registration:
    message = reply.message
    pose = np.reshape([*message.pose, 0, 0, 0, 1], (4, 4))
    information = np.reshape(message.information[:], (6, 6))
    return reply.result(Registration, message, pose=pose, information=information)


def pose_numbers(field: str, given: object) -> list[float]:
    matrix = _arguments.floats(field, given)
    if matrix.shape not in ((4, 4), (3, 4)):
        raise InvalidArgumentError(f"{field}: got shape {list(matrix.shape)}, expected 4x4 or 3x4")
    if len(matrix) == 4 and not np.allclose(matrix[3], [0, 0, 0, 1], rtol=0, atol=1e-6):
        expected = "[0, 0, 0, 1]; the translation goes in the last column"
        raise wrong_argument(f"{field}: last row", matrix[3].tolist(), expected)
    return [float(number) for number in matrix[:3].flat]


def _write_filter(
    conditions: Message, inside: Region | None, outside: Region | None, older_than: float | None
) -> None:
    if inside is not None:
        write_region(conditions.inside, "inside", inside)
    if outside is not None:
        write_region(conditions.outside, "outside", outside)
    if older_than is not None:
        conditions.older_than = _arguments.real("older_than", older_than)
