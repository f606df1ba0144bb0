"""What users rely on in the protocol, the commands, C++ and Python, as a line for each promise.

A change is breaking if a line of tests/frozen is no longer true. Run as a script, this adds the
lines that are new. It removes none.
"""

import importlib
import re
import subprocess
import tempfile
from pathlib import Path

from frozen_cpp import cpp_promises
from frozen_python import broken_promises, python_promises
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet
from server_process import PATIENCE_SECONDS, clean_environment

ROOT = Path(__file__).resolve().parents[3]
PROGRAMS = ["hasheryd", "hashery"]
# A row of the help, up to the gap before its description.
HELP_ENTRY = re.compile(r"^  (\S+(?: \S+)*)", re.MULTILINE)


def baseline_path(name):
    return ROOT / "tests" / "frozen" / f"{name}.txt"


def baseline(name):
    return set(baseline_path(name).read_text().splitlines())


def protocol_promises(folder):
    from grpc_tools import protoc

    well_known = Path(protoc.__file__).with_name("_proto")
    sources = [str(path.relative_to(folder)) for path in folder.rglob("*.proto")]
    with tempfile.NamedTemporaryFile() as output:
        options = [f"-I{folder}", f"-I{well_known}", f"--descriptor_set_out={output.name}"]
        assert protoc.main(["protoc", *options, *sources]) == 0
        files = FileDescriptorSet.FromString(Path(output.name).read_bytes()).file
    return {promise for file in files for promise in _file_promises(file)}


def _file_promises(file):
    yield from _type_promises(file.name, file.package, file.message_type, file.enum_type)
    for service in file.service:
        name = f"{file.package}.{service.name}"
        yield f"{name} is a service in {file.name}"
        for method in service.method:
            request = "stream " * method.client_streaming + method.input_type.lstrip(".")
            reply = "stream " * method.server_streaming + method.output_type.lstrip(".")
            yield f"{name}.{method.name} takes {request} and gives {reply}"


# A type's file is a promise too, since users' code imports what is generated from it.
def _type_promises(file_name, scope, messages, enums):
    for enum in enums:
        yield f"{scope}.{enum.name} is an enum in {file_name}"
        yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield f"{name} is a message in {file_name}"
        for field in message.field:
            yield f"{name}.{field.name} = {field.number} is {_describe(field, message)}"
        yield from _type_promises(file_name, name, message.nested_type, message.enum_type)


def _describe(field, message):
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    text = field.type_name.lstrip(".") or scalar
    if field.label == field.LABEL_REPEATED:
        text = f"repeated {text}"
    elif field.proto3_optional:
        text = f"optional {text}"
    elif field.HasField("oneof_index"):
        text += f" in oneof {message.oneof_decl[field.oneof_index].name}"
    if field.json_name != re.sub("_(.)", lambda match: match[1].upper(), field.name):
        text += f", in JSON {field.json_name}"
    return text


def read_help(bin_dir, command):
    words = [bin_dir / command[0], *command[1:], "--help"]
    return subprocess.check_output(
        words, text=True, env=clean_environment(), timeout=PATIENCE_SECONDS
    )


def command_promises(command, help_of):
    """Those of a command, given as a tuple of words, and of every command under it."""
    name = " ".join(command)
    _, *parts = re.split(r"^(\w+):$", help_of(command), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], map(HELP_ENTRY.findall, parts[1::2]), strict=True))
    promises = {name}
    promises |= {f"{name} ARGUMENT_{i + 1}" for i in range(len(sections.get("Positionals", [])))}
    for option in sections["Options"]:
        spellings, *rest = option.split()
        value = " VALUE" if rest and not rest[0].startswith("(Env:") else ""
        promises |= {f"{name} {spelling}{value}" for spelling in spellings.split(",")}
        promises |= {f"{name} ${variable}" for variable in re.findall(r"\(Env:(\w+)", option)}
    for word in sections.get("Subcommands", []):
        promises |= command_promises((*command, word), help_of)
    return promises


def main():
    present = {"protocol": protocol_promises(ROOT / "proto")}
    for program in PROGRAMS:
        present[program] = command_promises(
            (program,), lambda command: read_help(ROOT / "build" / "bin", command)
        )
    for module in ("hashery", "hashery.torch"):
        present[f"python-{module}"] = python_promises(importlib.import_module(module))
    headers = ROOT / "build" / "include"
    present["cpp"] = cpp_promises(headers, only_shown=True) | (
        baseline("cpp") & cpp_promises(headers)
    )
    broken = []
    for name, promises in present.items():
        before = baseline(name)
        baseline_path(name).write_text("".join(f"{line}\n" for line in sorted(before | promises)))
        print(f"{baseline_path(name).relative_to(ROOT)}: added {len(promises - before)} lines")
        broken += sorted(broken_promises(before, promises))
    if broken:
        raise SystemExit("\n  ".join(["error: these lines are no longer true:", *broken]))


if __name__ == "__main__":
    main()
