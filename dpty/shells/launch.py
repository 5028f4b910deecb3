"""Starting a shell so that it reads our script as well as its own files, none of which is edited.

The script is copied to the session's folder, so a running shell needs nothing from the installation.
"""

from __future__ import annotations

import os
import re
import shlex
import sys
import time

from dpty.shells import lines, marks
from dpty.system.commands import is_interactive
from dpty.values import Frozen, replace

_RECALL = "recall"
_GLOBAL_ZSHENV = ("/etc/zshenv", "/etc/zsh/zshenv")
_RC_OPTIONS = ("--rcfile", "--init-file")
# `--posix` is the one way to have a login shell read a file of ours, and this undoes it.
_LEAVE_POSIX = "builtin set +o posix; builtin shopt -u inherit_errexit shift_verbose 2>/dev/null\n"
_READ_PROFILE = """\
[[ ! -r /etc/profile ]] || builtin . /etc/profile
for __dpty_file in ~/.bash_profile ~/.bash_login ~/.profile ''; do [[ ! -e $__dpty_file ]] || break; done
[[ -z $__dpty_file ]] || builtin . "$__dpty_file"
"""
_AT_FIRST_PROMPT = 'builtin printf -v PROMPT_COMMAND \'%s\\n%s\' "${PROMPT_COMMAND-}" "$__dpty_once" 2>/dev/null\n'
# What a shell that ran `exec` has left for the one in its place: its count, and the variable that it borrowed.
_CARRY_ON = """\
[[ -z ${__dpty_carried-} ]] || { builtin eval "$__dpty_carried"; __dpty_is_again=1; }
builtin unset __dpty_carried __dpty_again
"""
_BASH_AGAIN = f"""\
{_CARRY_ON}if builtin shopt -q login_shell; then
{_LEAVE_POSIX}[[ ${{HISTFILE-}} != ~/.sh_history ]] || HISTFILE=~/.bash_history
[[ ${{MAILCHECK-}} != 600 ]] || MAILCHECK=60
{_READ_PROFILE}elif [[ -e ~/.bashrc ]]; then
builtin . ~/.bashrc
fi
{_AT_FIRST_PROMPT}"""


def _read_script(shell: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), f"integration.{shell}")) as file:
        return file.read()


_SCRIPTS = {shell: _read_script(shell) for shell in lines.SHELLS}  # now, while the installation is sure to be there


class Start(Frozen):
    argv: list[str]
    env: dict[str, str]  # to add
    files: dict[str, bytes]  # to put in the folder first


def shell_of(command: list[str]) -> str | None:
    """Which of ours it is, if it will show a prompt."""
    name = os.path.basename(command[0])
    return name if name in lines.SHELLS and is_interactive(command) else None


def start(command: list[str], env: dict[str, str], folder: str, nonce: str, earlier: list[str]) -> Start | None:
    """None if it must run as it is. `earlier` are the commands to put under the Up arrow, oldest first."""
    if not (shell := shell_of(command)):
        return None
    mark, first = f"{marks.OSC};{nonce}", time.time_ns() // 1_000_000  # above every count of an earlier shell
    if shell == "fish":
        script = f"set -g __dpty_mark '{mark}'; set -g __dpty_count {first}\n"
        script += f"set -g __dpty_folder {lines.quote(shell, folder)}\n"
    else:
        script = f"__dpty_mark='{mark}' __dpty_count={first} __dpty_folder={shlex.quote(folder)}\n"
    found = {"bash": _bash, "zsh": _zsh, "fish": _fish}[shell](command, env, folder, script + _SCRIPTS[shell])
    return found and replace(found, files=found.files | {_RECALL: lines.history_file(shell, earlier)})


def _has_flag(options: list[str], letter: str, *names: str) -> bool:
    return any(word in names or re.fullmatch(f"-[a-zA-Z]*{letter}[a-zA-Z]*", word) for word in options)


def _put_back(name: str, env: dict[str, str]) -> str:
    return f"builtin export {name}={shlex.quote(env[name])}\n" if name in env else f"builtin unset {name}\n"


