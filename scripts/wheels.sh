#!/usr/bin/env bash
# Usage: wheels.sh PRESET
# Builds the wheels hashery and hashery-server into build/wheels. The preset `wheel` is for every
# GPU. Any other is packed with the settings that its build has.
source "$(dirname "$0")/prelude.sh"

export HASHERY_PRESET=$1
if [[ $1 == wheel ]]; then
  every_gpu=$(sed -n 's/.*"CMAKE_CUDA_ARCHITECTURES": "\(.*\)".*/\1/p' CMakePresets.json)
  export CUDA=${CUDA:-on} CUDA_ARCHITECTURES=${CUDA_ARCHITECTURES:-$every_gpu}
fi

scripts/setup_python.sh wheels
PATH=$PWD/.venv/bin:$PATH
readonly wheels=$PWD/build/wheels

rm -rf "$wheels"
for project in server/python .; do
  (cd $project && HASHERY_RELEASE=1 hatchling build --target wheel --directory "$wheels")
done
