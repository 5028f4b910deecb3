"""What a new session gets when the user does not say: command, kind, policy, name, umask and environment."""

from __future__ import annotations

import os
import pwd
import re
import sys
from collections.abc import Container, Mapping

from dpty import agents, checks, limits
from dpty.errors import InvalidInput
from dpty.store import visit
from dpty.store.config import Config
from dpty.store.record import Record
from dpty.system import commands
from dpty.system.processes import Process

# They describe the terminal that dpty was started in, which the session will outlive.
_OUTER_TERMINAL = (
    "COLUMNS",
    "LINES",
    "TMUX",
    "TMUX_PANE",
    "STY",
    "ZELLIJ",
    "DPTY_SESSION",
    "DPTY_OWNER",
    "DPTY_CALLER",
)
_FOR_AN_AGENTS_TOOLS = {"NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_EDITOR": "true"}


def command() -> list[str]:
    """The user's shell. Under `ssh HOST dpty …` nothing has read their profile yet, so it is a login shell."""
    shell = _shell()
    return [*shell, "-l"] if _is_remote_command() and commands.is_interactive(shell) else shell


def umask() -> int:
    mask = os.umask(0o077)  # the only way to read it; a strict one cannot expose another thread's files
    os.umask(mask)
    return mask


def _is_remote_command() -> bool:
    if visit.is_remote or "SSH_CONNECTION" not in os.environ:
        return visit.is_remote
    line = Process(os.getsid(0)).ancestry()  # our session's leader, then its parent
    return len(line) > 1 and " ".join(line[1].argv()).startswith("sshd") and not commands.is_interactive(line[0].argv())


def _shell() -> list[str]:
    try:
        return [os.environ.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"]
    except KeyError:
        return ["/bin/sh"]


def kind(command: list[str], executable: str, pipe: bool) -> str:
    if not pipe and (commands.is_interactive(command) or command == _shell()):
        return "shell"
    agent = agents.identify(command) or agents.identify_file(executable, os.environ)
    if agent and (agent.is_conversation(command, pipe) or agent.is_server(command, pipe)):
        return agent.name
    return "process"


def policy(record: Record, config: Config) -> str:
    agent = agents.AGENTS.get(record.kind)
    is_server = agent and agent.is_server(record.command, record.pipe)
    usual = "on-failure" if is_server or _has_conversation(record, config) else "never"
    return str(config.get(record.kind, "restart") or usual)


def is_safe_to_run_again(record: Record, config: Config) -> bool:
    return (
        record.restart != "never"
        or record.kind == "shell"
        or bool(record.typed_kind)
        or _has_conversation(record, config)
    )


def _has_conversation(record: Record, config: Config) -> bool:
    agent = agents.AGENTS.get(record.kind)
    is_agent = agent and agent.is_conversation(record.command, record.pipe)
    return bool(is_agent or record.resume_cmd or config.get(record.kind, "resume_cmd"))


def name(record: Record, taken: Container[str | None]) -> str:
    """`proj` for a shell in ~/proj, `claude-proj` for claude there, then `claude-proj-2`."""
    what = {"shell": "", "process": os.path.basename(record.command[0])}.get(record.kind, record.kind)
    where = "home" if record.cwd == os.path.expanduser("~") else os.path.basename(record.cwd)
    stem = re.sub(r"[\W_]+", "-", f"{what[:20]} {where[:20]}").strip("-") or "shell"
    found, number = stem, 1
    while found in taken:
        number += 1
        found = f"{stem}-{number}"
    return found


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    env = agents.without_markers(os.environ)
    is_under_agent = len(env) < len(os.environ)
    env = {
        name: value
        for name, value in env.items()
        if name not in _OUTER_TERMINAL and not (is_under_agent and _FOR_AN_AGENTS_TOOLS.get(name) == value)
    }
    if env.get("TERM", "") in ("", "dumb", "unknown"):
        env["TERM"] = "xterm-256color"
    if not (env.get("LANG") or env.get("LC_ALL")):
        env["LANG"] = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
    return commands.with_lasting_path(env | check_environment(extra))


def check_environment(env: Mapping[str, str]) -> dict[str, str]:
    for variable, value in env.items():
        checks.check_storable("the environment", variable + value)
        if not variable or "=" in variable or "\0" in variable + value:
            raise InvalidInput(
                f"{variable[: limits.NAME_CHARACTERS]!r} cannot be set in an environment; write NAME=VALUE"
            )
    return dict(env)
