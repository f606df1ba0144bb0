"""hashery.torch.Voxelization, against mmcv's recorded outputs and a plain model of its rule."""

import hashlib
import io
import json
import pickle

import numpy as np
import pytest
from clouds import read_scan
from deployment import also_in_process
from models import voxelize_model

import hashery

torch = pytest.importorskip("torch")
from hashery.torch import Voxelization  # noqa: E402

SIZE, RANGE = [0.3, 0.2, 0.7], [0, -1, -2, 3, 1, 1.5]
LATTICE = {
    "voxel_size": np.float32(SIZE),
    "range_min": np.float32(RANGE[:3]),
    "range_max": np.float32(RANGE[3:]),
    "convention": "mmcv",
}


def cloud(dtype=torch.float32):
    """Some points are out of range, and one is not finite."""
    points = np.random.default_rng(0).uniform([-1, -1.2, -2.5, 0], [3.5, 1.2, 2, 1], (3000, 4))
    points[5, 1] = np.nan
    return torch.from_numpy(points).to(dtype)


def as_numpy(points):
    return points.to(torch.promote_types(points.dtype, torch.float32)).numpy()


def model(points, max_points, max_voxels):
    limits = {"max_points_per_voxel": max_points, "max_voxels": max_voxels}
    array = as_numpy(points)
    result = voxelize_model.voxelize(array, row_splits=[0, len(array)], **limits, **LATTICE)
    voxels = torch.from_numpy(voxelize_model.dense(array, result, max_points)).to(points.dtype)
    return voxels, torch.tensor(result["voxel_coords"][:, 1:]), torch.tensor(result["counts"])


def assert_same(got, expected, device):
    expected = tuple(tensor.to(device) for tensor in expected)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@also_in_process
def test_real_scans_give_the_same_bytes_as_mmcv(client, samples, torch_device):
    cases = json.loads((samples / "voxelize.json").read_text())
    cases = [case for case in cases if "voxels" in case.get("mmcv", {}).get("sha256", {})]
    assert cases
    for case in cases:
        settings = (case[key] for key in ("voxel_size", "range", "max_points", "max_voxels"))
        points = torch.tensor(read_scan(samples / case["files"][0], case["features"]))
        outputs = Voxelization(*settings, client=client)(points.to(torch_device))
        voxels, coords, counts = (tensor.cpu().numpy() for tensor in outputs)
        splits = np.r_[0, np.cumsum(counts, dtype=np.int64)]
        arrays = {"voxels": voxels, "voxel_coords": coords, "point_row_splits": splits}
        for field, array in arrays.items():
            digest = hashlib.sha256(array.tobytes()).hexdigest()
            assert digest == case["mmcv"]["sha256"][field], (case["name"], field)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_training_and_testing_have_their_own_max_voxels(client, torch_device, dtype):
    module = Voxelization(SIZE, RANGE, 3, (50, 400), client=client)
    points = cloud(dtype)
    for training, limit in ((True, 50), (False, 400)):
        outputs = module.train(training)(points.to(torch_device))
        assert len(outputs[0]) == limit
        assert_same(outputs, model(points, 3, limit), torch_device)


@pytest.mark.parametrize("max_points", [3, 40])
@also_in_process
def test_clouds_of_changing_sizes_get_outputs_of_their_own(client, torch_device, max_points):
    module = Voxelization(SIZE, RANGE, max_points, 450, client=client)
    sizes = [(900, 4), (1000, 4), (800, 4), (60, 4), (3000, 4), (3000, 4), (3000, 3), (2000, 3)]
    clouds = [cloud()[-count:, :width] for count, width in sizes]
    outputs = [module(points.to(torch_device)) for points in clouds]
    for got, points in zip(outputs, clouds, strict=True):
        assert_same(got, model(points, max_points, 450), torch_device)
        assert all(x.untyped_storage().nbytes() <= 2 * x.nbytes for x in got)
    torch.save(outputs, io.BytesIO())


@pytest.mark.parametrize("limits", [(-1, 10), (2, -1), (-1, [-1, -1])])
def test_the_dynamic_mode_gives_each_points_cell(client, torch_device, limits):
    points = cloud()
    cells, inside, _ = voxelize_model.quantize(as_numpy(points)[:, :3], **LATTICE)
    expected = torch.tensor(np.where(inside[:, None], cells[:, ::-1], -1), dtype=torch.int32)
    got = Voxelization(SIZE, RANGE, *limits, client=client)(points.to(torch_device))
    assert_same((got,), (expected,), torch_device)


@pytest.mark.parametrize("count", [0, 2])
@also_in_process
def test_no_points_in_range_give_empty_outputs(client, torch_device, count):
    points = torch.full((count, 5), 99.0, device=torch_device)
    outputs = Voxelization(SIZE, RANGE, 3, client=client)(points)
    assert [tensor.shape for tensor in outputs] == [(0, 3, 5), (0, 3), (0,)]
    assert Voxelization(SIZE, RANGE, -1, client=client)(points).tolist() == [[-1] * 3] * count


