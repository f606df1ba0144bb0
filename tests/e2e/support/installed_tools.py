"""Other people's programs, from the PATH or from where `make test` puts them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from server_process import PATIENCE_SECONDS, clean_environment

_BUILD = Path(__file__).resolve().parents[3] / "build"
_FOLDERS = [_BUILD / "deploy-tools/bin", _BUILD / "prometheus/usr/bin", os.environ["PATH"]]


def program(name):
    return shutil.which(name, path=os.pathsep.join(map(str, _FOLDERS)))


def needs(name):
    reason = f"no {name}: run `make test`, which says how to get it, or put it on the PATH"
    if not program(name) and os.environ.get("HASHERY_REQUIRE_TOOLS") == "1":
        pytest.fail(reason, pytrace=False)
    return pytest.mark.skipif(not program(name), reason=reason)


def run_tool(name, *words, status=0, env=None):
    """Checks the exit status, and returns the process with its output as text."""
    done = subprocess.run(
        [program(name), *words],
        capture_output=True,
        text=True,
        env=clean_environment(**(env or {})),
        timeout=PATIENCE_SECONDS,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done
