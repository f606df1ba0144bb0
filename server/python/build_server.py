"""The hook that fills the wheel: it runs the project's own build, and bundles the result.

The variables of `make build` apply. scripts/wheels.sh also sets HASHERY_PRESET and HASHERY_RELEASE.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent))

from bundle import bundle, oldest_glibc
from licences import find_licences

ROOT = Path(__file__).resolve().parents[2]
PRESET = os.environ.get("HASHERY_PRESET", "wheel")
BUILD = ROOT / "build" / ("" if PRESET == "dev" else PRESET)
STAGE = BUILD / "hashery_server"
FILES = {
    "bin/hashery": BUILD / "bin" / "hashery",
    "bin/hasheryd": BUILD / "bin" / "hasheryd_launcher",
    "lib/libhashery_native.so": BUILD / "native" / "libhashery_native.so",
}


def compile_programs() -> None:
    # pip's isolation of this process would hide their packages from the scripts' own Python.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [str(ROOT / "scripts" / "build.sh"), PRESET, "hashery", "hasheryd_launcher"]
    subprocess.run(command, env=variables, stdout=sys.stderr, check=True)


def stage() -> None:
    shutil.rmtree(STAGE, ignore_errors=True)
    libraries = bundle(FILES, STAGE)
    for package, files in find_licences(ROOT, BUILD, libraries).items():
        if not files and os.environ.get("HASHERY_RELEASE"):
            raise RuntimeError(f"found no licence of {package}, which the wheel carries")
        for file in files:
            (folder := STAGE / "licenses" / package).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / file.name)


# The number of type parameters differs between releases of hatchling.
class ServerHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if platform.system() != "Linux":
            raise RuntimeError("Hashery's server runs only on Linux. Leave out the extra `server`")
        compile_programs()
        stage()
        build_data["force_include"][str(STAGE)] = STAGE.name
        build_data["pure_python"] = False
        major, minor = oldest_glibc(STAGE)
        # Nothing in it links to Python.
        build_data["tag"] = f"py3-none-manylinux_{major}_{minor}_{platform.machine()}"
