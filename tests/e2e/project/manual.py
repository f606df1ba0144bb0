"""Reads the manual's code blocks. docs/development.md says how to write one.

As a program, it writes the C++ blocks as one source file: manual.py OUTPUT.
"""

import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DEFAULT_ADDRESS = "127.0.0.1:7411"
FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)
INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
MAIN = re.compile(r"^int main\(\)", re.MULTILINE)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    marks: list[str]
    code: str

    @property
    def place(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    @property
    def runs(self):
        return self.language in ("python", "sh", "cpp") and "no-run" not in self.marks

    @property
    def needs(self):
        lists = (mark.removeprefix("needs=") for mark in self.marks if mark.startswith("needs="))
        return [need for each in lists for need in each.split(",")]


def blocks_of(page):
    text = page.read_text()
    for found in FENCE.finditer(text):
        language, *marks = found[2].split() or [""]
        line = text.count("\n", 0, found.start(3)) + 1
        yield Block(page, line, language, marks, textwrap.dedent(found[3]))


def cpp_blocks_of(page):
    return [block for block in blocks_of(page) if block.runs and block.language == "cpp"]


def _cpp_of(page):
    """The page's own namespace, in which Run goes through its programs and then its statements."""
    definitions, programs, statements = [], [], []
    for block in cpp_blocks_of(page):
        code = INCLUDE.sub("", block.code).replace(f'"{DEFAULT_ADDRESS}"', "Address()")
        code = f'#line {block.line} "{block.page}"\n{code}'
        if MAIN.search(code):
            programs.append(f"Main{block.line}")
            code = MAIN.sub(f"int {programs[-1]}()", code)
            # Only the real main may leave out its last return.
            code = re.sub(r"\}\s*\Z", "return 0; }\n", code)
        (definitions if INCLUDE.search(block.code) else statements).append(code)
    calls = (f'if ({x}() != 0) return absl::UnknownError("{x} failed");\n' for x in programs)
    return (
        f"namespace page{PAGES.index(page)} {{\n{''.join(definitions)}"
        f"absl::Status Run(const hashery::Client& client) {{\n{''.join([*calls, *statements])}"
        "return absl::OkStatus();\n}\n}\n"
    )


def cpp_program():
    """It takes a page's file name, and finds the server through HASHERY_SERVER."""
    pages = [page for page in PAGES if cpp_blocks_of(page)]
    code = "".join(block.code for page in pages for block in cpp_blocks_of(page))
    # The installed copy of the client's headers cannot share a file with those of client/formats.
    code = code.replace("hashery/client.h", "client/cpp/client.h")
    includes = "\n".join(dict.fromkeys(INCLUDE.findall(code)))
    entries = ", ".join(f'{{"{page.name}", page{PAGES.index(page)}::Run}}' for page in pages)
    return f"""\
#include <cstdlib>
#include <iostream>
#include <map>
#include "client/cpp/client.h"
{includes}
const char* Address() {{ return std::getenv("HASHERY_SERVER"); }}
{"".join(map(_cpp_of, pages))}
int main(int, char** arguments) {{
  const std::map<std::string, absl::Status (*)(const hashery::Client&)> pages{{{entries}}};
  const auto client = hashery::Client::Connect(Address());
  const absl::Status status = client.ok() ? pages.at(arguments[1])(*client) : client.status();
  std::cerr << status << '\\n';
  return status.ok() ? 0 : 1;
}}
"""


if __name__ == "__main__":
    output, program = Path(sys.argv[1]), cpp_program()
    # Most changes to a page leave its C++ as it was, and need no compiler.
    if not output.exists() or output.read_text() != program:
        output.write_text(program)
