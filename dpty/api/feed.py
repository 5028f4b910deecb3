"""A session's output from a given place: the journal first, then the keeper's live frames."""

from __future__ import annotations

import fcntl
import os
import select
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from dpty.api.connection import Connection, Gone, connect
from dpty.api.deadline import Deadline
from dpty.api.results import Chunk, Frame
from dpty.messages import Doing, Farewell, Follow, Following
from dpty.protocol import LineSplitter
from dpty.store import journal, readers
from dpty.store.event_readers import Listener
from dpty.store.journal import Entry
from dpty.store.state import STATUS, SessionFiles

T = TypeVar("T")
BUSY = ("working", "waiting")


def stored(files: SessionFiles, start: int, end: int | None = None, name: str = journal.OUTPUT) -> Iterator[Entry]:
    if files.folder.stat(name):
        yield from journal.read(files.folder.child(name), start, end)
    elif end is not None:
        yield Entry(at=end)


def segments(files: SessionFiles, name: str = journal.OUTPUT) -> list[tuple[int, int]]:
    return journal.segments(files.folder.child(name)) if files.folder.stat(name) else []


def stored_end(files: SessionFiles, name: str = journal.OUTPUT) -> int:
    """The place from which only later output is read."""
    return max((end for _, end in segments(files, name)), default=0)


def stored_farewell(files: SessionFiles) -> Farewell:
    """What the keeper would have said, for a session whose keeper has gone."""
    status = files.status()
    return Farewell(end="lost" if status.state == "running" else status.state, exit_code=status.exit_code)


def await_restart(files: SessionFiles, timeout: float | None) -> None:
    """`dpty restart` holds the session's lock from before its stop until after its start. Raises TimeoutError."""
    with files.folder.child(".") as holder:
        Deadline(timeout).flock(holder.fd, fcntl.LOCK_SH)


def _rings(bell: Listener, timeout: float | None) -> bool:
    poller = select.poll()
    poller.register(bell.fd, select.POLLIN)
    return bool(poller.poll(None if timeout is None else min(max(0, timeout) * 1000, 2**31 - 1)))


def with_keeper(files: SessionFiles, use: Callable[[Connection], T]) -> T | None:
    """Tries again with each keeper that takes over from one that has gone. None if there is none left.

    The connection is closed if `use` fails, and is otherwise its own."""
    while connection := connect(files):
        try:
            return use(connection)
        except BaseException as error:
            connection.peer.close()
            if not isinstance(error, Gone):
                raise
    return None


def glance(files: SessionFiles, *, screen: bool) -> Following | None:
    """What a new follower would be told first."""

    def ask(connection: Connection) -> Following:
        with connection:
            return connection.ask(Follow(screen=screen))

    return with_keeper(files, ask)


