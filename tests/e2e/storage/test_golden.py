"""Stored files of each format keep opening, and are what docs/storage-format.md says."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import wire
from contents import arrays_of, bits_of, contents_of, reopen
from deployment import Deployment
from golden_sessions import (
    NAMES,
    NAMES_OF_FORMAT_2,
    fill,
    fill_format_2,
    insert_with_an_id,
    use_format_2,
)
from storage_files import crc32c, frames_of

import hashery

GOLDEN = Path(__file__).resolve().parents[2] / "golden"


def test_format_1_opens_as_if_its_calls_had_just_been_made(bin_dir, server, tmp_path):
    shutil.copytree(GOLDEN / "format-1" / "data", tmp_path / "data")
    with (
        Deployment(bin_dir, server.device, data_dir=tmp_path / "data") as stored,
        Deployment(bin_dir, "cpu") as fresh,
    ):
        fill(fresh)
        assert [info.name for info in stored.client.list()] == NAMES
        for name in NAMES:
            both = [contents_of(reopen(each.client, name)) for each in (stored, fresh)]
            # Format 1 holds a NaN as the latest value, which an insert leaves out.
            for _, arrays in both:
                arrays.pop("d", None)
            assert both[0] == both[1]
        assert insert_with_an_id(stored.address).inserted.data == bytes([1, 0])
        stored.client.restore("copy", GOLDEN / "format-1" / "cache.backup")
        for cache in (stored.client.table("Cache"), stored.client.table("copy")):
            rows = arrays_of(cache)
            assert dict(zip(rows["keys"], rows["hits"], strict=True)) == {-1: 1}
            # The free rows, the last erased first; a new one; and the oldest key's, by eviction.
            assert cache.insert([20, 21, 22, 23]).rows.tolist() == [1, 0, 2, 4]
            assert cache.insert([24]).rows.tolist() == [3]
        voxels = arrays_of(stored.client.grid("map"))
        assert voxels["coords"].tolist() == [[0, 0, 0], [-8000000, 0, 0]]
        assert voxels["centroids"][0] == pytest.approx([4e6 + 0.2, 0.3, 0.4], abs=1e-8)
        np.testing.assert_equal([voxels[feature][0] for feature in "abcd"], [1.5, 1, 3, np.nan])
        grid = stored.client.grid("map")
        for time, mean, expected in ((7, np.nan, [1.5, np.nan]), (8, 6, [3, 5])):
            grid.insert([[4e6 + 0.2, 0.3, 0.4, mean, 9, 0, 5]], time=time)
            got = grid.find(cells=[[0, 0, 0]])
            np.testing.assert_equal([got["a"][0], got["d"][0]], expected)


def test_format_2_opens_and_goes_on_as_if_its_calls_had_just_been_made(bin_dir, server, tmp_path):
    def seen_on(client):
        seen = {name: contents_of(reopen(client, name)) for name in NAMES + NAMES_OF_FORMAT_2}
        ads, published = client.table("ads"), seen["copy"][0].pop("source_version")
        delta = [(page.keys.tolist(), page.erased.tolist()) for page in ads.changes(published)]
        return seen, delta, ads.stats().candidates

    shutil.copytree(GOLDEN / "format-2" / "data", tmp_path / "data")
    with (
        Deployment(bin_dir, server.device, data_dir=tmp_path / "data") as stored,
        Deployment(bin_dir, "cpu") as fresh,
    ):
        fill(fresh)
        fill_format_2(fresh)
        assert seen_on(stored.client) == seen_on(fresh.client)
        assert insert_with_an_id(stored.address).inserted.data == bytes([1, 0])
        stored.client.restore("restored", GOLDEN / "format-2" / "ads.backup")
        assert bits_of(stored.client.table("restored")) == bits_of(fresh.client.table("ads"))
        for each in (stored, fresh):
            use_format_2(each.client, 2)
        assert seen_on(stored.client) == seen_on(fresh.client)
        assert stored.client.describe("shard").shard.count == 2
        replicated = stored.client.describe("replicated")
        assert (replicated.durability, replicated.size) == ("replicated", 1)
        assert stored.client.info().replication.standby == "unix:standby"


def test_the_files_have_the_documented_headers_frames_and_checksums():
    assert crc32c(b"123456789") == 0xE3069283
    paths = sorted((GOLDEN / "format-1" / "data" / "sessions").glob("*/*"))
    assert len(paths) == 8
    for path in paths:
        data = path.read_bytes()
        magic, _, generation, flushed, version, checksum = struct.unpack_from("<8sQQqII", data)
        assert (generation, version, checksum) == (int(path.stem), 1, crc32c(data[:36]))
        kinds = [kind for kind, _ in frames_of(data)]
        if path.suffix == ".log":
            assert (magic, set(kinds)) == (b"HASHERYL", {2})
            assert 40 <= flushed <= len(data)
        else:
            assert (magic, flushed, kinds) == (b"HASHERYS", 0, [1, *[2] * (len(kinds) - 2), 3])


def test_a_definition_has_the_documented_bytes():
    (path,) = (GOLDEN / "format-1" / "data" / "sessions").glob("orzgc2lomvsa.*/*.snapshot")
    table = struct.pack("<BBBqqBBd", 1, 3, 2, 100, 0, 1, 1, 0)
    key = struct.pack("<BBq", 4, 1, 3)
    column = struct.pack("<BB6sBBBddQ", 1, 6, b"weight", 12, 0, 3, 0, 1, 1)
    assert frames_of(path.read_bytes())[0][1] == table + key + column


def test_a_shard_with_a_memory_limit_keeps_its_bytes_and_restores(client, name):
    path = GOLDEN / "format-1" / "shard.backup"
    options = struct.pack("<BqBiiQ", 1, 2**30, 2, 1, 3, 0x0123456789ABCDEF)
    assert frames_of(path.read_bytes())[0][1].endswith(options)
    info = client.restore(name, path)
    assert info.shard == hashery.Shard(index=1, count=3, table_id=0x0123456789ABCDEF)
    assert info.memory_limit_bytes == 2**30
    lookup = {"name": name, "keys": wire.tensor([2]), "shard": {"index": 1, "count": 3}}
    assert wire.array(wire.call(client.address, "Find", **lookup).rows).tolist() == [0]
    client.delete(name)


def test_a_new_directory_has_the_documented_ids_and_versions(cpu_deployment):
    address = cpu_deployment.address
    cpu_deployment.client.create_table("words", key="string").insert(["one"])
    session = wire.call(address, "GetSession", name="words")
    lines = ["hashery data directory, format 2", f"id {wire.call(address, 'GetServerInfo').id}"]
    cpu_deployment.stop()
    assert (cpu_deployment.data_dir / "FORMAT").read_text().splitlines() == lines
    log, snapshot = cpu_deployment.files_of("words")
    assert log.parent.name.split(".")[2] == str(session.id)
    assert frames_of(snapshot.read_bytes())[0][1][-1] == 4
    epoch, version = struct.unpack_from(">QQ", session.receipt, 8)
    assert frames_of(log.read_bytes())[0][1].endswith(struct.pack("<BQq", 10, epoch, version))
