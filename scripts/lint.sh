#!/usr/bin/env bash
# Usage: lint.sh [--fix] [FILE|FOLDER...]
# Checks the given files, or all. With --fix, only rewrites them in the project's format.
source "$(dirname "$0")/prelude.sh"

fix=false
if [[ ${1:-} == --fix ]]; then
  fix=true
  shift
fi
(($# > 0)) || set -- .ci bench client deploy engine examples native proto scripts server tests
for path in "$@"; do
  [[ -e $path ]] || fail "no such file in the checkout: $path"
done

cpp=() python=() shell=()
while IFS= read -r -d '' file; do
  case $file in
    *.cc | *.h | *.cu | *.cuh) cpp+=("$file") ;;
    *.py) python+=("$file") ;;
    *.sh | *.ci/run | */debian/*) shell+=("$file") ;;
  esac
done < <(find "$@" -type f -print0 | sort -z)

scripts/setup_python.sh lint
PATH=$PWD/.venv/bin:$PATH

if $fix; then
  ((${#cpp[@]} == 0)) || clang-format -i "${cpp[@]}"
  ((${#python[@]} == 0)) || ruff check --quiet --select I --fix "${python[@]}"
  ((${#python[@]} == 0)) || ruff format --quiet "${python[@]}"
  exit 0
fi

failed=()
# Usage: check NAME COMMAND...
check() {
  say "$1"
  "${@:2}" || failed+=("$1")
}

report() {
  ((${#failed[@]} == 0)) || fail "failed: ${failed[*]}. 'make format' mends the formatting"
}

check_python_and_shell() {
  if ((${#python[@]} > 0)); then
    check "ruff format" ruff format --quiet --diff "${python[@]}"
    check "ruff check" ruff check --quiet "${python[@]}"
    check mypy mypy
  fi
  if ((${#shell[@]} > 0)); then
    check shellcheck shellcheck --external-sources --source-path=SCRIPTDIR "${shell[@]}"
  fi
  report
}

check_cpp() {
  ((${#cpp[@]} > 0)) || return 0
  check clang-format clang-format --dry-run --Werror "${cpp[@]}"
  # clang-tidy needs the compile commands and the generated headers, but nothing compiled.
  scripts/configure.sh dev
  ninja -C build --quiet hashery_generated hashery_headers
  check clang-tidy python scripts/tidy.py --jobs "$(job_count)" "${cpp[@]}"
  report
}

together check_python_and_shell check_cpp
