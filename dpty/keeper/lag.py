"""The journaled output that the screen model has yet to be shown. In a flood, showing it all would slow the program.

    shown to the model | skimmed | unread | the journal's end

Skimmed output has been scanned and holds no query. When there is enough of it, the flood pauses or the model is needed,
the model is shown only the part that still counts (see `screen/skim.py`). Unread output has not even been scanned.
There is some only while a terminal is attached, since that answers the program's queries.

Both are read back from the journal, which must still hold them. So together they never exceed its `safe_reach`.
"""

from __future__ import annotations

from dpty.limits import MIB
from dpty.screen.skim import Scan, Skim, first_cut

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.screen.careful import CarefulScreen
    from dpty.store.journal import Writer

_MOST_BYTES = 32 * MIB  # of each of the two
_LARGE_BYTES, _FLOOD_BYTES = 32 * 1024, 512 * 1024  # a flood is this much output in large pieces
_TRIAL_BYTES = 512 * 1024
_WORTH_ASKING_BYTES = 4 * MIB  # a model that is asked more often than this does better to keep up
_PATIENCE = 8  # after a skim that saved little, this many times as much is shown in full


class Lag:
    """For the recorder's thread. The journal's capacity changes only with a checkpoint, when there is no lag."""

    def __init__(self, written: Writer) -> None:
        self._journal = written
        self.unread = 0
        self._skim: Skim | None = None
        self._skim_at = 0
        self._due = _FLOOD_BYTES  # before the next skim
        self._is_trusted = False  # this flood has shown that it has shortcuts

    @property
    def size(self) -> int:
        """Safe on any thread."""
        return self.unread + (skim.size if (skim := self._skim) else 0)

    @property
    def is_skimming(self) -> bool:
        return self._skim is not None

    @property
    def most_unread(self) -> int:
        return min(self._journal.safe_reach * 3 // 4, _MOST_BYTES)

    def start_afresh(self) -> None:
        """With a new model, or once the model has caught up and the output has stopped."""
        self.unread, self._skim, self._due, self._is_trusted = 0, None, _FLOOD_BYTES, False

    def show(self, screen: CarefulScreen, batch: bytes, unread: int, *, may_skim: bool, scan: Scan | None) -> bytes:
        """Deal with all but `unread` bytes of the journal, which ends with `batch`. Returns the replies to the batch's
        own queries: those in the bytes that were left unread were seen by a terminal."""
        end = self._journal.end
        start, goal = end - len(batch) - self.unread, end - (unread or len(batch))
        self.unread = min(unread, end - start)
        for entry in self._journal.reread(start, goal):
            self._feed(screen, entry.at, entry.data)
        if unread:
            return b""
        if may_skim:
            return self._feed(screen, end - len(batch), batch, scan) if batch else b""
        self._end_skim(screen, least=_WORTH_ASKING_BYTES)
        return screen.feed(batch)

    def _reread(self, start: int, end: int) -> bytes:
        return b"".join(entry.data for entry in self._journal.reread(self._skim_at + start, self._skim_at + end))

    def _end_skim(self, screen: CarefulScreen, *, least: int = 0) -> None:
        skim, self._skim, at = self._skim, None, self._skim_at
        if skim:
            skipped, instead = skim.shortcut()
            screen.feed(instead)
            for entry in self._journal.reread(at + skipped, at + skim.size):
                screen.feed(entry.data)
            self._is_trusted = 2 * skipped > skim.size >= least
            self._due = 0 if self._is_trusted else _PATIENCE * max(skim.size, _LARGE_BYTES)

    def _feed(self, screen: CarefulScreen, at: int, data: bytes, scan: Scan | None = None) -> bytes:
        is_large, replies = len(data) >= _LARGE_BYTES, b""
        if not self._skim and is_large and self._due <= 0 and self._journal.safe_reach and not screen.is_careful:
            cut = first_cut(data)
            replies, at, data = screen.feed(data[:cut]), at + cut, data[cut:]
            if screen.terminal.between_sequences and not screen.widths.held:
                self._skim, self._skim_at = Skim(screen, self._reread), at
        if (skim := self._skim) and at == self._skim_at + skim.size and skim.take(data, scan):
            if self._is_long_enough(skim):
                self._end_skim(screen)
            return replies
        self._end_skim(screen)
        self._due = self._due - len(data) if is_large else max(self._due - len(data), _FLOOD_BYTES)
        return replies + screen.feed(data)

    def _is_long_enough(self, skim: Skim) -> bool:
        """One with no shortcut must end early, since a query after it waits until the model has been shown it all."""
        if skim.size > _MOST_BYTES or self.size > self._journal.safe_reach:
            return True
        if skim.size < _TRIAL_BYTES:
            return False
        self._is_trusted = self._is_trusted or skim.is_promising()
        return not self._is_trusted
