"""Two processes add their lidar scans to one map, and a third asks it what is in the way."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from street_scene import scan_street

import hashery

PLACES = {"the lane 6 m ahead": (6, 0, -1), "the lane 10 m ahead": (10, 0, -1)}


def drive(grid: hashery.Grid, stops: list[float]) -> int:
    """Scans the street at each stop, and returns how many points went into the map."""
    points = 0
    for ahead in stops:
        pose = np.eye(4)
        pose[0, 3] = ahead
        points += grid.insert(scan_street(seed=0, ahead=ahead), pose=pose).points_kept
    return points


def look(grid: hashery.Grid) -> None:
    points = sum(int(page.counts.sum()) for page in grid.scan())
    print(f"the map holds {points:,} points in {len(grid):,} voxels")
    nearest = grid.nearest(list(PLACES.values()), radius=0.5)
    for place, found, centroid in zip(PLACES, nearest.found, nearest.centroids, strict=True):
        print(f"{place}: {f'blocked at {centroid.round(1)}' if found else 'free'}")


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    with hashery.local() as client:
        grid = client.create_grid("map", voxel_size=0.2, features={"reflectance": "mean"})
        with ProcessPoolExecutor(2, spawn) as cars:
            for points in cars.map(drive, [grid, grid], [[-20, 0], [20, 40]]):
                print(f"a car added {points:,} points")
        with ProcessPoolExecutor(1, spawn) as planner:
            planner.submit(look, grid).result()


if __name__ == "__main__":
    main()
