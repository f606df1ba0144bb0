"""No folder of the repository grows into a flat heap."""

import subprocess
from collections import Counter
from pathlib import Path, PurePosixPath

import pytest

ROOT = Path(__file__).resolve().parents[3]
MOST_FILES = 40


def test_no_folder_holds_more_than_40_files():
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    counts = Counter(str(PurePosixPath(path).parent) for path in tracked.split("\0")[:-1])
    assert "tests/e2e/project" in counts
    crowded = {folder: count for folder, count in counts.items() if count > MOST_FILES}
    assert not crowded, "sort these folders' files into subfolders, by subject"
