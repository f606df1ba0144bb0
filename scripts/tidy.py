"""Runs clang-tidy on C++ files, passing over those that are unchanged since a clean run.

The sources of a target are checked as one, since their headers take most of the time. Unchanged
means the same clang-tidy, checks and compile command, and the same bytes in the sources and in
every header that they include.

It also refuses the standard library's locks, which the thread-safety analysis cannot check.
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
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
CHECKS = ROOT / ".clang-tidy"
CLEAN_RUNS = BUILD / "tidy"
CLANG_TIDY = Path(sys.executable).parent / "clang-tidy"
# Only Clang can check the annotations of locks. Other warnings are GCC's to give, in the build.
WARNINGS = ("-Wno-everything", "-Wthread-safety")
MUTEX_HEADER = ROOT / "engine/core/internal/mutex.h"
BARE_LOCK = re.compile(r"\b(std::(\w*mutex|condition_variable\w*)|absl::Mutex)\b")


@dataclass(frozen=True)
class Unit:
    """Source files that are compiled in the same way."""

    sources: tuple[Path, ...]
    folder: Path
    compiler: str
    flags: tuple[str, ...]

    @property
    def name(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()

    @functools.cached_property
    def joined(self) -> Path:
        """A file that includes them all."""
        path = CLEAN_RUNS / f"{self.name}.cc"
        path.write_text("".join(f'#include "{source}"\n' for source in self.sources))
        return path


def sources_in(file: Path) -> list[Path]:
    """The project's own sources that a compile command covers."""
    joins = file.parent.name == "Unity"
    names = re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE) if joins else [file]
    paths = (Path(name).resolve() for name in names)
    return [path for path in paths if path.suffix == ".cc" and not path.is_relative_to(BUILD)]


def read_units() -> list[Unit]:
    groups: dict[tuple[str, Unit], list[Path]] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        compiler, *flags = shlex.split(entry["command"])
        target = flags[flags.index("-o") + 1].split(".dir/")[0]
        how = Unit((), Path(entry["directory"]), compiler, parsing_flags(flags))
        groups.setdefault((target, how), []).extend(sources_in(Path(entry["file"])))
    return [replace(how, sources=tuple(files)) for (_, how), files in groups.items() if files]


def parsing_flags(flags: list[str]) -> tuple[str, ...]:
    """Drops the input, the output, and GCC's precompiled headers, which Clang cannot read."""
    dropped: set[int] = set()
    for position, flag in enumerate(flags):
        if flag in ("-c", "-o") or (flag == "-include" and "cmake_pch" in flags[position + 1]):
            dropped |= {position, position + 1}
    return tuple(flag for position, flag in enumerate(flags) if position not in dropped)


@functools.cache
def inputs_of(unit: Unit) -> frozenset[Path]:
    """The sources and every header that they include, or nothing if one cannot be found."""
    command = [unit.compiler, *unit.flags, "-M", "-MT", "unit", str(unit.joined)]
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
    digest = hashlib.sha256(repr((unit, metadata.version("clang-tidy"))).encode())
    for path in [Path(__file__), CHECKS, *sorted(inputs_of(unit))]:
        digest.update(bytes(path) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def choose_units(units: list[Unit], files: set[Path]) -> list[Unit]:
    """The units of the given sources and, for each header that those miss, one that includes it."""
    chosen = [unit for unit in units if files.intersection(unit.sources)]
    for file in sorted(files):
        if file.suffix not in (".cc", ".h") or any(
            file in unit.sources or file in inputs_of(unit) for unit in chosen
        ):
            continue
        nearest_first = sorted(units, key=lambda unit: unit.sources[0].parent != file.parent)
        user = next((unit for unit in nearest_first if file in inputs_of(unit)), None)
        if user:
            chosen.append(user)
        else:
            print(f"not checked, since this build's C++ does not use it: {file}", flush=True)
    # The largest first, so that no core is left to finish one alone.
    return sorted(chosen, key=lambda unit: -len(unit.sources))


def check(unit: Unit) -> str:
    """Returns "unchanged", "clean" or "failed"."""
    record = CLEAN_RUNS / unit.name
    before = fingerprint(unit)
    if inputs_of(unit) and record.exists() and record.read_text() == before:
        return "unchanged"
    command = [str(CLANG_TIDY), "--quiet", f"--config-file={CHECKS}", str(unit.joined)]
    command += ["--", *unit.flags, *WARNINGS]
    result = subprocess.run(command, cwd=unit.folder, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
        return "failed"
    # A file that was edited meanwhile has not been checked in its present form.
    if fingerprint(unit) == before:
        record.write_text(before)
    return "clean"


def bare_locks(files: set[Path]) -> list[str]:
    """An error for each lock that is not one of MUTEX_HEADER's. Tests may use any."""
    return [
        f"{file}:{number}: error: in place of {lock[0]}, use {MUTEX_HEADER.relative_to(ROOT)}"
        for file in sorted(files)
        if file != MUTEX_HEADER and not file.is_relative_to(ROOT / "tests")
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if (lock := BARE_LOCK.search(line))
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()

    CLEAN_RUNS.mkdir(exist_ok=True)
    files = {file.resolve() for file in arguments.files}
    if errors := bare_locks(files):
        print(*errors, sep="\n")
        return 1
    units = read_units()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(inputs_of, (unit for unit in units if files.intersection(unit.sources))))
        outcomes = list(pool.map(check, choose_units(units, files)))
    print(", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("clean", "unchanged", "failed")))
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
