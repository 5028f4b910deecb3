"""A recorder that also keeps the screen model, on the same thread and in the same order as the journal.

The journal is always written at once. In a flood the model lags behind it (see `lag.py`), and catches up a piece at a
time when the flood pauses, and all at once before any question, resize or query that is ours to answer.

Some output crashes libghostty, and with it this keeper. The next one loads the screen carefully, which steps over what
did it, and saves a checkpoint so that nobody replays that. It stays careful for as long as more keeps coming.
"""

from __future__ import annotations

import time
from functools import partial

from dpty.keeper.checkpoints import Checkpoints
from dpty.keeper.lag import Lag
from dpty.keeper.loop import Timer
from dpty.keeper.recorder import BATCH_BYTES, BATCH_SECONDS, Recorder
from dpty.limits import MIB
from dpty.screen import sequences
from dpty.screen.careful import CarefulScreen
from dpty.screen.ghostty import ScreenError
from dpty.screen.restore import leave, restore, wipe
from dpty.screen.skim import Scan
from dpty.store import journal
from dpty.store import screen as saved_screen
from dpty.store import traits as saved_traits
from dpty.store.screen import begin_run
from dpty.system import libc
from dpty.system.twin import steps_survived
from dpty.values import TypeVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Loop
    from dpty.keeper.recorder import OnRecorded
    from dpty.keeper.tasks import Future
    from dpty.keeper.tether import Inheritance, Tether
    from dpty.screen.model import Screen
    from dpty.screen.traits import Traits
    from dpty.system.terminal import Size

T = TypeVar("T")

_CAREFUL_SECONDS, _STUCK_SECONDS = 600.0, 30.0
_CATCH_UP_BYTES = 512 * 1024
_MOST_REDRAWN_BYTES, _MOST_REDRAWN_MARKS = 16 * MIB, 100  # the program waits while they are replayed
_MOST_CRASHES = 3
_IDLE_SECONDS = 1.0
_IDLE_WORK_BYTES = 32 * 1024  # less output than this is not worth compressing


