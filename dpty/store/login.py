"""Keeping a session in touch with the user's newest login: its SSH agent, its display and its terminal."""

from __future__ import annotations

import os

from dpty.errors import StorageError
from dpty.system.sockets import LONGEST_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from dpty.system.folder import Folder

_AGENT_LINK, _SCRIPT, _PINNED = "ssh-agent", "login.sh", "pinned-variables"
_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "SSH_CONNECTION", "SSH_CLIENT")
_OF_LOGIN = (
    *_VARIABLES,
    *[
        "DBUS_SESSION_BUS_ADDRESS",
        "XDG_RUNTIME_DIR",
        "XDG_SESSION_ID",
        "XDG_SESSION_TYPE",
        "XDG_CURRENT_DESKTOP",
        "XDG_SEAT",
    ],
    *["XDG_VTNR", "SESSION_MANAGER", "SWAYSOCK", "I3SOCK", "HYPRLAND_INSTANCE_SIGNATURE", "KRB5CCNAME", "SSH_TTY"],
)
_OF_TERMINAL = (
    *[
        "TERM",
        "TERMINFO",
        "COLORTERM",
        "COLORFGBG",
        "TERM_PROGRAM",
        "TERM_PROGRAM_VERSION",
        "TERM_SESSION_ID",
        "WINDOWID",
        "VTE_VERSION",
    ],
    *[
        "LC_TERMINAL",
        "LC_TERMINAL_VERSION",
        "ITERM_SESSION_ID",
        "KITTY_WINDOW_ID",
        "KITTY_PID",
        "KITTY_LISTEN_ON",
        "WEZTERM_PANE",
    ],
    *["WEZTERM_UNIX_SOCKET", "VSCODE_IPC_HOOK_CLI", "VSCODE_GIT_IPC_HANDLE"],
)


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


def adopt(session: Folder, saved: dict[str, str], caller: dict[str, str], *, at_terminal: bool) -> dict[str, str]:
    """A saved environment, moved to the caller's login.

    A caller with no terminal, such as the boot unit, may be no login at all, so what it lacks is kept.
    """
    names = {*_OF_LOGIN, *_OF_TERMINAL} if at_terminal else {*_OF_LOGIN} & caller.keys()
    names -= _pinned(session)
    kept = {name: value for name, value in saved.items() if name not in names}
    return kept | {name: value for name, value in caller.items() if name in names}


def pin(session: Folder, chosen: Iterable[str]) -> None:
    """Variables that the user set with `-e` are not the login's to change."""
    if names := {*chosen} & {*_OF_LOGIN, *_OF_TERMINAL}:
        session.replace(_PINNED, " ".join(sorted(names | _pinned(session))).encode())


def _pinned(session: Folder) -> set[str]:
    return {*os.fsdecode(session.read(_PINNED)).split()}


def stable_agent(session: Folder, env: dict[str, str], short_path: Callable[[], str | None]) -> dict[str, str]:
    """For the keeper: the variable that makes a program use the link."""
    if not (env.get("SSH_AUTH_SOCK") or env.get("SSH_CONNECTION") or session.stat(_AGENT_LINK)):
        return {}  # start-up files often start an agent when the variable is unset
    link = os.path.join(session.path, _AGENT_LINK)
    if len(os.fsencode(link)) <= LONGEST_PATH:
        return {"SSH_AUTH_SOCK": link}
    return {"SSH_AUTH_SOCK": f"{folder}/{_AGENT_LINK}"} if (folder := short_path()) else {}
