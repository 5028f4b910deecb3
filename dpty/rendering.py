"""Journal entries as plain text, each piece with the place that a reader may save once it has that piece."""

from __future__ import annotations

import re
from contextlib import closing
from functools import partial

from dpty.screen import sequences

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from dpty.journal import Entry

    Piece = tuple[bytes, int]

_CONTROLS = re.compile(rb"[\0-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")
_SCREENFUL_BYTES = 64 * 1024


def whole_lines(source: Iterable[Entry], is_open_ended: bool) -> Iterator[Piece]:
    """For a pipe session, whose output was never drawn on a terminal."""
    held: list[bytes] = []
    end = 0
    for entry in source:
        end = entry.at + len(entry.data)
        ended, newline, rest = entry.data.rpartition(b"\n")
        if newline or len(held) > 128:
            yield _CONTROLS.sub(b"", b"".join([*held, ended, newline])), end - len(rest) if newline else 0
            held = []
        held += [rest] if rest else []
    if not is_open_ended:
        yield _CONTROLS.sub(b"", b"".join(held)), end


def as_shown(source: Iterable[Entry], size: tuple[int, int], is_live: bool, is_open_ended: bool) -> Iterator[Piece]:
    """For a terminal session. Output that crashes libghostty is given without its escape sequences instead."""
    from dpty.screen.plain import PlainText
    from dpty.system.crashes import Crashed, CrashGuard

    def show(entry: Entry) -> bytes:
        text = plain.restart() if entry.restart is not None else b""
        if entry.size:
            plain.resize(*entry.size)
        return text + plain.feed(entry.data) + (plain.pause() if is_live else b"")

    plain, place, end, recent = PlainText(*size), 0, 0, b""
    with closing(CrashGuard()) as guard:
        for entry in source:
            size = entry.size or size
            try:
                text = guard.call(partial(show, entry))
            except Crashed:
                on_screen = b"\n".join(recent.split(b"\n")[-size[1] :])  # perhaps not given out yet
                text = _CONTROLS.sub(b"", sequences.strip(on_screen + entry.data))
                plain = PlainText(*size, clusters=False)
            if entry.at > end:
                place = entry.at
            end, recent = entry.at + len(entry.data), (recent + entry.data[-_SCREENFUL_BYTES:])[-_SCREENFUL_BYTES:]
            if is_live and (plain.is_full_screen or entry.restart is not None):
                place = end
            elif is_live and b"\n" in entry.data:
                place = entry.at + entry.data.rindex(b"\n") + 1
            yield text, place
        if not is_open_ended:  # a reader gets a running program's last line when it is finished
            yield guard.call(plain.finish), end
