"""Connecting to shards, and creating, describing, changing and removing a table on them."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import wire
from cluster import KEYS, SHARDS, assert_has_counts, create_counts, keys_on
from wire_grpc import on_cpu, table_spec

import hashery

pytestmark = on_cpu

WRONG_LISTS = {
    "reordered": ([0, 2, 1], "shard 1 of 3 .* is shard 2 of 3, expected shard 1 of 3"),
    "short": ([0, 1], "shard 0 of 2 .* is shard 0 of 3, expected shard 0 of 2"),
    "long": ([0, 1, 2, 3], "shard 0 of 4 .* is shard 0 of 3, expected shard 0 of 4"),
    "stranger": ([0, 3, 2], "shard 1 of 3 .*there is no .*expected shard 1 of 3.* list is wrong"),
}


def create_shard(cluster, name, shard, table_id, **options):
    ids = (wire.call(address, "GetServerInfo").id for address in cluster.addresses)
    digest = hashlib.sha256(b"".join(number.to_bytes(8, "little") for number in ids)).digest()
    members = int.from_bytes(digest[:8], "little")
    place = {"index": shard, "count": SHARDS, "table_id": table_id, "members": members}
    spec = table_spec({"n": ["int64"]}, shard=place, **options)
    wire.call(cluster.addresses[shard], "CreateSession", name=name, table=spec)


def holders(cluster, name):
    return [name in [info.name for info in client.list()] for client in cluster.alone]


def test_a_list_may_be_a_string_or_come_from_the_environment(cluster, name, monkeypatch):
    create_counts(cluster.client, name)
    monkeypatch.setenv("HASHERY_SERVER", ", ".join(cluster.addresses))
    for address in (None, cluster.client.address, tuple(cluster.addresses)):
        with hashery.connect(address) as client:
            assert_has_counts(client.table(name))
            assert [shard.address for shard in client.shards] == cluster.addresses
            assert repr(client).endswith(f"at {','.join(cluster.addresses)}, over same_host>")
    with pytest.raises(hashery.FailedPreconditionError, match=r"^the client is closed"):
        client.table(name)


def test_a_list_of_one_is_a_plain_server(cluster, name):
    client = cluster.connect([1])
    table = create_counts(client, name)
    assert (table.describe().shard, table.describe().shards, client.shards) == (None, {}, [client])
    assert not table.shard_of(KEYS).any()
    assert_has_counts(cluster.alone[1].table(name))


def test_an_ill_formed_list_is_refused(cluster):
    first, second, _ = cluster.addresses
    for address, cause in [
        ([], "a list of 1 to 1024 strings"),
        ([first] * 1025, "a list of 1 to 1024 strings"),
        ({first, second}, "a list of 1 to 1024 strings"),
        ([first, 7411], "got 7411, expected a string"),
        (f"{first},,{second}", "got '', expected HOST:PORT"),
        ([first, second, first], "twice"),
    ]:
        with pytest.raises(hashery.InvalidArgumentError, match=cause):
            hashery.connect(address)


@pytest.mark.parametrize(("order", "cause"), WRONG_LISTS.values(), ids=WRONG_LISTS)
def test_a_wrong_list_is_refused_before_any_change(cluster, cpu_server, name, order, cause):
    table = create_counts(cluster.client, name)
    with hashery.connect([[*cluster.addresses, cpu_server.address][i] for i in order]) as client:
        calls = [client.table, client.clear, client.snapshot, lambda x: client.rename(x, "moved")]
        calls.append(lambda x: create_counts(client, x, exist_ok=True))
        for call in (*calls, client.delete):
            with pytest.raises(hashery.FailedPreconditionError, match=cause):
                call(name)
        with pytest.raises(hashery.FailedPreconditionError) as refusal:
            client.table(name)
        (listed,) = (info for info in client.list() if info.name == name)
        assert listed.problem == client.describe(name).problem == str(refusal.value)
    assert_has_counts(table)


@pytest.mark.parametrize("history", ["never written", "cleared"])
def test_a_stranger_never_becomes_a_shard_of_an_empty_table(cluster, cpu_client, name, history):
    table = cluster.client.create_table(name)
    if history == "cleared":
        table.insert(KEYS)
        table.clear()
    with hashery.connect([*cluster.addresses[:2], cpu_client.address]) as client:
        for call in (lambda x: client.create_table(x, exist_ok=True), client.delete):
            with pytest.raises(
                hashery.FailedPreconditionError, match=r"shard 2 of 3.*list is wrong"
            ):
                call(name)
    assert holders(cluster, name) == [True] * SHARDS
    assert name not in [info.name for info in cpu_client.list()]


def test_a_deleted_shard_is_not_made_anew_after_a_clear_and_the_delete_can_finish(cluster, name):
    create_counts(cluster.client, name).clear()
    cluster.alone[1].delete(name)
    with cluster.blamed(hashery.FailedPreconditionError, 1, "the shard is lost"):
        create_counts(cluster.client, name, exist_ok=True)
    cluster.client.delete(name)
    assert holders(cluster, name) == [False] * SHARDS


def test_the_shards_of_two_tables_are_not_taken_for_one(cluster, name):
    for shard in range(SHARDS):
        create_shard(cluster, name, shard, table_id=shard // 2)
    for call in (cluster.client.with_timeout(0.5).table, cluster.client.delete):
        with cluster.blamed(hashery.FailedPreconditionError, 2, "another table.* is 1, expected 0"):
            call(name)


def test_one_server_describes_its_shard_but_does_not_open_it(cluster, name):
    create_counts(cluster.client, name)
    alone = cluster.client.shards[1]
    assert (alone.describe(name).shard.index, alone.describe(name).shard.count) == (1, SHARDS)
    with pytest.raises(
        hashery.FailedPreconditionError, match="is shard 1 of 3; connect to the list"
    ):
        alone.table(name)
    with pytest.raises(hashery.AlreadyExistsError, match="shard 1 of 3"):
        create_counts(alone, name, exist_ok=True)


def test_whole_tables_and_grids_belong_to_one_server(cluster, name, tmp_path):
    client = cluster.client
    cluster.alone[2].create_table(name)
    for call in (client.table, client.delete):
        with cluster.blamed(hashery.FailedPreconditionError, 2, "is a whole table, expected shard"):
            call(name)
    with cluster.blamed(hashery.AlreadyExistsError, 2):
        client.create_table(name)
    assert holders(cluster, name) == [False, False, True]
    for call in (client.grid, lambda x: client.create_grid(x, 1)):
        with pytest.raises(hashery.FailedPreconditionError, match="connect to one server"):
            call(name)
    for call in (client.backup, client.restore):
        with pytest.raises(hashery.FailedPreconditionError, match=r"on each of client\.shards"):
            call(name, tmp_path / "backup")


def test_limits_are_split_and_descriptions_add_up(cluster, name):
    client = cluster.client
    table = create_counts(client, name, max_rows=1001, memory_limit=10**9)
    info, stats = table.describe(), table.stats()
    each = list(info.shards.values())
    assert list(info.shards) == cluster.addresses
    assert [shard.max_rows for shard in each] == [334, 334, 333]
    assert [shard.size for shard in each] == [len(keys_on(table, i)) for i in range(SHARDS)]
    assert (info.max_rows, info.memory_limit_bytes, info.problem) == (1001, 10**9, None)
    assert info.size == stats.size == sum(stats.probe_lengths) == info.counters.elements == 300
    assert info.end_row == stats.end_row == table.find(KEYS).rows.max() + 1
    assert info.memory_bytes == sum(shard.memory_bytes for shard in each)
    loads = [wire.call(address, "GetStats", name=name).load for address in cluster.addresses]
    assert min(loads) < stats.load < max(loads)
    assert [listed.size for listed in client.list() if listed.name == name] == [300]
    assert list(client.info().shards) == cluster.addresses
    assert client.info().memory_limit_bytes == SHARDS * cluster.alone[0].info().memory_limit_bytes
    with pytest.raises(hashery.InvalidArgumentError, match="max_rows: got 2, expected at least 3"):
        client.create_table(f"{name}.tiny", max_rows=2)


def test_upkeep_reaches_every_shard(cluster, name):
    table = create_counts(cluster.client, name)
    assert 90_000 <= table.reserve(90_000).capacity < 3 * 90_000
    assert all(shard.capacity >= 30_000 for shard in table.describe().shards.values())
    assert table.shrink().capacity < 30_000
    assert table.set_index("cuckoo").index == "cuckoo"
    assert all(shard.counters.snapshots for shard in table.snapshot().shards.values())
    table.rename(f"{name}.new")
    assert_has_counts(table)
    table.clear()
    assert (len(table), table.describe().end_row) == (0, 0)
    cluster.client.delete(table.name)
    assert holders(cluster, name) == holders(cluster, table.name) == [False] * SHARDS
    for call in (cluster.client.table, cluster.client.describe, cluster.client.delete):
        with pytest.raises(hashery.NotFoundError, match="on any shard"):
            call(name)


def test_racing_creators_all_get_the_one_table(cluster, name):
    start = threading.Barrier(6)

    def create(number):
        for attempt in range(4):
            start.wait()
            options = {"columns": {"n": "int64"}, "durability": "none", "exist_ok": True}
            table = cluster.client.create_table(f"{name}.{attempt}", **options)
            table.insert(KEYS, {"n": [number] * len(KEYS)}, on_conflict="add")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(create, range(6)))
    for attempt in range(4):
        assert set(cluster.client.table(f"{name}.{attempt}").find(KEYS)["n"]) == {15}


def test_exist_ok_finishes_a_table_like_the_shard_that_exists(cluster, name):
    client = cluster.client
    create_shard(cluster, name, 1, table_id=77, max_rows=500, ttl_seconds=1e6)
    with cluster.blamed(hashery.FailedPreconditionError, 0, "unfinished: create it with exist_ok"):
        client.table(name)
    with cluster.blamed(hashery.AlreadyExistsError, 1):
        client.create_table(name, columns={"n": "int8"}, exist_ok=True)
    assert holders(cluster, name) == [False, True, False]
    table = create_counts(client, name, exist_ok=True)
    assert_has_counts(table)
    each = table.describe().shards.values()
    assert {(x.shard.table_id, x.max_rows, x.ttl) for x in each} == {(77, 500, 1e6)}


def test_a_rename_finishes_when_it_is_run_again(cluster, name):
    client, live = cluster.client, f"{name}.live"
    client.create_table(live)
    create_counts(client, name)
    with cluster.blamed(hashery.AlreadyExistsError, 0):
        client.rename(name, live)
    cluster.alone[1].rename(name, live, replace=True)
    with cluster.blamed(hashery.FailedPreconditionError, 1, "finish the rename"):
        client.with_timeout(0.5).table(live)
    client.rename(name, live, replace=True)
    assert_has_counts(client.table(live))
    assert holders(cluster, name) == [False] * SHARDS


def test_a_table_that_was_never_finished_is_deleted_through_the_list(cluster, name):
    create_shard(cluster, name, 1, table_id=77)
    cluster.client.delete(name)
    assert holders(cluster, name) == [False] * SHARDS


def test_a_write_that_meets_two_tables_says_which_shards_applied_it(cluster, name):
    table = create_counts(cluster.client, name)
    cluster.client.create_table(f"{name}.new", columns={"n": "int8"})
    cluster.alone[1].rename(f"{name}.new", name, replace=True)
    with cluster.blamed(hashery.AbortedError, 1, "applied on shards 0, 2$") as failure:
        table.insert(KEYS, return_columns="n")
    assert (failure.value.shards_applied, cluster.alone[1].describe(name).size) == ((0, 2), 0)


def test_a_scan_stays_with_its_table_when_another_replaces_it(cluster, name):
    pages = create_counts(cluster.client, name).scan()
    first = next(pages)
    assert set(first.rows % SHARDS) == {0}
    cluster.client.create_table(f"{name}.new").rename(name, replace=True)
    assert sorted(n for page in (first, *pages) for n in page["n"]) == KEYS.tolist()


def test_voxelize_goes_to_the_servers_in_turn(cluster):
    def requests():
        return [client.info().counters.requests for client in cluster.alone]

    before = requests()
    for _ in range(2 * SHARDS):
        result = cluster.client.with_timeout(60).voxelize([[0, 0, 0], [2.5, 0, 0]], 1)
        assert result.voxel_coords.tolist() == [[0, 0, 0], [2, 0, 0]]
    assert requests() == [count + 2 for count in before]
