"""Reads the voxels of a .npz file that `hashery grid export` wrote. See docs/files.md."""

import os
import zipfile
from pathlib import Path

import numpy as np

from hashery._errors import InvalidArgumentError
from hashery._features import Rule, Vote, write_features
from hashery._protocol import Message
from hashery._tensors.convert import Array


def read_export(path: str | os.PathLike[str], spec: Message) -> tuple[Array, Array]:
    """Gives the cells and the states, and writes the grid's definition to `spec`."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                entries = dict(line.split("=", 1) for line in archive.comment.decode().splitlines())
                if entries.get("hashery.grid") != "1":
                    raise ValueError("it has no definition that this client knows")
                spec.voxel_size[:] = map(float, entries["hashery.voxel_size"].split(","))
                spec.origin[:] = map(float, entries["hashery.origin"].split(","))
                spec.covariance = entries["hashery.covariance"] == "true"
                write_features(spec, dict(map(_feature, entries["hashery.features"].split())))
                cells, states = (
                    np.lib.format.read_array(archive.open(name))
                    for name in ("coords.npy", archive.namelist()[-1])
                )
        # zipfile and NumPy raise errors of many kinds for a damaged file, OSError too.
        except Exception as error:
            raise InvalidArgumentError(
                f"{os.fspath(path)!r} is not a .npz file as `hashery grid export` writes it: "
                f"{error}"
            ) from None
    return cells, states


def _feature(text: str) -> tuple[str, Rule]:
    name, rule, *classes = text.split(":")
    return name, Vote(int(classes[0])) if classes else rule
