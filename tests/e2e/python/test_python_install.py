"""pip installs the client outside the checkout, with no compiler or protoc, and it works."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from bare_python import BarePython, make_repository, run

OLDEST_PYTHON = "3.10"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return make_repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module")
def oldest_python(tmp_path_factory):
    """The oldest dependencies have wheels for no later Python."""
    name = f"python{OLDEST_PYTHON}"
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for python in filter(None, [shutil.which(name), *pyenv.glob(f"versions/*/bin/{name}")]):
        if subprocess.run([python, "-c", "import venv"], capture_output=True).returncode == 0:
            return python
    if not shutil.which("micromamba"):
        pytest.skip(f"found no {name}, and no micromamba to install it with")
    folder = tmp_path_factory.mktemp("conda") / name
    run("micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", f"python={OLDEST_PYTHON}")
    return folder / "bin" / name


def install_and_use(python, requirements, folder, bin_dir):
    """Runs the main job in a new environment, whose PATH has only Python and git."""
    bare = BarePython(python, folder)
    bare.install("--only-binary=:all:", *requirements)
    report = bare.run_user_job(PATH=str(bin_dir))
    assert Path(report["file"]).is_relative_to(bare.environment)
    assert report["is_typed"]
    assert "pip install torch" in report["torch_error"]


# Unlike the oldest and the newest, grpcio 1.62 does not connect again while no call waits,
# and protobuf 4.22 frees a descriptor pool whose classes are still in use.
@pytest.mark.parametrize(
    "later", [{}, {"grpcio": "1.62.3", "protobuf": "4.22.5"}], ids=["oldest", "quirky"]
)
def test_the_wheel_works_with_the_oldest_python_and_old_dependencies(
    repository, oldest_python, later, tmp_path, bin_dir
):
    build = ["wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, repository]
    run(sys.executable, "-m", "pip", *build)
    (wheel,) = tmp_path.glob("hashery-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as files:
        (path,) = (name for name in files.namelist() if name.endswith("/METADATA"))
        metadata = files.read(path).decode()
    assert f"Requires-Python: >={OLDEST_PYTHON}\n" in metadata
    oldest = dict(re.findall(r"^Requires-Dist: (\w+)>=([\d.]+)$", metadata, re.MULTILINE))
    assert oldest.keys() == {"grpcio", "numpy", "protobuf", "xxhash"}

    pins = [f"{name}=={version}" for name, version in (oldest | later).items()]
    install_and_use(oldest_python, [wheel, *pins], tmp_path, bin_dir)


def test_the_git_url_works_with_the_newest_dependencies(repository, tmp_path, bin_dir):
    install_and_use(sys.executable, [f"git+{repository.as_uri()}"], tmp_path, bin_dir)
