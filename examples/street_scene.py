"""Simulates one turn of a 64-beam lidar in a street, and writes it as a KITTI-style .bin file.

Each point is float32 x (ahead), y (left), z (up) and reflectance, in metres from the sensor.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Vector: TypeAlias = tuple[float, float, float]

GROUND = -1.73
MAX_RANGE = 80.0


@dataclass(frozen=True)
class Box:
    low: Vector
    high: Vector
    reflectance: float

    def distances(self, sensor: Floats, rays: Floats, _: np.random.Generator) -> Floats:
        """How far each ray goes before it meets the box, or infinity."""
        low, high = (np.array([self.low, self.high]) - sensor)[:, :, None] / rays
        enter, leave = np.minimum(low, high).max(axis=0), np.maximum(low, high).min(axis=0)
        return np.where((enter > 0) & (enter <= leave), enter, np.inf)


@dataclass(frozen=True)
class Foliage:
    center: Vector
    radius: float
    reflectance: float = 0.15

    def distances(self, sensor: Floats, rays: Floats, random: np.random.Generator) -> Floats:
        """A ray goes a random way into the ball of leaves, and may come out behind it."""
        center = np.array(self.center) - sensor
        closest = center @ rays
        half_chord = np.sqrt(np.maximum(self.radius**2 - center @ center + closest**2, 0))
        depth = random.exponential(0.7, len(closest))
        is_hit = (closest > 0) & (depth < 2 * half_chord)
        return np.where(is_hit, closest - half_chord + depth, np.inf)


def block(x: float, y: float, size: Vector, reflectance: float, lift: float = 0) -> Box:
    """A box centred on (x, y), whose underside is `lift` above the ground."""
    length, width, height = size
    low = (x - length / 2, y - width / 2, GROUND + lift)
    return Box(low, (low[0] + length, low[1] + width, low[2] + height), reflectance)


def car(x: float, y: float, paint: float) -> Iterator[Box]:
    yield block(x, y, (4.3, 1.8, 0.7), paint, lift=0.25)
    yield block(x - 0.2, y, (2.2, 1.6, 0.55), 0.05, lift=0.95)


def street_side(side: int, random: np.random.Generator) -> Iterator[Box | Foliage]:
    """Pavement, buildings, parked cars, poles and trees, with a gap for a cross street."""
    for start, end in ((-70, 14), (26, 80)):
        yield block((start + end) / 2, side * 9.5, (end - start, 6, 0.12), 0.3)
        for x in range(start + 7, end - 5, 14):
            size = (random.uniform(10, 14), 10, random.uniform(6, 18))
            yield block(x, side * random.uniform(17.5, 20), size, random.uniform(0.3, 0.6))
            yield block(x - 5, side * 7, (0.15, 0.15, 6), 0.8)
            yield block(x + 2, side * 9, (0.35, 0.35, 2.5), 0.25)
            yield Foliage((x + 2, side * 9, GROUND + 3.6), random.uniform(1.5, 2.2))
            yield from car(x + random.uniform(-4, 4), side * 5.4, random.uniform(0.1, 0.9))


def scan_street(seed: int, ahead: float) -> NDArray[np.float32]:
    random = np.random.default_rng(seed)
    # No ray lies in an axis plane, so that boxes can divide by each component.
    pitch, yaw = np.meshgrid(
        np.radians(np.linspace(6.1, -24.8, 64)),
        (np.arange(2000) + 0.5) * 2 * np.pi / 2000,
        indexing="ij",
    )
    directions = [np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)]
    rays = np.stack(directions).reshape(3, -1)

    road = block(0, 0, (400, 400, 1), 0.1, lift=-1)
    traffic = [*car(12, -0.2, 0.6), *car(-9, 2.8, 0.4), *car(31, 2.9, 0.7)]
    nearest = np.full(rays.shape[1], np.inf)
    reflectance = np.zeros(rays.shape[1])
    for shape in (road, *traffic, *street_side(1, random), *street_side(-1, random)):
        distances = shape.distances(np.array([ahead, 0.0, 0.0]), rays, random)
        reflectance[distances < nearest] = shape.reflectance
        nearest = np.minimum(nearest, distances)

    seen = nearest < MAX_RANGE
    measured = nearest[seen] + random.normal(0, 0.015, seen.sum())
    return np.column_stack([(rays[:, seen] * measured).T, reflectance[seen]]).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the .bin file to write")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same street")
    parser.add_argument("--ahead", type=float, default=0, help="metres along the street to stand")
    arguments = parser.parse_args()
    points = scan_street(arguments.seed, arguments.ahead)
    arguments.output.write_bytes(points.astype("<f4").tobytes())
    print(f"wrote {len(points):,} points to {arguments.output}")


if __name__ == "__main__":
    main()
