"""Deleting a session's folder, so that nobody ever sees half of it."""

from __future__ import annotations

import fcntl
import time

from dpty.store import events, state
from dpty.store.state import SessionFiles

_TRIES, _PAUSE_SECONDS = 25, 0.02


def delete(files: SessionFiles) -> None:
    """Call with the session's lock held."""
    keepers = state.keepers(files.home)
    with keepers.lock():
        keepers.rename(files.id, f".{files.id}")
        keepers.remove(f".{files.id}")
    events.ring(files.home)


def delete_unless_wanted(files: SessionFiles) -> None:
    """For the session's own keeper. A command that keeps the lock is waiting for the keeper, to resume or forget it."""
    with files.folder.child(".") as holder:
        for _ in range(_TRIES):
            try:
                fcntl.flock(holder.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(_PAUSE_SECONDS)
            else:
                delete(files)
                return
