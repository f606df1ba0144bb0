#!/usr/bin/env bash
# Usage: build_peers.sh [ARCHITECTURE]
# Builds build/bin/cuco-bench, for sm_90 unless told otherwise, from headers in a wheel of NVIDIA's.
source "$(dirname "$0")/prelude.sh"

readonly architecture=${1:-sm_90} folder=build/peers
wheel=$(requirements peers)

unpack_headers() {
  scripts/setup_python.sh
  say "Unpacking the headers of $wheel into $folder"
  rm -rf $folder
  .venv/bin/python -m pip download --quiet --disable-pip-version-check --no-deps \
    --only-binary :all: --dest $folder "$wheel" >&2
  .venv/bin/python - $folder/*.whl $folder <<'PYTHON'
import sys, zipfile
with zipfile.ZipFile(sys.argv[1]) as wheel:
    wanted = ("libraft/include/cuco/", "libraft/include/rapids/")
    wheel.extractall(sys.argv[2], [name for name in wheel.namelist() if name.startswith(wanted)])
PYTHON
  rm $folder/*.whl
  cp scripts/requirements/peers.txt $folder/unpacked.txt
}

nvcc=$(scripts/setup_cuda.sh)
[[ -n $nvcc ]] || fail "cuco-bench needs a CUDA compiler"
cmp --silent scripts/requirements/peers.txt $folder/unpacked.txt || unpack_headers

say "Building build/bin/cuco-bench for $architecture"
mkdir -p build/bin
# -I, unlike -isystem, puts the wheel's CCCL before the toolkit's.
"$nvcc" -std=c++20 -O3 -DNDEBUG -arch="$architecture" --cudart static \
  --extended-lambda --expt-relaxed-constexpr \
  -I $folder/libraft/include/rapids -I $folder/libraft/include \
  -DPEER_VERSION="\"cuCollections from ${wheel/==/ }\"" \
  bench/peers/cuco_map.cu -o build/bin/cuco-bench
