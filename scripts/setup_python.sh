#!/usr/bin/env bash
# Usage: setup_python.sh [test] [torch] [deploy] [lint] [report]
# Brings .venv up to date: the client, installed in place, and the named groups of tools.
source "$(dirname "$0")/prelude.sh"

stamps=.venv/hashery-stamps

# One at a time, since a build may call this while the tests' tools are being installed.
exec 9<scripts/setup_python.sh
flock 9

pip_install() { .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@" >&2; }

# Usage: when_changed STAMP INPUTS COMMAND...
when_changed() {
  local stamp=$stamps/$1 inputs=$2
  shift 2
  [[ -f $stamp && $(<"$stamp") == "$inputs" ]] && return
  "$@"
  echo "$inputs" >"$stamp"
}

create_environment() {
  local python
  for python in ${PYTHON:+"$PYTHON"} python3 /usr/bin/python3; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
      say "Creating .venv with $("$python" --version)"
      "$python" -m venv --clear .venv
      return
    fi
  done
  fail "found no Python 3.10 or newer with the venv module; name one with PYTHON=PATH"
}

install_group() {
  say "Installing into .venv: $(requirements "$1" | cut -d ';' -f 1 | xargs)"
  pip_install --requirement "scripts/requirements/$1.txt"
}

# Compiling all of PyTorch's Python takes long, so only what a training loop imports is compiled.
install_torch() {
  say "Installing into .venv, which takes 4.5 GB: $(requirements torch)"
  pip_install --no-compile --no-cache-dir --requirement scripts/requirements/torch.txt
  PYTHONDONTWRITEBYTECODE='' .venv/bin/python -c \
    'import torch; torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()'
}

install_client() {
  say "Installing into .venv: the hashery client, with grpcio and protobuf"
  pip_install --no-build-isolation --editable .
}

# An environment's scripts stop working when the checkout moves or its Python goes.
if ! .venv/bin/pip --version 2>/dev/null | grep -qF "$PWD/.venv/"; then
  scripts/setup_system.sh
  create_environment
fi
mkdir -p $stamps

for group in client "$@"; do
  installer=(install_group "$group")
  [[ $group != torch ]] || installer=(install_torch)
  when_changed "$group" "$(requirements "$group")" "${installer[@]}"
done
when_changed package "$(sha256sum pyproject.toml client/python/hashery/__init__.py)" install_client

[[ -f client/python/hashery/protocol.binpb ]] || rm -f $stamps/protocol
when_changed protocol "$(find proto -name '*.proto' -exec sha256sum {} + | sort)" \
  .venv/bin/python client/python/build_protocol.py
