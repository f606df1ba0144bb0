"""Installs the finished build outside the checkout, and uses it as the manual says."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cli_process import Cli
from installed_tools import needs
from server_process import ServerProcess

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / "build"
CLIENT_OUTPUT = "0\n1\n0\n"
ENGINE_OUTPUT = "1 -1 0.3\n2 voxels\n"
WITHOUT_GRPC = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("gRPC", "Protobuf")]

pytestmark = pytest.mark.skipif(
    not (BUILD / "cmake_install.cmake").exists(), reason="there is no CMake build in build/"
)


def run(*command, status=0):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == status, done.stdout
    return done.stdout


def from_manual(page, language):
    text = (CHECKOUT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\b.*?\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def conda_prefix():
    """Where a build with GRPC=current took gRPC from, or None."""
    return BUILD / "grpc" if f"={BUILD}/grpc/" in (BUILD / "CMakeCache.txt").read_text() else None


def configure(folder, prefix, files, *options, status=0):
    for name, text in files.items():
        (folder / name).write_text(text)
    command = ["cmake", "-GNinja", "-S", folder, "-B", folder / "build", *options]
    if conda := conda_prefix():
        prefix = f"{prefix};{conda}"
    return run(*command, f"-DCMAKE_PREFIX_PATH={prefix}", status=status)


def build(folder, prefix, files, *options):
    configure(folder, prefix, files, *options)
    run("cmake", "--build", folder / "build")
    return folder / "build" / "app"


def project_in(page):
    return {
        "CMakeLists.txt": from_manual(page, "cmake")[0],
        "main.cc": from_manual(page, "cpp")[0],
    }


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module", autouse=True)
def _keep_the_manifest():
    """It may list an installation of the developer's own, and each install writes it anew."""
    manifest = BUILD / "install_manifest.txt"
    kept = manifest.rename(BUILD / "install_manifest.kept") if manifest.exists() else None
    yield
    manifest.unlink(missing_ok=True)
    if kept:
        kept.rename(manifest)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was then moved."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "my prefix")


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("this system does not build Debian packages")
    if conda_prefix():
        pytest.skip("a build with GRPC=current makes no Debian package")
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (package,) = folder.glob("hashery_*.deb")
    return package


@pytest.fixture(scope="module")
def unpacked(deb):
    run("dpkg-deb", "--extract", deb, deb.parent / "root")
    return deb.parent / "root" / "usr"


def test_the_package_has_the_licences_of_what_is_compiled_in(unpacked):
    documents = unpacked / "share/doc/hashery"
    assert "Yann Collet" in (documents / "libxxhash-dev/copyright").read_text()
    assert "Apache License" in (documents / "laszip/COPYING.txt").read_text()


def test_the_headers_keep_to_one_folder_and_nothing_points_into_the_checkout(prefix):
    assert [path.name for path in (prefix / "include").iterdir()] == ["hashery"]
    protos = {path.name for path in (CHECKOUT / "proto/hashery/v1").iterdir()}
    assert files_under(prefix / "include/hashery/v1") == protos
    for header in (prefix / "include").rglob("*.h"):
        for included in re.findall(r'#include "(.+)"', header.read_text()):
            assert included.startswith(("absl/", "hashery/")), header
        assert not re.search(r"#include .(cuda|grpc|google)", header.read_text()), header
    for file in prefix.rglob("*.cmake"):
        assert str(CHECKOUT) not in file.read_text(), file


def test_a_program_calls_the_installed_server_through_the_client(prefix, tmp_path):
    app = build(tmp_path, prefix, project_in("install.md"))
    assert not re.search(r"cuda|hashery_engine|libzip|libpng", run("ldd", app))
    with ServerProcess(prefix / "bin") as server:
        assert run(app, server.address) == CLIENT_OUTPUT


def test_a_program_holds_a_server(prefix, tmp_path):
    (main,) = [block for block in from_manual("cpp.md", "cpp") if "hashery/server.h" in block]
    project = from_manual("install.md", "cmake")[0].replace("client", "server")
    app = build(tmp_path, prefix, {"CMakeLists.txt": project, "main.cc": main})
    assert "jemalloc" not in run("ldd", app)
    run("env", "--chdir", tmp_path, app)
    with ServerProcess(prefix / "bin", "--data-dir", tmp_path / "model") as server:
        found = Cli(prefix / "bin", server.address, tmp_path).json(
            "table", "find", "ids", "-", stdin="9\n"
        )
        assert found["records"][0]["row"] == 1


