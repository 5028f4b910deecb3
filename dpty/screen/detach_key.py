"""Finding the detach key in what a terminal sends, in any of its three encodings. No I/O."""

from __future__ import annotations

import re

from dpty.errors import InvalidInput
from dpty.screen.sequences import PASTE_END, PASTE_START

_SHIFT, _CTRL, _LOCKS = 1, 4, 64 | 128  # the locks are Caps and Num
# Under the kitty protocol a terminal may name only the key under a shifted character, here as on most keyboards.
_KEYS_UNDER = {ord("^"): ord("6"), ord("_"): ord("-"), ord("@"): ord("2")}
_RELEASE = b"3"
_SEQUENCE = (
    rb"\x1b\[(?:(?P<key>\d{1,7})(?::(?P<shifted>\d{0,7})(?::(?P<base>\d{1,7}))?)?;(?P<mods>\d{1,3})(?::(?P<event>\d))?(?:;[\d:]{0,20})?u"
    rb"|27;(?P<xterm_mods>\d{1,3});(?P<xterm_key>\d{1,7})~|200~)"
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[\d:;]{0,56})?\Z")


def parse(name: str) -> str | None:
    """The character that goes with Ctrl, or None for `none`."""
    tidy = name.strip().lower()
    if tidy == "none":
        return None
    # Not h, i, j, m or [, which a terminal cannot tell from Backspace, Tab, Enter and Escape.
    match = re.fullmatch(r"(?:(?:ctrl|control|c) ?[-+] ?|\^)([a-gkln-z\\\]^_@]|space|backslash)", tidy)
    if not match:
        raise InvalidInput(f"{name[:40]!r} cannot be the detach key; use one like 'ctrl-\\' or 'ctrl-b', or 'none'")
    return {"space": " ", "@": " ", "backslash": "\\"}.get(match[1], match[1])


class DetachKey:
    def __init__(self, character: str) -> None:
        self._codes = {ord(character), ord("@")} if character == " " else {ord(character)}  # both send a zero
        self._shifted_codes = self._codes & _KEYS_UNDER.keys()
        self._byte = bytes([ord(character) & 0x1F])
        self._pattern = re.compile(re.escape(self._byte) + b"|" + _SEQUENCE)
        self._tail = b""  # input that may turn out to be the start of a sequence
        self._released = 0  # how much of the tail the program already has
        self._pasting = False

    @property
    def held(self) -> bytes:
        return b"" if self._pasting else self._tail[self._released :]

    def release(self) -> bytes:
        """Stop withholding the tail, which was probably a key of its own. It can still complete a match."""
        held, self._released = self.held, len(self._tail)
        return held

    def feed(self, data: bytes) -> tuple[bytes, bool]:
        """What the program should get, and whether the key came after that."""
        if not (self._tail or 0x1B in data or self._byte[0] in data):
            return data, False
        text, start, at = self._tail + data, self._released, 0
        while True:
            if self._pasting:
                end = text.find(PASTE_END, at)
                if end < 0:
                    break
                self._pasting, at = False, end + len(PASTE_END)
            match = self._pattern.search(text, at)
            if not match:
                break
            if self._is_key(match):
                return text[start : match.start()], True
            self._pasting, at = match[0] == PASTE_START, match.end()
        unfinished = _UNFINISHED.search(text, max(at, len(text) - 60))
        cut = unfinished.start() if unfinished else len(text)
        given = len(text) if self._pasting else max(start, cut)
        self._tail, self._released = text[cut:], given - cut
        return text[start:given], False

    def _is_key(self, match: re.Match[bytes]) -> bool:
        if match[0] == self._byte:
            return True
        if match["event"] == _RELEASE:
            return False
        modifiers = (int(match["mods"] or match["xterm_mods"] or 1) - 1) & ~_LOCKS
        if modifiers == _CTRL | _SHIFT:
            if character := match["shifted"] or match["xterm_key"]:
                return int(character) in self._shifted_codes
            return int(match["key"]) in [_KEYS_UNDER[code] for code in self._shifted_codes]
        codes = [int(code) for code in (match["key"], match["base"], match["xterm_key"]) if code]
        if match["xterm_key"]:
            codes = [ord(chr(code).lower()) for code in codes if code < 128]  # Caps Lock changes the letter
        elif codes and codes[0] < 128:
            codes = codes[:1]  # the base-layout key is for layouts with no Latin letters
        return modifiers == _CTRL and not self._codes.isdisjoint(codes)
