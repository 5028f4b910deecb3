"""A session's output from a given place: the journal first, then the keeper's live frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dpty.api.connection import Connection, Gone, connect
from dpty.api.results import Chunk, Frame
from dpty.messages import Doing, Farewell, Follow
from dpty.protocol import LineSplitter
from dpty.store import journal, readers
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles


def stored(files: SessionFiles, start: int, end: int | None = None, name: str = journal.OUTPUT) -> Iterator[Entry]:
    if files.folder.stat(name):
        yield from journal.read(files.folder.child(name), start, end)
    elif end is not None:
        yield Entry(at=end)


def stored_farewell(files: SessionFiles) -> Farewell:
    """What the keeper would have said, for a session whose keeper has gone."""
    status = files.status()
    return Farewell(end="lost" if status.state == "running" else status.state, exit_code=status.exit_code)


class Feed:
    """What a keeper tells a follower, with anything that it skipped filled in from the journal."""

    def __init__(self, files: SessionFiles, connection: Connection, start: int | None, request: Follow) -> None:
        """With no `start`, only what comes from now on."""
        self._files, self.connection = files, connection
        self.first = connection.ask(request)
        self.place = self.first.at if start is None else start
        self.activity: str | None = None
        self.farewell: Farewell | None = None
        self._wants_output = request.output

    def catch_up(self, end: int | None) -> Iterator[Entry]:
        if self._wants_output and (end is None or end > self.place):
            for entry in stored(self._files, self.place, end):
                self.place = entry.at + len(entry.data)
                yield entry

    def step(self, timeout: float | None = None) -> Iterator[Entry]:
        """The entries up to and including the next frame. Raises TimeoutError."""
        try:
            news, data = self.connection.receive_news(timeout)
        except Gone:
            farewell = stored_farewell(self._files)
            yield from self.catch_up(None)
            self.farewell = farewell
            return
        yield from self.catch_up(news.at)
        if isinstance(news, Farewell):
            self.farewell = news
        elif isinstance(news, Doing):
            self.activity = news.activity
        else:
            self.place = news.at + len(data)
            yield Entry(at=news.at, data=data, size=news.size, restart=news.restart)


def entries(files: SessionFiles, start: int, follow: bool) -> Iterator[Entry]:
    """Following ends when the program ends for good."""
    connection = connect(files) if follow else None
    if not connection:
        yield from stored(files, start)
        return
    with connection:
        try:
            feed = Feed(files, connection, start, Follow(output=True))
        except Gone:
            yield from stored(files, start)
            return
        yield Entry(at=start, size=files.stored_status().size)
        yield from feed.catch_up(feed.first.at)
        while not feed.farewell:
            yield from feed.step()


def as_chunks(source: Iterable[Entry], place: int) -> Iterator[Chunk]:
    for entry in source:
        if entry.data or entry.at > place:
            end = entry.at + len(entry.data)
            yield Chunk(data=entry.data, end=end, dropped=max(0, entry.at - place))
            place = end


def chunks(files: SessionFiles, reader: str | None, follow: bool) -> Iterator[Chunk]:
    start = 0 if reader is None else readers.load(files.folder, reader)
    return as_chunks(entries(files, start, follow), start)


class Framer:
    """Chunks into frames. A line that is over the limit, or whose start was trimmed, counts as dropped."""

    def __init__(self) -> None:
        self._lines = LineSplitter()
        self._place: int | None = None
        self._is_torn = False

    def feed(self, chunk: Chunk) -> list[Frame]:
        start = chunk.end - len(chunk.data)
        if self._place is None:
            self._place = start - chunk.dropped
        if chunk.dropped:
            self._lines, self._is_torn = LineSplitter(), True
        found = []
        for line, end in self._lines.feed(chunk.data, start):
            if line is not None and not self._is_torn:
                found.append(Frame(line=line, end=end, dropped=end - len(line) - 1 - self._place))
                self._place = end
            self._is_torn = False
        return found


def frames(source: Iterable[Chunk]) -> Iterator[Frame]:
    framer = Framer()
    for chunk in source:
        yield from framer.feed(chunk)
