"""Letters that take no cell in some terminals, though libghostty would always give them one. No I/O.

Such terminals keep a cluster as narrow as its first letter. So libghostty is given, for each later letter, three unused
variation selectors that spell out its UTF-8. Those cling to the cell before, and are turned back when it is read.
"""

from __future__ import annotations

import re
from functools import cache

from dpty.screen.traits import NARROW_CONJUNCTS

_SELECTOR = b"\xf3\xa0\x85"  # the first bytes of U+E0140 to U+E017F
_STAND_IN = re.compile(rb"%s([\x80-\x8a])%s([\x80-\xbf])%s([\x80-\xbf])" % ((_SELECTOR,) * 3))
# By Unicode's rules for clusters, spacing marks join the letter before, but for these. A Thai and a Lao vowel do too.
_NEVER_JOINED = (
    "[\u102b\u102c\u1038\u1062-\u1064\u1067-\u106d\u1083\u1087-\u108c\u108f\u109a-\u109c\u1a61-\u1a64\uaa7b\uaa7d]"
)
_ALSO_JOINED = "\u0e33\u0eb3"
_CONSONANT_AFTER_VIRAMA = (
    "(?<=[\u094d\u09cd\u0acd\u0b4d\u0c4d\u0d4d])"
    "[\u0915-\u0939\u0958-\u095f\u0995-\u09b9\u0a95-\u0ab9\u0b15-\u0b39\u0c15-\u0c39\u0d15-\u0d3a]"
)
_CONTROL_STRING = "\x1b[]P_^X][^\a\x1b]*"
_UNFINISHED_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")


class StandIns:
    def __init__(self, joins: tuple[str, ...]) -> None:
        letters = f"(?<=[ \x80-\U0010ffff])[{_spacing_marks()}]"
        if NARROW_CONJUNCTS in joins:
            letters += f"|{_CONSONANT_AFTER_VIRAMA}"
        self._pattern = re.compile(f"{_CONTROL_STRING}|({letters})")
        self._last = "\n"

    def put_in(self, data: bytes, *, follows_sequence: bool) -> bytes:
        """`data` must not begin inside a sequence, or end inside a character."""
        text = ("\n" if follows_sequence else self._last) + data.decode(errors="surrogateescape")
        self._last = text[-1]
        return self._pattern.sub(_stand_in, text)[1:].encode(errors="surrogateescape")


@cache
def _spacing_marks() -> str:
    import unicodedata  # few sessions need it

    marks = "".join(each for each in map(chr, range(0x900, 0xAC00)) if unicodedata.category(each) == "Mc")
    return re.sub(_NEVER_JOINED, "", marks) + _ALSO_JOINED


def whole_characters(data: bytes) -> tuple[bytes, bytes]:
    """And the start of one more."""
    unfinished = _UNFINISHED_CHARACTER.search(data, max(0, len(data) - 3))
    return (data[: unfinished.start()], unfinished[0]) if unfinished else (data, b"")


def take_out(text: bytes) -> bytes:
    return _STAND_IN.sub(_letter, text) if b"\xf3" in text else text


def _stand_in(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    code = ord(match[1])
    return "".join(chr(0xE0140 + (code >> shift & 63)) for shift in (12, 6, 0))


def _letter(match: re.Match[bytes]) -> bytes:
    letter = bytes([match[1][0] | 0xE0]) + match[2] + match[3]
    return letter if letter >= "\u0900".encode() else match[0]
