"""The sequences that make a fresh terminal equal the model, and those that undo them.

Both are built from state, never from the program's bytes, so they hold no query, clipboard write
or notification.
"""

from __future__ import annotations

import re

from dpty.screen import prompt_marks
from dpty.screen.ghostty import ScreenError, string
from dpty.screen.paint import Painter, cursor_position, printable, sgr
from dpty.screen.sequences import ALTERNATE_SCREEN_MODES, CANCEL, ERASE_PAGE, PLAIN_PEN, POP_TITLE, PUSH_TITLE, move
from dpty.screen.traits import CLUSTERING, PREFERENCES, SET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from dpty.screen.ghostty import Terminal
    from dpty.screen.model import Screen

_ORIGIN, _CURSOR_VISIBLE, _KEYPAD, _SIDE_MARGINS = 6, 25, 66, 69
_ON_BY_DEFAULT = {7, 8, _CURSOR_VISIBLE, 1007, 1035, 1036}  # for a terminal that has not said
# These act when set, rather than describe a state, or are restored with the cursor.
_NOT_REPLAYED = {2, 3, 1048, 2026, _ORIGIN, _KEYPAD, _SIDE_MARGINS, *ALTERNATE_SCREEN_MODES}
_DRAWING_MODES = (7, _CURSOR_VISIBLE, 45, 1045, CLUSTERING, 2031, 2033, 2048)  # and those that only report
_INSERT = 4
_ANSI_MODES = (_INSERT, 20)  # and newline
_KEYBOARD_STACK_DEPTH = 8
_PEN_PARTS = ("hyperlink", "protection", "charsets")
_TO_MAIN_SCREEN = b"\x1b[?47l"  # the one switch that neither clears a screen nor restores a cursor


def restore(screen: Screen, lines: int | None = None, place: str | None = None) -> Iterator[bytes]:
    """In pieces, for a blank terminal of the same size with its cursor at the top.

    The scrollback is cut to `lines`, and to what has come since `place`.
    """
    terminal = screen.terminal
    if terminal.on_alternate_screen:
        main = _copy(terminal, _TO_MAIN_SCREEN, history=True)
        yield from _contents(screen, main, _unseen(screen, main, place, lines))
        switch = next((mode for mode in ALTERNATE_SCREEN_MODES if terminal.mode(mode)), 1049)
        yield _pushes(_keyboard_stack(main)) + _saved_cursor(main, keep_pen=switch == 1049)
        yield b"\x1b[?%dh%s\x1b[H\x1b[J" % (switch, PLAIN_PEN)
    if CLUSTERING in screen.settings.modes:  # it must come before the text that was drawn under it
        yield _set_mode(CLUSTERING, screen.settings.modes[CLUSTERING])
    yield from _contents(screen, terminal, _unseen(screen, terminal, place, lines))
    twin = _copy(terminal)
    yield b"".join(
        [
            _pushes(_keyboard_stack(twin)),
            _saved_cursor(twin),
            _tab_stops(terminal),
            _cursor(terminal),
            *(_set_mode(mode, on) for mode, on in _private_modes(screen).items() if mode != CLUSTERING),
            *(b"\x1b[%dh" % mode for mode in _ANSI_MODES if terminal.mode(mode, ansi=True)),
            _keys_and_colours(screen),
            *(_osc(b"2", title) + PUSH_TITLE for title in screen.settings.titles),
            _osc(b"2", screen.raw_title) or (b"\x1b]2;\x1b\\" if any(screen.settings.titles) else b""),
            _osc(b"7", string(terminal.get("PWD", "GhosttyString"))),
            terminal.unfinished_sequence() + screen.widths.held,
        ]
    )


def leave(screen: Screen) -> bytes:
    """Undo all that the program set, and put the cursor at the start of a free line on the main screen."""
    twin = _copy(screen.terminal)
    return _undo(screen, twin) + _free_line(twin)


