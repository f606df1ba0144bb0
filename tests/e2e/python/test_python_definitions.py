"""What `exist_ok` insists on, what `like` copies, and what a description says."""

import time

import pytest
from numpy.testing import assert_array_equal
from wire_grpc import on_cpu

import hashery

pytestmark = [on_cpu, pytest.mark.usefixtures("server")]

COLUMNS = {"vector": ("float32", 4), "n": "int8"}
UNUSUAL = {
    "defaults": {"vector": hashery.Normal(1, 2, seed=3), "n": -1},
    "index": "cuckoo",
    "max_rows": 1001,
    "when_full": "evict",
    "ttl": 1e6,
    "memory_limit": 10**9,
    "durability": "none",
}
USUAL = {
    "defaults": None,
    "index": "linear",
    "max_rows": None,
    "when_full": "refuse",
    "ttl": None,
    "memory_limit": None,
    "durability": "sync",
}
DEFINITION = ("key", "columns", "defaults", "index", "max_rows", "when_full", "ttl", "reuse_rows")
DEFINITION += ("memory_limit_bytes", "durability", "voxel_size", "origin", "features", "max_voxels")


@pytest.fixture(params=["one server", "shards"])
def client(request, cpu_client, cluster):
    return cpu_client if request.param == "one server" else cluster.client


def definition_of(session):
    info = session.describe()
    return {field: getattr(info, field) for field in DEFINITION}


def test_exist_ok_insists_on_each_option_that_was_typed_and_on_no_other(client, name):
    def reopen(**options):
        return client.create_table(name, columns=COLUMNS, exist_ok=True, **options)

    reopen(**UNUSUAL).insert([1])
    for option, value in [*USUAL.items(), ("reuse_rows", False), ("max_rows", 1000)]:
        with pytest.raises(hashery.AlreadyExistsError, match=option.removesuffix("s")):
            reopen(**{option: value})
    for options in ({}, UNUSUAL, {"capacity": 500, "reuse_rows": True}):
        assert len(reopen(**options)) == 1


def test_exist_ok_does_so_for_grids(cpu_client, name):
    cpu_client.create_grid(name, 1, durability="none", max_voxels=5).insert([[0, 0, 0]])
    for option, value in (("durability", "sync"), ("max_voxels", None)):
        with pytest.raises(hashery.AlreadyExistsError, match=option):
            cpu_client.create_grid(name, 1, exist_ok=True, **{option: value})
    assert len(cpu_client.create_grid(name, 1, exist_ok=True, max_voxels=5)) == 1


def test_exist_ok_does_so_for_an_embedding(cpu_client, name):
    create = pytest.importorskip("hashery.torch", exc_type=ModuleNotFoundError).Embedding.create
    create(cpu_client, name, 4, init=0.5, durability="sync")
    assert create(cpu_client, name, 4).table.describe().durability == "sync"
    for options in ({"durability": "snapshot"}, {"init": 0.25}, {"ttl": 5}):
        with pytest.raises(hashery.AlreadyExistsError):
            create(cpu_client, name, 4, **options)


@pytest.mark.parametrize(("key", "absent"), [(("int16", 2), [[1, 2]]), ("string", ["a"])])
def test_like_copies_the_whole_definition(client, cpu_client, name, key, absent):
    table = client.create_table(name, key=key, columns=COLUMNS, **UNUSUAL)
    table.set_index("slab")
    for number, target in enumerate((client, cpu_client)):
        copy = target.create_table(f"{name}.{number}", like=table)
        assert definition_of(copy) == definition_of(table)
        for column in COLUMNS:
            assert_array_equal(copy.find(absent)[column], table.find(absent)[column])


def test_options_that_are_typed_beside_like_win(cpu_client, name):
    table = cpu_client.create_table(name, columns=COLUMNS, **UNUSUAL)
    options = {"columns": {"n": "int8", "m": "int8"}, "defaults": {"m": 4}, "ttl": None}
    copy = cpu_client.create_table(f"{name}.copy", like=table, **options).describe()
    assert (copy.defaults, copy.ttl, copy.max_rows) == ({"n": -1, "m": 4}, None, 1001)
    cpu_client.create_table(f"{name}.plain", columns=COLUMNS)
    with pytest.raises(hashery.AlreadyExistsError):
        cpu_client.create_table(f"{name}.plain", like=table, exist_ok=True)


def test_like_copies_a_grid(cpu_client, name):
    options = {"origin": 3, "features": {"heat": "max"}, "max_voxels": 9, "durability": "none"}
    grid = cpu_client.create_grid(name, (1, 2, 3), **options)
    assert definition_of(cpu_client.create_grid(f"{name}.a", like=grid)) == definition_of(grid)
    finer = cpu_client.create_grid(f"{name}.b", 0.5, like=grid)
    assert (finer.voxel_size, finer.features) == ((0.5, 0.5, 0.5), grid.features)
    with pytest.raises(hashery.InvalidArgumentError, match="expected a voxel_size, or like="):
        cpu_client.create_grid(f"{name}.c")
    with pytest.raises(hashery.InvalidArgumentError, match=r"like: .* expected a hashery\.Table"):
        cpu_client.create_table(f"{name}.c", like=grid)


def test_a_description_has_a_lasting_id_and_a_rising_version(client, name):
    table = client.create_table(name)
    infos = [table.describe()]
    for write in (lambda: table.insert([1]), table.clear):
        write()
        infos.append(table.describe())
    table.rename(f"{name}.new")
    assert infos[0].version < infos[1].version < infos[2].version
    assert {info.id for info in infos} == {table.describe().id} != {0}
    assert not table.describe().out_of_service


def test_a_restore_warns_of_the_keys_that_had_expired(cpu_client, name, tmp_path):
    table = cpu_client.create_table(name, ttl=1)
    table.insert([1, 2, 3])
    table.backup(tmp_path / "backup")
    time.sleep(1.2)
    with pytest.warns(RuntimeWarning, match="3 keys had outlived their time to live"):
        assert cpu_client.restore(f"{name}.back", tmp_path / "backup").size == 0
