"""Stopping sessions from making sessions without end, as an unguarded `dpty new` in a shell's start-up file would."""

from __future__ import annotations

import os

from dpty import messages
from dpty.api.connection import connect
from dpty.errors import Conflict, DptyError
from dpty.store.program import OWNER
from dpty.store.record import Record
from dpty.store.state import SessionFiles

_CHAIN = "DPTY_CHAIN"  # how many sessions in a row were each made by one that nobody had typed at
_LONGEST_CHAIN = 4


def check(record: Record, env: dict[str, str]) -> dict[str, str]:
    """The environment for a new session, unless it must be refused."""
    env = dict(env)
    inherited = env.pop(_CHAIN, "")
    if not (parent := _untouched_parent()):
        return env
    chain = int(inherited) + 1 if inherited.isdecimal() else 1
    is_same_shell = record.kind == parent.kind == "shell" and _program(record) == _program(parent)
    if is_same_shell or chain > _LONGEST_CHAIN:
        raise Conflict(
            "a start-up file seems to be making sessions without end, so this one was not made; "
            'run dpty there only if [ -z "$DPTY_SESSION" ]'
        )
    return env | {_CHAIN: str(chain)}


def _untouched_parent() -> Record | None:
    """The session that this process is in, if nobody has typed there yet."""
    try:
        files = SessionFiles(os.environ["DPTY_HOME"], os.environ[OWNER])
        if not (connection := connect(files)):
            return None
        with connection:
            return None if connection.ask(messages.Status()).status.get("has_had_input", True) else files.record()
    except (KeyError, DptyError, OSError):
        return None


def _program(record: Record) -> str:
    return os.path.basename(record.command[0])
