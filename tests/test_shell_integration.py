"""A shell with our integration is the shell that its user set up."""

import re
import shlex
from functools import partial

import pytest

from dpty.screen import prompt_marks, restore
from dpty.screen.model import Screen
from dpty.shells import lines, marks
from tests.support.driver import until
from tests.support.shells import ADD_ONS, KITTY, PROGRAMS, Shell, need

STATE = {
    "bash": "{ shopt; set -o; env; alias; trap | sed /__dpty/d; echo $0 $- $HISTFILE $HISTSIZE $MAILCHECK $PS1 $READ; declare -p TOP; }",
    "zsh": "{ setopt; env; alias; trap; echo $0 $- $HISTFILE $ZDOTDIR $PS1 $READ; typeset -p TOP }",
    "fish": "begin; env; echo $READ; status is-login; echo $status $fish_history; end",
}


@pytest.mark.parametrize(
    ("name", "options", "env"),
    [
        ("bash", "", {"ENV": "/theirs", "PROMPT_COMMAND": ": theirs"}),
        ("bash", "-l", {}),
        ("bash", "--login -i", {"ENV": "/theirs", "HISTFILE": "/dev/null"}),
        ("bash", "--norc", {}),
        ("bash", "--noprofile -l", {}),
        ("bash", "--rcfile ~/.profile -u", {}),
        ("bash", "--posix", {}),
        ("bash4", "-l", {}),
        ("zsh", "", {}),
        ("zsh", "-l", {"ZDOTDIR": "."}),
        ("zsh", "-fi", {}),
        ("fish", "-l", {}),
        ("fish4", "--no-config", {}),
    ],
)
def test_the_shell_starts_as_it_would_without(dpty, name, options, env):
    dpty.env |= env | {"DPTY_HOME": f"{dpty.root}/it's $a `b`"}
    for folder in (dpty.home, dpty.project):
        for file in (".bash_profile", ".profile", ".zshenv", ".zprofile", ".zshrc", ".zlogin"):
            (folder / file).write_text(f"READ=${{READ-}}:{folder.name}/{file}; typeset TOP=level; PS1='ready$ '\n")
    seen = []
    for is_on in ("false", "true"):
        dpty.configure(f"shell_integration = {is_on}")
        start_up = "set -a READ config" if name.startswith("fish") else "READ=$READ:rc; typeset TOP=level"
        shell = Shell(dpty, name, start_up, options.split())
        dpty.wait(shell.id, r"[$#%>] $", "--screen")
        dpty("send", shell.id, f"{STATE[shell.family]} > state 2>&1; printf 'no %s' newline")
        dpty.wait(shell.id, r"no newline(?s:.*)[$#%>] $", "--screen")
        state = (dpty.project / "state").read_text().replace(shell.id, "ID")
        seen.append((sorted(re.sub(r"(?m)^(DPTY_NAME|PROMPT_COMMAND)=.*\n", "", state).splitlines()), shell.screen()))
    assert seen[0] == seen[1]
    assert shell.run("echo works") == "works\n"


@pytest.mark.parametrize("name", ["bash", "bash4"])
def test_a_users_hooks_see_what_they_would_without(dpty, name):
    start_up = """
        note() { began=${began:-$BASH_COMMAND}; }; trap 'note "$_"' DEBUG
        PROMPT_COMMAND='echo "hook $? $_ ${PIPESTATUS[*]} after $began"; began='
        PS0='zero\\n'
    """
    shell = Shell(dpty, name, start_up)
    shell.type("(exit 3) | (exit 4)")
    shell.type("false word")
    assert "hook 1 word 1 after false word\n" in shell.screen()
    assert name == "bash4" or " 3 4 after " in shell.screen()
    assert shell.run("echo $? $_") == "1 word\n"


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_command_sees_what_the_last_one_left(dpty, name):
    show = "echo $status $pipestatus" if name.startswith("fish") else "echo $? $PIPESTATUS $pipestatus $_"
    seen = []
    for is_on, is_run in (("false", False), ("true", False), ("true", True)):
        dpty.configure(f"shell_integration = {is_on}")
        shell, log = Shell(dpty, name), dpty.project / f"log{len(seen)}"
        dpty.wait(shell.id, r"ready\$", "--screen")
        for count, line in enumerate(("false word", "sh -c 'exit 3' | sh -c 'exit 4'"), 1):
            dpty("send", shell.id, line)
            (shell.run if is_run else partial(dpty, "send", shell.id))(f"{show} >> {log.name}")
            until(lambda log=log, count=count: log.exists() and log.read_text().count("\n") == count)
        seen.append(log.read_text())
    assert seen[0] == seen[1] == seen[2]
    assert seen[0].startswith("1 1") and "\n4 3" in seen[0]


