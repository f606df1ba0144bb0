#!/usr/bin/env bash
# Usage: report.sh [FLAG...]
# Builds the benchmark and the peers that can be had here, and runs bench/report.py.
source "$(dirname "$0")/prelude.sh"

PATH=$PATH:$PWD/build/valkey/bin

install_gpu_peers() {
  local capability
  scripts/setup_python.sh torch || say "No PyTorch, so it is left out"
  [[ build/bin/cuco-bench -nt bench/peers/cuco_map.cu ]] && return
  capability=$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader)
  scripts/build_peers.sh "sm_${capability/./}" || say "No cuco-bench, so it is left out"
}

scripts/setup_python.sh report
if [[ " $* " != *" --redraw "* && " $* " != *" --help "* ]]; then
  scripts/build.sh dev hasheryd hashery hashery-bench hashery_native
  # Debian 12 has no package of Valkey, and Ubuntu's would start a service.
  command -v valkey-server >/dev/null || install_from_conda build/valkey valkey ||
    say "No Valkey. Put valkey-server or micromamba on the PATH"
  if nvidia-smi &>/dev/null; then install_gpu_peers; fi
fi
exec .venv/bin/python bench/report.py "$@"
