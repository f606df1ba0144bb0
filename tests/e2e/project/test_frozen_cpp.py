"""The installed C++ headers only grow. docs/development.md says how to add to them."""

import shutil

import pytest
from frozen import baseline
from frozen_cpp import cpp_promises, gather_headers

# What is replaced, by what, and the name whose promises this breaks.
EDITS = [
    ("absl::Status Clear(", "absl::Status Empty(", "::Clear("),
    ("Reserve(int64_t capacity) const", "Reserve(int capacity) const", "::Reserve"),
    ("kSync = 1, kAsync,", "kAsync = 1, kSync,", "hashery::Durability::k"),
    (
        "  double stddev = 1;",
        "  double added = 0;\n  double stddev = 1;",
        "hashery::NormalDefault::s",
    ),
    ("Delete(absl::string_view name)", "Delete(absl::string_view name, int added = 0)", None),
    ("  double radius = 0;", "  double radius = 0;\n  double added = 0;", None),
]


@pytest.fixture
def headers(tmp_path):
    pytest.importorskip("clang.cindex")
    if not shutil.which("cmake"):
        pytest.skip("there is no cmake")
    return gather_headers(tmp_path / "include")


def test_the_headers_keep_every_promise(headers):
    assert sorted(baseline("cpp") - cpp_promises(headers)) == []


def test_any_edit_of_a_header_but_an_addition_breaks_a_promise(headers):
    for old, new, _ in EDITS:
        paths = [path for path in headers.rglob("*.h") if old in path.read_text()]
        assert paths, old
        for path in paths:
            path.write_text(path.read_text().replace(old, new))
    broken = baseline("cpp") - cpp_promises(headers)
    names = [name for _, _, name in EDITS if name]
    assert [name for name in names if not any(name in line for line in broken)] == []
    assert [line for line in broken if not any(name in line for name in names)] == []
