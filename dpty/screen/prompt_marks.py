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
    """Those that also begin a line. A reference is slow to make and quick to move, so one serves a whole page."""
    found: list[int] = []
    row, kind, y = ffi.new("GhosttyRow*"), ffi.new("int*"), end - 1
    read_row, read_kind, key = lib.ghostty_grid_ref_row, lib.ghostty_row_get, lib.GHOSTTY_ROW_DATA_SEMANTIC_PROMPT
    kinds: dict[int, bool] = {}
    while y >= first:
        ref = terminal.ref(0, y)
        for ref.y in range(ref.y, max(-1, ref.y - (y - first) - 1), -1):  # noqa: B020
            read_row(ref, row)
            if (flags := row[0] >> 32) not in kinds:  # the lower half only says where its cells are
                check(read_kind(row[0], key, kind))
                kinds[flags] = kind[0] == lib.GHOSTTY_ROW_SEMANTIC_PROMPT
            if kinds[flags] and terminal.line_start(y) == y:
                found.append(y)
            y -= 1
    return found[::-1]


def history(terminal: Terminal, painter: Painter, first: int, end: int, *, links: bool) -> Iterator[bytes]:
    """As `Painter.history`, with the marks."""
    pieces: list[bytes] = []
    prompts = prompt_rows(terminal, first, end)
    for start, stop in zip([first, *prompts], [*prompts, end], strict=True):
        is_prompt = bool(pieces)
        pieces.append(b"")
        for piece in painter.history(start, stop, links=links):
            pieces.append(marked(piece) if is_prompt else piece)
            is_prompt = False
            if stop - start > 100 or len(pieces) > 100:
                yield b"".join(pieces)
                pieces = [b""]
    yield b"".join(pieces)


def marked(painted: bytes) -> bytes:
    """Rows of which the first is a prompt. That one line stands for all of the prompt and its command."""
    first, newline, rest = painted.partition(b"\r\n")
    return _PROMPT + first + _OUTPUT + newline + rest
