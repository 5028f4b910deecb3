"""Keys that are dropped while a link is down, without tearing a bracketed paste. No I/O.

A program that missed the start of a paste would run the rest as commands, and one that missed its end would take all
later typing for more of it. So a paste passes or is dropped as a whole, by how things stood when it began.
"""

from __future__ import annotations

from dpty.screen.sequences import PASTE_END, PASTE_START


class Gate:
    def __init__(self) -> None:
        self._passes: bool | None = None  # of the paste that is under way
        self._tail = b""  # where a marker may have begun

    def feed(self, data: bytes, *, is_open: bool, has_room: bool = True) -> bytes:
        """What the program should get. With no room, a paste that is passing is ended there."""
        passed = []
        if self._passes and not has_room:
            passed, self._passes = [PASTE_END], False
        while data:
            marker = PASTE_START if self._passes is None else PASTE_END
            at = (self._tail + data).find(marker)
            cut = len(data) if at < 0 else at + len(marker) - len(self._tail)
            piece, data = data[:cut], data[cut:]
            if is_open if self._passes is None else self._passes:
                passed.append(piece)
            self._tail = (self._tail + piece)[1 - len(marker) :] if at < 0 else b""
            if at >= 0:
                self._passes = is_open if self._passes is None else None
        return b"".join(passed)
