#!/usr/bin/env bash
# The image's entry point. Unless its user has said how callers get in, the server runs with a token
# and a certificate that the first start makes in the volume. See docs/container.md.
set -euo pipefail
readonly secrets=${HASHERY_DATA_DIR:?}/secrets

needs_secrets() {
  [[ -z ${HASHERY_TOKENS+set}${HASHERY_TLS_CERT+set}${HASHERY_TLS_KEY+set} ]] || return
  [[ -z ${HASHERY_TLS_CLIENT_CA+set} && ${HASHERY_INSECURE:-0} =~ ^(0|false|no|off)$ ]] || return
  for word in "$@"; do
    [[ ! $word =~ ^(--tokens|--tls-|--insecure|--version|--help|-h$) ]] || return
  done
}

if ! needs_secrets "$@"; then
  [[ ! -e $secrets/in-use ]] || rm "$secrets/in-use"
  exec hasheryd "$@"
fi

if [[ ! -e $secrets ]]; then
  # They appear whole or not at all.
  rm -rf "$secrets.new"
  IFS=', ' read -ra names <<<"${HASHERY_TLS_NAMES:-}"
  "$(dirname "$0")/../make_secrets.sh" "$secrets.new" "${names[@]}" >/dev/null
  rm "$secrets.new/grafana-password"
  chmod -R go= "$secrets.new"
  find "$secrets.new" -exec sync {} +
  mv -T "$secrets.new" "$secrets"
  sync "$HASHERY_DATA_DIR"
  echo "clients need $secrets/ca.crt and $secrets/token, which this first start has made" >&2
fi
(umask 077 && touch "$secrets/in-use")
exec hasheryd --tokens "$secrets/server/tokens" \
  --tls-cert "$secrets/server/tls.crt" --tls-key "$secrets/server/tls.key" "$@"
