"""Finding the part of a flood that the rest of it wipes out, so that the model need never be shown that part. No I/O.

Only plain drawing is skimmed: text, colours, cursor moves and erases. All that it can leave behind is cells, the
cursor, the pen and a few switches. The pen and the switches are carried over the gap. For the cells and the cursor
there are two proofs, and without one nothing is skipped.

- Scrolled away: the tail moves down by more lines than the screen and its scrollback hold.
- Drawn over: a copy of the screen is given all but the tail in one odd colour, which is several times quicker than in
  many, and then the tail. Another is given only the tail. They must end up alike, with none of that colour left.
"""

from __future__ import annotations

import re
from collections import Counter, deque

from dpty import limits
from dpty.screen import sequences
from dpty.screen.ghostty import ffi
from dpty.screen.model import blank_terminal, with_slack
from dpty.screen.paint import Painter, sgr
from dpty.screen.widths import Widths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.screen.ghostty import Terminal
    from dpty.screen.model import Screen

# Every sequence but those that draw, or are cut short by the end. It captures the switches, of which only the last of
# each counts: the cursor's visibility, synchronized output, ASCII as the character set, and clearing the scrollback.
_OTHER = (
    rb"\x1b(?!\[[0-9;:]*+[m@-HKLMPSTX`df])(?!\[[012]?J|M|(?:\[[0-9;:?]*+|\()?\Z)"
    rb"(\[\?(?:25|2026)[hl]|\(B|\[3J|)"
)
_COLOUR, _UP_OR_JUMP = rb"\x1b\[[0-9;:]*+m", rb"\x1b(?:\[[0-9;:]*+[AFHLMSTdf]|M)"
_PLAIN_PENS = (b"\x1b[0m", b"\x1b[m", b"\x1b[00m")
_ODD_COLOUR = b"48;2;3;251;7m"
_REVERSE_WRAP_MODES = (45, 1045)
_LONGEST_RUN = 512 * 1024  # with no place to cut it
_MOST_COMPARED_ROWS = 500  # of scrollback
_LEAST_TAIL_BYTES, _MOST_TAIL_BYTES, _SAMPLE_BYTES = 64 * 1024, limits.MIB, 2048


def first_cut(data: bytes) -> int:
    """The first place at which no character is half written, nor any sequence that draws."""
    return min((at for at in (data.find(b"\r"), data.find(b"\x1b")) if at >= 0), default=len(data))


def _pen(terminal: Terminal) -> bytes:
    return sgr(terminal.get("CURSOR_STYLE", "GhosttyStyle")).encode()


def _has_links(terminal: Terminal) -> bool:
    """In a copy of such a screen, libghostty may never return from inserting a line."""
    rows = range(terminal.history_rows, terminal.history_rows + terminal.rows)
    return bool(terminal.format_state(screen=("hyperlink",))) or any(terminal.row_has(y, "HYPERLINK") for y in rows)


def _descent(piece: bytes) -> int | None:
    """At least how many rows it moves down, if it never jumps."""
    rows, moves = piece.count(b"\r\n"), re.findall(_UP_OR_JUMP, piece) if b"\x1b" in piece else []
    for move, times in Counter(moves).items():
        if not (up := re.fullmatch(rb"\x1b\[([0-9]{0,5})[AF]", move)):
            return None
        rows -= times * max(1, int(up[1] or 1))
    return rows


