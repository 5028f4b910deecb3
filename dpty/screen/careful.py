"""A screen model that tries each step in a forked twin first, because what a program prints can crash libghostty.

It costs a fork and twice the work, so it is for output that is under suspicion: after a crash, or never yet shown.
"""

from __future__ import annotations

import re
from functools import partial

from dpty.screen.model import Screen
from dpty.screen.sequences import CANCEL
from dpty.system.twin import steps_survived

_PIECE_BYTES = 4096
_CHARACTERS = re.compile(rb"[\xc0-\xff][\x80-\xbf]{0,3}|.", re.DOTALL)
_CONTINUATION = re.compile(rb"[\x80-\xbf]{0,3}")


class CarefulScreen(Screen):
    is_careful = False
    crashes_avoided = 0

    def feed(self, data: bytes) -> bytes:
        """Leaves out only the character, or the last of the sequence, that would have crashed it."""
        if not (self.is_careful and data):
            return super().feed(data)
        replies, pieces = [], _pieces(data)
        while pieces:
            survived, said = self._feed_while_safe(pieces)
            replies.append(said)
            characters, pieces = _CHARACTERS.findall(b"".join(pieces[survived : survived + 1])), pieces[survived + 1 :]
            while characters:
                survived, said = self._feed_while_safe(characters)
                replies.append(said)
                if survived < len(characters):
                    self.crashes_avoided += 1
                    super().feed(b"" if self.terminal.between_sequences else CANCEL)
                characters = characters[survived + 1 :]
        return b"".join(replies)

    def resize(self, cols: int, rows: int, width_pixels: int = 0, height_pixels: int = 0) -> bytes:
        resize = partial(super().resize, cols, rows, width_pixels, height_pixels)
        if self.is_careful and (cols, rows) != self.size and not steps_survived([resize]):
            self.crashes_avoided += 1
            super().feed(CANCEL + b"\x1bc\x1b[3J")  # no smaller part of the screen can be blamed
        return resize()

    def _feed_while_safe(self, pieces: list[bytes]) -> tuple[int, bytes]:
        feed = super().feed
        survived = steps_survived(partial(feed, piece) for piece in pieces)
        return survived, b"".join(map(feed, pieces[:survived]))


def _pieces(data: bytes) -> list[bytes]:
    pieces, at = [], 0
    while at < len(data):
        whole = _CONTINUATION.match(data, min(at + _PIECE_BYTES, len(data)))
        assert whole
        pieces.append(data[at : (at := whole.end())])
    return pieces
