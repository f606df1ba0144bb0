"""A short run of the soak, and the proof that it can fail."""

import json
import subprocess
import sys
from pathlib import Path

from server_process import PATIENCE_SECONDS, clean_environment

SOAK = Path(__file__).resolve().parents[2] / "soak"


def run_soak(bin_dir, folder, *flags):
    summary = folder / "summary.json"
    done = subprocess.run(
        [sys.executable, SOAK, "--seconds", "2", "--keys", "2000", "--json", summary, *flags],
        capture_output=True,
        text=True,
        env=clean_environment(HASHERY_BIN_DIR=str(bin_dir)),
        timeout=5 * PATIENCE_SECONDS,
        check=False,
    )
    assert summary.exists(), done.stderr
    return done, json.loads(summary.read_text())


def test_a_short_soak_calls_every_verb_and_is_answered_rightly(bin_dir, server, tmp_path):
    done, summary = run_soak(bin_dir, tmp_path, "--device", server.device)
    assert (done.returncode, summary["failure"]) == (0, None), done.stderr
    assert summary["missed"] == [], "give each of these verbs a caller in tests/soak"
    kinds = {"kills", "writes to shared sessions", "calls on large tables", "calls on grids"}
    assert kinds | {"calls of voxelize", "contended calls", "commands"} <= set(summary["counts"])
    assert {"steps on snapshot tables", "publishes", "reads of models"} <= set(summary["counts"])
    assert {"calls compared with a twin's", "deltas", "views", "calls denied"} <= set(
        summary["counts"]
    )
    assert summary["samples"][-1]["resident MiB"] > 0


def test_the_soak_fails_when_a_kill_loses_writes_in_silence(bin_dir, tmp_path):
    flags = ("--device", "cpu", "--ways", "grpc", "--access", "local", "--on-data-loss", "ignore")
    done, summary = run_soak(bin_dir, tmp_path, *flags)
    assert done.returncode == 1
    assert summary["counts"]["kills"] == 1
    assert summary["failure"].startswith("AssertionError"), done.stderr
    assert any(words in summary["failure"] for words in ("in silence", "model")), done.stderr