# What newer versions of bash-preexec do to PROMPT_COMMAND at every prompt, unless theirs are its first and last lines.
PREEXEC = r"""
__bp_install_prompt_command() {
    local IFS=$'\n' at
    [[ ${PROMPT_COMMAND[*]} != $'__bp_precmd\n'*$'\n__bp_interactive_mode' ]] || return 0
    for at in "${!PROMPT_COMMAND[@]}"; do
        PROMPT_COMMAND[at]=$(sed -E 's/__bp_(precmd|interactive_mode)/:/; s/;:$//; /^:$/d' <<< "${PROMPT_COMMAND[at]}")
    done
    PROMPT_COMMAND=$'__bp_precmd\n'$PROMPT_COMMAND
    if ((BASH_VERSINFO > 4)); then PROMPT_COMMAND+=(__bp_interactive_mode); else PROMPT_COMMAND+=$'\n__bp_interactive_mode'; fi
}
__bp_precmd() {
    local status=$? each
    __bp_install_prompt_command
    for each in "${precmd_functions[@]}"; do (exit $status); $each; done
}
__bp_interactive_mode() { :; }
theirs() { echo "precmd $?"; }
precmd_functions=(theirs) PROMPT_COMMAND='echo plain'
__bp_install_prompt_command
"""


@pytest.mark.parametrize("name", ["bash", "bash4"])
def test_an_add_on_that_keeps_its_hook_first_is_not_fought(dpty, name):
    shell = Shell(dpty, name, PREEXEC)
    for _ in range(4):
        assert shell.run("echo mine; false", status=1) == "mine\n"
        until(lambda: shell.screen().endswith("\nmine\nprecmd 1\nplain\nready$\n"), describe=shell.screen)
    shell.run("PROMPT_COMMAND='echo new'")
    assert shell.run("echo mine") == "mine\n"


def test_zsh_keeps_the_last_argument_and_its_users_jobs(dpty):
    shell = Shell(dpty, "zsh")
    shell.run("sched +1:00 true")
    shell.run("precmd_functions=(); false word", status=1)
    assert shell.run("echo $? $_") == "1 word\n"
    shell.run("sched +0 touch due")
    assert shell.run("sched | grep -c true; ls") == "1\ndue\n"


@pytest.mark.parametrize(
    ("change", "hooks"),
    [
        ("PROMPT_COMMAND='echo new'", "new"),
        ('PROMPT_COMMAND="echo new; $PROMPT_COMMAND"', "new\nold"),
        ("PROMPT_COMMAND+='; echo new'", "old\nnew"),
        ("PROMPT_COMMAND+=('echo new')", "old\nnew"),
        ("PROMPT_COMMAND=${PROMPT_COMMAND/old/new}", "new"),
        ('PROMPT_COMMAND=("echo new" "${PROMPT_COMMAND[@]}")', "new\nold"),
        (". ~/.bashrc", "old"),
    ],
)
def test_bash_hooks_can_be_changed_at_the_prompt(dpty, change, hooks):
    shell = Shell(dpty, "bash", "PROMPT_COMMAND='echo old'")
    shell.run(f"{change}; false", status=1)
    assert shell.run("echo mine") == "mine\n"
    until(lambda: shell.screen().endswith(f"\nmine\n{hooks}\nready$\n"), describe=shell.screen)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("bash", "PROMPT_COMMAND=('touch hooked')"),
        ("bash", "again() { unset PROMPT_COMMAND; . ~/.bashrc; }; again"),
        ("bash4", ". ~/.bashrc"),
        ("zsh", "precmd_functions=() preexec_functions=(); bindkey -d"),
    ],
)
def test_the_integration_outlives_whatever_overwrites_its_hooks(dpty, name, change):
    shell = Shell(dpty, name, "PROMPT_COMMAND='touch hooked'")
    assert shell.run(f"{change}; echo mine; sh -c 'exit 3'", status=3) == "mine\n"
    assert shell.run("echo $?; rm -f hooked") == "3\n"
    until(lambda: name == "zsh" or (dpty.project / "hooked").exists())
    shell.type(change)
    shell.type("echo typed")
    assert shell.run("echo again") == "again\n"
    assert [each["exit_code"] for each in shell.history()] == [3, 0, 0, 0, 0]


