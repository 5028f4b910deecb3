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
from collections import Counter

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

_LONGEST_UNFINISHED = 64
# Every sequence but those that draw, or are cut short by the end. It captures the switches, of which only the last of
# each counts: the cursor's visibility, synchronized output, ASCII as the character set, and clearing the scrollback.
_OTHER = (
    rb"\x1b(?!\[[0-9;:]*+[m@-HKLMPSTX`df])(?!\[[012]?J|M|(?:\[[0-9;:?]{0,%d}+|\()?\Z)"
    rb"(\[\?(?:25|2026)[hl]|\(B|\[3J|)"
) % (_LONGEST_UNFINISHED - 2)
_COLOUR, _UP = rb"\x1b\[[0-9;:]*+m", rb"\x1b\[([0-9]*+)[AF]"
_JUMP = rb"\x1b(?:\[(?![0-9]{0,5}[AF])[0-9;:]*+[AFHLMSTdf]|M)"
_PLAIN_PENS = (b"\x1b[0m", b"\x1b[m", b"\x1b[00m")
_ODD_COLOUR = b"48;2;3;251;7m"
_REVERSE_WRAP_MODES = (45, 1045)
_LONGEST_RUN = 512 * 1024  # with no place to cut it
_MOST_COMPARED_ROWS = 500  # of scrollback
_LEAST_TAIL_BYTES, _MOST_TAIL_BYTES, _SAMPLE_BYTES = 64 * 1024, limits.MIB, 2048
_NO_SHORTCUT = (0, b"")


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
    if b"\x1b" not in piece:
        return piece.count(b"\r\n")
    if re.search(_JUMP, piece):
        return None
    ups = Counter(re.findall(_UP, piece))
    return piece.count(b"\r\n") - sum(times * max(1, int(rows or 1)) for rows, times in ups.items())


class Scan:
    """The sequences that begin in some output, other than those that draw. It may be given that a piece at a time."""

    def __init__(self) -> None:
        self.switches: list[bytes] = []
        self.is_plain = True  # there are no others
        self._last = b""  # which may be unfinished

    def add(self, data: bytes) -> None:
        if self.is_plain and 0x1B in (text := self._last + data):
            found = re.findall(_OTHER, text)
            self.switches += found
            self.is_plain = b"" not in found
            self._last = text[at:] if (at := text.rfind(b"\x1b", -_LONGEST_UNFINISHED)) >= 0 else b""


