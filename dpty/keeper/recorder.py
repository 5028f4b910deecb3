"""The journal, written in batches by a thread of its own, so that relaying never waits for it."""

from __future__ import annotations

import time

from dpty.keeper.ledger import Ledger, problem_with
from dpty.keeper.loop import Loop, Timer
from dpty.keeper.spool import UNKNOWN, Spool
from dpty.keeper.tasks import Future, Worker
from dpty.store import journal, readers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.tether import Inheritance, Tether

    OnRecorded = Callable[[journal.Entry, bytes], object]  # with any replies that the program is owed

BATCH_BYTES = 128 * 1024
BATCH_SECONDS, _QUERY_SECONDS = 0.025, 0.002
_QUEUED_BYTES = 512 * 1024  # well within the spool
_SYNC_SECONDS = 1.0
_RECENT_BYTES = 32 * 1024


class Recorder:
    """The worker's thread owns the journal. Its jobs run in the order of the output, so each sees all that came
    before it was asked for and nothing after."""

    def __init__(
        self,
        loop: Loop,
        ledger: Ledger,
        tether: Tether,
        found: Inheritance,
        size: tuple[int, int],
        floor: int,
        on_recorded: OnRecorded,
    ) -> None:
        self._loop, self._ledger, self._tether, self._on_recorded = loop, ledger, tether, on_recorded
        self.spool = spool = Spool(found.held.get("spool"))
        self._worker, self._syncer = Worker(loop), Worker(loop)  # a sync can take seconds
        self._max_bytes, folder = ledger.setting("journal_max_bytes"), ledger.files.folder
        floor = max(floor, readers.furthest(folder), spool.recorded or 0)
        if not self._max_bytes:
            readers.remove_screens(folder)
        self._journal = journal.Writer(folder.child(journal.OUTPUT, create=True), self._max_bytes, size, floor)
        if spool.recorded is None:
            spool.start_at(self._journal.end)
            spool.note_recorded(self._journal.end)
        tether.hold({"spool": spool.fd})
        self.end = self._journal.end if spool.recorded is None else spool.recorded  # as reported to `on_recorded`
        self._absorbed = self.end  # the same on the worker's side
        self._read_at = 0.0  # of the batch that the worker has
        self._recent = bytearray()  # what came just before `end`, if there is no journal to hold it
        self._pending: list[bytes] = []
        self._pending_bytes = self._queued_bytes = 0
        self._answering = False
        self._batch_timer, self._sync_timer = Timer(loop, self.flush), Timer(loop, self._sync)

    @property
    def is_full(self) -> bool:
        return self._queued_bytes >= _QUEUED_BYTES

    @property
    def head(self) -> int:
        """The offset that the program's next byte will have."""
        return self.end + self._queued_bytes + self._pending_bytes

    @property
    def is_stuck(self) -> bool:
        """Only a new keeper could help."""
        return False

    async def recover(self, found: Inheritance, answering: bool) -> bytes | None:
        """Record what the last keeper had read and not dealt with, and what the holder has taken since.

        Returns the output that its terminal has yet to see, if that is known.
        """
        start, (dropped, taken) = self.end, found.taken["output"]
        taken_at = found.memo("taken").get("at")  # if a keeper has died doing this
        rest = self.spool.since(start, taken_at)
        taken_at, behind = start + len(rest) if taken_at is None else taken_at, self.spool.behind
        unseen = self.spool.since(taken_at - behind, taken_at) if 0 <= behind < _QUEUED_BYTES and not dropped else None
        if taken:
            self._tether.remember("taken", {"at": taken_at})
            self.spool.note_behind(UNKNOWN)
        if dropped and start < taken_at + dropped:  # a gap, and a whole journal's worth after it
            self.end = self._absorbed = taken_at + dropped
            self._journal.end, rest = max(self._journal.end, self.end), b""
        self._queue(rest + taken[max(0, self.end - taken_at - dropped) :], answering)
        if taken:
            await self.settled()
        self.spool.start_at(self.head)
        return unseen + taken if unseen is not None and len(unseen) == behind else None

    def unjournaled_since(self, offset: int) -> str | None:
        """With no journal, the output from there to `end` if it is short, a character for each byte."""
        size = self.end - offset
        return self._recent[-size:].decode("latin-1") if 0 < size <= len(self._recent) else None

    def record(self, data: bytes, answering: bool) -> None:
        """`answering`: no terminal saw this output, so its queries are ours to answer."""
        self.spool.write(data)
        self._queue(data, answering)

    def draw(self, pipe: int, most: int) -> bytes:
        """Read a pipe and record that, in a way that loses nothing even to a kill."""
        self._queue(data := self.spool.draw(pipe, most), False)
        return data

    def _queue(self, data: bytes, answering: bool) -> None:
        if answering != self._answering:
            self.flush()
            self._answering = answering
        if not self._pending:
            self._batch_timer.start(_QUERY_SECONDS if answering else BATCH_SECONDS)
        self._pending.append(data)
        self._pending_bytes += len(data)
        if answering:
            self._look_ahead(data)
        if self._pending_bytes >= BATCH_BYTES:
            self.flush()

    def flush_early(self) -> None:
        """If the batch is nearly due, since the work that follows would be less in the way now."""
        self._batch_timer.hasten(BATCH_SECONDS / 3)

    def flush(self) -> None:
        if self._pending:
            batch, job = b"".join(self._pending), self._next_job()
            self._pending, self._pending_bytes = [], 0
            self._queued_bytes += len(batch)
            self._batch_timer.cancel()
            read_at = time.time()  # a slow disk may keep the batch waiting

            def absorb() -> bytes:
                self._read_at = read_at
                return job(batch)

            done = self._worker.run(absorb)
            done.then(lambda: self._on_absorbed(batch, done))

    def settled(self) -> Future[None]:
        """Done once all output so far has been journaled and reported."""
        self.flush()
        return self._worker.run(lambda: None)

    def mark(self, *, size: tuple[int, int] | None = None, restart: str | None = None) -> None:
        self.flush()
        self._attempt("marks", "cannot write the journal", lambda: self._journal.mark(size=size, restart=restart)).then(
            lambda: self._on_recorded(journal.Entry(at=self.end, size=size, restart=restart), b"")
        )
        self._sync_timer.within(_SYNC_SECONDS)

    async def save(self) -> None:
        self.flush()
        await self._attempt("sync", "cannot sync the journal", self._journal.sync)

    async def hand_over(self) -> None:
        """Leave the next keeper nothing to recover."""
        await Recorder.save(self)
        self.spool.shrink()

    def start_again_on_disk(self) -> Future[None]:
        """For when the journal's folder has been deleted."""
        folder = self._ledger.files.folder
        return self._worker.run(lambda: self._journal.move_to(folder.child(journal.OUTPUT, create=True)))

    def _attempt(self, topic: str, what: str, job: Callable[[], object], worker: Worker | None = None) -> Future[None]:
        report = self._ledger.report
        return (worker or self._worker).run(lambda: self._loop.from_thread(report, topic, problem_with(what, job)))

    def _look_ahead(self, data: bytes) -> None:
        """At each piece of a batch whose queries are ours to answer."""

    def _next_job(self) -> Callable[[bytes], bytes]:
        """What the worker will do with the batch that is pending. It returns the replies that the program is owed."""
        return self._journal_only

    def _journal_only(self, batch: bytes) -> bytes:
        self._append(batch)
        return b""

    def _append(self, batch: bytes) -> bool:
        fresh = batch[max(0, self._journal.end - self._absorbed) :]  # the last keeper may have got some way
        self._absorbed += len(batch)
        problem = problem_with("cannot write the journal", lambda: self._journal.append(fresh, self._read_at))
        if problem or "journal" in self._ledger.problems:
            self._loop.from_thread(self._ledger.report, "journal", problem)
        return not problem

    def _on_absorbed(self, batch: bytes, done: Future[bytes]) -> None:
        entry, replies = journal.Entry(at=self.end, data=batch), b""
        self._queued_bytes -= len(batch)
        self.end += len(batch)
        if not self._max_bytes:
            self._recent += batch[-_RECENT_BYTES:]
            del self._recent[:-_RECENT_BYTES]
        self._sync_timer.within(_SYNC_SECONDS)
        try:
            replies = done.result()
        finally:
            self._on_recorded(entry, replies)
            self.spool.note_recorded(self.end)

    def _sync(self) -> None:
        if self.head == self.end:
            self.spool.shrink()
        if self._syncer.unfinished:
            self._sync_timer.start(_SYNC_SECONDS / 4)
        else:
            self._attempt("sync", "cannot sync the journal", self._journal.sync, self._syncer)