def wipe(screen: Screen) -> bytes:
    """Undo all that the program set, and blank the main screen without scrolling it, ready for another restore."""
    return _undo(screen, _copy(screen.terminal)) + ERASE_PAGE


def repaint(screen: Screen, lines: int) -> bytes | None:
    """For a terminal that has missed only drawing, and `lines` of scrollback. None under a mode that would spoil it."""
    terminal = screen.terminal
    if terminal.mode(_ORIGIN) or terminal.mode(_SIDE_MARGINS) or terminal.mode(_INSERT, ansi=True):
        return None
    begin = b"\x1b[?2026h\x1b[?25l\x1b[?7h\x1b[r" + PLAIN_PEN + ERASE_PAGE
    modes = (_set_mode(mode, bool(terminal.mode(mode))) for mode in (7, _CURSOR_VISIBLE))
    return b"".join([begin, *_contents(screen, terminal, lines), _cursor(terminal), *modes, b"\x1b[?2026l"])


def scrolled(screen: Screen, place: str, lines: int | None) -> Iterator[bytes]:
    """The whole lines that have gone into the scrollback since `place`. None while the main screen is hidden."""
    terminal = screen.terminal
    first = max(screen.first_row(terminal), terminal.history_rows - _unseen(screen, terminal, place, lines))
    end = terminal.line_start(terminal.history_rows)
    return Painter(terminal).history(first, end, links=screen.settings.used_links)


def input_modes(screen: Screen) -> tuple[bytes, bytes]:
    """What sets all but the modes that affect drawing, and what undoes that."""
    terminal = screen.terminal
    modes = {mode: on for mode, on in _private_modes(screen).items() if mode not in _DRAWING_MODES}
    flags = terminal.number("KITTY_KEYBOARD_FLAGS")
    do = [*(_set_mode(mode, on) for mode, on in modes.items()), _pushes([flags] if flags else [])]
    do += [_keys_and_colours(screen), _osc(b"2", screen.raw_title)]
    undo = [_set_mode(mode, not on) for mode, on in modes.items() if on != _starts_on(screen, mode)]
    return b"".join(do), b"".join([*undo, _pops([flags] if flags else []), _usual_keys_and_colours(screen)])


def saved_places(screen: Screen, lines: int | None) -> dict[str, int]:
    """How many rows of this restore's scrollback each terminal has."""
    if not (counts := screen.places.counts()):
        return {}
    terminal = screen.terminal
    main = _copy(terminal, _TO_MAIN_SCREEN, history=True) if terminal.on_alternate_screen else terminal
    first = max(screen.first_row(main), 0 if lines is None else main.history_rows - lines)
    return {name: seen - first for name, seen in counts.items() if seen > first}


def last_filled_row(terminal: Terminal) -> int:
    """On the screen, or -1 if that is blank."""
    shown = terminal.format(terminal.history_rows, terminal.history_rows + terminal.rows, trim=True).rstrip(b"\n")
    return shown.count(b"\n") if shown else -1


def _unseen(screen: Screen, terminal: Terminal, place: str | None, lines: int | None) -> int:
    """How many rows of scrollback to send."""
    history = terminal.history_rows
    unseen = history - terminal.line_start(min(screen.places.seen(place), history))
    return unseen if lines is None else min(lines, unseen)


def _keys_and_colours(screen: Screen) -> bytes:
    terminal = screen.terminal
    out = [
        b"\x1b=" if terminal.mode(_KEYPAD) else b"",
        b"\x1b[>4;%dm" % level if (level := screen.settings.modify_other_keys) else b"",
        b"\x1b[%d q" % shape if (shape := screen.settings.cursor_shape) else b"",
        *(_osc(slot, b"rgb:" + rgb.hex("/").encode()) for slot, rgb in terminal.changed_colours().items()),
    ]
    return b"".join(out)


