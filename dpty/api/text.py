"""A session's output as text: its screen, its last lines, or its journal as a terminal showed it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import Protocol

from dpty import messages
from dpty.api.connection import Connection
from dpty.api.feed import segments, stored, with_keeper
from dpty.api.results import describe
from dpty.errors import StorageError
from dpty.store import config, journal
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles
from dpty.values import Frozen


class Place(Frozen):
    """All that is needed to go on reading."""

    offset: int = 0
    screen: bytes = b""  # what a renderer held there


class Manner(Frozen):
    is_watched: bool = False  # give each line as it appears
    is_open_ended: bool = False  # more will be read later, so keep back what is unfinished
    place: Place | None = None  # a reader's; each piece then comes with the place after it


class Model(Protocol):
    """`PlainText`, wherever it runs."""

    def feed(self, data: bytes) -> bytes: ...
    def call(self, method: str, *arguments: object) -> bytes: ...
    def load(self, saved: bytes) -> bool: ...
    def save(self) -> bytes: ...
    def close(self) -> None: ...


class Drawer(Model, Protocol):
    def begin(self, data: bytes, at: int) -> None: ...
    def collect(self) -> bytes: ...


Pieces = Generator[tuple[bytes, Place | None], None, None]
Render = Callable[[SessionFiles, Iterable[Entry], bool, Manner], Pieces]

_C0 = bytes([*range(9), *range(11, 32)])
_C1 = re.compile(rb"\xc2([\x80-\x84\x86-\x9f])")
_LONGEST_HELD_LINE = 32 * 1024 * 1024
_FIRST_TAIL_BYTES = 256 * 1024
_SCREENS_KEPT = 10
_PIPE_LINES, _PIPE_SCROLLBACK_LINES = 24, 10_000


def harmless(lines: bytes) -> bytes:
    """Without what would command a terminal. JSON strings may hold C1 controls, so those get JSON's own escapes."""
    return _C1.sub(lambda found: b"\\u00%x" % found[1][0], lines.translate(None, _C0))


def whole_lines(source: Iterable[Entry], manner: Manner) -> Pieces:
    """For a pipe session, whose output was never drawn on a terminal."""
    held, end = bytearray(), 0
    for entry in source:
        if held and (entry.restart is not None or entry.at > end):
            held += b"\n"  # the rest of that line will never come
            cut = len(held)
        else:
            cut = 0
        if (newline := entry.data.rfind(b"\n")) >= 0:
            cut = len(held) + newline + 1
        held += entry.data
        end = entry.at + len(entry.data)
        if cut := cut or (len(held) - held.endswith(b"\xc2") if len(held) > _LONGEST_HELD_LINE else 0):
            text, held = bytes(held[:cut]), held[cut:]
            yield harmless(text), Place(offset=end - len(held))
    if not manner.is_open_ended:
        yield harmless(bytes(held)), Place(offset=end)


def as_shown(
    source: Iterable[Entry],
    size: tuple[int, int],
    manner: Manner,
    earlier: Iterable[Entry] = (),
    drawer: Drawer | None = None,
) -> Pieces:
    """For a terminal session. `earlier` is the output before the reader's place, in case its screen will not load."""
    from dpty.api.renderer import Renderer

    with closing(drawer or Renderer(size)) as renderer:
        place = manner.place or Place()
        if place.screen and not renderer.load(place.screen):
            for entry in earlier:
                if entry.restart is not None:
                    renderer.call("restart")
                if entry.size:
                    renderer.call("resize", *entry.size)
                renderer.feed(entry.data)
            renderer.call("pause", manner.is_watched)
        end, is_new_run = place.offset, False

        def here() -> Place | None:
            return manner.place and Place(offset=end, screen=renderer.save())

        # Marks wait for the output after them. A place is then always before the marks at its offset, so that they act
        # once, however many reads see them.
        new_size: tuple[int, int] | None = None
        for entry in source:
            new_size = entry.size or new_size
            is_new_run = is_new_run or entry.restart is not None or entry.at > end
            if not entry.data:
                if entry.at > end:  # trimmed or never kept, so the line before the gap is over
                    end, text = entry.at, renderer.collect() + renderer.call("restart")
                    yield text, here()
                continue
            text = renderer.collect()
            text += renderer.call("restart") if is_new_run else b""
            text += renderer.call("resize", *new_size) if new_size else b""
            renderer.begin(entry.data, entry.at)
            end, new_size, is_new_run = entry.at + len(entry.data), None, False
            if manner.is_watched:
                yield text + renderer.collect() + renderer.call("pause", True), here()
            elif manner.place:
                yield text + renderer.collect(), here()
            else:
                yield text, None  # written while the child works on the next
        yield renderer.collect() + renderer.call("pause" if manner.is_open_ended else "finish"), here()


