"""A session's keeper: it puts the parts together, and carries out the actions of the table in `life`."""

from __future__ import annotations

import os
import signal
import time

from dpty.errors import DptyError, LaunchFailed
from dpty.keeper import life, relaunch
from dpty.keeper.bulletin import Bulletin
from dpty.keeper.commands import Commands
from dpty.keeper.ledger import Ledger
from dpty.keeper.life import Action, Event, Phase
from dpty.keeper.loop import Loop
from dpty.keeper.repair import Repair
from dpty.keeper.run import Run, describe_exit
from dpty.keeper.server import Server
from dpty.keeper.tasks import Future, Turns, at_most, sleep, spawn
from dpty.keeper.watch.notifier import Notifier
from dpty.messages import Farewell
from dpty.store.program import Program
from dpty.store.record import Status
from dpty.system.termination import Termination

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from dpty.keeper.mode import Mode
    from dpty.messages import Order

_REMAINS_SECONDS = 3.0
_SHUTDOWN_SECONDS = 20.0  # as long as launchd waits; systemd waits longer
_LAST_LOOK_SECONDS = 2.0  # an agent's files may be on a disk that hangs, and a stop must still end
_RECOVERED_SECONDS = 60.0
_CANNOT_EXECUTE = 127


class Keeper:
    def __init__(self, order: Order, lock: int, mode: type[Mode]) -> None:
        self._order = order
        self.loop = loop = Loop(self._on_fault)
        self.started: Future[DptyError | None] = Future(loop)  # with the reason, if the program could not be
        self._life = life.Life(lambda actions, ticket: spawn(loop, self._perform(actions, ticket)))
        self._bulletin = Bulletin(loop, self._status, self._on_news)
        self._ledger = ledger = Ledger(loop, order, lock, self._on_change)
        self._mode = mode(loop, ledger, self._life, order, self._on_change)
        self._notifier = Notifier(loop, ledger, self._mode.relay)
        commands = Commands(ledger, self._mode, self._life, self._status, self._farewell, self._stop)
        self._server = Server(loop, ledger, commands.handle)
        self._repair = Repair(loop, ledger, self._life, self._mode, self._server)

        self._program = Program.last_of(ledger.files)  # it may have outlived its keeper
        self._window = life.RestartWindow()
        self._plan: relaunch.Plan
        self._run: Run | None = None
        self._launch_error: DptyError | None = None
        self._exit_code: int | None = None
        self._notice: str | None = None
        self._why = order.reason  # there is a new run
        self._restarts, self._pause, self._launched_at = 0, 0.0, 0.0
        self._has_failed, self._is_recovering = False, order.was_lost
        self._stopping: Termination | None = None
        self._collecting = Turns(loop)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.on_signal(number, lambda: self._life.handle(Event.SHUTDOWN))
        loop.on_signal(signal.SIGCHLD, self._on_child)

    def start(self) -> None:
        self._life.handle(Event.START)

    # What the session looks like from outside

    def _status(self) -> Status:
        verdict, mode, run = self._life.verdict, self._mode, self._run
        is_interrupted = verdict == "lost" or self._life.phase is Phase.SHUTTING_DOWN
        driver, requests = None if verdict else mode.relay.driver, mode.requests.listed()
        return Status(
            state="running" if is_interrupted else verdict or "running",
            stopping=self._life.phase is Phase.STOPPING,
            pipe=self._ledger.record.pipe,
            keeper_pid=os.getpid(),
            pid=run.pid if run else None,
            exit_code=None if is_interrupted else self._exit_code,
            restarts=self._restarts,
            size=mode.size[:2],
            tty=run.ends.tty if run else None,
            attached=driver is not None,
            attached_tty=driver.tty if driver else None,
            used_at=mode.relay.used_at,
            title=mode.title,
            foreground=mode.watcher.job_name,
            activity="waiting" if requests else mode.activity.shown,  # a hook can tell us before the agent does
            requests=requests,
            notice=self._notice,
            problem=self._ledger.problem,
            input_at=mode.relay.input_at if verdict else None,
        )

    def _farewell(self) -> Farewell | None:
        verdict = self._life.verdict
        return Farewell(end=verdict, exit_code=self._status().exit_code) if verdict else None

    def _on_change(self) -> None:
        if self._launched_at:  # until then the files are the launcher's, which puts them back if we fail
            self._bulletin.review()
            self._mode.tell_followers()

    def _on_news(self, before: Status, status: Status) -> None:
        # Each write replaces the file, so once the session is ending every one must be synced, or a power cut could
        # leave none. The first of a resume must be too, or it could leave the old verdict.
        is_ending = status.stopping or status.state != "running" or self._life.verdict is not None
        self._ledger.save_status(status, sync=is_ending or bool(self._order.reason and not before.keeper_pid))
        if status.activity != before.activity:
            self._ledger.event("activity", status.activity or "unknown", activity=status.activity)
        self._notifier.on_news(before, status)

    # Events from outside

    def _on_fault(self, error: Exception) -> None:
        self._ledger.note_bug(error)

    def _on_child(self) -> None:
        self._notifier.reap()
        if self._run and self._run.exit_code() is not None:
            self._life.handle(Event.PROGRAM_ENDED)

    def _stop(self, timeout: float, spare: int) -> None:
        if self._stopping:
            self._stopping.timeout = min(self._stopping.timeout, timeout)
        else:
            is_shell = self._ledger.record.kind == "shell"
            self._stopping = Termination(self._program.remains, timeout, is_shell=is_shell, spare=spare)
        self._life.handle(Event.STOP)

    # The actions

    async def _perform(self, actions: tuple[Action, ...], ticket: int) -> None:
        outcome = Event.DONE
        for action in actions:
            if ticket != self._life.ticket:
                return
            try:
                act: Callable[[], Awaitable[Event | None]] = getattr(self, f"_do_{action.name.lower()}")
                outcome = await act() or Event.DONE
            except Exception as error:
                outcome = Event.FAILED
                self._on_failure(action, error)
        self._life.finish(ticket, outcome)

    def _on_failure(self, action: Action, error: Exception) -> None:
        is_launch = action in (Action.PREPARE, Action.LAUNCH)
        if is_launch:
            self._launch_error = error if isinstance(error, DptyError) else LaunchFailed(f"cannot start: {error}")
        if not (is_launch and isinstance(error, DptyError | OSError)):
            self._ledger.note_bug(error)

    async def _do_end_remains(self) -> None:
        if self._program.pid > 0:
            is_shutdown = self._life.phase is Phase.SHUTTING_DOWN
            find = self._program.remains_and_jobs if is_shutdown else self._program.remains
            seconds = _SHUTDOWN_SECONDS if is_shutdown else _REMAINS_SECONDS
            await self._terminate(Termination(find, seconds, is_shell=self._ledger.record.kind == "shell"))

    async def _do_end_processes(self) -> None:
        assert self._stopping
        await self._terminate(self._stopping)

    async def _terminate(self, termination: Termination) -> None:
        ticket = self._life.ticket
        self._mode.relay.stop_awaiting()
        while ticket == self._life.ticket and (pause := termination.step()) is not None:
            await sleep(self.loop, pause)

    async def _do_pause(self) -> Event | None:
        if not self._launched_at:
            return None
        await sleep(self.loop, self._pause)
        # The policy may have been changed during the pause.
        return None if life.wants_restart(self._ledger.record.restart, self._has_failed) else Event.FINISH

    async def _do_prepare(self) -> None:
        self._restarts += bool(self._launched_at)
        self._plan = await relaunch.prepare(self._ledger)

    async def _do_launch(self) -> None:
        self._run = Run(self._plan, self._ledger, self._mode.open_ends())
        self._program = Program.of_child(self._ledger.files, self._run.pid)

    async def _do_connect(self) -> None:
        assert self._run
        run, launch, is_first = self._run, self._plan.launch, not self._launched_at
        self._exit_code, self._notice, self._launched_at = None, launch.notice, time.monotonic()
        if is_first and not self._notice:
            self._notice = self._ledger.found_status.notice  # what the launcher had to say
        reason = "; ".join(filter(None, (self._why, launch.notice)))
        event = "restart" if not is_first else "resume" if self._why else "start"
        try:
            self._mode.connect(run, reason, is_prompted=launch.prompted)
        finally:
            self._on_change()
            self._ledger.event(event, reason or "dpty new", pid=run.pid)
            if is_first:
                self._server.open()
                self._repair.watch()
                self._ledger.saved().then(lambda: self.started.set(None))

    async def _do_collect(self) -> None:
        async with self._collecting:
            if (run := self._run) is None or (code := run.exit_code()) is None:
                return
            self._exit_code, self._has_failed = code, code != 0
            try:
                await at_most(self.loop, _LAST_LOOK_SECONDS, self._mode.watcher.last_look())
                self._has_failed = code != 0 and not self._mode.was_quit(code)
                await self._mode.disconnect()
            finally:
                self._run = None
                run.close()
            if self._life.phase is not Phase.SHUTTING_DOWN:
                self._ledger.event("exit", describe_exit(code), exit_code=code)

    async def _do_judge(self) -> Event:
        if not self._launched_at:
            return Event.REFUSE
        now, record, error, self._launch_error = time.monotonic(), self._ledger.record, self._launch_error, None
        if error:
            self._exit_code, self._has_failed, self._notice = _CANNOT_EXECUTE, True, str(error)
            self._ledger.event("exit", str(error), exit_code=_CANNOT_EXECUTE)
        if self._mode.relay.has_had_input or now - self._launched_at > _RECOVERED_SECONDS:
            self._is_recovering = False
        # The status of a one-off command, or of a shell, is its own answer and no failure to come back.
        comes_back = record.restart != "never" or bool(record.agent_session_id and record.kind != "shell")
        verdict, self._pause = self._window.judge(
            record.restart, now, has_failed=self._has_failed, is_recovering=self._is_recovering and comes_back
        )
        what_happened = str(error or describe_exit(self._exit_code or 0))
        self._why = f"{what_happened}; restarted"
        if verdict is Event.RELAPSE:
            self._notice = f"it could not be brought back: {what_happened}; see dpty screen, then dpty resume"
            self._ledger.event("lost", self._notice)
        if verdict in (Event.RELAPSE, Event.GIVE_UP):
            self._notifier.notify("restart-loop", self._status())
        if verdict is Event.RETRY:
            self._on_change()
        return verdict

    async def _do_freeze(self) -> None:
        self._on_change()
        by_choice = self._life.phase is Phase.STOPPING
        await at_most(self.loop, _LAST_LOOK_SECONDS, self._mode.watcher.freeze(by_choice=by_choice))
        await at_most(self.loop, _LAST_LOOK_SECONDS, self._ledger.saved())

    async def _do_note_loss(self) -> None:
        self._ledger.event("lost", "the keeper was told to end, as at a shutdown or logout")
        await at_most(self.loop, _LAST_LOOK_SECONDS, self._mode.save())  # we may be killed while the program ends

    async def _do_announce(self) -> None:
        farewell = self._farewell()
        assert farewell
        self._on_change()
        loop = f"{life.MOST_RESTARTS} restarts in {life.WINDOW_SECONDS} seconds"
        if reason := {"stopped": "dpty stop", "restart-loop": loop}.get(farewell.end):
            self._ledger.event(farewell.end, reason)
        await self._ledger.saved()  # so that whoever hears of the end and then looks sees the same
        self._mode.relay.dismiss_everyone(self._farewell() or Farewell(end="lost"))

    async def _do_linger(self) -> None:
        await sleep(self.loop, life.LINGER_SECONDS)

    async def _do_close(self) -> None:
        self._mode.watcher.forget_typed_agent()
        await self._mode.save()
        self._server.close()
        await self._ledger.saved()
        while any(not outlet.stalled for outlet in self.loop.backlogged):  # they get the last of the output
            await sleep(self.loop, 0.02)

    async def _do_report_refusal(self) -> None:
        await self._ledger.saved()
        self.started.set(self._launch_error)

    async def _do_exit(self) -> None:
        self.loop.running = False
