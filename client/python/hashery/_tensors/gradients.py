"""Lets PyTorch's gradients flow through the results that are functions of the points.

The server computes each value. The same function, written in PyTorch, gives only its gradient.
"""

import dataclasses
import sys
from typing import Any

from hashery._results import Tensor, VoxelBatch, VoxelizeResult


def needs_gradient(given: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor):
        return False
    if given.requires_grad and torch.is_grad_enabled():
        return True
    return torch.autograd.forward_ad.unpack_dual(given).tangent is not None


def with_gradient(value: Tensor, formula: Tensor) -> Tensor:
    """A tensor with the bits of `value` and the gradient of `formula`."""
    joined = formula.to(value.dtype).clone()
    joined.detach().copy_(value)
    return joined


def voxels_with_gradients(result: VoxelizeResult, points: Tensor) -> VoxelizeResult:
    """`result` has `point_indices`, and `voxels` or `means`."""
    torch = sys.modules["torch"]
    counts: Tensor = result.counts
    voxels: Tensor = result.voxels
    means: Tensor = result.means
    precision = (means if voxels is None else voxels).dtype
    kept = points.flatten(end_dim=-2)[result.point_indices].to(precision)
    if voxels is not None:
        is_filled = torch.arange(voxels.shape[1], device=counts.device) < counts[:, None]
        voxels = voxels.index_put((is_filled,), kept)
    if means is not None:
        voxel_of_each = torch.repeat_interleave(counts.long(), output_size=len(kept))
        zeros, is_finite = torch.zeros_like(means), kept.isfinite()
        sums = zeros.index_add(0, voxel_of_each, kept.where(is_finite, 0))
        added = zeros.long().index_add(0, voxel_of_each, is_finite.long())
        means = with_gradient(means, sums / added.clamp(min=1))
    return dataclasses.replace(result, voxels=voxels, means=means)


def distances_with_gradients(nearest: VoxelBatch, points: Tensor) -> VoxelBatch:
    """A point that found no voxel gets a gradient of zero."""
    if nearest.centroids.dim() > points.dim():
        points = points[..., None, :]
    offsets = (points[..., :3] - nearest.centroids).where(nearest.found[..., None], 0)
    distances = with_gradient(nearest.distances, offsets.norm(dim=-1))
    return dataclasses.replace(nearest, distances=distances)
