"""When to save the screen. A checkpoint spares a later keeper most of the journal's replay, keeps what the
journal has trimmed, and while the screen stays the same is the quickest thing to paint on attach."""

from __future__ import annotations

import time

from dpty.limits import MIB
from dpty.store import screen as saved_screen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.screen.model import Screen
    from dpty.store.journal import Writer
    from dpty.system.folder import Folder

_WORTH_SAVING_BYTES = MIB  # less is quicker to replay than to save
_WORTH_SAVING_RESIZES = 10  # each reflows the whole scrollback when it is replayed
_SLOW_TO_PAINT_ROWS, _IDLE_INTERVAL = 2000, 30.0


class Checkpoints:
    """Every `screen` given must have been fed all of the journal. The checkpoint and the journal share one cap."""

    def __init__(self, folder: Folder, journal: Writer, max_bytes: int, last: saved_screen.Checkpoint) -> None:
        self._folder, self._journal, self._max_bytes = folder, journal, max_bytes
        self._at, self._resizes = last.at, 0
        self._exact_for: object = None
        self._next_in_flood = self._next_when_idle = 0.0
        if stored := folder.stat(saved_screen.FILE):
            journal.share_cap(min(stored.st_size, max_bytes // 2))

    def vouch_for_saved(self) -> None:
        """The last keeper saved the screen exactly as it is now."""
        self._exact_for = self._moment()

    def current(self) -> bytes:
        """The restore sequence, or nothing if the screen has changed since."""
        return saved_screen.sequence(self._folder) if self._exact_for == self._moment() else b""

    @property
    def is_due(self) -> bool:
        """For one during output."""
        is_far = self._journal.end - self._at > max(self._max_bytes // 4, _WORTH_SAVING_BYTES)
        return self.is_overdue or (is_far and time.monotonic() > self._next_in_flood)

    @property
    def is_overdue(self) -> bool:
        """The journal will soon trim output that is in no checkpoint, and a later keeper would miss what that set."""
        return 0 < self._journal.safe_reach < self._journal.end - self._at

    def during_output(self, screen: Screen) -> None:
        if self.is_due and screen.terminal.between_sequences:
            began = time.monotonic()
            self.save(screen)
            self._next_in_flood = began + 50 * (time.monotonic() - began)  # 2% of a flood's time, unless overdue

    def after_resize(self, screen: Screen) -> None:
        self._resizes += 1
        if self._resizes >= _WORTH_SAVING_RESIZES:
            self.save(screen)

    def for_next_keeper(self, screen: Screen) -> bytes:
        """Saves it. Returns all of it if the cap has left no room on disk for that."""
        if self._exact_for != self._moment() or screen.places.has_news:
            self.save(screen)
        return b"" if self._exact_for == self._moment() else b"".join(saved_screen.pieces(screen, self._journal, None))

    def when_idle(self, screen: Screen, *, attached: bool) -> bool:
        """Whether it saved."""
        is_slow = not attached and screen.terminal.history_rows > _SLOW_TO_PAINT_ROWS
        helps_attach = is_slow and self._exact_for != self._moment() and time.monotonic() > self._next_when_idle
        if not (helps_attach or self._journal.end - self._at > _WORTH_SAVING_BYTES):
            return False
        self.save(screen)
        self._next_when_idle = time.monotonic() + _IDLE_INTERVAL
        return True

    def save(self, screen: Screen) -> None:
        self._at, self._exact_for, self._resizes = self._journal.end, None, 0
        lines = whole = screen.scrollback_lines
        try:
            if not self._max_bytes:
                self._folder.remove(saved_screen.FILE)
                return
            room = self._max_bytes // (2 if self._max_bytes > _WORTH_SAVING_BYTES else 5)
            while (size := saved_screen.save(self._folder, screen, self._journal, lines, room)) is None:
                lines = min(lines // 2, room // self._journal.size[0])
            self._journal.share_cap(min(size, room))
        except Exception:  # the journal can stand in for it, and has its own report
            return
        screen.places.has_news = False
        if lines == whole:
            self._exact_for = self._moment()

    def _moment(self) -> object:
        """Differs whenever the screen may."""
        return self._journal.end, self._journal.marks_at_end, self._journal.size
