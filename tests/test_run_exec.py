"""A line that replaces the shell."""

import re

import pytest

from tests.support.shells import PROGRAMS, Shell, need

# As oh-my-zsh does it: from a function, by the name that it was started with.
OMZ = 'omz() { [[ -o login ]] && exec -l "${ZSH_ARGZERO#-}" || exec "$ZSH_ARGZERO" }'
STATE = {
    "bash": "{ shopt; set -o; env; stty -a; trap -p DEBUG; type -t exec; echo $0 $- $HISTFILE $MAILCHECK $READ; }",
    "zsh": "{ setopt; env; stty -a; whence -w exec; echo $0 $- $ZDOTDIR $READ }",
    "fish": "begin; env; stty -a; status is-login; echo $status; grep -c cmd:.exec $__fish_user_data_dir/fish_history; end",
}


def test_another_shell_is_not_waited_for(dpty):
    assert "exec has replaced" in dpty.error("run", Shell(dpty, "zsh").id, "exec bash", status=125)


@pytest.mark.parametrize("name", ["bash", "zsh", "fish"])
def test_any_other_program_gives_its_status_and_gets_nothing_of_ours(dpty, name):
    dpty.script("last", "sleep 1; env | grep -e __dpty -e ZDOTDIR; echo last; exit 4")
    assert Shell(dpty, name).run("exec last", status=4) == "last\n"


@pytest.mark.parametrize(
    ("name", "options", "line"),
    [
        ("bash", "", "exec bash"),
        ("bash", "--norc", "exec $SHELL -l"),
        ("bash", "-l", "reload"),
        ("bash4", "", "exec -l $SHELL"),
        ("zsh", "-f", "exec zsh"),
        ("zsh", "", "reload"),
        ("zsh", "-l", "omz reload"),
        ("fish", "", "exec fish"),
        ("fish4", "", "exec $SHELL -l"),
    ],
)
def test_a_shell_that_reloads_itself_is_followed_and_is_as_it_would_be_without(dpty, name, options, line):
    dpty.env |= {"SHELL": need(PROGRAMS[name]), "ENV": "/it's $theirs", "DPTY_HOME": f"{dpty.root}/it's $a `b`"}
    (dpty.home / ".bash_profile").write_text("READ=profile; . ~/.bashrc")
    (dpty.home / ".zshenv").write_text("export READ=$READ:env ZDOTDIR=~")
    start_up = "" if "fish" in name else f"alias reload='exec $SHELL -l'; {OMZ * (name == 'zsh')}\nfalse"
    seen = []
    for is_on in ("false", "true"):
        dpty.configure(f"shell_integration = {is_on}")
        (dpty.home / ".local/share/fish/fish_history").unlink(missing_ok=True)
        shell = Shell(dpty, name, start_up, options.split())
        for each in (line, f"{STATE[shell.family]} > state 2>&1; printf 'was %s\\n' seen"):
            dpty.wait(shell.id, r"[$#%>] ?$")
            dpty("send", shell.id, each)
        dpty.wait(shell.id, "was seen")
        state = (dpty.project / "state").read_text().replace(shell.id, "ID")
        seen.append(sorted(re.sub(r"(?m)^(DPTY_NAME|_)=.*\n", "", state).splitlines()))
    assert seen[0] == seen[1]
    shell.run(line)
    assert shell.run("echo works") == "works\n"
    assert [(each["command"], each["exit_code"]) for each in shell.history()[::2]] == [(line, 0), (line, 0)]


@pytest.mark.parametrize("name", ["bash", "bash4", "zsh"])
def test_exec_still_opens_files_for_good(dpty, name):
    shell = Shell(dpty, name, "set -a; HISTCONTROL=ignoreboth; trap 'count=$((count + 1))' DEBUG")
    for _ in range(2):
        shell.run(f"exec {need(PROGRAMS[name])}")
    shell.type(" exec 3>one")  # bash's history still ends with the line before
    shell.run("exec true | cat")
    shell.type("exec 4>two")
    assert shell.run("echo 1 >&3; echo 2 >&4; cat one two; count=0; echo $count") == "1\n2\n1\n"


def test_no_key_is_pressed_at_a_question_in_the_new_shells_start_up_files(dpty):
    shell = Shell(dpty, "bash", "[[ ! -e ask ]] || read -ep 'which? ' answer")
    shell.run("touch ask")
    shell.run("exec bash", "--timeout", "2", status=124)
    dpty("send", shell.id, "this")
    dpty.reach(shell.id, activity="idle")
    assert shell.run("echo $answer") == "this\n"
