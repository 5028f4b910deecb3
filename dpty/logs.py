"""`dpty logs`: the journal as plain text or raw bytes, in constant memory."""

from __future__ import annotations

import re
from collections import deque

from dpty import journal, places, printing, reading
from dpty.errors import InvalidInput

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from dpty.journal import Entry
    from dpty.state import SessionFiles

    Piece = tuple[bytes, int]  # text, and the place that is safe to save once it has been written

_FIRST_TAIL_BYTES = 256 * 1024
_CONTROLS = re.compile(rb"[\0-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")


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
    if lines is not None:
        start = max((end for _, end in _segments(files, name)), default=0)
        for line in last_lines(files, lines, raw=raw, name=name, end=start):
            printing.write(line)
        if not follow:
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
        if reader is not None:
            places.save(files.folder, reader, place)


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
) -> Iterator[Piece]:
    if raw:
        return ((entry.data, entry.at + len(entry.data)) for entry in source)
    status = files.stored_status()
    return _whole_lines(source, is_open_ended) if status.pipe else _plain(source, status.size, is_live, is_open_ended)


def _whole_lines(source: Iterable[Entry], is_open_ended: bool) -> Iterator[Piece]:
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


def _plain(source: Iterable[Entry], size: tuple[int, int], is_live: bool, is_open_ended: bool) -> Iterator[Piece]:
    from dpty.screen.plain import PlainText

    plain, place, end = PlainText(*size), 0, 0
    for entry in source:
        text = plain.restart() if entry.restart is not None else b""
        if entry.size:
            plain.resize(*entry.size)
        if entry.at > end:
            place = entry.at
        text += plain.feed(entry.data)
        end = entry.at + len(entry.data)
        if is_live:
            text += plain.pause()
            if plain.is_full_screen or entry.restart is not None:
                place = end
            elif b"\n" in entry.data:
                place = entry.at + entry.data.rindex(b"\n") + 1
        yield text, place
    if not is_open_ended:  # a reader gets a running program's last line when it is finished
        yield plain.finish(), end
