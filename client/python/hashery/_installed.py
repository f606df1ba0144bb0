"""Finds hasheryd and the native library, which this package does not hold."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from hashery._errors import FailedPreconditionError

_LIBRARY = "libhashery_native.so"


def server_program() -> str:
    folders = _program_folders()
    for folder in folders:
        if found := shutil.which(folder / "hasheryd"):
            return os.fspath(found)
    raise _not_found("hasheryd", folders)


def native_library() -> Path:
    folders = [folder.parent / "lib" for folder in _program_folders()]
    for folder in folders:
        if (path := folder / _LIBRARY).is_file():
            return path
    raise _not_found(_LIBRARY, folders)


def _program_folders() -> list[Path]:
    """Each is the bin/ of a possible installation. The likeliest to be of this version is first."""
    if named := os.environ.get("HASHERY_BIN_DIR"):
        return [Path(named).absolute()]
    folders = []
    package = Path(__file__).resolve().parent
    if package.parts[-3:-1] == ("client", "python"):
        folders.append(package.parents[2] / "build" / "bin")
    if (wheel := find_spec("hashery_server")) and wheel.origin:
        folders.append(Path(wheel.origin).with_name("bin"))
    folders.append(Path(sys.executable).parent)
    if on_path := shutil.which("hasheryd"):
        folders.append(Path(on_path).absolute().parent)
    return folders


def _not_found(name: str, folders: list[Path]) -> FailedPreconditionError:
    searched = f"found no {name} in {', '.join(map(str, folders))}"
    if os.environ.get("HASHERY_BIN_DIR"):
        return FailedPreconditionError(
            f"{searched}, which HASHERY_BIN_DIR leads to. Set it to the bin folder of a build or "
            "an installation, or unset it"
        )
    return FailedPreconditionError(
        f"{searched} or through PATH. In Hashery's source, run `make wheels` and "
        '`pip install --find-links build/wheels "hashery[server]"`. To use a running server, call '
        "hashery.connect()"
    )
