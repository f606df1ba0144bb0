"""Points may have named fields or several axes, in every call that takes points."""

import numpy as np
import pytest
from numpy.lib.recfunctions import unstructured_to_structured
from numpy.testing import assert_array_equal
from refusals import cases
from server_process import ServerProcess

import hashery

pa = pytest.importorskip("pyarrow")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

NAMES = ["x", "y", "z", "intensity", "ring"]
FEATURES = {"intensity": "mean", "ring": "max"}
POINTS = (np.random.default_rng(0).random((24, 5)) * 3).astype(np.float32)
POINTS[:, 4] = POINTS[:, 4].round()
FIELDS = dict(zip(NAMES, POINTS.T, strict=True))
# In another order, and with a field that no call needs.
SHUFFLED = {
    "ring": FIELDS["ring"].astype(np.int64),
    "tag": np.array(["a"] * 24),
    **{name: FIELDS[name] for name in ("z", "intensity", "x", "y")},
}


def structured(fields):
    return np.rec.fromarrays(list(fields.values()), names=list(fields), aligned=True)


NAMED = {
    "structured": lambda: structured(SHUFFLED),
    "big-endian": lambda: unstructured_to_structured(POINTS.astype(">f4"), names=NAMES),
    "organised": lambda: structured(SHUFFLED).reshape(4, 6),
    "dict": lambda: SHUFFLED,
    "capitals": lambda: {name.title(): values for name, values in SHUFFLED.items()},
    "pandas": lambda: pd.DataFrame(SHUFFLED),
    "Arrow": lambda: pa.table(SHUFFLED).to_reader(max_chunksize=5),
    "Polars": lambda: pl.DataFrame(SHUFFLED),
}
UNNAMED = {
    "image": lambda: POINTS.reshape(4, 6, 5),
    "nested lists": lambda: [list(row) for row in POINTS.reshape(4, 6, 5)],
    "pandas without names": lambda: pd.DataFrame(POINTS),
    "Arrow lists": lambda: pa.array(list(POINTS)),
}
FORMS = NAMED | UNNAMED

FAR = np.full(24, 5_400_000, np.float32)
BAD_POINTS = {
    "no z": ({"x": [1], "y": [1]}, "the fields 'x', 'y', expected one named 'z'"),
    "two of one name": (
        {"x": [1], "y": [1], "z": [1], "RING": [1], "Ring": [2], "intensity": [1]},
        "expected one named 'ring'",
    ),
    "short field": (FIELDS | {"y": [1]}, r"field 'y': got the shape \[1\].* 'x' .*\[24\]"),
    "one number": (dict.fromkeys(NAMES, 1.0), r"field 'x': got the shape \[\]"),
    "text": (FIELDS | {"x": SHUFFLED["tag"]}, "field 'x': .*expected numbers"),
    "null": (pa.table(FIELDS | {"z": [1.0, None] * 12}), "field 'z': got a null in row 1"),
    "masked": (FIELDS | {"x": np.ma.masked_less(POINTS[:, 0], 1)}, "field 'x': got masked"),
    "raw LAS record": ({"X": [100], "Y": [200], "Z": [300]}, "field 'X': .*not yet scaled"),
    "several frames": ([pd.DataFrame(FIELDS)] * 2, "got 'list', expected one array or one frame"),
    "transposed": (np.tile(POINTS, (2, 1)).T, "transposed"),
    "fields first": (np.zeros((5, 24, 32)), r"\[5, 24, 32\], which looks transposed"),
    "batch of transposed": (np.zeros((32, 5, 100)), "looks transposed"),
    "coarse": (FIELDS | {"y": FAR, "ring": SHUFFLED["ring"]}, "further apart"),
    "coarse beside float64": (FIELDS | {"y": FAR, "ring": np.ones(24)}, "'y': .*further apart"),
}


@pytest.fixture
def grid(cpu_client, name):
    return cpu_client.create_grid(name, 1, features=FEATURES, durability="none")


def assert_same_voxels(got, expected):
    leading = got.rows.shape
    arrays = vars(expected) | expected.features
    for name, array in (vars(got) | got.features).items():
        if isinstance(array, np.ndarray):
            wanted = arrays[name].reshape(*leading, *arrays[name].shape[1:])
            assert_array_equal(array, wanted, name, strict=True)


