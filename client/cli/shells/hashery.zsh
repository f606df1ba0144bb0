#compdef hashery
# Completes hashery in zsh. The program itself says what fits.

_hashery() {
  local -a answer offers
  answer=("${(@f)$(${~words[1]} __complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  if [[ $answer[1] == files ]]; then
    compset -P '--*='
    _files
    return
  fi
  offers=("${(@)answer[2,-1]/$'\t'/:}")
  _describe hashery offers
}

# From a folder of $fpath this file is the function's body, and otherwise it was sourced.
if [[ $funcstack[1] == _hashery ]]; then
  _hashery
else
  compdef _hashery hashery
fi
