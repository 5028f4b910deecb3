"""Following the agent in a session: which one it is, and its conversation.

It looks shortly after output, and once more after the output stops, because an agent's files may trail its screen. An
idle session is never looked at. Files and processes are read in a thread, and the conclusions are drawn on the loop.
"""

from __future__ import annotations

import os
import signal
import time
from functools import partial

from dpty import checks
from dpty.agents import foreground
from dpty.agents.base import Agent, Context, Observation
from dpty.errors import InvalidInput
from dpty.keeper import relaunch
from dpty.keeper.life import LINGER_SECONDS
from dpty.keeper.loop import Loop, Timer
from dpty.keeper.tasks import Turns, Worker, spawn
from dpty.keeper.watch.shell_tracker import ShellTracker, is_worth_tracking
from dpty.keeper.watch.sight import Sight, View
from dpty.screen.detach_key import DetachKey
from dpty.system.processes import Process
from dpty.values import Any, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.relay import Relay
    from dpty.keeper.run import Run
    from dpty.keeper.watch.activity import Activity
    from dpty.store.record import Record

_SHELL_INTERVAL, _AGENT_INTERVAL, _LAST_LOOK = 0.03, 0.1, 0.6
_TYPING_INTERVAL, _ECHO_SECONDS, _STARTING_SECONDS = 0.25, 0.05, 1.0
_SUSPEND_SECONDS = 0.3
_FIRST_MESSAGE_SECONDS, _BLIND_SECONDS = 10.0, 2.0
_STORAGE_INTERVAL = 0.5


def conversation_now(seen: str | None, before: str | None, *, has_had_enter: bool) -> str | None:
    """What to believe after an observation. As there, None is unknown and empty is a new one with no id yet."""
    is_starting_up = seen == "" and not has_had_enter  # which looks just like a cleared conversation
    return before if seen is None or is_starting_up else seen


def shell_interval(since_key: float, since_enter: float) -> float:
    """Between looks. The echo of a line that is being typed is seldom news, and a look would delay the next."""
    return _TYPING_INTERVAL if since_key < _ECHO_SECONDS and since_enter > _STARTING_SECONDS else _SHELL_INTERVAL


