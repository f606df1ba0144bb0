"""What the released client pickled still loads and works, as it must inside users' checkpoints.

Client 0.1.0 wrote the files with pickle's text protocol, so that SERVER_0, SERVER_1 and SERVER_2
could take the places of its servers' addresses. They name private modules, which must not move.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import hashery

PICKLES = Path(__file__).resolve().parents[2] / "golden" / "pickles-0.1.0"
POINTS = np.full((4, 3), 0.5, np.float32)


def load(name, *addresses):
    data = (PICKLES / f"{name}.pickle").read_bytes()
    for number, address in enumerate(addresses):
        data = data.replace(b"SERVER_%d" % number, address.encode())
    return pickle.loads(data)


def create_table(client):
    table = client.create_table("pickled", columns={"embedding": ("float32", 2)})
    table.insert([5, 9], {"embedding": [[1, 2], [3, 4]]})


def check_table(table):
    table.insert([7], {"embedding": [[5, 6]]})
    assert table.find([9, 7, 5])["embedding"].tolist() == [[3, 4], [5, 6], [1, 2]]
    assert len(table) == 3


def test_handles_reach_their_sessions(cpu_deployment):
    create_table(cpu_deployment.client)
    cpu_deployment.client.create_grid("pickled-grid", 1)
    loaded = load("handles", cpu_deployment.address)
    with loaded["client"] as client:
        check_table(loaded["table"])
        assert loaded["grid"].insert(POINTS).new_voxels == 1
        assert [info.name for info in client.list()] == ["pickled", "pickled-grid"]


def test_handles_on_shards_reach_their_table(cluster):
    create_table(cluster.client)
    loaded = load("shards", *cluster.addresses)
    with loaded["client"] as client:
        check_table(loaded["table"])
        client.delete("pickled")


def test_modules_look_up_learn_and_voxelize(cpu_deployment):
    torch = pytest.importorskip("torch")
    create_table(cpu_deployment.client)
    loaded = load("modules", cpu_deployment.address)
    loaded["embedding"](torch.tensor([9])).sum().backward()
    assert loaded["embedding"](torch.tensor([9])).tolist() == [[2.5, 3.5]]
    assert loaded["voxelization"](torch.from_numpy(POINTS))[2].tolist() == [4]


def test_results_and_descriptions_keep_their_values():
    loaded = load("results")
    assert all(repr(each) for each in loaded.values())
    assert loaded["found"].found.tolist() == [True, False]
    assert loaded["rows"]["embedding"].tolist() == [[1, 2]]
    assert loaded["session"].defaults == {"embedding": hashery.Normal()}
    assert loaded["points"].points_kept == 4
    assert isinstance(loaded["error"], hashery.NotFoundError)
