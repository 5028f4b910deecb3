"""Which of a terminal's lines have been given out as text, so that each is given once. See `plain` for when."""

from __future__ import annotations

from dpty.screen.ghostty import Terminal
from dpty.screen.lines import gap_after, lines_of, text_end
from dpty.values import Value

ERASE_SCROLLBACK = b"\x1b[3J"
_LONGEST_HEAD = 64 * 1024


class Notes(Value):
    """All that must be known beside the terminal. Text is as the terminal has it, with stand-ins."""

    given: list[bytes]  # lines still on the main screen that were given out early
    given_alternate: list[bytes]
    held: bytes = b""  # the start of a sequence or character
    head: bytes = b""  # the start of the top line, which has left the screen
    gap: int = 0  # empty cells after the last text that has left it
    open_line: bytes = b""  # given by `finish`, with no newline
    top: int = 0  # of the scrolling region; the rows above are a header
    bottom: int = 0  # the row after the region, or 0 with no region
    footer: int = 0  # the same, but it lasts until the whole screen is in use again
    has_given_header: bool = False
    climbed: int = 0  # rows that the cursor last went up, to draw them again
    descended: int = 0  # newlines since


class Tally:
    """Each method returns the lines that it gives."""

    def __init__(self, terminal: Terminal, notes: Notes) -> None:
        self.terminal, self.notes = terminal, notes

    def harvest(self) -> bytes:
        """What has scrolled off the top."""
        terminal = self.terminal
        if not (rows := terminal.history_rows) or not terminal.between_sequences:
            return b""
        text = self._leave(terminal, 0, rows, 0)
        terminal.write(ERASE_SCROLLBACK)
        return text

    def leave_region(self, twin: Terminal) -> bytes:
        """What has scrolled out from under the header, which is as many rows as `twin` has in its scrollback."""
        top = self.notes.top
        return self._leave(twin, top, top + twin.history_rows, self._header_lines())

    def header(self) -> bytes:
        self.notes.has_given_header = True
        return self.early(self.terminal.line_start(self.notes.top))

    def changed_header(self) -> bytes:
        """It comes after the lines below it, since those may have been given before it last changed."""
        if not self.notes.has_given_header or self.terminal.on_alternate_screen:
            return b""
        return self.finished(0) + self.header()

    def end_region(self) -> bytes:
        text, notes = self.changed_header(), self.notes
        if notes.has_given_header and notes.head:  # the rest of that line is not at the top of the screen
            at, rest = self._header_lines(), lines_of(self.terminal, notes.top, self.terminal.rows)
            text += b"" if notes.given[at:] else notes.head + b"\n"
            notes.given[at : at + 1], notes.head = rest.split(b"\n")[:1] if notes.given[at:] else [], b""
        notes.top, notes.bottom, notes.has_given_header = 0, 0, False
        return text

    def early(self, end: int, *, skips_header: bool = False) -> bytes:
        """The whole lines before this row, though they are still on the screen."""
        terminal, notes = self.terminal, self.notes
        top = notes.top if notes.has_given_header else 0
        header = lines_of(terminal, 0, min(top, end))
        first = header.count(b"\n") if skips_header else 0
        lines = (header + lines_of(terminal, top, end, notes.head, notes.gap)).split(b"\n")[first:-1]
        fresh = self._unlike_given(lines, first)
        notes.given[first : first + len(lines)] = lines
        return fresh

    def finished(self, held_rows: int) -> bytes:
        """The lines above the cursor, except what is fixed above or below a scrolling region."""
        terminal, notes = self.terminal, self.notes
        history, y = terminal.history_rows, terminal.cursor[1]
        if notes.top and not notes.has_given_header:
            return b""
        end = terminal.line_start(history + max(0, min(y - held_rows, notes.footer or y)))
        return self.early(self._line_end(end, 0), skips_header=True)  # blank rows may yet be filled

    def screen(self) -> bytes:
        terminal, notes = self.terminal, self.notes
        history = terminal.history_rows
        end = history + terminal.rows
        if terminal.on_alternate_screen:
            lines, given = terminal.format(0, end, trim=True).split(b"\n"), {b"", *notes.given_alternate}
            notes.given_alternate = lines
            return b"".join(line + b"\n" for line in lines if line not in given)
        return self.early(self._line_end(end, history + terminal.cursor[1]))

    def _header_lines(self) -> int:
        return lines_of(self.terminal, 0, self.notes.top).count(b"\n")

    def _leave(self, source: Terminal, top: int, end: int, first: int) -> bytes:
        """These rows, which began at line `first` of the screen, have left it."""
        notes, given = self.notes, self.notes.given
        text = lines_of(source, top, end, notes.head, notes.gap)
        cut, notes.gap = text.rfind(b"\n") + 1, gap_after(source, top, end, notes.gap)
        *lines, rest = text[:cut].split(b"\n", max(0, len(given) - first))
        fresh, notes.head = self._unlike_given(lines, first) + rest, text[cut:]
        del given[first : first + len(lines)]
        if len(notes.head) > _LONGEST_HEAD and given[first:] == []:
            start = notes.head.rstrip(b" ") or notes.head
            fresh, notes.head = fresh + start, notes.head[len(start) :]
        return fresh

    def _unlike_given(self, lines: list[bytes], first: int) -> bytes:
        given = self.notes.given[first:]
        fresh = [line for line, old in zip(lines, given, strict=False) if line.strip() not in (b"", old.strip())]
        return b"\n".join([*fresh, *lines[len(given) :], b""])

    def _line_end(self, end: int, least: int) -> int:
        """The row after the last line with text before `end`, but no less than `least`."""
        terminal = self.terminal
        last = text_end(terminal, least, end, trim=True)
        while last < end and (terminal.row_has(last - 1, "WRAP") if last else self.notes.head):
            last += 1  # its last rows are spaces
        return last
