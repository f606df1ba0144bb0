"""The protocol and the command lines only grow. docs/development.md says how to add to them."""

import functools
import shutil

import pytest
from frozen import PROGRAMS, ROOT, baseline, command_promises, protocol_promises, read_help

EXIST_OK = "bool exist_ok = 8;"
UINT8 = "DTYPE_UINT8 = 6;"
ERASE = "rpc Erase(EraseRequest) returns (EraseResponse);"
EXIST_OK_LINE = "hashery.v1.CreateSessionRequest.exist_ok = 8 is bool"
UINT8_LINE = "hashery.v1.DType.DTYPE_UINT8 = 6"
ERASE_LINE = (
    "hashery.v1.TableService.Erase takes hashery.v1.EraseRequest and gives hashery.v1.EraseResponse"
)

# What is replaced, by what, and the one promise that this breaks.
PROTOCOL_EDITS = {
    "field removed": (EXIST_OK, "", EXIST_OK_LINE),
    "field removed and reserved": (EXIST_OK, "reserved 8;", EXIST_OK_LINE),
    "field renumbered": (EXIST_OK, "bool exist_ok = 800;", EXIST_OK_LINE),
    "field renamed": (EXIST_OK, "bool may_exist = 8;", EXIST_OK_LINE),
    "field renamed in JSON": (EXIST_OK, 'bool exist_ok = 8 [json_name = "ok"];', EXIST_OK_LINE),
    "field retyped": (EXIST_OK, "int32 exist_ok = 8;", EXIST_OK_LINE),
    "field repeated": (EXIST_OK, f"repeated {EXIST_OK}", EXIST_OK_LINE),
    "field made optional": (EXIST_OK, f"optional {EXIST_OK}", EXIST_OK_LINE),
    "field put in a oneof": (EXIST_OK, f"oneof choice {{ {EXIST_OK} }}", EXIST_OK_LINE),
    "nested field retyped": (
        "double stddev = 2;",
        "float stddev = 2;",
        "hashery.v1.ColumnDefault.Normal.stddev = 2 is double",
    ),
    "value removed": (UINT8, "", UINT8_LINE),
    "value renumbered": (UINT8, "DTYPE_UINT8 = 600;", UINT8_LINE),
    "value renamed": (UINT8, "DTYPE_BYTE = 6;", UINT8_LINE),
    "call removed": (ERASE, "", ERASE_LINE),
    "call renamed": (ERASE, ERASE.replace("Erase(", "Remove("), ERASE_LINE),
    "request retyped": (ERASE, ERASE.replace("EraseRequest", "FindRequest"), ERASE_LINE),
    "reply retyped": (ERASE, ERASE.replace("EraseResponse", "FindResponse"), ERASE_LINE),
    "reply streamed": (ERASE, ERASE.replace("returns (", "returns (stream "), ERASE_LINE),
    "field added": (EXIST_OK, f"{EXIST_OK} optional bool added = 800;", None),
    "value added": (UINT8, f"{UINT8} DTYPE_ADDED = 600;", None),
    "call added": (ERASE, ERASE + ERASE.replace("Erase(", "Added("), None),
}

HELP_EDITS = {
    "flag removed": ("hasheryd", "  --tokens ", "    ", "hasheryd --tokens VALUE"),
    "variable renamed": ("hasheryd", "HASHERY_DEVICE", "HASHERY_GPU", "hasheryd $HASHERY_DEVICE"),
    "short flag removed": ("hashery backup", "  -o,", "  ", "hashery backup -o VALUE"),
    "flag renamed": ("hashery ls", "  --json ", "  --as-json ", "hashery ls --json"),
    "flag given a value": ("hashery ls", "  --json ", "  --json STYLE ", "hashery ls --json"),
    "argument removed": ("hashery rm", "  NAME ", "    ", "hashery rm ARGUMENT_1"),
    "command removed": ("hashery table", "  erase ", "    ", "hashery table erase"),
    "flag added": ("hasheryd", "Options:\n", "Options:\n  --added N\n", None),
}


@pytest.fixture
def proto(tmp_path):
    pytest.importorskip("grpc_tools")
    return shutil.copytree(ROOT / "proto", tmp_path / "proto")


@pytest.fixture(scope="module")
def help_of(bin_dir):
    return functools.cache(functools.partial(read_help, bin_dir))


def test_the_protocol_keeps_every_promise(proto):
    assert sorted(baseline("protocol") - protocol_promises(proto)) == []


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_program_keeps_every_command_and_flag(program, help_of):
    assert sorted(baseline(program) - command_promises((program,), help_of)) == []


@pytest.mark.parametrize(("old", "new", "broken"), PROTOCOL_EDITS.values(), ids=PROTOCOL_EDITS)
def test_any_edit_of_the_protocol_but_an_addition_breaks_a_promise(proto, old, new, broken):
    before = protocol_promises(proto)
    (path,) = (path for path in proto.rglob("*.proto") if old in path.read_text())
    path.write_text(path.read_text().replace(old, new))
    after = protocol_promises(proto)
    assert after != before
    assert baseline("protocol") & (before - after) == ({broken} if broken else set())


@pytest.mark.parametrize(("edited", "old", "new", "broken"), HELP_EDITS.values(), ids=HELP_EDITS)
def test_any_edit_of_a_command_but_an_addition_breaks_a_promise(help_of, edited, old, new, broken):
    def edited_help(command):
        text = help_of(command)
        return text.replace(old, new) if " ".join(command) == edited else text

    program = edited.split()[0]
    before, after = (command_promises((program,), read) for read in (help_of, edited_help))
    assert after != before
    lost = baseline(program) & (before - after)
    assert broken in lost if broken else not lost
