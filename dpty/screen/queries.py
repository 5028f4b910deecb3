"""Telling a terminal's own talk from drawing and typing, for when several terminals share a session. No I/O.

A query is kept from every terminal but one. So it has one answer, and that answer is good whenever it arrives.
"""

from __future__ import annotations

import re

_QUERY = re.compile(
    rb"\x1b(?:Z|\[(?:"
    rb"[>=]?0?c|\??\d+(?:;\d+)*n|\??\d+\$p|>0?q|\?u|\?\d+m|[01]?x|\?\d+;[14](?:;\d+)*S"  # who it is, and its modes
    rb"|(?:1[13-689]|2[01])(?:;\d)?t|[\d;]*(?:\*y|\$[uw]|\"v)"  # its window, and what is in it
    rb")|(?:"
    rb"\](?:(?:[45]|1\d|2[12]|52|99)(?:;[^\a\x1b]*)?[;=]\?(?:[;:][^\a\x1b]*)?|1337;(?:Report|Capab)[^\a\x1b]*)"
    rb"|P[$+][qQ][^\a\x1b]*|_G[^\a\x1b]*"  # a kitty image is acknowledged
    rb")(?:\a|\x1b\\))"
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|[]P_][^\a\x1b]*\x1b?)?\Z")
_LONGEST_QUERY = 8192
# What a mode makes a terminal say: focus, the mouse moving with no button down, its size, scheme and visibility.
_REPORT = re.compile(rb"\x1b\[(?:[IO]|<35;\d+;\d+M|48(?:;\d+){4}t|\?99[79];\dn)")
_ANSWER = re.compile(rb"\x1b(?:\[(?:[?>=][0-?]*[ -/]*[@-~]|[\d;]+(?:[Rntx]|\$y|\"w))|[]P_][^\a\x1b]+(?:\a|\x1b\\))")


class QueryFilter:
    def __init__(self) -> None:
        self.held = b""  # output that may be the start of a query

    def feed(self, data: bytes) -> bytes:
        """What is left without the queries."""
        if not (self.held or 0x1B in data):
            return data
        text = self.held + data
        last = text.rfind(b"\x1b", 0, -1)  # not the very last byte, which may begin a string's terminator
        unfinished = _UNFINISHED.search(text, max(last, len(text) - _LONGEST_QUERY, 0))
        cut = unfinished.start() if unfinished else len(text)
        self.held = text[cut:]
        return _QUERY.sub(b"", text[:cut])


def without_reports(data: bytes) -> bytes:
    return _REPORT.sub(b"", data)


def has_key(data: bytes) -> bool:
    """Whether a person made any of this input."""
    return bool(_ANSWER.sub(b"", without_reports(data)))
