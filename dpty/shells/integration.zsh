# dpty's marks for zsh. marks.py says what they mean.
# launch.py sets __dpty_mark, __dpty_count and __dpty_folder above this, and reads the user's own .zshenv below it.
# Each hook begins by turning xtrace off for itself.

typeset -gi __dpty_installed=0 __dpty_hidden=0 __dpty_had_file=0 __dpty_is_again=0

__dpty_say() {
    emulate -L zsh
    local text=${2//\%/%25}
    text=${${${text//$'\n'/%0A}//$'\r'/%0D}//$'\t'/%09}
    text=${${${${text//$'\a'/%07}//$'\e'/%1B}//$'\030'/%18}//$'\032'/%1A}
    builtin print -rn -- "$3"$'\e]'"$__dpty_mark;$__dpty_count;$1;$text"$'\e\\'"$4" >$TTY
}

__dpty_prompt() {
    { local code=$?; builtin set +x } 2>/dev/null
    emulate -L zsh
    zle && return  # themes call the hooks again to redraw
    local told=$((__dpty_installed ? code : 0))  # the start-up files' last status is not that of `exec zsh`
    ((__dpty_installed++)) || __dpty_install
    [[ $functions[exec] != *__dpty_exec* ]] || builtin unfunction exec
    ((++__dpty_count))
    local job=${zsh_scheduled_events[(I)*__dpty_prompt late*]}
    ((!job)) || builtin sched -$job  # even a job that does nothing resets $pipestatus
    if [[ -n $__dpty_eol && $PROMPT_EOL_MARK == "$__dpty_eol"* ]]; then
        PROMPT_EOL_MARK=${PROMPT_EOL_MARK#"$__dpty_eol"}
        [[ $PROMPT_EOL_MARK != '%B%S%#%s%b' ]] || unset PROMPT_EOL_MARK
    fi
    __dpty_say "prompt;$told;key" "$PWD" '' $'\e]133;D;'$told$'\e\\\e7\r\e]133;A;redraw=0\e\\\e8'
    # What other hooks print is not the command's output.
    precmd_functions=(__dpty_prompt ${precmd_functions:#__dpty_prompt})
    preexec_functions=(${preexec_functions:#__dpty_start} __dpty_start)
    local map
    for map in main emacs viins vicmd; do  # each time, since start-up files that are read again may reset them
        builtin bindkey -M $map '\e[24;8~' __dpty_take '^^\e[24;8~' __dpty_take '^^^^' __dpty_pass 2>/dev/null
    done
    __dpty_hidden=0
    [[ -z $HISTFILE ]] || __dpty_had_file=1

    # Only these hooks' own results tell which lines they keep out of the history.
    local hook
    for hook in zshaddhistory $zshaddhistory_functions; do
        (($+functions[$hook])) && [[ $functions[$hook] != *__dpty_hidden* ]] || continue
        [[ $functions[$hook] != *'builtin autoload -X'* ]] || builtin autoload +X $hook
        functions[__dpty_$hook]=$functions[$hook]
        functions[$hook]="__dpty_$hook"' "$@" || return $((__dpty_hidden = $?))'
    done
    return $(($# ? code : 0))  # zsh keeps $? across hooks, but not across the job below
}

__dpty_start() {
    { builtin set +x } 2>/dev/null
    local line=$1
    [[ -o hist_ignore_space && $1 == ' '* ]] && line=
    [[ -o hist_no_store && $1 == (history|r|fc\ -l)(|\ *) ]] && line=
    [[ -n ${HISTORY_IGNORE-} && $1 == ${~HISTORY_IGNORE} ]] && line=
    emulate -L zsh
    ((__dpty_hidden || $#line >= 16384)) && line=
    [[ $HISTFILE == /dev/null || ($__dpty_had_file == 1 && -z $HISTFILE) ]] && line=
    # Only for a line that needs it, since a function would undo `exec 3<file`.
    if [[ ($3 == 'exec '* || $3 == 'omz '(reload|update)) && $3 != *[$'<>;&|\n']* ]] && ((!$+functions[exec])); then
        functions[exec]='__dpty_exec "$@"'
    fi
    __dpty_say 'start;0;0;exact' "$line" $'\e]133;C\e\\'
    builtin sched +0 "$__dpty_rescue" 2>/dev/null
    # zsh prints this, and a row of spaces, before it calls any hook.
    typeset -g __dpty_eol=$'%{\e]'"$__dpty_mark;$__dpty_count;end;"$'\e\\%}'
    typeset -g PROMPT_EOL_MARK=$__dpty_eol${PROMPT_EOL_MARK-%B%S%#%s%b}
}

# Hands this script to a zsh that takes this one's place, and to nothing else.
__dpty_exec() {
    if ((!ZSH_SUBSHELL)) && [[ -r $__dpty_folder/.zshenv && "${(j: :)argv}" == (-l |)(/*/|)zsh(| -l| -i| -il| -li| --login) ]]; then
        local carried="__dpty_count=$__dpty_count; builtin unset ZDOTDIR"
        [[ ${parameters[ZDOTDIR]-} != *export* ]] || carried+="; builtin export ZDOTDIR=${(q)ZDOTDIR}"
        local -x __dpty_carried=$carried ZDOTDIR=$__dpty_folder
    fi
    builtin exec "$@"
}

# The key that `dpty run` presses.
__dpty_take() {
    { builtin set +x } 2>/dev/null
    local line quoted file=$__dpty_folder/line
    [[ $KEYS != $'\036'* ]] || LBUFFER=${LBUFFER%$'\036'}  # half of lines.SPARE, after Ctrl-V
    if [[ -z $PREBUFFER$BUFFER && -r $file ]] && { IFS= builtin read -r line; IFS= builtin read -r quoted; } <"$file"; then
        [[ -o correct || -o correct_all ]] && line=$quoted  # or it might stop to ask about spelling
        BUFFER=$line
        __dpty_say taken
        zle .accept-line
    else
        __dpty_say busy
    fi
}

__dpty_install() {
    zle -N __dpty_take
    zle -A .auto-suffix-retain __dpty_pass  # does nothing, as the motion for a waiting vi `d` too
    ((__dpty_is_again)) || [[ ! -s $__dpty_folder/recall ]] || builtin fc -R $__dpty_folder/recall
}

# Start-up files may assign to the list of hooks, and may be read again by any command. A job that is due runs just
# before the prompt, after the hooks, and can put ours back. If ours does run, it cancels the job.
# Anonymous functions keep $_ and are hidden from xtrace; `&&` keeps a failure from ERR traps.
__dpty_rescue='() { __dpty_prompt late } "$_" 2>/dev/null && () { } "$_" 2>/dev/null'
builtin zmodload zsh/sched 2>/dev/null && builtin sched +0 "$__dpty_rescue" || precmd_functions+=(__dpty_prompt)
