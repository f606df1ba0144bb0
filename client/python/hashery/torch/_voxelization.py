"""Voxelize with the arguments and outputs of mmcv.ops.Voxelization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hashery import _arguments
from hashery._calls.repeated import has_short_way, run_repeated
from hashery._client import Client
from hashery._connect import connect
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._protocol import CONVENTIONS, Message, message
from hashery._tensors.gradients import needs_gradient
from hashery._voxelize import DenseVoxelize
from hashery.torch._eager import call_eagerly

_DYNAMIC = -1
# A transposed scan has more columns than this.
_MOST_FEATURES = 256
_PLAIN_NUMBERS = frozenset((int, float))


class Voxelization(torch.nn.Module):
    """Groups [n, k] points, whose first columns are x, y and z, as mmcv's module of this name does.

    A call returns `(voxels, coords, counts)` on the points' device: [m, max_num_points, k] padded
    with zeros, int32[m, 3] as z, y, x, and int32[m]. `max_voxels` is one limit, or a pair for
    training and for evaluation. If the limit in force or `max_num_points` is -1, a call returns
    only int32[n, 3]: each point's cell, or -1s for a point out of range.

    The result is deterministic whatever `deterministic` says. Without a `client`, the first call
    does `hashery.connect()`.
    """

    def __init__(
        self,
        voxel_size: Sequence[float] | float,
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: Sequence[int] | int = 20000,
        deterministic: bool = True,
        *,
        client: Client | None = None,
    ) -> None:
        super().__init__()
        if client is not None and not isinstance(client, Client):
            raise wrong_argument("client", client, "a hashery.Client, or None")
        limits = list(max_voxels) if isinstance(max_voxels, Sequence) else [max_voxels] * 2
        if len(limits) != 2:
            raise wrong_argument("max_voxels", max_voxels, "a limit, or a (training, testing) pair")
        self.voxel_size = voxel_size
        self.point_cloud_range = point_cloud_range
        self.max_num_points = _limit("max_num_points", max_num_points)
        self.max_voxels = tuple(_limit("max_voxels", limit) for limit in limits)
        self.deterministic = deterministic
        size, low, high = _lattice(self.voxel_size, self.point_cloud_range)
        self.grid_size = torch.from_numpy(np.rint((high - low) / size).astype(np.int64))
        self.pcd_shape = [1, int(self.grid_size[1]), int(self.grid_size[0])]
        self._given_client = self._client = client

    def forward(self, input: torch.Tensor) -> Any:
        return call_eagerly(self._voxelize, input)

    def extra_repr(self) -> str:
        names = ("voxel_size", "point_cloud_range", "max_num_points", "max_voxels", "deterministic")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def __getstate__(self) -> dict[str, Any]:
        # Where a saved model is loaded, the default server may be another one.
        return {**super().__getstate__(), "_client": self._given_client}

    def _voxelize(self, points: torch.Tensor) -> Any:
        if not isinstance(points, torch.Tensor):
            raise wrong_argument("points", type(points).__name__, "a torch.Tensor")
        if not points.is_floating_point() or points.ndim != 2 or points.shape[1] < 3:
            raise InvalidArgumentError(
                f"points: got {points.dtype}{list(points.shape)}, expected floats [n, 3 or more]"
            )
        max_voxels = self.max_voxels[0 if self.training else 1]
        if _DYNAMIC in (self.max_num_points, max_voxels):
            result = self._call(points, ragged=False, point_voxels=True)
            # A point that has no voxel has the index -1, which picks this last row.
            outside = result.voxel_coords.new_full((1, 3), -1)
            return torch.cat([result.voxel_coords, outside])[result.point_voxels]

        if (quick := self._repeat(points, max_voxels)) is not None:
            return quick
        result = self._call(
            points,
            max_points_per_voxel=self.max_num_points,
            max_voxels=max_voxels,
            ragged=False,
            dense=True,
        )
        return result.voxels.to(points.dtype), result.voxel_coords, result.counts

    def _repeat(self, points: torch.Tensor, max_voxels: int) -> Any:
        """The short way, or None. Checking the settings takes longer than a scan on the GPU."""
        servers = self._connected()._servers
        if (
            points.dtype is not torch.float32
            or not has_short_way(servers, points)
            or needs_gradient(points)
        ):
            return None
        size = _numbers("voxel_size", self.voxel_size)
        corners = _numbers("point_cloud_range", self.point_cloud_range)
        settings = size, corners, self.max_num_points, max_voxels
        return run_repeated(
            servers,
            points,
            settings,
            lambda: DenseVoxelize(_dense_settings(*settings), points.device),
        )

    def _call(self, points: torch.Tensor, **options: Any) -> Any:
        size, low, high = _lattice(self.voxel_size, self.point_cloud_range)
        if points.dtype == torch.float64:
            # mmcv counts the cells in float32 for these too, and halves may round the other way.
            cells = np.floor(((high - low) / size).astype(np.float64) + 0.5)
            high = low + cells * size
        else:
            points = points.float()
        if len(points) < points.shape[-1] <= _MOST_FEATURES:
            # Or a nearly empty cloud with many features would be refused as transposed.
            options["row_splits"] = [0, len(points)]
        return self._connected().voxelize(
            points, size, range_min=low, range_max=high, convention="mmcv", **options
        )

    def _connected(self) -> Client:
        if self._client is None:
            self._client = connect()
        return self._client


def _lattice(voxel_size: object, cloud_range: object) -> tuple[NDArray[Any], ...]:
    """The voxel size and the range's corners, rounded to float32 as mmcv rounds them."""
    size = _floats("voxel_size", voxel_size, 3)
    if size.shape != (3,) or not np.all(np.isfinite(size) & (size > 0)):
        raise wrong_argument("voxel_size", voxel_size, "three numbers above 0")
    corners = _floats("point_cloud_range", cloud_range, 1)
    is_box = corners.shape == (6,) and np.isfinite(corners).all()
    if not (is_box and np.all(corners[:3] < corners[3:])):
        expected = "[x_min, y_min, z_min, x_max, y_max, z_max], each min below its max"
        raise wrong_argument("point_cloud_range", cloud_range, expected)
    return size, corners[:3], corners[3:]


def _numbers(field: str, given: Any) -> tuple[float, ...]:
    """An attribute as it is now, in a form that can be hashed."""
    if type(given) in (list, tuple) and _PLAIN_NUMBERS.issuperset(map(type, given)):
        return tuple(given)
    return tuple(_arguments.per_axis(field, given, 3))


def _dense_settings(size: object, corners: object, max_points: int, max_voxels: int) -> Message:
    sizes, low, high = (x.tolist() for x in _lattice(size, corners))
    return message(
        "VoxelizeSettings",
        voxel_size=sizes,
        range_min=low,
        range_max=high,
        max_points_per_voxel=_limit("max_num_points", max_points),
        max_voxels=_limit("max_voxels", max_voxels),
        convention=CONVENTIONS["mmcv"],
        ragged=False,
        dense=True,
    )


def _floats(field: str, given: object, axes: int) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return np.array(_arguments.per_axis(field, given, axes)).astype(np.float32)


def _limit(field: str, given: object) -> int:
    value = _arguments.integer(field, given)
    if value < 1 and value != _DYNAMIC:
        raise wrong_argument(field, value, "at least 1, or -1 for each point's cell")
    return value
