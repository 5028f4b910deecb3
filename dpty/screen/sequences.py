"""Fixed escape sequences, for code that has no screen model to ask."""

import re

CANCEL = b"\x18"  # abandons a half-written sequence
ALTERNATE_SCREEN_MODES = (1049, 1047, 47)
PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"
PUSH_TITLE, POP_TITLE = b"\x1b[22;0t", b"\x1b[23;0t"
PLAIN_PEN = b'\x1b[m\x1b]8;;\x1b\\\x1b[0"q\x1b(B\x1b)B\x0f'
# In two parts, since some terminals move the screen into their scrollback when all of it is erased at once.
ERASE_PAGE = b"\x1b[1;2H\x1b[J\x1b[H\x1b[2K"

# Undoes whatever programs commonly set. Leaving the alternate screen and clearing margins both move
# the cursor, hence the saves; each screen has a keyboard stack of its own, hence the two pops.
RESET_EVERYTHING = (
    CANCEL
    + b"\x1b[?2026l\x1b[<8u\x1b7\x1b[?1049l\x1b[<8u\x1b[>4m\x1b7\x1b[?69l\x1b[r\x1b8\x1b>\x1b[4l"
    + b"".join(b"\x1b[?%dl" % mode for mode in (1, 5, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016))
    + b"\x1b[?2004l\x1b[?2031l\x1b[?2048l\x1b[?7h\x1b[?25h\x1b[0 q"
    + b"\x1b]104\x1b\\\x1b]110\x1b\\\x1b]111\x1b\\\x1b]112\x1b\\"
    + PLAIN_PEN
)


def move(x: int, y: int) -> bytes:
    return b"\x1b[%d;%dH" % (y + 1, x + 1)


def strip(data: bytes) -> bytes:
    """Without its whole escape sequences."""
    return re.sub(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[]P_^X][^\a\x1b]*(?:\a|\x1b\\)|[ -/]*[0-OQ-WYZ\\`-~])", b"", data)


def fresh_page(rows: int) -> bytes:
    """Scroll what is above the cursor into the scrollback, and start at the top of a blank screen."""
    return b"\r" + b"\n" * (rows - 1) + b"\x1b[H\x1b[J"
