"""Finds the licences of what the wheel carries, through the package managers that installed it."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from bundle import conda_prefix

_COMMON = Path("/usr/share/common-licenses")
_COMPILED_IN = ["grpc-proto", "libcli11-dev", "libxxhash-dev", "nlohmann-json3-dev"]


def find_licences(root: Path, build: Path, libraries: Iterable[Path]) -> dict[str, list[Path]]:
    """The files for each package. A package whose licence was not found has none."""
    settings = dict(re.findall(r"^(\w+):\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.M))
    found = {
        "hashery": [root / "LICENSE"],
        "laszip": [Path(name) for name in settings["HASHERY_LASZIP_LICENSE"].split(";") if name],
    }
    found |= {package: _of_debian_package(package) for package in _COMPILED_IN}
    if nvcc := settings.get("CMAKE_CUDA_COMPILER"):
        found |= _of_cuda(Path(nvcc).resolve().parents[1])
    for library in libraries:
        prefix = conda_prefix(library)
        found |= _of_conda_library(library, prefix) if prefix else _of_system_library(library)
    return found


def _of_conda_library(library: Path, prefix: Path) -> dict[str, list[Path]]:
    records = (json.loads(file.read_text()) for file in prefix.glob("conda-meta/*.json"))
    record = next(each for each in records if f"lib/{library.name}" in each["files"])
    files = list(Path(record["extracted_package_dir"]).glob("info/licenses/**/*"))
    files += [prefix / name for name in record["files"] if name.startswith("share/licenses/")]
    # GCC's libraries come with only their exception to the GPL.
    if record["license"].startswith("GPL-3"):
        files.append(_COMMON / "GPL-3")
    return {f"{record['name']}-{record['version']}": [file for file in files if file.is_file()]}


def _of_system_library(library: Path) -> dict[str, list[Path]]:
    if not shutil.which("dpkg-query"):
        return {library.name: []}
    command = ["dpkg-query", "--search", f"*/{library.name}"]
    package = subprocess.run(command, capture_output=True, text=True).stdout.partition(":")[0]
    return {package or library.name: _of_debian_package(package)}


def _of_debian_package(package: str) -> list[Path]:
    notice = Path("/usr/share/doc", package, "copyright")
    if not notice.is_file():
        return []
    cited = re.findall(rf"{_COMMON}/([\w.-]*\w)", notice.read_text(errors="replace"))
    return [notice, *(_COMMON / name for name in set(cited) if (_COMMON / name).is_file())]


def _of_cuda(toolkit: Path) -> dict[str, list[Path]]:
    """A toolkit has one file for all its parts, and NVIDIA's wheels have one each."""
    whole = [
        *toolkit.glob("EULA.txt"),
        *Path("/usr/share/doc").glob("cuda-cudart-[0-9]*/copyright"),
    ]
    found = {}
    for part in ("cuda_runtime", "cuda_cccl"):
        pattern = f"nvidia_{part}-*.dist-info/**/L[Ii][Cc]*.*"
        folders = [toolkit / "dist-info", toolkit.parent.parent]
        found[part] = [*(file for folder in folders for file in folder.glob(pattern)), *whole][:1]
    return found
