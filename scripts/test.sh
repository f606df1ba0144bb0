#!/usr/bin/env bash
# Builds everything, and runs the C++ tests and then the end-to-end tests.
source "$(dirname "$0")/prelude.sh"

install_tools() {
  scripts/setup_python.sh test torch deploy
  scripts/setup_test_tools.sh
}
compile() { scripts/build.sh dev; }

# Configuring uses apt and .venv too, so it goes first and alone.
scripts/configure.sh dev
together install_tools compile

failed=()
ctest --preset dev --parallel "$(job_count)" --progress || failed+=(ctest)
cmake --build --preset dev --target manual_cpp || failed+=("the manual's C++")
# A file's tests stay in one process, since they share servers and installations.
.venv/bin/python -m pytest --quiet --numprocesses "$(job_count)" --dist loadfile || failed+=(pytest)
((${#failed[@]} == 0)) || fail "tests failed in: ${failed[*]}"