def _usual_keys_and_colours(screen: Screen) -> bytes:
    colours = {slot.partition(b";")[0] for slot in screen.terminal.changed_colours()}
    out = [
        b"\x1b>" if screen.terminal.mode(_KEYPAD) else b"",
        b"\x1b[>4m" if screen.settings.modify_other_keys else b"",
        b"\x1b[0 q" if screen.settings.cursor_shape else b"",
        *(b"\x1b]%d\x1b\\" % (100 + int(slot)) for slot in sorted(colours)),
    ]
    return b"".join(out)


def _undo(screen: Screen, twin: Terminal) -> bytes:
    """Leaves the twin on the main screen."""
    terminal = screen.terminal
    out = [b"" if terminal.between_sequences else CANCEL, b"\x1b[?2026l" if terminal.mode(2026) else b""]
    if terminal.on_alternate_screen:
        out += [_pops(_keyboard_stack(twin)), b"\x1b[?1049l"]
        twin.write(b"\x1b[?1049l")
    changed = [mode for mode, on in _private_modes(screen).items() if on != _starts_on(screen, mode)]
    changed += [mode for mode in (_ORIGIN, _SIDE_MARGINS) if terminal.mode(mode) or twin.mode(mode)]
    out += [
        _pops(_keyboard_stack(twin)),
        *(_set_mode(mode, _starts_on(screen, mode)) for mode in changed),
        *(b"\x1b[%dl" % mode for mode in _ANSI_MODES if terminal.mode(mode, ansi=True)),
        _usual_keys_and_colours(screen),
        POP_TITLE * len(screen.settings.titles),
        _set_tab_stops(range(9, terminal.cols + 1, 8)) if _tab_stops(terminal) else b"",
        PLAIN_PEN,
        b"\x1b[r",
    ]
    return b"".join(out)


def text(screen: Screen, *, scrollback: bool = False, ansi: bool = False, unwrap: bool = False) -> str:
    """What the terminal shows. With `scrollback`, all of the main screen's history comes first."""
    terminal = screen.terminal
    parts = []
    if scrollback and terminal.on_alternate_screen:
        main = _copy(terminal, _TO_MAIN_SCREEN, history=True)
        parts.append(_text(main, screen.first_row(main), ansi, unwrap))
    parts.append(_text(terminal, screen.first_row(terminal) if scrollback else terminal.history_rows, ansi, unwrap))
    return "".join(part + "\n" for part in parts if part)


def _text(terminal: Terminal, first: int, ansi: bool, unwrap: bool) -> str:
    end = terminal.history_rows + terminal.rows
    formatted = terminal.format(first, end, vt=ansi, unwrap=unwrap, trim=not unwrap)
    return formatted.decode(errors="replace").replace("\r\n", "\n").rstrip("\n")


def _copy(terminal: Terminal, then: bytes = b"", *, history: bool = False) -> Terminal:
    try:
        twin = terminal.copy(history=history)
    except ScreenError:  # it is inside a sequence too long to have been kept
        terminal.write(CANCEL)
        twin = terminal.copy(history=history)
    if not twin.between_sequences:
        twin.write(CANCEL)
    twin.write(then)
    return twin


def _contents(screen: Screen, terminal: Terminal, lines: int | None) -> Iterator[bytes]:
    painter, first = Painter(terminal), screen.first_row(terminal)
    if lines is not None:
        first = max(first, terminal.history_rows - lines)
    visible = max(first, terminal.line_start(terminal.history_rows))
    links, has_prompts = screen.settings.used_links, screen.settings.used_prompts
    if has_prompts:
        yield from prompt_marks.history(terminal, painter, first, visible, links=links)
    else:
        yield from painter.history(first, visible, links=links)
    rows = list(range(visible, terminal.history_rows + terminal.rows))
    painted = list(painter.rows(rows))
    for y in prompt_marks.prompt_rows(terminal, visible, visible + len(rows)) if has_prompts else ():
        painted[y - visible] = prompt_marks.marked(painted[y - visible])
    if terminal.on_alternate_screen:  # a character that the terminal measures differently then spoils only its line
        for y, row in enumerate(painted[:-1]):
            painted[y] = row[:-2] + move(0, y + 1) if row.endswith(b"\r\n") else row
    yield b"".join(painted).removesuffix(b"\r\n")


