"""What comes back after a server stops or is killed."""

import signal
import time

import numpy as np
import pytest
from contents import assert_same_now_and_later, churn, contents_of, create_both, reopen
from deployment import Deployment, each_stop
from waiting import wait_until

import hashery

# Whether the writes before a snapshot come back, and whether those after it do.
SURVIVORS = {
    signal.SIGKILL: {"sync": [1, 2], "async": [1, 2], "snapshot": [1], "none": []},
    signal.SIGTERM: {"sync": [1, 2], "async": [1, 2], "snapshot": [1, 2], "none": []},
}


def names_in(client):
    return [info.name for info in client.list()]


def keys_of(table):
    return [key for page in table.scan() for key in page.keys.tolist()]


@each_stop
def test_each_durability_keeps_what_it_promises(deployment, cpu_client, name, stop):
    pairs = []
    for durability, seeds in SURVIVORS[stop].items():
        sessions = create_both(deployment.client, durability, durability=durability)
        twins = create_both(cpu_client, f"{name}.{durability}", durability=durability)
        for session, twin in zip(sessions, twins, strict=True):
            churn(session, 1)
            if durability != "none":
                session.snapshot()
            churn(session, 2)
            for seed in seeds:
                churn(twin, seed)
            pairs.append((session, twin))
    deployment.restart(stop)
    for session, twin in pairs:
        if SURVIVORS[stop][session.name.split(".")[0]] != [1, 2]:
            with pytest.raises(hashery.DataLossError):
                len(session)
        assert_same_now_and_later(session, twin)


def test_a_session_that_was_never_saved_keeps_its_definition(cpu_deployment):
    sessions = create_both(cpu_deployment.client, "unsaved", durability="snapshot")
    empty = [contents_of(session) for session in sessions]
    for session in sessions:
        churn(session, 1)
    cpu_deployment.restart(signal.SIGKILL)
    assert [contents_of(reopen(cpu_deployment.client, x.name)) for x in sessions] == empty


def test_a_session_without_durability_refuses_a_snapshot(cpu_client, name):
    table = cpu_client.create_table(name, durability="none")
    with pytest.raises(hashery.FailedPreconditionError, match="none"):
        table.snapshot()


@pytest.mark.parametrize("devices", [("cpu", "cuda:0"), ("cuda:0", "cpu")], ids=" to ".join)
def test_data_written_on_one_device_opens_on_the_other(bin_dir, cuda_server, devices):
    with Deployment(bin_dir, devices[0]) as deployment:
        sessions = create_both(deployment.client, "moved")
        for session in sessions:
            churn(session, 1)
            session.snapshot()
            churn(session, 2)
        deployment.restart(signal.SIGKILL, device=devices[1])
        assert deployment.client.info().device == devices[1]
        for session, twin in zip(sessions, create_both(deployment.client, "twin"), strict=True):
            churn(twin, 1)
            churn(twin, 2)
            assert_same_now_and_later(session, twin)


@pytest.fixture(params=["from the log", "from a snapshot"])
def crash(deployment, request):
    def run():
        if request.param == "from a snapshot":
            for name in names_in(deployment.client):
                deployment.client.snapshot(name)
        deployment.restart(signal.SIGKILL)

    return run


def test_options_and_a_changed_index_come_back(deployment, crash):
    client = deployment.client
    table = client.create_table(
        "table",
        key=("uint8", 20),
        columns={"a": ("bfloat16", (2, 3)), "b": "bool", "c": "float32"},
        defaults={"a": hashery.Uniform(-1, 1, seed=3), "b": True},
        index="cuckoo",
        max_rows=50,
        when_full="evict",
        ttl=1e6,
        reuse_rows=False,
        durability="async",
    )
    table.insert([bytes([key]) * 20 for key in range(3)], {"c": [np.nan, -0.0, np.inf]})
    table.erase([b"\2" * 20])
    table.set_index("slab")
    grid = client.create_grid(
        "grid", (0.1, 0.2, 0.3), origin=(5e6, -4e6, 1), index="cuckoo", max_voxels=9
    )
    grid.insert([[5e6, -4e6, 0]])
    before = [contents_of(table), contents_of(grid)]
    crash()
    assert [contents_of(table), contents_of(grid)] == before
    assert table.stats().index == "slab"
    assert table.insert([b"\7" * 20]).rows.tolist() == [3]


