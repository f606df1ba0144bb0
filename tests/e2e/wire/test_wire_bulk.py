"""Every call with tensors gives the same results at every size, by every route to the server."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from wire import array, tensor
from wire_grpc import KIB, MIB, column, grid_spec, joined, table_spec
from wire_socket import GPU, HOST, StagingRoute

# The server moves tensors of these sizes and more in other ways than smaller ones.
THRESHOLDS = {"small": 64, "32KiB": 32 * KIB, "64KiB": 64 * KIB, "256KiB": 256 * KIB, "1MiB": MIB}
STAGINGS = {
    "host_buffer": (HOST, 0),
    "host_buffer_odd": (HOST, 1),
    "gpu_buffer": (GPU, 0),
    "gpu_buffer_odd": (GPU, 1),
}
COLUMNS = {"pair": ("float32", 2), "flag": ("bool",), "odd": ("uint8", 3)}
HIGHEST = {"name": "highest", "rule": "FEATURE_RULE_MAX"}

each_threshold = pytest.mark.parametrize("size", THRESHOLDS.values(), ids=THRESHOLDS)


@pytest.fixture(params=["unary", "pipeline", "socket", *STAGINGS])
def route(request, connection, same_host):
    if request.param == "pipeline":
        with connection.pipeline() as pipeline:
            pipeline.scan, pipeline.scan_voxels = connection.scan, connection.scan_voxels
            yield pipeline
    elif request.param in STAGINGS:
        kind, skew = STAGINGS[request.param]
        yield StagingRoute(same_host, kind, 8 * MIB, skew)
    else:
        yield connection if request.param == "unary" else same_host


def counts_around(size, element_bytes):
    """The most elements that stay under the size, and the fewest that reach it."""
    return [size // element_bytes - 1, size // element_bytes]


def distinct_keys(count):
    return (np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15).view(np.int64)


def random_values(count):
    random = np.random.default_rng(count)
    return {
        "pair": random.random((count, 2), np.float32),
        "flag": random.random(count) < 0.5,
        "odd": random.integers(0, 256, (count, 3), np.uint8),
    }


def as_columns(values):
    return [column(name, each, each.dtype.name) for name, each in values.items()]


def assert_columns(columns, values, chosen=slice(None)):
    assert [each.name for each in columns] == list(values)
    for each in columns:
        assert_array_equal(array(each.values), values[each.name][chosen], each.name, strict=True)


def lattice_points(count):
    """Two points in each cell of a line along x, in falling order, with a feature."""
    cells = (count - 1 - np.arange(count)) // 2
    position = np.c_[cells + 0.5, np.full(count, 1.25), np.full(count, -0.5)]
    return cells, np.c_[position, np.arange(count)]


@each_threshold
def test_keys_and_values_go_in_and_come_back(route, name, size):
    route.run("create_session", name=name, table=table_spec(COLUMNS))
    for count in counts_around(size, 8):
        keys, values, rows = distinct_keys(count), random_values(count), np.arange(count)
        backwards = slice(None, None, -1)
        route.run("clear_session", name=name)

        done = route.run(
            "insert",
            name=name,
            keys=tensor(keys),
            columns=as_columns(values),
            return_columns={"names": COLUMNS},
        )
        assert_array_equal(array(done.rows), rows)
        assert_array_equal(array(done.inserted), np.ones(count, bool))
        assert_columns(done.columns, values)

        lookups = [{"name": name, "keys": tensor(x)} for x in (keys[backwards], keys[:1], keys)]
        many = route.run("find_many", finds=lookups).finds
        found = [route.run("find", **lookups[0]), *many]
        for got, chosen in zip(found, [backwards, backwards, slice(1), slice(None)], strict=True):
            assert_array_equal(array(got.rows), rows[chosen])
            assert_columns(got.columns, values, chosen)

        read = route.run("read_rows", name=name, rows=tensor(rows[backwards]))
        assert_array_equal(array(read.keys), keys[backwards])
        assert_columns(read.columns, values, backwards)

        erased = route.run("erase", name=name, keys=tensor(np.where(rows % 3, keys, 0))).erased
        assert_array_equal(array(erased), rows % 3 > 0)
    route.run("delete_session", name=name)


@each_threshold
def test_imported_rows_come_back_in_a_scan_and_when_evicted(route, name, size):
    for count in counts_around(size, 8):
        keys, values, rows = distinct_keys(count), random_values(count), np.arange(count) * 2
        spec = table_spec(COLUMNS, max_rows=count, when_full="WHEN_FULL_EVICT")
        route.run("create_session", name=name, table=spec)
        batch = {"rows": tensor(rows), "keys": tensor(keys), "columns": as_columns(values)}
        route.run("import_rows", name=name, batch=batch)

        pages = route.scan(name=name, page_rows=count)
        assert_array_equal(joined(pages, "rows"), rows)
        assert_array_equal(joined(pages, "keys"), keys)
        pairs = [page.columns[0] for page in pages]
        assert_array_equal(joined(pairs, "values"), values["pair"])

        others = tensor(np.arange(count))
        evicted = route.run("insert", name=name, keys=others, return_evicted=True).evicted
        assert_array_equal(array(evicted.keys), keys)
        assert_columns(evicted.columns, values)
        route.run("delete_session", name=name)


@each_threshold
def test_points_go_into_a_grid_and_their_voxels_come_back(route, name, size):
    route.run("create_session", name=name, grid=grid_spec(features=[HIGHEST]))
    for count in counts_around(size, 32):
        cells, points = lattice_points(count)
        coords = np.c_[cells, np.ones(count), -np.ones(count)].astype(np.int32)
        is_first = np.diff(cells, prepend=-1) != 0
        given = {"name": name, "points": tensor(points, "float64")}
        done = route.run("insert_points", **given, time=7)
        assert (done.points_kept, done.new_voxels) == (count, cells[0] + 1)

        nearest = route.run("find_nearest", **given, radius=0.5)
        assert array(nearest.distances).max() < 1e-6
        by_cell = route.run("find_voxels", name=name, cells=tensor(coords, "int32"))
        for got in (route.run("find_voxels", **given), by_cell, nearest):
            assert_array_equal(array(got.rows), cells[0] - cells)
            assert_array_equal(array(got.coords), coords)
            assert_array_equal(array(got.counts), np.bincount(cells)[cells])
            assert_array_equal(array(got.centroids).round(6), points[:, :3])
            assert_array_equal(array(got.times), np.full(count, 7))
            assert_array_equal(array(got.features[0].values), count - 1 - 2 * cells)

        pages = route.scan_voxels(name=name)
        assert_array_equal(joined(pages, "coords"), coords[is_first])

        erased = route.run("erase_voxels", name=name, cells=tensor(coords, "int32")).erased
        assert_array_equal(array(erased), is_first)
        route.run("clear_session", name=name)
    route.run("delete_session", name=name)


@each_threshold
def test_points_are_voxelized(route, size):
    for count in counts_around(size, 32):
        cells, points = lattice_points(count)
        settings = {"voxel_size": [1, 1, 1], "max_points_per_voxel": 1}
        settings |= {"dense": True, "means": True, "point_voxels": True}
        got = route.run("voxelize", points=tensor(points, "float64"), settings=settings)
        voxels, first_points = np.unique(cells, return_index=True)
        assert_array_equal(array(got.voxel_coords), np.outer(voxels, [1, 0, 0]))
        assert_array_equal(array(got.point_indices), first_points)
        assert_array_equal(array(got.point_row_splits), np.arange(len(voxels) + 1))
        assert_array_equal(array(got.point_voxels), cells)
        assert_array_equal(array(got.voxels)[:, 0], points[first_points])
        assert_array_equal(array(got.means), points[first_points])
        assert_array_equal(array(got.counts), np.ones(len(voxels)))


@each_threshold
def test_each_point_may_be_a_batch_item_of_its_own(route, size):
    for count in counts_around(size, 8):
        splits, points = np.arange(count), tensor(np.zeros((count - 1, 1)), "float32")
        settings = {"voxel_size": [1], "range_min": [0], "range_max": [4], "batch_index": True}
        got = route.run("voxelize", points=points, row_splits=tensor(splits), settings=settings)
        assert_array_equal(array(got.batch_splits), splits)
        assert_array_equal(array(got.voxel_coords), np.outer(splits[:-1], [1, 0]))


def test_tensors_may_be_empty(route, name):
    route.run("create_session", name=name, table=table_spec(COLUMNS))
    nothing = {"name": name, "keys": tensor([])}
    assert route.run("insert", **nothing, columns=as_columns(random_values(0))).rows.shape == [0]
    assert_columns(route.run("find", **nothing).columns, random_values(0))
