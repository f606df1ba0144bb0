#!/usr/bin/env bash
# Installs conda-forge's gRPC in build/grpc, for a build with GRPC=current, and prints that folder.
source "$(dirname "$0")/prelude.sh"

readonly folder=$PWD/build/grpc wanted=scripts/requirements/grpc.txt

if ! cmp --silent $wanted "$folder/installed.txt"; then
  command -v micromamba >/dev/null ||
    fail "GRPC=current takes gRPC from conda-forge, and needs micromamba on the PATH"
  rm -rf "$folder"
  install_from_conda build/grpc grpc
  cp $wanted "$folder/installed.txt"
fi
echo "$folder"
