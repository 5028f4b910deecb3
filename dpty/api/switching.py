"""Moving a terminal from one session to another, from inside the first.

Only a process that is at a session's own terminal may. DPTY_SESSION is inherited by agents, scripts and daemons that
nobody is typing at, so it says only where to look.
"""

from __future__ import annotations

import os
from contextlib import suppress

from dpty.api.connection import Gone, connect_to_running
from dpty.errors import Conflict, NotFound, StorageError
from dpty.messages import Switch
from dpty.store import config, state
from dpty.system import terminal
from dpty.system.processes import Process

BACK = "-"
_ATTEMPTS = 5
_ALIVE = ("running", "lost", "hibernating")


def own_session(home: str) -> state.SessionFiles | None:
    """The session whose terminal is this process's standard input, with this process in the foreground."""
    if not terminal.is_in_foreground(0):
        return None
    leader = os.getsid(0)
    for session_id in {os.environ.get("DPTY_SESSION"), Process(leader).environ().get("DPTY_SESSION")}:
        try:
            if session_id and session_id.isalnum():
                files = state.SessionFiles(home, session_id)
                if files.status().pid == leader:
                    return files
        except (OSError, NotFound, StorageError):
            continue
    return None


def require_own_session(home: str) -> state.SessionFiles:
    if here := own_session(home):
        return here
    raise Conflict("this was not typed at a session's own terminal, so there is none to move; use dpty attach")


def before_last(home: str, here: state.SessionFiles | None) -> str:
    """The id of the session that was used before this one, or with None before the last."""
    used = {each: status for each, status in state.statuses(home).items() if status.used_at and not status.pipe}
    latest = sorted(used, key=lambda each: (not used[each].attached, used[each].used_at), reverse=True)
    for each in [each for each in latest if each != here.id] if here else latest[1:]:
        if can_return_to(state.SessionFiles(home, each)):
            return each
    raise NotFound("there is no earlier session to go back to; name one, or see dpty ls")


def can_return_to(files: state.SessionFiles) -> bool:
    """Never a lost one-off command, which attaching would run again."""
    if (found := files.status().state) != "lost":
        return found in _ALIVE
    from dpty.api import recovery

    return not recovery.reason_to_skip(files, config.load())


def refuse_loop(files: state.SessionFiles, inside: str | None, tty: str | None) -> None:
    """A session shown inside itself, even by way of others, would echo its own output for ever."""
    if not inside:
        return
    statuses = state.statuses(files.home)
    owners = {status.tty: each for each, status in statuses.items() if status.tty}
    while inside != files.id and tty in owners:
        inside = owners.pop(tty)
        tty = statuses[inside].attached_tty
    if inside == files.id:
        raise Conflict(
            f"this terminal is already inside session {files.name()}; detach first, or unset DPTY_SESSION if it is not"
        )


def move(here: state.SessionFiles, request: Switch) -> None:
    """Raises Conflict if there is no terminal to move, or it could not be shown that session."""
    if request.to and not request.host:
        files = state.SessionFiles(here.home, request.to)
        status, name = files.status(), files.reference()
        if files.id == here.id:
            raise Conflict(f"this terminal is already inside session {name}; name another")
        if status.pipe:
            raise Conflict(f"{name} runs on pipes, and has no screen to switch to; use dpty attach {name}")
        if status.state not in _ALIVE and not request.is_new:
            raise Conflict(f"{name} is not running ({status.state}); start it again with dpty resume {name}")
        refuse_loop(files, here.id, here.status().tty)
    for _ in range(_ATTEMPTS - 1):
        with suppress(Gone):  # the next keeper knows whether the last one had taken it up
            return _ask(here, request)
    return _ask(here, request)


def _ask(here: state.SessionFiles, request: Switch) -> None:
    with connect_to_running(here) as connection:
        connection.ask(request)
