"""Writing to libghostty so that text takes as many cells as it does in the user's terminal.

libghostty joins every kind of cluster or none, by one mode, while most terminals join only some. So the mode is set as
the terminal treats scripts, and is flipped for the last byte of each emoji part that the terminal treats the other way.
"""

from __future__ import annotations

import re

from dpty.screen.stand_ins import StandIns, whole_characters
from dpty.screen.traits import CLUSTERING, NARROW_VOWELS, SCRIPTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.screen.ghostty import Terminal

# For each kind of emoji, the UTF-8 of a part that may join the one before it.
_PARTS = {
    "flags": rb"\xf0\x9f\x87[\xa6-\xbf]",
    "skin-tones": rb"\xf0\x9f\x8f[\xbb-\xbf]",
    "joiners": rb"\xe2\x80\x8d(?:\xf0\x9f[\x80-\xbf]|\xe2[\x86-\xad])[\x80-\xbf]",
    "selectors": rb"\xef\xb8[\x8e\x8f]",
}
_LONGEST_PART = 7


class Widths:
    def __init__(self, terminal: Terminal, joins: tuple[str, ...]) -> None:
        self._terminal = terminal
        self._tail = b""  # a part may begin in one write and end in the next
        self.held = b""  # the start of a character that may need a stand-in
        self.use(joins)

    def use(self, joins: tuple[str, ...]) -> None:
        """For what is written from now on."""
        self.joins, self._is_on = joins, SCRIPTS in joins
        odd = [part for kind, part in _PARTS.items() if (kind in joins) != self._is_on]
        self._odd_parts = re.compile(b"|".join(odd)) if odd else None
        self._stand_ins = StandIns(joins) if NARROW_VOWELS in joins else None
        self._terminal.set_mode(CLUSTERING, self._is_on)

    def write(self, data: bytes) -> None:
        terminal, done = self._terminal, 0
        if self.held:
            data, self.held = self.held + data, b""
        if self._stand_ins:
            used = terminal.finish_sequence(data)
            data, self.held = whole_characters(data[used:])
            data = self._stand_ins.put_in(data, follows_sequence=used > 0)
        if self._odd_parts and not data.isascii():
            for part in self._odd_parts.finditer(self._tail + data):
                if (end := part.end() - len(self._tail)) > 0:
                    terminal.write(data[done : end - 1])
                    terminal.set_mode(CLUSTERING, not self._is_on)
                    terminal.write(data[end - 1 : end])
                    terminal.set_mode(CLUSTERING, self._is_on)
                    done = end
        terminal.write(data[done:])
        self._tail = (self._tail + data[-_LONGEST_PART:])[-_LONGEST_PART:]
