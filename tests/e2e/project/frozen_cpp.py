"""What users rely on in the installed C++ headers, as one line for each promise. See frozen.py."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
ENTRY_POINTS = "#include <hashery/client.h>\n#include <hashery/engine.h>\n"
# The headers declare more functions than users are told of.
MANUAL = [ROOT / "docs" / "cpp.md", ROOT / "docs" / "library.md", *ROOT.glob("examples/*.cc")]
CLASSES = ("CLASS_DECL", "STRUCT_DECL", "CLASS_TEMPLATE", "ENUM_DECL")
FUNCTIONS = ("CXX_METHOD", "FUNCTION_DECL", "FUNCTION_TEMPLATE", "CONSTRUCTOR")


def gather_headers(folder):
    """Puts the headers in `folder` as an installation has them."""
    script = ROOT / "cmake" / "public_headers.cmake"
    subprocess.run(["cmake", f"-DSOURCE={ROOT}", f"-DOUTPUT={folder}", "-P", script], check=True)
    return folder


def cpp_promises(include_dir, *, only_shown=False):
    """With `only_shown`, it leaves out the functions and constants that the manual never names."""
    from clang import cindex

    # The wheel has no stddef.h of its own.
    builtins = subprocess.check_output(["c++", "-print-file-name=include"], text=True).strip()
    unit = cindex.Index.create().parse(
        "all.cc",
        ["-std=c++20", f"-I{include_dir}", f"-idirafter{builtins}"],
        [("all.cc", ENTRY_POINTS)],
        cindex.TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
    )
    assert [str(x) for x in unit.diagnostics if x.severity >= x.Error] == []
    shown = set(re.findall(r"\w+", "".join(path.read_text() for path in MANUAL)))
    promises = set()
    for namespace in unit.cursor.get_children():
        if namespace.spelling == "hashery":
            promises.update(_promises_in(namespace, "hashery", shown if only_shown else None))
    return promises


def _promises_in(scope, scope_path, shown):
    fields = 0
    for member in scope.get_children():
        kind, name = member.kind.name, member.spelling
        path = f"{scope_path}::{name}"
        is_shown = shown is None or name in shown
        fields += kind == "FIELD_DECL"
        if member.access_specifier.name in ("PRIVATE", "PROTECTED") or name == "internal":
            continue
        if kind == "NAMESPACE" or (kind in CLASSES and member.is_definition()):
            yield from _promises_in(member, path, shown)
        elif kind == "FIELD_DECL":
            # Braces fill an aggregate's fields in order.
            yield f"{path} is field {fields}, of {member.type.spelling}"
        elif kind == "ENUM_CONSTANT_DECL":
            yield f"{path} = {member.enum_value}"
        elif kind == "TYPE_ALIAS_DECL" and is_shown:
            yield f"{path} is {member.underlying_typedef_type.spelling}"
        elif kind == "VAR_DECL" and is_shown:
            yield f"{path} is a {member.type.spelling}"
        elif kind in FUNCTIONS and is_shown and not member.is_deleted_method():
            yield from _ways_to_call(member, path)


def _ways_to_call(function, path):
    """One for each number of arguments, so that a new parameter with a default breaks none."""
    parameters = [x for x in function.get_children() if x.kind.name == "PARM_DECL"]
    types = [parameter.type.spelling for parameter in parameters]
    if any("internal" in each or "Connection" in each for each in types):
        return
    needed = sum("=" not in (token.spelling for token in x.get_tokens()) for x in parameters)
    ending = " const" * function.is_const_method()
    for count in range(needed, len(types) + 1):
        yield f"{path}({', '.join(types[:count])}){ending} gives {function.result_type.spelling}"
