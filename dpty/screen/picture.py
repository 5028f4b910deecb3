"""The screen, clipped, for a terminal whose size is not the program's, and which its output would therefore garble.

The terminal is sent the rows that have scrolled away, the rows in view that have changed, and the modes that decide
what its keys send. It stays on its main screen throughout.
"""

from __future__ import annotations

from dpty.screen import restore
from dpty.screen.paint import Painter
from dpty.screen.sequences import ERASE_PAGE, fresh_page, move

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.screen.ghostty import Terminal
    from dpty.screen.model import Screen

# With wrapping off, a character that the terminal measures differently spoils only its own row.
_BEGIN, _END = b"\x1b[?2026h\x1b[?25l", b"\x1b[?7h\x1b[?2026l"
_SAVE_CURSOR = b"\x1b7"  # over whatever the last program saved
_NO_WRAP, _SHOW_CURSOR, _CURSOR_VISIBLE = b"\x1b[?7l", b"\x1b[?25h", 25


class Picture:
    """Starts on a blank screen with no modes set. `name` is the terminal's, among the screen's places."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._size = (0, 0)
        self._rows: list[bytes] = []  # as the terminal has them
        self._top = 0
        self._modes = (b"", b"")  # what set them, and what will undo them
        self._cursor = b""

    def update(self, screen: Screen, size: tuple[int, int], notice: str = "", lines: int | None = None) -> bytes:
        """`notice` covers the last row. `lines` cuts the scrollback."""
        terminal, (cols, height) = screen.terminal, size
        out = []
        if scrolled := b"".join(restore.scrolled(screen, self._name, lines)):
            out += [ERASE_PAGE, scrolled, fresh_page(height)]
        screen.places.mark(self._name)
        if scrolled or size != self._size:
            out += [ERASE_PAGE, _SAVE_CURSOR]
            self._size, self._rows = size, [b""] * height
        self._top = top = self._first_in_view(terminal, height)
        in_view = [terminal.history_rows + y for y in range(top, min(terminal.rows, top + height))]
        rows = [*Painter(terminal).clipped(in_view, cols), *[b""] * (height - len(in_view))]
        if notice:
            rows[-1] = b"\x1b[7m%s\x1b[m" % notice[:cols].encode()
        changed = [move(0, y) + b"\x1b[2K" + row for y, row in enumerate(rows) if row != self._rows[y]]
        out += [_NO_WRAP, *changed] if changed else []
        self._rows = rows
        if (modes := restore.input_modes(screen)) != self._modes:
            out += [self._modes[1], modes[0]]
            self._modes = modes
        x, y = terminal.cursor
        cursor = move(min(x, cols - 1), y - top) + (
            _SHOW_CURSOR if x < cols and terminal.mode(_CURSOR_VISIBLE) else b""
        )
        is_news, self._cursor = out or cursor != self._cursor, cursor
        return b"".join([_BEGIN, *out, cursor, _END]) if is_news else b""

    def wipe(self) -> bytes:
        """Ready for a restore."""
        return self._modes[1] + _SHOW_CURSOR + ERASE_PAGE

    def leave(self) -> bytes:
        last = max((y for y, row in enumerate(self._rows) if row), default=0)
        return self._modes[1] + _SHOW_CURSOR + move(0, last) + b"\r\n"

    def _first_in_view(self, terminal: Terminal, height: int) -> int:
        """The cursor is always in view. So is the end of the text if it can be, or in a full screen the last view."""
        y = terminal.cursor[1]
        wanted = self._top if terminal.on_alternate_screen else restore.last_filled_row(terminal) + 1 - height
        return max(0, y + 1 - height, min(wanted, y, terminal.rows - height))
