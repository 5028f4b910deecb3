"""Facts about a command before it runs: the file that it would execute, and whether it is an interactive shell."""

from __future__ import annotations

import os
import re
import shlex
from itertools import pairwise

from dpty.errors import LaunchFailed

_ANOTHER = "give dpty new or dpty resume another with -C"
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "fish", "ksh", "mksh", "csh", "tcsh", "nu", "elvish", "xonsh"}
_TAKES_VALUE = ("--rcfile", "--init-file", "-o", "+o", "-O", "+O", "-C", "--init-command")


def check_directory(cwd: str) -> str:
    if not os.path.isdir(cwd):
        raise LaunchFailed(f"directory {cwd} does not exist; create it, or {_ANOTHER}")
    if not os.access(cwd, os.X_OK):
        raise LaunchFailed(f"directory {cwd} cannot be entered; mend its permissions, or {_ANOTHER}")
    return cwd


def locate(argv: list[str], cwd: str, env: dict[str, str]) -> str:
    """The file that `argv` would execute, given the session's directory and PATH rather than ours."""
    check_directory(cwd)
    name = argv[0]
    paths = [os.path.join(cwd, folder, name) for folder in ([""] if "/" in name else os.get_exec_path(env))]
    files = [path for path in paths if os.path.isfile(path)]
    for path in files:
        if os.access(path, os.X_OK):
            return path
    if files:
        raise LaunchFailed(f"cannot execute {files[0]}: permission denied; try chmod +x")
    raise LaunchFailed(f"command not found: {name!r}; {_mend(name)}")


def _mend(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*=[^\s;&|]*", name):
        return f"set a variable with -e {shlex.quote(name)}, before the command"
    if re.search(r"[\s;&|<>$*]", name):
        return f"give each argument as a word of its own, or run it as sh -c {shlex.quote(name)}"
    return "install it, or check its name and PATH"


def lasting(path: str, env: dict[str, str]) -> str:
    """The directory itself, if this path to it may go through a link that a reboot or a logout removes.

    Version managers such as fnm give each shell such a link.
    """
    fleeting = (env.get("XDG_RUNTIME_DIR"), env.get("TMPDIR"), "/run/user", "/tmp")
    is_fleeting = any(path.startswith(os.path.join(each, "")) for each in fleeting if each) or "_multishells/" in path
    return os.path.realpath(path) if is_fleeting and os.path.isabs(path) else path


def with_lasting_path(env: dict[str, str]) -> dict[str, str]:
    """The link stays first on PATH, so that switching versions works for as long as it is there."""
    folders = env.get("PATH", "").split(os.pathsep)
    both: list[str] = []
    for folder in folders:
        real = lasting(folder, env)
        both += [folder] if real in folders or real == os.path.normpath(folder) else [folder, real]
    return env | {"PATH": os.pathsep.join(both)} if both != folders else env


def lasting_words(words: list[str], env: dict[str, str]) -> list[str]:
    """For the words that name a program. The file keeps its name, which a shim goes by."""
    parts = [(word, *os.path.split(word)) for word in words]
    return [os.path.join(lasting(folder, env), name) if os.path.isabs(word) else word for word, folder, name in parts]


def is_interactive(command: list[str]) -> bool:
    """A shell with neither a script nor `-c`."""
    if not command or os.path.basename(command[0]).lstrip("-") not in _SHELLS:
        return False
    words = [word for before, word in pairwise(command) if before not in _TAKES_VALUE]
    return all(word.startswith(("-", "+")) and not re.match(r"-[a-zA-Z]*c|--command", word) for word in words)
