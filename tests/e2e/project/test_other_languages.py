"""The protocol's files generate code for Go and Java with no further flags."""

import shutil
import subprocess
from pathlib import Path

import pytest
from installed_tools import needs, run_tool
from server_process import PATIENCE_SECONDS, clean_environment

ROOT = Path(__file__).resolve().parents[3]
PROTOS = sorted((ROOT / "proto").rglob("*.proto"))
# Where Debian and Ubuntu put Go's libraries, so that the test needs no network.
GO_LIBRARIES = Path("/usr/share/gocode")


@pytest.mark.parametrize("path", PROTOS, ids=lambda path: path.name)
def test_every_proto_file_has_the_options_for_go_and_java(path):
    outer_class = path.stem.title().replace("_", "") + "Proto"
    assert [line for line in path.read_text().splitlines() if line.startswith("option ")] == [
        'option go_package = "hashery/v1;hasheryv1";',
        "option java_multiple_files = true;",
        f'option java_outer_classname = "{outer_class}";',
        'option java_package = "hashery.v1";',
    ]


@needs("protoc")
def test_no_two_java_classes_clash(tmp_path):
    run_tool("protoc", f"-I{ROOT}/proto", f"--java_out={tmp_path}", *PROTOS)
    assert (tmp_path / "hashery/v1/InsertRequest.java").is_file()


@needs("go")
@needs("protoc-gen-go")
@needs("protoc-gen-go-grpc")
def test_the_go_example_is_generated_built_and_run(cli, cpu_server, cpu_client, tmp_path):
    if not (GO_LIBRARIES / "src/google.golang.org/grpc").is_dir():
        pytest.skip("no gRPC for Go: install the packages of scripts/requirements/go.txt")
    module = shutil.copytree(ROOT / "examples/go", tmp_path / "src/clicks")
    outputs = f"--go_out={module}", f"--go-grpc_out={module}"
    run_tool("protoc", f"-I{ROOT}/proto", *outputs, *PROTOS)
    settings = {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:{GO_LIBRARIES}", "CGO_ENABLED": "0"}
    # A first build compiles gRPC, which can outlast the patience of `run_tool`.
    build = ["go", "build", "-o", tmp_path / "clicks", "clicks"]
    subprocess.run(build, env=clean_environment(**settings), check=True)
    printed = subprocess.check_output(
        [tmp_path / "clicks", "--server", cpu_server.address],
        env=clean_environment(HASHERY_TOKEN=cli.run("token", "show").stdout.strip()),
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    cpu_client.delete("clicks")
    assert printed == "rows [0 1 -1] counts [2 1 0]\n"