@pytest.mark.parametrize("read", ["read -e line", "read -n 2 line", "stty raw; line=$(head -c 2); stty -raw"])
def test_a_command_that_reads_keys_is_not_taken_for_a_prompt(dpty, read):
    shell = Shell(dpty, "bash")
    running = dpty.start("run", shell.id, f"{read}; echo $line > line; (exit 5)")
    dpty.reach(shell.id, activity="working")
    dpty("send", shell.id, "ok", *(["--no-enter"] if "-e" not in read else []))
    assert (running.wait(30), (dpty.project / "line").read_text()) == (5, "ok\n")


@pytest.mark.parametrize(("name", "options"), [("bash", []), ("bash", ["--norc"]), ("zsh", []), ("fish", [])])
def test_nothing_is_typed_at_a_shell_that_exec_has_put_in_the_place_of_ours(dpty, name, options):
    shell = Shell(dpty, name, options=options)
    shell.run("true")
    dpty("send", shell.id, "true && exec bash")
    dpty.reach(shell.id, activity=None)
    assert "exec has replaced" in dpty.error("run", shell.id, "true", status=125)
    dpty("send", shell.id, "echo $((6 * 7))")
    dpty.wait(shell.id, "(?m)^42$")


def test_zsh_hooks_are_no_part_of_the_output(dpty):
    start_up = (
        "precmd() { echo named }; a() { echo hook $? }; precmd_functions=(a); preexec_functions=(a); setopt correct"
    )
    shell = Shell(dpty, "zsh", start_up)
    assert shell.run("echo mine; false", status=1) == "mine\n"
    assert "not found" in shell.run("ehco", status=127)
    assert "hook 1" in shell.screen()
    shell.run(". ~/.zshrc; false", status=1)
    assert shell.run("echo mine") == "mine\n"
    assert len(shell.history()) == 4


@pytest.mark.parametrize(("name", "hooks"), [("fish", "zay"), ("fish", "zaybxcwdveuftgshri"), ("fish4", "zay")])
def test_fish_hooks_are_no_part_of_the_output(dpty, name, hooks):
    hook = "set v {0}; function {0} -V v -e fish_postexec; echo $v $status $pipestatus $argv; end"
    shell = Shell(dpty, name, "\n".join(map(hook.format, hooks)))
    assert shell.run("echo mine; true | false", status=1) == "mine\n"
    shown = "".join(f"{each} 1 0 1 echo mine; true | false\n" for each in hooks)
    until(lambda: shell.screen().endswith(f"\nmine\n{shown}ready$\n"), describe=shell.screen)
    shell.run("function late -e fish_preexec -e fish_postexec; echo late; end")
    assert shell.run("echo mine") == dpty("logs", shell.id, "--command", "-1") == "mine\n"


@pytest.mark.parametrize("name", ["bash", "zsh"])
def test_tracing_shows_only_the_users_commands(dpty, name):
    shell = Shell(dpty, name)
    shell.run("set -x")
    assert re.fullmatch(r"\+.* echo hi\nhi\n", shell.run("echo hi"))
    shell.type("")
    assert shell.screen().count("+") == 1


def test_bash_without_ps0_is_followed_by_a_trap(dpty):
    """The part of the script that is for 3.2, run by a newer bash."""
    shell = Shell(
        dpty,
        "bash4",
        "__dpty_version=302; trap 'count=$((count + 1))' DEBUG; HISTCONTROL=ignorespace\n"
        + "__dpty_once=$__dpty_with_traps",
    )
    assert shell.run("echo 'a\tb!'\n(exit 3)", status=3) == "a\tb!\n"
    for line in ("", " echo secret", "echo one | cat"):
        shell.type(line)
    assert shell.run("count=0; :; :; echo $count") == "3\n"
    assert shell.commands()[:2] == ["echo 'a\tb!'\n(exit 3)", "echo one | cat"]
    (dpty.project / "rc").write_text("PROMPT_COMMAND=:; false")
    shell.run(". ./rc", status=1)
    dpty("send", shell.id, "--no-enter", "echo half")
    assert "nothing was run" in dpty.error("run", shell.id, "true", status=125)


