"""A client that rewrites its staging buffer in mid-call may get any answer, and harms nothing."""

import contextlib
import threading

import numpy as np
import pytest
from deployment import Deployment
from numpy.testing import assert_array_equal
from waiting import attempts
from wire import array, tensor
from wire_grpc import MIB, Connection, RefusedError, grid_spec, joined, table_spec

COUNT = 40_000
ROUNDS = 10
KEYS = np.arange(COUNT)


@pytest.fixture(scope="module")
def own_server(bin_dir, server):
    with Deployment(bin_dir, server.device) as started:
        yield started


@pytest.fixture
def connection(own_server):
    with Connection(own_server.address) as connected:
        yield connected


@pytest.fixture
def rewriting(same_host, buffer_kind):
    """Gives a staged tensor that keeps changing from one of its versions to the next."""

    @contextlib.contextmanager
    def start(*versions):
        buffer, is_done = same_host.allocate(MIB, buffer_kind), threading.Event()
        contents = [version.tobytes() for version in versions]

        def rewrite():
            while not is_done.is_set():
                for data in contents:
                    buffer.write(0, data)
                    is_done.wait(1e-4)

        staged = buffer.stage(versions[0], versions[0].dtype.name)
        writer = threading.Thread(target=rewrite)
        writer.start()
        try:
            yield staged
        finally:
            is_done.set()
            writer.join()

    return start


def answers(call, *causes):
    """The replies of ROUNDS calls that succeed. Others may fail for one of `causes`."""
    count = 0
    for _ in attempts("calls that succeed"):
        try:
            reply = call()
        except RefusedError as error:
            if not str(error).startswith(causes):
                raise
            continue
        yield reply
        if (count := count + 1) == ROUNDS:
            return


def assert_consistent(connection, name):
    pages = connection.scan(name=name)
    assert connection.session(name).size == sum(page.keys.shape[0] for page in pages)
    for page in pages:
        got = connection.run("find", name=name, keys=page.keys)
        assert (got.rows, got.columns) == (page.rows, page.columns)
    return pages


def assert_kept_through_restart(own_server, scan):
    with Connection(own_server.address) as connection:
        before = scan(connection)
    own_server.restart()
    with Connection(own_server.address) as connection:
        assert scan(connection) == before


@pytest.mark.parametrize("index", ["LINEAR", "CUCKOO", "SLAB"])
def test_changing_keys_leave_each_key_in_one_row(own_server, same_host, rewriting, name, index):
    spec = table_spec({"count": ("int64",)}, index=f"INDEX_KIND_{index}", capacity=4 * COUNT)
    same_host.run("create_session", name=name, table=spec)
    adding = {"columns": [{"name": "count", "values": tensor(KEYS)}], "on_conflict": 3}
    size = 0
    with rewriting(KEYS, KEYS % 7, -KEYS, KEYS[::-1] * 3) as keys:
        for _ in range(ROUNDS):
            size -= array(same_host.run("erase", name=name, keys=keys).erased).sum()
            size += array(same_host.run("insert", name=name, keys=keys, **adding).inserted).sum()
            assert array(same_host.run("find", name=name, keys=keys).rows).min() >= -1
    assert same_host.run("get_session", name=name).size == size
    assert_kept_through_restart(own_server, lambda connection: assert_consistent(connection, name))


def test_changing_bools_are_stored_as_zero_or_one(connection, same_host, rewriting, name):
    same_host.run("create_session", name=name, table=table_spec({"flags": ("bool", 8)}))
    ones = np.ones((COUNT, 8), np.uint8)
    with rewriting(ones.view(bool), (ones * 0xFE).view(bool)) as flags:
        columns = [{"name": "flags", "values": flags}]
        request = {"name": name, "keys": tensor(KEYS), "columns": columns, "on_conflict": 2}
        for _ in answers(lambda: same_host.run("insert", **request), "INVALID_ARGUMENT"):
            stored = connection.run("find", name=name, keys=tensor(KEYS)).columns[0].values
            assert set(stored.data) == {1}


