"""pip installs the client outside the checkout, with no compiler or protoc, and it works."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from server_process import clean_environment

ROOT = Path(__file__).resolve().parents[3]
OLDEST_PYTHON = "3.10"
NO_NETWORK = "NewConnectionError|NameResolutionError|ConnectTimeoutError"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    if result.returncode != 0 and re.search(NO_NETWORK, result.stderr):
        pytest.skip("pip cannot reach its package index")
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the checkout's files as they are now, with nothing built."""
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "--message=Test"]):
        run(*git, *arguments, cwd=folder)
    return folder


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
    environment = folder / "venv"
    run(python, "-m", "venv", "--without-pip", environment)
    programs = environment / "bin"
    (programs / "git").symlink_to(shutil.which("git"))
    variables = clean_environment(PATH=str(programs), PYTHONPATH="")
    pip = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-compile"]
    run(*pip, "--only-binary=:all:", "--retries=2", *requirements, cwd=folder, env=variables)

    job = shutil.copy(Path(__file__).with_name("python_user_job.py"), folder)
    variables["PATH"] = str(bin_dir)
    # gRPC's slow poll of idle channels would hide a client that does not connect again by itself.
    variables["GRPC_CLIENT_CHANNEL_BACKUP_POLL_INTERVAL_MS"] = "0"
    report = json.loads(run(programs / "python", job, cwd=folder, env=variables))
    assert Path(report["file"]).is_relative_to(environment)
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
