"""Whether a session needs its user: saying so in its events, and noting that they have looked."""

from __future__ import annotations

import time

from dpty.errors import StorageError
from dpty.store import events, state
from dpty.store.record import Status
from dpty.timestamps import timestamp

KINDS = ("request", "done", "interrupted", "failed")


def needy(home: str) -> dict[str, Status]:
    """By id. Most sessions are plainly calm, and parsing their statuses would be most of the work."""
    found = state.statuses(home, _may_be_needy)
    return {session_id: status for session_id, status in found.items() if status.attention}


def _may_be_needy(files: state.SessionFiles) -> bool:
    text = files.folder.read(state.STATUS)
    is_calm = b'"unseen": null' in text and b'"requests": []' in text and b'"waiting"' not in text
    return not is_calm or files.has_unfinished_turn()


def count(home: str) -> dict[str, int]:
    found = [status.attention for status in needy(home).values()]
    return {kind: found.count(kind) for kind in KINDS}


def mark_seen(files: state.SessionFiles) -> None:
    """Clears all but `request`. It takes no lock and asks no keeper, so it wakes none."""
    try:
        before, now = files.status(), time.time()
        files.folder.write(state.SEEN, timestamp(now).encode(), 0)
        if (after := files.status()).attention != before.attention:
            events.write(files, event_line(files, "attention", "seen", after, now), may_rotate=False)
    except (OSError, StorageError):
        pass  # a full disk is no reason to withhold what the user came to see


def details(files: state.SessionFiles, status: Status) -> dict[str, object]:
    attention = files.as_seen(status).attention
    return {"activity": status.activity, "activity_since": status.activity_since, "attention": attention}


def event_line(files: state.SessionFiles, event: str, reason: str, status: Status, at: float) -> bytes:
    return events.line(files.id, event, reason, details(files, status), at)
