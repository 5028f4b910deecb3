"""Keeping a session in touch with the user's newest login: its SSH agent and its display."""

from __future__ import annotations

import os
import sys

from dpty.errors import StorageError
from dpty.system.sockets import LONGEST_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.folder import Folder

_AGENT_LINK, _SCRIPT = "ssh-agent", "login.sh"
_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "SSH_CONNECTION", "SSH_CLIENT")


def publish(session: Folder, env: dict[str, str]) -> None:
    """Point the session at this login. Failing to is no reason to keep the user out of it."""
    quoted = {name: env[name].replace("'", "'\\''") for name in _VARIABLES if name in env}
    script = os.fsencode("".join(f"export {name}='{value}'\n" for name, value in quoted.items()))
    agent = os.path.realpath(env.get("SSH_AUTH_SOCK") or "/")  # it may be this very link
    draft = f".{_AGENT_LINK}.{os.getpid()}"
    try:
        if os.path.exists(agent) and not os.path.isdir(agent):
            os.symlink(agent, draft, dir_fd=session.fd)
            session.rename(draft, _AGENT_LINK)
        if script != session.read(_SCRIPT):
            session.replace(_SCRIPT, script)
    except (OSError, StorageError):
        pass


def stable_agent(session: Folder, env: dict[str, str]) -> dict[str, str]:
    """For the keeper: the variable that makes a program use the link."""
    if not (env.get("SSH_AUTH_SOCK") or env.get("SSH_CONNECTION") or session.stat(_AGENT_LINK)):
        return {}  # start-up files often start an agent when the variable is unset
    link = os.path.join(session.path, _AGENT_LINK)
    if len(os.fsencode(link)) <= LONGEST_PATH:
        return {"SSH_AUTH_SOCK": link}
    return {"SSH_AUTH_SOCK": f"/proc/{os.getpid()}/fd/{session.fd}/{_AGENT_LINK}"} if sys.platform == "linux" else {}
