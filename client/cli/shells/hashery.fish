# Completes hashery in fish. The program itself says what fits.

function __hashery_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l current (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex -- '^~/' "$HOME/" $words[1])
    set -l answer ($program __complete $words[2..] "$current" 2>/dev/null)
    if test "$answer[1]" = files
        # Fish completes a command that it does not know with paths.
        complete --do-complete "__hashery_unknown_command $current"
    else
        string join \n -- $answer[2..]
    end
end

complete --command hashery --no-files --arguments '(__hashery_complete)'
