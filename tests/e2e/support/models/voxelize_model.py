"""Voxelize as docs/voxelize.md states it, one point at a time."""

import itertools

import numpy as np
from numpy.testing import assert_array_equal

import hashery


def quantize(positions, voxel_size, range_min, range_max, convention):
    """Each point's cell, whether it is in range, and the cells on each axis, all x first."""
    size, low, high = (np.asarray(x, positions.dtype) for x in (voxel_size, range_min, range_max))
    with np.errstate(invalid="ignore"):
        if convention == "open3d":
            shape = np.maximum(np.ceil((high - low) * (1 / size)), 1)
            cells = np.minimum(np.trunc((positions - low) * (1 / size)), shape - 1)
            inside = (positions >= low) & (positions <= high)
        else:
            shape = np.floor(((high - low) / size).astype(np.float64) + 0.5)
            cells = np.floor((positions - low) / size)
            inside = (cells >= 0) & (cells < shape)
        return cells.astype(np.int64), inside.all(axis=1), shape.astype(np.int64)


def voxelize(points, *, convention, max_points_per_voxel, max_voxels, row_splits, **lattice):
    """Every field of a result but `voxels`, with the batch item in front of each cell."""
    positions = points[:, : len(lattice["voxel_size"])]
    cells, inside, shape = quantize(positions, convention=convention, **lattice)
    axes = slice(None, None, -1 if convention == "mmcv" else 1)
    voxels, cut, batch_splits = [], [], [0]
    for item, (start, end) in enumerate(itertools.pairwise(row_splits)):
        members = {}
        for point in start + np.flatnonzero(inside[start:end]):
            members.setdefault(tuple(cells[point].tolist()), []).append(point)
        order = list(members) if convention == "mmcv" else sorted(members, key=lambda c: c[::-1])
        kept = order[:max_voxels]
        voxels += [((item, *cell[axes]), members[cell]) for cell in kept]
        cut += [members[cell] for cell in order[len(kept) :]]
        batch_splits.append(len(voxels))

    groups = [group[:max_points_per_voxel] for _, group in voxels]
    point_voxels = np.full(len(points), -1)
    for voxel, (_, group) in enumerate(voxels):
        point_voxels[group] = voxel
    counts = np.array([len(group) for group in groups], np.int32)
    means = [np.cumsum(points[group], 0, np.float64)[-1] / len(group) for group in groups]
    is_finite = np.isfinite(positions).all(axis=1)
    return {
        "voxel_coords": np.array([c for c, _ in voxels], np.int32).reshape(-1, len(shape) + 1),
        "point_indices": np.array(list(itertools.chain(*groups)), np.int64),
        "point_row_splits": np.r_[0, np.cumsum(counts, dtype=np.int64)],
        "batch_splits": np.array(batch_splits),
        "counts": counts,
        "means": np.array(means, points.dtype).reshape(-1, points.shape[1]),
        "point_voxels": point_voxels,
        "grid_shape": tuple(shape[axes].tolist()),
        "dropped": hashery.Dropped(
            non_finite_points=np.sum(~is_finite),
            out_of_range_points=np.sum(is_finite & ~inside),
            max_voxels_points=sum(map(len, cut)),
            max_points_per_voxel_points=np.sum(point_voxels >= 0) - counts.sum(),
            voxels=len(cut),
        ),
    }


def dense(points, expected, max_points_per_voxel):
    voxels = np.zeros(
        (len(expected["counts"]), max_points_per_voxel, points.shape[1]), points.dtype
    )
    is_filled = np.arange(max_points_per_voxel) < expected["counts"][:, None]
    voxels[is_filled] = points[expected["point_indices"]]
    return voxels


def voxelize_fully(client, points, job):
    dense = job["max_points_per_voxel"] is not None
    return client.voxelize(
        points, **job, dense=dense, means=True, point_voxels=True, batch_index=True
    )


def assert_as_modelled(result, points, job):
    expected = voxelize(points, **job)
    if job["max_points_per_voxel"]:
        expected["voxels"] = dense(points, expected, job["max_points_per_voxel"])
    for field, value in expected.items():
        assert_array_equal(getattr(result, field), value, err_msg=f"{field}, {job}", strict=True)
