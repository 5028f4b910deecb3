"""`dpty logs`: the journal as plain text or raw bytes, in constant memory."""

from __future__ import annotations

import os
import re
from collections import deque

from dpty import journal, places, printing, reading, rendering
from dpty.errors import InvalidInput

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from dpty.journal import Entry
    from dpty.state import SessionFiles

_FIRST_TAIL_BYTES = 256 * 1024


def write(
    files: SessionFiles,
    *,
    follow: bool = False,
    raw: bool = False,
    lines: int | None = None,
    reader: str | None = None,
    stderr: bool = False,
) -> None:
    if reader is not None and (lines is not None or stderr):
        raise InvalidInput("--reader gives all that is unread, so it cannot go with -n or --stderr; drop one")
    if stderr and (follow or not files.stored_status().pipe):
        raise InvalidInput("--stderr is for a pipe session, and cannot follow; drop it, or -f")
    name = journal.STDERR if stderr else journal.OUTPUT
    start = 0 if reader is None else places.load(files.folder, reader)
    last = b""
    if lines is not None:
        start = max((end for _, end in _segments(files, name)), default=0)
        last = b"".join(last_lines(files, lines, raw=raw, name=name, end=start))
        printing.write(last)
        if not follow:
            _end_line(last, raw)
            return
    if raw and not follow and reader is None and printing.takes_files():
        _copy_raw(files, name)
        return

    def noting_gaps(source: Iterable[Entry], place: int) -> Iterator[Entry]:
        for entry in source:
            if reader is not None or place > 0:
                _note_gap(entry.at - place)
            place = max(place, entry.at + len(entry.data))
            yield entry

    source = reading.stored(files, 0, None, name) if stderr else reading.entries(files, start, follow)
    is_open_ended = reader is not None and not follow and files.status().state == "running"
    is_live = follow or reader is not None
    for text, place in _render(files, noting_gaps(source, start), raw, is_live, is_open_ended):
        printing.write(text)
        last = text or last
        if reader is not None:
            places.save(files.folder, reader, place)
    _end_line(last, raw)


def last_lines(
    files: SessionFiles, count: int, *, raw: bool, name: str = journal.OUTPUT, end: int | None = None
) -> Iterable[bytes]:
    """Renders ever longer tails until one holds more lines than were asked for."""
    spans = _segments(files, name)
    if not (spans and count):
        return ()
    end, reach = spans[-1][1] if end is None else end, _FIRST_TAIL_BYTES
    while True:
        start = max(spans[0][0], end - reach)
        # The extra lines are those that the cut may have spoilt.
        kept: deque[bytes] = deque(maxlen=count + 1 + (0 if raw else files.stored_status().size[1]))
        for text, _ in _render(files, reading.stored(files, start, end, name), raw, False, False):
            unfinished = kept.pop() if text and kept and not kept[-1].endswith(b"\n") else b""
            kept.extend(re.findall(rb"[^\n]*\n|[^\n]+", unfinished + text))
        if start == spans[0][0] or len(kept) == kept.maxlen:
            return list(kept)[-count:]
        reach *= 8


def _end_line(last: bytes, raw: bool) -> None:
    """A shell's log ends at its prompt, and the user's own would be joined to that."""
    if last[-1:] not in b"\n" and not raw and os.isatty(1):
        printing.write(b"\n")


def _note_gap(size: int) -> None:
    if size > 0:
        printing.complain(f"{size} bytes of unread output were dropped by journal_max_bytes or a disk fault")


def _copy_raw(files: SessionFiles, name: str) -> None:
    if spans := _segments(files, name):
        place = None
        for fd, first, _, stop in journal.stretches(files.folder.child(name), spans, 0, spans[-1][1]):
            _note_gap(first - (place or first))
            printing.write_file(fd, stop - first)
            place = stop


def _segments(files: SessionFiles, name: str) -> list[tuple[int, int]]:
    return journal.segments(files.folder.child(name)) if files.folder.stat(name) else []


def _render(
    files: SessionFiles, source: Iterable[Entry], raw: bool, is_live: bool, is_open_ended: bool
) -> Iterator[rendering.Piece]:
    if raw:
        return ((entry.data, entry.at + len(entry.data)) for entry in source)
    status = files.stored_status()
    if status.pipe:
        return rendering.whole_lines(source, is_open_ended)
    return rendering.as_shown(source, status.size, is_live, is_open_ended)
