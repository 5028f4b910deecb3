"""The journaled output that the screen model has yet to be shown. In a flood, showing it all would slow the program.

    shown to the model | skimmed | unread | the journal's end

There is a lag only while a terminal is attached, since that answers the program's queries. Unread output has not been
looked at. Skimmed output has been scanned, and when there is enough of it, or the model is needed, the model is shown
only the part that still counts (see `screen/skim.py`).

A detached flood is shown in full. Its queries are ours to answer, so it would have to be scanned at once, and that
slows the relay more than the model does, which works without the interpreter's lock.

Both are read back from the journal, which must still hold them. So together they never exceed two thirds of its
capacity, and there is none under a cap so small that one batch could push unseen bytes out.
"""

from __future__ import annotations

from dpty.limits import MIB
from dpty.screen.skim import Skim, first_cut

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.screen.careful import CarefulScreen
    from dpty.store.journal import Writer

_MOST_BYTES, _SMALLEST_CAP = 32 * MIB, 4 * MIB  # of each of the two
_LARGE_BYTES, _FLOOD_BYTES = 32 * 1024, 512 * 1024  # a flood is this much output in large pieces
_PATIENCE = 8  # after a skim that saved little, this many times as much is shown in full


class Lag:
    """For the recorder's thread. The journal's capacity changes only with a checkpoint, when there is no lag."""

    def __init__(self, written: Writer, max_bytes: int) -> None:
        self._journal, self._has_room = written, max_bytes >= _SMALLEST_CAP
        self.unread = 0
        self._skim: Skim | None = None
        self._skim_at = 0
        self._due = _FLOOD_BYTES  # before the next skim

    @property
    def size(self) -> int:
        return self.unread + (self._skim.size if self._skim else 0)

    @property
    def most_unread(self) -> int:
        return min(self._journal.capacity // 2, _MOST_BYTES) if self._has_room else 0

    def start_afresh(self) -> None:
        """With a new model, or once the model has caught up and the output has stopped."""
        self.unread, self._skim, self._due = 0, None, _FLOOD_BYTES

    def show(self, screen: CarefulScreen, batch: bytes, unread: int) -> bytes:
        """Deal with all but `unread` bytes of the journal, which ends with `batch`. Returns the replies to the batch's
        own queries: those in the bytes that were left unread were seen by a terminal."""
        end = self._journal.end
        start, goal = end - len(batch) - self.unread, end - (unread or len(batch))
        self.unread = min(unread, end - start)
        for entry in self._journal.reread(start, goal):
            self._feed(screen, entry.at, entry.data)
        if unread:
            return b""
        self._end_skim(screen)
        return screen.feed(batch)

    def _end_skim(self, screen: CarefulScreen) -> None:
        def reread(start: int, end: int) -> bytes:
            return b"".join(entry.data for entry in self._journal.reread(at + start, at + end))

        skim, self._skim, at = self._skim, None, self._skim_at
        if skim:
            skipped, instead = skim.shortcut(reread)
            screen.feed(instead)
            for entry in self._journal.reread(at + skipped, at + skim.size):
                screen.feed(entry.data)
            self._due = 0 if 2 * skipped > skim.size else _PATIENCE * max(skim.size, _LARGE_BYTES)

    def _feed(self, screen: CarefulScreen, at: int, data: bytes) -> None:
        is_large = len(data) >= _LARGE_BYTES
        if not self._skim and is_large and self._due <= 0 and not screen.is_careful:
            cut = first_cut(data)
            screen.feed(data[:cut])
            at, data = at + cut, data[cut:]
            if screen.terminal.between_sequences and not screen.widths.held:
                self._skim, self._skim_at = Skim(screen), at
        if (skim := self._skim) and at == self._skim_at + skim.size and skim.take(data):
            if skim.size > _MOST_BYTES or self.size > self._journal.capacity * 2 // 3:
                self._end_skim(screen)
            return
        self._end_skim(screen)
        self._due = self._due - len(data) if is_large else max(self._due - len(data), _FLOOD_BYTES)
        screen.feed(data)
