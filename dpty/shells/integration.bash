# dpty's marks for bash 3.2 and later. marks.py says what they mean.
# launch.py sets __dpty_mark, __dpty_count and __dpty_folder above this, and reads the user's own files below it.
# It uses builtins only, and leaves PS1 alone.

__dpty_more=0 __dpty_next=0 __dpty_armed=0 __dpty_has_exec=0 __dpty_is_marked=0 __dpty_before= __dpty_none=()
__dpty_version=$((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1]))
# Each hook runs with its output discarded, which hides it from `set -x`, DEBUG traps that print, and bash-preexec.
__dpty_once='{ __dpty_install; } &>/dev/null'
# Not in the function, where traps are hidden, and where one for RETURN would fire at once.
__dpty_with_traps='{ [[ $(trap -p RETURN) ]] || trap "$__dpty_sourced" RETURN; __dpty_install "$(trap -p DEBUG)"; } &>/dev/null'
__dpty_sourced='{ __dpty_keep_hook "$_"; } &>/dev/null'
((__dpty_version >= 404)) || __dpty_once=$__dpty_with_traps

__dpty_say() {
    local text=${2-}
    text=${text//\%/%25} text=${text//$'\n'/%0A} text=${text//$'\r'/%0D} text=${text//$'\t'/%09}
    text=${text//$'\a'/%07} text=${text//$'\e'/%1B} text=${text//$'\030'/%18} text=${text//$'\032'/%1A}
    builtin printf '\033]%s;%s;%s;%s\033\\' "$__dpty_mark" "$__dpty_count" "$1" "$text"
}

__dpty_prompt() {
    local status=$?
    ((__dpty_is_marked)) || __dpty_mark_prompt "$status"
    __dpty_is_marked=0
    ((__dpty_version >= 501)) || __dpty_join_preexec || :
    return "$status"
}

# Newer versions of bash-preexec put their own hooks first and last again at every prompt. So ours is also the first of
# the functions that they call. Fails if there is no such version at work.
__dpty_join_preexec() {
    [[ ${PROMPT_COMMAND[*]-} == *__bp_precmd* || ${PROMPT_COMMAND[*]-} == *__bp_install* ]] || return
    builtin declare -F __bp_install_prompt_command >/dev/null || return
    [[ ${precmd_functions[*]-} == *__dpty_early* ]] || precmd_functions=(__dpty_early ${precmd_functions[@]+"${precmd_functions[@]}"})
}

__dpty_early() {
    local status=$?
    [[ ${FUNCNAME[*]} != *__bp_install* ]] || return 0  # the first prompt, which has its mark
    __dpty_mark_prompt "$status"
    __dpty_is_marked=1
} &>/dev/null

__dpty_mark_prompt() {
    local status=$1 input=typed
    local at_start='$({ __dpty_start \# $?; } 2>/dev/null)'
    local at_more='\[\e]${__dpty_mark-};${__dpty_count-};more;\e\\\]'
    __dpty_count=$((__dpty_count + 1))
    ((!__dpty_has_exec)) || { __dpty_has_exec=0; builtin unset -f exec; }
    if ((__dpty_version >= 404)) && builtin shopt -q promptvars; then
        [[ ${PS0-} == *"$at_start"* ]] || PS0=${PS0-}$at_start
        [[ ${PS2-} == *"$at_more"* ]] || PS2=${PS2-}$at_more
        input=keys
    elif ((__dpty_version >= 404)); then  # they would be shown as they are
        PS0=${PS0-} PS2=${PS2-}
        PS0=${PS0/"$at_start"} PS2=${PS2/"$at_more"} input=none
    fi
    {
        __dpty_say "prompt;$status;$input" "${PWD-}"
        builtin printf '\033]133;D;%s\033\\\0337\r\033]133;A;redraw=0\033\\\0338' "$status"
    } >/dev/tty
    ((__dpty_version >= 501)) || __dpty_before=$(HISTTIMEFORMAT= builtin history 1)
}

# The line is known only from the history, so it must be told whether the last entry is new.
__dpty_start() {
    local entry=$(HISTTIMEFORMAT= builtin history 1) how=old
    [[ ${HISTCONTROL-} != *erasedups* ]] || how=moved
    if ((__dpty_version < 501)); then
        [[ $entry == "$__dpty_before" ]] || how=added
    elif [[ $entry =~ [0-9]+ ]] && ((BASH_REMATCH >= __dpty_next)); then
        how=added
    fi
    ((__dpty_version < 404)) || __dpty_foresee_exec "${entry:0:100}"
    [[ -o history && ${HISTFILE:-/dev/null} != /dev/null ]] && ((${#entry} < 16384)) || entry=
    # bash-preexec turns ignorespace off for its own ends.
    [[ ${__bp_imported-}${bash_preexec_imported-} && $entry =~ ^\ *[0-9]+[\ *]\ \  ]] && entry=
    builtin printf '\033]133;C\033\\'
    __dpty_say "start;$1;$2;$how" "$entry"
}

# A function named exec can hand this script to a new bash, but would undo `exec 3<file`, so it must exist only for a
# command that needs it. PS0 runs in a subshell, and knows the line only from the history. So it signals the shell, which
# looks at the real command through a DEBUG trap that removes itself.
__dpty_on_signal='{ __dpty_last=$_; builtin eval "__dpty_trap=($(builtin trap -p DEBUG))"
builtin trap -- "${__dpty_trap[2]-}$__dpty_on_debug" DEBUG; } &>/dev/null'
__dpty_on_debug='
{ [[ $BASH_COMMAND != "exec "[!0-9\<\>\&{]* ]] || { __dpty_has_exec=1; function exec { __dpty_exec "$@"; }; }
builtin trap -- "${__dpty_trap[2]:--}" DEBUG; : "$__dpty_last"; } &>/dev/null'
((__dpty_version < 404)) || builtin trap -- "$__dpty_on_signal" URG

__dpty_foresee_exec() {
    local word=${1#*[0-9][ *] }
    word=${word%% *}
    [[ $word && "${BASH_ALIASES[$word]-$word} " == 'exec '* ]] || return 0
    [[ ! -o posix && $(builtin trap -p URG) == *__dpty* ]] || return 0
    builtin declare -F exec >/dev/null || builtin kill -URG $$
}

__dpty_exec() {
    builtin unset -f exec  # which `set -a` would pass on
    local as_login=() words=("$@") again=$__dpty_folder/again usual='^([^ ]*/)?bash( -[il]+| --login)*$' IFS=' '
    [[ ${1-} != -l ]] || { as_login=(-l) words=("${@:2}"); }
    [[ $OSTYPE != darwin* || $(builtin type -P -- "${words[0]-}") != /bin/bash ]] || again=  # which ignores ENV
    if [[ ${words[*]} =~ $usual && -r $again && $BASHPID == "$$" ]]; then
        local carried="__dpty_count=$__dpty_count" ours=(--rcfile "$again") env=${ENV+$(builtin declare -p ENV)}
        if [[ ${as_login-} || ${words[*]:1} == *l* ]]; then
            [[ $env == 'declare -x'* ]] && carried+="; $env" || carried+='; builtin unset ENV'
            local -x ENV='$__dpty_again'
            ours=(--posix)
        fi
        local -x __dpty_carried=$carried __dpty_again=$again
        __dpty_say exec >/dev/tty
        builtin exec "${as_login[@]}" "${words[0]}" "${ours[@]}" "${words[@]:1}"
    else
        builtin exec "$@"
    fi
}

# Before 4.4 there is no key to press, so this follows each file that is sourced, and precedes each command.
__dpty_keep_hook() {
    [[ ${PROMPT_COMMAND-} == *__dpty_prompt* ]] || __dpty_hook
}

# Before 4.4 there is no PS0.
__dpty_debug() {
    __dpty_keep_hook
    if ((__dpty_armed)) && [[ -z ${COMP_LINE-}${READLINE_POINT-} ]]; then
        __dpty_armed=0
        [[ $BASH_COMMAND == __dpty_prompt* ]] || __dpty_start 0 0 >/dev/tty
    fi
}

# After Ctrl-V, readline has put half of lines.SPARE before the cursor.
__dpty_drop_spare() {
    [[ $READLINE_LINE == *$'\036'* ]] || return 0
    ((__dpty_version >= 500)) || local LC_ALL=C  # where the point counts bytes
    local left=${READLINE_LINE:0:READLINE_POINT}
    left=${left%$'\036'}
    READLINE_LINE=$left${READLINE_LINE:READLINE_POINT} READLINE_POINT=${#left}
}

# The first half of the key that `dpty run` presses. It decides what the second half does.
__dpty_take() {
    local line map action='""' answer=busy
    __dpty_drop_spare
    if [[ -z $READLINE_LINE ]] && IFS= builtin read -r line <"$__dpty_folder/line"; then
        READLINE_LINE=$line READLINE_POINT=${#line} action=accept-line answer=taken
    fi
    for map in emacs vi-insert vi-command; do
        builtin bind -m $map "\"\\e[6973;2~\": $action"
    done
    __dpty_say $answer >/dev/tty
}

# Runs last, but holds no command, so that a DEBUG trap cannot take it for the user's next one.
__dpty_note='{ __dpty_unused() { :; }; } 2>&$((__dpty_next = ${HISTCMD:-0}, __dpty_armed = 1, 2))'

# From 5.1 each element of PROMPT_COMMAND starts with the command's own $?, PIPESTATUS and $_, so ours can run before
# the user's unnoticed. But people and add-ons read and assign the first element as if it were the whole. So their first
# stays there, in a function that is never called; ours is second; and a copy of theirs, which does run, is third.
__dpty_ours='{ __dpty_prompt && :; __dpty_arrange; } &>/dev/null' __dpty_first=
__dpty_head='__dpty_unused() { :;' __dpty_tail=$'\n: dpty; }'

__dpty_arrange() {
    local hook previous= theirs=() is_joined=
    __dpty_join_preexec && is_joined=1
    [[ $is_joined || ${PROMPT_COMMAND[0]-} != "$__dpty_first" || ${PROMPT_COMMAND[1]-} != "$__dpty_ours" ]] || return 0
    for hook in "${PROMPT_COMMAND[@]}"; do
        if [[ $hook && $hook != "$__dpty_ours" && $previous != "$__dpty_ours" && $hook != "$__dpty_note" ]]; then
            hook=${hook//"$__dpty_head"} hook=${hook//";$__dpty_tail"} theirs+=("${hook//"$__dpty_tail"}")
        fi
        [[ -z $__dpty_first ]] || previous=$hook  # or there is no copy
    done
    hook=${theirs[0]:-'{ :; } &>/dev/null'} theirs[0]=$hook
    if [[ $is_joined ]]; then
        local last=()
        [[ ${theirs[-1]} != __bp_interactive_mode ]] || { last=("${theirs[-1]}"); builtin unset 'theirs[-1]'; }
        __dpty_first= PROMPT_COMMAND=("$hook" "$__dpty_ours" "${theirs[@]:1}" "$__dpty_note" "${last[@]}")
        return
    fi
    [[ $hook != *[[:alnum:]_] ]] || hook+=';'  # direnv looks for its own between semicolons
    __dpty_first=$__dpty_head$hook$__dpty_tail
    PROMPT_COMMAND=("$__dpty_first" "$__dpty_ours" "${theirs[@]}" "$__dpty_note")
}

__dpty_hook() {
    if ((__dpty_version >= 501)); then
        __dpty_arrange
    else
        PROMPT_COMMAND=$'{ __dpty_prompt "$_" && : "$_"; } &>/dev/null\n'${PROMPT_COMMAND-}$'\n'$__dpty_note
        builtin export -n PROMPT_COMMAND
        __dpty_join_preexec || :
    fi
}

# The key that the keeper presses when the line editor has started with no word from us. If PROMPT_COMMAND has lost our
# hook, this is a prompt. Otherwise it is `read -e`.
__dpty_mend() {
    local status=$?
    __dpty_drop_spare
    [[ ${PROMPT_COMMAND[*]-} != *__dpty_prompt* ]] || return 0
    __dpty_hook
    builtin printf '\r\033[2K' >/dev/tty  # the prompt is no part of the command's output, and bash draws it again
    __dpty_catch_up "$status"
}

__dpty_catch_up() {
    __dpty_mark_prompt "$1"
    __dpty_next=${HISTCMD:-0} __dpty_armed=1
}

# At the first prompt, when add-ons have made their own arrangements and the history has been read.
__dpty_install() {
    local hooks=${PROMPT_COMMAND-} map
    hooks=${hooks%$'\n'"$__dpty_once"} PROMPT_COMMAND=${hooks//"$__dpty_once"/:}
    [[ ${__dpty_is_again-} || ! -s $__dpty_folder/recall ]] || builtin history -r "$__dpty_folder/recall"
    __dpty_hook
    if ((__dpty_version >= 404)); then
        for map in emacs vi-insert vi-command; do
            builtin bind -m $map -x '"\e[6973;1~": { __dpty_take "$_"; } &>/dev/null'
            builtin bind -m $map '"\e[24;8~": "\e[6973;1~\e[6973;2~"'
            builtin bind -m $map -x '"\e[6973;3~": { __dpty_mend "$_"; } &>/dev/null'
            builtin bind -m $map '"\036\036": ""'  # by itself, since a longer key cannot end a Ctrl-R search
            builtin bind -m $map '"\036\e[24;8~": "\e[6973;1~\e[6973;2~"'
            builtin bind -m $map '"\e[6973;4~\C-g": ""'
            builtin bind -m $map '"\036\e[6973;4~\C-g": ""'
            builtin bind -m $map '"\036\e[6973;3~": "\e[6973;3~"'
        done
    else
        builtin eval "builtin set -- ${1-}"  # trap -- TEXT DEBUG
        builtin trap -- "${3-}"$'\n{ __dpty_debug "$_"; } &>/dev/null' DEBUG
    fi
    __dpty_catch_up 0
}
