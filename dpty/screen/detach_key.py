"""Finding the detach and switch keys in what a terminal sends, in any of their three encodings. No I/O."""

from __future__ import annotations

import re

from dpty.errors import InvalidInput
from dpty.screen.sequences import PASTE_END, PASTE_START

_ESCAPE_SECONDS, SEQUENCE_SECONDS = 0.005, 0.25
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
        raise InvalidInput(f"{name[:40]!r} cannot be used as a key; use one like 'ctrl-\\' or 'ctrl-b', or 'none'")
    return {"space": " ", "@": " ", "backslash": "\\"}.get(match[1], match[1])


def way_out(name: str) -> str:
    """How a watcher with this detach key leaves, in words."""
    return "Ctrl-" + (parse(name) or "c").upper().replace(" ", "Space")


def own_keys(leave: str, switch: str, *, read_only: bool) -> DetachKey | None:
    """A watcher has no switch key, which would lead it to sessions that it could type into."""
    characters = [each for each in (parse(leave), None if read_only else parse(switch)) if each]
    return DetachKey(*characters) if characters else None


class DetachKey:
    def __init__(self, *characters: str) -> None:
        """One or two."""
        self._characters = characters
        self._byte, self._other_byte = ord(characters[0]) & 0x1F, ord(characters[-1]) & 0x1F
        self._pattern = re.compile(b"[\\x%02x\\x%02x]|%s" % (self._byte, self._other_byte, _SEQUENCE))
        self.pressed: str | None = None  # the one that was found last
        self._tail = b""  # input that may turn out to be the start of a sequence
        self._released = 0  # how much of the tail the program already has
        self._pasting = False

    @property
    def held(self) -> bytes:
        return b"" if self._pasting else self._tail[self._released :]

    @property
    def patience(self) -> float:
        """How long to withhold `held`."""
        return _ESCAPE_SECONDS if len(self.held) == 1 else SEQUENCE_SECONDS

    def release(self) -> bytes:
        """Stop withholding the tail, which was probably a key of its own. It can still complete a match."""
        held, self._released = self.held, len(self._tail)
        return held

    def feed(self, data: bytes) -> tuple[bytes, bool]:
        """What the program should get, and whether one of the keys came after that."""
        if not (self._tail or 0x1B in data or self._byte in data or self._other_byte in data):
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
            self.pressed = next((each for each in self._characters if _is_key(each, match)), None)
            if self.pressed:
                return text[start : match.start()], True
            self._pasting, at = match[0] == PASTE_START, match.end()
        unfinished = _UNFINISHED.search(text, max(at, len(text) - 60))
        cut = unfinished.start() if unfinished else len(text)
        given = len(text) if self._pasting else max(start, cut)
        self._tail, self._released = text[cut:], given - cut
        return text[start:given], False


def _is_key(character: str, match: re.Match[bytes]) -> bool:
    if len(match[0]) == 1:
        return match[0][0] == ord(character) & 0x1F
    if match["event"] == _RELEASE:
        return False
    wanted = {ord(character), ord("@")} if character == " " else {ord(character)}  # both send a zero
    modifiers = (int(match["mods"] or match["xterm_mods"] or 1) - 1) & ~_LOCKS
    if modifiers == _CTRL | _SHIFT:
        shifted = wanted & _KEYS_UNDER.keys()
        if code := match["shifted"] or match["xterm_key"]:
            return int(code) in shifted
        return int(match["key"]) in [_KEYS_UNDER[each] for each in shifted]
    codes = [int(code) for code in (match["key"], match["base"], match["xterm_key"]) if code]
    if match["xterm_key"]:
        codes = [ord(chr(code).lower()) for code in codes if code < 128]  # Caps Lock changes the letter
    elif codes and codes[0] < 128:
        codes = codes[:1]  # the base-layout key is for layouts with no Latin letters
    return modifiers == _CTRL and not wanted.isdisjoint(codes)