@pytest.mark.parametrize("make", FORMS.values(), ids=FORMS)
def test_every_form_of_the_points_builds_and_queries_the_same_grid(grid, make):
    done = grid.insert(POINTS, time=1)
    found, nearest = grid.find(POINTS), grid.nearest(POINTS, 0.3)
    grid.clear()
    assert grid.insert(make(), time=1) == done
    assert_same_voxels(grid.find(make()), found)
    assert_same_voxels(grid.nearest(make(), 0.3), nearest)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_points_gives_the_same_voxels(cpu_client, form):
    features = {"features": list(FEATURES)} if form in NAMED else {}
    expected = cpu_client.voxelize(POINTS, 1, means=True)
    got = cpu_client.voxelize(FORMS[form](), 1, means=True, **features)
    assert_array_equal(got.means, expected.means, strict=True)
    assert_array_equal(cpu_client.voxelize(FORMS[form](), 1).point_indices, expected.point_indices)


def test_voxelize_puts_the_position_first_and_the_other_fields_in_their_order(cpu_client):
    point = {"b": [7.0], "y": [2.0], "a": [8.0], "x": [1.0], "z": [3.0]}
    assert cpu_client.voxelize(point, 1, means=True).means.tolist() == [[1, 2, 3, 7, 8]]
    assert cpu_client.voxelize(point, [1, 1], means=True).means.tolist() == [[1, 2, 7, 8, 3]]
    assert cpu_client.voxelize(point, 1, features="a", means=True).means.tolist() == [[1, 2, 3, 8]]
    with pytest.raises(hashery.InvalidArgumentError, match=r"features: .*no named fields"):
        cpu_client.voxelize(POINTS, 1, features=["ring"])
    for voxel_size in ([], [1] * 4):
        with pytest.raises(hashery.InvalidArgumentError, match="expected 1 to 3 axes"):
            cpu_client.voxelize(point, voxel_size)


@pytest.mark.parametrize("label", [{"kind": [2, 6]}, {"Classification": [2.0, 6.0]}], ids=str)
def test_what_may_be_classes_is_averaged_only_if_it_is_named(cpu_client, label):
    position, red = {"x": [0, 0], "y": [0, 0], "z": [0, 0]}, {"red": [100, 200]}
    points = position | label | red
    with pytest.raises(hashery.InvalidArgumentError, match=r"may hold classes.*features="):
        cpu_client.voxelize(points, 1, means=True)
    assert cpu_client.voxelize(position | red, 1, means=True).means[0, 3] == 150
    assert cpu_client.voxelize(points, 1, means=True, features="red").means[0, 3] == 150
    dense = cpu_client.voxelize(points, 1, dense=True, max_points_per_voxel=2)
    assert dense.voxels[0, :, 3].tolist() == [2, 6]


def test_what_has_an_entry_for_each_point_has_the_shape_of_the_image(cpu_client, grid):
    image = POINTS.reshape(4, 6, 5)
    got, flat = (cpu_client.voxelize(x, 1, point_voxels=True) for x in (image, POINTS))
    assert_array_equal(got.point_voxels, flat.point_voxels.reshape(4, 6), strict=True)
    assert_array_equal(got.voxel_coords, flat.voxel_coords, strict=True)
    assert grid.find(image).centroids.shape == (4, 6, 3)


@pytest.mark.parametrize("value", [np.uint32(2**24 + 1), np.float64(1_700_000_000.25)])
def test_a_feature_keeps_its_digits_beside_a_float32_position(grid, value):
    grid.insert(FIELDS | {"ring": np.full(24, value)})
    assert grid.find(POINTS[:1])["ring"].tolist() == [value]


@cases(BAD_POINTS)
def test_points_that_could_be_misread_are_refused(cpu_client, name, given, cause):
    grid = cpu_client.create_grid(name, 0.1, features=FEATURES)
    with pytest.raises(hashery.InvalidArgumentError, match=f"points: .*{cause}"):
        grid.insert(given)
    assert len(grid) == 0


