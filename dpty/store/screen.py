"""A session's screen as it is stored: the last checkpoint, then the journal since.

A checkpoint is a JSON line and a restore sequence, so it does not depend on libghostty's version. The line says which
clusters were joined, since the sequence fills the same cells only under the same rule, and how many rows of it each
recent terminal has been sent.
"""

from __future__ import annotations

import json
import os

from dpty import checks
from dpty.errors import InvalidInput, StorageError
from dpty.screen import traits
from dpty.screen.careful import CarefulScreen
from dpty.screen.model import Screen
from dpty.screen.restore import leave, restore, saved_places, text
from dpty.screen.sequences import CANCEL
from dpty.store import journal
from dpty.store import traits as saved_traits
from dpty.system.folder import Folder
from dpty.values import Frozen, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

VERSION = 2
FILE, _DRAFT = "screen", ".screen.new"


class Checkpoint(Frozen):
    at: int = 0
    marks: int = 0  # of those at that offset, how many it has seen
    size: tuple[int, int] | None = None
    joins: tuple[str, ...] | None = None
    painted: bytes = b""
    places: tuple[tuple[str, int], ...] = ()


def pieces(screen: Screen, written: journal.Writer, lines: int | None) -> Iterator[bytes]:
    """A checkpoint. The screen must have been given exactly what the journal has."""
    size = [screen.terminal.cols, screen.terminal.rows]
    header = {"version": VERSION, "at": written.end, "marks": written.marks_at_end, "size": size}
    yield json.dumps(header | {"joins": screen.traits.joins, "places": saved_places(screen, lines)}).encode() + b"\n"
    yield from restore(screen, lines)


def save(session: Folder, screen: Screen, written: journal.Writer, lines: int, most_bytes: int) -> int | None:
    """Returns its size, or None if it would be too large."""
    with open(session.open(_DRAFT, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "wb") as draft:
        for piece in pieces(screen, written, lines):
            if lines and draft.tell() + len(piece) > most_bytes:
                session.remove(_DRAFT)
                return None
            draft.write(piece)
        size = draft.tell()
    session.rename(_DRAFT, FILE)
    return size


def parse(stored: bytes) -> Checkpoint:
    """A blank one if it cannot be read."""
    line, _, painted = stored.partition(b"\n")
    try:
        header = json.loads(line)
        at, marks, size = int(header["at"]), int(header["marks"]), checks.check_size(*header["size"])
        joins = tuple(header.get("joins", traits.EVERY_KIND))  # version 1 joined everything
        places = tuple((name, int(seen)) for name, seen in dict(header.get("places", {})).items())
    except (ValueError, LookupError, TypeError, InvalidInput):
        return Checkpoint()
    return Checkpoint(at=at, marks=marks, size=size, joins=joins, painted=painted, places=places)


def sequence(session: Folder) -> bytes:
    """Empty if it cannot be read."""
    try:
        return session.read(FILE).partition(b"\n")[2]
    except (OSError, StorageError):
        return b""


def load(
    session: Folder,
    saved: Checkpoint,
    size: tuple[int, int],
    scrollback_lines: int,
    known: traits.Traits,
    *,
    end: int | None = None,
    is_careful: bool = False,
) -> tuple[CarefulScreen, int]:
    """The screen, and the offset that it has reached. The journal past `end` is left out."""
    at, marks_seen = saved.at, saved.marks
    joins = known.joins if saved.joins is None else saved.joins
    screen = CarefulScreen(*saved.size or size, scrollback_lines, replace(known, joins=joins))
    screen.is_careful = is_careful
    screen.places.expect(dict(saved.places))
    screen.feed(saved.painted)
    screen.places.settle()
    screen.adopt(known)
    if not session.stat(journal.OUTPUT) or (end is not None and end < at):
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
                begin_run(screen, entry.restart)
            if entry.size:
                screen.resize(*entry.size)
    screen.signals.clear()
    return screen, at


def begin_run(screen: Screen, why: str) -> bytes:
    """Clears the old run's modes and says why there is a new one. Returns what does the same to a terminal."""
    between = leave(screen) + f"\x1b[2m[dpty: {checks.visible(why)}]\x1b[m\r\n".encode()
    screen.feed(between)
    for mode in traits.PREFERENCES:  # they are the terminal's own again, and not to be imposed on the next one
        screen.settings.modes.pop(mode, None)
    screen.adopt(screen.traits)
    return between


class Reader:
    """The stored screen as text. It is made to live in a child process, since loading one may crash libghostty."""

    def __init__(self, path: str, size: tuple[int, int], scrollback_lines: int, is_careful: bool) -> None:
        session = Folder(path)
        saved, known = parse(session.read(FILE)), saved_traits.load(session)
        self._screen, _ = load(session, saved, size, scrollback_lines, known, is_careful=is_careful)

    def text(self, options: dict[str, bool]) -> str:
        return text(self._screen, **options)