def test_free_rows_are_reused_in_the_same_order(deployment, crash):
    erased, imported, shrunk = map(deployment.client.create_table, ("a", "b", "c"))
    erased.insert(range(6))
    erased.erase([4, 0])
    erased.erase([2])
    imported.import_rows([1, 3], [10, 30], end_row=5)
    shrunk.insert(range(6))
    shrunk.erase([1, 5, 4, 0])
    shrunk.shrink()
    crash()
    assert erased.insert(range(100, 104)).rows.tolist() == [2, 0, 4, 6]
    assert imported.insert(range(100, 104)).rows.tolist() == [4, 2, 0, 5]
    assert shrunk.insert(range(100, 104)).rows.tolist() == [0, 1, 4, 5]


def test_keys_are_evicted_in_the_order_of_their_inserts_before_the_restart(deployment, crash):
    table = deployment.client.create_table("cache", max_rows=4, when_full="evict")
    for keys in ([1, 2], [3], [4], [1], [5], [3]):
        table.insert(keys)
    crash()
    assert (table.describe().evicted, sorted(keys_of(table))) == (1, [1, 3, 4, 5])
    evicted = [table.insert([key], return_evicted=True).evicted.keys[0] for key in range(6, 11)]
    assert evicted == [4, 1, 5, 3, 6]


def test_the_time_to_live_runs_on_while_the_server_is_stopped(deployment):
    ttl = 0.5
    brief = deployment.client.create_table("brief", ttl=ttl)
    lasting = deployment.client.create_table("lasting", ttl=1000)
    brief.insert([1, 2])
    lasting.insert([1, 2])
    deployment.stop(signal.SIGKILL)
    time.sleep(ttl * 1.1)
    deployment.start()
    assert not brief.find([1, 2]).found.any()
    assert lasting.find([1, 2]).found.all()
    assert brief.describe().expired == 2


def test_expired_keys_stay_gone_and_their_rows_stay_free(deployment, crash):
    table = deployment.client.create_table("brief", ttl=0.05)
    table.insert([1, 2, 3])
    wait_until(lambda: len(table) == 0, "the keys to expire")
    crash()
    info = table.describe()
    assert (info.size, info.expired, info.end_row) == (0, 3, 3)


@pytest.mark.parametrize("durability", ["sync", "async", "snapshot"])
def test_create_clear_delete_and_rename_survive_a_kill(cpu_deployment, durability):
    client = cpu_deployment.client
    for key, name in enumerate(["cleared", "deleted", "remade", "old", "live", "staged"]):
        client.create_table(name, durability=durability).insert([key])
        client.snapshot(name)
    client.clear("cleared")
    client.delete("deleted")
    client.delete("remade")
    client.create_grid("remade", 1, durability=durability)
    client.rename("old", "new")
    client.rename("staged", "live", replace=True)
    cpu_deployment.restart(signal.SIGKILL)
    assert names_in(client) == ["cleared", "live", "new", "remade"]
    assert [keys_of(client.table(name)) for name in ("live", "new")] == [[5], [3]]
    assert len(client.grid("remade")) == 0
    assert len(list((cpu_deployment.data_dir / "sessions").iterdir())) == 4
    if durability != "snapshot":
        assert client.table("cleared").insert([7]).rows.tolist() == [0]


def test_odd_names_come_back_and_never_become_paths(cpu_deployment):
    names = ["a", "A", "a.", "a..", "a.1", "_", "0.log", "CON", "FORMAT", "sessions", "x" * 128]
    for key, name in enumerate(names):
        cpu_deployment.client.create_table(name).insert([key])
    for name in ("..", "../a", "/a", "a/b", "a\0", "a\n", "x" * 129):
        with pytest.raises(hashery.InvalidArgumentError, match="name"):
            cpu_deployment.client.create_table(name)
    cpu_deployment.restart(signal.SIGKILL)
    kept = {name: keys_of(cpu_deployment.client.table(name)) for name in names}
    assert kept == {name: [key] for key, name in enumerate(names)}
    folders = {path.name for path in (cpu_deployment.data_dir / "sessions").iterdir()}
    assert len({folder.lower() for folder in folders}) == len(names)
    assert not folders & set(names)
    assert {path.name for path in cpu_deployment.folder.iterdir()} == {
        "data",
        "socket",
        "socket.token",
    }


@each_stop
def test_many_sessions_come_back_together(cpu_deployment, stop):
    names = [f"many-{number:03}" for number in range(70)]
    for number, name in enumerate(names):
        cpu_deployment.client.create_table(name, key="int64").insert([number])
    cpu_deployment.restart(stop)
    assert names_in(cpu_deployment.client) == names
    for number, name in enumerate(names):
        assert keys_of(cpu_deployment.client.table(name)) == [number]
