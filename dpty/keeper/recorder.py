"""The journal and the screen model, fed in batches by one worker thread so that relaying never waits for them.

The worker owns both while it has a batch. The loop may use them after `settle`, until it next records.

The journal is always written at once. While a terminal is being flooded, nobody needs the model, and
on a small machine it would take a core from the relay; so it may fall behind, and catches up from
the journal when the flood pauses or when it is asked anything.
"""

from __future__ import annotations

import _thread
import os
from _queue import SimpleQueue

from dpty.errors import StorageError
from dpty.keeper.checkpoints import Checkpoints
from dpty.keeper.loop import Timer
from dpty.screen.restore import restore
from dpty.store import journal, readers
from dpty.store import screen as saved_screen
from dpty.store.screen import GuardedScreen
from dpty.system import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Loop
    from dpty.screen.model import Screen
    from dpty.system.terminal import Size

    T = TypeVar("T")

_BATCH_BYTES = 128 * 1024
_QUEUED_BYTES = 512 * 1024  # with `_BATCH_SECONDS`, what a killed keeper can lose
_BATCH_SECONDS, _QUERY_SECONDS = 0.025, 0.002
_MOST_LAG_BYTES, _CATCH_UP_BYTES = 32 * 1024 * 1024, 512 * 1024
_SYNC_SECONDS, _IDLE_SECONDS = 1.0, 1.0
_IDLE_WORK_BYTES = 32 * 1024  # less output than this is not worth compressing


