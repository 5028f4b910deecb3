"""`dpty logs`: the journal as plain text or raw bytes, in constant memory."""

from __future__ import annotations

from contextlib import closing
from functools import partial

from dpty.api import clock, stamping
from dpty.api.feed import entries, segments, stored, stored_end
from dpty.api.text import Manner, Place, Render, last_lines
from dpty.console import output
from dpty.console.gaps import end_line, note_gap, noting_gaps
from dpty.errors import InvalidInput
from dpty.store import journal, readers
from dpty.store.state import SessionFiles

_WHAT = "unread output"


def write(
    files: SessionFiles,
    *,
    follow: bool = False,
    raw: bool = False,
    lines: int | None = None,
    reader: str | None = None,
    stderr: bool = False,
    since: str | None = None,
    timestamps: bool = False,
) -> None:
    if reader is not None and (lines is not None or stderr):
        raise InvalidInput("--reader gives all that is unread, so it cannot go with -n or --stderr; drop one")
    if stderr and (follow or not files.stored_status().pipe):
        raise InvalidInput("--stderr is for a pipe session, and cannot follow; drop it, or -f")
    if raw and timestamps:
        raise InvalidInput("--raw adds nothing to the output, so it cannot go with -t; drop one")
    name, is_timed = journal.STDERR if stderr else journal.OUTPUT, timestamps or since is not None
    draw = _timed(files, name, since, timestamps, follow) if is_timed else stamping.render_quickly
    start, screen = (0, b"") if reader is None else readers.load_with_screen(files.folder, reader)
    last = b""
    if lines is not None:
        start = stored_end(files, name)
        last = last_lines(files, lines, raw=raw, name=name, end=start, render=draw)
        output.write(last)
        if not follow:
            end_line(last, raw)
            return
    if raw and not follow and reader is None and not is_timed and output.takes_files():
        _copy_raw(files, name)
        return

    source = stored(files, 0, None, name) if stderr else entries(files, start, follow)
    is_open_ended = reader is not None and not follow and files.status().state == "running"
    place = None if reader is None else Place(offset=start, screen=screen)
    manner = Manner(is_watched=follow, is_open_ended=is_open_ended, place=place)
    with closing(
        draw(files, noting_gaps(source, start if reader is not None or start else None, _WHAT), raw, manner)
    ) as pieces:
        for text, place in pieces:
            output.write(text)
            last = text or last
            if reader is not None and place:
                _save(files, reader, place)
    end_line(last, raw)


def _timed(files: SessionFiles, name: str, since: str | None, shows_times: bool, follow: bool) -> Render:
    timer = clock.Clock(files, name, None if since is None else clock.parse(since), is_live=follow)
    if caveat := timer.caveat():
        output.complain(caveat)
    return partial(stamping.render_timed, clock=timer, shows_times=shows_times)


def _save(files: SessionFiles, reader: str, place: Place) -> None:
    if place.screen and segments(files):  # a session with no journal keeps no text anywhere
        readers.save_with_screen(files.folder, reader, place.offset, place.screen)
    else:
        readers.save(files.folder, reader, place.offset)


def _copy_raw(files: SessionFiles, name: str) -> None:
    if spans := segments(files, name):
        place = None
        for fd, first, _, stop in journal.stretches(files.folder.child(name), spans, 0, spans[-1][1]):
            note_gap(first - (place or first), _WHAT)
            output.write_file(fd, stop - first)
            place = stop