class Watcher:
    def __init__(
        self,
        loop: Loop,
        ledger: Ledger,
        relay: Relay,
        activity: Activity,
        view: Callable[..., Awaitable[View]],
        on_sight: Callable[[Sight], None],
    ) -> None:
        self._loop, self._ledger, self._relay, self._activity = loop, ledger, relay, activity
        self._view, self._on_sight = view, on_sight
        self._worker, self._turns = Worker(loop), Turns(loop)
        self.agent: Agent | None = None
        self.top: Process | None = None  # the agent, or else the program
        self.view = View()  # at the last look
        self.output_at = self.agent_started_at = self._looked_at = self._read_storage_at = 0.0
        self._run: Run | None = None  # None once there is nothing more to learn
        self._shell: ShellTracker | None = None
        self._seen = Observation()
        self._is_new_job = self._is_frozen = False
        self._soon, self._last = Timer(loop, self._look_unless_busy), Timer(loop, self._look_unless_busy)
        self._agent_gone = Timer(loop, lambda: spawn(loop, self._check_agent_gone()))
        self._suspended = Timer(loop, self._continue_agent)

    @property
    def job_name(self) -> str | None:
        """The program that a shell is running."""
        return self._shell.job_name if self._shell and self._run else None

    @property
    def is_agent_job(self) -> bool:
        """The program is, or ended as, the script that brings a typed agent back."""
        return bool(self._shell and self._shell.is_agent_job)

    def begin(self, run: Run) -> None:
        record, self._run = self._ledger.record, run
        self._shell = ShellTracker(self._ledger, run.pid) if is_worth_tracking(record, run.pid) else None
        self._switch_to(relaunch.session_agent(record), Process(run.pid))
        self._soon.start(_AGENT_INTERVAL)

    def memo(self) -> dict[str, Any]:
        """What another keeper needs to carry on watching this run, as plain JSON."""
        return {
            "agent_started_at": self.agent_started_at,
            "has_drawn": self.output_at > self.agent_started_at,
            "seen": [self._seen.conversation, self._seen.activity, self._seen.since],
            "is_frozen": self._is_frozen,
            "shell": self._shell.memo() if self._shell else None,
        }

    def adopt(self, run: Run, memo: dict[str, Any]) -> None:
        """In place of `begin`, for a program that is already running."""
        self.begin(run)
        if (shell := memo.get("shell")) is not None:
            self._shell = ShellTracker(self._ledger, run.pid)
            self._shell.adopt(shell)
            if found := self._shell.found:
                self._switch_to(found.agent, found.process)
        conversation, activity, since = memo.get("seen", (None, None, None))
        self._seen = Observation(conversation=conversation, activity=activity, since=since)
        self.agent_started_at = memo.get("agent_started_at", self.agent_started_at)
        if memo.get("has_drawn", True):  # or an idle agent would seem to be still starting
            self.output_at = time.monotonic()
        self._is_new_job, self._is_frozen = False, memo.get("is_frozen", False)
        if self._is_frozen:
            self._run = None

    async def begin_again(self) -> None:
        """The session's kind has been changed."""
        async with self._turns:
            if self._run:
                self._ledger.change(self._ledger.record.without_typed_agent())
                self.begin(self._run)

    def on_output(self) -> None:
        self.output_at = time.monotonic()
        since_key, since_enter = self.output_at - self._relay.typed_at, self.output_at - self._relay.entered_at
        interval = _AGENT_INTERVAL if self.agent else shell_interval(since_key, since_enter)
        pause = self._looked_at + interval - self.output_at
        # If more output is coming, the look goes with its batch, which is timed to be out of an echo's way.
        self._soon.within(max(pause, _SHELL_INTERVAL) if pause > 0 else 0)
        if self.agent or self._shell:
            self._last.start(_LAST_LOOK)

    def on_keys(self, data: bytes) -> None:
        if self.agent and data.startswith((b"\x1a", b"\x1b[")) and DetachKey("z").feed(data)[1]:
            self._suspended.start(_SUSPEND_SECONDS)

    def look_within(self, seconds: float) -> None:
        self._soon.within(seconds)

    async def look(self) -> None:
        async with self._turns:
            await self._look()

    async def last_look(self) -> None:
        """The program has ended, but what it left on disk may be news."""
        async with self._turns:
            try:
                if self.agent:
                    await self._note_prompt_sent()
                    await self._look()
                if self.agent and self._run:
                    await self._note_prompt_sent()
            finally:
                self._run = None
                self._agent_gone.cancel()

    async def freeze(self, *, by_choice: bool) -> None:
        """The session is ending, and what it looks like now should stand."""
        async with self._turns:
            try:
                await self._look(is_urgent=True)
                if by_choice:
                    self.forget_typed_agent()
            finally:
                self._run, self._is_frozen = None, True

    async def agent_above(self, caller: Process) -> Agent | None:
        """The session's own agent, if it is what started `caller`."""
        await self.look()
        return self.agent if self.agent and self.top and foreground.is_top_level(caller, self.top, self.agent) else None

    async def tag(self, conversation: str, caller: Process) -> None:
        async with self._turns:
            await self._look(is_urgent=True)
            record = self._ledger.record
            may_be_wrapped = record.kind != "shell" or bool(record.resume_cmd)
            is_ours = self.top and foreground.is_top_level(caller, self.top, self.agent, may_be_wrapped=may_be_wrapped)
            if is_ours or not foreground.is_stray(caller, record.id):
                await self._set_conversation(conversation, "tagged")

    def forget_typed_agent(self) -> None:
        """As the session ends. A script's agent is kept, since it is all that there would be to resume."""
        if self._shell and self._shell.is_shell:
            self._forget_if_gone()

    def _forget_if_gone(self) -> None:
        if self._shell and self._shell.agent_has_left and not self._is_frozen:
            self._shell.forget_agent()

    def _look_unless_busy(self) -> None:
        if self._turns.is_taken:
            self._soon.start(_SHELL_INTERVAL)
        else:
            spawn(self._loop, self.look())

    async def _look(self, *, is_urgent: bool = False) -> None:
        self._looked_at = time.monotonic()
        self._soon.cancel()
        if not (run := self._run):
            return
        leader, shell = run.foreground(), self._shell
        if shell and shell.follow(await self._worker.run(partial(shell.survey, leader, is_urgent=is_urgent))):
            found = shell.found
            self._switch_to(found.agent if found else None, found.process if found else Process(run.pid))
            if found and time.time() - (found.process.started_at() or 0) > time.monotonic() - self.output_at:
                self.output_at = time.monotonic()  # it may have drawn all that it will before we noticed it
        if shell and shell.agent_has_left:
            # At a shutdown the agent may die before the keeper is signalled, which must not look like quitting.
            self._agent_gone.within(LINGER_SECONDS)
        self.view = await self._view(with_text=bool(self.agent))
        seen = await self._observe()
        if seen.activity == "working":  # its files may say otherwise only after its last output
            self._last.within(_LAST_LOOK)
        is_new_job, self._is_new_job, is_at_prompt = self._is_new_job, False, leader == run.pid and not self.agent
        at, agent, view = self._looked_at, self.agent, self.view
        self._on_sight(
            Sight(at=at, agent=agent, view=view, seen=seen, is_new_job=is_new_job, is_at_prompt=is_at_prompt)
        )

    async def _check_agent_gone(self) -> None:
        await self.look()
        if self._run:
            self._forget_if_gone()

    def _continue_agent(self) -> None:
        """An agent that suspends itself waits for `fg`, and with no shell under it nobody could type that."""
        if self.agent and self.top and self._run and self.top.group() == self._run.pid:
            os.killpg(self._run.pid, signal.SIGCONT)

    def _switch_to(self, agent: Agent | None, top: Process) -> None:
        if agent:
            self._agent_gone.cancel()
            top.started_at()  # while it is there to ask
        self.agent, self.top, self.agent_started_at = agent, top, time.monotonic()
        self._seen, self._is_new_job = Observation(), True

    async def _observe(self) -> Observation:
        agent, top, before, submitted_at = self.agent, self.top, self._seen, self._relay.submitted_at
        if not (agent and top):
            return Observation()
        context = replace(
            relaunch.context(self._ledger),
            screen=self.view.text,
            title=self.view.title or "",
            submitted_at=submitted_at,
        )
        record = self._ledger.record
        seen, home = await self._worker.run(lambda: _observation(agent, top, context, record))
        if home != record.agent_home:
            self._ledger.change(replace(self._ledger.record, agent_home=home))
        since_enter = time.time() - submitted_at
        has_had_enter = since_enter <= time.monotonic() - self.agent_started_at
        seen.conversation = conversation_now(seen.conversation, before.conversation, has_had_enter=has_had_enter)
        is_due = since_enter < _FIRST_MESSAGE_SECONDS or self._looked_at > self._read_storage_at + _STORAGE_INTERVAL
        if is_due or not context.conversation or seen.activity != before.activity:
            await self._note_prompt_sent()
        if seen.conversation != before.conversation:  # only a change, so that a tagged id stands until the agent moves
            await self._set_conversation(seen.conversation or None, "observed")
        self._seen = seen
        return seen

    async def _note_prompt_sent(self) -> None:
        ledger, agent = self._ledger, self.agent
        if not agent or (ledger.record.prompt_sent and not ledger.record.conversation_is_empty):
            return
        if conversation := ledger.record.agent_session_id:
            context, self._read_storage_at = relaunch.context(ledger), time.monotonic()
            command = ledger.record.typed_command or ledger.record.command
            context = replace(context, root=context.root or agent.locate(command, context))
            has_messages = await self._worker.run(lambda: agent.has_messages(conversation, context))
            if has_messages and conversation == ledger.record.agent_session_id:
                ledger.change(replace(ledger.record, prompt_sent=True, conversation_is_empty=False, fallback_id=None))
        else:  # its id may never be found, and a prompt that it has acted on must not be sent again
            is_blind = not agent.tested_version and time.monotonic() - self.agent_started_at > _BLIND_SECONDS
            if is_blind or self._activity.now == "working":
                ledger.change(replace(ledger.record, prompt_sent=True))

    async def _set_conversation(self, conversation: str | None, how: str) -> None:
        ledger = self._ledger
        if conversation != ledger.record.agent_session_id:
            await self._note_prompt_sent()
            ledger.change(ledger.record.with_conversation(conversation, is_empty=how == "observed"))
            ledger.event("conversation", f"{how}: {conversation or 'a new one'}", agent_session_id=conversation)
            await self._note_prompt_sent()


