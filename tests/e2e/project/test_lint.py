"""The lint refuses the use of a guarded member without its lock, and locks it cannot check."""

import importlib.util
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
COUNTER = """
#include "engine/core/internal/mutex.h"

class Counter {
 public:
  int Next() {
    %s
    return ++count_;
  }

 private:
  hashery::Mutex mutex_;
  int count_ ABSL_GUARDED_BY(mutex_) = 0;
};
"""


@pytest.fixture
def tidy(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("tidy", ROOT / "scripts/tidy.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "tidy", module)
    spec.loader.exec_module(module)
    module.CLEAN_RUNS = tmp_path
    return module


@pytest.fixture
def source(tmp_path):
    # The lint reports only on files in folders of the project's names.
    (tmp_path / "engine").mkdir()
    return tmp_path / "engine/counter.cc"


def test_a_guarded_member_needs_its_lock(tidy, source, capsys):
    if not tidy.CLANG_TIDY.exists() or not Path("/usr/include/absl").exists():
        pytest.skip("it needs the system's Abseil, and clang-tidy, which `make lint` installs")
    unit = tidy.Unit((source,), source.parent, "c++", ("-std=c++20", f"-I{ROOT}"))
    source.write_text(COUNTER % "const hashery::MutexLock lock(mutex_);")
    assert tidy.check(unit) == "clean"
    source.write_text(COUNTER % "")
    assert tidy.check(unit) == "failed"
    assert "'count_' requires holding mutex 'mutex_'" in capsys.readouterr().out


@pytest.mark.parametrize(
    "lock", ["std::mutex", "std::shared_mutex", "std::condition_variable", "absl::Mutex"]
)
def test_a_lock_that_cannot_be_checked_is_refused(tidy, source, lock, monkeypatch, capsys):
    source.write_text(COUNTER % "")
    assert tidy.bare_locks({source, tidy.MUTEX_HEADER}) == []
    source.write_text(COUNTER % f"static {lock} other;")
    monkeypatch.setattr(sys, "argv", ["tidy.py", str(source)])
    assert tidy.main() == 1
    assert f"counter.cc:7: error: in place of {lock}, use engine/" in capsys.readouterr().out
