"""A session's screen as it is stored, and a model of it that outlives its own failures.

What is stored is the last checkpoint, then the journal since. A checkpoint is a JSON line and a restore sequence, so it
does not depend on libghostty's version. The line says which clusters were joined, since the sequence fills the same
cells only under the same rule.

libghostty can be crashed by what a program prints. The usual cause is grapheme clustering, so after a
failure the screen is rebuilt from the journal without that; failing that, from the journal up to the output
that did it; failing that, blank.
"""

from __future__ import annotations

import json
import os

from dpty import checks
from dpty.errors import InvalidInput, StorageError
from dpty.screen import traits
from dpty.screen.model import Screen
from dpty.screen.restore import leave, restore
from dpty.screen.sequences import CANCEL
from dpty.store import journal
from dpty.store import traits as saved_traits
from dpty.system.crashes import Crashed, CrashGuard
from dpty.values import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from dpty.system.folder import Folder

    T = TypeVar("T")


VERSION = 2
FILE = "screen"
_MOST_CRASHES = 5  # each one strands a screen's memory


def save(session: Folder, screen: Screen, written: journal.Writer, lines: int) -> None:
    """The screen must have been given exactly what the journal has."""
    size = [screen.terminal.cols, screen.terminal.rows]
    header = {"version": VERSION, "at": written.end, "marks": written.marks_at_end, "size": size}
    header["joins"] = screen.traits.joins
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
    session: Folder,
    size: tuple[int, int],
    scrollback_lines: int,
    known: traits.Traits,
    *,
    end: int | None = None,
    clusters: bool = True,
    from_checkpoint: bool = True,
) -> tuple[Screen, int]:
    """The screen, and the offset that it has reached. The journal past `end` is left out."""
    line, _, painted = (session.read(FILE) if from_checkpoint else b"").partition(b"\n")
    try:
        header = json.loads(line)
        at, marks_seen, size = int(header["at"]), int(header["marks"]), checks.check_size(*header["size"])
        joins = tuple(header.get("joins", traits.EVERY_KIND))  # version 1 joined everything
    except (ValueError, LookupError, TypeError, InvalidInput):
        at, marks_seen, painted, joins = 0, 0, b"", known.joins
    screen = Screen(*size, scrollback_lines, replace(known, joins=joins), clusters=clusters)
    screen.feed(painted)
    screen.adopt(known)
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


class GuardedScreen:
    """One thread at a time may use it."""

    def __init__(self, session: Folder, size: tuple[int, int], scrollback_lines: int) -> None:
        self._session, self._lines = session, scrollback_lines
        # Only its plain attributes are safe outside `use`.
        self.screen = Screen(*size, scrollback_lines, saved_traits.load(session))
        self.failure: Exception | None = None  # the latest; from then on the screen may differ from the truth
        self.failures = self._crashes = 0
        self._guard = CrashGuard()

    def __enter__(self) -> GuardedScreen:
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.close()

    @property
    def has_given_up(self) -> bool:
        """If so, it must be shown no more output."""
        return self._crashes >= _MOST_CRASHES

    def load(self) -> int:
        """Take the saved screen. Returns the journal's offset that it has reached."""
        reached = self._try_loading(None)
        return self._rebuild(0) if reached is None else reached

    def redraw(self) -> None:
        """Replay the journal, which must be whole, under the screen's present traits."""

        def replay(old: Screen) -> None:
            self.screen = load(self._session, old.size, self._lines, old.traits, from_checkpoint=False)[0]
            self.screen.signals = old.signals

        self.use(replay, None)

    def use(self, action: Callable[[Screen], T], otherwise: T, *, sound_to: int | None = None) -> T:
        """An action that shows new output gives `sound_to`, the journal's offset before that output."""
        try:
            return self._guard.call(lambda: action(self.screen))
        except Exception as error:
            self._note(error)
        self._rebuild(sound_to)
        return otherwise

    def _rebuild(self, sound_to: int | None) -> int:
        reached = self._try_loading(None) if self.failures == 1 else None
        if reached is None and sound_to is not None and not self.has_given_up:
            reached = self._try_loading(sound_to)
        if reached is None:
            self.screen = Screen(*self.screen.size, self._lines, self.screen.traits, clusters=False)
        return reached or 0

    def _try_loading(self, end: int | None) -> int | None:
        size, clusters = self.screen.size, not self.failures
        try:
            self.screen, reached = self._guard.call(
                lambda: load(self._session, size, self._lines, self.screen.traits, end=end, clusters=clusters)
            )
        except Exception as error:
            self._note(error)
            return None
        return reached

    def _note(self, error: Exception) -> None:
        self.failure = error
        self.failures += 1
        self._crashes += isinstance(error, Crashed)
