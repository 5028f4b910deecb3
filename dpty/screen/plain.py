"""Terminal output as the lines of text that a terminal showed, in constant memory.

A line is given out once it scrolls off the screen, or just before the screen is cleared or swapped.
`pause` gives out the finished lines early; if the program then rewrites one, it is given out again.
"""

from __future__ import annotations

import re

from dpty.screen.ghostty import ffi
from dpty.screen.model import blank_terminal
from dpty.screen.sequences import RESET_EVERYTHING

_WIPES = re.compile(rb"\x1b(?:\[(?:[23]J|H\x1b\[0?J|\?(?:1049|1047|47)[hl])|c)")
_UNFINISHED = re.compile(rb"\x1b(?:\[(?:[?\d]{0,5}|H(?:\x1b(?:\[0?)?)?))?\Z")
_ERASE_SCROLLBACK = b"\x1b[3J"
_PIECE = 32 * 1024  # bounds the scrollback that builds up between harvests
_MOST_MEMORY = 256 * 1024 * 1024


class PlainText:
    def __init__(self, cols: int, rows: int, *, clusters: bool = True) -> None:
        self._terminal = blank_terminal(cols, rows, clusters=clusters)
        self._terminal.set("SCROLLBACK_MAX_LINES", ffi.NULL)
        self._terminal.set("SCROLLBACK_MAX_BYTES", ffi.new("size_t*", _MOST_MEMORY))
        self._held = b""
        self._given: list[bytes] = []  # lines still on the main screen that were given out early
        self._given_alternate: set[bytes] = set()

    @property
    def is_full_screen(self) -> bool:
        return self._terminal.on_alternate_screen

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        unfinished = _UNFINISHED.search(data, max(0, len(data) - 8))
        end = unfinished.start() if unfinished else len(data)
        self._held = data[end:]
        out, done = [], 0
        for wipe in _WIPES.finditer(data, 0, end) if b"\x1b" in data else ():
            out += [self._write(data, done, wipe.start()), self._wipe(wipe[0])]
            done = wipe.end()
        return b"".join([*out, self._write(data, done, end)])

    def resize(self, cols: int, rows: int) -> None:
        self._terminal.resize(cols, rows, 8, 16)

    def restart(self) -> bytes:
        """A new run of the program begins, on a terminal with every mode cleared."""
        text = self.feed(b"\x18\x1b[?47l") if self._terminal.on_alternate_screen else b""
        self._terminal.write(RESET_EVERYTHING)
        return text + self._wipe(b"\x1b[H\x1b[J")

    def pause(self) -> bytes:
        """No more output for now: the lines above the cursor."""
        terminal = self._terminal
        if terminal.on_alternate_screen:
            return self._screen()
        return self._early(terminal.line_start(terminal.history_rows + terminal.cursor[1]))

    def finish(self) -> bytes:
        """No more output at all. An unfinished last line has no newline."""
        terminal = self._terminal
        text, (x, y) = self._screen(), terminal.cursor
        is_last_row = not terminal.format(terminal.history_rows + y + 1, terminal.history_rows + terminal.rows)
        return text.removesuffix(b"\n") if x and is_last_row and not terminal.on_alternate_screen else text

    def _write(self, data: bytes, start: int, end: int) -> bytes:
        out = []
        while start < end:
            piece = data[start : min(start + _PIECE, end)]
            start += len(piece)
            used = self._terminal.finish_sequence(piece)
            out.append(self._harvest())
            self._terminal.write(piece[used:])
        return b"".join([*out, self._harvest()])

    def _wipe(self, sequence: bytes) -> bytes:
        terminal = self._terminal
        if sequence == _ERASE_SCROLLBACK:
            return b""
        was_alternate, is_swap = terminal.on_alternate_screen, sequence.startswith(b"\x1b[?")
        text = self.pause() if is_swap and not was_alternate else self._screen()
        terminal.write(sequence)
        if not is_swap and not terminal.on_alternate_screen:
            terminal.write(_ERASE_SCROLLBACK)  # libghostty may have scrolled the old screen away
            self._given = [b""] * terminal.cursor[1]
        if was_alternate != terminal.on_alternate_screen:
            self._given_alternate = set()
        return text

    def _lines(self, end: int) -> bytes:
        """Rows up to `end`. Each whole line ends in a newline; the start of a longer one does not."""
        terminal, filled = self._terminal, end
        if end and terminal.row_has(end - 1, "WRAP") and end < terminal.history_rows + terminal.rows:
            start = terminal.line_start(end - 1)
            return self._lines(start) + terminal.format(start, end, unwrap=True)
        while filled and not terminal.format(filled - 1, filled, trim=True):
            filled -= 1
        return terminal.format(0, filled, unwrap=True, trim=True) + b"\n" * (end - filled + bool(filled))

    def _harvest(self) -> bytes:
        terminal = self._terminal
        if not terminal.history_rows or not terminal.between_sequences:
            return b""
        text = self._lines(terminal.history_rows)
        terminal.write(_ERASE_SCROLLBACK)
        if not self._given:
            return text
        *lines, rest = text.split(b"\n", len(self._given))
        fresh = self._unlike_given(lines)
        del self._given[: len(lines)]
        if self._given and self._given[0].startswith(rest):
            self._given[0], rest = self._given[0].removeprefix(rest), b""
        return fresh + rest

    def _unlike_given(self, lines: list[bytes]) -> bytes:
        return b"".join(line + b"\n" for at, line in enumerate(lines) if self._given[at : at + 1] != [line])

    def _early(self, end: int) -> bytes:
        lines = self._lines(end).split(b"\n")[:-1]
        fresh = self._unlike_given(lines)
        self._given[: len(lines)] = lines
        return fresh

    def _screen(self) -> bytes:
        terminal = self._terminal
        end = terminal.history_rows + terminal.rows
        if terminal.on_alternate_screen:
            lines = terminal.format(0, end, trim=True).split(b"\n")
            fresh = b"".join(line + b"\n" for line in lines if line and line not in self._given_alternate)
            self._given_alternate = set(lines)
            return fresh
        above_cursor = terminal.history_rows + terminal.cursor[1]
        while end > above_cursor and not terminal.format(end - 1, end, trim=True):
            end -= 1
        return self._early(end)
