"""A handle on one grid."""

from collections.abc import Generator
from contextlib import closing

import numpy as np
from numpy.typing import ArrayLike

from hashery import _arguments
from hashery._convert import convert
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._protocol import Message, message
from hashery._regions import Region, write_region
from hashery._results import EraseVoxelsResult, InsertPointsResult, VoxelBatch
from hashery._session import Session
from hashery._tensor import TensorType, read_optional_tensor, read_tensor, write_list, write_points

_CELL = TensorType("int32", (3,))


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
    def features(self) -> dict[str, str]:
        """Each feature's rule, in the order of the points' columns."""
        return dict(self._info.features)

    def insert(
        self,
        points: ArrayLike,
        *,
        pose: ArrayLike | None = None,
        time: float | None = None,
        min_range: float = 0,
        max_range: float | None = None,
    ) -> InsertPointsResult:
        """Adds [n, k] points: x, y, z, then the grid's features. Further columns are ignored.

        `pose` is a 4x4 or 3x4 matrix from the points' frame to the grid's. `time` is on any scale
        that the writers share, and defaults to the server's clock in seconds since 1970. The ranges
        leave out points by their distance from the origin of their own frame.
        """
        request = message("InsertPointsRequest", name=self.name)
        write_points(request.points, points, 3 + len(self._info.features))
        if pose is not None:
            request.pose.extend(_pose_numbers(pose))
        if time is not None:
            request.time = _arguments.real("time", time)
        request.min_range = _arguments.real("min_range", min_range)
        if max_range is not None:
            request.max_range = _arguments.real("max_range", max_range)
        reply = self._channel.call("InsertPoints", request)
        return InsertPointsResult(
            points_kept=reply.points_kept,
            new_voxels=reply.new_voxels,
            non_finite_points=reply.non_finite_points,
            out_of_range_points=reply.out_of_range_points,
        )

    def find(
        self, points: ArrayLike | None = None, *, cells: ArrayLike | None = None
    ) -> VoxelBatch:
        """The voxel at each of the points, which are in the grid's frame, or at each cell."""
        if (points is None) == (cells is None):
            raise InvalidArgumentError("find: expected either points or cells")
        request = message("FindVoxelsRequest", name=self.name)
        if cells is None:
            write_points(request.points, points, 3)
        else:
            write_list(request.cells, "cells", cells, _CELL)
        return _read_voxels(self._channel.call("FindVoxels", request))

    def nearest(self, points: ArrayLike, radius: float) -> VoxelBatch:
        """The voxel whose centroid is nearest to each point, if one is within `radius`."""
        request = message("FindNearestRequest", name=self.name)
        write_points(request.points, points, 3)
        request.radius = _arguments.real("radius", radius)
        return _read_voxels(self._channel.call("FindNearest", request))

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
        request = message("ScanVoxelsRequest", name=self.name)
        _write_filter(request.filter, inside, outside, older_than)
        request.filter.min_count = _arguments.integer("min_count", min_count)
        request.page_rows = _arguments.limit("page_rows", page_rows) or 0
        return self._pages(request)

    def erase(
        self,
        *,
        cells: ArrayLike | None = None,
        inside: Region | None = None,
        outside: Region | None = None,
        older_than: float | None = None,
    ) -> EraseVoxelsResult:
        """Removes the voxels at `cells`, or else those that meet every other condition given."""
        has_filter = any(given is not None for given in (inside, outside, older_than))
        if has_filter == (cells is not None):
            raise InvalidArgumentError(
                "erase: expected either cells, or any of inside, outside and older_than; "
                "clear() erases every voxel"
            )
        request = message("EraseVoxelsRequest", name=self.name)
        if has_filter:
            _write_filter(request.filter, inside, outside, older_than)
        else:
            write_list(request.cells, "cells", cells, _CELL)
        reply = self._channel.call("EraseVoxels", request)
        erased = None if has_filter else read_tensor(reply.erased)
        return EraseVoxelsResult(count=reply.count, erased=erased)

    def __repr__(self) -> str:
        features = ", ".join(f"{name} {rule}" for name, rule in self._info.features.items())
        schema = f"voxel_size {self.voxel_size}, "
        schema += f"features {features}" if features else "no features"
        return f"<hashery.Grid {self.name!r} at {self._channel.address}: {schema}>"

    def _pages(self, request: Message) -> Generator[VoxelBatch, None, None]:
        with closing(self._channel.stream("ScanVoxels", request)) as replies:
            for reply in replies:
                yield _read_voxels(reply)


def _pose_numbers(given: object) -> list[float]:
    matrix = convert("pose", given, "float64")
    if matrix.shape not in ((4, 4), (3, 4)):
        raise InvalidArgumentError(f"pose: got shape {list(matrix.shape)}, expected 4x4 or 3x4")
    if len(matrix) == 4 and not np.allclose(matrix[3], [0, 0, 0, 1], rtol=0, atol=1e-6):
        expected = "[0, 0, 0, 1]; the translation goes in the last column"
        raise wrong_argument("pose: last row", matrix[3].tolist(), expected)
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


def _read_voxels(reply: Message) -> VoxelBatch:
    rows = read_tensor(reply.rows)
    return VoxelBatch(
        rows=rows,
        found=rows >= 0,
        coords=read_tensor(reply.coords),
        counts=read_tensor(reply.counts),
        centroids=read_tensor(reply.centroids),
        times=read_tensor(reply.times),
        features={feature.name: read_tensor(feature.values) for feature in reply.features},
        distances=read_optional_tensor(reply, "distances"),
    )
