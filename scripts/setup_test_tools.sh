#!/usr/bin/env bash
# Installs the programs that some tests use. If one cannot be had, its tests are skipped.
source "$(dirname "$0")/prelude.sh"

PATH=$PATH:$PWD/build/grpcurl/bin:$PWD/build/deploy-tools/bin:$PWD/build/prometheus/usr/bin
has() { hash "$@" 2>/dev/null; }

# Debian 12 and Ubuntu 24.04 have no package of grpcurl.
has grpcurl || install_from_conda build/grpcurl grpcurl ||
  say "No grpcurl, so the manual's calls with it are not tested. Put it or micromamba on the PATH"

# Debian 12 has no Helm, and its Compose is too old. Its nginx would start a service.
has helm docker-compose nginx || install_from_conda build/deploy-tools deploy_tools ||
  say "No helm, docker-compose or nginx, so its tests are skipped. Put it or micromamba on the PATH"

# Installing Prometheus would start a service, so its package is only unpacked. On Debian 12 the
# first package holds both programs.
downloads=$(mktemp -d)
trap 'rm -rf "$downloads"' EXIT
for program in prometheus promtool; do
  has "$program" && continue
  say "Unpacking $program into build/prometheus"
  if (cd "$downloads" && apt-get download -qq "$program" 2>/dev/null); then
    mkdir -p build/prometheus
    dpkg-deb --extract "$downloads/$program"_*.deb build/prometheus
  else
    say "No $program, so its test is skipped. Put it on the PATH, or run apt-get update"
  fi
done

# Containers lack systemd. Without systemd-sysv, the package leaves the machine's init as it is.
has systemd-analyze || scripts/setup_system.sh systemd || say "No systemd, so its tests are skipped"

mapfile -t go_packages < <(requirements go)
scripts/setup_system.sh "${go_packages[@]}" || say "No Go, so its example is not tested"
