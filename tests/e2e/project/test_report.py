"""bench/report.py, with stand-ins for the programs that it runs."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from server_process import PATIENCE_SECONDS, clean_environment
from waiting import wait_until

REPORT = Path(__file__).resolve().parents[3] / "bench" / "report.py"


def printing(figures):
    """A line of shell that prints them as hashery-bench does."""
    named = {name: {"value": value, "unit": "G/s"} for name, value in figures.items()}
    settings = {"device": "cuda:0", "device_description": "A GPU", "keys": 8, "served_keys": 8}
    return f"echo '{json.dumps(settings | {'figures': named})}'"


@pytest.fixture
def start(tmp_path):
    """Starts a report whose suites are these lines of shell."""

    def start_report(suites, *flags):
        cases = "".join(f"{name}) {line};;\n" for name, line in suites.items())
        programs = {"hasheryd": "", "hashery-bench": f"case $2 in\n{cases}esac"}
        for name, text in (programs | {"cuco-bench": suites.get("cuco", "")}).items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        chosen = ["--only", ",".join(suites), "--device", "cuda:0"] if suites else []
        return subprocess.Popen(
            [sys.executable, REPORT, "-o", tmp_path / "out", *chosen, *flags],
            env=clean_environment(HASHERY_BIN_DIR=str(tmp_path)),
        )

    return start_report


def suites_of(folder):
    return json.loads((folder / "out" / "report.json").read_text())["suites"]


def test_a_figure_stands_beside_its_peer_and_ceiling_and_is_redrawn_from_json(start, tmp_path):
    suites = {
        "ceilings": printing({"ceiling.one_read": 25}),
        "tables": printing({"linear.find_hit": 20, "a.new.figure": 1234.5}),
        "cuco": printing({"cuco.find_hit": 16}),
        "sweep": printing({"sweep.gpu.tcp.1": 0.01, "sweep.gpu.tcp.4": 0.04}),
    }
    assert start(suites).wait(PATIENCE_SECONDS) == 0
    markdown = tmp_path / "out" / "report.md"
    text = markdown.read_text()
    assert "| Find the row, hit | 20.0 | 16.0 | 1.25 | 0.80 of one read |" in text
    assert "| `a.new.figure` | G/s | 1,230 |" in text
    assert "hashery-bench --only tables --device cuda:0" in text
    assert os.fspath(tmp_path) not in text

    markdown.unlink()
    assert start({}, "--redraw", tmp_path / "out" / "report.json").wait(PATIENCE_SECONDS) == 0
    assert markdown.read_text() == text


@pytest.mark.parametrize(("failing", "status"), [("cuco", 0), ("tables", 1)])
def test_a_failed_suite_is_recorded_and_only_our_own_fails_the_run(
    start, tmp_path, failing, status
):
    failure = f"{printing({'so.far': 1})}; echo out of memory >&2; exit 3"
    suites = {failing: failure, "torch": "", "grids": printing({"grid.plain.voxels": 5})}
    assert start(suites).wait(PATIENCE_SECONDS) == status
    saved = suites_of(tmp_path)
    assert saved[failing]["reason"] == "exit status 3: out of memory"
    assert list(saved[failing]["figures"]) == ["so.far"]
    assert (saved["torch"]["status"], saved["grids"]["status"]) == ("left out", "done")


def test_a_run_that_is_stopped_keeps_the_suites_that_it_finished(start, tmp_path):
    began, ending = tmp_path / "began", tmp_path / "ending"
    last_words = f"touch '{ending}'; sleep 0.5; {printing({'so.far': 1})}; exit 1"
    suites = {
        "ceilings": printing({"ceiling.one_read": 25}),
        "tables": f"end() {{ {last_words}; }}; trap end TERM; sleep 0.2; touch '{began}'; "
        "while :; do sleep 0.1; done",
        "grids": printing({"grid.plain.voxels": 5}),
    }
    report = start(suites)
    wait_until(began.exists, "the second suite")
    assert list(suites_of(tmp_path)) == ["ceilings"]
    report.send_signal(signal.SIGTERM)
    # `timeout` sends a second one.
    wait_until(ending.exists, "the suite to begin its end")
    report.send_signal(signal.SIGTERM)
    assert report.wait(PATIENCE_SECONDS) == 1
    assert [suite["status"] for suite in suites_of(tmp_path).values()] == ["done", "cut short"]
    assert list(suites_of(tmp_path)["tables"]["figures"]) == ["so.far"]
    assert "| 25.0 |" in (tmp_path / "out" / "report.md").read_text()
