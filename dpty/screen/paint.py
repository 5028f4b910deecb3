"""Rows of the model as the escape sequences that draw them on a blank terminal.

libghostty's formatter is fast, but it omits links and rows that hold only colour, and it lets a
style bleed into the gaps between words. So it draws the scrollback that has none of those, and
the rest is drawn here from the cells.
"""

from __future__ import annotations

import re

from dpty.screen import stand_ins
from dpty.screen.ghostty import CONTENT_SHIFT, LINK_SHIFT, STYLE_SHIFT, WIDE_SHIFT, check, ffi, lib, sized

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from dpty.screen.ghostty import Terminal

_TAG_BITS, _GRAPHEME, _BACKGROUND_PALETTE = 0b11, 1, 2
_STYLE_BITS, _LINK_BIT = 0xFFFF << STYLE_SHIFT, 1 << LINK_SHIFT
_EMPTY, _SPACER = "\0", "\1"  # a spacer is the second half of a wide character, or the gap before one
_EQUAL_CELLS = re.compile(rb"(.{8})\1*+", re.DOTALL)
_GAPS = re.compile(r"\0+")
_SHOWS_ON_BLANKS = re.compile(rb"\x1b\[(?:48;|[479]m|4:|53m)")
_FLAGS = {
    "bold": 1,
    "faint": 2,
    "italic": 3,
    "blink": 5,
    "inverse": 7,
    "invisible": 8,
    "strikethrough": 9,
    "overline": 53,
}
_ROWS_PER_PIECE = 500
PLAIN, NO_LINK = "\x1b[m", "\x1b]8;;\x1b\\"


def _indexed(base: int, index: int) -> str:
    if base == 58 or index > 15:
        return f"{base};5;{index}"
    return str(base - 8 + index if index < 8 else base + 44 + index)


def sgr(style: Any) -> str:
    codes = ["0", *(str(code) for name, code in _FLAGS.items() if getattr(style, name))]
    if style.underline:
        codes.append("4" if style.underline == 1 else f"4:{style.underline}")
    for base, colour in ((38, style.fg_color), (48, style.bg_color), (58, style.underline_color)):
        if colour.tag == lib.GHOSTTY_STYLE_COLOR_PALETTE:
            codes.append(_indexed(base, colour.value.palette))
        elif colour.tag == lib.GHOSTTY_STYLE_COLOR_RGB:
            rgb = colour.value.rgb
            codes.append(f"{base};2;{rgb.r};{rgb.g};{rgb.b}")
    return f"\x1b[{';'.join(codes)}m"


def _background(cell: int) -> str:
    content = cell >> CONTENT_SHIFT
    if cell & _TAG_BITS == _BACKGROUND_PALETTE:
        return f"\x1b[0;{_indexed(48, content & 255)}m"
    return f"\x1b[0;48;2;{content & 255};{content >> 8 & 255};{content >> 16 & 255}m"