def _pen(terminal: Terminal) -> bytes:
    """For a terminal with the plain pen."""
    rest = re.sub(rb"\x1b[()*+]B", b"", terminal.format_state(screen=_PEN_PARTS))
    return sgr(terminal.get("CURSOR_STYLE", "GhosttyStyle")).encode() + rest


def _saved_cursor(twin: Terminal, *, keep_pen: bool = False) -> bytes:
    twin.write(b"\x1b]8;;\x1b\\\x1b8")
    return move(*twin.cursor) + _pen(twin) + b"\x1b7" + (b"" if keep_pen else PLAIN_PEN)


def _cursor(terminal: Terminal) -> bytes:
    """Margins, then position, then pen: setting margins moves the cursor."""
    margins = terminal.format_state(terminal=("scrolling_region",))
    out = (b"\x1b[?69h" if terminal.mode(_SIDE_MARGINS) else b"") + margins
    x, y, reprinted = cursor_position(terminal)
    if terminal.mode(_ORIGIN):
        out += b"\x1b[?6h"
        origin = {final: int(first) - 1 for first, final in re.findall(rb"(\d+);\d+([rs])", margins)}
        x, y = max(0, x - origin.get(b"s", 0)), max(0, y - origin.get(b"r", 0))
    return out + move(x, y) + reprinted + _pen(terminal)


def _free_line(twin: Terminal) -> bytes:
    (x, y), last = twin.cursor, last_filled_row(twin)
    return move(0, y) if x == 0 and last < y else move(0, max(y, last)) + b"\r\n"


def _private_modes(screen: Screen) -> dict[int, bool]:
    modes = {}
    for mode, was_set in screen.settings.modes.items():
        known = None if mode == CLUSTERING else screen.terminal.mode(mode)
        if mode not in _NOT_REPLAYED and mode != _CURSOR_VISIBLE:
            modes[mode] = was_set if known is None else known
    if not screen.terminal.mode(_CURSOR_VISIBLE):
        modes[_CURSOR_VISIBLE] = False
    return modes


def _starts_on(screen: Screen, mode: int) -> bool:
    said = screen.traits.mode(mode) if mode in PREFERENCES else None
    return said == SET if said else mode in _ON_BY_DEFAULT


def _set_mode(mode: int, on: bool) -> bytes:
    return b"\x1b[?%d%c" % (mode, b"lh"[on])


def _keyboard_stack(twin: Terminal) -> list[int]:
    """The kitty keyboard flags of the active screen, oldest first. Empties the twin's stack."""
    stack: list[int] = []
    for _ in range(_KEYBOARD_STACK_DEPTH):
        stack.append(twin.number("KITTY_KEYBOARD_FLAGS"))
        twin.write(b"\x1b[<u")
    while stack and not stack[-1]:
        stack.pop()
    return stack[::-1]


def _pushes(stack: list[int]) -> bytes:
    return b"".join(b"\x1b[>%du" % flags for flags in stack)


def _pops(stack: list[int]) -> bytes:
    return b"\x1b[<%du" % len(stack) if stack else b""


def _tab_stops(terminal: Terminal) -> bytes:
    stops = [int(column) for column in re.findall(rb"(\d+)G", terminal.format_state(terminal=("tabstops",)))]
    usual = range(9, terminal.cols + 1, 8)
    # A stop in the last column makes no difference, and libghostty leaves it out.
    return b"" if {*stops, terminal.cols} == {*usual, terminal.cols} else _set_tab_stops(stops)


def _set_tab_stops(columns: range | list[int]) -> bytes:
    return b"\x1b[3g" + b"".join(b"\x1b[%dG\x1bH" % column for column in columns)


def _osc(selector: bytes, value: bytes) -> bytes:
    return b"\x1b]%s;%s\x1b\\" % (selector, printable(value).encode()) if value else b""
