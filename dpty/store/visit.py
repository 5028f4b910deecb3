"""What this process knows when dpty on another machine has started it through ssh, where no profile is read."""

from __future__ import annotations

import os

from dpty.errors import StorageError
from dpty.store import state

_PLACES = ("DPTY_HOME", "XDG_STATE_HOME")

is_remote = False
host: str | None = None  # what that machine calls this one
references: dict[str, str | None] = {}  # each word that names a session, as it is known here; None if it is elsewhere
_login: dict[str, str] | None = None


def begin() -> None:
    """Until the usual state directory is in use, the user's profile may name another."""
    global is_remote
    is_remote, usual = True, state.default_home()
    if os.environ.get("DPTY_HOME") or os.path.isdir(f"{usual}/keepers"):
        return
    os.environ.update({name: value for name, value in login().items() if name in _PLACES})
    if login() and state.default_home() == usual:
        try:
            state.keepers(usual, create=True)  # so that the shell is asked only once
        except (OSError, StorageError):
            pass


def login() -> dict[str, str]:
    """The environment of a login, or nothing if the shell will not tell."""
    global _login
    if _login is None:
        from dpty.system import login_shell

        _login = login_shell.environment()
    return _login


def adopt_login() -> None:
    """Before starting a program, which needs the PATH and keys that the user would have at a prompt."""
    if is_remote:
        kept = {*_PLACES, *(name for name in os.environ if name.startswith("SSH_") or name == "TERM")}
        os.environ.update({name: value for name, value in login().items() if name not in kept})
