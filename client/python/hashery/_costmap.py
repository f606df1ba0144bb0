"""A costmap, and its files."""

import json
import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._results import Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Costmap:
    """A map from above, as ROS's OccupancyGrid: `cells[y, x]` is 100, 0 if free, or -1 if unknown.

    `origin` is the lower corner of `cells[0, 0]`, and `resolution` is an entry's edge.
    """

    cells: Tensor
    origin: tuple[float, ...]
    resolution: float

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .png, a .pgm, or the .yaml of ROS's map_server with a .pgm of the same name."""
        is_path = isinstance(path, str | os.PathLike)
        suffix = Path(path).suffix.lower() if is_path else ""
        if suffix not in (".yaml", ".yml", ".pgm", ".png"):
            raise wrong_argument("path", path, "a name that ends in .yaml, .pgm or .png")
        if not self.cells.size:
            raise InvalidArgumentError(
                f"{path}: the map has no known cell within the costmap's bounds; insert scans, or "
                "give other heights"
            )
        # The shades of ROS's map_saver, from the top row down.
        shades = np.full(self.cells.shape, 205, np.uint8)
        shades[self.cells[::-1] == 0] = 254
        shades[self.cells[::-1] == 100] = 0
        path = Path(path)
        if suffix == ".png":
            path.write_bytes(_png(shades))
            return
        picture = path if suffix == ".pgm" else path.with_suffix(".pgm")
        picture.write_bytes(b"P5\n%d %d\n255\n" % shades.shape[::-1] + shades.tobytes())
        if picture != path:
            # JSON's quoting is also YAML's.
            path.write_text(
                f"image: {json.dumps(picture.name, ensure_ascii=False)}\nmode: trinary\n"
                f"resolution: {self.resolution:.15g}\n"
                f"origin: [{self.origin[0]:.15g}, {self.origin[1]:.15g}, 0]\n"
                "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.196\n",
                encoding="utf-8",
            )

    def __repr__(self) -> str:
        height, width = self.cells.shape
        return f"<hashery.Costmap: {width} by {height} cells of {self.resolution} at {self.origin}>"


def _png(shades: Tensor) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", *shades.shape[::-1], 8, 0, 0, 0, 0)
    # Each row starts with its filter, and 0 is none.
    rows = zlib.compress(np.pad(shades, ((0, 0), (1, 0))).tobytes())
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )
