#!/usr/bin/env bash
# Runs the C++ tests and then the end-to-end tests, on a finished build.
source "$(dirname "$0")/prelude.sh"

scripts/setup_python.sh test torch
scripts/setup_grpcurl.sh
scripts/setup_prometheus.sh

failed=()
ctest --preset dev --parallel "$(job_count)" --progress || failed+=(ctest)
cmake --build --preset dev --target manual_cpp || failed+=("the manual's C++")
.venv/bin/python -m pytest --quiet || failed+=(pytest)
((${#failed[@]} == 0)) || fail "tests failed in: ${failed[*]}"
