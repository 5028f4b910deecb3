"""A session's output as plain text, a bounded page at a time. A page's place is an offset in the journal."""

from __future__ import annotations

import re

from dpty.api.feed import segments, stored
from dpty.api.text import Manner, render
from dpty.store.state import SessionFiles
from dpty.values import Value

_TORN_END = rb"(?:\x1b[^\x1b]{0,64}|[\xc0-\xff][\x80-\xbf]*)\Z"  # what may be half of a sequence or a character


class Page(Value):
    text: str
    end: int  # where the next one starts
    has_more: bool
    dropped: int  # bytes before it that the journal no longer holds


def page(files: SessionFiles, start: int | None, most: int) -> Page:
    """From `start`, or else the last page. It covers at most `most` bytes, and ends with a line where it can."""
    spans = segments(files)
    first, last = (spans[0][0], spans[-1][1]) if spans else (0, 0)
    reach = most
    while True:
        begin = max(first, last - reach if start is None else min(start, last))
        end = min(last, begin + reach)
        data = b"".join(entry.data for entry in stored(files, begin, end))
        if start is None and begin > first:
            begin += data.find(b"\n", 0, -1) + 1
        elif end < last:
            torn = re.search(_TORN_END, data)
            end -= len(data) - (data.rfind(b"\n") + 1 or (torn and torn.start()) or len(data))
        text = b"".join(piece for piece, _ in render(files, stored(files, begin, end), False, Manner()))
        if len(text) <= most or end - begin < 256:  # tabs and cursor movements make more text than output
            dropped = 0 if start is None else max(0, first - start)
            return Page(text=text.decode(errors="replace"), end=end, has_more=end < last, dropped=dropped)
        reach //= 2