class Feed:
    """What a keeper tells a follower, with anything that it skipped filled in from the journal."""

    def __init__(
        self,
        files: SessionFiles,
        connection: Connection | None,
        start: int | None,
        request: Follow,
        *,
        lasting: bool = False,
        outlasts_hibernation: bool = False,
    ) -> None:
        """With no `start`, only what comes from now on. A `lasting` feed goes on with the session's next keeper, after
        `dpty restart` or a lost connection; `connection` and `first` are then that keeper's. There is no `connection`
        to a session that is hibernating."""
        self._files, self._request, self._is_lasting = files, request, lasting
        self._outlasts_hibernation = outlasts_hibernation
        if connection:
            self.connection, self.first = connection, connection.ask(request)
        else:
            self.first = Following(at=stored_end(files), input_at=files.stored_status().input_at)
        self.place = self.first.at if start is None else start
        self.activity: str | None = None
        self.has_lost_track = False  # of the latest turn: it was under way, and then nothing was known
        self.farewell: Farewell | None = None
        self.was_cut_off = False  # its keeper went without a farewell, and another may be taking over
        self._is_between_keepers = not connection
        self._bell: Listener | None = None  # while it hibernates
        self._stop: Farewell | None = None  # not passed on until it is known not to be half of a restart
        if not connection:
            self._stand_by()

    @staticmethod
    def lasting(
        files: SessionFiles,
        start: int | None,
        request: Follow,
        timeout: float | None = None,
        *,
        outlasts_hibernation: bool = False,
    ) -> Feed | None:
        """None if the session has no keeper, and is not being given one. Raises TimeoutError.

        One that `outlasts_hibernation` takes a hibernating session for an idle one, and never wakes it."""
        begin = partial(
            Feed, files, start=start, request=request, lasting=True, outlasts_hibernation=outlasts_hibernation
        )
        if feed := with_keeper(files, begin):
            return feed
        await_restart(files, timeout)
        while not (feed := with_keeper(files, begin)) and outlasts_hibernation:
            if (state := files.status().state) != "running":  # else it has been woken this instant
                return begin(None) if state == "hibernating" else None
        return feed

    def close(self) -> None:
        if not self._is_between_keepers:
            self.connection.peer.close()
        if self._bell:
            self._bell.close()
            self._bell = None

    def catch_up(self, end: int | None) -> Iterator[Entry]:
        if self._request.output and (end is None or end > self.place):
            for entry in stored(self._files, self.place, end):
                self.place = entry.at + len(entry.data)
                yield entry

    def step(self, timeout: float | None = None) -> Iterator[Entry]:
        """The entries up to and including the next frame. Raises TimeoutError, after which it may be called again."""
        if self._is_between_keepers:
            yield from self._rejoin(timeout)
            return
        try:
            news, data = self.connection.receive_news(timeout)
        except Gone:
            if self._is_lasting:
                self._leave_keeper()
            else:
                self.was_cut_off = "reload" in self.connection.features and self._files.has_keeper()
                if self.was_cut_off:  # what follows in the journal is for whoever follows the next keeper
                    self.farewell = Farewell(end="lost")
                else:
                    yield from self._end_from_files()
            return
        yield from self.catch_up(news.at)
        if isinstance(news, Farewell) and news.end == "stopped" and self._is_lasting:
            self._stop = news
            self._leave_keeper()
        elif isinstance(news, Farewell) and news.end == "hibernating" and self._outlasts_hibernation:
            self._leave_keeper()
            self._stand_by()
        elif isinstance(news, Farewell):
            self.farewell = news
        elif isinstance(news, Doing):
            self._note(news.activity)
        else:
            self.place = news.at + len(data)
            yield Entry(at=news.at, data=data, size=news.size, restart=news.restart)

    def _note(self, activity: str | None) -> None:
        if activity in BUSY or self.activity in BUSY:
            self.has_lost_track = activity is None
        self.activity = activity

    def _leave_keeper(self) -> None:
        self.close()
        self._is_between_keepers = True
        self._note(None)

    def _stand_by(self) -> None:
        """Whatever wakes, stops or forgets a session rings the bell."""
        self._note("idle")
        if not self._bell:
            self._bell = Listener(self._files.home)
            os.write(self._bell.fd, b".")  # it may have been woken already

    def _rejoin(self, timeout: float | None) -> Iterator[Entry]:
        files = self._files
        if self._bell and not _rings(self._bell, timeout):
            raise TimeoutError
        await_restart(files, timeout)
        if self._bell:
            self._bell.wait()
        is_over = not files.folder.stat(STATUS) or (self._stop and files.status().state == "stopped")
        if is_over or not (found := with_keeper(files, lambda new: (new, new.ask(self._request)))):
            state = None if is_over or not self._outlasts_hibernation else files.status().state
            if state == "hibernating":
                self._stand_by()
                yield from self.catch_up(None)
            elif state == "running":  # woken this instant
                self._leave_keeper()
            else:
                yield from self._end_from_files(self._stop if is_over else None)
            return
        is_new_run = self._stop or self._bell
        self._leave_keeper()
        self.connection, self.first = found
        if not segments(files) and (is_new_run or self.first.at < self.place):
            self.place = self.first.input_at or 0  # with no journal, a new keeper counts afresh
        self._stop, self._is_between_keepers = None, False
        yield from self.catch_up(self.first.at)

    def _end_from_files(self, farewell: Farewell | None = None) -> Iterator[Entry]:
        farewell = farewell or stored_farewell(self._files)
        yield from self.catch_up(None)
        self.farewell = farewell


def entries(files: SessionFiles, start: int, follow: bool) -> Iterator[Entry]:
    """Following ends when the program ends for good."""
    if not (follow and (feed := Feed.lasting(files, start, Follow(output=True), outlasts_hibernation=True))):
        yield from stored(files, start)
        return
    try:
        yield Entry(at=start, size=files.stored_status().size)
        yield from feed.catch_up(feed.first.at)
        while not feed.farewell:
            yield from feed.step()
    finally:
        feed.close()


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