@pytest.mark.parametrize("transport", ["grpc"])
def test_transposed_points_are_refused_even_if_they_are_enough_for_a_call_in_parts(grid):
    scan = np.zeros((400_000, 4), np.float32)
    for call in (grid.find, lambda points: grid.nearest(points, 1)):
        with pytest.raises(hashery.InvalidArgumentError, match="transposed"):
            call(scan.T)


@pytest.mark.parametrize("shape", [(3, 3), (3, 4), (3, 3, 3), (4, 4, 16), (1, 2, 64), (0, 5, 3)])
def test_a_small_array_is_still_points(cpu_client, shape):
    assert len(cpu_client.voxelize(np.ones(shape), 1).point_indices) == np.prod(shape[:-1])


def test_a_few_points_with_many_known_fields_are_not_transposed(cpu_client, name):
    features = {f"f{i}": "max" for i in range(20)}
    grid = cpu_client.create_grid(name, 1, features=features)
    points = np.ones((3, 23))
    grid.insert(points)
    assert grid.find(points).found.all()
    assert grid.nearest(points, 1).found.all()
    frame = pd.DataFrame(points, columns=[*"xyz", *features])
    assert cpu_client.voxelize(frame, 1, means=True).counts.tolist() == [3]
    with pytest.raises(hashery.InvalidArgumentError, match="transposed"):
        cpu_client.voxelize(pd.DataFrame(points), 1, means=True)


def test_the_last_part_of_wide_points_is_not_so_short_as_to_look_transposed(bin_dir):
    with (
        ServerProcess(bin_dir, "--max-message-size", "16KiB") as server,
        hashery.connect(server.address) as client,
    ):
        # At most 20 of these fit in a part, which would leave 3 over.
        points = np.ones((20 * 20 + 3, 100), np.float32)
        grid = client.create_grid("wide", 1, durability="none")
        assert grid.insert(points, allow_split=True).points_kept == len(points)


def test_a_dict_of_tensors_is_answered_in_kind(client, torch_device):
    torch = pytest.importorskip("torch")
    fields = {name: torch.tensor(values, device=torch_device) for name, values in FIELDS.items()}
    means = client.voxelize(fields, 1, features=FEATURES, means=True).means
    assert means.device == torch_device
    assert_array_equal(means.cpu().numpy(), client.voxelize(POINTS, 1, means=True).means)


def test_a_grid_streams_out_as_arrow_and_goes_back_in_as_its_centroids(client, name):
    features = {"intensity": "mean", "time": "max"}
    grid, copy = (client.create_grid(x, 1, features=features) for x in (name, f"{name}.copy"))
    assert grid.to_arrow().read_all().shape == (0, 8)
    grid.insert(POINTS, time=5)
    (voxels,), frame = grid.scan(), grid.to_arrow(page_rows=4).read_all()
    assert frame.to_pydict() == {
        **dict(zip("xyz", voxels.centroids.T.tolist(), strict=True)),
        **{feature: voxels[feature].tolist() for feature in features},
        "coords": voxels.coords.tolist(),
        "count": voxels.counts.tolist(),
        "_time": [5] * len(voxels),
    }
    assert len(grid.to_arrow(min_count=2).read_all()) == (voxels.counts >= 2).sum() < len(voxels)
    copy.insert(grid.to_arrow(), time=5)
    assert copy.to_arrow().read_all().drop_columns("count") == frame.drop_columns("count")


@pytest.mark.parametrize(("convention", "lost"), [("open3d", "top"), ("mmcv", "reach last")])
def test_max_voxels_warns_the_caller_when_it_cuts_a_scene(cpu_client, recwarn, convention, lost):
    points, options = [[0, 0, 0], [0, 0, 5]], {"convention": convention}
    cpu_client.voxelize(points, 1, max_voxels=2, **options)
    assert not recwarn
    with pytest.warns(UserWarning, match=f"max_voxels=1 cut off .*{lost}") as caught:
        cpu_client.voxelize(points, 1, max_voxels=1, **options)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match="max_voxels=1"), cpu_client.pipeline() as pipeline:
        pipeline.submit(cpu_client.voxelize, points, 1, max_voxels=1, **options)
