"""A new user's first job. test_python_install.py runs it in an environment of its own."""

import json
import multiprocessing
import pickle
import time
from importlib import resources
from pathlib import Path

import numpy as np

import hashery


def use_a_table(client):
    users = client.create_table("users", columns={"embedding": ("float32", 64)})
    keys = np.arange(50_000) * 7919
    vectors = np.random.default_rng(0).random((len(keys), 64), dtype=np.float32)
    assert users.insert(keys, {"embedding": vectors}).inserted.all()
    assert np.array_equal(users.find(keys[::-1])["embedding"], vectors[::-1])
    assert users.erase([0, 1]).erased.tolist() == [True, False]
    assert sum(len(page) for page in users.scan()) == len(users) == 49_999
    with client.pipeline() as pipeline:
        pipeline.submit(users.insert, [-5])
        assert pipeline.submit(users.find, [-5]).result().rows.tolist() == [0]
    assert len(pickle.loads(pickle.dumps(users))) == 50_000
    return users


def use_voxels(client):
    points = np.array([[0.1, 0.1, 0.1], [2.5, 0.5, 0.5], [0.3, 0.3, 0.3]], np.float32)
    voxels = client.voxelize(points, 1, range_min=0, range_max=4, max_points_per_voxel=2)
    assert voxels.voxel_coords.tolist() == [[0, 0, 0], [2, 0, 0]]
    assert voxels.point_indices.tolist() == [0, 2, 1]
    grid = client.create_grid("map", voxel_size=1)
    grid.insert(points)
    assert grid.find(points).counts.tolist() == [2, 1, 2]


def find_a_user(users):
    assert users.find([7919]).rows.tolist() == [1]


def outlast_a_restart_without_retries():
    options = {"device": "cpu", "listen": f"unix:{Path.cwd()}/socket"}
    with hashery.local(**options) as first:
        impatient = hashery.connect(first.address, transport="grpc", retry_time=0)
    for _ in range(3):
        assert error_of(impatient.list).startswith("UnavailableError")
    with hashery.local(**options), impatient:
        for _ in range(2000):
            if error_of(impatient.list) is None:
                break
            time.sleep(0.01)
        assert impatient.list() == []


def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def main():
    for transport in ("grpc", "same_host"):
        with hashery.local(device="cpu", transport=transport, timeout=120) as client:
            users = use_a_table(client)
            use_voxels(client)
            assert error_of(lambda: client.table("nobody")).startswith("NotFoundError")
            if transport == "same_host":
                fork = multiprocessing.get_context("fork")
                worker = fork.Process(target=find_a_user, args=[users], daemon=True)
                worker.start()
                worker.join(120)
                assert worker.exitcode == 0
    outlast_a_restart_without_retries()
    report = {
        "file": hashery.__file__,
        "is_typed": (resources.files("hashery") / "py.typed").is_file(),
        "torch_error": error_of(lambda: __import__("hashery.torch")),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
