"""Ending an idle agent to free its memory, but never one that would lose anything by it."""

from __future__ import annotations

import time

from dpty.agents import foreground
from dpty.errors import Conflict
from dpty.keeper import relaunch
from dpty.keeper.life import Event, Life, Phase
from dpty.keeper.loop import Loop, Timer
from dpty.keeper.tasks import spawn
from dpty.values import Any, Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent, Context
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.mode import Mode
    from dpty.store.record import Record, Status
    from dpty.system.processes import Process

_NOTICED_LATE_SECONDS = 0.5  # by which the first turn may have begun before we saw it


class Standing(Frozen):
    """What an agent would be leaving."""

    is_agent: bool = True
    has_conversation: bool = True  # saved, with a message in it
    activity: str | None = "idle"
    is_attached: bool = False
    is_in_shell: bool = False
    has_draft: bool = False
    job: str | None = None
    pending_work: str | None = None  # by the agent's own account


def obstacle(standing: Standing, *, force: bool) -> str | None:
    """Why it must not be ended. Not even `force` ends one that could not come back."""
    if not standing.is_agent:
        return "it is not an agent on a terminal"
    if not standing.has_conversation:
        return "it has no saved conversation to return to"
    doubts = {
        f"it is {standing.activity}": standing.activity in ("working", "waiting"),
        "it does not say whether it is idle": standing.activity is None,
        "it may hold a draft": standing.has_draft,
        f"it has a background job ({standing.job})": standing.job is not None,
        f"it has {standing.pending_work}": standing.pending_work is not None,
        "its shell would end too": standing.is_in_shell,
        "a terminal is attached": standing.is_attached,
    }
    doubt = next((text for text, holds in doubts.items() if holds), None)
    return f"{doubt}; use --force to end it anyway" if doubt and not force else None


def _pending_work(agent: Agent, top: Process, record: Record, context: Context) -> str | None:
    conversations = [*filter(None, [context.conversation, *(each.get("id") for each in record.earlier)])]
    try:
        return agent.pending_work(foreground.chain(agent, top), conversations, context)
    except (OSError, LookupError, TypeError, AttributeError):  # the files are the agent's, and their form may change
        return "records that cannot be checked for scheduled tasks"


class Hibernation:
    def __init__(self, loop: Loop, ledger: Ledger, life: Life, mode: Mode, memo: dict[str, Any]) -> None:
        self._ledger, self._life, self._mode = ledger, life, mode
        self.timer = Timer(loop, lambda: spawn(loop, self._on_due()))
        self._due_at: float | None = memo.get("due_at")
        self._first_turn_at: float | None = memo.get("first_turn_at")

    def memo(self) -> dict[str, Any]:
        return {"due_at": self._due_at, "first_turn_at": self._first_turn_at}

    def due_in(self) -> float | None:
        return None if self._due_at is None else max(0, self._due_at - time.monotonic())

    def review(self, status: Status) -> None:
        """Start or stop the clock."""
        seconds = self._ledger.setting("hibernate_after_ms") / 1000
        if not (seconds and self._mode.activity.now and status.activity == "idle" and not status.attached):
            self._due_at = None
            self.timer.cancel()
        elif not self.timer.is_set:
            self._due_at = self._due_at or time.monotonic() + seconds
            self.timer.start(self.due_in() or 0)

    def on_news(self, before: Status, status: Status) -> None:
        if status.pid != before.pid:
            self._first_turn_at = None
        if status.activity == "working" != before.activity:
            self._first_turn_at = self._first_turn_at or time.time() - _NOTICED_LATE_SECONDS
        self.review(status)

    async def hibernate(self, *, force: bool) -> None:
        """Raises Conflict with the obstacle."""
        ledger, watcher = self._ledger, self._mode.watcher
        await watcher.look()
        agent, top, record, context = watcher.agent, watcher.top, ledger.record, relaunch.context(ledger)
        has_conversation, job, pending_work = False, None, None
        if agent and top:
            has_conversation, job = await ledger.on_disk(lambda: self._survey(agent, top, context))
            pending_work = await ledger.on_disk(lambda: _pending_work(agent, top, record, context))
        await watcher.look()  # again, so that nothing comes between what was seen and the decision
        self._life.require_running(record.name)
        is_unchanged = ledger.record is record and watcher.top is top and self._life.phase is Phase.RUNNING
        standing = Standing(
            is_agent=agent is not None and not record.pipe,
            has_conversation=has_conversation and is_unchanged,
            activity="waiting" if self._mode.requests.open else self._mode.activity.for_waiters,
            is_attached=self._mode.relay.driver is not None,
            is_in_shell=record.kind == "shell",
            has_draft=self._mode.draft.is_possible,
            job=job,
            pending_work=pending_work,
        )
        if reason := obstacle(standing, force=force):
            raise Conflict(f"session {record.name} was left running: {reason}")
        self._life.handle(Event.HIBERNATE)

    def _survey(self, agent: Agent, top: Process, context: Context) -> tuple[bool, str | None]:
        """What it started before its first turn, such as MCP servers, it will start again when it wakes."""
        own, since = {process.pid for process in foreground.chain(agent, top)}, self._first_turn_at
        jobs = (
            " ".join(argv)[:60]
            for process in top.tree()
            if process.pid not in own
            and since
            and (process.started_at() or since) >= since
            and (argv := process.argv())
        )
        return bool(context.conversation and agent.has_messages(context.conversation, context)), next(jobs, None)

    async def _on_due(self) -> None:
        seconds = self._ledger.setting("hibernate_after_ms") / 1000
        pause = self._mode.relay.typed_at + seconds - time.monotonic()
        try:
            if pause <= 0:
                await self.hibernate(force=False)
                return
        except Conflict:
            pause = seconds  # a background job ends without a sign, so look again
        if self._due_at is not None:
            self._due_at = time.monotonic() + pause
            self.timer.start(pause)
