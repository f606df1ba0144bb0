"""Installs build/wheels outside the checkout, and uses them. `make test-wheels` runs this."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from bare_python import ROOT, BarePython, make_repository, run
from cli_process import Cli
from server_process import ServerProcess, StartError, clean_environment

WHEELS = ROOT / "build/wheels"
OF_THE_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s))\.so")
IN_PROCESS = """
import hashery
with hashery.local(in_process=True) as client:
    print(client.create_table("ids", key="int64").insert([5, 9, 5]).rows.tolist())
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    bare = BarePython(sys.executable, tmp_path_factory.mktemp("with space "))
    bare.install("--only-binary=:all:", "--find-links", WHEELS, "hashery[server]")
    return bare


@pytest.fixture(scope="module")
def package(installed):
    (folder,) = installed.environment.glob("lib/*/site-packages/hashery_server")
    return folder


@pytest.fixture(scope="module")
def binaries(package):
    return [*package.glob("bin/*"), *package.glob("lib/*")]


def assert_local_servers_work(bare):
    assert Path(bare.run_user_job()["file"]).is_relative_to(bare.environment)
    assert bare.run("python", "-c", IN_PROCESS) == "[0, 1, 0]\n"


def test_local_servers_work_with_nothing_else_installed(installed):
    assert_local_servers_work(installed)


def test_both_programs_are_on_the_path(installed, tmp_path):
    with ServerProcess(installed.programs) as server:
        cli = Cli(installed.programs, server.address, tmp_path)
        cli.run("table", "create", "users", "--column", "score:float32")
        cli.run("table", "insert", "users", "-", stdin="id,score\n5,0.5\n9,2\n")
        (record,) = cli.json("table", "find", "users", "-", stdin="9\n")["records"]
        assert (record["row"], record["columns"]) == (1, {"score": 2})
        assert "libjemalloc-hashery" in Path(f"/proc/{server.process.pid}/maps").read_text()
        assert server.stop() == 0


def test_a_closed_pipe_ends_the_command_line_as_it_does_the_program_itself(installed, package):
    def status(folder):
        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer) as closed:
            return subprocess.run([folder / "hashery", "--help"], stdout=closed).returncode

    assert status(installed.programs) == status(package / "bin") == -signal.SIGPIPE


def test_the_client_is_pure_and_asks_for_its_own_version_of_the_server(package):
    (wheel,) = WHEELS.glob("hashery-*-py3-none-any.whl")
    version = wheel.name.split("-")[1]
    metadata = (package.parent / f"hashery-{version}.dist-info/METADATA").read_text()
    assert f"Requires-Dist: hashery-server=={version}; extra == 'server'" in metadata


def test_it_needs_only_the_glibc_that_its_name_says(package, binaries):
    for path in set(re.findall(r"=> (.+?)(?: \(0x\w+\))?$", run("ldd", *binaries), re.MULTILINE)):
        assert Path(path).is_relative_to(package) or OF_THE_SYSTEM.match(Path(path).name)
    (wheel,) = WHEELS.glob("hashery_server-*.whl")
    named = min(map(int, re.findall(r"manylinux_2_(\d+)_", wheel.name)))
    assert named >= max(map(int, re.findall(r"GLIBC_2\.(\d+)", run("objdump", "-p", *binaries))))


def test_nothing_is_read_from_where_it_was_built(binaries):
    assert not [
        file.name for file in binaries if bytes(ROOT / "build/grpc/ssl") in file.read_bytes()
    ]
    paths = re.findall(r"R(?:UN)?PATH +(.*)", run("objdump", "-p", *binaries))
    assert set(paths) == {"$ORIGIN/../lib"}


def test_the_kernels_are_there_once(installed, binaries):
    try:
        ServerProcess(installed.programs, device="cuda:0").close()
    except StartError as error:
        if "without CUDA" in error.log:
            pytest.skip("these wheels were built without CUDA")
    holders = [file.name for file in binaries if ".nv_fatbin" in run("objdump", "-h", file)]
    assert holders == ["libhashery_native.so"]


@pytest.mark.parametrize("order", ["first", "last"])
def test_no_symbol_crosses_between_the_native_library_and_others(package, order, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("pyarrow")
    for name in ("hashery", "hashery_server"):
        (tmp_path / name).symlink_to(package.parent / name)
    variables = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "bound")}
    script = Path(__file__).with_name("beside_others.py")
    run(sys.executable, script, order, env=clean_environment(PYTHONPATH=str(tmp_path), **variables))

    log = "".join(file.read_text() for file in tmp_path.glob("bound.*"))
    pairs = set(re.findall(r"binding file (.+) \[0\] to (.+) \[0\]: normal symbol `(.+)'", log))
    ours = [each for each in pairs if "/hashery_server/" in each[0] + each[1]]
    assert any("libgrpc" in source for _, source, _ in ours)
    # The program itself holds the C library's variables, such as `environ`.
    of_glibc = set(run("nm", "-Dj", "--without-symbol-versions", c_library(log)).split())
    assert not [
        (user, source, symbol)
        for user, source, symbol in ours
        if not ("/hashery_server/" in user and "/hashery_server/" in source)
        and not OF_THE_SYSTEM.match(Path(source).name)
        and symbol not in of_glibc
    ]


def c_library(log):
    return re.search(r"/\S+/libc\.so\.6", log)[0]


def test_it_has_the_licences_of_what_it_carries(package):
    texts = [file.read_text(errors="replace") for file in package.glob("licenses/*/*")]
    for words in ("gRPC", "Yann Collet", "Jason Evans", "Intel", "GCC RUNTIME LIBRARY EXCEPTION"):
        assert any(words in text for text in texts), words
    folders = " ".join(folder.name for folder in package.glob("licenses/*"))
    for name in ("hashery", "grpc", "protobuf", "ssl", "laszip", "png", "zip", "httplib"):
        assert name in folders


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return make_repository(tmp_path_factory.mktemp("repository"))


def test_a_git_url_takes_the_server_from_the_same_commit(repository, tmp_path):
    commit = run("git", "rev-parse", "HEAD", cwd=repository).strip()
    url, bare = f"git+{repository.as_uri()}", BarePython(sys.executable, tmp_path)
    report = json.loads(bare.install("--dry-run", "--no-deps", "--quiet", "--report=-", url))
    needs = "\n".join(report["install"][0]["metadata"]["requires_dist"])
    origin = url.replace("file://", "file://localhost")
    assert f"hashery-server @ {origin}@{commit}#subdirectory=server/python " in needs


@pytest.mark.skipif(
    os.environ.get("HASHERY_BUILD_FROM_GIT") != "1", reason="HASHERY_BUILD_FROM_GIT is not 1"
)
def test_pip_builds_the_server_from_a_git_url(repository, tmp_path):
    bare = BarePython(sys.executable, tmp_path)
    wanted = f"hashery[server] @ git+{repository.as_uri()}"
    bare.install(wanted, timeout=None, PATH=os.environ["PATH"])
    assert_local_servers_work(bare)
