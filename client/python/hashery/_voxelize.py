"""The request and the result of a voxelize call."""

import dataclasses
import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any

from hashery import _arguments
from hashery._calls.repeated import RepeatedRequest
from hashery._calls.reply import Reply, read_as
from hashery._calls.request import Request
from hashery._errors import wrong_argument
from hashery._frames.sources import is_frame, whole_frame
from hashery._protocol import CONVENTIONS, Message
from hashery._results import Tensor, VoxelizeResult
from hashery._tensors.gradients import needs_gradient, voxels_with_gradients
from hashery._tensors.kind import Kind
from hashery._tensors.libraries import kind_of
from hashery._tensors.points import frame_points, is_numbered, point_array
from hashery._tensors.tensor import ROW
from hashery._transport.in_process import Line

# Without `max_voxels`, the bound on dense voxels is far above any real reply. So the reply buffer
# has at most this size, or this many times the points' size. What does not fit comes inline.
_AMPLE_BYTES = 2**28
_AMPLE_GROWTH = 32


def voxelize_request(
    points: object, features: str | Iterable[str] | None, row_splits: object, settings: Message
) -> Request[VoxelizeResult]:
    returns_points = settings.dense or settings.means
    has_names = False
    if is_frame(points):
        names: list[str] | None = None if returns_points else []
        if features is not None:
            names = _arguments.names("features", features, "feature")
        frame = whole_frame("points", points)
        has_names = not is_numbered(frame)
        points = frame_points(frame, settings.voxel_size[:], names, for_means=settings.means)
    elif features is not None:
        raise wrong_argument("features", features, "None, since these points have no named fields")
    else:
        points = point_array(points, settings.voxel_size[:])
    has_gradient, is_ragged = returns_points and needs_gradient(points), settings.ragged
    settings.ragged |= has_gradient

    def finish(result: VoxelizeResult, _: Kind) -> VoxelizeResult:
        if result.dropped.voxels:
            _warn_of_cut(settings)
        if not has_gradient:
            return result
        result = voxels_with_gradients(result, points)
        unasked = {} if is_ragged else {"point_indices": None, "point_row_splits": None}
        return dataclasses.replace(result, **unasked)  # type: ignore[arg-type]

    request = Request("Voxelize", read_as(VoxelizeResult))
    request.finish_with(finish)
    request.message.settings.CopyFrom(settings)
    count = request.add_points(request.message.points, points, len(settings.voxel_size))
    point_bytes, items = request.input_bytes // max(count, 1), 1
    if row_splits is None and has_names and count < request.message.points.shape[1]:
        # Or a few points with many fields would be refused as transposed.
        row_splits = [0, count]
    if row_splits is not None:
        # The server reads them on the host.
        splits = kind_of(row_splits).values("row_splits", row_splits)
        items = request.add_list(request.message.row_splits, "row_splits", splits, ROW)
        items = max(items - 1, 1)
    request.reply_bytes = _reply_buffer_bytes(settings, count, point_bytes, items)
    return request


class DenseVoxelize(RepeatedRequest[tuple[Tensor, Tensor, Tensor]]):
    """From PyTorch's float32 points to `voxels`, `voxel_coords` and `counts`, without gradients."""

    def __init__(self, settings: Message, device: Any) -> None:
        super().__init__("Voxelize", "points", "float32", device)
        self.message.settings.CopyFrom(settings)
        self._settings = settings
        # Of the last reply's `voxels`. The next cloud's are mostly about as many.
        self._last_shape = [0, 0, 0]
        self._last_room = 0

    def place_on(self, line: Line) -> None:
        super().place_on(line)
        last, slots, width = self._last_shape
        if last and width == self._shape[1]:
            most = min(last + last // 4, self._settings.max_voxels)
            empty, int32 = self._input.new_empty, self._torch.int32
            self._made = [
                empty((most, slots, width)),
                empty((most, 3), dtype=int32),
                empty(most, dtype=int32),
            ]
            for room in self._made:
                self._last_room = line.add_room(room)

    def _reply_bytes_for(self, shape: Any) -> int | None:
        count, width = shape
        return None if count < width else _reply_buffer_bytes(self._settings, count, 4 * width, 1)

    def _read(self, reply: Reply) -> tuple[Tensor, Tensor, Tensor]:
        message = reply.message
        if message.dropped.voxels:
            _warn_of_cut(self._settings)
        self._last_shape = shape = message.voxels.shape[:]
        if not self._made or message.counts.staged.buffer != self._last_room:
            return self._fetch(reply)
        (voxels, coords, counts), count = self._made, shape[0]
        if 2 * count < counts.numel():
            # A small result must not keep much more memory alive.
            return voxels[:count].clone(), coords[:count].clone(), counts[:count].clone()
        return voxels.resize_(shape), coords.resize_(count, 3), counts.resize_(count)

    def _fetch(self, reply: Reply) -> tuple[Tensor, Tensor, Tensor]:
        message, torch, self._made = reply.message, self._torch, []

        def result(tensor: Message, dtype: Any) -> Tensor:
            return self._filled(
                torch.empty(*tensor.shape[:], dtype=dtype, device=self._device), reply, tensor
            )

        reply.skip(message.batch_splits)
        voxels = result(message.voxels, torch.float32)
        coords, counts = (
            result(message.voxel_coords, torch.int32),
            result(message.counts, torch.int32),
        )
        return voxels, coords, counts


def _warn_of_cut(settings: Message) -> None:
    """The text has no count, so that Python shows it once for each line that calls."""
    is_mmcv = settings.convention == CONVENTIONS["mmcv"]
    lost = "those that the points reach last" if is_mmcv else "the top of the scene"
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("hashery."):
        level, frame = level + 1, frame.f_back
    warnings.warn(
        f"max_voxels={settings.max_voxels} cut off some voxels, {lost}; raise it to keep them",
        stacklevel=level,
    )


def _reply_buffer_bytes(settings: Message, points: int, point_bytes: int, items: int) -> int:
    voxels = min(points, items * (settings.max_voxels or points))
    cell_count_and_split = 4 * (len(settings.voxel_size) + 1) + 4 + 8
    copies = settings.means + settings.dense * settings.max_points_per_voxel
    indices = points * (settings.ragged + settings.point_voxels) + items + 2
    most = int(voxels * (cell_count_and_split + copies * point_bytes) + 8 * indices)
    return min(most, max(_AMPLE_BYTES, _AMPLE_GROWTH * points * point_bytes))
