"""A terminal with no window: it holds what a real one would show, and answers what one would answer."""

from __future__ import annotations

from collections import deque

from dpty.screen import replies, settings
from dpty.screen.ghostty import Terminal, ffi, lib, string
from dpty.screen.paint import cursor_position
from dpty.screen.places import Places
from dpty.screen.sequences import ALTERNATE_SCREEN_MODES, PLAIN_PEN, move
from dpty.screen.traits import CLUSTERING, EVERY_KIND, SET, UNKNOWN, Traits
from dpty.screen.widths import Widths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LONGEST_SEQUENCE = 16 * 1024 * 1024
# Nearly white on nearly black: a program that sets plain white or black is then seen to have set it.
FOREGROUND, BACKGROUND = (0xFE, 0xFE, 0xFD), (0x01, 0x01, 0x02)
_CELL_PIXELS = (8, 16)
_RULER_CELLS = 4096
# What `CSI ! p` does, which libghostty ignores. It ends by saving the cursor at the top.
_SOFT_RESET = b"\x1b[?1;6;45;69l\x1b[?7;25h\x1b[4l\x1b>\x1b[r\x1b[0 q\x1b*B\x1b+B" + PLAIN_PEN + b"\x1b[H\x1b7"
_CLEAR_HIDDEN_ALTERNATE_SCREEN = b"\x1b[?1047h\x1b[?1047l"
_STATUS_REPORT = b"7501;"
_CELLS_IN_A_PAGE, _BYTES_IN_A_CELL = 215 * 215, 9
_MOST_BYTES = 96 * 1024 * 1024  # for each 10,000 lines; it binds only past some 900 columns
_FLOOD_BYTES, _MOST_COLOURS_AND_LINKS = 32 * 1024, 40


def blank_terminal(cols: int, rows: int, *, clusters: bool = True) -> Terminal:
    terminal = Terminal.create(cols, rows)
    terminal.set("SCROLLBACK_MAX_BYTES", ffi.NULL)
    terminal.set("KITTY_IMAGE_STORAGE_LIMIT", ffi.new("uint64_t*", 0))
    terminal.set("MODE_DEFAULT", ffi.new("GhosttyTerminalModeConfig*", [CLUSTERING, clusters]))
    return terminal


