"""The voxelize jobs of hashery-bench, and its way of timing them, for the peers in this folder."""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Scan: TypeAlias = NDArray[np.float32]
Cloud = TypeVar("Cloud")


@dataclass(frozen=True)
class Settings:
    voxel_size: tuple[float, ...]
    range_min: tuple[float, ...]
    range_max: tuple[float, ...]
    max_points_per_voxel: int | None = None
    max_voxels: int | None = None


SECOND = Settings((0.05, 0.05, 0.1), (0, -40, -3), (70.4, 40, 1), 5, 40_000)
CITY = Settings((0.1, 0.1, 0.1), (-100, -100, -30), (1700, 1900, 30))


def scans_from_command_line(description: str | None) -> list[Scan]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("scans", nargs="+", type=Path, metavar="SCAN", help="float32 x, y, z, r")
    return [_read_scan(path) for path in parser.parse_args().scans]


def city(scans: Sequence[Scan], points: int) -> Scan:
    """The scans over and over, 200 m apart in rows of nine, cut at a number of points."""
    copies: list[Scan] = []
    while sum(map(len, copies)) < points:
        row, column = divmod(len(copies), 9)
        shift = np.array([200 * column, 200 * row, 0, 0], np.float32)
        copies.append(scans[len(copies) % len(scans)] + shift)
    return np.concatenate(copies)[:points]


def median_milliseconds(
    call: Callable[[Cloud], object], clouds: Sequence[Cloud], calls: int
) -> float:
    """Takes the clouds in rotation, after a tenth as many calls to warm up."""
    seconds = []
    for cloud in itertools.islice(itertools.cycle(clouds), calls // 10 + calls):
        start = time.perf_counter()
        call(cloud)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[-calls:])


def _read_scan(path: Path) -> Scan:
    if not path.is_file():
        sys.exit(f"{path}: no such file")
    size = path.stat().st_size
    if size == 0 or size % 16 != 0:
        sys.exit(f"{path}: got {size} bytes, expected points of 16 bytes (four float32)")
    return np.fromfile(path, np.float32).reshape(-1, 4)
