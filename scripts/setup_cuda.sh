#!/usr/bin/env bash
# Prints the path of the nvcc to build with, or nothing for a build without CUDA.
# A machine with a GPU and no suitable nvcc gets one from NVIDIA's wheels, inside .venv.
# So does any machine with CUDA=on.
source "$(dirname "$0")/prelude.sh"

oldest_nvcc=$(sed -n 's/.*set(HASHERY_OLDEST_NVCC \([0-9.]*\).*/\1/p' cmake/compilers.cmake)
readonly oldest_nvcc oldest_driver=580 oldest_driver_for_12=525 oldest_gpu=7.5
readonly wheels=$PWD/.venv/cuda
readonly toolkit=$wheels/nvidia/cu13

is_at_least() { [[ $1 =~ ^[0-9] ]] && printf '%s\n' "$2" "$1" | sort --version-sort --check=quiet; }

# A driver runs every release of a major version of CUDA, or none.
driver_runs() { is_at_least "$driver" "$((${1%%.*} < 13 ? oldest_driver_for_12 : oldest_driver))"; }

without_cuda() {
  say "Building for the CPU only: $*"
  exit 0
}

install_wheels() {
  [[ -x .venv/bin/python ]] || scripts/setup_python.sh
  say "Installing the CUDA compiler into .venv/cuda: $(requirements cuda | xargs)"
  rm -rf "$wheels"
  .venv/bin/python -m pip install --quiet --disable-pip-version-check --target "$wheels" \
    --requirement scripts/requirements/cuda.txt >&2
  # Wheels hold no links, and nvcc and CMake look for these two.
  ln -s lib "$toolkit/lib64"
  ln -s libcudart.so.13 "$toolkit/lib/libcudart.so"
  cp scripts/requirements/cuda.txt "$wheels/installed.txt"
}

[[ ${CUDA:-} != off ]] || without_cuda "CUDA=off"

# Both are empty on a machine without a GPU.
IFS=', ' read -r driver capability \
  < <(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null) || true
[[ $driver =~ ^[0-9] ]] || driver=

if [[ -n ${CUDA_HOME:-} ]]; then
  candidates=("$CUDA_HOME/bin/nvcc")
else
  candidates=("$(command -v nvcc || true)" /usr/local/cuda/bin/nvcc /usr/local/cuda-*/bin/nvcc)
fi
for nvcc in "${candidates[@]}"; do
  [[ -x $nvcc ]] || continue
  release=$("$nvcc" --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p')
  if ! is_at_least "$release" "$oldest_nvcc"; then
    say "Passing over $nvcc: it is CUDA $release, and the build needs $oldest_nvcc or newer"
  elif [[ -n $driver && ${CUDA:-} != on ]] && ! driver_runs "$release"; then
    say "Passing over $nvcc: it is CUDA $release, which NVIDIA driver $driver cannot run"
  else
    echo "$nvcc"
    exit 0
  fi
done

if [[ ${CUDA:-} != on ]]; then
  [[ -n $driver ]] || without_cuda "found no suitable nvcc, and nvidia-smi reports no GPU"
  is_at_least "$capability" $oldest_gpu ||
    without_cuda "the GPU has compute capability $capability, and $oldest_gpu or newer is needed"
  driver_runs 13 ||
    without_cuda "NVIDIA driver $driver is too old for CUDA 13. To use the GPU, install driver" \
      "$oldest_driver or newer, or a CUDA toolkit ($oldest_nvcc or newer) that suits this driver"
fi

cmp --silent scripts/requirements/cuda.txt "$wheels/installed.txt" || install_wheels
echo "$toolkit/bin/nvcc"