def _observation(agent: Agent, top: Process, context: Context, record: Record) -> tuple[Observation, str | None]:
    """What the agent's files say, and what the record's `agent_home` should be."""
    home = record.agent_home
    try:
        processes = foreground.chain(agent, top)
        itself, expected = (
            foreground.innermost(agent, processes),
            agent.locate(record.typed_command or record.command, context),
        )
        argv, env, cwd = itself.argv(), itself.environ(), itself.cwd()
        is_readable = bool(argv and env and cwd)
        root = agent.locate(argv, replace(context, env=env, cwd=cwd or "")) if is_readable else home or expected
        context = replace(context, root=root)
        seen = agent.observe(processes, context)
        # Only a surprise is kept for the session's own command, so that `resume -e` can still move it.
        seen_home = root if record.typed_kind or root != expected else None
        # A wrapper that has yet to set its variables must not make us lose track of a conversation.
        known = record.fallback_id if record.conversation_is_empty else record.agent_session_id
        candidates = filter(None, (known, record.agent_session_id, seen.conversation))
        if seen_home != home and (not known or any(agent.has_messages(each, context) for each in candidates)):
            home = seen_home
        if seen.conversation:
            checks.check_text("a conversation id", seen.conversation)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, InvalidInput):
        return Observation(), home  # its files are half written, or not as this adapter knows them
    return seen, home
