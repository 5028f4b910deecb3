"""Whether the agent is working, waiting or idle.

Four things can say: the agent's own files, its OSC 7501 reports, its title, and a dialog on its screen.
"""

from __future__ import annotations

import re

from dpty.keeper.loop import Timer
from dpty.values import Any, Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.watch.sight import Sight

_REPORTED = {"idle": "idle", "done": "idle", "error": "idle", "working": "working", "blocked": "waiting"}
_EXPECT_SECONDS = 3.0  # a prompt such as /help starts no turn
_QUITTING_SECONDS, _INTERRUPTED = 5, 130


class Signs(Frozen):
    """What must be remembered of one program from one look to the next."""

    signalled: str | None = None  # the activity in its last report or title
    has_reported: bool = False  # from then on its title does not count
    since: object = None  # when its files last said that its state changed
    shows_dialog: bool = False  # one that Enter would answer
    dialog_until: float = float("-inf")  # when one was last seen


def from_report(report: str) -> str | None:
    """An OSC 7501 report, such as `state=blocked:app=x:kind=permission`."""
    fields = dict(re.findall(r"(\w+)=([^:;]*)", report))
    activity = _REPORTED.get(fields.get("state", ""))
    return "asking" if activity == "waiting" and fields.get("kind") == "permission" else activity


def is_own_report(report: str) -> bool:
    """One with an id is about a part of the program, such as a subagent or a background task."""
    return not re.search(r"(^|[:;])id=[^:;]", report)


def interpret(signs: Signs, before: str | None, sight: Sight) -> tuple[Signs, list[str | None]]:
    """The new signs, and each activity since the last look, so that a turn shorter than a look is not missed."""
    signs, agent, seen = Signs() if sight.is_new_job else signs, sight.agent, sight.seen
    signalled, has_reported, passed = signs.signalled, signs.has_reported, []
    # What an agent signalled as it quit says nothing of the shell that it has left.
    are_last_words = sight.is_new_job and sight.is_at_prompt and before is not None
    # Its own file outranks its signals, which only fill in a turn that began and ended between two looks.
    is_outranked = seen.activity is not None and seen.since == signs.since
    for source, text in () if are_last_words or is_outranked else sight.view.signals:
        if source == "report" and is_own_report(text):
            has_reported, signalled = True, from_report(text)
        elif source == "title" and agent and not has_reported:
            signalled = agent.title_activity(text)
        else:
            continue
        passed += [signalled] if signalled else []
    said, shown = seen.activity or signalled, agent.screen_activity(sight.view.text) if agent else None
    dialog_until = sight.at if shown or signs.shows_dialog else signs.dialog_until
    if said == "working":  # so the answer to any dialog was not to quit
        dialog_until = float("-inf")
    signs = Signs(
        signalled=signalled,
        has_reported=has_reported,
        since=seen.since,
        shows_dialog=bool(shown),
        dialog_until=dialog_until,
    )
    return signs, [*passed, said if said == "asking" else shown or said]


def was_quit(exit_code: int, since_key: float, since_dialog: float) -> bool:
    """Whether an agent's non-zero status is the user's doing: a no to folder trust, or one Ctrl-C too many."""
    is_declined = exit_code < 128 and since_dialog < _QUITTING_SECONDS
    return since_key < _QUITTING_SECONDS and (is_declined or exit_code == _INTERRUPTED)


class Activity:
    def __init__(self, loop: Loop, on_change: Callback) -> None:
        self._on_change = on_change
        self.now: str | None = None  # also `asking`, which users see as `waiting`
        self.signs = Signs()
        self.is_owed_prompt = False  # dpty is about to give it one
        self._expecting_work = False
        self._expectation = Timer(loop, self._stop_expecting)

    @property
    def shown(self) -> str | None:
        return "waiting" if self.now == "asking" else self.now

    @property
    def for_waiters(self) -> str | None:
        """An agent that has just been given a prompt is not idle, though it has yet to say so."""
        return None if (self._expecting_work or self.is_owed_prompt) and self.now == "idle" else self.shown

    def memo(self) -> dict[str, Any]:
        signs = vars(self.signs) | ({"dialog_until": 0} if self.signs.shows_dialog else {})  # it moves with each look
        return {"now": self.now, "signs": signs, "is_expecting": self._expecting_work}

    def recall(self, memo: dict[str, Any]) -> None:
        self.now, self.signs, self._expecting_work = memo["now"], Signs(**memo["signs"]), memo["is_expecting"]
        if self._expecting_work and self.now:
            self._expectation.start(_EXPECT_SECONDS)

    def read(self, sight: Sight) -> list[str | None]:
        """Returns the activities to `set`, in order."""
        self.signs, activities = interpret(self.signs, self.now, sight)
        return activities

    def expect_work(self) -> None:
        self._expecting_work = True
        if self.now:
            self._expectation.start(_EXPECT_SECONDS)
        self._on_change()

    def set(self, activity: str | None) -> None:
        before, self.now = self.shown, activity
        if self.shown == before:
            return
        if activity != "idle":
            self._stop_expecting()
            return
        if self._expecting_work:
            self._expectation.start(_EXPECT_SECONDS)
        self._on_change()

    def _stop_expecting(self) -> None:
        self._expecting_work = False
        self._expectation.cancel()
        self._on_change()