class Display(Recorder):
    def __init__(
        self, loop: Loop, ledger: Ledger, tether: Tether, found: Inheritance, size: Size, on_recorded: OnRecorded
    ) -> None:
        folder, memo = ledger.files.folder, found.memo("state")
        stored, in_memory = (
            saved_screen.parse(folder.read(saved_screen.FILE)),
            saved_screen.parse(found.memos.get("screen", b"")),
        )
        saved = in_memory if in_memory.painted and in_memory.at >= stored.at else stored
        super().__init__(loop, ledger, tether, found, size[:2], saved.at, on_recorded)
        self.size, self.traits, self.title = size, saved_traits.load(folder), ledger.found_status.title
        self.is_faithful: bool = memo.get("is_faithful", True)  # or it may differ from what the program drew
        self._screen = CarefulScreen(*size[:2], ledger.setting("scrollback_lines"), self.traits)
        self._checkpoints = Checkpoints(folder, self._journal, self._max_bytes, stored)
        self._loaded_to, self._careful_until, self._busy_since = 0, 0.0, 0.0
        self._lag = Lag(self._journal)
        self._scan: Scan | None = None  # of the pending batch, if a skim is likely to want it
        self._tidied_at: int | None = None  # the journal's end when the scrollback was last compressed
        self._catch_up_timer, self._idle_timer = Timer(loop, self._catch_up_a_little), Timer(loop, self._on_idle)
        self._worker.run(
            partial(
                self._load, saved, self.end, was_exact=bool(memo.get("left_for")) and saved is stored, is_first=not memo
            )
        )
        self._idle_timer.start(_IDLE_SECONDS)
        libc.keep_freed_memory()

    @property
    def is_stuck(self) -> bool:
        return 0 < self._busy_since < time.monotonic() - _STUCK_SECONDS

    def ask(self, question: Callable[[Screen], T], otherwise: T, *, reads_history: bool = False) -> Future[T]:
        """Put a question to the up-to-date model, and again to its replacement if it fails."""

        def answer() -> T:
            self._catch_up()
            asked, found = self._screen, self._use(question, otherwise)
            self._tidied_at = None if reads_history else self._tidied_at
            return found if self._screen is asked else self._use(question, otherwise)

        return self._run(answer)

    def take_signals(self) -> list[tuple[str, str]]:
        """Safe while the worker is adding more."""
        signals = self._screen.signals
        return [signals.popleft() for _ in range(len(signals))]

    def resize(self, size: Size) -> Future[bytes]:
        """Gives the size report, if the program has asked for those."""
        is_news, self.size = size[:2] != self.size[:2] or self.head == 0, size
        self._run(self._catch_up)
        if is_news:
            self.mark(size=size[:2])
        report = self.ask(lambda screen: screen.resize(*size), b"", reads_history=True)
        if is_news:
            self.ask(self._checkpoints.after_resize, None)
        return report

    def begin_run(self, why: str) -> Future[bytes]:
        """Note a restart. Gives what a terminal should be sent."""
        drawn = self.ask(lambda screen: begin_run(screen, why), b"")
        self.mark(restart=why)
        return drawn

    def adopt(self, traits: Traits) -> Future[bytes | None]:
        """Be like this terminal from now on. If it measures the text in view differently, gives what corrects a
        terminal that has been painted, or None if only the program can draw it again."""
        self.traits, folder = traits, self._ledger.files.folder
        self._ledger.attempt("traits", "cannot save the terminal's traits", lambda: saved_traits.save(folder, traits))
        return self._run(lambda: self._adopt(traits))

    def paint(self, write: Callable[[bytes], object], place: str, lines: int | None) -> Future[bytes]:
        """Gives `write` the restore sequence, each piece as it is made. It stops short if the model fails."""

        def in_pieces() -> bytes:
            self._catch_up()
            is_whole = lines is None and not self._screen.places.seen(place)
            if is_whole and (ready := self._checkpoints.current()):
                return ready
            self._tidied_at = None
            pieces: Iterator[bytes] = self._use(lambda screen: restore(screen, lines, place), iter(()))
            while (piece := self._use(lambda _screen: next(pieces, None), None)) is not None:
                self._loop.from_thread(write, piece)
            return b""

        return self._run(in_pieces)

    async def save(self) -> None:
        await self.ask(self._checkpoints.save, None)
        await super().save()

    async def hand_over(self) -> None:
        self._tether.remember("screen", await self.ask(self._checkpoints.for_next_keeper, b""))
        await super().hand_over()

    def _run(self, job: Callable[[], T]) -> Future[T]:
        self.flush()
        self._idle_timer.within(_IDLE_SECONDS)
        return self._worker.run(job)

    def _look_ahead(self, data: bytes) -> None:
        """Between reads, while the program refills its terminal. The worker could do it only by keeping the
        interpreter's lock from the relay for longer than that takes."""
        if self._scan:
            self._scan.add(data)

    def _next_job(self) -> Callable[[bytes], bytes]:
        scan, self._scan = self._scan, Scan() if self._lag.is_skimming else None
        return partial(self._absorb, self._answering, scan if self._answering else None)

    def _on_absorbed(self, batch: bytes, done: Future[bytes]) -> None:
        self._idle_timer.start(_IDLE_SECONDS)
        if self._lag.size:
            self._catch_up_timer.start(0 if self._lag.unread and len(batch) < BATCH_BYTES else BATCH_SECONDS)
        super()._on_absorbed(batch, done)

    def _catch_up_a_little(self) -> None:
        if (lag := self._lag).size and not self._worker.unfinished:
            done = self._worker.run(lambda: self._show(b"", lag.unread - _CATCH_UP_BYTES, may_skim=lag.unread > 0))
            done.then(lambda: self._on_absorbed(b"", done))

    def _on_idle(self) -> None:
        is_attached = not self._answering
        self._worker.run(lambda: self._tidy(is_attached))

    # On the worker's thread

    def _adopt(self, traits: Traits) -> bytes | None:
        def switch(screen: Screen) -> bytes:
            is_alike = screen.is_drawn_alike(traits, sequences.strip(b"".join(restore(screen, 0))))
            wiped = b"" if is_alike else wipe(screen)
            screen.adopt(traits)
            return wiped

        self._catch_up()
        if not (wiped := self._use(switch, b"")):
            return b""
        if not self._can_redraw():
            return None
        self._use(self._redraw, None)
        self._tidied_at = None
        self._use(self._checkpoints.save, None)  # the last one has the old widths
        return wiped + self._use(lambda screen: b"".join(restore(screen, 0)), b"")

    def _redraw(self, old: Screen) -> None:
        """Replay the whole journal under the present traits."""
        self._screen, _ = self._replay(saved_screen.Checkpoint(), None, is_careful=False)
        self._screen.signals = old.signals

    def _can_redraw(self) -> bool:
        folder, end = self._journal.folder, self._journal.end
        is_whole = sum(stop - start for start, stop in journal.segments(folder)) == end
        is_short = end <= _MOST_REDRAWN_BYTES and len(journal.marks(folder)) <= _MOST_REDRAWN_MARKS
        return is_whole and is_short and self.is_faithful and not self._ledger.follows_crash

    def _absorb(self, answering: bool, scan: Scan | None, batch: bytes) -> bytes:
        unread = self._lag.most_unread if len(batch) >= BATCH_BYTES else self._lag.unread - _CATCH_UP_BYTES
        fresh = batch[max(0, self._loaded_to - self._absorbed) :]  # the checkpoint may be from part way through it
        can_reread = self._append(batch) and self._absorbed == self._journal.end
        may_skim = can_reread and len(fresh) == len(batch) and not self._checkpoints.is_overdue
        replies = self._show(fresh, unread if may_skim and not answering else 0, may_skim=may_skim, scan=scan)
        return replies if answering else b""

    def _catch_up(self) -> None:
        self._show(b"", 0, may_skim=False)

    def _show(self, batch: bytes, unread: int, *, may_skim: bool, scan: Scan | None = None) -> bytes:
        def show(screen: CarefulScreen) -> bytes:
            owes_checkpoint = self._checkpoints.is_due and not lag.size  # which a new skim would put off
            replies = lag.show(screen, batch, max(0, unread), may_skim=may_skim and not owes_checkpoint, scan=scan)
            if not lag.is_skimming:
                self.title = screen.title
            if not lag.size:
                self._checkpoints.during_output(screen)
            return replies

        lag = self._lag
        return self._use(show, b"", sound_to=self._journal.end - len(batch) - lag.size) if batch or lag.size else b""

    def _load(self, saved: saved_screen.Checkpoint, end: int, *, was_exact: bool, is_first: bool) -> None:
        # After a power cut the journal may end in output that no model has been shown.
        is_suspect = self._ledger.follows_crash or (is_first and end > saved.at)
        self._busy_since = time.monotonic()
        try:
            if self._ledger.crashes_in_a_row > _MOST_CRASHES:  # being careful has not helped
                raise ScreenError("libghostty keeps crashing on it")
            self._screen, self._loaded_to = self._replay(saved, end, is_careful=is_suspect)
            if (
                self._ledger.follows_crash
                and steps_survived([lambda: [*restore(self._screen)], lambda: leave(self._screen)]) < 2
            ):
                raise ScreenError("libghostty crashes on drawing it")
        except Exception as error:
            self._fail(error, None)
        finally:
            self._busy_since = 0
        if self._ledger.follows_crash:
            self._careful_until = time.monotonic() + _CAREFUL_SECONDS
        if was_exact and (saved.at, saved.marks) == (self._journal.end, self._journal.marks_at_end):
            self._checkpoints.vouch_for_saved()
        self.title = self._screen.title

    def _replay(
        self, saved: saved_screen.Checkpoint, end: int | None, *, is_careful: bool
    ) -> tuple[CarefulScreen, int]:
        old, folder = self._screen, self._ledger.files.folder
        return saved_screen.load(
            folder, saved, old.size, old.scrollback_lines, old.traits, end=end, is_careful=is_careful
        )

    def _use(self, action: Callable[[CarefulScreen], T], otherwise: T, *, sound_to: int | None = None) -> T:
        """An action that shows new output gives `sound_to`, the journal's offset before that output."""
        screen = self._screen
        self._busy_since = now = time.monotonic()
        screen.is_careful = now < self._careful_until
        try:
            result = action(screen)
            if screen.crashes_avoided and not self._lag.size and self._absorbed == self._journal.end:
                screen.crashes_avoided, self._careful_until = 0, now + _CAREFUL_SECONDS
                self._checkpoints.save(screen)
            return result
        except Exception as error:
            self._fail(error, self._journal.end if sound_to is None else sound_to)
            return otherwise
        finally:
            self._busy_since = 0

    def _fail(self, error: Exception, sound_to: int | None) -> None:
        """Go back to the screen as it was before whatever did it, or else to a blank one."""
        old, folder = self._screen, self._ledger.files.folder
        self.is_faithful = False
        self._lag.start_afresh()
        self._screen = CarefulScreen(*self._journal.size, old.scrollback_lines, old.traits)
        try:
            if sound_to is not None:
                saved = saved_screen.parse(folder.read(saved_screen.FILE))
                self._screen, _ = self._replay(saved, sound_to, is_careful=old.is_careful)
                self._screen.resize(*self._journal.size)
        except Exception:
            self._screen = CarefulScreen(*self._journal.size, old.scrollback_lines, old.traits)
        self._checkpoints.save(self._screen)  # so that nobody replays what did it
        problem = f"the screen model failed ({error}), so the screen may be inexact"
        self._loop.from_thread(self._ledger.report, "screen", problem)

    def _tidy(self, is_attached: bool) -> None:
        self._catch_up()
        self._lag.start_afresh()
        has_saved = self._use(lambda screen: self._checkpoints.when_idle(screen, attached=is_attached), False)
        if has_saved or self._tidied_at is None or self._journal.end - self._tidied_at > _IDLE_WORK_BYTES:
            self._use(lambda screen: screen.compress(), None)
            self._tidied_at = self._journal.end
        libc.give_back_memory()
