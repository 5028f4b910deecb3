"""Telling a terminal which of the rows that it is being given are prompts, so that it can jump from one to the next."""

from __future__ import annotations

from dpty.screen.ghostty import check, ffi, lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from dpty.screen.ghostty import Terminal
    from dpty.screen.paint import Painter

_PROMPT, _OUTPUT = b"\x1b]133;A;redraw=0\x1b\\", b"\x1b]133;C\x1b\\"


def prompt_rows(terminal: Terminal, first: int, end: int) -> list[int]:
    """Those that also begin a line."""
    return [y for y, _ in _prompts(terminal, first, end)]


def history(terminal: Terminal, painter: Painter, first: int, end: int, *, links: bool) -> Iterator[bytes]:
    """As `Painter.history`, with the marks."""
    ahead, done = [number for _, number in reversed(_prompts(terminal, first, end))], 0
    for piece in painter.history(first, end, links=links):
        lines = piece.split(b"\r\n")
        while ahead and ahead[-1] < done + len(lines) - 1:
            at = ahead.pop() - done
            lines[at] = marked(lines[at])
        done += len(lines) - 1
        yield b"\r\n".join(lines)


def _prompts(terminal: Terminal, first: int, end: int) -> list[tuple[int, int]]:
    """The row of each, and the number of its line, counted from `first`."""
    found, number, is_continued = [], 0, False
    for y, (is_prompt, wraps) in enumerate(reversed([*_kinds_upward(terminal, first, end)]), first):
        if is_prompt and not is_continued:
            found.append((y, number))
        number, is_continued = number + (not wraps), wraps
    return found


def _kinds_upward(terminal: Terminal, first: int, end: int) -> Iterator[tuple[bool, bool]]:
    """Whether each row is a prompt, and whether it wraps. A reference is slow to make, so one serves a whole page."""
    row, kind, read_row = ffi.new("GhosttyRow*"), ffi.new("int*"), lib.ghostty_grid_ref_row
    known: dict[int, tuple[bool, bool]] = {}
    while end > first:
        ref = terminal.ref(0, end - 1)
        for _ in range(min(ref.y + 1, end - first)):
            read_row(ref, row)
            end, ref.y = end - 1, max(0, ref.y - 1)
            if (flags := row[0] >> 32) not in known:  # the lower half only says where its cells are
                check(lib.ghostty_row_get(row[0], lib.GHOSTTY_ROW_DATA_SEMANTIC_PROMPT, kind))
                known[flags] = kind[0] == lib.GHOSTTY_ROW_SEMANTIC_PROMPT, terminal.row_has(end, "WRAP")
            yield known[flags]


def marked(painted: bytes) -> bytes:
    """Rows of which the first is a prompt. That one line stands for all of the prompt and its command."""
    first, newline, rest = painted.partition(b"\r\n")
    return _PROMPT + first + _OUTPUT + newline + rest
