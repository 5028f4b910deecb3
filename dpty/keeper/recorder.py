"""The journal, written in batches by a thread of its own, so that relaying never waits for it."""

from __future__ import annotations

from dpty.keeper.ledger import Ledger, problem_with
from dpty.keeper.loop import Loop, Timer
from dpty.keeper.tasks import Future, Worker
from dpty.store import journal, readers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    OnRecorded = Callable[[journal.Entry, bytes], object]  # with any replies that the program is owed

BATCH_BYTES = 128 * 1024
BATCH_SECONDS, _QUERY_SECONDS = 0.025, 0.002
_QUEUED_BYTES = 512 * 1024  # with `BATCH_SECONDS`, what a killed keeper can lose
_SYNC_SECONDS = 1.0


class Recorder:
    """The worker's thread owns the journal. Its jobs run in the order of the output, so each sees all that came
    before it was asked for and nothing after."""

    def __init__(self, loop: Loop, ledger: Ledger, size: tuple[int, int], floor: int, on_recorded: OnRecorded) -> None:
        self._loop, self._ledger, self._on_recorded = loop, ledger, on_recorded
        self._worker, self._syncer = Worker(loop), Worker(loop)  # a sync can take seconds
        self._max_bytes, folder = ledger.setting("journal_max_bytes"), ledger.files.folder
        floor = max(floor, readers.furthest(folder))
        if not self._max_bytes:
            readers.remove_screens(folder)
        self._journal = journal.Writer(folder.child(journal.OUTPUT, create=True), self._max_bytes, size, floor)
        self.end = self._journal.end  # of what has been reported to `on_recorded`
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

    def record(self, data: bytes, answering: bool) -> None:
        """`answering`: no terminal saw this output, so its queries are ours to answer."""
        if answering != self._answering:
            self.flush()
            self._answering = answering
        if not self._pending:
            self._batch_timer.start(_QUERY_SECONDS if answering else BATCH_SECONDS)
        self._pending.append(data)
        self._pending_bytes += len(data)
        if self._pending_bytes >= BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            batch, answering = b"".join(self._pending), self._answering
            self._pending, self._pending_bytes = [], 0
            self._queued_bytes += len(batch)
            self._batch_timer.cancel()
            done = self._worker.run(lambda: self._absorb(batch, answering))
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

    def start_again_on_disk(self) -> Future[None]:
        """For when the journal's folder has been deleted."""
        folder = self._ledger.files.folder
        return self._worker.run(lambda: self._journal.move_to(folder.child(journal.OUTPUT, create=True)))

    def _attempt(self, topic: str, what: str, job: Callable[[], object], worker: Worker | None = None) -> Future[None]:
        report = self._ledger.report
        return (worker or self._worker).run(lambda: self._loop.from_thread(report, topic, problem_with(what, job)))

    def _absorb(self, batch: bytes, answering: bool) -> bytes:
        """On the worker's thread. Returns the replies that the program is owed."""
        self._append(batch)
        return b""

    def _append(self, batch: bytes) -> bool:
        problem = problem_with("cannot write the journal", lambda: self._journal.append(batch))
        if problem or "journal" in self._ledger.problems:
            self._loop.from_thread(self._ledger.report, "journal", problem)
        return not problem

    def _on_absorbed(self, batch: bytes, done: Future[bytes]) -> None:
        entry, replies = journal.Entry(at=self.end, data=batch), b""
        self._queued_bytes -= len(batch)
        self.end += len(batch)
        self._sync_timer.within(_SYNC_SECONDS)
        try:
            replies = done.result()
        finally:
            self._on_recorded(entry, replies)

    def _sync(self) -> None:
        if self._syncer.unfinished:
            self._sync_timer.start(_SYNC_SECONDS / 4)
        else:
            self._attempt("sync", "cannot sync the journal", self._journal.sync, self._syncer)