def _bash(command: list[str], env: dict[str, str], folder: str, script: str) -> Start | None:
    program, *options = command
    if _has_flag(options, "[rp]", "--restricted", "privileged"):
        return None
    path, is_login = f"{folder}/bashrc", _has_flag(options, "l", "--login")
    is_posix = bool({"--posix", "posix"} & {*options}) or "POSIXLY_CORRECT" in env
    ignores_env = is_login and sys.platform == "darwin" and program in ("bash", "/bin/bash")  # Apple's build
    added: dict[str, str] = {}
    again = os.fsencode(script + _BASH_AGAIN)
    if is_posix or ignores_env or ("--noprofile" if is_login else "--norc") in options:
        # The first prompt reads it. Start-up files could overwrite that, but mostly there are none.
        first = f'[ -r {shlex.quote(path)} ] && . {shlex.quote(path)} && eval "$__dpty_once"'
        added = {"PROMPT_COMMAND": "\n".join(filter(None, [first, env.get("PROMPT_COMMAND")]))}
        script += f'__dpty_file={shlex.quote(first)} PROMPT_COMMAND=${{PROMPT_COMMAND//"$__dpty_file"/:}}\n'
        script += "" if "PROMPT_COMMAND" in env else "builtin export -n PROMPT_COMMAND\n"
    elif is_login:
        defaults = {"HISTFILE": "~/.bash_history", "MAILCHECK": "60"}
        usual = "".join(f"{name}={value}\n" for name, value in defaults.items() if name not in env)
        script = _LEAVE_POSIX + _put_back("ENV", env) + usual + script + _READ_PROFILE + _AT_FIRST_PROMPT
        options, added = ["--posix", *options], {"ENV": re.sub(r'([$`\\"])', r"\\\1", path)}  # which bash expands
    else:
        theirs = "~/.bashrc"
        while at := next((at for at, word in enumerate(options[:-1], 1) if word in _RC_OPTIONS), 0):
            home, rest = ("~/", options[at][2:]) if options[at].startswith("~/") else ("", options[at])
            theirs = home + shlex.quote(rest if "/" in options[at] else f"./{rest}")
            del options[at - 1 : at + 1]
        script += f"[[ ! -e {theirs} ]] || builtin . {theirs}\n{_AT_FIRST_PROMPT}"
        options = ["--rcfile", path, *options]
    return Start(argv=[program, *options], env=added, files={"bashrc": os.fsencode(script), "again": again})


def _zsh(command: list[str], env: dict[str, str], folder: str, script: str) -> Start | None:
    program, *options = command
    if _has_flag(options, "r", "--restricted", "--emulate") or any(map(_mentions_zdotdir, _GLOBAL_ZSHENV)):
        return None
    script = _put_back("ZDOTDIR", env) + script + _CARRY_ON
    if _has_flag(options, "f", "--no-rcs", "--no_rcs", "--norcs"):  # which would keep ours from being read too
        options = [re.sub(r"^--no.?rcs$|(?<=^-)f$", "", word) for word in options]
        options = [word.replace("f", "") if _has_flag([word], "f") else word for word in options if word.strip("-")]
        script += "((__dpty_is_again)) || builtin unsetopt rcs\n"
    script += '[[ ! -o rcs || ! -r ${ZDOTDIR-~}/.zshenv ]] || builtin source "${ZDOTDIR-$HOME}/.zshenv"\n'
    return Start(argv=[program, *options], env={"ZDOTDIR": folder}, files={".zshenv": os.fsencode(script)})


def _mentions_zdotdir(path: str) -> bool:
    """That file is read before ours, and would take our directory for the user's."""
    try:
        with open(path, "rb") as file:
            return bool(re.search(rb"(?m)^[^#\n]*ZDOTDIR", file.read()))
    except OSError:
        return False


def _fish(command: list[str], _env: dict[str, str], folder: str, script: str) -> Start:
    source = f"source {lines.quote('fish', f'{folder}/init.fish')}"
    return Start(argv=[*command, "--init-command", source], env={}, files={"init.fish": os.fsencode(script)})
