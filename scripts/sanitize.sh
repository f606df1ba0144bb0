#!/usr/bin/env bash
# Usage: sanitize.sh [asan] [tsan]
# Runs the engine's tests under each sanitizer preset.
source "$(dirname "$0")/prelude.sh"

(($# > 0)) || set -- asan tsan

export TSAN_OPTIONS=halt_on_error=1:suppressions=\"$PWD/tests/tsan_suppressions.txt\":${TSAN_OPTIONS:-}

for preset in "$@"; do
  scripts/build.sh "$preset" engine_test
  say "Running the engine's tests under $preset"
  run_sanitized ctest --preset "$preset" --label-regex '^engine$' \
    --parallel "$(job_count)" --progress
done
