"""An agent's unfinished turn: knowing when one was cut off, and sending `continue_prompt` once the agent is back.

A file stands for as long as a turn is under way or cut off. It is synced, which the status of a running session is not.
"""

from __future__ import annotations

import time

from dpty.errors import Conflict, DptyError, Ended
from dpty.keeper.life import Phase
from dpty.keeper.tasks import spawn
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.life import Life
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.mode import Mode
    from dpty.keeper.supervisor import Course

_QUIT_SECONDS = 3.0  # what ends this soon after a key was ended by that key
_MOST_IN_A_ROW = 3  # a turn that keeps killing its agent must not be paid for without end
_INTERRUPTED = 130
_BY_CHOICE = (Phase.STOPPING, Phase.HIBERNATING)


def fate(exit_code: int | None, *, is_agent: bool, follows_key: bool) -> str | None:
    """Of a turn whose program has gone. None if the user quit. A shell's job leaves us no `exit_code`."""
    was_killed = exit_code is not None and exit_code > 128 and exit_code != _INTERRUPTED
    if follows_key and not was_killed:
        return None
    return "done" if exit_code == 0 and not is_agent else "interrupted"


class Unfinished:
    def __init__(
        self,
        loop: Loop,
        ledger: Ledger,
        life: Life,
        mode: Mode,
        course: Course,
        memo: dict[str, Any] | None,
        on_change: Callback,
    ) -> None:
        """Without a `memo`, this is the first keeper since the session last ended."""
        self._loop, self._ledger, self._life, self._mode, self._course = loop, ledger, life, mode, course
        self._on_change, self._is_offering, self._has_continued = on_change, False, False
        self._is_saved = ledger.files.has_unfinished_turn()
        memo = {"cut_off_at": time.monotonic() if self._is_saved else None} if memo is None else memo
        self._began_at: float | None = memo.get("began_at")  # of the turn under way
        self._is_agents: bool = memo.get("is_agents", False)
        self._cut_off_at: float | None = memo.get("cut_off_at")  # while it has yet to be taken up again
        self._typed_to: int | None = memo.get("typed_to")  # the run that may hold the prompt, but has had no Enter
        self._in_a_row: int = memo.get("in_a_row", 0)

    def memo(self) -> dict[str, Any]:
        names = ("began_at", "is_agents", "cut_off_at", "typed_to", "in_a_row")
        return {name: getattr(self, f"_{name}") for name in names}

    def review(self) -> str | None:
        """What has just become of a turn: it has `begun`, or is `done` or `interrupted`."""
        # The turn that continue_prompt starts may be over before the next look, or pass between two keepers.
        news, self._has_continued = self._follow_turn() or ("begun" if self._has_continued else None), False
        if self._cut_off_at is not None and not self._is_offering:
            self._follow_return(self._cut_off_at)
        self._mode.activity.is_owed_prompt = self._cut_off_at is not None and bool(self._prompt)
        if self._is_saved != (is_unfinished := self._began_at is not None or self._cut_off_at is not None):
            self._is_saved, files = is_unfinished, self._ledger.files
            self._ledger.attempt("turn", "cannot record a turn", lambda: files.note_turn(is_unfinished=is_unfinished))
        return news

    @property
    def _prompt(self) -> str | None:
        """On pipes the conversation is an app's, and so is the protocol that a prompt would have to be in."""
        may_continue = not self._ledger.record.pipe and self._in_a_row < _MOST_IN_A_ROW
        return self._ledger.setting("continue_prompt") if may_continue else None

    def _follow_turn(self) -> str | None:
        mode, now = self._mode, time.monotonic()
        activity, relay = mode.activity.now, mode.relay
        if self._life.phase in _BY_CHOICE:
            self._began_at = self._cut_off_at = None
        elif self._began_at is None:
            if activity in ("working", "asking") and relay.run:  # it also waits at dialogs that belong to no turn
                self._began_at, self._cut_off_at, self._typed_to = now, None, None
                self._is_agents = mode.watcher.agent is not None or self._ledger.record.pipe
                return "begun"
        elif activity == "idle" and not mode.requests.open:
            self._began_at, self._in_a_row = None, 0
            return "done"
        elif activity is None and not (relay.run and mode.watcher.agent):
            follows_key = relay.typed_at > max(self._began_at, now - _QUIT_SECONDS)
            is_shutdown = self._life.phase is Phase.SHUTTING_DOWN
            if relay.run and not self._is_agents:  # it has stopped reporting, which is how a shell's command ends
                outcome = None if follows_key else "done"
            else:
                outcome = fate(self._course.exit_code, is_agent=self._is_agents, follows_key=follows_key)
            outcome = "interrupted" if is_shutdown else outcome
            self._began_at, self._cut_off_at = None, now if outcome == "interrupted" else None
            return outcome
        return None

    def _follow_return(self, cut_off_at: float) -> None:
        mode, activity = self._mode, self._mode.activity
        if self._life.phase is not Phase.RUNNING or activity.signs.shows_dialog or activity.now == "waiting":
            return
        is_back = activity.now == "idle" or (mode.watcher.agent and self._prompt) or self._ledger.record.pipe
        if self._is_overtaken(cut_off_at) or (is_back and not self._prompt):
            self._cut_off_at = None
        elif is_back and mode.relay.run:
            self._is_offering = True
            spawn(self._loop, self._offer())

    def _is_overtaken(self, cut_off_at: float) -> bool:
        """The user has carried on in their own words, or there is no conversation to carry on."""
        record, mode = self._ledger.record, self._mode
        has_typed = mode.relay.typed_at > max(cut_off_at, mode.activity.signs.dialog_until)
        return has_typed or not record.agent_session_id

    async def _offer(self) -> None:
        before = (self._cut_off_at, self._typed_to)
        try:
            if await self._send():
                self._cut_off_at, self._typed_to, self._in_a_row = None, None, self._in_a_row + 1
                self._has_continued = True
                self._ledger.event("continued", "continue_prompt was sent, since the last turn was cut off")
        except (Conflict, Ended):
            pass  # a dialog came up, or the agent went again, so it is still owed
        except DptyError as error:
            self._cut_off_at = None
            self._ledger.event("problem", f"continue_prompt could not be sent: {error}")
        finally:
            self._is_offering = False
        if (self._cut_off_at, self._typed_to) != before:
            self._on_change()

    async def _send(self) -> bool:
        mode, has_begun = self._mode, False

        def text() -> bytes | None:
            nonlocal has_begun
            if self._cut_off_at is None or self._is_overtaken(self._cut_off_at):
                return None
            if self._ledger.record.conversation_is_empty:  # the one that was cut off could not be resumed
                self._cut_off_at = None
                return None
            is_free = mode.activity.now == "idle" or (mode.watcher.agent and mode.activity.now is None)
            if not (is_free and self._prompt):
                return None
            is_typed, self._typed_to, has_begun = self._typed_to == self._course.pid, self._course.pid, True
            self._on_change()  # a keeper that follows us now will only press Enter
            return b"" if is_typed else self._prompt.encode()

        await mode.volunteer(text)
        return has_begun