def test_a_program_runs_the_engine_on_a_machine_without_grpc(prefix, tmp_path):
    app = build(tmp_path, prefix, project_in("library.md"), *WITHOUT_GRPC)
    assert not re.search(r"libgrpc|libprotobuf|libcuda", run("ldd", app))
    assert run(app) == ENGINE_OUTPUT


def test_the_engine_shows_only_its_public_classes(prefix):
    (library,) = prefix.glob("**/libhashery_engine.so")
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "-j", library).splitlines()
    assert {"::".join(symbol.split("::")[:3]) for symbol in symbols} == {
        "hashery::engine::Device",
        "hashery::engine::Table",
        "hashery::engine::TableView",
    }


def test_a_client_without_grpc_is_told_what_to_install(prefix, tmp_path):
    said = configure(tmp_path, prefix, project_in("install.md"), *WITHOUT_GRPC, status=1)
    assert "libgrpc++-dev" in said


def test_the_deb_holds_the_same_files_and_names_what_they_need(deb, unpacked, prefix):
    assert files_under(unpacked) == files_under(prefix)
    assert {
        "bin/hashery-bench",
        "share/bash-completion/completions/hashery",
        "share/fish/vendor_completions.d/hashery.fish",
        "share/zsh/vendor-completions/_hashery",
    } < files_under(unpacked)
    depends = run("dpkg-deb", "--field", deb, "Depends")
    for library in ("libabsl", "libc6", "libgrpc++", "libisal", "libpng", "libprotobuf", "libzip"):
        assert library in depends
    assert not re.search(r"-dev|cuda|nvidia", depends)
    assert "libgrpc++-dev" in run("dpkg-deb", "--field", deb, "Recommends")


@needs("systemd-sysusers")
def test_the_deb_makes_the_user_that_its_service_runs_as(deb, unpacked):
    root, control = unpacked.parent, deb.parent / "control"
    run("dpkg-deb", "--control", deb, control)
    (root / "etc").mkdir()
    run("env", f"DPKG_ROOT={root}", control / "postinst", "configure")
    (account,) = (root / "etc/passwd").read_text().splitlines()
    user = account.partition(":")[0]
    assert f"\nUser={user}\n" in (unpacked / "lib/systemd/system/hashery.service").read_text()


def test_a_plugin_links_both_libraries_of_the_deb(unpacked, tmp_path):
    tour, on_gpu, embeddings = from_manual("library.md", "cpp")
    client = from_manual("install.md", "cpp")[0]
    programs = [
        tour.replace("int main()", "int EngineMain()"),
        "using cudaStream_t = struct CUstream_st*;",
        on_gpu,
        embeddings,
        client.replace("int main(", "int ClientMain("),
    ]
    files = {
        "plugin.cc": "\n".join(programs),
        "main.cc": """
            int EngineMain(), ClientMain(int, char**);
            int main(int argc, char** argv) { return EngineMain() + ClientMain(argc, argv); }
        """,
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.25)
            project(app CXX)
            find_package(Hashery REQUIRED)
            add_library(plugin SHARED plugin.cc)
            target_link_libraries(plugin PRIVATE Hashery::client Hashery::engine)
            add_executable(app main.cc)
            target_link_libraries(app PRIVATE plugin)
            file(READ ${Hashery_PROTO_DIR}/hashery/v1/table.proto unused)
        """,
    }
    app = build(tmp_path, unpacked, files)
    with ServerProcess(unpacked / "bin") as server:
        assert run(app, server.address) == ENGINE_OUTPUT + CLIENT_OUTPUT


@pytest.mark.parametrize("installation", ["prefix", "unpacked"])
def test_the_installed_programs_run_tables_and_voxelize(request, installation, tmp_path):
    programs = request.getfixturevalue(installation) / "bin"
    with ServerProcess(programs) as server:
        cli = Cli(programs, server.address, tmp_path)
        cli.run("table", "create", "users", "--column", "score:float32")
        cli.run("table", "insert", "users", "-", stdin="id,score\n5,0.5\n9,2\n")
        (record,) = cli.json("table", "find", "users", "-", stdin="9\n")["records"]
        assert (record["row"], record["columns"]) == (1, {"score": 2})
        points = "0.2 0 0\n0.7 0 0\n1.5 0 0\n"
        assert cli.json("voxelize", "-", "--voxel-size", 1, stdin=points)["voxels"] == 2
