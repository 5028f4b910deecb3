"""Measuring, cutting and wrapping text in a terminal's cells. No I/O."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from functools import cache

_SETTLED = (("\0", "\u10ff"), ("\u4e00", "\ud7a3"), ("\u1e00", "\u262f"), ("\u2690", "\u30ff"))


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    if all(map(_is_plain, {*text})):
        return len(text) + sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    from wcwidth import wcswidth  # it takes longer to import than a table takes to print

    return max(0, int(wcswidth(text)))


@cache
def _is_plain(character: str) -> bool:
    """It joins with nothing, and versions of Unicode agree on its width."""
    is_settled = any(first <= character <= last for first, last in _SETTLED)
    return is_settled and character.isprintable() and unicodedata.category(character)[0] != "M"


def fit(text: str, columns: int, *, tail: float = 0) -> str:
    """Exactly this wide. Of what is kept of a longer text, the share `tail` comes from its end."""
    if width(text) > columns:
        room = int((columns - 1) * tail)
        end = text[-2 * room :] if room else ""
        while width(end) > room:
            end = end[1:]
        start = text[: 2 * columns]
        while start and width(f"{start}…{end}") > columns:
            start = start[:-1]
        text = f"{start}…{end}"
    return text + " " * (columns - width(text))


def flow(pieces: Iterable[str], columns: int, gap: str = " ") -> list[str]:
    """Lines that break only between pieces."""
    lines: list[str] = []
    for piece in pieces:
        if lines and width(lines[-1] + gap + piece) <= columns:
            lines[-1] += gap + piece
        else:
            lines.append(piece)
    return lines


def wrap_surely(text: str, columns: int) -> list[str]:
    """Lines that fit on any terminal. Terminals disagree on widths, so all but ASCII is given two cells."""
    lines, used = [""], 0
    for character in text:
        cells = 1 if character.isascii() else 2
        if used + cells > columns and used:
            lines.append("")
            used = 0
        lines[-1] += character
        used += cells
    return lines
