#!/usr/bin/env bash
# Usage: configure.sh PRESET
# Sets the machine up and configures a CMake preset, unless that is already done.
source "$(dirname "$0")/prelude.sh"

preset=$1
folder=build/$preset
[[ $preset != dev ]] || folder=build

scripts/setup_system.sh

read -ra options <<<"${CMAKE_ARGS:-}"
if [[ $preset != asan && $preset != tsan ]]; then
  nvcc=$(scripts/setup_cuda.sh)
  if [[ -n $nvcc ]]; then
    options+=("-DCMAKE_CUDA_COMPILER=$nvcc")
    options+=(${CUDA_ARCHITECTURES:+"-DCMAKE_CUDA_ARCHITECTURES=$CUDA_ARCHITECTURES"})
  else
    options+=(-DHASHERY_CUDA=OFF)
  fi
fi
# What goes to other people carries a current gRPC.
[[ $preset != wheel ]] || : "${GRPC:=current}"
case ${GRPC:-system} in
  system) ;;
  current) options+=("-DCMAKE_PREFIX_PATH=$(scripts/setup_grpc.sh)") ;;
  *) fail "GRPC is '$GRPC'; it may be system or current" ;;
esac

stamp=$folder/configured-with.txt
inputs="$PWD ${options[*]} $(sha256sum CMakePresets.json)"
[[ -f $folder/build.ninja && -f $stamp && $(<"$stamp") == "$inputs" ]] && exit 0

say "Configuring $folder"
# The cache would keep options that are no longer given, and cannot change compilers.
rm -f "$stamp"
cmake --preset "$preset" --fresh "${options[@]}"
echo "$inputs" >"$stamp"
