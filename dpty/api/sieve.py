"""Picking lines out of text, as grep does. No I/O."""

from __future__ import annotations

import re
import warnings
from collections import deque
from importlib import import_module
from typing import Any

from dpty.errors import InvalidInput

MATCH, CONTEXT, BREAK = range(3)
Picked = tuple[int, int, bytes]  # a time, one of the above, and whole lines

_LONGEST_LINE = 32 * 1024 * 1024
_MOST_CLUES = 8
_FOLDED_TO_ASCII = "İıſ\u212a"


def compile_pattern(regex: str, *, ignore_case: bool, fixed: bool) -> re.Pattern[str]:
    """As with grep, each line of a fixed string is a string to look for."""
    if not fixed and (posix := re.search(r"(?<!\\)\[[^]]*\[:[a-z]{4,6}:\]", regex[:1000])):
        raise InvalidInput(f"{posix[0]!r:.80} is a POSIX class, which Python's patterns lack; use \\d, \\s, \\w or a-z")
    try:
        with warnings.catch_warnings(action="ignore"):
            source = "|".join(map(re.escape, regex.split("\n"))) if fixed else regex
            return re.compile(source, re.IGNORECASE if ignore_case else 0)
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidInput(f"{regex!r:.80} is not a regular expression: {error}; escape it, or use -F") from None


def _clues(parsed: Any, ignores_case: bool) -> list[str]:
    """Strings of which every match holds at least one, or none if there are no such."""
    choices, run = [], ""
    for operation, value in [*parsed, ("END", parsed)]:
        name = str(operation)
        if name == "LITERAL" and (value < 128 or not (ignores_case or 0xD800 <= value < 0xE000)):
            run += chr(value)
            continue
        choices.append([run] if run else [])
        run = ""
        if name == "SUBPATTERN" and not (value[1] or value[2]):  # with no flags of its own
            choices.append(_clues(value[3], ignores_case))
        elif name in ("MAX_REPEAT", "MIN_REPEAT") and value[0]:
            choices.append(_clues(value[2], ignores_case))
        elif name == "BRANCH" and all(branches := [_clues(branch, ignores_case) for branch in value[1]]):
            choices.append([clue for branch in branches for clue in branch])
    usable = (clues for clues in choices if 0 < len(clues) <= _MOST_CLUES)
    return max(usable, key=lambda clues: min(map(len, clues)), default=[])


class Sieve:
    """Looking for a plain string is many times quicker than trying a pattern, so it goes first where there is one."""

    def __init__(self, pattern: re.Pattern[str], context: int, since: int) -> None:
        self._search, self._context, self._since = pattern.search, context, since
        self._ignores_case = bool(pattern.flags & re.IGNORECASE)
        parsed = import_module("re._parser").parse(pattern.pattern, pattern.flags)
        self._clues = [clue.lower() if self._ignores_case else clue for clue in _clues(parsed, self._ignores_case)]
        self._is_clue_enough = [len(parsed)] == [*map(len, self._clues)] and all(
            str(operation) == "LITERAL" for operation, _ in parsed
        )
        self._begun, self._second = bytearray(), 0
        self._before: deque[tuple[int, str]] = deque(maxlen=context)
        self._owed = 0  # lines of context after a match
        self._has_skipped = True

    def feed(self, second: int, text: bytes) -> list[Picked]:
        cut, self._second = text.rfind(b"\n") + 1, second
        if not cut:
            self._begun += text
            return self.finish() if len(self._begun) > _LONGEST_LINE else []
        whole = (self._begun + text[: cut - 1] if self._begun else text[: cut - 1]).decode(errors="surrogateescape")
        self._begun[:] = text[cut:]
        if second < self._since:
            return []
        found = self._matching(whole)
        if self._context:
            return self._with_context(second, whole, set(found))
        return [(second, MATCH, _encoded(found))] if found else []

    def finish(self) -> list[Picked]:
        return self.feed(self._second, b"\n") if self._begun else []

    def has_match(self, text: bytes) -> bool:
        """For whole lines, which it does not take in."""
        return bool(text and self._matching(text[:-1].decode(errors="surrogateescape")))

    def _matching(self, text: str) -> list[str]:
        if not self._clues or (self._ignores_case and any(each in text for each in _FOLDED_TO_ASCII)):
            return [*filter(self._search, text.split("\n"))]
        folded = text.lower() if self._ignores_case else text
        if not (clues := [clue for clue in self._clues if clue in folded]):
            return []
        lines, clue = text.split("\n"), clues[0]
        if len(clues) > 1:
            return [*filter(self._search, lines)]
        if self._ignores_case:
            lines = [line for line, lower in zip(lines, folded.split("\n"), strict=True) if clue in lower]
        else:
            lines = [line for line in lines if clue in line]
        return lines if self._is_clue_enough and not self._ignores_case else [*filter(self._search, lines)]

    def _with_context(self, second: int, text: str, found: set[str]) -> list[Picked]:
        picked: list[Picked] = []
        # With nothing to give, only the last lines matter, and that one came before them.
        lines = text.split("\n") if found or self._owed else text.rsplit("\n", self._context + 1)
        for line in lines:
            if line in found:
                picked += [(second, BREAK, b"")] * self._has_skipped
                picked += [(earlier, CONTEXT, _encoded([before])) for earlier, before in self._before]
                picked.append((second, MATCH, _encoded([line])))
                self._before.clear()
                self._owed, self._has_skipped = self._context, False
            elif self._owed:
                picked.append((second, CONTEXT, _encoded([line])))
                self._owed -= 1
            else:
                self._has_skipped |= len(self._before) == self._context
                self._before.append((second, line))
        return picked


def _encoded(lines: list[str]) -> bytes:
    return "\n".join([*lines, ""]).encode(errors="surrogateescape")
