"""A terminal's rows as lines of text, which come out the same wherever a wrapped line is cut."""

from __future__ import annotations

from dpty.screen import invisible
from dpty.screen.ghostty import Terminal, lib


def join(head: bytes, text: bytes) -> bytes:
    """Spaces that turn out to end the line are dropped."""
    return (head.rstrip(b" ") if text.startswith(b"\n") else head) + text


def _gap(terminal: Terminal, row: int) -> bytes:
    """Spaces for the cells that a tab left empty at the end of a wrapped row."""
    end = x = terminal.cols - (terminal.width_at(terminal.cols - 1, row) == lib.GHOSTTY_CELL_WIDE_SPACER_HEAD)
    while x and not invisible.has_text(terminal, x - 1, row):
        x -= 1
    return b" " * int(end - x)


def lines_of(terminal: Terminal, first: int, end: int) -> bytes:
    """Each whole line ends in a newline; the start of a longer one does not."""
    is_cut = end > first and terminal.row_has(end - 1, "WRAP") and end < terminal.history_rows + terminal.rows
    if is_cut and terminal.format(end - 1, end):  # libghostty ends a line at a row with no text, wrapped or not
        start = max(first, terminal.line_start(end - 1))
        return lines_of(terminal, first, start) + terminal.format(start, end, unwrap=True) + _gap(terminal, end - 1)
    filled = end
    while filled > first and not terminal.format(filled - 1, filled, trim=True):
        filled -= 1
    ends = sum(not terminal.row_has(row, "WRAP") or row == end - 1 for row in range(max(first, filled - 1), end))
    return terminal.format(first, filled, unwrap=True, trim=True) + b"\n" * ends
