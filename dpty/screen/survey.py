"""Asking a terminal for its traits, and picking the answers out of what it sends. No I/O.

A terminal answers in the order that it was asked, and skips what it does not know. The last question is one that every
terminal knows, so its answer ends the survey, and whatever follows belongs to the program.
"""

from __future__ import annotations

import re

from dpty.screen import traits
from dpty.screen.traits import Traits

_SAMPLES = {
    traits.SCRIPTS: "\u0938\u094d\u0924\u094d\u0930\u0940",
    "flags": "\U0001f1f3\U0001f1f4",
    "skin-tones": "\U0001f44d\U0001f3fd",
    "joiners": "\U0001f469\u200d\U0001f4bb",
    "selectors": "\u2764\ufe0f",
}
_WIDEST_SAMPLE = 8
# The first sample is three consonants in one conjunct, and a spacing vowel.
_SCRIPTS_BY_WIDTH = {
    1: (traits.NARROW_VOWELS, traits.NARROW_CONJUNCTS),
    2: (traits.SCRIPTS,),
    3: (traits.NARROW_VOWELS,),
}
_COLOURS = ("10", "11", "12", *(f"4;{index}" for index in range(16)))
_MODES = sorted({*traits.PREFERENCES, *traits.RARE_MODES, traits.SIZE_REPORTS})
_ANSWER = re.compile(
    rb"\x1b(?:\[\?(?P<mode>\d{1,5});(?P<value>\d)\$y|\[1;(?P<column>\d{1,4})R|(?P<last>\[\?[\d;]{0,99}c)"
    rb"|\](?P<slot>1[012]|4;\d\d?);(?P<colour>[^\a\x1b]{0,60})(?:\a|\x1b\\))"
)
_UNFINISHED = re.compile(rb"\x1b(?:\[(?:\?[\d;]{0,99}\$?|1(?:;\d{0,4})?)?|\](?:[14][ -~]{0,64}\x1b?)?)?\Z")


class Survey:
    def __init__(self, cols: int) -> None:
        self._unmeasured = list(_SAMPLES) if cols > _WIDEST_SAMPLE else []
        self._widths: dict[str, int] = {}
        self._colours: dict[str, bytes] = {}
        self._modes: dict[int, int] = {}
        self.held = b""  # input that may be the start of an answer
        self.is_over = False

    @property
    def has_answers(self) -> bool:
        return bool(self._widths or self._colours or self._modes)

    def questions(self) -> bytes:
        """For a terminal whose cursor is at the top of a blank screen, which is how they leave it."""
        modes = "".join(f"\x1b[?{mode}$p" for mode in _MODES)
        colours = "".join(f"\x1b]{slot};?\x1b\\" for slot in _COLOURS)
        samples = "".join(f"\r\x1b[K{_SAMPLES[kind]}\x1b[6n" for kind in self._unmeasured)
        # Concealed and then erased, as is the end of any question that a terminal prints for want of knowing it.
        return f"\x1b[8m{modes}{colours}{samples}\x1b[m\r\x1b[K\x1b[c".encode()

    def sift(self, data: bytes) -> bytes:
        """What is left without the answers."""
        text = self.held + data
        unfinished = _UNFINISHED.search(text, max(0, len(text) - 110))
        cut = unfinished.start() if unfinished else len(text)
        rest, self.held = _ANSWER.sub(lambda match: b"" if self._take(match) else match[0], text[:cut]), text[cut:]
        return rest + self.release() if self.is_over else rest

    def release(self) -> bytes:
        """Stop withholding input, which was probably a key."""
        held, self.held = self.held, b""
        return held

    def found(self, before: Traits = traits.UNKNOWN) -> Traits:
        """`before` fills in the widths and colours that this terminal has not told."""
        if not self.has_answers:
            return before
        joins = before.joins
        if len(self._widths) == len(_SAMPLES):
            joins = _SCRIPTS_BY_WIDTH.get(self._widths[traits.SCRIPTS], ())
            joins += tuple(kind for kind in traits.EMOJI if self._widths[kind] == 2)
        elif self._modes.get(traits.CLUSTERING) in (traits.SET, traits.ALWAYS_SET):
            joins = traits.EVERY_KIND
        colours = tuple((slot, rgb.decode()) for slot, rgb in self._colours.items() if re.fullmatch(traits.COLOUR, rgb))
        modes = tuple((mode, self._modes.get(mode, traits.UNKNOWN_MODE)) for mode in _MODES)
        return Traits(joins=joins, colours=colours or before.colours, modes=modes)

    def _take(self, match: re.Match[bytes]) -> bool:
        """Whether it answers a question of ours that was still open."""
        if self.is_over:
            return False
        if match["last"]:
            self.is_over = True
        elif match["column"] and self._unmeasured:
            self._widths[self._unmeasured.pop(0)] = int(match["column"]) - 1
        elif match["mode"] and (mode := int(match["mode"])) in _MODES and mode not in self._modes:
            self._modes[mode] = int(match["value"])
        elif match["slot"] and (slot := match["slot"].decode()) in _COLOURS and slot not in self._colours:
            self._colours[slot] = match["colour"]
        else:
            return False
        return True
