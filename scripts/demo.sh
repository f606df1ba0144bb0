#!/usr/bin/env bash
# Usage: demo.sh [SCAN]
# Builds the server and the command line, and shows each job on a server of its own.
scan=${1:-}
[[ $scan != \~/* ]] || scan=$HOME/${scan:2}
[[ -z $scan || $scan == /* ]] || scan=$PWD/$scan
source "$(dirname "$0")/prelude.sh"

[[ -z $scan || (-f $scan && -r $scan) ]] || fail "SCAN is not a file that can be read: $scan"

scripts/build.sh dev hasheryd hashery hashery_native
scripts/setup_python.sh
scripts/demo_tour.sh "$PWD/build/bin" "$PWD/build/demo" "$scan"