class Painter:
    """Valid until the terminal next changes. Each row starts and ends with the plain pen."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._cols = terminal.cols
        # A whole row is taken apart at once as one large integer, which is ten times faster than a loop.
        self._lowest_bits = int.from_bytes((b"\1" + bytes(7)) * self._cols, "little")
        self._character_bits = self._lowest_bits * 0x1FFFFF
        self._run_bits = self._lowest_bits * (_TAG_BITS | _STYLE_BITS | _LINK_BIT)
        self._style = sized("GhosttyStyle")
        self._pens: dict[tuple[Any, int], str] = {}
        self._uri, self._uri_length = ffi.new("uint8_t[]", 1024), ffi.new("size_t*")
        self._last_link = (b"", NO_LINK)

    def rows(self, rows: list[int]) -> Iterator[bytes]:
        """Each of these rows, which must make up whole lines, with a line break if it ends one."""
        continues = False
        last = self._terminal.history_rows + self._terminal.rows - 1
        for y, cells in zip(rows, self._terminal.cells(rows), strict=True):
            wraps = y < last and self._terminal.row_has(y, "WRAP")
            if wraps and self._has_stale_spacer(y):
                cells = cells[:-8] + bytes(8)
            yield self._row(y, cells, 0, continues, wraps).encode() + (b"" if wraps else b"\r\n")
            continues = wraps

    def clipped(self, rows: list[int], cols: int) -> Iterator[bytes]:
        """The first `cols` columns of each of these rows, each on its own."""
        for y, cells in zip(rows, self._terminal.cells(rows), strict=True):
            is_cut = cols < self._cols and self._terminal.width_at(cols - 1, y) == lib.GHOSTTY_CELL_WIDE_WIDE
            yield self._row(y, cells[: 8 * (cols - is_cut)], 0, False, False).encode()

    def last_character(self, x: int, y: int) -> tuple[int, bytes]:
        """The column at which the character that ends at the right margin, `x`, starts, and that character."""
        (cells,) = self._terminal.cells([y])
        start = x - (self._terminal.width_at(x, y) == lib.GHOSTTY_CELL_WIDE_SPACER_TAIL)
        return start, self._row(y, cells[: 8 * (x + 1)], start, False, x == self._cols - 1).encode()

    def history(self, first: int, end: int, *, links: bool) -> Iterator[bytes]:
        """Whole lines of scrollback, in pieces, so that the first can be sent while the rest are made."""
        while first < end:
            stop = min(first + _ROWS_PER_PIECE, end)
            while stop < end and self._terminal.row_has(stop - 1, "WRAP"):
                stop += 1
            yield self._history_piece(first, stop, links)
            first = stop

    def _has_stale_spacer(self, y: int) -> bool:
        """The row ends in the gap left by a wide character that wrapped, and that character has since gone."""
        ending, following = self._terminal.width_at(self._cols - 1, y), self._terminal.width_at(0, y + 1)
        return bool(ending == lib.GHOSTTY_CELL_WIDE_SPACER_HEAD and following != lib.GHOSTTY_CELL_WIDE_WIDE)

    def _history_piece(self, first: int, end: int, links: bool) -> bytes:
        formatted = self._formatted(first, end)
        if not (links or formatted.startswith(b"\r") or b"\n\r" in formatted or _SHOWS_ON_BLANKS.search(formatted)):
            return formatted
        delicate = self._delicate_rows(first, end, links)
        if not delicate:
            return formatted
        pieces = []
        for y, painted in zip(delicate, self.rows(delicate), strict=True):
            pieces += [self._formatted(first, y), painted]
            first = y + 1
        return b"".join([*pieces, self._formatted(first, end)])

    def _formatted(self, first: int, end: int) -> bytes:
        terminal, filled = self._terminal, end
        while filled > first and not terminal.format(filled - 1, filled):
            filled -= 1
        text = terminal.format(first, filled, vt=True, unwrap=True)
        return text + b"\r\n" * (end - filled + bool(text))

    def _delicate_rows(self, first: int, end: int, links: bool) -> list[int]:
        """The rows of every line that the formatter might get wrong."""
        terminal = self._terminal
        formatted = terminal.format(first, end, vt=True).split(b"\r\n")
        formatted += [b""] * (end - first - len(formatted))
        rows: list[int] = []
        for y, text in enumerate(formatted, first):
            if rows and y <= rows[-1]:
                continue
            if (
                _SHOWS_ON_BLANKS.search(text)
                or (links and terminal.row_has(y, "HYPERLINK"))
                or (not text and self._is_more_than_blank(y))
            ):
                rows.extend(range(max(first, terminal.line_start(y)), y + 1))
                while rows[-1] + 1 < end and terminal.row_has(rows[-1], "WRAP"):
                    rows.append(rows[-1] + 1)
        return rows

    def _is_more_than_blank(self, y: int) -> bool:
        terminal = self._terminal
        coloured = terminal.cell(0, y) or terminal.cell(self._cols - 1, y)
        return bool(coloured or terminal.row_has(y, "WRAP") or (y and terminal.row_has(y - 1, "WRAP")))

    def _row(self, y: int, cells: bytes, start: int, continues: bool, wraps: bool) -> str:
        cols = self._cols
        out, pen, link = [], PLAIN, NO_LINK
        # Wrapping under a coloured pen colours the new row, so gaps in a continued row are erased.
        end = cols if wraps or continues else (len(cells.rstrip(b"\0")) + 7) // 8
        for x, text, new_pen, new_link in self._runs(y, cells, start, end):
            if new_link != link:
                out.append(link := new_link)
            if new_pen != pen:
                out.append(pen := new_pen)
            if text[0] != _EMPTY:
                out.append(text.replace(_SPACER, ""))
                continue
            if continues and x == 0:
                out.append(" \r")  # only a character makes the row above wrap
            out.append(f"\x1b[{len(text)}X")
            if x + len(text) < cols:
                out.append(f"\x1b[{len(text)}C")
            elif wraps:
                out.append(f"\x1b[{cols}G ")
        return "".join(out) + (NO_LINK if link != NO_LINK else "") + (PLAIN if pen != PLAIN else "")

    def _runs(self, y: int, cells: bytes, start: int, end: int) -> Iterator[tuple[int, str, str, str]]:
        """(column, text, pen, link) for each stretch of like cells. The text of a gap is all `_EMPTY`."""
        packed = int.from_bytes(cells, "little")
        characters = packed >> CONTENT_SHIFT & self._character_bits | packed >> WIDE_SHIFT + 1 & self._lowest_bits
        text = characters.to_bytes(len(cells), "little").decode("utf-32-le", "replace")[::2]
        ref = self._terminal.ref(0, y)
        for run in _EQUAL_CELLS.finditer((packed & self._run_bits).to_bytes(len(cells), "little"), start * 8, end * 8):
            kind, first, stop = int.from_bytes(run[1], "little"), run.start() // 8, run.end() // 8
            if kind & _TAG_BITS >= _BACKGROUND_PALETTE:
                for same in _EQUAL_CELLS.finditer(cells, *run.span()):
                    colour = _background(int.from_bytes(same[1], "little"))
                    yield same.start() // 8, _EMPTY * (len(same[0]) // 8), colour, NO_LINK
                continue
            pen = self._pen(ref, first, kind & _STYLE_BITS)
            if kind & _LINK_BIT or kind & _TAG_BITS == _GRAPHEME:
                for x in range(first, stop):
                    ref.x = x
                    character = _grapheme(ref) if kind & _TAG_BITS == _GRAPHEME else text[x]
                    yield x, character, pen, self._link(ref) if kind & _LINK_BIT else NO_LINK
                continue
            for gap in _GAPS.finditer(text, first, stop):
                if first < gap.start():
                    yield first, text[first : gap.start()], pen, NO_LINK
                yield gap.start(), gap[0], pen, NO_LINK
                first = gap.end()
            if first < stop:
                yield first, text[first:stop], pen, NO_LINK

    def _pen(self, ref: Any, x: int, style_id: int) -> str:
        if not style_id:
            return PLAIN
        key = (ref.node, style_id)  # ids are per page
        if key not in self._pens:
            ref.x = x
            check(lib.ghostty_grid_ref_style(ref, self._style))
            self._pens[key] = sgr(self._style)
        return self._pens[key]

    def _link(self, ref: Any) -> str:
        """Asked for every cell of a link, so it allocates nothing while the link stays the same."""
        if lib.ghostty_grid_ref_hyperlink_uri(ref, self._uri, len(self._uri), self._uri_length):
            self._uri = ffi.new("uint8_t[]", self._uri_length[0])
            check(lib.ghostty_grid_ref_hyperlink_uri(ref, self._uri, len(self._uri), self._uri_length))
        uri = ffi.buffer(self._uri, self._uri_length[0])
        if uri != self._last_link[0]:
            self._last_link = (bytes(uri), f"\x1b]8;;{printable(bytes(uri))}\x1b\\")
        return self._last_link[1]


def cursor_position(terminal: Terminal) -> tuple[int, int, bytes]:
    """Where to move the cursor and what to print there. Only printing leaves a terminal about to wrap."""
    x, y = terminal.cursor
    reprinted = b""
    if terminal.number("CURSOR_PENDING_WRAP"):
        x, reprinted = Painter(terminal).last_character(x, terminal.history_rows + y)
    return x, y, reprinted


def _grapheme(ref: Any) -> str:
    length = ffi.new("size_t*")
    lib.ghostty_grid_ref_graphemes(ref, ffi.NULL, 0, length)
    codes = ffi.new("uint32_t[]", length[0])
    check(lib.ghostty_grid_ref_graphemes(ref, codes, length[0], length))
    return stand_ins.take_out("".join(map(chr, codes)).encode()).decode()


def printable(data: bytes) -> str:
    """Text that cannot end the escape sequence that it is put in."""
    return re.sub(r"[\0-\x1f\x7f-\x9f]", "", data.decode(errors="replace"))
