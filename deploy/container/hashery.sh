#!/usr/bin/env bash
# `hashery` in the image. It gives the command line the secrets that start.sh gave the server.
set -euo pipefail
readonly secrets=${HASHERY_DATA_DIR:-}/secrets

if [[ -e $secrets/in-use ]]; then
  : "${HASHERY_TLS_CA:=$secrets/ca.crt}" "${HASHERY_TOKEN:=$(<"$secrets/token")}"
  export HASHERY_TLS_CA HASHERY_TOKEN
fi
exec "$(dirname "$0")/../libexec/hashery" "$@"