def with_slack(rows: int, cols: int) -> int:
    """The limit under which libghostty, which drops scrollback a page at a time, always holds this many rows."""
    return rows + (2 * _CELLS_IN_A_PAGE // cols if rows else 0)


def _measure(words: set[bytes], joins: tuple[str, ...]) -> list[int]:
    ruler = blank_terminal(_RULER_CELLS, 1)
    widths, found = Widths(ruler, joins), []
    for word in words:
        widths.write(b"\r\x1b[2K" + word)
        found.append(ruler.cursor[0])
    return found


class Screen:
    def __init__(
        self, cols: int, rows: int, scrollback_lines: int, traits: Traits = UNKNOWN, *, clusters: bool = True
    ) -> None:
        """Without `clusters`, nothing is joined unless the program asks, whatever the traits."""
        self.terminal = terminal = blank_terminal(cols, rows)
        self.settings = settings.Settings()
        self.places = Places(terminal)
        self.traits, self._clusters = traits, clusters
        self.widths = Widths(terminal, self.joins_under(traits))
        self.scrollback_lines = scrollback_lines
        self.signals: deque[tuple[str, str]] = deque(maxlen=64)  # (title, report or notification, text)
        self._cell_pixels = _CELL_PIXELS
        self._replies: list[bytes] = []
        self.size, self._light_bytes = (cols, rows), 0
        self._limit_scrollback()
        terminal.set("CONTINUATION_MAX_BYTES", ffi.new("size_t*", LONGEST_SEQUENCE))
        terminal.set("UNKNOWN_MAX_BYTES", ffi.new("size_t*", 4096))
        terminal.set("COLOR_FOREGROUND", ffi.new("GhosttyColorRgb*", FOREGROUND))
        terminal.set("COLOR_BACKGROUND", ffi.new("GhosttyColorRgb*", BACKGROUND))
        self._callbacks = {
            "WRITE_PTY": ffi.callback("GhosttyTerminalWritePtyFn", self._on_reply),
            "TITLE_CHANGED": ffi.callback("GhosttyTerminalTitleChangedFn", self._on_title),
            "DESKTOP_NOTIFICATION": ffi.callback("GhosttyTerminalDesktopNotificationFn", self._on_notification),
            "SIZE": ffi.callback("GhosttyTerminalSizeFn", self._on_size_query),
            "COLOR_SCHEME": ffi.callback("GhosttyTerminalColorSchemeFn", self._on_scheme_query),
            "UNKNOWN_SEQUENCE": ffi.callback("GhosttyTerminalUnknownSequenceFn", self._on_unknown),
        }
        for option, callback in self._callbacks.items():
            terminal.set(option, callback)

    def feed(self, data: bytes) -> bytes:
        """Show `data`. Returns the answers to any queries in it."""
        if len(data) >= _FLOOD_BYTES:
            self._note_flood(data)
        done = 0
        for end, step in self.settings.scan(data):
            self.widths.write(data[done:end])
            done = end
            self._take_step(step)
        self.widths.write(data[done:])
        return self._take_replies()

    def adopt(self, traits: Traits) -> None:
        """Be like this terminal from now on. What is already drawn keeps its cells."""
        self.traits = traits
        self.widths.use(self.joins_under(traits))

    def joins_under(self, traits: Traits) -> tuple[str, ...]:
        """The kinds of cluster that such a terminal would be joining now."""
        asked = self.settings.modes.get(CLUSTERING)
        if asked is not None and traits.can_switch_clustering:
            return () if not asked else traits.joins if traits.mode(CLUSTERING) == SET else EVERY_KIND
        return traits.joins if self._clusters else ()

    def is_drawn_alike(self, traits: Traits, shown: bytes) -> bool:
        """Whether each word of `shown` takes as many cells in such a terminal as it does here."""
        rules = self.widths.joins, self.joins_under(traits)
        words = {word for word in shown.split() if not word.isascii()}
        return rules[0] == rules[1] or _measure(words, rules[0]) == _measure(words, rules[1])

    def resize(self, cols: int, rows: int, width_pixels: int = 0, height_pixels: int = 0) -> bytes:
        """Returns the size report, if the program asked for those."""
        self._cell_pixels = (width_pixels // cols or _CELL_PIXELS[0], height_pixels // rows or _CELL_PIXELS[1])
        self._limit_scrollback()
        is_narrower, self.size = cols < self.size[0], (cols, rows)
        self.terminal.resize(cols, rows, *self._cell_pixels)
        if is_narrower:
            self._erase_cut_characters()
        self._limit_scrollback()
        return self._take_replies()

    @property
    def raw_title(self) -> bytes:
        return string(self.terminal.get("TITLE", "GhosttyString"))

    @property
    def title(self) -> str | None:
        return self.raw_title.decode(errors="replace") or None

    def first_row(self, terminal: Terminal) -> int:
        """Where the scrollback that the user asked for begins, in this screen's terminal or a copy."""
        return max(0, terminal.history_rows - (0 if terminal.on_alternate_screen else self.scrollback_lines))

    def compress(self) -> None:
        """For when output has stopped."""
        self._limit_scrollback()
        self.terminal.compress()

    def expand(self) -> None:
        """Undo `compress`, as reading any row of a page does."""
        for row in range(0, self.terminal.history_rows, max(1, _CELLS_IN_A_PAGE // self.size[0] // 2)):
            self.terminal.cell(0, row)

    def _take_step(self, step: int) -> None:
        if step == settings.PUSH_TITLE:
            self.settings.push_title(self.raw_title)
        elif step == settings.POP_TITLE and self.settings.titles:
            title = ffi.from_buffer("uint8_t[]", self.settings.titles.pop())
            self.terminal.set("TITLE", ffi.new("GhosttyString*", [title, len(title)]))
        elif step == settings.SOFT_RESET:
            x, y, reprinted = cursor_position(self.terminal)
            self.widths.write(_SOFT_RESET + move(x, y) + reprinted)
        elif step == settings.CHOOSE_WIDTHS:
            self.adopt(self.traits)
        elif step == settings.HIDE_MAIN_SCREEN:
            self.places.before_alternate_screen()
        elif step == settings.REPORT_FOCUS:  # replies are passed on only while nobody is attached
            self._replies.append(replies.FOCUS_OUT)

    def _erase_cut_characters(self) -> None:
        """The alternate screen is cut, not reflowed, and libghostty cannot copy a terminal in which that has
        left half of a wide character."""
        terminal, (cols, rows) = self.terminal, self.size
        if terminal.on_alternate_screen:
            top, (x, y) = terminal.history_rows, terminal.cursor
            cut = [row for row in range(rows) if terminal.width_at(cols - 1, top + row) == lib.GHOSTTY_CELL_WIDE_WIDE]
            if cut:
                terminal.interject(b"".join(move(cols - 1, row) + b"\x1b[K" for row in cut) + move(x, y))
        elif self.settings.modes.keys() & ALTERNATE_SCREEN_MODES:
            terminal.interject(_CLEAR_HIDDEN_ALTERNATE_SCREEN)

    def _note_flood(self, data: bytes) -> None:
        is_heavy = data.count(b"8;2;", 0, 4096) + data.count(b"]8;", 0, 4096) > _MOST_COLOURS_AND_LINKS
        self._light_bytes = 0 if is_heavy else self._light_bytes + len(data)
        is_light = self._light_bytes > self.scrollback_lines * self.size[0]
        if (is_light and self.terminal.history_rows > self.scrollback_lines) != self._is_flooding:
            self._limit_scrollback(flooding=not self._is_flooding)

    def _limit_scrollback(self, *, flooding: bool = False) -> None:
        """A limit in lines is exact, but libghostty meets it by unmapping pages, and faulting in new ones takes
        most of a flood's time. A limit in bytes reuses them, and serves while rows are not heavily styled."""
        self._is_flooding, cols = flooding, self.size[0]
        rows = with_slack(self.scrollback_lines, cols)
        most_bytes = max(_MOST_BYTES, self.scrollback_lines * _MOST_BYTES // 10_000)
        if flooding:
            most_bytes = min(most_bytes, 2 * (rows + self.size[1]) * (cols + 1) * _BYTES_IN_A_CELL)
        self.terminal.set("SCROLLBACK_MAX_BYTES", ffi.new("size_t*", most_bytes))
        self.terminal.set("SCROLLBACK_MAX_LINES", ffi.NULL if flooding else ffi.new("size_t*", rows))

    def _take_replies(self) -> bytes:
        said = b"".join(self._replies)
        self._replies.clear()
        return said

    def _on_reply(self, _terminal: Any, _user: Any, data: Any, length: int) -> None:
        reply = bytes(ffi.buffer(data, length))
        self._replies.append(replies.corrected(self.terminal, self.settings, self.traits, reply))

    def _on_size_query(self, _terminal: Any, _user: Any, out: Any) -> bool:
        out.columns, out.rows = self.size
        out.cell_width, out.cell_height = self._cell_pixels
        return True

    def _on_scheme_query(self, _terminal: Any, _user: Any, out: Any) -> bool:
        out[0] = lib.GHOSTTY_COLOR_SCHEME_LIGHT if self.traits.is_light else lib.GHOSTTY_COLOR_SCHEME_DARK
        return True

    def _on_unknown(self, _terminal: Any, _user: Any, sequence: Any) -> None:
        if sequence.tag == lib.GHOSTTY_TERMINAL_UNKNOWN_SEQUENCE_OSC:
            content = string(sequence.value.osc.content)
            if content.startswith(_STATUS_REPORT) and b"state=" in content:
                self.signals.append(("report", content.removeprefix(_STATUS_REPORT).decode(errors="replace")))

    def _on_notification(self, _terminal: Any, _user: Any, notification: Any) -> None:
        parts = filter(None, (string(notification.title), string(notification.body)))
        self.signals.append(("notification", b": ".join(parts).decode(errors="replace")))

    def _on_title(self, _terminal: Any, _user: Any) -> None:
        self.signals.append(("title", self.title or ""))
