"""Whether the agent is working, waiting or idle, and who is told when that changes."""

from __future__ import annotations

import re

from dpty.keeper.loop import Timer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Loop
    from dpty.keeper.watch.notifier import Notifier

_REPORTED = {"idle": "idle", "done": "idle", "error": "idle", "working": "working", "blocked": "waiting"}
_EXPECT_SECONDS = 3.0  # a prompt such as /help starts no turn


def from_report(report: str) -> str | None:
    """An OSC 7501 report, such as `state=blocked:app=x:kind=permission`."""
    fields = dict(re.findall(r"(\w+)=([^:;]*)", report))
    activity = _REPORTED.get(fields.get("state", ""))
    return "asking" if activity == "waiting" and fields.get("kind") == "permission" else activity


class Activity:
    def __init__(self, loop: Loop, ledger: Ledger, notifier: Notifier) -> None:
        self._ledger, self._notifier = ledger, notifier
        self.now: str | None = None  # also `asking`, which users see as `waiting`
        self._expecting_work = False
        self._expectation = Timer(loop, self.stop_expecting)

    @property
    def for_waiters(self) -> str | None:
        """An agent that has just been given a prompt is not idle, though it has yet to say so."""
        shown = self._ledger.status.activity
        return None if self._expecting_work and shown == "idle" else shown

    def expect_work(self) -> None:
        self._expecting_work = True
        if self.now:
            self._expectation.start(_EXPECT_SECONDS)
        self._ledger.on_change()

    def stop_expecting(self) -> None:
        self._expecting_work = False
        self._expectation.cancel()
        self._ledger.on_change()

    def set(self, activity: str | None) -> None:
        status, self.now = self._ledger.status, activity
        before, after = status.activity, "waiting" if activity == "asking" else activity
        if after == before:
            return
        status.activity = after
        if after != "idle":
            self.stop_expecting()
        elif self._expecting_work:
            self._expectation.start(_EXPECT_SECONDS)
        self._ledger.event("activity", after or "unknown", activity=after)
        self._ledger.save_status()
        if after == "waiting":
            self._notifier.notify("waiting")
        elif after == "idle" and before == "working":
            self._notifier.notify("finished")
