"""Nearest voxels, and scans and erases by region, count and age, against brute force."""

import numpy as np
import pytest
from contents import arrays_of
from deployment import each_transport
from numpy.testing import assert_allclose, assert_array_equal

from hashery import Box, Sphere

pytestmark = each_transport

BOX = Box((-2, -np.inf, -1), (3, 1, np.inf))
BALL = Sphere((1, 0, -0.5), 3)
FILTERS = {
    "inside a box": {"inside": BOX},
    "outside a box": {"outside": BOX},
    "inside a sphere": {"inside": BALL},
    "outside a sphere": {"outside": BALL},
    "old": {"older_than": 2},
    "all at once": {"inside": Sphere(0, 5), "outside": Box(-1, 1), "older_than": 3},
}
each_filter = pytest.mark.parametrize("conditions", FILTERS.values(), ids=FILTERS)


@pytest.fixture
def grid(client, name):
    """A grid with unequal edges, several times, and erased rows."""
    random = np.random.default_rng(3)
    made = client.create_grid(name, (0.4, 0.7, 1), origin=0.05, features={"intensity": "mean"})
    for time in range(4):
        made.insert(random.normal(0, 2.5, (600, 4)), time=time)
    assert made.erase(cells=random.integers(-4, 4, (200, 3))).count > 0
    return made


def is_in(region, positions):
    if isinstance(region, Box):
        return ((positions >= region.min) & (positions <= region.max)).all(axis=1)
    return np.linalg.norm(positions - region.center, axis=1) <= region.radius


def chosen(voxels, inside=None, outside=None, older_than=np.inf, min_count=0):
    mask = (voxels["times"] < older_than) & (voxels["counts"] >= min_count)
    mask &= is_in(inside, voxels["centroids"]) if inside else True
    mask &= ~is_in(outside, voxels["centroids"]) if outside else True
    assert 0 < mask.sum() < len(mask)
    return mask


def assert_subset(got, voxels, mask):
    for field, array in voxels.items():
        assert_array_equal(got[field], array[mask], err_msg=field, strict=True)


@pytest.mark.parametrize("radius", [0, 0.2, 0.7, 3, 50, np.inf])
def test_nearest_agrees_with_brute_force(grid, radius):
    random = np.random.default_rng(4)
    voxels = arrays_of(grid)
    queries = np.r_[
        random.normal(0, 4, (300, 3)), voxels["centroids"][:5], [[40, 0, 0], [1e12] * 3]
    ]
    distances = np.linalg.norm(queries[:, None] - voxels["centroids"], axis=2)
    found = distances.min(axis=1) <= radius
    got = grid.nearest(queries, radius=radius)
    assert_array_equal(got.found, found)
    assert_allclose(got.distances, np.where(found, distances.min(axis=1), np.nan), 1e-12, 1e-12)
    # The last query is so far away that rounding picks among the voxels.
    best, found[-1] = distances.argmin(axis=1), False
    for field, array in (vars(got) | got.features).items():
        if field in voxels:
            assert_array_equal(array[found], voxels[field][best[found]], err_msg=field)


@pytest.mark.parametrize("radius", [1, np.inf])
def test_among_equally_near_voxels_the_lowest_row_wins(client, name, radius):
    grid = client.create_grid(name, 1)
    neighbours = 0.5 + np.r_[np.eye(3), -np.eye(3)][[4, 0, 5, 2, 3, 1]]
    grid.insert(neighbours)
    for row, neighbour in enumerate(neighbours):
        assert grid.nearest([[0.5, 0.5, 0.5]], radius).rows.tolist() == [row]
        grid.erase(cells=np.floor([neighbour]))


def test_a_query_that_is_not_finite_has_no_nearest_voxel(grid):
    got = grid.nearest([[np.nan, 0, 0], [0, np.inf, 0], [0, 0, 0]], np.inf)
    assert got.found.tolist() == [False, False, True]


@each_filter
def test_a_scan_gives_the_voxels_that_meet_every_condition(grid, conditions):
    voxels = arrays_of(grid)
    for counted in (conditions, conditions | {"min_count": 2}):
        assert_subset(arrays_of(grid, **counted), voxels, chosen(voxels, **counted))


@each_filter
def test_an_erase_removes_the_voxels_that_meet_every_condition(grid, conditions):
    voxels = arrays_of(grid)
    mask = chosen(voxels, **conditions)
    done = grid.erase(**conditions)
    assert (done.count, done.erased) == (mask.sum(), None)
    assert_subset(arrays_of(grid), voxels, ~mask)
    assert_array_equal(grid.find(cells=voxels["coords"]).found, ~mask)


def test_pages_are_neither_empty_nor_over_their_size(grid):
    voxels = arrays_of(grid)
    pages = list(grid.scan(min_count=4, page_rows=7))
    assert all(1 <= len(page) <= 7 for page in pages)
    assert sum(map(len, pages)) == chosen(voxels, min_count=4).sum()


def test_a_region_includes_its_border(client, name):
    grid = client.create_grid(name, 1)
    grid.insert([[x + 0.5, 0.5, 0.5] for x in range(4)])
    for region in (Box(0.5, (2.5, 0.5, 0.5)), Sphere(0.5, 2)):
        assert arrays_of(grid, inside=region)["rows"].tolist() == [0, 1, 2]
        assert arrays_of(grid, outside=region)["rows"].tolist() == [3]


def test_a_rolling_map_reuses_its_rows_and_starts_voxels_afresh(client, name):
    grid = client.create_grid(name, 1, features={"top": "max"})
    for x in [*range(0, 100, 10), 0]:
        grid.insert([[x + step, 0, 0, x] for step in range(10)], time=x)
        grid.erase(outside=Sphere((x + 5, 0, 0), 5.5))
    (page,) = grid.scan()
    assert (page.counts.tolist(), page["top"].any(), page.times.any()) == ([1] * 10, False, False)
    assert grid.describe().end_row == 20


def test_a_lost_robots_scan_is_not_compared_with_every_voxel(cpu_client, name):
    """That would be more comparisons than one search may make on the CPU."""
    grid = cpu_client.create_grid(name, 1, durability="none")
    grid.insert(np.indices((250, 250, 1)).reshape(3, -1).T + 0.5)
    lost = np.random.default_rng(0).uniform([0, 900, -9], [250, 990, 9], (5000, 3))
    got = grid.nearest(lost, np.inf)
    np.testing.assert_array_equal(got.coords[:, :2], np.c_[lost[:, 0] // 1, np.full(5000, 249)])
    assert not grid.nearest(lost, 600).found.any()
