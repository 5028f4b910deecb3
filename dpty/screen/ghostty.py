"""A thin wrapper of libghostty-vt's terminal. One thread at a time may use an instance."""

from __future__ import annotations

import os
import sys

from dpty.errors import DptyError
from dpty.screen import stand_ins
from dpty.screen._ghostty_abi import ffi as ffi
from dpty.screen.sequences import CANCEL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Where the fields of a packed cell start, as `ghostty_type_json` gives them.
CONTENT_SHIFT, STYLE_SHIFT, WIDE_SHIFT, LINK_SHIFT = 2, 26, 42, 45
_AUTOWRAP = 7
_COLOURS = {10: "FOREGROUND", 11: "BACKGROUND", 12: "CURSOR"}


class ScreenError(DptyError):
    """libghostty refused a call."""


def _load() -> Any:
    name = "libghostty-vt.dylib" if sys.platform == "darwin" else "libghostty-vt.so"
    for folder in sys.path:
        if os.path.exists(path := os.path.join(folder, "pyghostty", "_lib", name)):
            return ffi.dlopen(os.path.abspath(path))
    raise ScreenError("pyghostty is not installed; reinstall dpty")


lib = _load()
_grid_ref = ffi.cast(
    "GhosttyResult(*)(GhosttyTerminal, DptyTagged, GhosttyGridRef*)", ffi.addressof(lib, "ghostty_terminal_grid_ref")
)
_track = ffi.cast(
    "GhosttyResult(*)(GhosttyTerminal, DptyTagged, GhosttyTrackedGridRef*)",
    ffi.addressof(lib, "ghostty_terminal_grid_ref_track"),
)
_scroll_viewport = ffi.cast(
    "void(*)(GhosttyTerminal, DptyTagged)", ffi.addressof(lib, "ghostty_terminal_scroll_viewport")
)
_EMPTY_REF = [ffi.sizeof("GhosttyGridRef")]


def check(result: int) -> None:
    if result:
        raise ScreenError(f"libghostty failed with code {result}")


def sized(ctype: str) -> Any:
    """A new struct whose `size` field tells libghostty which version of it we hold."""
    return ffi.new(f"{ctype}*", {"size": ffi.sizeof(ctype)})


def string(value: Any) -> bytes:
    return bytes(ffi.buffer(value.ptr, value.len)) if value.len else b""


def _owned(create: Any, ctype: str, free: Any, *arguments: Any) -> Any:
    handle = ffi.new(f"{ctype}*")
    check(create(ffi.NULL, handle, *arguments))
    return ffi.gc(handle[0], free)


def _allocated(produce: Any, source: Any) -> bytes:
    pointer, length = ffi.new("uint8_t**"), ffi.new("size_t*")
    check(produce(source, ffi.NULL, pointer, length))
    data = bytes(ffi.buffer(pointer[0], length[0])) if length[0] else b""
    lib.ghostty_free(ffi.NULL, pointer[0], length[0])
    return data


class Pin:
    """Stays with a row while the terminal changes."""

    def __init__(self, handle: Any) -> None:
        self._handle = ffi.gc(handle, lib.ghostty_tracked_grid_ref_free)

    @property
    def row(self) -> int | None:
        """On the screen in which it was made. None once the row has gone."""
        point = ffi.new("GhosttyPointCoordinate*")
        is_gone = lib.ghostty_tracked_grid_ref_point(self._handle, lib.GHOSTTY_POINT_TAG_SCREEN, point)
        return None if is_gone else int(point.y)


