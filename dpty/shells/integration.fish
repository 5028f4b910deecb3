# dpty's marks for fish 3 and 4. marks.py says what they mean.
# launch.py sets __dpty_mark, __dpty_count and __dpty_folder above this. fish reads it after the user's own files.

set -g __dpty_status 0
string match -q '3.*' -- $version; and set -g __dpty_is_3 # fish 4 tells the terminal about prompts itself

function __dpty_say -a head text
    printf '\e]%s;%s;%s;%s\e\\\\' $__dpty_mark $__dpty_count $head (string escape --style=url -- "$text") >/dev/tty
end

function __dpty_prompt --on-event fish_prompt
    functions -q __dpty_install; and __dpty_install
    function __dpty_preexec --on-event fish_preexec # anew, so that it follows any that the last command defined
        __dpty_start $argv
    end
    set -g __dpty_count (math -s0 $__dpty_count + 1)
    __dpty_say "prompt;$__dpty_status;keys" $PWD
    set -q __dpty_is_3; and printf '\e]133;D;%s\e\\\\\e7\r\e]133;A;redraw=0\e\\\\\e8' $__dpty_status >/dev/tty
end

function __dpty_start -a line
    if set -q __dpty_given
        set line $__dpty_given
        set -e __dpty_given
    end
    if test -n "$fish_private_mode"; or test (string length -- "$line") -ge 16384
        set line ''
    else if set -q fish_history; and test -z "$fish_history"
        set line ''
    else if not set -q __dpty_is_3; and functions -q fish_should_add_to_history
        fish_should_add_to_history $line; or set line ''
    else if string match -q ' *' -- $line
        set line ''
    end
    set -q __dpty_is_3; and printf '\e]133;C\e\\\\' >/dev/tty
    __dpty_say 'start;0;0;exact' $line
    __dpty_exec $argv[1]
end

# Hands this script to a fish that takes this one's place. No function can be named exec, so the line is run from here.
function __dpty_exec -a line
    set -l words (string match -r '^ *exec +(\$SHELL|(?:[\w./-]*/)?fish)((?: +(?:-[il]+|--login))*) *$' -- $line)
    or return 0
    test $words[2] = '$SHELL'; and set words[2] "$SHELL"
    string match -qr '(^|/)fish$' -- $words[2]; and command -q $words[2]; and test -r $__dpty_folder/init.fish; or return 0
    set -l script (string escape -- $__dpty_folder/init.fish)
    exec $words[2] (string split -n ' ' -- $words[3]) --init-command "source $script; set -g __dpty_count $__dpty_count; set -g __dpty_is_again"
end

function __dpty_end --on-event fish_postexec
    set -g __dpty_status $status
    __dpty_say end
end

# FILE/LINE/NAME, which sorts as fish reads its files: conf.d by name, and then config.fish with what that sources.
function __dpty_place_of -a name
    set -l place (functions --details --verbose -- $name)
    set -l file (string replace -rf '.*/(vendor_)?conf\.d/([^/]*)$' 'a$2' -- $place[1]; or string replace -a / _ -- b$place[1])
    echo $file/$place[3]/$name
end

# Handlers run in the order in which they were defined, and what the user's print is not the command's output. So theirs
# are defined again, after ours.
function __dpty_go_first
    functions -e __dpty_go_first
    set -l theirs (functions --handlers-type generic | string replace -rf '^fish_postexec (?!__dpty_end$)' '')
    # fish 3 lists them with a sort that keeps their order only up to 16 handlers of all kinds.
    if set -q __dpty_is_3; and set -q theirs[2]; and test (count (functions --handlers | string match -rv '^Event |^$')) -gt 16
        set theirs (for name in $theirs
            __dpty_place_of $name
        end | LC_ALL=C command sort -t / -k 1,1 -k 2,2n | string replace -r '.*/' '')
    end
    for name in $theirs
        functions -- $name | source
    end
end
__dpty_go_first

# The key that `dpty run` presses.
function __dpty_take
    set -l typed (commandline | string join '')
    if test -z "$typed"; and test -r $__dpty_folder/line; and read -l --line line quoted <$__dpty_folder/line
        commandline -r -- $line
        commandline --is-valid 2>/dev/null; or commandline -r -- $quoted # fish would refuse it, and leave it there
        __dpty_reset_status
        __dpty_say taken
        commandline -f execute
    else
        __dpty_say busy
    end
end

# A background job, `set` and an empty block leave $status as it was, and only a command on the line can reset it.
# $status_generation cannot stand in: `eval` always moves it, and a failed wildcard does not.
function __dpty_reset_status
    test $__dpty_status != 0; or return
    set -l line (commandline)
    string match -qr '(?<![&>])&(?![&>|])|\b(set|begin)\b|^ ?eval \'\s*[#\']' -- $line; or return
    string match -qr 'status|^ *(eval \' *)?(and|or)\b' -- $line; and return # it reads the last one
    set -g __dpty_given $line
    commandline -r -- (string replace -r '^ *' '${0}true; ' -- $line)
end

function __dpty_install
    functions -e __dpty_install
    set -l key ctrl-alt-shift-f12
    set -l spare ctrl-^, # lines.SPARE, of which a waiting vi command may have had half
    set -q __dpty_is_3; and set key \e'[24;8~'; and set spare \x1e
    for mode in default insert visual replace replace_one operator
        for keys in $key $spare$key $spare$spare$key
            bind -M $mode $keys __dpty_take
        end
    end

    set -q __dpty_is_again; and return
    test -s $__dpty_folder/recall; and test -z "$fish_private_mode"; or return
    if set -q __dpty_is_3 # which has no `history append`
        set -l name fish $fish_history
        test -n "$name[-1]"; or return
        set -l when (math (command date +%s) - 1)
        for line in (string split0 <$__dpty_folder/recall)
            set line (string replace -a -- \\ \\\\ $line | string join '\n')
            printf '- cmd: %s\n  when: %s\n' $line $when
        end >>$__fish_user_data_dir/$name[-1]_history
        builtin history merge
    else
        builtin history append -- (string split0 <$__dpty_folder/recall)
    end
end