class Recorder:
    def __init__(self, loop: Loop, ledger: Ledger, size: tuple[int, int], *, restore_screen: bool) -> None:
        self._ledger = ledger
        self.on_recorded: Callable[[journal.Entry, bytes], object] = lambda _entry, _replies: None
        self._max_bytes, folder = ledger.setting("journal_max_bytes"), ledger.files.folder
        self._model = GuardedScreen(folder, size, 0 if ledger.record.pipe else ledger.setting("scrollback_lines"))
        reached = self._model.load() if restore_screen and not ledger.record.pipe else 0
        floor = max(reached, readers.furthest(folder))
        self.journal = journal.Writer(folder.child(journal.OUTPUT, create=True), self._max_bytes, size, floor)
        self.title = self._model.use(lambda screen: screen.title, None)
        self.end = self._tidied_at = self.journal.end  # `end`: reported to `on_recorded`
        self._checkpoints = Checkpoints(folder, self.journal, 0 if ledger.record.pipe else self._max_bytes)
        self._pending: list[bytes] = []
        self._pending_bytes = self._queued_bytes = self._queued_jobs = 0
        self._lag = 0  # journaled bytes that the model has yet to see
        self._answering = False
        self._jobs: SimpleQueue[tuple[bytes, bool, int]] = SimpleQueue()
        self._done: SimpleQueue[tuple[bytes, bytes]] = SimpleQueue()
        self._faults: dict[str, str | None] = {}  # written by the threads, reported by the loop
        self._syncing = _thread.allocate_lock()
        self._wake = loop.wake_pipe(self._collect)
        self._batch_timer = Timer(loop, self.flush)
        self._catch_up_timer = Timer(loop, lambda: self._submit(b"", self._lag - _CATCH_UP_BYTES))
        self._sync_timer, self._idle_timer = Timer(loop, self._sync), Timer(loop, self._tidy)
        self._idle_timer.start(_IDLE_SECONDS)
        self._has_tidied = self._has_worker = False

    @property
    def is_full(self) -> bool:
        return self._queued_bytes >= _QUEUED_BYTES

    @property
    def is_faithful(self) -> bool:
        """False once the model has failed, since it may then differ from what the program drew."""
        return not self._model.failure

    def record(self, data: bytes, answering: bool) -> None:
        """`answering`: no terminal saw this output, so its queries are ours to answer."""
        if answering != self._answering:
            self.flush()
            self._answering = answering
        if not self._pending:
            self._batch_timer.start(_QUERY_SECONDS if answering else _BATCH_SECONDS)
        self._pending.append(data)
        self._pending_bytes += len(data)
        if self._pending_bytes >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            is_flood = self._pending_bytes >= _BATCH_BYTES
            may_lag = min(self._max_bytes // 2, _MOST_LAG_BYTES) if is_flood else self._lag - _CATCH_UP_BYTES
            self._submit(b"".join(self._pending), 0 if self._answering else may_lag)
            self._pending, self._pending_bytes = [], 0
            self._batch_timer.cancel()

    def settle(self) -> None:
        self.flush()
        while self._queued_jobs or self._lag:
            if not self._queued_jobs:
                self._submit(b"", 0)
            self._finish(*self._done.get())

    def ask(self, question: Callable[[Screen], T], otherwise: T) -> T:
        """Put a question to the up-to-date screen model, and again to its replacement if it fails."""
        self.settle()
        failures = self._model.failures
        answer = self._use(question, otherwise)
        if self._model.failures > failures:
            answer = self._use(question, otherwise)
        self._report_faults()
        self._idle_timer.within(_IDLE_SECONDS)
        return answer

    def take_signals(self) -> list[tuple[str, str]]:
        """Safe while the worker is adding more."""
        signals = self._model.screen.signals
        return [signals.popleft() for _ in range(len(signals))]

    def resize(self, size: Size) -> None:
        self.settle()
        if size[:2] != self.journal.size or self.journal.end == 0:
            self._mark(size=size[:2])
        self.ask(lambda screen: screen.resize(*size), b"")
        self._has_tidied = False

    def begin_run(self, why: str) -> bytes:
        """Note a restart. Returns what a terminal should be sent."""
        between = self.ask(lambda screen: saved_screen.between_runs(screen, why), b"")
        self.ask(lambda screen: screen.feed(between), b"")
        self._mark(restart=why)
        return between

    def touch_history(self) -> None:
        """Reading the scrollback inflates it; have it compressed again."""
        self._has_tidied = False

    def paint(self) -> Iterator[bytes]:
        """The restore sequence, in pieces. It stops short if the model fails."""
        self.settle()
        if ready := self._checkpoints.current():
            yield ready
            return
        self.touch_history()
        self._idle_timer.within(_IDLE_SECONDS)
        pieces: Iterator[bytes] = self._use(restore, iter(()))
        while (piece := self._use(lambda _screen: next(pieces, None), None)) is not None:
            yield piece
        self._report_faults()

    def finish(self) -> None:
        self.settle()
        self._use(self._checkpoints.save, None)
        self._ledger.attempt("sync", "cannot sync the journal", self.journal.sync)

    def _mark(self, *, size: tuple[int, int] | None = None, restart: str | None = None) -> None:
        self._ledger.attempt("marks", "cannot write the journal", lambda: self.journal.mark(size=size, restart=restart))
        self.on_recorded(journal.Entry(at=self.end, size=size, restart=restart), b"")
        self._sync_timer.within(_SYNC_SECONDS)

    def _submit(self, batch: bytes, may_lag: int) -> None:
        if not self._has_worker:
            _thread.start_new_thread(self._work, ())
            self._has_worker = True
        self._catch_up_timer.cancel()
        self._queued_bytes += len(batch)
        self._queued_jobs += 1
        self._jobs.put((batch, self._answering, max(0, may_lag)))

    def _work(self) -> None:
        while True:
            batch, answering, may_lag = self._jobs.get()
            replies = b""
            try:
                replies = self._absorb(batch, may_lag)
            except Exception as error:  # the loop would wait for this batch for ever
                self._faults["fault"], self._lag = f"internal fault: {error!r}", 0
            self._done.put((batch, replies if answering else b""))
            del batch
            try:
                os.write(self._wake[1], b".")
            except BlockingIOError:
                pass

    def _absorb(self, batch: bytes, may_lag: int) -> bytes:
        shown_to = self.journal.end - self._lag
        try:
            if batch:
                self.journal.append(batch)
                self._faults["journal"] = None
        except (OSError, StorageError) as error:
            self._faults["journal"] = f"cannot write the journal: {getattr(error, 'strerror', None) or error}"
            may_lag = 0
        if self._ledger.record.pipe or self._model.has_given_up:
            self._lag = 0
            return b""

        def show(screen: Screen) -> bytes:
            goal = self.journal.end - (may_lag or len(batch))
            for entry in journal.read(self.journal.folder, shown_to, goal) if goal > shown_to else ():
                screen.feed(entry.data)
            replies = b"" if may_lag else screen.feed(batch)
            self.title, self._lag = screen.title, min(may_lag, self.journal.end - shown_to)
            if not self._lag:
                self._checkpoints.during_output(screen)
            return replies

        return self._use(show, b"", sound_to=shown_to)

    def _use(self, action: Callable[[Screen], T], otherwise: T, *, sound_to: int | None = None) -> T:
        model, failures = self._model, self._model.failures
        result = model.use(action, otherwise, sound_to=sound_to)
        if model.failures > failures:
            self._lag = 0
            model.use(lambda screen: screen.resize(*self.journal.size), b"")
            model.use(self._checkpoints.save, None)  # so that nobody replays what did it
        return result

    def _collect(self) -> None:
        os.read(self._wake[0], 4096)
        while not self._done.empty():
            self._finish(*self._done.get())

    def _finish(self, batch: bytes, replies: bytes) -> None:
        entry = journal.Entry(at=self.end, data=batch)
        self._queued_bytes -= len(batch)
        self._queued_jobs -= 1
        self.end += len(batch)
        if self._lag and not self._queued_jobs:
            self._catch_up_timer.start(_BATCH_SECONDS if len(batch) >= _BATCH_BYTES else 0)
        self._sync_timer.within(_SYNC_SECONDS)
        self._idle_timer.start(_IDLE_SECONDS)
        self._report_faults()
        self.on_recorded(entry, replies)

    def _report_faults(self) -> None:
        if failure := self._model.failure:
            self._ledger.report("screen", f"the screen model failed ({failure}), so the screen may be inexact")
        while self._faults:
            self._ledger.report(*self._faults.popitem())

    def _sync(self) -> None:
        """In a thread of its own, because a disk can take seconds."""
        if self._syncing.locked():
            self._sync_timer.start(_SYNC_SECONDS / 4)
        else:
            _thread.start_new_thread(self._sync_now, ())

    def _sync_now(self) -> None:
        with self._syncing:
            try:
                self.journal.sync()
            except (OSError, StorageError) as error:
                self._faults["sync"] = f"cannot sync the journal: {error}"

    def _tidy(self) -> None:
        self.settle()
        attached = self._ledger.status.attached
        if self._use(lambda screen: self._checkpoints.when_idle(screen, attached=attached), False):
            self.touch_history()
        if not self._has_tidied or self.end - self._tidied_at > _IDLE_WORK_BYTES:
            self._use(lambda screen: screen.compress(), None)
            self._has_tidied, self._tidied_at = True, self.end
        libc.give_back_memory()
