#!/usr/bin/env bash
# Usage: differential.sh [PYTEST_ARGUMENT...]
# Compares voxelize with the CPU code of the real Open3D and spconv, on a finished build. They get
# an environment of their own, since with PyTorch they take some 5 GB.
source "$(dirname "$0")/prelude.sh"

environment=build/differential
scripts/setup_python.sh

wanted=$(requirements differential && requirements test && sha256sum pyproject.toml && pwd)
if [[ ! -f $environment/stamp || $(<$environment/stamp) != "$wanted" ]]; then
  say "Installing into $environment: $(requirements differential | xargs)"
  .venv/bin/python -m venv $environment
  $environment/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
    --requirement scripts/requirements/differential.txt \
    --requirement scripts/requirements/test.txt --editable .
  echo "$wanted" >$environment/stamp
fi

HASHERY_REQUIRE_PEERS=1 $environment/bin/python -m pytest --quiet \
  tests/e2e/voxels/test_differential.py tests/e2e/cli/test_cli_point_files.py "$@"
