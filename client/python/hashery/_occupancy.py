"""A handle on one occupancy map."""

from collections.abc import Generator
from functools import partial

import numpy as np

from hashery import _arguments
from hashery._calls.reply import Reply, read_as
from hashery._cells import (
    CellBatch,
    CellChanges,
    EraseCellsResult,
    InsertScanResult,
    RaycastResult,
)
from hashery._changes import Delta, read_delta
from hashery._costmap import Costmap
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._grid import pose_numbers
from hashery._handle import pipelined
from hashery._progress import Progress
from hashery._protocol import CELL_STATES, Message
from hashery._regions import Region, write_region
from hashery._session import Session, page_buffer_bytes
from hashery._tensors.points import Points, fine_enough, point_array
from hashery._tensors.tensor import CELL, TensorLike

_CELL_BYTES = 12 + 4
_HIT_BYTES = 1 + 12 + 8
_BLOCK_BYTES = 12 + 512 * 4


class Occupancy(Session):
    """A named map of occupied, free and unknown space, from `Client.create_occupancy`.

    Its cells and their log-odds are OctoMap's. Its length counts blocks of 8 x 8 x 8 cells.
    """

    @property
    def voxel_size(self) -> float:
        """A cell's edge."""
        assert self._info.voxel_size is not None
        return self._info.voxel_size[0]

    @pipelined
    def insert(
        self,
        points: Points,
        *,
        pose: TensorLike | None = None,
        origin: TensorLike = 0,
        min_range: float = 0,
        max_range: float | None = None,
    ) -> InsertScanResult:
        """Casts a ray from the sensor to each point of one scan, and updates each cell once.

        `points` and `pose` are as in `Grid.insert`. `origin` is where the sensor is in the points'
        frame. Points nearer to it than `min_range` are left out. A ray longer than `max_range` is
        cut there, and hits nothing.
        """
        request = self._request("InsertScan", read_as(InsertScanResult))
        message = request.message
        request.add_points(message.points, self._array(points), 3)
        if pose is not None:
            message.pose.extend(pose_numbers("pose", fine_enough("pose", pose, self.voxel_size)))
        sensor = fine_enough("origin", origin, self.voxel_size)
        message.origin.extend(_arguments.per_axis("origin", sensor, 3))
        message.min_range = _arguments.real("min_range", min_range)
        if max_range is not None:
            message.max_range = _arguments.real("max_range", max_range)
        return self._run(request)

    @pipelined
    def find(self, points: Points | None = None, *, cells: TensorLike | None = None) -> CellBatch:
        """The cell at each of the points, which are in the map's frame, or each of the cells."""
        if (points is None) == (cells is None):
            raise InvalidArgumentError("find: expected either points or cells")
        request = self._request("FindCells", read_as(CellBatch))
        if cells is None:
            count = request.add_points(request.message.points, self._array(points), 3)
        else:
            count = request.add_list(request.message.cells, "cells", cells, CELL)
        request.reply_bytes = count * _CELL_BYTES
        return self._run(request)

    @pipelined
    def raycast(self, origins: Points, directions: Points, max_range: float) -> RaycastResult:
        """Follows each ray to the first occupied cell, through free and unknown ones.

        `origins` has a position for each direction, or one for all. Directions may have any length.
        """
        request = self._request("CastRays", read_as(RaycastResult))
        message, starts = request.message, self._array(origins)
        count = request.add_points(message.directions, self._array(directions), 3)
        if _shape_of(starts) in ((3,), (1, 3)):
            start = fine_enough("origins", starts, self.voxel_size)
            message.origin.extend(_arguments.floats("origins", start).flat)
        else:
            request.add_points(message.origins, starts, 3)
        message.max_range = _arguments.real("max_range", max_range)
        request.reply_bytes = count * _HIT_BYTES
        return self._run(request)

    def scan(
        self,
        *,
        inside: Region | None = None,
        outside: Region | None = None,
        state: str = "known",
        page_rows: int | None = None,
    ) -> Generator[CellBatch, None, None]:
        """Yields, in pages, the cells whose centers meet every condition given.

        `state` is "known", "occupied" or "free". Other calls go on meanwhile. A page has at most
        `page_rows` cells, or 2 MiB of them.
        """
        first = self._request("ScanCells", _read_page)
        _write_filter(first.message.filter, inside, outside, state)
        first.message.page_rows = _arguments.limit("page_rows", page_rows) or 0
        return self._cell_pages(first.message)

    def changes(
        self, since: str | None = None, *, page_rows: int | None = None
    ) -> Delta[CellChanges]:
        """The blocks in which a cell has changed, `page_rows` at a time. See `Table.changes`."""
        new_request = partial(self._request, "ReadBlockChanges", read_as(CellChanges))
        return read_delta(self, new_request, since, page_rows, _BLOCK_BYTES)

    @pipelined
    def erase(
        self, *, inside: Region | None = None, outside: Region | None = None, state: str = "known"
    ) -> EraseCellsResult:
        """Makes the cells that meet every condition given unknown. `clear` erases them all."""
        request = self._request("EraseCells", read_as(EraseCellsResult))
        _write_filter(request.message.filter, inside, outside, state)
        return self._run(request)

    @pipelined
    def costmap(
        self, z: TensorLike, *, x: TensorLike | None = None, y: TensorLike | None = None
    ) -> Costmap:
        """Flattens the cells whose centers are from `z[0]` to `z[1]` high.

        `x` and `y` are bounds of the same kind. Without them, it ends at the outermost known cells.
        """
        request = self._request("ReadCostmap", read_as(Costmap))
        for axis, bounds in (("z", z), ("x", x), ("y", y)):
            if bounds is not None or axis == "z":
                numbers = _arguments.floats(axis, bounds)
                if numbers.shape != (2,):
                    raise wrong_argument(axis, bounds, "two numbers: the lowest and the highest")
                getattr(request.message, axis).extend(numbers)
        return self._run(request)

    def __repr__(self) -> str:
        where = f"{self.name!r} at {self._servers.address}"
        return f"<hashery.Occupancy {where}: voxel_size {self.voxel_size}>"

    def _array(self, points: Points | None) -> object:
        return point_array(points, (self.voxel_size,) * 3)

    def _cell_pages(self, asked: Message) -> Generator[CellBatch, None, None]:
        with Progress(
            self._servers.shows_progress, f"{self.name}: scan", "cells", None
        ) as progress:
            while True:
                request = self._request("ScanCells", _read_page)
                request.message.MergeFrom(asked)
                request.reply_bytes = page_buffer_bytes(asked.page_rows, _CELL_BYTES)
                page, cursor = self._run(request)
                if len(page):
                    progress.advance(len(page))
                    yield page
                if cursor is None:
                    return
                asked.cursor.ParseFromString(cursor)


def _shape_of(positions: object) -> tuple[int, ...]:
    """Without converting a long list, which `add_points` does with clearer errors."""
    if isinstance(positions, list | tuple):
        return np.array(positions, object).shape if len(positions) <= 3 else ()
    return tuple(getattr(positions, "shape", ()))


def _read_page(reply: Reply) -> tuple[CellBatch, bytes | None]:
    message = reply.message
    cursor = message.cursor.SerializeToString() if message.HasField("cursor") else None
    return reply.result(CellBatch, message), cursor


def _write_filter(
    conditions: Message, inside: Region | None, outside: Region | None, state: str
) -> None:
    if inside is not None:
        write_region(conditions.inside, "inside", inside)
    if outside is not None:
        write_region(conditions.outside, "outside", outside)
    conditions.state = _arguments.choice("state", state, CELL_STATES)
