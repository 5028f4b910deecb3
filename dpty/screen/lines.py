"""A terminal's rows as lines of text, which come out the same however the rows are divided between readings.

libghostty's formatter ends a line at each row that is not wrapped or has no text. It carries the empty cells at the end
of a row over to the next one with text, if that is marked as a continuation. Both rules must hold between readings too.
"""

from __future__ import annotations

from dpty.screen import invisible
from dpty.screen.ghostty import Terminal, lib

_ROWS_AT_ONCE = 64


def lines_of(terminal: Terminal, first: int, end: int, head: bytes = b"", gap: int = 0) -> bytes:
    """Each whole line ends in a newline; the start of a longer one does not.

    `head` is such a start, from the rows before these, and `gap` is their `gap_after`.
    """
    if first >= end:
        return head
    filled = text_end(terminal, first, end)
    text = terminal.format(first, filled, unwrap=True)
    if gap and text:
        blanks = len(text) - len(text.lstrip(b"\n"))
        if terminal.row_has(first + blanks, "WRAP_CONTINUATION"):
            text = text[:blanks] + b" " * gap + text[blanks:]
    goes_on = not text or (terminal.row_has(filled - 1, "WRAP") and filled < terminal.history_rows + terminal.rows)
    text = head + text + b"\n" * (end - filled + (not goes_on))
    if b" \n" not in text:
        return text
    *lines, rest = text.split(b"\n")
    return b"\n".join([*(line.rstrip(b" ") for line in lines), rest])


def gap_after(terminal: Terminal, first: int, end: int, gap: int) -> int:
    """How many empty cells follow the last text in these rows, or the `gap` before them if they have none."""
    if (row := text_end(terminal, first, end) - 1) < first:
        return gap
    cols = terminal.cols - (terminal.width_at(terminal.cols - 1, row) == lib.GHOSTTY_CELL_WIDE_SPACER_HEAD)
    text = terminal.format(row, row + 1)
    x = min(cols, len(text) + text.count(b" "))  # only a space can have more cells than bytes
    empty = next((at for at, cell in enumerate(terminal.cells_before(x, row)) if invisible.has_text(cell)), x)
    return int(cols - x + empty)


def text_end(terminal: Terminal, first: int, end: int, *, trim: bool = False) -> int:
    """The row after the last of these that has text, or `first`. With `trim`, spaces are not text."""
    start = end - 1
    while end > first:
        if text := terminal.format(start, end, trim=trim).rstrip(b"\n"):
            return start + text.count(b"\n") + 1
        start, end = max(first, start - _ROWS_AT_ONCE), start
    return end