def test_float64_points_get_the_cells_that_float32_settings_give(cpu_client):
    # 0.25 / float32(0.1) is 2.5 in float32, which rounds to three cells, and just under in float64.
    module = Voxelization([0.1, 1, 1], [0, 0, 0, 0.25, 1, 1], -1, client=cpu_client)
    points = torch.tensor([[0.1, 0, 0], [0.29, 0, 0], [0.31, 0, 0]], dtype=torch.float64)
    assert module(points)[:, 2].tolist() == [0, 2, -1]


def test_gradients_reach_the_points_that_were_kept(client, torch_device):
    points = torch.tensor([[0.5, 0, 0], [9, 0, 0], [1.5, 0, 0], [0.6, 0, 0], [0.7, 0, 0]])
    points = points.to(torch_device).requires_grad_()
    voxels, _, _ = Voxelization(1, [0, 0, 0, 2, 2, 2], 2, client=client)(points)
    weights = torch.tensor([[1.0, 2], [3, 4]], device=torch_device)
    (voxels[:, :, 0] * weights).sum().backward()
    assert points.grad[:, 0].tolist() == [1, 0, 3, 2, 0]


def test_a_module_follows_its_attributes_when_they_are_changed_in_place(cpu_client):
    module = Voxelization([1, 1, 1], [0, 0, 0, 4, 4, 4], 2, client=cpu_client)
    points = torch.full((3, 3), 3.5)
    assert module(points)[1].tolist() == [[3, 3, 3]]
    module.voxel_size[0] = 2
    assert module(points)[1].tolist() == [[3, 3, 1]]


def test_the_module_has_mmcvs_attributes():
    module = Voxelization([0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], max_num_points=5)
    assert module.max_voxels == (20000, 20000)
    assert module.grid_size.tolist() == [1408, 1600, 40]
    assert module.pcd_shape == [1, 1600, 1408]
    assert repr(module) == (
        "Voxelization(voxel_size=[0.05, 0.05, 0.1], point_cloud_range=[0, -40, -3, 70.4, 40, 1], "
        "max_num_points=5, max_voxels=(20000, 20000), deterministic=True)"
    )


def test_without_a_client_a_module_uses_the_default_server_of_where_it_runs(
    cpu_server, monkeypatch, tmp_path
):
    module = Voxelization(SIZE, RANGE, 3, 50)
    monkeypatch.setenv("HASHERY_SERVER", cpu_server.address)
    assert_same(module(cloud()), model(cloud(), 3, 50), "cpu")
    monkeypatch.setenv("HASHERY_SERVER", f"unix:{tmp_path}/nobody")
    with pytest.raises(hashery.UnavailableError, match="nobody"):
        pickle.loads(pickle.dumps(module))(cloud())


def test_a_pickled_module_keeps_its_client_and_its_mode(cpu_client):
    module = Voxelization(SIZE, RANGE, 3, (9, 50), client=cpu_client).eval()
    assert_same(pickle.loads(pickle.dumps(module))(cloud()), model(cloud(), 3, 50), "cpu")


def test_forked_loader_workers_use_a_module_that_the_parent_has_used(cpu_client):
    module = Voxelization(SIZE, RANGE, 3, 50, client=cpu_client)
    clouds = list(cloud().split(1000))
    expected = [module(points) for points in clouds]
    loader = torch.utils.data.DataLoader(
        clouds, None, num_workers=1, collate_fn=module, multiprocessing_context="fork", timeout=120
    )
    for got, wanted in zip(loader, expected, strict=True):
        assert_same(tuple(got), wanted, "cpu")
    assert_same(module(clouds[0]), expected[0], "cpu")


def test_a_compiled_model_voxelizes(cpu_client):
    module = Voxelization(SIZE, RANGE, 3, 50, client=cpu_client)
    compiled = torch.compile(lambda points: module(points * 1), backend="eager")
    assert_same(compiled(cloud()), model(cloud(), 3, 50), "cpu")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 1], RANGE, 3), r"voxel_size: got \[1, 1\]"),
        (([1, 0, 1], RANGE, 3), "three numbers above 0"),
        ((SIZE, [0, 0, 0], 3), r"point_cloud_range: got \[0, 0, 0\]"),
        ((SIZE, [0, 9, -1, 1, -2, 2], 3), "each min below its max"),
        ((SIZE, RANGE, 0), "max_num_points: got 0"),
        ((SIZE, RANGE, 3, (1, 2, 3)), r"\(training, testing\) pair"),
        ((SIZE, RANGE, 3, (5, -2)), "max_voxels: got -2"),
    ],
)
def test_wrong_settings_are_refused_at_once(arguments, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        Voxelization(*arguments)


@pytest.mark.parametrize(
    "points", [np.zeros((1, 3)), torch.zeros(1, 2), torch.zeros(2, 5, 3), torch.zeros(1, 3).int()]
)
def test_wrong_points_are_refused(cpu_client, points):
    with pytest.raises(hashery.InvalidArgumentError, match="points: got"):
        Voxelization(SIZE, RANGE, 3, client=cpu_client)(points)


def test_a_few_points_with_many_features_are_points_and_a_transposed_scan_is_not(cpu_client):
    voxelization = Voxelization(SIZE, RANGE, 8, 10, client=cpu_client)
    assert voxelization(torch.zeros(5, 35))[2].tolist() == [5]
    with pytest.raises(hashery.InvalidArgumentError, match="transposed"):
        voxelization(torch.zeros(4, 1000))
