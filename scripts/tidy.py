"""Runs clang-tidy on C++ files, passing over those that are unchanged since a clean run.

Unchanged means the same clang-tidy, checks and compile command, and the same bytes in the file and
in every header that it includes.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
CLEAN_RUNS = BUILD / "tidy"
CLANG_TIDY = Path(sys.executable).parent / "clang-tidy"


@dataclass(frozen=True)
class Unit:
    """A source file and how it is compiled."""

    source: Path
    folder: Path
    compiler: str
    flags: tuple[str, ...]


def read_units() -> list[Unit]:
    units = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.suffix == ".cc" and not source.is_relative_to(BUILD):
            compiler, *flags = shlex.split(entry["command"])
            units.append(Unit(source, Path(entry["directory"]), compiler, parsing_flags(flags)))
    return units


def parsing_flags(flags: list[str]) -> tuple[str, ...]:
    """Drops the input, the output, and GCC's precompiled headers, which Clang cannot read."""
    dropped: set[int] = set()
    for position, flag in enumerate(flags):
        if flag in ("-c", "-o") or (flag == "-include" and "cmake_pch" in flags[position + 1]):
            dropped |= {position, position + 1}
    return tuple(flag for position, flag in enumerate(flags) if position not in dropped)


@functools.cache
def inputs_of(unit: Unit) -> frozenset[Path]:
    """The source and every header that it includes, or nothing if one cannot be found."""
    command = [unit.compiler, *unit.flags, "-M", "-MT", "unit", str(unit.source)]
    listing = subprocess.run(command, cwd=unit.folder, capture_output=True, text=True)
    if listing.returncode != 0:
        return frozenset()
    words = re.findall(r"(?:\\ |\S)+", listing.stdout.replace("\\\n", " "))[1:]
    names = (re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words)
    return frozenset(real_path(unit.folder / name) for name in names)


@functools.cache
def real_path(path: Path) -> Path:
    return path.resolve()


def fingerprint(unit: Unit) -> str:
    checks = [path for folder in unit.source.parents if (path := folder / ".clang-tidy").exists()]
    digest = hashlib.sha256(repr((unit, metadata.version("clang-tidy"))).encode())
    for path in [Path(__file__), *checks, *sorted(inputs_of(unit))]:
        digest.update(bytes(path) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def choose_units(units: list[Unit], files: set[Path]) -> list[Unit]:
    """The units of the given sources and, for each header that those miss, one that includes it."""
    chosen = [unit for unit in units if unit.source in files]
    for file in sorted(files):
        if file.suffix not in (".cc", ".h") or any(
            file == unit.source or file in inputs_of(unit) for unit in chosen
        ):
            continue
        nearest_first = sorted(units, key=lambda unit: unit.source.parent != file.parent)
        user = next((unit for unit in nearest_first if file in inputs_of(unit)), None)
        if user:
            chosen.append(user)
        else:
            print(f"not checked, since this build's C++ does not use it: {file}", flush=True)
    return chosen


def check(unit: Unit) -> str:
    """Returns "unchanged", "clean" or "failed"."""
    record = CLEAN_RUNS / hashlib.sha256(repr(unit).encode()).hexdigest()
    before = fingerprint(unit)
    if inputs_of(unit) and record.exists() and record.read_text() == before:
        return "unchanged"
    # Compiler warnings are GCC's to give, in the build.
    command = [str(CLANG_TIDY), "--quiet", str(unit.source), "--", *unit.flags, "-w"]
    result = subprocess.run(command, cwd=unit.folder, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
        return "failed"
    # A file that was edited meanwhile has not been checked in its present form.
    if fingerprint(unit) == before:
        record.write_text(before)
    return "clean"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()

    CLEAN_RUNS.mkdir(exist_ok=True)
    files = {file.resolve() for file in arguments.files}
    units = read_units()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(inputs_of, (unit for unit in units if unit.source in files)))
        outcomes = list(pool.map(check, choose_units(units, files)))
    print(", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("clean", "unchanged", "failed")))
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
