"""What a keeper tells a program in its terminal's place: libghostty's answers, corrected to be those of the terminal
that the user last attached, and the reports that a program can ask to be sent."""

from __future__ import annotations

import re

from dpty.screen import traits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.screen.ghostty import Terminal
    from dpty.screen.settings import Settings

FOCUS_IN, FOCUS_OUT = b"\x1b[I", b"\x1b[O"
_FOCUS_REPORTS, _SCHEME_REPORTS, _VISIBILITY_REPORTS = 1004, 2031, 2033
_MAY_BE_SEEN = b"\x1b[?999;1n"
_MODE = re.compile(rb"(?<=\x1b\[\?)(\d+);\d(?=\$y)")
_COLOUR = re.compile(rb"(?<=\x1b\])(1[012]|4;\d+);rgb:[\w/]+")


def corrected(terminal: Terminal, settings: Settings, known: traits.Traits, replies: bytes) -> bytes:
    def mode(match: re.Match[bytes]) -> bytes:
        number = int(match[1])
        if number in traits.RARE_MODES and not known.has(number):
            return b"%d;%d" % (number, traits.UNKNOWN_MODE)
        if number in traits.PREFERENCES and number not in settings.modes and (value := known.mode(number)):
            return b"%d;%d" % (number, value)
        return match[0]

    replies = _MODE.sub(mode, replies)
    if known.colours and b"rgb:" in replies:
        changed = terminal.changed_colours()
        own = {slot.encode(): f"{slot};{rgb}".encode() for slot, rgb in known.colours if slot.encode() not in changed}
        replies = _COLOUR.sub(lambda match: own.get(match[1], match[0]), replies)
    return replies


def on_attachment(terminal: Terminal, *, is_attached: bool) -> bytes:
    focus = (FOCUS_IN if is_attached else FOCUS_OUT) if terminal.mode(_FOCUS_REPORTS) else b""
    # The terminal may last have said that it was hidden, but `dpty screen` can look at any time.
    return focus + (_MAY_BE_SEEN if terminal.mode(_VISIBILITY_REPORTS) else b"")


def on_new_colours(terminal: Terminal, known: traits.Traits) -> bytes:
    return b"\x1b[?997;%dn" % (1 + known.is_light) if terminal.mode(_SCHEME_REPORTS) else b""
