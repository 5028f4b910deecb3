"""Searching output for a pattern. No I/O: `wait` runs this in a child process, which it can end at its time-out."""

from __future__ import annotations

import codecs
import re

from dpty.screen import sequences

_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|[]P_^X][^\a\x1b]*\x1b?|[ -/]*)\Z")
_LOOKBACK = 16 * 1024  # the longest match that is sure to be found across reads

MISSING, FOUND, FOUND_AT_EDGE = range(3)  # at the edge, more output could undo it: `1$` and the first half of `10`


class StreamMatcher:
    """Searches finished lines of output, less escape sequences, however it is split. No I/O."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._held, self._text = b"", ""

    def feed(self, data: bytes) -> bool:
        data, self._held = self._held + data, b""
        if b"\x1b" in data:
            last = data.rfind(b"\x1b")
            if unfinished := _UNFINISHED.search(data, max(0, data.rfind(b"\x1b", 0, last))):
                # Of a long string, such as an image, only the start and a possible terminator matter.
                data, held = data[: unfinished.start()], unfinished[0]
                self._held = held if len(held) < 256 else held[:128] + held[-1:]
            data = sequences.strip(data)
        text = self._text + self._decode(data)
        carriage = "\r" if text.endswith("\r") else ""
        text = text.removesuffix(carriage).replace("\r\n", "\n").replace("\r", "\n")
        end = text.rfind("\n") + 1
        end = len(text) if len(text) - end > _LOOKBACK else end
        match = self._pattern.search(text, 0, end)
        cut = text.find("\n", max(0, end - _LOOKBACK), end) + 1 if end > _LOOKBACK else 0
        self._text = text[cut or max(0, len(text) - 2 * _LOOKBACK) :] + carriage
        return bool(match and match.start() < end)

    @property
    def is_in_sequence(self) -> bool:
        return bool(self._held)

    @property
    def recent(self) -> str:
        """The last lines, and the unfinished one."""
        return self._text.removesuffix("\r")


class Search:
    def __init__(self, regex: str) -> None:
        self._pattern = re.compile(regex, re.MULTILINE)
        self._stream = StreamMatcher(self._pattern)
        self._minds_edge = bool(re.search(r"\$|\\[bZ]", regex))

    def in_output(self, data: bytes) -> int:
        return FOUND if self._stream.feed(data) else MISSING

    def is_in_sequence(self) -> bool:
        return self._stream.is_in_sequence

    def in_last_line(self) -> int:
        text = self._stream.recent
        return self.in_text(text) if text[-1:] not in "\n" else MISSING

    def in_text(self, text: str, last: int | None = None) -> int:
        """With or without the spaces at the ends of its lines. `last` leaves out all but so many characters."""
        for form in (text, "\n".join(line.rstrip() for line in text.split("\n"))):
            if match := self._pattern.search(form, 0 if last is None else max(0, len(form) - last)):
                return FOUND_AT_EDGE if self._minds_edge and match.end() >= len(form.rstrip()) else FOUND
        return MISSING
