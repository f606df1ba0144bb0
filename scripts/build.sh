#!/usr/bin/env bash
# Usage: build.sh PRESET [TARGET...]
source "$(dirname "$0")/prelude.sh"

preset=$1
shift
scripts/configure.sh "$preset"
cmake --build --preset "$preset" --parallel "$(job_count)" --target "${@:-all}"
