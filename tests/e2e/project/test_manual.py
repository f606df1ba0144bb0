"""The manual's code blocks run as they are written, and its links lead somewhere."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from manual import DEFAULT_ADDRESS, FENCE, PAGES, ROOT, blocks_of, cpp_blocks_of
from server_process import PATIENCE_SECONDS, ServerProcess, clean_environment

import hashery


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def write_pcd(path, points):
    header = "VERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\n"
    header += f"WIDTH {len(points)}\nHEIGHT 1\nPOINTS {len(points)}\nDATA binary\n"
    path.write_bytes(header.encode() + points.tobytes())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the files that the manual's commands name."""
    points = np.random.default_rng(0).uniform([0, -9, -2, 0], [30, 9, 1, 1], (500, 4)).astype("<f4")
    (tmp_path / "velodyne").mkdir()
    for name in ("scan.bin", "velodyne/0.bin", "velodyne/1.bin"):
        points.tofile(tmp_path / name)
    for name in ("scan1.pcd", "scan2.pcd"):
        write_pcd(tmp_path / name, points)
    (tmp_path / "poses.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0\n1 0 0 2 0 1 0 0 0 0 1 0\n")
    (tmp_path / "ids.csv").write_text("id\n5\n9\n5\n")
    (tmp_path / "clicks.csv").write_text("label,C1\n0,68fd1e64\n1,\n0,05db9164\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


class Reader:
    """Follows a page from top to bottom, as its reader would, with a server of its own."""

    def __init__(self, bin_dir, address, client):
        self._address = address
        self._client = client
        self._variables = {"__name__": "manual", "hashery": hashery, "np": np}
        folders = [
            bin_dir,
            Path(sys.executable).parent,
            os.environ["PATH"],
            ROOT / "build/grpcurl/bin",
        ]
        self._path = os.pathsep.join(map(str, folders))

    def has(self, need):
        return bool(shutil.which(need, path=self._path) or importlib.util.find_spec(need))

    def follow(self, block):
        """Returns what a shell block printed."""
        code = block.code.replace(DEFAULT_ADDRESS, self._address)
        if block.language == "sh":
            return self.run(["bash", "-euo", "pipefail", "-c", code], block.place)
        self._variables["client"] = self._client
        exec(compile("\n" * (block.line - 1) + code, block.page, "exec"), self._variables)
        return None

    def run(self, command, place):
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=clean_environment(HASHERY_SERVER=self._address, PATH=self._path),
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert done.returncode == 0, f"{place}: {done.stderr}"
        return done.stdout


@pytest.fixture
def reader(bin_dir, server, folder, monkeypatch):
    with (
        ServerProcess(bin_dir, device=server.device) as process,
        hashery.connect(process.address, timeout=PATIENCE_SECONDS) as client,
    ):
        monkeypatch.setenv("HASHERY_SERVER", process.address)
        monkeypatch.setenv("HASHERY_BIN_DIR", str(bin_dir))
        yield Reader(bin_dir, process.address, client)


def json_values(text):
    """A receipt is random, so the manual shows it as dots."""
    text = re.sub(r'"receipt": "[\w+/=]{56}"', '"receipt": "..."', text)
    values = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def scripts_of(page):
    return [block for block in blocks_of(page) if block.runs and block.language != "cpp"]


@each_page([page for page in PAGES if scripts_of(page)])
def test_the_python_and_shell_blocks_run(page, reader):
    missing, printed = set(), None
    for block in blocks_of(page):
        if "output" in block.marks and printed is not None:
            read = json_values if block.language == "json" else str.split
            assert read(printed) == read(block.code), block.place
        absent = {need for need in block.needs if not reader.has(need)}
        missing |= absent
        printed = reader.follow(block) if block in scripts_of(page) and not absent else None
    if missing:
        pytest.skip(f"some blocks need {', '.join(sorted(missing))}")


@each_page([page for page in PAGES if cpp_blocks_of(page)])
def test_the_cpp_blocks_run(page, bin_dir, reader):
    program = bin_dir.parent / "tests" / "manual_cpp"
    if not program.exists():
        give_up = pytest.skip if bin_dir != ROOT / "build" / "bin" else pytest.fail
        give_up(f"there is no {program}: build the target manual_cpp, as `make test` does")
    reader.run([program, page.name], page.name)


@each_page(PAGES)
def test_no_block_is_passed_over_by_mistake(page):
    previous = None
    for block in blocks_of(page):
        assert block.language not in ("", "bash", "shell", "console", "py", "c++"), block.place
        for mark in block.marks:
            assert re.fullmatch(r"no-run|output|needs=[\w,]+", mark), block.place
        if "output" in block.marks:
            assert (previous.language, previous.runs) == ("sh", True), block.place
        previous = block


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Each link within the project, as a file and a heading."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


@each_page([*PAGES, ROOT / "CHANGELOG.md"])
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert set(PAGES) - {target for target, _ in links_of(index)} == {index}
