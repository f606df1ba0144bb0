# shellcheck shell=bash
# Sourced by every script: strict mode, the checkout as the working folder, and messages.

set -euo pipefail
shopt -s inherit_errexit
cd -P "$(dirname "${BASH_SOURCE[0]}")/.."

# A client's settings are for the user's own server, and these scripts start theirs.
unset HASHERY_SERVER HASHERY_REPLICAS "${!HASHERY_TOKEN@}" "${!HASHERY_TLS@}"

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Usage: together FUNCTION FUNCTION
# Runs both at once, and fails if either does. Unlike a background job, a pipeline hears Ctrl-C.
# shellcheck disable=SC2260
together() { "$1" >&2 | "$2"; }

# The entries of scripts/requirements/$1.txt, one a line.
requirements() { grep -Ev '^(#|$)' "scripts/requirements/$1.txt"; }

# Usage: install_from_conda FOLDER LIST
# Installs the packages of scripts/requirements/LIST.txt from conda-forge. Fails without micromamba.
install_from_conda() {
  command -v micromamba >/dev/null || return
  say "Installing into $1: $(requirements "$2" | xargs)"
  micromamba create --quiet --yes --prefix "$PWD/$1" --override-channels --channel conda-forge \
    --file "scripts/requirements/$2.txt" >&2
}

# Usage: run_sanitized COMMAND...
# Some sanitizers cannot start under the wider address randomisation of recent kernels.
run_sanitized() {
  local prefix=(setarch "$(uname -m)" --addr-no-randomize)
  "${prefix[@]}" true 2>/dev/null || prefix=()
  UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-} "${prefix[@]}" "$@"
}

# One job for each core, or fewer if memory is short: compiling a gRPC file takes about 1 GiB.
job_count() {
  local cores gibibytes
  cores=$(nproc)
  gibibytes=$(awk '/^MemTotal:/ { print int($2 / 2^20) }' /proc/meminfo)
  echo "${JOBS:-$((cores <= gibibytes ? cores : (gibibytes > 0 ? gibibytes : 1)))}"
}
