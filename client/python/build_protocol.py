"""Compiles the .proto files into the descriptor set that the client loads.

Generated Python code would tie the client to a few versions of protobuf, and would clash with a
user's own copy of it. A descriptor set does neither. This runs as a hook when the package is
built, and as a script to refresh an editable install.
"""

from importlib import resources
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def compile_protocol(root: Path) -> None:
    sources = root / "proto"
    output = root / "client" / "python" / "hashery" / "protocol.binpb"
    files = sorted(path.relative_to(sources).as_posix() for path in sources.rglob("*.proto"))
    folders = [f"-I{sources}", f"-I{resources.files('grpc_tools') / '_proto'}"]
    if protoc.main(["protoc", *folders, f"--descriptor_set_out={output}", *files]) != 0:
        raise RuntimeError(f"protoc could not compile the files in {sources}")
    compiled = FileDescriptorSet.FromString(output.read_bytes())
    _replace_extensions(compiled)
    output.write_bytes(compiled.SerializeToString())


def _replace_extensions(compiled: FileDescriptorSet) -> None:
    """Makes the custom options the fields of a plain message, which can parse a field's options.

    protobuf 4.21 cannot load extensions from a descriptor set.
    """
    extending = [file for file in compiled.file if file.extension]
    added = compiled.file.add(name="hashery/v1/field_options.proto", package="hashery.v1")
    options = added.message_type.add(name="FieldOptions")
    for file in extending:
        added.dependency.append(file.name)
        options.field.extend(file.extension)
        file.ClearField("extension")
        file.dependency.remove("google/protobuf/descriptor.proto")
    for field in options.field:
        field.ClearField("extendee")


# The number of type parameters differs between releases of hatchling.
class ProtocolHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compile_protocol(Path(self.root))


if __name__ == "__main__":
    compile_protocol(Path(__file__).resolve().parents[2])