class Terminal:
    """Rows are numbered from the top of the scrollback, except the cursor's."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self._number = ffi.new("uint64_t*")

    @staticmethod
    def create(cols: int, rows: int) -> Terminal:
        return Terminal(_owned(lib.ghostty_terminal_new, "GhosttyTerminal", lib.ghostty_terminal_free, cols, rows))

    @staticmethod
    def from_snapshot(snapshot: bytes, *, history: bool = True) -> Terminal:
        """Without `history` it may lack the older scrollback. It can be copied at once, even inside a sequence."""
        create, free = lib.ghostty_snapshot_decoder_new_buf, lib.ghostty_snapshot_decoder_free
        decoder = _owned(create, "GhosttySnapshotDecoder", free, snapshot, len(snapshot))
        retain = lib.GHOSTTY_SNAPSHOT_DECODER_OPT_RETAIN_CONTINUATION
        check(lib.ghostty_snapshot_decoder_set(decoder, retain, ffi.new("bool*", True)))
        decode = lib.ghostty_snapshot_decoder_decode if history else lib.ghostty_snapshot_decoder_ready
        handle = ffi.new("GhosttyTerminal*")
        check(decode(decoder, handle))
        ffi.release(decoder)
        return Terminal(ffi.gc(handle[0], lib.ghostty_terminal_free))

    def snapshot(self) -> bytes:
        return _allocated(lib.ghostty_snapshot_encode_alloc, self.handle)

    def copy(self, *, history: bool) -> Terminal:
        """A twin to question destructively."""
        return Terminal.from_snapshot(self.snapshot(), history=history)

    def write(self, data: bytes) -> None:
        lib.ghostty_terminal_vt_write(self.handle, data, len(data))

    def finish_sequence(self, data: bytes) -> int:
        """Write only what completes the sequence in progress; returns how many bytes that took."""
        used = ffi.new("size_t*")
        unfinished = lib.ghostty_terminal_vt_write_until_ground(self.handle, data, len(data), used)
        return len(data) if unfinished else int(used[0])

    def unfinished_sequence(self) -> bytes:
        return _allocated(lib.ghostty_terminal_continuation_alloc, self.handle)

    def resize(self, cols: int, rows: int, cell_width: int, cell_height: int) -> None:
        # With autowrap off, libghostty would cut lines for good instead of reflowing them.
        wraps = self.mode(_AUTOWRAP)
        self.set_mode(_AUTOWRAP, True)
        check(lib.ghostty_terminal_resize(self.handle, cols, rows, cell_width, cell_height))
        self.set_mode(_AUTOWRAP, bool(wraps))

    def interject(self, data: bytes) -> None:
        """Write sequences of our own, even in the middle of one of the program's."""
        self.write(data if self.between_sequences else CANCEL + data + self.unfinished_sequence())

    def compress(self) -> None:
        result = ffi.new("GhosttyTerminalCompressionResult*")
        check(lib.ghostty_terminal_compress(self.handle, lib.GHOSTTY_TERMINAL_COMPRESSION_MODE_FULL, result))

    def set(self, option: str, value: Any) -> None:
        check(lib.ghostty_terminal_set(self.handle, getattr(lib, f"GHOSTTY_TERMINAL_OPT_{option}"), value))

    def set_mode(self, number: int, value: bool) -> None:
        """Unlike a sequence, this is safe in the middle of a character."""
        self.set("MODE", ffi.new("GhosttyTerminalModeConfig*", [number, value]))

    def get(self, key: str, ctype: str) -> Any:
        """A pointer to the value, or None if it is not set."""
        out = sized(ctype) if ctype == "GhosttyStyle" else ffi.new(ctype if "[" in ctype else f"{ctype}*")
        missing = lib.ghostty_terminal_get(self.handle, getattr(lib, f"GHOSTTY_TERMINAL_DATA_{key}"), out)
        return None if missing else out

    def number(self, key: str) -> int:
        """One of any width, since libghostty is built only for little-endian machines."""
        self._number[0] = 0
        check(lib.ghostty_terminal_get(self.handle, getattr(lib, f"GHOSTTY_TERMINAL_DATA_{key}"), self._number))
        return int(self._number[0])

    def mode(self, number: int, *, ansi: bool = False) -> bool | None:
        """None for a mode that libghostty does not know."""
        config = ffi.new("GhosttyTerminalModeConfig*", [number & 0x7FFF | ansi << 15, False])
        unknown = lib.ghostty_terminal_get(self.handle, lib.GHOSTTY_TERMINAL_DATA_MODE, config)
        return None if unknown else bool(config.value)

    def changed_colours(self) -> dict[bytes, bytes]:
        """The colours that the program changed, by their OSC selector."""

        def rgb(key: str, ctype: str) -> bytes:
            value = self.get(f"COLOR_{key}", ctype)
            return b"" if value is None else bytes(ffi.buffer(value))

        changed = {}
        for slot, key in _COLOURS.items():
            if (now := rgb(key, "GhosttyColorRgb")) != rgb(f"{key}_DEFAULT", "GhosttyColorRgb"):
                changed[b"%d" % slot] = now
        palette, default = (rgb(key, "uint8_t[768]") for key in ("PALETTE", "PALETTE_DEFAULT"))
        for index in range(256 if palette != default else 0):
            if (now := palette[3 * index : 3 * index + 3]) != default[3 * index : 3 * index + 3]:
                changed[b"4;%d" % index] = now
        return changed

    @property
    def cols(self) -> int:
        return self.number("COLS")

    @property
    def rows(self) -> int:
        return self.number("ROWS")

    @property
    def history_rows(self) -> int:
        return self.number("SCROLLBACK_ROWS")

    @property
    def cursor(self) -> tuple[int, int]:
        return self.number("CURSOR_X"), self.number("CURSOR_Y")

    @property
    def on_alternate_screen(self) -> bool:
        return bool(self.number("ACTIVE_SCREEN"))

    @property
    def between_sequences(self) -> bool:
        return bool(self.number("VT_GROUND"))

    def ref(self, x: int, y: int) -> Any:
        """A reference to a cell, valid until the terminal next changes."""
        ref = ffi.new("GhosttyGridRef*", _EMPTY_REF)
        check(_grid_ref(self.handle, (lib.GHOSTTY_POINT_TAG_SCREEN, x | y << 32, 0), ref))
        return ref

    def pin(self, y: int) -> Pin:
        handle = ffi.new("GhosttyTrackedGridRef*")
        check(_track(self.handle, (lib.GHOSTTY_POINT_TAG_SCREEN, y << 32, 0), handle))
        return Pin(handle[0])

    def row_has(self, y: int, flag: str) -> bool:
        row, value = ffi.new("GhosttyRow*"), ffi.new("bool*")
        check(lib.ghostty_grid_ref_row(self.ref(0, y), row))
        check(lib.ghostty_row_get(row[0], getattr(lib, f"GHOSTTY_ROW_DATA_{flag}"), value))
        return bool(value[0])

    def line_start(self, y: int) -> int:
        """The first row of the soft-wrapped line that holds row `y`."""
        while y and self.row_has(y - 1, "WRAP"):
            y -= 1
        return y

    def cell(self, x: int, y: int) -> int:
        check(lib.ghostty_grid_ref_cell(self.ref(x, y), self._number))
        return int(self._number[0])

    def cells_before(self, end: int, y: int) -> Iterator[int]:
        """From right to left."""
        ref = self.ref(0, y)
        for ref.x in reversed(range(end)):
            check(lib.ghostty_grid_ref_cell(ref, self._number))
            yield self._number[0]

    def width_at(self, x: int, y: int) -> int:
        """One of libghostty's `GHOSTTY_CELL_WIDE_` values."""
        return self.cell(x, y) >> WIDE_SHIFT & 3

    def cells(self, rows: list[int]) -> Iterator[bytes]:
        """The packed cells, eight bytes each, of each of these ascending rows."""
        state = _owned(lib.ghostty_render_state_new, "GhosttyRenderState", lib.ghostty_render_state_free)
        walker = _owned(
            lib.ghostty_render_state_row_iterator_new,
            "GhosttyRenderStateRowIterator",
            lib.ghostty_render_state_row_iterator_free,
        )
        walker_slot, view = ffi.new("GhosttyRenderStateRowIterator*", walker), ffi.new("GhosttyCellsView*")
        height, lowest_top = self.rows, self.history_rows
        at = bottom = -1
        for y in rows:
            if y > bottom:
                top = min(y, lowest_top)
                at, bottom = top - 1, top + height - 1
                _scroll_viewport(self.handle, (lib.GHOSTTY_SCROLL_VIEWPORT_ROW, top, 0))
                check(lib.ghostty_render_state_update(state, self.handle))
                _scroll_viewport(self.handle, (lib.GHOSTTY_SCROLL_VIEWPORT_BOTTOM, 0, 0))
                check(lib.ghostty_render_state_get(state, lib.GHOSTTY_RENDER_STATE_DATA_ROW_ITERATOR, walker_slot))
            while at < y:
                lib.ghostty_render_state_row_iterator_next(walker)
                at += 1
            check(lib.ghostty_render_state_row_get(walker, lib.GHOSTTY_RENDER_STATE_ROW_DATA_CELLS_RAW, view))
            yield bytes(ffi.buffer(view.ptr, view.len * 8))

    def format(self, first: int, end: int, *, vt: bool = False, unwrap: bool = False, trim: bool = False) -> bytes:
        """Rows `first` up to `end`, without the blank ones at the end."""
        if first >= end:
            return b""
        options = self._format_options(vt)
        options.unwrap, options.trim = unwrap, trim
        last = self.cols - 1
        # Selecting the gap left by a wide character that wrapped would select that character too.
        last -= self.width_at(last, end - 1) == lib.GHOSTTY_CELL_WIDE_SPACER_HEAD
        return self._format(options, self.ref(0, first), self.ref(last, end - 1))

    def format_state(self, terminal: tuple[str, ...] = (), screen: tuple[str, ...] = ()) -> bytes:
        """The sequences that set the named parts of the state, for those with no getter."""
        options, corner = self._format_options(vt=True), self.ref(0, self.history_rows)
        content = self._format(options, corner, corner)  # the formatter cannot leave it out
        for part in terminal:
            setattr(options.extra, part, True)
        for part in screen:
            setattr(options.extra.screen, part, True)
        both = self._format(options, corner, corner)
        # Tab stops come before the content, and everything else after it.
        return both.removesuffix(content) if terminal == ("tabstops",) else both.removeprefix(content)

    def _format_options(self, vt: bool) -> Any:
        options = sized("GhosttyFormatterTerminalOptions")
        options.extra.size, options.extra.screen.size = (ffi.sizeof(options.extra), ffi.sizeof(options.extra.screen))
        options.emit = lib.GHOSTTY_FORMATTER_FORMAT_VT if vt else lib.GHOSTTY_FORMATTER_FORMAT_PLAIN
        return options

    def _format(self, options: Any, start: Any, end: Any) -> bytes:
        selection = sized("GhosttySelection")
        selection.start, selection.end = start[0], end[0]
        options.selection = selection
        formatter = _owned(
            lib.ghostty_formatter_terminal_new, "GhosttyFormatter", lib.ghostty_formatter_free, self.handle, options[0]
        )
        return stand_ins.take_out(_allocated(lib.ghostty_formatter_format_alloc, formatter))
