"""Two robots find their poses in one map and add to it, while a planner asks for the costmap."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, wait

import numpy as np
from street_scene import GROUND, scan_street

import hashery

# How far each robot goes along the street between two scans, in metres.
STEPS = {"east": 1.5, "west": -1.5}
SCANS = 3
# What a robot could hit.
HEIGHTS = (GROUND + 0.4, GROUND + 2)


def drive(surfaces: hashery.Grid, space: hashery.Occupancy, step: float) -> float:
    """Returns how far off the robot's last pose is."""
    pose = np.eye(4)
    for stop in range(1, SCANS + 1):
        scan = scan_street(seed=0, ahead=stop * step)
        guess = pose.copy()
        guess[0, 3] += 1.3 * step  # Its wheels slip.
        found = surfaces.register(scan, guess)
        if not found.converged:
            raise RuntimeError(f"the robot is lost: {found.problem}")
        pose = found.pose
        surfaces.insert(scan, pose=pose)
        space.insert(scan, pose=pose, max_range=15)
    return float(np.linalg.norm(pose[:3, 3] - [SCANS * step, 0, 0]))


def plan(space: hashery.Occupancy) -> str:
    costmap = space.costmap(z=HEIGHTS)
    area = (costmap.cells == 0).sum() * costmap.resolution**2
    x, y = (-np.array(costmap.origin) // costmap.resolution).astype(int)
    ahead = np.argmax(costmap.cells[y, x:] == 100) * costmap.resolution
    return f"{area:.0f} square metres are free, and the lane is blocked {ahead:.1f} m ahead"


def main() -> None:
    with hashery.local() as client:
        surfaces = client.create_grid("surfaces", voxel_size=0.25)
        space = client.create_occupancy("space", voxel_size=0.2)
        # The first scan sets the map's frame.
        first = scan_street(seed=0, ahead=0)
        surfaces.insert(first)
        space.insert(first, max_range=15)

        with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
            robots = {name: pool.submit(drive, surfaces, space, x) for name, x in STEPS.items()}
            while wait(robots.values(), timeout=1).not_done:
                print("planner:", pool.submit(plan, space).result())
            for name, robot in robots.items():
                print(f"the robot that went {name} is {1000 * robot.result():.0f} mm off")
            print("planner:", pool.submit(plan, space).result())


if __name__ == "__main__":
    main()
