#!/usr/bin/env bash
# Installs grpcurl in build/grpcurl, for the manual's tests. Debian 12 and Ubuntu 24.04 have no
# package of it. If it cannot be had, the blocks that use it are skipped.
source "$(dirname "$0")/prelude.sh"

readonly folder=$PWD/build/grpcurl
[[ -x $folder/bin/grpcurl ]] || command -v grpcurl >/dev/null && exit 0

if command -v micromamba >/dev/null; then
  say "Installing grpcurl into build/grpcurl"
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
    --file scripts/requirements/grpcurl.txt >&2 && exit 0
fi
say "No grpcurl, so the manual's calls with it are not tested. Put it or micromamba on the PATH"
