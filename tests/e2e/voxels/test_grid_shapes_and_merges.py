"""Covariances, votes, several nearest voxels and merges, as the Python client gives them."""

import numpy as np
import pytest
from server_process import ServerProcess

import hashery

FEATURES = {"heat": "mean", "low": "min", "tag": "latest", "label": hashery.Vote(classes=5)}


def cloud(seed, count=2000):
    random = np.random.default_rng(seed)
    return np.c_[random.normal(0, 1, (count, 6)), random.integers(0, 5, count)]


def create(client, name, voxel_size=0.5, **options):
    return client.create_grid(name, voxel_size, features=FEATURES, covariance=True, **options)


def contents(grid):
    (page,) = grid.scan()
    return {name: x for name, x in vars(page).items() if name != "features"} | page.features


def test_covariances_normals_and_votes_are_those_of_each_voxels_points(client, name):
    points = cloud(1)
    grid = create(client, name, 2)
    grid.insert(points)
    assert (grid.features, grid.covariance) == (FEATURES, True)
    got = grid.find(points[:20])
    for i, cell in enumerate(got.coords):
        own = points[(np.floor(points[:, :3] / 2) == cell).all(axis=1)]
        covariance = np.cov(own[:, :3].T, bias=True)
        np.testing.assert_allclose(got.covariances[i], covariance, atol=1e-8)
        normal = np.linalg.eigh(covariance)[1][:, 0]
        normal *= np.sign(normal[abs(normal).argmax()])
        np.testing.assert_allclose(got.normals[i], normal if len(own) > 2 else np.nan, atol=1e-6)
        assert got["label"][i] == np.bincount(own[:, 6].astype(int)).argmax()
    assert client.create_grid(f"{name}.plain", 1).find(points).normals is None


def test_the_k_nearest_voxels_have_an_axis_of_their_own(client, name):
    grid = create(client, name)
    grid.insert(cloud(1))
    every = contents(grid)
    queries = 2 * cloud(2, 24)[:, :3].reshape(4, 6, 3)
    got = grid.nearest(queries, 2, k=5)
    distances = np.linalg.norm(queries[:, :, None] - every["centroids"], axis=-1)
    rows = np.where(np.sort(distances)[..., :5] <= 2, np.argsort(distances)[..., :5], -1)
    np.testing.assert_array_equal(got.rows, rows)
    assert 0 < got.found.mean() < 1
    for name, field in [("label", got["label"]), ("covariances", got.covariances)]:
        np.testing.assert_array_equal(field[got.found], every[name][rows[got.found]])
    assert grid.nearest(queries[0], 2, k=1).distances.shape == (6, 1)
    for k in (0, 129, 2**40):
        with pytest.raises(hashery.InvalidArgumentError, match=f"k: got {k}"):
            grid.nearest(queries, 2, k=k)


def test_a_merge_from_another_server_is_exact_but_for_means_and_lasts(
    bin_dir, client, name, tmp_path
):
    other, both = create(client, name), create(client, f"{name}.both")
    other.insert(cloud(2), time=1)
    both.insert(cloud(1), time=2)
    both.insert(cloud(2), time=1)
    with (
        ServerProcess(bin_dir, "--data-dir", tmp_path) as server,
        hashery.connect(server.address) as own,
    ):
        grid = create(own, "map")
        assert grid.merge(create(own, "empty")) == hashery.MergeResult(voxels=0, new_voxels=0)
        before = grid.insert(cloud(1), time=2).new_voxels
        done = grid.merge(other)
        assert (done.voxels, done.new_voxels) == (len(other), len(both) - before)
        server.process.kill()
    with (
        ServerProcess(bin_dir, "--data-dir", tmp_path) as server,
        hashery.connect(server.address) as own,
    ):
        merged, expected = contents(own.grid("map")), contents(both)
    np.testing.assert_allclose(merged.pop("heat"), expected.pop("heat"), rtol=0, atol=1e-14)
    np.testing.assert_equal(merged, expected)


def test_a_merge_with_a_pose_keeps_every_point_and_their_spread(client, name):
    fine, coarse = create(client, name), create(client, f"{name}.coarse", 100, origin=-50)
    points = cloud(1)
    fine.insert(points)
    with pytest.raises(hashery.FailedPreconditionError, match="give a pose"):
        coarse.merge(fine)
    pose = np.array([[0.6, -0.8, 0, 3], [0.8, 0.6, 0, 0], [0, 0, 1, -1]])
    assert coarse.merge(fine, pose=pose).new_voxels == 1
    moved, got = points[:, :3] @ pose[:, :3].T + pose[:, 3], contents(coarse)
    assert (got["counts"], got["low"]) == ([len(points)], [points[:, 4].min()])
    np.testing.assert_allclose(got["centroids"][0], moved.mean(axis=0), atol=1e-7)
    np.testing.assert_allclose(got["covariances"][0], np.cov(moved.T, bias=True), atol=1e-5)


def test_what_cannot_be_merged_or_voted_on_is_refused(cpu_client, name, tmp_path):
    grid, plain = create(cpu_client, name), cpu_client.create_grid(f"{name}.plain", 0.5)
    plain.insert(cloud(1))
    with pytest.raises(hashery.FailedPreconditionError, match="features and covariance must be"):
        grid.merge(plain, pose=np.eye(4))
    np.savez(tmp_path / "points.npz", points=cloud(1))
    with pytest.raises(hashery.InvalidArgumentError, match="grid export"):
        grid.merge(tmp_path / "points.npz")
    damaged = bytearray((tmp_path / "points.npz").read_bytes())
    damaged[damaged.rindex(b"PK\x01\x02") + 6] = 99  # The version of ZIP that it needs.
    (tmp_path / "points.npz").write_bytes(damaged)
    with pytest.raises(hashery.InvalidArgumentError, match=r"points\.npz.*grid export"):
        grid.merge(tmp_path / "points.npz")
    with pytest.raises(hashery.InvalidArgumentError, match=r'"label" is not .* from 0 to 4'):
        grid.insert([[0, 0, 0, 1, 1, 1, 5]])
    assert len(grid) == 0
    for rule, message in [
        ("vote", "Vote"),
        (hashery.Vote(1), "at least 2"),
        (hashery.Vote(5000), "4096"),
    ]:
        with pytest.raises(hashery.InvalidArgumentError, match=message):
            cpu_client.create_grid(f"{name}.new", 1, features={"label": rule})
    with pytest.raises(hashery.AlreadyExistsError, match="with covariance"):
        cpu_client.create_grid(name, 0.5, features=FEATURES, exist_ok=True)
