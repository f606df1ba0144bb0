"""Times small_gicp on every core that this process may use: the peer of a grid's registration.

As in hashery-bench, each scan in turn is placed on the one before it from a guess of no motion, and
thinning it at 0.25 m is timed. The target is that one scan, whose tree and covariances are ready.
"""

import itertools
import json
import os
from importlib import metadata
from typing import Any

import numpy as np
import small_gicp
from voxelize_jobs import median_milliseconds, scans_from_command_line

CALLS = 40
THREADS = len(os.sched_getaffinity(0))


def prepared(points: Any) -> Any:
    return small_gicp.preprocess_points(points, 0.25, num_neighbors=10, num_threads=THREADS)


def register(pair: tuple[Any, Any]) -> None:
    (target, tree), points = pair
    source, _ = prepared(points)
    small_gicp.align(target, source, tree, registration_type="GICP", num_threads=THREADS)


def main() -> None:
    scans = [scan[:, :3].astype(np.float64) for scan in scans_from_command_line(__doc__)]
    pairs = [(prepared(a), b) for a, b in itertools.pairwise(scans * (2 if len(scans) == 1 else 1))]
    figure = {"value": median_milliseconds(register, pairs, CALLS), "unit": "ms"}
    settings = {"threads": THREADS, "version": metadata.version("small_gicp")}
    print(json.dumps(settings | {"figures": {"small_gicp.register": figure}}))


if __name__ == "__main__":
    main()