@pytest.mark.parametrize("name", PROGRAMS)
def test_with_starship_zoxide_direnv_and_kittys_integration(dpty, name):
    family = name.rstrip("4")
    dpty.env |= {"PATH": f"{dpty.env['PATH']}:{need(ADD_ONS)}", "KITTY_SHELL_INTEGRATION": "enabled"}
    (dpty.home / ".config").mkdir()
    (dpty.home / ".config/starship.toml").write_text(
        'format = "$status$line_break[star>]() "\n[status]\ndisabled = false\nformat = "status $int"'
    )
    (dpty.project / "inner").mkdir()
    (dpty.project / "inner/.envrc").write_text("export INNER=loaded")
    kitty = {
        "bash": f". {need(KITTY)}/bash/kitty.bash",
        "zsh": f"autoload -Uz -- {KITTY}/zsh/kitty-integration; kitty-integration",
        "fish": f"source {KITTY}/fish/vendor_conf.d/kitty-shell-integration.fish",
    }[family] * (name != "bash4")  # where it and starship are at odds, with or without us
    tools = [f"{tool} {family}" for tool in ("starship init", "zoxide init", "direnv hook")]
    shell = Shell(
        dpty,
        name,
        "\n".join([kitty, *(f"{each} | source" if family == "fish" else f'eval "$({each})"' for each in tools)]),
    )
    shell.run("direnv allow inner; cd inner")
    assert shell.run("echo $INNER; sh -c 'exit 5'", status=5) == "loaded\n"
    dpty.wait(shell.id, "--screen", r"status 5\nstar>")
    shell.run("cd /")
    assert shell.run("z inner; pwd").endswith(f"{dpty.project}/inner\n")
    if family != "fish":
        shell.run(f". ~/.{family}rc")
    assert shell.run("printf 'still %s' works") == "still works"


def test_prompts_are_marked_and_the_marks_survive_an_attach(dpty):
    shell = Shell(dpty, "bash")
    for line in ("seq 600", "echo " + "long " * 30, r"printf '\n\e[44m\e[K\e[m\n\n'", "seq 2000", "echo last"):
        shell.run(line)
    for _ in range(2):
        dpty.wait(shell.id, "--activity", "idle")
        terminal = dpty.terminal("attach", shell.id)
        terminal.see("last")
        screen = Screen(80, 24, 10_000)
        screen.feed(bytes(terminal.received))
        shown = restore.text(screen, scrollback=True).split("\n")
        found = prompt_marks.prompt_rows(screen.terminal, 0, screen.terminal.history_rows + 24)
        assert found == [y for y, line in enumerate(shown) if line.startswith("ready$")] and len(found) >= 5
        terminal.detach()
        dpty("restart", shell.id)


def test_the_shell_that_follows_a_resumed_agent_has_the_integration(dpty):
    dpty.script("claude", "echo agent; read line")
    shell = Shell(dpty, "bash")
    shell.run("true")
    dpty("send", shell.id, "claude")
    dpty.reach(shell.id, kind="claude", activity=None)
    dpty.power_cut()
    assert "was running" not in dpty("resume", "--all")
    dpty.wait(shell.id, r"(?m)^agent")
    assert "running a command" in dpty.error("run", shell.id, "true", status=125)
    dpty("send", shell.id, "-k", "enter")
    dpty.reach(shell.id, activity="idle")
    assert shell.run("echo back") == "back\n"


def test_a_running_shell_needs_none_of_our_files(dpty):
    shell = Shell(dpty, "zsh")
    shell.run("true")
    for path in (dpty.folder(shell.id) / lines.FOLDER).iterdir():
        path.unlink()
    assert shell.run("echo works") == "works\n"


def test_marks_are_found_however_the_output_is_split():
    output = b"a\x1b]6973;n;7;start;1;0;added;x;%0A%25\x1b\\b\x1b]6973;other;8;end;\x1b\\\x1b]6973;n;torn\x1b[m\x1b]6973;n;8;prompt;3;key;/\x1b\\"
    for size in range(1, len(output) + 1):
        scanner = marks.Scanner("n")
        found = [mark for at in range(0, len(output), size) for mark in scanner.feed(output[at : at + size], at)]
        assert [(each.at, each.kind, each.status, each.text) for each in found] == [
            (1, "start", 0, "x;\n%"),
            (output.rindex(b"\x1b]"), "prompt", 3, "/"),
        ]


@pytest.mark.parametrize("shell", lines.SHELLS)
def test_a_wrapped_line_is_recorded_as_it_was_given(shell):
    for text in ("a\nb", " it's\t\\n!", "\\'\n'", "\x01\n\n", "\udce9\n\uf6e9'\\Xe9'", "'\\x0a'"):
        assert lines.unwrapped(shell, lines.typed(shell, text)) == text
    assert lines.typed(shell, line := "cd api && grep -r 'a b' . | head > out") == line
    assert lines.unwrapped(shell, line := f"eval {shlex.quote('a')}; echo 'b'") == line
