"""Servers that hold the shards of tables."""

import contextlib
import re

import numpy as np
import pytest
from contents import arrays_of
from deployment import Deployment
from numpy.testing import assert_array_equal
from server_process import PATIENCE_SECONDS

import hashery

SHARDS = 3
KEYS = np.arange(300)


class Cluster(contextlib.ExitStack):
    """A Deployment for each shard, on one device. `client` has them all, and `alone[i]` has one."""

    def __init__(self, bin_dir, device, *flags):
        super().__init__()
        flags = ("--memory-limit", "2GiB", *flags)
        with contextlib.ExitStack() as started:
            self.shards = [
                started.enter_context(Deployment(bin_dir, device, flags=flags))
                for _ in range(SHARDS)
            ]
            self.addresses = [shard.address for shard in self.shards]
            self.alone = [shard.client for shard in self.shards]
            self.client = self.connect()
            self.push(started.pop_all())

    def connect(self, order=range(SHARDS), **options):
        addresses = [self.addresses[shard] for shard in order]
        return self.enter_context(hashery.connect(addresses, timeout=PATIENCE_SECONDS, **options))

    def blamed(self, kind, shard, cause=""):
        """Expects an error that names the shard and its address."""
        where = re.escape(f"shard {shard} of {SHARDS} ({self.addresses[shard]}): ")
        return pytest.raises(kind, match=f"^{where}.*{cause}")


def create_counts(client, name, **options):
    """A table in which each of KEYS has its own value as `n`."""
    table = client.create_table(name, columns={"n": "int64"}, **options)
    table.insert(KEYS, {"n": KEYS})
    return table


def assert_has_counts(table):
    assert_array_equal(table.find(KEYS)["n"], KEYS)
    assert len(table) == len(KEYS)


def keys_on(table, shard):
    return KEYS[table.shard_of(KEYS) == shard]


def values_by_key(table):
    """Every bit of each key's columns, whatever its row."""
    arrays = arrays_of(table)
    columns = [arrays[name] for name in table.columns]
    pairs = [
        (key.tobytes(), [column[at].tobytes() for column in columns])
        for at, key in enumerate(arrays["keys"])
    ]
    assert len(pairs) == len(dict(pairs)) == len(set(arrays["rows"].tolist())) == len(table)
    return dict(pairs)
