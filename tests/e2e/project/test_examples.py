"""The examples work as a user would run them, on a GPU if there is one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from server_process import clean_environment

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


@pytest.fixture
def run_example(bin_dir, tmp_path):
    def run(name, *flags):
        result = subprocess.run(
            [sys.executable, EXAMPLES / name, *flags],
            cwd=tmp_path,
            env=clean_environment(HASHERY_BIN_DIR=str(bin_dir)),
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert not any(tmp_path.iterdir())
        return result.stdout

    return run


@pytest.fixture
def best_device():
    has_gpu = pytest.importorskip("torch").cuda.is_available()
    return "cuda" if has_gpu or os.environ.get("HASHERY_REQUIRE_GPU") == "1" else "cpu"


def numbers(pattern, output):
    return [float(text.replace(",", "")) for text in re.findall(pattern, output)]


def test_two_processes_train_one_click_model(run_example, best_device):
    output = run_example("click_model.py")
    assert sorted(numbers(rf"trainer (\d) on {best_device}:", output)) == [0, 1], output
    before, after = numbers(r"accuracy ([\d.]+)%", output)
    assert before < 55, output
    assert after > 80, output
    assert numbers(r"(\d+) ids", output) == [0, 1000], output


def test_a_dlrm_learns_and_its_resumed_run_equals_the_unbroken_one(run_example, best_device):
    output = run_example("dlrm.py", "--in-process")
    unbroken, resumed = numbers(rf"on {best_device}: accuracy ([\d.]+)%", output)
    assert unbroken == resumed > 80, output
    assert "the two runs agree" in output


def test_two_processes_build_a_map_and_a_third_queries_it(run_example):
    output = run_example("shared_map.py")
    first, second = numbers(r"added ([\d,]+) points", output)
    assert min(first, second) > 100_000, output
    assert numbers(r"holds ([\d,]+) points", output) == [first + second], output
    # The back of a car is 9.85 m ahead.
    assert "6 m ahead: free" in output
    assert "10 m ahead: blocked" in output


def test_two_robots_localise_in_one_map_while_a_planner_reads_it(run_example):
    output = run_example("two_robots.py")
    east, west = numbers(r"is (\d+) mm off", output)
    assert max(east, west) < 20, output
    # The back of a car is 9.85 m ahead.
    assert numbers(r"blocked ([\d.]+) m ahead", output)[-1] == pytest.approx(9.85, abs=0.3), output


def test_a_data_loader_voxelizes_through_the_server(run_example, best_device):
    output = run_example("voxel_loader.py")
    assert output.count(f"features [32000, 4] and coords [32000, 4] on {best_device}") == 2, output
