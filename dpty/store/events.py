"""Each session's events, as JSON lines, and the bell that tells followers to read them.

A follower keeps a FIFO in the state directory's `listeners/`; whoever writes an event writes a
byte to each. That needs no polling and no file-watching call, on any system.
"""

from __future__ import annotations

import errno
import json
import os
import stat
import time

from dpty.system.folder import Folder
from dpty.timestamps import timestamp
from dpty.values import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from dpty.store.state import SessionFiles

CURRENT, OLDER, LISTENERS = "events.jsonl", "events.old.jsonl", "listeners"
_FILE_BYTES = 1024 * 1024


class Event(Value):
    time: str
    session: str
    name: str
    event: str
    reason: str
    details: dict[str, Any]
    host: str | None  # None for this machine


def append(files: SessionFiles, event: str, reason: str, **details: object) -> None:
    write(files, line(files.id, event, reason, details))


def line(session_id: str, event: str, reason: str, details: dict[str, object], at: float | None = None) -> bytes:
    fields = {"time": timestamp(at or time.time()), "session": session_id, "event": event, "reason": reason}
    return json.dumps(fields | details).encode() + b"\n"


def write(files: SessionFiles, line: bytes, *, may_rotate: bool = True) -> None:
    """Anyone may append. Only the keeper may rotate or, when there is none, the holder of the session's lock."""
    facts = files.folder.stat(CURRENT)
    if may_rotate and facts and facts.st_size > _FILE_BYTES:
        files.folder.rename(CURRENT, OLDER)
    files.folder.write(CURRENT, line, os.O_APPEND)
    ring(files.home)


def ring(home: str) -> None:
    try:
        listeners = Folder(home).child(LISTENERS)
    except FileNotFoundError:
        return
    for name in listeners.names():
        try:
            with open(listeners.open(name, os.O_WRONLY), "wb", buffering=0) as bell:
                if stat.S_ISFIFO(os.fstat(bell.fileno()).st_mode):
                    bell.write(b".")
        except OSError as error:
            if error.errno == errno.ENXIO and not name.startswith("."):  # its follower is gone
                listeners.remove(name)
