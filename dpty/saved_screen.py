"""A session's screen when no keeper holds it: the last checkpoint, then the journal since.

A checkpoint is a JSON line and a restore sequence, so it does not depend on libghostty's version.
"""

from __future__ import annotations

import json
import os

from dpty import journal, limits
from dpty.errors import InvalidInput, StorageError
from dpty.screen.model import Screen
from dpty.screen.restore import leave, restore
from dpty.screen.sequences import CANCEL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.folder import Folder

VERSION = 1
FILE = "screen"


def save(session: Folder, screen: Screen, written: journal.Writer, lines: int) -> None:
    """The screen must have been given exactly what the journal has."""
    size = [screen.terminal.cols, screen.terminal.rows]
    header = {"version": VERSION, "at": written.end, "marks": written.marks_at_end, "size": size}
    with open(session.open(".screen.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "wb") as draft:
        draft.write(json.dumps(header).encode() + b"\n")
        draft.writelines(restore(screen, lines))
    session.rename(".screen.new", FILE)


def sequence(session: Folder) -> bytes:
    """Empty if it cannot be read."""
    try:
        return session.read(FILE).partition(b"\n")[2]
    except (OSError, StorageError):
        return b""


def load(
    session: Folder, size: tuple[int, int], scrollback_lines: int, *, end: int | None, clusters: bool
) -> tuple[Screen, int]:
    """The screen, and the offset that it has reached. The journal past `end` is left out."""
    line, _, painted = session.read(FILE).partition(b"\n")
    try:
        header = json.loads(line)
        at, marks_seen, size = int(header["at"]), int(header["marks"]), limits.check_size(*header["size"])
    except (ValueError, LookupError, TypeError, InvalidInput):
        at, marks_seen, painted = 0, 0, b""
    screen = Screen(*size, scrollback_lines, clusters=clusters)
    screen.feed(painted)
    if not session.stat(journal.OUTPUT):
        return screen, at
    entries, start = journal.read(session.child(journal.OUTPUT), at, end), at
    next(entries)  # the size at the start, which the checkpoint knows better
    for entry in entries:
        if entry.data:
            screen.feed(entry.data if entry.at == at else CANCEL + entry.data)
            at = entry.at + len(entry.data)
        elif entry.at == start and marks_seen:
            marks_seen -= 1
        else:
            if entry.restart is not None:
                screen.feed(between_runs(screen, entry.restart))
            if entry.size:
                screen.resize(*entry.size)
    screen.signals.clear()
    return screen, at


def between_runs(screen: Screen, why: str) -> bytes:
    """Clears the old run's modes and says why there is a new one."""
    return leave(screen) + f"\x1b[2m[dpty: {limits.visible(why)}]\x1b[m\r\n".encode()