@pytest.mark.parametrize("field", ["rows", "keys"])
def test_a_changing_import_is_whole_or_refused(
    own_server, connection, same_host, rewriting, name, field
):
    same_host.run("create_session", name=name, table=table_spec())
    wild = np.where(KEYS % 2, 2**62, -KEYS)

    def load():
        same_host.run("clear_session", name=name)
        batch = {"rows": tensor(KEYS), "keys": tensor(KEYS), field: changing}
        return same_host.run("import_rows", name=name, batch=batch)

    with rewriting(KEYS, wild, KEYS * 2, KEYS * 0) as changing:
        for _ in answers(load, "INVALID_ARGUMENT", "ALREADY_EXISTS"):
            assert len(joined(assert_consistent(connection, name), "rows")) == COUNT
    assert_kept_through_restart(own_server, lambda connection: assert_consistent(connection, name))


def test_changing_row_numbers_read_only_the_tables_rows(same_host, rewriting, name):
    same_host.run("create_session", name=name, table=table_spec())
    same_host.run("insert", name=name, keys=tensor(KEYS + 1))
    with rewriting(KEYS, KEYS + 2**31, -KEYS * 2**40) as rows:
        for got in answers(lambda: same_host.run("read_rows", name=name, rows=rows)):
            assert_array_equal(array(got.keys), array(got.rows) + 1)


def test_changing_row_splits_are_valid_or_refused(same_host, rewriting):
    splits = np.arange(COUNT + 1)
    settings = {"voxel_size": [1], "range_min": [0], "range_max": [4], "batch_index": True}
    request = {"points": tensor(np.ones((COUNT, 1)), "float32"), "settings": settings}
    with rewriting(splits, np.where(splits % 2, 2**40, -splits)) as changing:
        for got in answers(
            lambda: same_host.run("voxelize", row_splits=changing, **request), "INVALID_ARGUMENT"
        ):
            assert_array_equal(array(got.batch_splits), splits)
            assert_array_equal(array(got.voxel_coords)[:, 0], KEYS)


def changing_points():
    near = np.random.default_rng(2).uniform(0, 20, (COUNT, 4)).astype(np.float32)
    return near, near * np.nan, near * -500, near * 0, near * 1e30


@pytest.mark.parametrize("convention", ["OPEN3D", "MMCV"])
def test_changing_points_are_each_in_at_most_one_voxel(same_host, rewriting, convention):
    settings = {"voxel_size": [1, 1, 1], "convention": f"CONVENTION_{convention}", "means": True}
    with rewriting(*changing_points()) as points:
        for got in answers(
            lambda: same_host.run("voxelize", points=points, settings=settings), "INVALID_ARGUMENT"
        ):
            coords, kept = array(got.voxel_coords), array(got.point_indices)
            assert ((coords >= 0) & (coords < got.grid_shape)).all()
            assert np.bincount(kept, minlength=COUNT).shape == (COUNT,)
            assert len(np.unique(kept)) == len(kept) == array(got.counts).sum()


def test_changing_points_leave_a_grid_consistent(
    own_server, connection, same_host, rewriting, name
):
    same_host.run("create_session", name=name, grid=grid_spec(features=[{"name": "mean"}]))
    kept = 0
    with rewriting(*changing_points()) as points:
        request = {"name": name, "points": points}
        for done in answers(lambda: same_host.run("insert_points", **request), "INVALID_ARGUMENT"):
            kept += done.points_kept
            nearest = same_host.run("find_nearest", **request, radius=0.5)
            assert array(nearest.rows).max() < connection.session(name).end_row
    pages = connection.scan_voxels(name=name)
    assert sum(array(page.counts).sum() for page in pages) == kept
    for page in pages:
        assert connection.run("find_voxels", name=name, cells=page.coords).rows == page.rows
        assert array(page.counts).min() > 0
        assert np.abs(array(page.centroids) - array(page.coords) - 0.5).max() <= 0.5
    assert_kept_through_restart(own_server, lambda connection: connection.scan_voxels(name=name))
