"""A notice on a terminal that shows a program's output, by someone with no model of its screen. No I/O.

Output that was on its way will be written once the notice has gone, and may scroll these very rows into the scrollback
for good. So the notice overwrites nothing: it pushes the last row to the right, and deleting it pulls the row back.
"""

from __future__ import annotations

import re

from dpty.screen import sequences

_KEPT_BYTES = 4096
_STRING_START = re.compile(rb"\x1b[]P_^X][^\a]*\Z")
_MOVES = re.compile(rb"\x1b\[[\d;]*[A-HdfJ]")
_TO_LAST_ROW = b"\x1b7\x1b[m\x1b(B\x0f\x1b[?2026l\x1b[9999;1H"


class Notice:
    """Is shown all output. `show` and `hide` give what to write."""

    def __init__(self) -> None:
        self.is_in_string = False  # so nothing else can be written without ending that
        self._recent = b""
        self._width: int | None = None

    def follow(self, data: bytes) -> None:
        self._recent = (self._recent + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]
        if (last := data.rfind(b"\x1b")) >= 0:
            self.is_in_string = bool(_STRING_START.match(data, last))
        elif self.is_in_string:
            self.is_in_string = b"\a" not in data

    def show(self, texts: list[str], cols: int) -> bytes:
        """The first of the texts that pushes nothing off the row. The title has the first of all."""
        row = self._recent.rpartition(b"\n")[2]
        used = 0 if _MOVES.search(row) else max(_width(part, cols) for part in row.split(b"\r"))
        text = next((f" {text} " for text in texts if len(text) + 2 < cols - used), "")
        self._width = len(text)
        title = sequences.CANCEL * self.is_in_string + sequences.PUSH_TITLE + b"\x1b]2;%s\x1b\\" % texts[0].encode()
        return title + (_TO_LAST_ROW + b"\x1b[%d@\x1b[7m%s\x1b[m\x1b8" % (len(text), text.encode()) if text else b"")

    def hide(self) -> bytes:
        width, self._width = self._width, None
        if width is None:
            return b""
        return sequences.POP_TITLE + (_TO_LAST_ROW + b"\x1b[%dP\x1b8" % width if width else b"")


def _width(line: bytes, cols: int) -> int:
    """Of its last row. Whatever is not ASCII may be wide."""
    text = sequences.strip(line).decode(errors="replace").expandtabs()
    width = len(text) + sum(character >= "\u1100" for character in text)
    return (width - 1) % cols + 1 if width else 0
