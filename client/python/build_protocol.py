"""Compiles the .proto files into the descriptor set that the client loads.

Generated Python code would tie the client to a few versions of protobuf, and would clash with a
user's own copy of it. A descriptor set does neither. This runs as a hook when the package is
built, and as a script to refresh an editable install.
"""

from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def compile_protocol(root: Path) -> None:
    sources = root / "proto"
    output = root / "client" / "python" / "hashery" / "protocol.binpb"
    files = sorted(path.relative_to(sources).as_posix() for path in sources.rglob("*.proto"))
    options = [f"--proto_path={sources}", f"--descriptor_set_out={output}", "--include_imports"]
    if protoc.main(["protoc", *options, *files]) != 0:
        raise RuntimeError(f"protoc could not compile the files in {sources}")


# The number of type parameters differs between releases of hatchling.
class ProtocolHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compile_protocol(Path(self.root))


if __name__ == "__main__":
    compile_protocol(Path(__file__).resolve().parents[2])
