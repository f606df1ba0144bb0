#!/usr/bin/env bash
# Usage: fuzz.sh [NAME...]
# Runs each tests/fuzz/NAME_fuzz.cc, or all, under libFuzzer, ASan and UBSan for FUZZ_SECONDS (60).
source "$(dirname "$0")/prelude.sh"

readonly folder=build/fuzz seconds=${FUZZ_SECONDS:-60}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || fail "FUZZ_SECONDS: got '$seconds', expected a whole number from 1"

mapfile -t all < <(basename --suffix _fuzz.cc tests/fuzz/*_fuzz.cc)
(($# > 0)) || set -- "${all[@]}"
for name in "$@"; do
  [[ -f tests/fuzz/${name}_fuzz.cc ]] || fail "got the target '$name', expected one of: ${all[*]}"
done

clang++ -fsanitize=fuzzer,address -x c++ -o /dev/null - 2>/dev/null \
  <<<'extern "C" int LLVMFuzzerTestOneInput(const char*, unsigned long) { return 0; }' ||
  fail "fuzzing needs Clang with libFuzzer. As root, run: apt-get install clang libclang-rt-dev"
CUDA=off scripts/build.sh fuzz "${@/%/_fuzz}"

failed=()
for name in "$@"; do
  corpus=$folder/corpus/$name log=$folder/$name.log
  mkdir -p "$corpus"
  say "Fuzzing $name for $seconds seconds"
  # Clang 14's entropic schedule takes most of the time once a target covers much code.
  if HASHERY_FUZZ_CORPUS=$corpus run_sanitized "$folder/bin/${name}_fuzz" "$corpus" \
    -max_total_time="$seconds" -timeout=10 -malloc_limit_mb=256 -print_funcs=0 -print_final_stats=1 \
    -entropic=0 -artifact_prefix="$folder/$name-" 2>"$log"; then
    echo "$name: clean after $(awk '/number_of_executed_units/ { print $2 }' "$log") executions"
  else
    grep -v '^#[0-9]' "$log" | tail -n 60 >&2
    failed+=("$name")
  fi
done
((${#failed[@]} == 0)) || fail "found a fault in: ${failed[*]}. The logs and inputs are in $folder"
