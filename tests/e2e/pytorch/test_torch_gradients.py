"""Gradients flow through each result that is a function of the points."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

# The third is out of range, and the last is past the limit of its voxel.
POINTS = [[0.2, 0.2, 0.2, 1], [1.5, 0.5, 0.5, 2], [9, 0, 0, 3], [0.4, 0.6, 0.8, 4], [0.1] * 4]
SETTINGS = {"voxel_size": 1, "range_min": 0, "range_max": 2, "max_points_per_voxel": 2}


def leaf(values, device="cpu", dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, device=device, requires_grad=True)


@pytest.mark.parametrize("output", ["means", "voxels"])
def test_the_gradients_of_voxelize_are_its_numerical_ones(client, torch_device, output):
    def voxelize(points):
        return getattr(client.voxelize(points, means=True, dense=True, **SETTINGS), output)

    assert torch.autograd.gradcheck(voxelize, leaf(POINTS, torch_device), check_forward_ad=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_gradients_change_no_bit_of_the_result(cpu_client, dtype):
    points = leaf(np.random.default_rng(0).random((20, 25, 4)) * 2, dtype=dtype)
    got, plain = (
        cpu_client.voxelize(x, 1, means=True, ragged=False) for x in (points, points.data)
    )
    assert torch.equal(got.means, plain.means)
    assert (got.point_indices, got.point_row_splits, plain.means.requires_grad) == (
        None,
        None,
        False,
    )
    (got.means * got.counts[:, None]).sum().backward()
    torch.testing.assert_close(points.grad, torch.ones_like(points))
    with torch.no_grad():
        assert not cpu_client.voxelize(points, 1, means=True).means.requires_grad


def test_gradients_reach_a_named_field_and_come_through_a_pipeline(cpu_client):
    x, y, z, intensity = np.array(POINTS).T
    fields = {"intensity": leaf(intensity), "x": x, "y": y, "z": z}
    with cpu_client.pipeline() as pipeline:
        future = pipeline.submit(cpu_client.voxelize, fields, means=True, **SETTINGS)
    future.result().means.sum().backward()
    assert fields["intensity"].grad.tolist() == [0.5, 1, 0, 0.5, 0]


def test_a_value_that_is_left_out_of_a_mean_gets_no_gradient(cpu_client):
    points = leaf([[0, 0, 0, 1], [0, 0, 0, np.nan], [0, 0, 0, 3]])
    cpu_client.voxelize(points, 1, means=True).means.sum().backward()
    assert points.grad[:, 3].tolist() == [0.5, 0, 0.5]


def test_points_that_make_no_voxel_get_zeros(cpu_client):
    points = leaf(POINTS[2:3])
    cpu_client.voxelize(points, means=True, **SETTINGS).means.sum().backward()
    assert points.grad.tolist() == [[0] * 4]


def test_the_distance_to_the_nearest_voxel_has_a_gradient(client, name, torch_device):
    grid = client.create_grid(name, 1)
    grid.insert([[0.5, 0.5, 0.5]])
    points = leaf([[[3.5, 4.5, 0.5, 9], [50, 0, 0, 9], [0.5, 0.5, 0.5, 9]]], torch_device)
    distances = grid.nearest(points, 10).distances
    np.testing.assert_allclose(distances.tolist(), [[5, np.nan, 0]], atol=1e-9)
    distances[:, :2].nansum().backward()
    expected = [[[0.6, 0.8, 0, 0], [0] * 4, [0] * 4]]
    np.testing.assert_allclose(points.grad.tolist(), expected, atol=1e-9)
    points.grad = None
    grid.nearest(points, 10, k=2).distances[:, :2].nansum().backward()
    np.testing.assert_allclose(points.grad.tolist(), expected, atol=1e-9)


def test_jax_raises_since_no_gradient_can_flow(cpu_client):
    jax = pytest.importorskip("jax")
    gradient = jax.grad(lambda points: cpu_client.voxelize(points, 1, means=True).means.sum())
    with pytest.raises(TypeError, match=r"[Tt]race"):
        gradient(jax.numpy.array(POINTS))
