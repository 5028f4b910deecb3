"""The script that brings back an agent that was typed into a shell, and then becomes that shell. No I/O.

The agent runs as a job and the shell takes over after it, so nothing is typed into the shell, whose start-up files
might swallow it. If the agent fails, the script exits with its status, and the keeper decides what follows.
"""

from __future__ import annotations

import re
import shlex
import signal

_NAME = "dpty-agent-job"
_CARRIER = "DPTY_AGENT_"
_STOPPED = "|".join(str(128 + each) for each in (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU))
# `set -m`, because macOS's sh ignores `-m` beside `-c`. A stopped job could not be handed to the shell, so it is
# continued; by recursion, because bash leaves a loop when a job stops.
_PRELUDE = (
    f"set -m; trap : INT; after() {{ case $1 in {_STOPPED}) fg >/dev/null; after $?;; 0|130) ;; *) exit $1;; esac; }}"
)


def wrap(
    agent: list[str], agent_env: dict[str, str], shell: list[str], shell_env: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command and its environment. The agent's own variables reach it alone, and never show in a command line."""
    own = {name: value for name, value in agent_env.items() if shell_env.get(name) != value}
    carried = {_CARRIER + name: value for name, value in own.items() if _is_name(name)}
    forget = f"unset {' '.join(carried) or _CARRIER}"
    # `command` keeps a variable that sh holds read-only from being fatal.
    steps = [f"command unset {name}" for name in shell_env if name not in agent_env and _is_name(name)]
    steps += [f'command export "{name.removeprefix(_CARRIER)}=${name}"' for name in carried]
    job = "; ".join([*steps, forget])
    script = f'{_PRELUDE}; ({{ {job}; }} 2>/dev/null; exec "$@"); after $?; {forget}; exec {shlex.join(shell)}'
    return ["/bin/sh", "-c", script, _NAME, *agent], shell_env | carried


def is_script(argv: list[str]) -> bool:
    return argv[3:4] == [_NAME]


def _is_name(name: str) -> bool:
    return name.isascii() and bool(re.fullmatch(r"(?!\d)\w+", name))
