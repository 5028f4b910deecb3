"""What has happened that nobody has seen, and how long the session has been as it is.

Whoever reads a reply notes the time in a file and tells no keeper. So what is unseen here may have been seen since,
and `SessionFiles.as_seen` has the last word.
"""

from __future__ import annotations

import time

from dpty.keeper.life import Phase
from dpty.keeper.loop import Timer
from dpty.keeper.watch.notifier import SILENCE_SECONDS
from dpty.timestamps import timestamp
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.life import Life
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.mode import Mode
    from dpty.keeper.supervisor import Course

_LONG_SECONDS = 10.0
_NOTICED_LATE_SECONDS = 5.0  # by which a reply may have been read before we see its turn end
_KEPT = ("state", "since", "unseen", "unseen_at", "raised_at", "is_held", "used_at")


class Attention:
    def __init__(
        self,
        loop: Loop,
        ledger: Ledger,
        life: Life,
        mode: Mode,
        course: Course,
        memo: dict[str, Any],
        on_change: Callback,
    ) -> None:
        self._ledger, self._life, self._mode, self._course = ledger, life, mode, course
        found = ledger.found_status
        self._state: list[Any] = memo.get("state", [None, 0, None])  # the verdict, the pid and the activity
        self._since: str | None = memo.get("since")
        self._unseen: str | None = memo.get("unseen", found.unseen)
        self._unseen_at: str | None = memo.get("unseen_at", found.unseen_at)
        self._raised_at: float = memo.get("raised_at", time.monotonic())
        self._is_held: bool = memo.get("is_held", False)  # it came with a terminal attached, whose user may be reading
        self._used_at: str | None = memo.get("used_at", found.used_at)
        self._timer = Timer(loop, on_change)

    def memo(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in _KEPT}

    @property
    def since(self) -> str | None:
        return self._since

    @property
    def unseen(self) -> tuple[str | None, str | None]:
        """What, and as of when."""
        return (self._unseen, self._unseen_at) if self._unseen and not self._is_held else (None, None)

    def review(self, turn_news: str | None) -> None:
        self._forget_if_seen()
        state = [self._life.verdict, self._course.pid, self._mode.shown_activity]
        has_finished = (self._state[2], state[2]) == ("working", "idle") and self._mode.is_finish_worth_telling()
        if turn_news == "begun":
            self._unseen = None
        elif turn_news == "done" or (has_finished and not turn_news and not self._mode.watcher.agent):
            self._raise("done", max(self._mode.relay.submitted_at, time.time() - _NOTICED_LATE_SECONDS))
        elif turn_news:
            self._raise(turn_news, time.time())
        if state != self._state:
            now = time.time()
            if state[0] != self._state[0]:
                self._on_verdict(now)
            self._state, self._since = state, timestamp(now)
        self._hold_while_read()

    def _raise(self, cause: str, as_of: float) -> None:
        driver = self._mode.relay.driver
        is_with_app = driver and self._ledger.record.pipe  # which has been sent it all, and presses no keys
        self._unseen, self._unseen_at = None if is_with_app else cause, timestamp(as_of)
        self._raised_at, self._is_held = time.monotonic(), driver is not None

    def _forget_if_seen(self) -> None:
        relay = self._mode.relay
        if relay.used_at != self._used_at:
            self._used_at = relay.used_at
            if relay.driver or self._is_held or relay.was_left_by_key:
                self._unseen = None
        if relay.driver and relay.typed_at > self._raised_at:
            self._unseen = None

    def _hold_while_read(self) -> None:
        """A dead SSH link can look attached for hours, so with no key to show otherwise, it was not seen after all."""
        driver, left = self._mode.relay.driver, self._raised_at + SILENCE_SECONDS - time.monotonic()
        self._is_held = bool(self._is_held and self._unseen and left > 0 and not (driver and driver.is_stalled))
        if self._is_held:
            self._timer.within(left)
        else:
            self._timer.cancel()

    def _on_verdict(self, now: float) -> None:
        course, phase = self._course, self._life.phase
        if phase is Phase.SHUTTING_DOWN:  # which is why the program ended, so that was neither finished nor failed
            self._unseen = None if self._unseen_at == self._since else self._unseen
        elif phase is Phase.LOOPED or (phase in (Phase.EXITED, Phase.RELAPSED) and self._unseen != "interrupted"):
            is_long = self._ledger.record.kind == "process" and time.monotonic() - course.launched_at >= _LONG_SECONDS
            if course.has_failed or phase is Phase.LOOPED:
                self._raise("failed", now)
            elif is_long:
                self._raise("done", now)