def render(files: SessionFiles, source: Iterable[Entry], raw: bool, manner: Manner) -> Pieces:
    if raw:
        return ((entry.data, Place(offset=entry.at + len(entry.data))) for entry in source)
    status = files.stored_status()
    if status.pipe:
        return whole_lines(source, manner)
    return as_shown(source, status.size, manner, earlier_than(files, manner))


def earlier_than(files: SessionFiles, manner: Manner) -> Iterable[Entry]:
    return stored(files, 0, manner.place.offset if manner.place else 0)


def read_screen(
    files: SessionFiles, *, scrollback: bool = False, ansi: bool = False, unwrap: bool = False, wake: bool = True
) -> str:
    """Without `wake`, an idle session is shown as its keeper saved it."""
    request = messages.Screen(scrollback=scrollback, ansi=ansi, unwrap=unwrap)
    status = files.stored_status()
    if status.pipe:
        count = _PIPE_SCROLLBACK_LINES if scrollback else _PIPE_LINES
        return last_lines(files, count, raw=False).decode(errors="replace")

    def ask(connection: Connection) -> str:
        with connection:
            pieces = []
            connection.send(request)
            while (frame := connection.receive(messages.Text))[0].more:
                pieces.append(frame[1])
            return b"".join(pieces).decode()

    text = with_keeper(files, ask) if wake or status.keeper_pid or not status.holder_pid else None
    return _read_saved(files, status.size, request) if text is None else text


def _read_saved(files: SessionFiles, size: tuple[int, int], request: messages.Screen) -> str:
    from dpty.store.screen import Reader
    from dpty.system.child import Child, Died

    lines = config.load().get(describe(files.home, files.id).kind, "scrollback_lines")
    if not request.scrollback:  # each resize reflows all that is kept, and only the last of it can come into view
        lines = min(lines, _SCREENS_KEPT * size[1])
    for is_careful in (False, True):
        try:
            with closing(Child(Reader, files.folder.path, size, lines, is_careful)) as reader:
                return str(reader.call("text", vars(request)))
        except Died:
            continue
        except RuntimeError as error:
            raise StorageError(f"cannot show that screen: {error}; try dpty logs") from None
    raise StorageError("that screen crashes libghostty; try dpty logs")


def last_lines(
    files: SessionFiles,
    count: int,
    *,
    raw: bool,
    name: str = journal.OUTPUT,
    end: int | None = None,
    render: Render = render,
) -> bytes:
    """Renders ever longer tails until one holds more lines than were asked for."""
    spans = segments(files, name)
    if not (spans and count):
        return b""
    end, reach = spans[-1][1] if end is None else end, _FIRST_TAIL_BYTES
    while True:
        start = max(spans[0][0], end - reach)
        # The extra lines are those that the cut may have spoilt.
        enough = count + 1 + (0 if raw else files.stored_status().size[1])
        pieces = render(files, stored(files, start, end, name), raw, Manner())
        text = _ending((text for text, _ in pieces), enough)
        if start == spans[0][0] or text.count(b"\n") >= enough:
            return _last(text, count)
        reach *= 8


def _ending(texts: Iterable[bytes], count: int) -> bytes:
    """Of these texts joined: at least the last `count` newlines, and the whole line before them."""
    kept: deque[tuple[bytes, int]] = deque()
    newlines = 0
    for text in filter(None, texts):
        kept.append((text, text.count(b"\n")))
        newlines += kept[-1][1]
        while newlines - kept[0][1] > count:
            newlines -= kept.popleft()[1]
    return b"".join(text for text, _ in kept)


def _last(text: bytes, count: int) -> bytes:
    start = len(text) - 1
    for _ in range(count):
        if (start := text.rfind(b"\n", 0, start)) < 0:
            break
    return text[start + 1 :]
