"""Characters that take no cell, such as U+200B and the marks of direction. libghostty drops them, so it is given
stand-ins that it keeps: an unused variation selector where there is a character to cling to, or else a private one."""

from __future__ import annotations

import re
from itertools import groupby

from dpty.screen.ghostty import CONTENT_SHIFT, WIDE_SHIFT, Terminal, lib

_CODES = (0x61C, 0x180E, 0x200B, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2060, 0x2070), 0xFEFF)
CHARACTERS = "".join(map(chr, _CODES))
_CHARACTERS = [character.encode() for character in CHARACTERS]
_CLINGING = {character: chr(0xE01EF - at).encode() for at, character in enumerate(_CHARACTERS)}
_ALONE = {character: chr(0x10FFFD - at).encode() for at, character in enumerate(_CHARACTERS)}
_REAL = {stand_in: character for table in (_CLINGING, _ALONE) for character, stand_in in table.items()}
_BY_START = groupby(_CHARACTERS, lambda character: character[:-1])
_INVISIBLE = re.compile(  # by their first bytes, which is much quicker than one by one
    b"(%s)" % b"|".join(b"%s[%s]" % (start, bytes(each[-1] for each in group)) for start, group in _BY_START)
)
_ONLY_COLOUR = 2  # in a cell's tag: its content is a background colour, not a character
_STAND_IN = re.compile(b"|".join(_REAL))


def write(terminal: Terminal, data: bytes) -> None:
    first, *rest = [data] if data.isascii() else _INVISIBLE.split(data)
    terminal.write(first)
    for character, after in zip(rest[::2], rest[1::2], strict=True):
        if terminal.between_sequences:
            character = (_CLINGING if _follows_text(terminal) else _ALONE)[character]
        terminal.write(character + after)


def put_back(text: bytes) -> bytes:
    return _STAND_IN.sub(lambda found: _REAL[found[0]], text) if b"\xf3" in text or b"\xf4" in text else text


def _follows_text(terminal: Terminal) -> bool:
    x, y = terminal.cursor
    x, y = x - 1 + terminal.number("CURSOR_PENDING_WRAP"), y + terminal.history_rows
    return x >= 0 and has_text(terminal.cell(x, y))


def has_text(cell: int) -> bool:
    is_second_half = cell >> WIDE_SHIFT & 3 == lib.GHOSTTY_CELL_WIDE_SPACER_TAIL
    return bool(is_second_half or (not cell & _ONLY_COLOUR and cell >> CONTENT_SHIFT & 0x1FFFFF))
