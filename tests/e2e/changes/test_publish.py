"""hashery.publish, between servers of the tests' own."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from contents import churn, create_both
from copies import scanned
from deployment import Deployment
from waiting import wait_until

import hashery

KEYS = np.arange(1000)


@pytest.fixture(scope="module")
def serving(bin_dir, server):
    """Its messages are small, so that a large delta does not fit in one."""
    with Deployment(bin_dir, server.device, flags=("--max-message-size", "256KiB")) as started:
        yield started


def create(client, name, **options):
    table = client.create_table(name, columns={"n": "int64"}, track_changes=True, **options)
    table.insert(KEYS, {"n": KEYS})
    return table


def test_copies_get_the_table_and_then_only_its_deltas(client, serving, cluster, name):
    table, _ = create_both(client, name, track_changes=True)
    targets, version, ids = [serving.client, cluster.client], None, set()
    for step in range(4):
        churn(table, step)
        version = hashery.publish(table, to=targets, since=version if step % 2 else None)
        assert version == table.changes().version
        for target in targets:
            copy = target.table(table.name)
            assert scanned(copy) == scanned(table)
            assert copy.find([-1])["unset"] == table.find([-1])["unset"]
            assert copy.describe().source_version == version
            ids.add(copy.describe().id)
        if step == 1:
            serving.restart(signal.SIGKILL)
    assert len(ids) == len(targets)
    assert not [x.name for target in targets for x in target.list() if "publishing" in x.name]


def test_a_sharded_table_is_published_in_chosen_columns_bit_for_bit(cluster, serving, name):
    columns = {"a": ("bfloat16", 2), "b": "float32", "c": "bool"}
    table = cluster.client.create_table(name, key="string", columns=columns, track_changes=True)
    nan = np.array([0x7FC01234, 0xFFC00001], np.uint32).view(np.float32)
    table.insert(["x", "y"], {"a": [[1.5, 2], [3, 4]], "b": nan})
    for chosen in (["b"], ["c", "a"], ["c", "a"]):
        table.insert(["z", "x"], {"c": [True, True]}, on_conflict="replace")
        hashery.publish(table, serving.client, columns=chosen)
        copy = serving.client.table(name)
        assert list(copy.columns) == chosen
        assert scanned(copy) == scanned(table, columns=chosen)
    assert copy.find(["x", "w"]).found.tolist() == [True, False]


def test_readers_see_each_delta_whole(client, serving, name):
    """Each delta moves a window of keys and rewrites them. The last is too large for a message."""
    table = create(client, name)
    table.insert(KEYS, {"n": 0 * KEYS}, on_conflict="replace")
    hashery.publish(table, serving.client)
    copy, steps = serving.client.table(name), 12

    def write():
        for step in range(1, steps + 1):
            table.erase(KEYS[:100] + 100 * (step - 1))
            table.insert(KEYS + 100 * step, {"n": 0 * KEYS + step}, on_conflict="replace")
            if step == steps:
                table.insert(np.arange(10**6, 10**6 + 50_000))
            hashery.publish(table, serving.client)

    with ThreadPoolExecutor() as pool:
        writer, is_last = pool.submit(write), False
        while not is_last:
            is_last = writer.done()
            found = copy.find(np.arange(3000))
            (step,) = set(found["n"][found.found].tolist())
            assert np.flatnonzero(found.found).tolist() == (KEYS + 100 * step).tolist()
        writer.result()
    assert (step, len(copy)) == (steps, 51_000)


@pytest.mark.parametrize("mishap", ["missed", "written", "emptied", "deleted", "source cleared"])
def test_a_copy_that_is_not_at_the_version_becomes_equal(client, serving, name, mishap):
    table = create(client, name)
    serving.client.create_table(name, durability="none", index="cuckoo")
    version = hashery.publish(table, serving.client)
    table.erase([1])
    if mishap == "missed":
        version = table.changes().version
    if mishap == "written":
        serving.client.table(name).insert([-1])
    if mishap == "emptied":
        serving.restart()
    if mishap == "deleted":
        serving.client.delete(name)
    if mishap == "source cleared":
        table.clear()
    table.insert([5000])
    hashery.publish(table, serving.client, since=version)
    copy = serving.client.table(name)
    assert scanned(copy) == scanned(table)
    assert copy.describe().index == ("linear" if mishap == "deleted" else "cuckoo")


def test_since_0_sends_the_whole_table_again(client, serving, name):
    table = create(client, name)
    hashery.publish(table, serving.client)
    first = serving.client.describe(name).id
    hashery.publish(table, serving.client, since=0)
    assert serving.client.describe(name).id != first


def test_a_copy_of_lost_writes_is_replaced(deployment, serving, name):
    table = create(deployment.client, name, durability="snapshot")
    saved = hashery.publish(table, serving.client)
    table.snapshot()
    table.erase([1])
    hashery.publish(table, serving.client)
    deployment.restart(signal.SIGKILL)
    hashery.publish(deployment.client.table(name), serving.client, since=saved)
    assert len(serving.client.table(name)) == len(KEYS)


def test_a_table_that_is_no_copy_is_left_alone_and_the_others_are_served(client, serving, name):
    table = create(client, name)
    with pytest.raises(hashery.AlreadyExistsError, match=f"{client.address}.*is not a copy"):
        hashery.publish(table, [client, serving.client])
    assert len(serving.client.table(name)) == len(KEYS)
    client.create_table(f"{name}.theirs").insert([1])
    with pytest.raises(hashery.AlreadyExistsError, match="is not a copy"):
        hashery.publish(table, client, name=f"{name}.theirs")
    assert len(client.table(f"{name}.theirs")) == 1


def test_a_table_that_is_made_while_the_copy_is_sent_is_left_alone(
    cpu_client, serving, name, monkeypatch
):
    apply = hashery._publish._apply

    def apply_beside_another_user(*arguments):
        serving.client.create_table(name, exist_ok=True).insert([7])
        apply(*arguments)

    monkeypatch.setattr(hashery._publish, "_apply", apply_beside_another_user)
    with pytest.raises(hashery.AlreadyExistsError, match="is not a copy"):
        hashery.publish(create(cpu_client, name), serving.client)
    assert [(x.name, x.size) for x in serving.client.list() if name in x.name] == [(name, 1)]


def test_a_server_that_is_down_does_not_delay_the_others(client, serving, cpu_deployment, name):
    table = create(client, name)
    cpu_deployment.stop()
    with ThreadPoolExecutor() as pool:
        publishing = pool.submit(hashery.publish, table, [cpu_deployment.client, serving.client])
        wait_until(lambda: name in [x.name for x in serving.client.list()], "the copy")
        cpu_deployment.start()
        publishing.result()
    assert len(cpu_deployment.client.table(name)) == len(KEYS)


def test_a_copy_that_does_not_fit_leaves_the_old_one(client, serving, name):
    table = create(client, name)
    serving.client.create_table(name, memory_limit="1MiB")
    hashery.publish(table, serving.client)
    table.insert(np.arange(200_000))
    with pytest.raises(hashery.ResourceExhaustedError, match="memory limit"):
        hashery.publish(table, serving.client)
    assert [x.size for x in serving.client.list() if x.name.split(".")[0] == name] == [len(KEYS)]


def test_mistakes_are_refused(cpu_client, name):
    table = create(cpu_client, name)
    for options, cause in [
        ({"to": "127.0.0.1:7411"}, "to: .*hashery.connect"),
        ({"to": []}, "to: "),
        ({"to": cpu_client, "columns": ["m"]}, "columns: got 'm'"),
        ({"to": cpu_client, "since": 3}, "since: "),
    ]:
        with pytest.raises(hashery.InvalidArgumentError, match=cause):
            hashery.publish(table, **options)
    with pytest.raises(hashery.FailedPreconditionError, match="track_changes=True"):
        hashery.publish(cpu_client.create_table(f"{name}.plain"), cpu_client)
