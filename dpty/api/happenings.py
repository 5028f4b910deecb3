"""The events of one session or of all, in order of time."""

from __future__ import annotations

from collections.abc import Iterator

from dpty.errors import NotFound, StorageError
from dpty.store import events, state, visit
from dpty.store.event_readers import Cursor, Listener


def stream(home: str, only: str | None, *, follow: bool) -> Iterator[events.Event]:
    listener = Listener(home) if follow else None
    cursors: dict[str, Cursor] = {}
    try:
        while True:
            cursors = {each: cursors.get(each) or Cursor() for each in ([only] if only else state.session_ids(home))}
            batch = []
            for session_id, cursor in cursors.items():
                try:
                    batch += cursor.read(state.SessionFiles(home, session_id), visit.host)
                except (OSError, NotFound, StorageError):
                    if only and not follow:
                        raise
                    if only:
                        return
            yield from sorted(batch, key=lambda event: event.time)
            if not listener:
                return
            listener.wait()
    finally:
        if listener:
            listener.close()
