"""`dpty ask`: wait until the agent is free, send the prompt, and follow its record to the end of that turn.

The record says what was asked and answered. The keeper says whether the agent is at work, which decides only what the
record leaves open: gemini marks no end, and several agents record nothing when they are interrupted early.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import takewhile

from dpty import agents, checks, limits
from dpty.agents import hints, launchers
from dpty.agents.transcripts import READERS, turns
from dpty.agents.transcripts.turns import Kind, Step, Turn
from dpty.api.connection import Connection, Gone, connect_to_running
from dpty.api.conversation import Reply, not_an_agent
from dpty.api.deadline import Deadline
from dpty.api.feed import Feed
from dpty.api.record_follower import RecordFollower
from dpty.api.text import read_screen
from dpty.errors import Conflict, Ended, Hibernating, InvalidInput, TimedOut
from dpty.messages import Done, Follow, Send
from dpty.store import asks, attention
from dpty.store.record import Status
from dpty.store.state import SessionFiles
from dpty.system.processes import Process

_LOOK_SECONDS = 0.02
_LULL_SECONDS = 1.0  # after which an idle agent that has not marked its end is taken to have ended
_SILENCE_SECONDS = 2.0  # after which an idle agent that has recorded no end is taken to have been interrupted
_UPTAKE_SECONDS, _COMMAND_SECONDS = 15.0, 4.0  # for a prompt, or a slash command, to show in the record
_ENTER_SECONDS, _FIRST_PROMPT_SECONDS = 3.0, 60.0
_SLOW_START_SECONDS = 15.0  # after which the user is told what the wait is for
_LAUNCH_SECONDS = 15.0  # for a wrapper to reach its agent
_OPENING_LETTERS = 12
_AT_WORK = ("working", "waiting")


def ask(
    files: SessionFiles,
    text: str,
    timeout: float | None,
    send: Callable[..., None],
    on_waiting: Callable[[str], None] | None = None,
) -> Reply:
    if not checks.check_storable("the prompt", text).strip():
        raise InvalidInput("the prompt is empty; give some text")
    deadline = Deadline(None if timeout is None else checks.check_seconds(timeout))
    if files.record().pipe:
        raise Conflict(f"session {files.reference()} speaks a protocol on pipes; use dpty send and dpty logs")
    while (kind := _kind(files)) in ("shell", "process") and deadline.left() != 0 and _may_launch_agent(files):
        time.sleep(5 * _LOOK_SECONDS)
    if kind not in READERS:
        raise not_an_agent(files, kind)
    if files.status().pid in _callers():
        raise Conflict(f"an agent cannot ask its own session, {files.reference()}; start another with dpty new")
    with closing(_Question(files, text, deadline, on_waiting)) as question:
        question.await_turn()
        question.put(send)
        reply = question.await_reply(send)
        attention.mark_seen(files)
        return reply


def _kind(files: SessionFiles) -> str:
    record = files.record()
    return record.kind if record.typed_away else record.typed_kind or record.kind


def _may_launch_agent(files: SessionFiles) -> bool:
    """A wrapper, or a shell with a line typed ahead, has only just been started."""
    status = files.status()
    if status.state != "running" or not status.pid or status.pid in _callers():
        return False
    leader = Process(Process(status.pid).foreground())
    if leader.pid == status.pid and files.record().kind == "shell":
        may_launch = status.has_had_input and status.activity != "idle"
    else:
        argv = leader.argv()  # empty in the middle of an exec
        may_launch = not argv or launchers.only_launches(argv) or agents.identify(argv) is not None
    return may_launch and time.time() < (leader.started_at() or 0) + _LAUNCH_SECONDS


def submit(files: SessionFiles, text: str, send: Callable[..., None]) -> None:
    """As `send`, but it raises Conflict rather than submit anything that someone else has typed."""
    if len(data := os.fsencode(text)) > limits.INPUT_BYTES:
        raise InvalidInput(f"the prompt is over the limit of {limits.INPUT_BYTES // limits.MIB} MiB; shorten it")
    while True:
        try:
            with connect_to_running(files) as connection:
                knows_drafts = "send.alone" in connection.features  # a keeper of 0.2.0 does not
                if text and not knows_drafts and _in_box(files):
                    raise Conflict(hints.HALF_TYPED.format(files.reference()))
                connection.ask(Send(alone=knows_drafts), data)
                return
        except Hibernating:
            send("", enter=False)  # which wakes it, and types nothing


def _in_box(files: SessionFiles) -> str:
    record = files.record()
    agent = agents.AGENTS.get(record.typed_kind or record.kind)
    return (agent and agent.input_text(hints.blanked(read_screen(files, ansi=True)))) or ""


class _Question:
    def __init__(
        self, files: SessionFiles, text: str, deadline: Deadline, on_waiting: Callable[[str], None] | None
    ) -> None:
        self._files, self._text, self._deadline, self._on_waiting = files, text, deadline, on_waiting
        self._name = files.reference()
        self._record = RecordFollower(files)
        self._lock: int | None = None
        self._feed: Feed | None = None
        self._sent_at: float | None = None
        self._start_took = 0.0  # an agent that was slow to start will be slow over its first prompt too
        self._before: Turn | None = None  # the last turn that is not ours
        self._told: set[str] = set()

    def close(self) -> None:
        if self._feed:
            self._feed.close()
        if self._lock is not None:
            os.close(self._lock)

    def await_turn(self) -> None:
        """A prompt sent in the middle of a turn would steer that one, and the two would share a reply."""
        while (lock := asks.try_lock(self._files.folder)) is None:
            self._pause()
        self._lock = lock
        began = time.time()
        self._await_start()
        self._start_took = time.time() - began
        self._follow()
        stirred_at = time.monotonic()
        while self._feed and not self._feed.farewell:
            new, is_afresh = self._record.look(float("inf"))
            if new or is_afresh:
                self._before, stirred_at = turns.latest(new, None if is_afresh else self._before), time.monotonic()
            status, activity = self._files.stored_status(), self._feed.activity
            if activity == "working" or status.requests or (activity is None and status.activity):
                stirred_at = time.monotonic()  # the last means that it has just been sent something
            elif self._record.awaits_first_prompt and (
                time.time() - _agent_start(status) < _FIRST_PROMPT_SECONDS + 2 * self._start_took
            ):
                if activity == "waiting":
                    return  # at a dialog, which `send` will name
            else:
                is_left_open = activity == "idle" and time.monotonic() - stirred_at > _LULL_SECONDS
                if is_left_open or not self._is_under_way(self._before, status):
                    return
            self._pause()

    def _await_start(self) -> None:
        while True:
            try:
                with connect_to_running(self._files) as connection:
                    if "send.alone" in connection.features:
                        connection.send(Send(alone=True, enter=False))  # which types nothing
                        self._await_answer(connection)
                    return
            except Gone:
                continue
            except Hibernating:
                from dpty.api import lifecycle

                if not lifecycle.resume(self._files, only_if_lost=True):
                    time.sleep(_LOOK_SECONDS)  # it has yet to finish going to sleep
            except Conflict:
                return  # the prompt will meet it too, if it still holds

    def _await_answer(self, connection: Connection) -> None:
        left = self._deadline.left()
        with suppress(TimeoutError):
            connection.receive(Done, _SLOW_START_SECONDS if left is None else min(max(left, 1), _SLOW_START_SECONDS))
            return
        if self._on_waiting and self._deadline.left() != 0:
            self._on_waiting(f"still waiting, until the agent has started; see dpty screen {self._name}")
        try:
            connection.receive(Done, self._deadline.left())
        except TimeoutError:
            raise self._timed_out("starting") from None

    def put(self, send: Callable[..., None]) -> None:
        if not self._record.has_agent:
            raise not_an_agent(self._files, "shell")
        self._sent_at = int(time.time() * 1000) / 1000  # agents round down too
        submit(self._files, self._text, send)
        self._follow()  # afresh, since what the keeper said before the prompt no longer holds

    def await_reply(self, send: Callable[..., None]) -> Reply:
        assert self._sent_at
        turn: Turn | None = None
        damage, has_worked, has_pressed_again = None, False, False
        pid, stirred_at = self._files.stored_status().pid, time.monotonic()
        while True:
            # First the agent's state and then its record, which is therefore no older.
            status, activity = self._files.stored_status(), self._feed.activity if self._feed else None
            has_ended = not self._feed or self._feed.farewell or status.pid != pid or not self._record.has_agent
            steps, is_afresh = self._record.look(self._sent_at)
            steps = [step for step in steps if step.time >= self._sent_at]
            had_turn, turn = turn, self._advance(None if is_afresh else turn, steps)
            damage = damage or next((step for step in steps if step.kind is Kind.DAMAGE), None)
            has_worked = has_worked or activity in _AT_WORK
            if steps or activity in _AT_WORK or status.requests:
                stirred_at = time.monotonic()
            quiet_for = time.monotonic() - stirred_at
            if had_turn and not turn:
                raise self._no_reply("was interrupted")  # and the agent took the prompt out of its record
            if turn and (outcome := self._outcome(turn, activity, quiet_for, has_worked)):
                return self._conclude(turn, outcome, damage)
            if has_ended:
                raise Ended(f"the agent in {self._name} ended before it had answered; see dpty events {self._name}")
            if not (turn or has_pressed_again) and quiet_for > _ENTER_SECONDS:
                has_pressed_again = True
                if self._is_still_in_box():
                    submit(self._files, "", send)  # an agent that is short of CPU takes Enter for part of the paste
                    continue
            if not turn and quiet_for > (_COMMAND_SECONDS if self._is_command else _UPTAKE_SECONDS + self._start_took):
                self._explain_silence(status, damage)
            self._pause()

    @property
    def _is_command(self) -> bool:
        return turns.is_command(self._text)

    def _advance(self, turn: Turn | None, steps: list[Step]) -> Turn | None:
        """Our turn begins with our own words. Whatever comes before them is someone else's."""
        for step in steps:
            if turn:
                if not turn.add(step):
                    break
            elif step.kind in turns.FROM_USER and turns.is_record_of(self._text, step.text):
                turn = Turn(step)
            else:
                self._before = turns.latest([step], self._before)
        return turn

    def _outcome(self, turn: Turn, activity: str | None, quiet_for: float, has_worked: bool) -> str | None:
        if turn.outcome or activity in _AT_WORK:
            return turn.outcome
        if turn.has_lulled:
            is_sure = activity == "idle" and not READERS[self._record.conversation.kind].marks_ends
            return "done" if is_sure or quiet_for > _LULL_SECONDS else None
        if turn.last.kind is Kind.COMMAND:
            return "done" if quiet_for > _COMMAND_SECONDS else None
        return "interrupted" if activity == "idle" and has_worked and quiet_for > _SILENCE_SECONDS else None

    def _conclude(self, turn: Turn, outcome: str, damage: Step | None) -> Reply:
        if damage:
            raise self._record.conversation.damaged(self._record.transcript, damage)
        if outcome == "interrupted":
            raise self._no_reply("was interrupted")
        if outcome == "failed":
            raise self._no_reply(f"failed ({' '.join(turn.error.split())[:300]})")
        if not turn.reply:
            raise self._no_reply("ended without a reply")
        return self._record.conversation.reply(turn, outcome)

    def _explain_silence(self, status: Status, damage: Step | None) -> None:
        """Raises, unless the prompt is queued behind a turn that only the record tells of."""
        conversation, transcript = self._record.conversation, self._record.transcript
        if damage:
            raise conversation.damaged(transcript, damage)
        if not status.activity and self._is_under_way(self._before, status):
            return
        if self._is_command:
            raise self._no_reply("never began, since that command is not for the model")
        if not transcript:
            raise conversation.unreadable(None, "the prompt was typed, but no record has appeared")
        raise conversation.unreadable(transcript, "the prompt was typed, but is not in it")

    def _no_reply(self, what: str) -> Conflict:
        return Conflict(f"the turn {what}; see dpty screen {self._name}")

    def _is_under_way(self, turn: Turn | None, status: Status) -> bool:
        """One that a kill cut off has no end either, but is older than the agent."""
        if not turn or turn.outcome or not status.pid or (turn.has_lulled and status.activity == "idle"):
            return False
        return turn.last.time > _agent_start(status)

    def _is_still_in_box(self) -> bool:
        in_box = _in_box(self._files)
        return in_box.startswith("[Paste") or "" != _opening_of(in_box) == _opening_of(self._text)

    def _follow(self) -> None:
        if self._feed:
            self._feed.close()
        try:
            self._feed = Feed.lasting(self._files, None, Follow(), self._deadline.left())
        except TimeoutError:
            raise self._timed_out() from None
        self._listen()

    def _pause(self) -> None:
        status = self._files.stored_status()
        notices = {
            each["id"]: f"still waiting, until a request is answered (see dpty requests): {each['summary'][:200]}"
            for each in status.requests
        }
        if status.activity == "waiting" and not (notices or self._told):
            notices = {"": f"still waiting, until the agent's dialog is answered; use dpty attach {self._name}"}
        for key in notices.keys() - self._told if self._on_waiting else ():
            assert self._on_waiting
            self._on_waiting(notices[key])
        self._told = {*notices} or (self._told if status.activity == "waiting" else set())
        if self._deadline.left() == 0:
            raise self._timed_out()
        self._listen()

    def _listen(self) -> None:
        if not self._feed or self._feed.farewell:
            time.sleep(_LOOK_SECONDS)
            return
        with suppress(TimeoutError):
            for _ in self._feed.step(_LOOK_SECONDS):
                pass

    def _timed_out(self, state: str = "busy") -> TimedOut:
        what = f"; the turn goes on, and dpty transcript {self._name} --last will have its reply"
        return TimedOut(
            f"timed out after {self._deadline.seconds:g} s"
            + (what if self._sent_at else f" while the agent was {state}; nothing was typed")
        )


def _callers() -> list[int]:
    """Not past a server that several terminals share, whose parent is whichever of them started it."""
    line = takewhile(
        lambda each: not agents.AGENTS["codex"].is_shared_server(each.argv()), Process(os.getpid()).ancestry()
    )
    return [process.pid for process in line]


def _agent_start(status: Status) -> float:
    program = Process(status.pid or -1)
    return Process(program.foreground()).started_at() or program.started_at() or 0


def _opening_of(prompt: str) -> str:
    return re.sub(r"\W", "", prompt[:200])[:_OPENING_LETTERS]
