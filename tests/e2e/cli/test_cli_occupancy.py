"""`hashery occupancy`, and the files of a costmap."""

import numpy as np
import pytest
from cli_process import read_ply

IDENTITY_AT = "1 0 0 {} 0 1 0 {} 0 0 1 0.25\n"


@pytest.fixture
def space(cli, name, tmp_path):
    """Two scans of one ray each: along x, and from a metre further back along y."""
    (tmp_path / "0.xyz").write_text("1.5 0 0\n")
    (tmp_path / "1.xyz").write_text("0 1 0\n0 9 0\n")
    poses = IDENTITY_AT.format(0.25, 0.25) + IDENTITY_AT.format(-0.75, 0.25)
    (tmp_path / "poses.txt").write_text(poses)
    cli.run("occupancy", "create", name, "--voxel-size", 0.5)
    words = ("0.xyz", "1.xyz", "--poses", "poses.txt", "--max-range", 1.6)
    done = cli.json("occupancy", "insert", name, *words)
    assert [done[x] for x in ("rays", "cut_rays", "hit_cells", "missed_cells")] == [3, 1, 2, 5]
    return name


def test_a_map_is_described_queried_and_erased(cli, space):
    described = cli.json("describe", space)
    assert (described["kind"], described["voxel_size"], described["hit"]) == ("occupancy", 0.5, 0.7)
    found = cli.json("occupancy", "find", space, "-", stdin="1.7 0.1 0.1\n1 0 0\n9 9 9\n")
    states = [(x["occupied"], x["free"], x["log_odds"] is None) for x in found["records"]]
    assert states == [(True, False, False), (False, True, False), (False, False, True)]
    rays = ("-", "--origin", "0.25,0.25,0.25", "--max-range", 5)
    hits = cli.json("occupancy", "raycast", space, *rays, stdin="1 0 0\n0 0 1\n")
    assert [x["distance"] for x in hits["records"]] == [1.25, None]
    assert cli.json("occupancy", "erase", space, "--inside", "box:0,0,0,9,9,9")["erased"] == 4
    assert "hashery occupancy --help" in cli.error("grid", "export", space, "-o", "map.ply")


def test_cells_are_exported_as_points(cli, space, tmp_path):
    cli.run("occupancy", "export", space, "-o", "walls.ply", "--png", "top.png")
    points = read_ply(tmp_path / "walls.ply")
    assert sorted(zip(points["x"], points["y"], strict=True)) == [(-0.75, 1.25), (1.75, 0.25)]
    assert cli.json("occupancy", "export", space, "-o", "all.npz", "--state", "known")["cells"] == 7


def test_a_costmap_is_written_as_map_server_reads_it(cli, cpu_client, space, tmp_path):
    image = pytest.importorskip("PIL.Image")
    cli.run("occupancy", "export", space, "-o", "a: b.yaml", "--png", "a: b.png", "--z", "0.2,2")
    assert (tmp_path / "a: b.yaml").read_text() == (
        'image: "a: b.pgm"\nmode: trinary\nresolution: 0.5\norigin: [-1, 0, 0]\nnegate: 0\n'
        "occupied_thresh: 0.65\nfree_thresh: 0.196\n"
    )
    costmap = cpu_client.occupancy(space).costmap(z=(0.2, 2))
    (tmp_path / "python").mkdir()
    costmap.save(tmp_path / "python/a: b.yaml")
    costmap.save(tmp_path / "python/a: b.png")
    assert (tmp_path / "python/a: b.yaml").read_text() == (tmp_path / "a: b.yaml").read_text()
    pictures = sorted(tmp_path.glob("**/a: b.p*"))
    assert len(pictures) == 4
    for path in pictures:
        # map_server's rule, with the picture's top row as the highest y.
        darkness = (255 - np.asarray(image.open(path))[::-1]) / 255
        read = np.select([darkness > 0.65, darkness < 0.196], [100, 0], -1)
        assert read.tolist() == [[0, -1, 0, 0, 0, 100], [0] + [-1] * 5, [100] + [-1] * 5]


def test_a_stray_point_in_any_file_adds_nothing_and_names_the_flag(cli, space, tmp_path):
    (tmp_path / "stray.xyz").write_text("1 1 1\n5e6 0 0\n")
    version = cli.json("describe", space)["version"]
    error = cli.error("occupancy", "insert", space, "0.xyz", "stray.xyz")
    assert all(x in error for x in ("stray.xyz", "point 2", "--max-range", "nothing was inserted"))
    assert cli.json("describe", space)["version"] == version


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("export m -o floor.yaml", "needs --z"),
        ("export m -o floor.ply --z 0,1", "leave out --z"),
        ("export m -o floor.yaml --z 1", "two numbers"),
        ("erase m", "hashery clear"),
        ("create m --voxel-size 1 --hit 0.3", "hit: got 0.3"),
    ],
)
def test_wrong_usage_is_refused_before_connecting(offline, words, cause):
    assert cause in offline.error("occupancy", *words.split(), status=2)
