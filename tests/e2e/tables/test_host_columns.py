"""Columns in the host's memory, as users create, move, save and run out of them."""

import numpy as np
import pytest
from server_process import ServerProcess
from wire_metrics import Metrics

import hashery

MIB = 2**20
COLUMNS = {"embedding": ("float32", 8), "n": "int64"}
STATE = ("embedding.exp_avg", "embedding.exp_avg_sq")
KEYS = np.arange(50)
WIDE = {"v": ("uint8", 4096)}


def train(table):
    vectors = table.pool(KEYS, insert=True).values
    table.update(KEYS, vectors, hashery.Adam(lr=0.1))
    return table.find(KEYS, columns=["embedding", *STATE]).columns


def test_training_gives_the_same_bits_through_moves_that_no_handle_notices(client, name):
    options = {"columns": COLUMNS, "defaults": {"embedding": hashery.Normal()}, "exist_ok": True}
    plain = client.create_table(f"{name}.plain", **options)
    table = client.create_table(name, host_columns=["embedding"], **options)
    mover = client.table(name)
    moves = [
        (lambda: None, ("embedding", *STATE)),
        (lambda: mover.move_column("embedding", "device", leave_state=True), STATE),
        (lambda: mover.move_column(STATE[0], "device"), STATE[1:]),
        (lambda: mover.move_column("embedding", "device"), ()),
        (lambda: mover.move_column("embedding", "host"), ("embedding", *STATE)),
    ]
    for move, on_host in moves:
        move()
        np.testing.assert_equal(train(table), train(plain))
        info = client.create_table(name, host_columns="n", **options).describe()
        assert (info.host_columns, info.host_memory_bytes) == (on_host, len(on_host) * 2 * MIB)
        assert table.stats().host_bytes == info.host_memory_bytes


def test_a_wrong_name_or_place_is_refused(client, name):
    with pytest.raises(hashery.InvalidArgumentError, match=r"host_columns.*'vectors'.*embedding"):
        client.create_table(name, columns=COLUMNS, host_columns=["vectors"])
    table = client.create_table(name, columns=COLUMNS)
    with pytest.raises(hashery.InvalidArgumentError, match='unknown column "vectors"'):
        table.move_column("vectors", "host")
    with pytest.raises(hashery.InvalidArgumentError, match="device, host"):
        table.move_column("n", "cpu")


def test_placement_goes_with_backups_likes_and_copies(client, name, tmp_path):
    table = client.create_table(name, columns=COLUMNS, host_columns=["n"], track_changes=True)
    table.add_column("late", "int8", 3, on_host=True)
    table.insert(KEYS, {"n": KEYS})
    table.backup(tmp_path / "backup")
    client.restore(f"{name}.restored", tmp_path / "backup")
    client.create_table(f"{name}.like", like=table)
    hashery.publish(table, client, name=f"{name}.copy")
    for ending in ("restored", "like", "copy"):
        assert client.table(f"{name}.{ending}").describe().host_columns == ("n", "late")
    np.testing.assert_equal(
        client.table(f"{name}.restored").find(KEYS).columns, table.find(KEYS).columns
    )

    copy = client.table(f"{name}.copy")
    copy.move_column("n", "device")
    table.add_column("later", "int8")
    hashery.publish(table, client, name=copy.name)
    assert copy.describe().host_columns == ("late",)
    np.testing.assert_equal(copy.find(KEYS, columns=["n"])["n"], KEYS)


def test_each_limit_names_the_way_out_and_leaves_the_table_whole(bin_dir, server):
    flags = ("--memory-limit=8MiB", "--host-memory-limit=20MiB", "--metrics-listen", "127.0.0.1:0")
    with (
        ServerProcess(bin_dir, *flags, device=server.device) as own,
        hashery.connect(own.address) as client,
    ):
        table = client.create_table("t", columns=WIDE, defaults={"v": 9}, durability="none")
        table.insert(KEYS)
        with pytest.raises(hashery.ResourceExhaustedError, match="move_column"):
            table.insert(np.arange(4096))
        table.move_column("v", "host")
        table.insert(np.arange(4096))
        with pytest.raises(hashery.ResourceExhaustedError, match="--host-memory-limit"):
            table.insert(np.arange(5200))
        with pytest.raises(hashery.ResourceExhaustedError, match="memory limit of 8"):
            table.move_column("v", "device")
        assert len(table) == 4096
        assert (table.find([0, 4095])["v"] == 9).all()

        info, metrics = client.info(), Metrics(own.metrics_address)
        assert info.host_memory_limit_bytes == metrics.one("host_memory_limit_bytes") == 20 * MIB
        assert info.host_memory_bytes == metrics.one("host_memory_bytes") >= 16 * MIB
        assert info.host_memory_bytes == metrics.one("session_host_memory_bytes")
        client.delete("t")

        capped = client.create_table("capped", columns=WIDE, host_columns="v", memory_limit="5MiB")
        with pytest.raises(hashery.ResourceExhaustedError, match="its memory limit of 5"):
            capped.insert(np.arange(1100))