class Skim:
    """Starts where `screen` is, which must be between sequences, and must not change while this is in use."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.size = 0  # of all that it has taken
        self._uncut = b""
        self._switches: dict[bytes, None] = {}  # in the order last used
        self._pens = blank_terminal(2, 1)
        self._pens.write(_pen(screen.terminal))
        self._cuts = [(0, b"")]  # the offset of each, and what sets the pen and switches as they are there
        self._tail: deque[bytes] = deque()  # the pieces that the draft has not been given
        self._draft: Draft | None = None

    def take(self, data: bytes) -> bool:
        """False if it holds more than plain drawing, a query for one. It is then not taken."""
        text = self._uncut + data
        cut = max(0, text.rfind(b"\r"), text.rfind(b"\x1b"))
        switches = re.findall(_OTHER, text) if b"\x1b" in text else []
        if b"" in switches or any(shift in data for shift in b"\x0e\x0f") or len(text) - cut > _LONGEST_RUN:
            return False
        self.size += len(data)
        piece, self._uncut = text[:cut], text[cut:]
        if piece:
            self._note_cut(piece, switches)
            self._add_to_draft(piece)
        return True

    def shortcut(self, reread: Callable[[int, int], bytes]) -> tuple[int, bytes]:
        """How many of its first bytes can be left out, and what to show in their place."""
        if self._draft and len(self._cuts) > len(self._tail) + 1:
            at, carried = self._cuts[-1 - len(self._tail)]
            if instead := self._draft.stand_in(carried, b"".join(self._tail)):
                return at, instead
        return self._scrolled_away(reread) if self._scrolls_freely() else (0, b"")

    def _note_cut(self, piece: bytes, switches: list[bytes]) -> None:
        """A switch just after the cut may be among these, and does no harm by coming twice."""
        for switch in reversed(dict.fromkeys(reversed(switches))):
            self._switches.pop(switch, None)
            self._switches[switch] = None
        if b"\x1b" in piece:
            since = 0
            for plain in _PLAIN_PENS:
                since = max(since, piece.rfind(plain, since))
            self._pens.write(b"".join(re.findall(_COLOUR, piece[since:])))
        carried = _pen(self._pens) + b"".join(b"\x1b" + switch for switch in self._switches)
        self._cuts.append((self.size - len(self._uncut), carried))

    def _add_to_draft(self, piece: bytes) -> None:
        cols, rows = self._screen.size
        if len(self._cuts) == 2 and not (self._scrolls_freely() and (_descent(piece) or 0) > rows):
            self._draft = None if _has_links(self._screen.terminal) else Draft(self._screen)
        if self._draft:
            self._tail.append(piece)
            sample = piece[-_SAMPLE_BYTES:]
            frames = 4 * cols * rows * len(sample) // (len(sequences.strip(sample)) + 1)
            wanted = min(max(frames, _LEAST_TAIL_BYTES), _MOST_TAIL_BYTES)
            while self._draft and sum(map(len, self._tail)) - len(self._tail[0]) >= wanted:
                if not self._draft.sketch(self._tail.popleft()):
                    self._draft = None
                    self._tail.clear()

    def _scrolls_freely(self) -> bool:
        terminal = self._screen.terminal
        has_margins = terminal.format_state(terminal=("scrolling_region",))
        return not (has_margins or any(map(terminal.mode, _REVERSE_WRAP_MODES)))

    def _scrolled_away(self, reread: Callable[[int, int], bytes]) -> tuple[int, bytes]:
        """One screenful takes the cursor to the bottom, and another clears the screen. A taller window may yet pull
        rows out of the scrollback."""
        screen = self._screen
        kept = 0 if screen.terminal.on_alternate_screen else screen.scrollback_lines
        lacking = kept + 2 * screen.size[1] + limits.ROWS
        for index in range(len(self._cuts) - 2, 0, -1):
            at, carried = self._cuts[index]
            if (descent := _descent(reread(at, self._cuts[index + 1][0]))) is None:
                break
            if (lacking := lacking - descent) <= 0:
                return at, carried
        return 0, b""


class Draft:
    """A copy of the screen in which every cell that has been drawn on has the odd colour."""

    def __init__(self, screen: Screen) -> None:
        self._joins = screen.widths.joins
        self._start = screen.terminal.copy(history=False)
        self._start.write(b"\x1b[3J")
        self._terminal, self._widths = self._copy()
        self._terminal.write(b"\x1b[0;" + _ODD_COLOUR)

    def sketch(self, piece: bytes) -> bool:
        """False once it has scrolled too far to be compared."""
        self._widths.write(piece.replace(b"m", b"z"))  # as wide a letter, which ends no known sequence
        return self._terminal.history_rows <= _MOST_COMPARED_ROWS

    def stand_in(self, carried: bytes, tail: bytes) -> bytes:
        """What has the same effect as all that was sketched, once `tail` has followed it. Empty if nothing has."""
        instead = carried + sequences.move(*self._terminal.cursor)
        self._terminal.write(carried[: carried.index(b"m") + 1])  # the pen
        self._widths.write(tail)
        if self._terminal.history_rows > _MOST_COMPARED_ROWS:
            return b""
        other, widths = self._copy()
        widths.write(instead + tail)
        drawn = _drawn(self._terminal)
        return instead if _ODD_COLOUR not in drawn and drawn == _drawn(other) else b""

    def _copy(self) -> tuple[Terminal, Widths]:
        terminal = self._start.copy(history=False)
        terminal.set("SCROLLBACK_MAX_BYTES", ffi.NULL)
        terminal.set("SCROLLBACK_MAX_LINES", ffi.new("size_t*", with_slack(_MOST_COMPARED_ROWS + 1, terminal.cols)))
        return terminal, Widths(terminal, self._joins)


def _drawn(terminal: Terminal) -> bytes:
    rows = list(range(terminal.history_rows + terminal.rows))
    flags = [terminal.row_has(y, flag) for y in rows for flag in ("WRAP", "WRAP_CONTINUATION")]
    cursor = terminal.cursor, terminal.number("CURSOR_PENDING_WRAP", "bool")
    return b"".join(Painter(terminal).rows(rows)) + repr((flags, cursor)).encode()
