#!/usr/bin/env bash
# Installs conda-forge's gRPC in build/grpc, for a build with GRPC=current, and prints that folder.
source "$(dirname "$0")/prelude.sh"

readonly folder=$PWD/build/grpc wanted=scripts/requirements/grpc.txt

if ! cmp --silent $wanted "$folder/installed.txt"; then
  command -v micromamba >/dev/null ||
    fail "a current gRPC comes from conda-forge. Put micromamba on the PATH, or set GRPC=system"
  rm -rf "$folder"
  install_from_conda build/grpc grpc
  cp $wanted "$folder/installed.txt"
fi
echo "$folder"
