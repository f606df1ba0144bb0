# Completes hashery in bash. The program itself says what fits.

_hashery() {
  local line=${COMP_LINE:0:COMP_POINT} words answer
  # Not COMP_WORDS, which splits at the colon of an address.
  # shellcheck disable=SC2162
  read -a words <<<"$line"
  [[ $line == *[^\\][[:space:]] ]] && words+=("")
  mapfile -t answer < <("${words[0]/#\~\//$HOME/}" __complete "${words[@]:1}" 2>/dev/null)

  COMPREPLY=()
  if [[ ${answer[0]:-} == files ]]; then
    compopt -o default
    return
  fi
  local word
  for word in "${answer[@]:1}"; do
    word=${word%%$'\t'*}
    # After an equals sign, bash replaces only the value.
    [[ $COMP_WORDBREAKS == *=* ]] && word=${word#*=}
    COMPREPLY+=("$word")
  done
}

complete -F _hashery hashery
