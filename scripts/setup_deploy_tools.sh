#!/usr/bin/env bash
# Installs the programs that check deploy/. If one cannot be had, its tests are skipped.
source "$(dirname "$0")/prelude.sh"

# Debian 12 has no Helm, and its Compose is too old. Its nginx would start a service.
readonly folder=$PWD/build/deploy-tools
has() { [[ -x $folder/bin/$1 ]] || command -v "$1" >/dev/null; }
has_all() { has helm && has docker-compose && has nginx; }
if ! has_all && command -v micromamba >/dev/null; then
  say "Installing helm, docker-compose and nginx into build/deploy-tools"
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
    --file scripts/requirements/deploy_tools.txt >&2 || true
fi
has_all ||
  say "No helm, docker-compose or nginx, so its tests are skipped. Put it or micromamba on the PATH"

# Containers lack it. Without systemd-sysv, the package leaves the machine's init as it is.
has systemd-analyze || scripts/setup_system.sh systemd || say "No systemd, so its tests are skipped"
