"""hashery.view, by what Rerun's own reader finds in the file."""

import sys

import numpy as np
import pytest
from waiting import wait_until

import hashery

pytest.importorskip("rerun")
from rerun.chunk import RrdReader

# Two places that are in different tiles.
HERE, THERE = [1.5, 0.5, 0.5], [100.5, 0.5, 2.5]


def drawn(path):
    """For each update that sent anything: each tile's positions, or none if it was cleared."""
    updates = {}
    for chunk in RrdReader(path).stream():
        for row in [] if chunk.is_static else chunk.to_record_batch().to_pylist():
            tiles = updates.setdefault(row["update"], {})
            tiles[chunk.entity_path.rpartition("/")[2]] = row.get("Points3D:positions") or []
    return [updates[number] for number in sorted(updates)]


@pytest.mark.parametrize("track_changes", [True, False])
def test_only_the_tiles_of_a_grid_that_changed_are_sent(cpu_client, name, tmp_path, track_changes):
    grid = cpu_client.create_grid(name, 1, features={"i": "max"}, track_changes=track_changes)
    grid.insert([[*HERE, 1], [*THERE, np.nan]])
    with hashery.view(grid, save=tmp_path / "map.rrd", color="i", interval=None) as view:
        assert view.update() == 0
        grid.insert([[0.5, 0.5, 0.5, 2]])
        assert view.update() == 2
        grid.erase(cells=[[100, 0, 2]])
        view.update()
        grid.clear()
    assert drawn(tmp_path / "map.rrd") == [
        {"0_0_0": [HERE], "1_0_0": [THERE]},
        {"0_0_0": [[0.5, 0.5, 0.5], HERE]},
        {"1_0_0": []},
        {"0_0_0": []},
    ]


@pytest.mark.parametrize("track_changes", [True, False])
def test_a_map_shows_its_occupied_cells(cpu_client, name, tmp_path, track_changes):
    space = cpu_client.create_occupancy(name, 1, track_changes=track_changes)
    with hashery.view(space, save=tmp_path / "map.rrd", interval=None) as view:
        space.insert([HERE, THERE])
        assert view.update() == 2
        space.insert([THERE])
        assert view.update() == 0
        space.insert([THERE])
        space.insert([THERE])
    assert drawn(tmp_path / "map.rrd") == [{"0_0_0": [HERE], "1_0_0": [THERE]}, {"0_0_0": []}]


def test_a_view_follows_by_itself_and_draws_far_maps_near_the_origin(cpu_client, name, tmp_path):
    grid = cpu_client.create_grid(name, 0.1, track_changes=True)
    with hashery.view(grid, save=tmp_path / "map.rrd", interval=0.01) as view:
        grid.insert([[0.25, 5_400_000.25, 0.25]])
        wait_until(lambda: view.offset[1] == 5_400_000, "the view to draw")
    (tiles,) = drawn(tmp_path / "map.rrd")
    np.testing.assert_allclose(*tiles.values(), [[0.25] * 3], atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*has stopped")
def test_wait_raises_what_stopped_the_view(cpu_client, name, tmp_path):
    grid = cpu_client.create_grid(name, 1)
    with hashery.view(grid, save=tmp_path / "map.rrd", interval=0.01) as view:
        cpu_client.delete(name)
        with pytest.raises(hashery.NotFoundError):
            view.wait()


def test_mistakes_are_named(cpu_client, name, monkeypatch):
    grid = cpu_client.create_grid(name, 1, features={"intensity": "max"})
    with pytest.raises(hashery.InvalidArgumentError, match=r"color.*intensity"):
        hashery.view(grid, color="red")
    with pytest.raises(hashery.InvalidArgumentError, match=r"Grid or a hashery\.Occupancy"):
        hashery.view(name)
    monkeypatch.setitem(sys.modules, "rerun", None)
    with pytest.raises(ModuleNotFoundError, match="pip install rerun-sdk"):
        hashery.view(grid)
