"""A session's output as text: its screen, its last lines, or its journal as a terminal showed it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial

from dpty import messages
from dpty.api.connection import Gone, connect
from dpty.api.feed import stored
from dpty.api.results import describe
from dpty.errors import StorageError
from dpty.screen import sequences
from dpty.store import config, journal
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles

Piece = tuple[bytes, int]


_CONTROLS = re.compile(rb"[\0-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")
_FIRST_TAIL_BYTES = 256 * 1024
_SCREENFUL_BYTES = 64 * 1024
_PIPE_LINES, _PIPE_SCROLLBACK_LINES = 24, 10_000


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


def read_screen(files: SessionFiles, *, scrollback: bool = False, ansi: bool = False, unwrap: bool = False) -> str:
    request = messages.Screen(scrollback=scrollback, ansi=ansi, unwrap=unwrap)
    status = files.stored_status()
    if status.pipe:
        count = _PIPE_SCROLLBACK_LINES if scrollback else _PIPE_LINES
        return b"".join(last_lines(files, count, raw=False)).decode(errors="replace")
    if connection := connect(files):
        with connection:
            try:
                pieces = []
                connection.send(request)
                while (frame := connection.receive(messages.Text))[0].more:
                    pieces.append(frame[1])
                return b"".join(pieces).decode()
            except Gone:
                pass
    return _read_saved(files, status.size, request)


def _read_saved(files: SessionFiles, size: tuple[int, int], request: messages.Screen) -> str:
    from dpty.screen import restore
    from dpty.store.screen import GuardedScreen

    lines = config.load().get(describe(files.home, files.id).kind, "scrollback_lines")
    with GuardedScreen(files.folder, size, lines) as model:
        model.load()
        if isinstance(model.failure, StorageError | OSError):
            raise model.failure
        text: str | None = model.use(lambda screen: restore.text(screen, **vars(request)), None)
        if text is None:
            raise StorageError(f"cannot show that screen: {model.failure}; try dpty logs")
        return text


def last_lines(
    files: SessionFiles, count: int, *, raw: bool, name: str = journal.OUTPUT, end: int | None = None
) -> Iterable[bytes]:
    """Renders ever longer tails until one holds more lines than were asked for."""
    spans = segments(files, name)
    if not (spans and count):
        return ()
    end, reach = spans[-1][1] if end is None else end, _FIRST_TAIL_BYTES
    while True:
        start = max(spans[0][0], end - reach)
        # The extra lines are those that the cut may have spoilt.
        kept: deque[bytes] = deque(maxlen=count + 1 + (0 if raw else files.stored_status().size[1]))
        for text, _ in render(files, stored(files, start, end, name), raw, False, False):
            unfinished = kept.pop() if text and kept and not kept[-1].endswith(b"\n") else b""
            kept.extend(re.findall(rb"[^\n]*\n|[^\n]+", unfinished + text))
        if start == spans[0][0] or len(kept) == kept.maxlen:
            return list(kept)[-count:]
        reach *= 8


def segments(files: SessionFiles, name: str) -> list[tuple[int, int]]:
    return journal.segments(files.folder.child(name)) if files.folder.stat(name) else []


def render(
    files: SessionFiles, source: Iterable[Entry], raw: bool, is_live: bool, is_open_ended: bool
) -> Iterator[Piece]:
    if raw:
        return ((entry.data, entry.at + len(entry.data)) for entry in source)
    status = files.stored_status()
    if status.pipe:
        return whole_lines(source, is_open_ended)
    return as_shown(source, status.size, is_live, is_open_ended)
