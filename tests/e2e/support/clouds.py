"""Point clouds for tests: real scans, and seeded ones that crowd the borders of their cells."""

import numpy as np


def read_scan(path, features):
    data = path.read_bytes()
    if path.suffix == ".ply":
        header, data = data.split(b"end_header\n", 1)
        assert b"binary_little_endian" in header
        assert header.count(b"property") == header.count(b"property float ") == features
    return np.frombuffer(data, "<f4").reshape(-1, features)


def random_job(seed, dims, dtype):
    """Points with two features, and the arguments of a voxelize call with a range."""
    random = np.random.default_rng([seed, dims])
    size = random.choice([0.05, 0.075, 0.1, 0.16, 0.25, 0.3, 1, 4], dims)
    low = np.round(random.uniform(-50, 10, dims), random.integers(0, 3))
    cells = random.integers(1, max(4, round(20_000 ** (1 / dims))), dims)
    high = low + size * (cells + random.choice([0, 0, 0, 0.3, 0.5, 0.7], dims))

    count = random.integers(1, 3000)
    margin = (high - low) * 0.2 / dims
    spread = random.uniform(low - margin, high + margin, (count, dims))
    borders = (low + size * random.integers(0, cells + 1, (count, dims))).astype(dtype)
    borders = np.nextafter(borders, borders + random.integers(-1, 2, borders.shape).astype(dtype))
    positions = np.where(random.random((count, dims)) < 0.3, borders, spread)
    crowded = random.random(count) < 0.3
    positions[crowded] = positions[random.integers(0, min(count, 20), crowded.sum())]
    points = np.c_[positions, random.normal(0, 100, (count, 2))].astype(dtype)

    cuts = np.sort(random.integers(0, count + 1, random.choice([0, 1, 4])))
    return points, {
        "voxel_size": size,
        "range_min": low,
        "range_max": high,
        "max_points_per_voxel": random.choice([1, 5, 32, None]),
        "max_voxels": random.choice([1, 30, 500, None, None]),
        "row_splits": np.r_[0, cuts, count],
    }


def with_non_finite(points, dims, seed):
    """A copy in which about one point in a hundred has a NaN or an infinity in its position."""
    random = np.random.default_rng(seed)
    spoiled = points.copy()
    rows = np.flatnonzero(random.random(len(points)) < 0.01)
    values = random.choice([np.nan, np.inf, -np.inf], len(rows))
    spoiled[rows, random.integers(0, dims, len(rows))] = values
    return spoiled


def room_points(seed):
    """4,500 points on a floor and two walls, with a centimetre of noise."""
    random = np.random.default_rng(seed)
    points = random.uniform([-3, -2, -1.1], [4, 3, 1.4], (3, 1500, 3))
    points[0, :, 0], points[1, :, 1], points[2, :, 2] = 4.1, 3.1, -1.1
    return points.reshape(-1, 3) + random.normal(0, 0.01, (4500, 3))