class Skim:
    """Starts where `screen` is, which must be between sequences, and must not change while this is in use.

    It keeps none of the output. `reread` gives any of that again, by offsets from the start.
    """

    def __init__(self, screen: Screen, reread: Callable[[int, int], bytes]) -> None:
        self._screen, self._reread = screen, reread
        self.size = 0  # of all that it has taken
        self._uncut = b""
        self._switches: dict[bytes, None] = {}  # in the order last used
        self._cuts = [(0, b"")]  # the offset of each, and what sets the switches as they are there

    def take(self, data: bytes, scanned: Scan | None = None) -> bool:
        """False if it holds more than plain drawing, a query for one. It is then not taken.

        `scanned` is a scan of just this data, if one has been made. Nothing here lets go of the interpreter's lock,
        since each change of hands holds up the relay.
        """
        text, scan = self._uncut + data, Scan()
        cut = max(0, text.rfind(b"\r"), text.rfind(b"\x1b"))
        scan.add(text[: len(self._uncut) + first_cut(data) + 1] if scanned else text)
        is_plain = scan.is_plain and (not scanned or scanned.is_plain)
        if not is_plain or any(shift in data for shift in b"\x0e\x0f") or len(text) - cut > _LONGEST_RUN:
            return False
        self.size += len(data)
        self._uncut = text[cut:]
        if cut:
            self._note_cut(scan.switches + (scanned.switches if scanned else []))
        return True

    def is_promising(self) -> bool:
        """Whether more of the same would have a shortcut."""
        is_scrolling = len(self._cuts) > 1 and (_descent(self._piece(len(self._cuts) - 2)) or 0) > self._screen.size[1]
        return (is_scrolling and self._scrolls_freely()) or self._drawn_over() != _NO_SHORTCUT

    def shortcut(self) -> tuple[int, bytes]:
        """How many of its first bytes can be left out, and what to show in their place."""
        found = self._scrolled_away() if self._scrolls_freely() else _NO_SHORTCUT
        return found if found[0] else self._drawn_over()

    def _note_cut(self, switches: list[bytes]) -> None:
        """A switch just after the cut may be among these, and does no harm by coming twice."""
        for switch in reversed(dict.fromkeys(reversed(switches))):
            self._switches.pop(switch, None)
            self._switches[switch] = None
        self._cuts.append((self.size - len(self._uncut), b"".join(b"\x1b" + switch for switch in self._switches)))

    def _carried_to(self, cut: int) -> tuple[int, bytes]:
        """Its offset, and what sets the pen and the switches as they are there."""
        pens, colours = blank_terminal(2, 1), []
        for index in reversed(range(cut)):
            piece = self._piece(index)
            if b"\x1b" in piece:
                reset = max(map(piece.rfind, _PLAIN_PENS))
                colours.append(b"".join(re.findall(_COLOUR, piece[max(reset, 0) :])))
                if reset >= 0:
                    break
        pens.write(_pen(self._screen.terminal) + b"".join(reversed(colours)))
        return self._cuts[cut][0], _pen(pens) + self._cuts[cut][1]

    def _piece(self, index: int) -> bytes:
        return self._reread(self._cuts[index][0], self._cuts[index + 1][0])

    def _scrolls_freely(self) -> bool:
        terminal = self._screen.terminal
        has_margins = terminal.format_state(terminal=("scrolling_region",))
        return not (has_margins or any(map(terminal.mode, _REVERSE_WRAP_MODES)))

    def _scrolled_away(self) -> tuple[int, bytes]:
        """One screenful takes the cursor to the bottom, and another clears the screen. A taller window may yet pull
        rows out of the scrollback. What follows those rows may jump, as a `clear` does."""
        screen, end = self._screen, self._cuts[-1][0]
        kept = 0 if screen.terminal.on_alternate_screen else screen.scrollback_lines
        lacking = needed = kept + 2 * screen.size[1] + limits.ROWS
        for index in range(len(self._cuts) - 2, 0, -1):
            if (descent := _descent(self._piece(index))) is not None:
                if (lacking := lacking - descent) <= 0:
                    return self._carried_to(index)
            elif end - self._cuts[index][0] > _MOST_TAIL_BYTES:
                break
            else:
                lacking = needed
        return _NO_SHORTCUT

    def _drawn_over(self) -> tuple[int, bytes]:
        (cols, rows), end = self._screen.size, self._cuts[-1][0]
        sample = self._reread(max(0, end - _SAMPLE_BYTES), end)
        frames = 4 * cols * rows * len(sample) // (len(sequences.strip(sample)) + 1)
        latest = end - min(max(frames, _LEAST_TAIL_BYTES), _MOST_TAIL_BYTES, end // 2)
        pieces = sum(at <= latest for at, _ in self._cuts[1:])
        if not pieces or _has_links(self._screen.terminal):
            return _NO_SHORTCUT
        draft, (at, carried) = Draft(self._screen), self._carried_to(pieces)
        is_sketched = all(draft.sketch(self._piece(index)) for index in range(pieces))
        instead = draft.stand_in(carried, self._reread(at, end)) if is_sketched else b""
        return (at, instead) if instead else _NO_SHORTCUT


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
    cursor = terminal.cursor, terminal.number("CURSOR_PENDING_WRAP")
    return b"".join(Painter(terminal).rows(rows)) + repr((flags, cursor)).encode()
