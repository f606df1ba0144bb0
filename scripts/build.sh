#!/usr/bin/env bash
# Usage: build.sh PRESET [TARGET...]
source "$(dirname "$0")/prelude.sh"

preset=$1
shift
scripts/configure.sh "$preset"
cmake --build --preset "$preset" --parallel "$(job_count)" --target "${@:-all}"

# A current gRPC needs a newer libstdc++ than Python loads, so the library takes its own along.
if [[ $preset == dev && ${GRPC:-} == current && -L build/lib/libhashery_native.so ]]; then
  scripts/setup_python.sh wheels
  PATH=$PWD/.venv/bin:$PATH python server/python/bundle.py build/native/libhashery_native.so build
fi
