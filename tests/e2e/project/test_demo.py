"""The demo and the manual's example work as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from server_process import clean_environment

ROOT = Path(__file__).resolve().parents[3]


def run_demo(bin_dir, output, *scan):
    """Runs the demo, and checks that its server and its data directory are gone afterwards."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", ROOT / "scripts" / "demo_tour.sh", bin_dir, output, *scan],
        env=clean_environment(PATH=path),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "listening on" in result.stdout, result.stderr
    assert not processes_working_in(output)
    assert not Path(re.search(r"--data-dir (.*) &", result.stdout)[1]).exists()
    return result


def processes_working_in(folder):
    return [link for link in Path("/proc").glob("[0-9]*/cwd") if leads_to(link, folder)]


def leads_to(link, folder):
    try:
        return link.samefile(folder)
    except OSError:
        return False


def test_the_demo_trains_serves_and_maps_a_street_of_its_own(bin_dir, tmp_path):
    result = run_demo(bin_dir, tmp_path)
    assert result.returncode == 0, result.stderr
    first, *_, last = map(int, re.findall(r"(\d+)% of clicks", result.stdout))
    assert first < 55 < 85 < last
    assert "their vectors are the server's" in result.stdout
    # Whether each place is occupied, and whether it is free.
    places = re.findall(r"^(true|false) +(true|false) +\[", result.stdout, re.MULTILINE)
    assert places == [("false", "true"), ("true", "false"), ("false", "false")]
    assert (tmp_path / "floor.png").exists()
    points = np.fromfile(tmp_path / "street.bin", "<f4").reshape(-1, 4)
    with np.load(tmp_path / "voxels.npz") as voxels:
        assert len(voxels["point_indices"]) == len(points) > 100_000
    after_the_kill = result.stdout.split("kill -KILL")[1]
    assert re.search(r"-7\b.*\b1\.5", after_the_kill)
    assert (
        int(re.search(rb"element vertex +(\d+)", (tmp_path / "map.ply").read_bytes())[1]) > 10_000
    )
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_voxelizes_the_users_scan(bin_dir, tmp_path):
    scan = tmp_path / "my $scan's points.bin"
    np.array([[0, 0, 0, 1], [5, 0, 0, 1], [0.01, 0, 0, 1]], "<f4").tofile(scan)
    result = run_demo(bin_dir, tmp_path, scan)
    assert result.returncode == 0, result.stderr
    with np.load(tmp_path / "voxels.npz") as voxels:
        assert voxels["point_indices"].tolist() == [0, 2, 1]


def test_the_demo_fails_on_a_broken_scan_and_still_stops_its_server(bin_dir, tmp_path):
    scan = tmp_path / "broken.bin"
    scan.write_bytes(bytes(17))
    result = run_demo(bin_dir, tmp_path, scan)
    assert result.returncode == 1
    assert "17 bytes" in result.stderr
