"""A session's keeper: it puts the parts together, and derives from them the status and the memo for the next keeper."""

from __future__ import annotations

import os
import signal
import time

from dpty.keeper.attention import Attention
from dpty.keeper.bulletin import Bulletin
from dpty.keeper.commands import Commands
from dpty.keeper.hibernation import Hibernation
from dpty.keeper.launches import Launches
from dpty.keeper.ledger import Ledger
from dpty.keeper.life import Action, Event, Life, Phase
from dpty.keeper.loop import Loop
from dpty.keeper.repair import Repair
from dpty.keeper.run import Run
from dpty.keeper.server import Server
from dpty.keeper.succession import Succession
from dpty.keeper.supervisor import Course, Supervisor
from dpty.keeper.tasks import spawn
from dpty.keeper.tether import Inheritance, Tether
from dpty.keeper.unfinished import Unfinished
from dpty.keeper.watch.notifier import Notifier
from dpty.store import attention, events
from dpty.store.record import Status
from dpty.values import Any, build

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.mode import Mode
    from dpty.keeper.server import Peer
    from dpty.messages import Order, Request


class Keeper:
    """The first of a session is given an `order`. Each later one has only what its holder hands it."""

    def __init__(self, mode: type[Mode], found: Inheritance, order: Order | None) -> None:
        self._found, self._memo = found, found.memo("state")
        self._is_live = False  # until then the files are the launcher's, which puts them back if we fail
        self.loop = loop = Loop(self._on_fault)
        self._life = life = Life(self._on_phase)
        self._tether = tether = Tether(loop, found, self._on_shutdown, self._on_change, self._is_healthy)
        self._ledger = ledger = Ledger(loop, tether, found, order, self._on_change)
        self._bulletin = Bulletin(loop, ledger.found_status, self._status, self._on_news)
        self._mode = mode(loop, ledger, life, tether, found, order, self._on_change)
        self._notifier = Notifier(loop, ledger, self._mode.relay, self._mode.is_finish_worth_telling)
        self._server = server = Server(loop, ledger, tether, found, self._handle, self._mode.expect_terminal)
        self._repair = Repair(loop, ledger, life, self._mode, server)
        course = (
            Course(
                why=order.reason,
                is_awaited=order.await_terminal,
                notice=ledger.found_status.notice,
                is_recovering=order.was_lost,
            )
            if order
            else build(Course, self._memo["course"])
        )
        launches = Launches(ledger, self._memo.get("launches", {}))
        self.supervisor = Supervisor(loop, life, course, launches, ledger, tether, self._mode, server, self._on_change)
        self._hibernation = Hibernation(loop, ledger, life, self._mode, self._memo.get("hibernation", {}))
        parts = (loop, ledger, life, self._mode, course)
        self._unfinished = Unfinished(*parts, None if order else self._memo.get("unfinished", {}), self._on_change)
        self._attention = Attention(*parts, self._memo.get("attention", {}), self._on_change)
        self._succession = Succession(
            loop, ledger, life, tether, self._mode, server, self._notifier, self._hibernation, self._on_change
        )
        self._commands = Commands(
            ledger, self._mode, life, self.supervisor, self._succession, self._hibernation, self._status
        )
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.on_signal(number, self._on_shutdown)
        loop.on_signal(signal.SIGCHLD, self._notifier.reap)

    def start(self) -> None:
        self._tether.declare_ready(self._ledger.setting("journal_max_bytes"))
        self.supervisor.started.then(self._open)
        self._life.handle(Event.START)

    async def take_over(self) -> None:
        found, memo, course = self._found, self._memo, self.supervisor.course
        phase = Phase[memo["phase"]]
        is_new_run = phase in (Phase.LAUNCHING, Phase.RUNNING) and found.program not in (0, course.pid)
        run = None
        if (is_new_run or not course.is_collected) and "output" in found.held:
            run = Run.adopt(self._tether, found, found.program if is_new_run else course.pid)
            self.supervisor.adopt(run)
        await self._mode.recover(found, None if is_new_run else run)
        self._notifier.recall(memo["notifier"])
        self._tether.declare_ready(self._ledger.setting("journal_max_bytes"))
        self._succession.on_arrival(memo)
        self._life.take_over(phase, memo.get("verdict"), has_program=self.supervisor.run is not None)
        if course.pid:
            self._open()
        else:  # the last keeper died before the first launch
            self.supervisor.started.then(self._open)
        if found.is_ending:
            self._on_shutdown()

    def _open(self) -> None:
        if self.supervisor.course.pid:
            self._server.open()
            self._repair.watch()
            self._succession.watch_for_idleness()
            self._hibernation.review(self._status())

    async def _handle(self, peer: Peer, request: Request[Any], body: bytes) -> None:
        await self._commands.handle(peer, request, body)

    def _on_phase(self, actions: tuple[Action, ...], ticket: int) -> None:
        phase = self._life.phase
        self._is_live = self._is_live or bool(self.supervisor.course.pid or phase is Phase.RUNNING)
        self.loop.contain(self._on_change)
        if phase in (Phase.LOOPED, Phase.RELAPSED):
            self._notifier.notify("restart-loop", self._status())
        spawn(self.loop, self.supervisor.perform(actions, ticket))

    def _on_shutdown(self) -> None:
        self._life.handle(Event.SHUTDOWN)

    def _on_fault(self, error: Exception) -> None:
        self._ledger.note_bug(error)

    def _is_healthy(self) -> bool:
        return not self._mode.recorder.is_stuck

    def _on_change(self) -> None:
        if self._is_live:
            self._attention.review(self._unfinished.review())
            self._bulletin.review()
            self._mode.tell_followers()
        if self._life.phase is not Phase.NEW:
            self._tether.remember("state", self._what_must_outlast_us())

    def _what_must_outlast_us(self) -> dict[str, Any]:
        life = {"phase": self._life.phase.name, "verdict": self._life.verdict, "course": vars(self.supervisor.course)}
        others = {"hibernation": self._hibernation.memo(), "notifier": self._notifier.memo()}
        others["launches"] = self.supervisor.launches.memo()
        others |= {"unfinished": self._unfinished.memo(), "attention": self._attention.memo()}
        return life | others | self._succession.memo() | self._mode.memo()

    def _status(self) -> Status:
        verdict, mode, run, course = self._life.verdict, self._mode, self.supervisor.run, self.supervisor.course
        is_interrupted = verdict == "lost" or self._life.phase is Phase.SHUTTING_DOWN
        driver, requests = None if verdict else mode.relay.driver, mode.requests.listed()
        unseen, unseen_at = self._attention.unseen
        return Status(
            state="running" if is_interrupted else verdict or "running",
            stopping=self._life.phase is Phase.STOPPING,
            pipe=self._ledger.record.pipe,
            holder_pid=self._tether.holder,
            keeper_pid=None if self._succession.has_left else os.getpid(),
            pid=run.pid if run else None,
            exit_code=None if is_interrupted or run or verdict == "hibernating" else course.exit_code,
            restarts=course.restarts,
            size=mode.size[:2],
            tty=run.ends.tty if run else None,
            attached=driver is not None,
            attached_tty=driver.tty if driver else None,
            used_at=mode.relay.used_at,
            title=mode.title,
            foreground=mode.watcher.job_name,
            activity=mode.shown_activity,
            activity_since=self._attention.since,
            unseen=unseen,
            unseen_at=unseen_at,
            requests=requests,
            notice=self.supervisor.notice,
            has_had_input=mode.relay.has_had_input,
            problem=self._ledger.problem,
            input_at=mode.relay.input_at if verdict or self._succession.has_left else None,
        )

    def _on_news(self, before: Status, status: Status) -> None:
        # Each write replaces the file, so once the session is ending every one must be synced, or a power cut could
        # leave none. The first of a resume must be too, or it could leave the old verdict.
        is_ending = status.stopping or status.state != "running" or self._life.verdict is not None
        is_resumed = bool(self.supervisor.course.why) and not before.holder_pid
        self._ledger.save_status(status, sync=is_ending or is_resumed)
        if status.activity != before.activity:
            self._announce("activity", status.activity or "unknown", status)
        is_new_cause = status.attention == status.unseen is not None and status.unseen_at != before.unseen_at
        if status.attention != before.attention or is_new_cause:
            self._announce("attention", status.attention or "none", status)
        self._notifier.on_news(before, status)
        self._hibernation.on_news(before, status)

    def _announce(self, event: str, reason: str, status: Status) -> None:
        """Only the disk knows whether the user has looked, so the line is made there."""
        files, now = self._ledger.files, time.time()

        def write() -> None:
            events.write(files, attention.event_line(files, event, reason, status, now))

        self._ledger.attempt("events", "cannot record events", write)
