#!/usr/bin/env bash
# Unpacks the system's Prometheus package in build/prometheus, for the tests of the metrics.
# Installing it would start a service. If it cannot be had, those tests are skipped.
source "$(dirname "$0")/prelude.sh"

readonly folder=$PWD/build/prometheus
downloads=$(mktemp -d)
trap 'rm -rf "$downloads"' EXIT

# On Debian 12 the first package holds both programs.
for program in prometheus promtool; do
  [[ -x $folder/usr/bin/$program ]] || command -v "$program" >/dev/null && continue
  say "Unpacking $program into build/prometheus"
  if (cd "$downloads" && apt-get download -qq "$program" 2>/dev/null); then
    mkdir -p "$folder"
    dpkg-deb --extract "$downloads/$program"_*.deb "$folder"
  else
    say "No $program, so its test is skipped. Put it on the PATH, or run apt-get update"
  fi
done
