"""Following the agent in a session: which one it is, its conversation, and its activity.

It looks shortly after output, and once more after the output stops, because an agent's files may
trail its screen. An idle session is never looked at.
"""

from __future__ import annotations

import os
import signal
import time

from dpty import checks, limits
from dpty.agents import foreground
from dpty.agents.base import Observation
from dpty.errors import InvalidInput
from dpty.keeper import life, relaunch
from dpty.keeper.loop import Timer
from dpty.keeper.watch.activity import from_report
from dpty.keeper.watch.shell_tracker import ShellTracker
from dpty.screen import restore
from dpty.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Loop
    from dpty.keeper.relay import Relay
    from dpty.keeper.watch.activity import Activity
    from dpty.keeper.watch.dialogs import Dialogs

_SHELL_INTERVAL, _AGENT_INTERVAL, _LAST_LOOK = 0.03, 0.1, 0.6
# At a shutdown the agent may die before the keeper is signalled, which must not look like quitting.
SHUTDOWN_SECONDS = 1.5
_SUSPEND_SECONDS = 0.3
_FIRST_MESSAGE_SECONDS, _BLIND_SECONDS = 10.0, 2.0


class Watcher:
    def __init__(self, loop: Loop, ledger: Ledger, relay: Relay, activity: Activity, dialogs: Dialogs) -> None:
        self._ledger, self._relay, self._activity, self._dialogs = ledger, relay, activity, dialogs
        self.agent: Agent | None = None
        self.top: Process | None = None  # the agent, or else the program
        self.output_at = self.agent_started_at = 0.0
        self.shows_dialog = False  # one that Enter would answer
        self.dialog_shown_until = float("-inf")
        self.is_blank = True  # the agent's screen, at the last look
        self._frozen = False
        self._shell: ShellTracker | None = None
        self._has_reported = False
        self._seen = Observation()
        self._signalled: str | None = None  # the activity in its last report or title
        self._looked_at = 0.0
        self._soon, self._last = Timer(loop, self.look), Timer(loop, self.look)
        self._agent_gone = Timer(loop, self._check_agent_gone)
        wake = Timer(loop, self._continue_agent)
        relay.on_suspend_key = lambda: wake.start(_SUSPEND_SECONDS)

    def begin(self, pid: int) -> None:
        record = self._ledger.record
        self._shell = ShellTracker(self._ledger, pid) if record.kind == "shell" else None
        self._switch_to(relaunch.session_agent(record), Process(pid))
        self._soon.start(_AGENT_INTERVAL)

    def on_output(self) -> None:
        self.output_at = time.monotonic()
        interval = _AGENT_INTERVAL if self.agent else _SHELL_INTERVAL
        self._soon.within(self._looked_at + interval - self.output_at)
        if self.agent or self._shell:
            self._last.start(_LAST_LOOK)

    def look(self) -> None:
        run, recorder = self._relay.run, self._relay.recorder
        self._looked_at = time.monotonic()
        self._soon.cancel()
        if not run or self._frozen:
            return
        leader, was_active = run.foreground(), self._activity.now
        has_switched = self._shell and self._shell.follow(leader)
        if self._shell and has_switched:
            self._switch_to(self._shell.agent, Process(leader if self._shell.agent else run.pid))
            if not self.agent and self._ledger.record.typed_kind:
                self._agent_gone.within(SHUTDOWN_SECONDS)
        screen = recorder.ask(restore.text, "") if self.agent and not self._ledger.record.pipe else ""
        self.is_blank = not screen
        self._ledger.set_caption(recorder.title, self._shell.job_name if self._shell else None)
        before, seen = self._seen, self._observe(screen)
        are_last_words = has_switched and was_active and leader == run.pid and not self.agent
        # The agent's own file outranks its title, which only fills in a turn too short for us to see.
        is_outranked = seen.activity is not None and seen.since == before.since
        for source, text in recorder.take_signals():
            if source == "notification" and not self._ledger.status.attached:
                self._ledger.event("notification", text[: limits.TEXT_CHARACTERS])
            elif not (are_last_words or is_outranked):
                self._on_signal(source, text)
        if not self._ledger.record.pipe:
            said, shown = seen.activity or self._signalled, self.agent.screen_activity(screen) if self.agent else None
            self._note_dialog(bool(shown), said)
            self._activity.set(said if said == "asking" else shown or said)
            self._dialogs.review(self.agent, screen, seen.since)

    def last_look(self) -> None:
        """The program has ended, but what it left on disk may be news."""
        self._agent_gone.cancel()
        if self.agent and not self._frozen:
            self._note_prompt_sent()
        self._ledger.set_caption(self._relay.recorder.title, None)

    def was_quit(self, exit_code: int) -> bool:
        now = time.monotonic()
        is_agent = self.agent is not None and not self._shell
        return is_agent and life.was_quit(exit_code, now - self._relay.typed_at, now - self.dialog_shown_until)

    def tag(self, conversation: str, caller: Process) -> None:
        self.look()
        record = self._ledger.record
        may_be_wrapped = record.kind != "shell" or bool(record.resume_cmd)
        is_ours = self.top and foreground.is_top_level(caller, self.top, self.agent, may_be_wrapped=may_be_wrapped)
        if is_ours or not foreground.is_stray(caller, record.id):
            self._set_conversation(conversation, "tagged")

    def freeze(self, *, by_choice: bool) -> None:
        """The session is ending, and what it looks like now should stand."""
        try:
            self.look()
            if by_choice and self._shell and self._shell.agent_has_left:
                self.forget_typed_agent()
        finally:
            self._frozen = True

    def forget_typed_agent(self) -> None:
        if self._shell and not self._frozen:
            self._shell.forget_agent()

    def _check_agent_gone(self) -> None:
        self.look()  # one being resumed may have started without printing anything yet
        if not self.agent:
            self.forget_typed_agent()

    def _continue_agent(self) -> None:
        """An agent that suspends itself waits for `fg`, and with no shell under it nobody could type that."""
        if self.agent and self.top and self._relay.run and self.top.pid == self._relay.run.pid:
            os.killpg(self.top.pid, signal.SIGCONT)

    def _switch_to(self, agent: Agent | None, top: Process) -> None:
        if agent:
            self._agent_gone.cancel()
        self.agent, self.top, self.agent_started_at = agent, top, time.monotonic()
        self._seen, self._signalled, self._has_reported = Observation(), None, False
        self.shows_dialog, self.dialog_shown_until = False, float("-inf")

    def _note_dialog(self, is_shown: bool, said: str | None) -> None:
        if said == "working":  # so the answer to any dialog was not to quit
            self.dialog_shown_until = float("-inf")
        elif is_shown or self.shows_dialog:
            self.dialog_shown_until = self._looked_at
        self.shows_dialog = is_shown

    def _observe(self, screen: str) -> Observation:
        if not (self.agent and self.top):
            return Observation()
        context = relaunch.context(self._ledger)
        context.screen, context.title = screen, self._relay.recorder.title or ""
        context.submitted_at = self._relay.submitted_at
        try:
            seen = self.agent.observe(foreground.chain(self.agent, self.top), context)
            if seen.conversation:
                checks.check_text("a conversation id", seen.conversation)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, InvalidInput):
            seen = Observation()  # its files are half written, or not as this adapter knows them
        since_enter = time.time() - context.submitted_at
        is_fresh = since_enter < _FIRST_MESSAGE_SECONDS
        if seen.conversation == "" and since_enter > time.monotonic() - self.agent_started_at:
            seen.conversation = None  # an agent that is starting up looks blank too
        if is_fresh or not context.conversation or seen.activity != self._seen.activity:
            self._note_prompt_sent()
        # Only a change counts, so that an id tagged by hand stands until the agent moves.
        if seen.conversation is None:
            seen.conversation = self._seen.conversation
        elif seen.conversation != self._seen.conversation:
            self._set_conversation(seen.conversation or None, "observed")
        self._seen = seen
        return seen

    def _on_signal(self, source: str, text: str) -> None:
        if source == "report":
            self._has_reported, self._signalled = True, from_report(text)
        elif source == "title" and self.agent and not self._has_reported:
            self._signalled = self.agent.title_activity(text)
        else:
            return
        if self._signalled:
            self._activity.set(self._signalled)
            self._dialogs.on_activity()

    def _note_prompt_sent(self) -> None:
        record, agent = self._ledger.record, self.agent
        if not agent or record.prompt_sent:
            return
        if record.agent_session_id:
            record.prompt_sent = agent.has_messages(record.agent_session_id, relaunch.context(self._ledger))
        else:  # its id may never be found, and a prompt that it has acted on must not be sent again
            is_blind = not agent.tested_version and time.monotonic() - self.agent_started_at > _BLIND_SECONDS
            record.prompt_sent = is_blind or self._activity.now == "working"
        if record.prompt_sent:
            self._ledger.save_record()

    def _set_conversation(self, conversation: str | None, how: str) -> None:
        record = self._ledger.record
        if conversation != record.agent_session_id:
            self._note_prompt_sent()
            record.agent_session_id = conversation
            self._ledger.save_record()
            self._ledger.event("conversation", f"{how}: {conversation or 'a new one'}", agent_session_id=conversation)
