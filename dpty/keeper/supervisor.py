"""Carrying out the actions of the table in `life`: launching the program, ending it, and judging how it ended.

Any action may be cut short by the keeper's death and done again by the next, so each is safe to repeat.
"""

import time

from dpty import limits
from dpty.errors import DptyError, LaunchFailed
from dpty.keeper import life, relaunch
from dpty.keeper.launches import Launches
from dpty.keeper.ledger import Ledger
from dpty.keeper.life import Action, Event, Life, Phase
from dpty.keeper.loop import Loop
from dpty.keeper.mode import Mode
from dpty.keeper.run import Run, describe_exit
from dpty.keeper.server import Server
from dpty.keeper.tasks import Future, Turns, at_most, sleep
from dpty.keeper.tether import Tether
from dpty.messages import Farewell
from dpty.store import removal
from dpty.store.program import Program
from dpty.system.termination import Termination
from dpty.values import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

_REMAINS_SECONDS = 3.0
_SHUTDOWN_SECONDS = 20.0  # as long as launchd waits; systemd waits longer
_LAST_LOOK_SECONDS = 2.0  # an agent's files may be on a disk that hangs, and a stop must still end
_RECOVERED_SECONDS = 60.0
_CANNOT_EXECUTE = 127


class Course(Value):
    """How the session has gone so far. Times are on the monotonic clock, which all of a boot's processes share."""

    pid: int = 0  # of the latest run
    launched_at: float = 0
    is_collected: bool = True  # that run has ended, and its output and status have been taken
    exit_code: int | None = None
    has_failed: bool = False
    is_recovering: bool = False  # from an interruption, and has yet to run properly
    is_awaited: bool = False  # whoever resumed it is about to attach
    restarts: int = 0
    admitted: int = 0  # restarts that the policy has allowed, the one being waited for included
    window: tuple[float, ...] = ()
    pause: float = 0
    why: str | None = None  # there is a new run
    notice: str | None = None
    banner: str = ""  # what the terminal is told between two runs
    is_prompted: bool = False
    stop_seconds: float | None = None
    stopper: int = 0  # the process that asked for the stop, which it spares


class Supervisor:
    def __init__(
        self,
        loop: Loop,
        life: Life,
        course: Course,
        launches: Launches,
        ledger: Ledger,
        tether: Tether,
        mode: Mode,
        server: Server,
        on_change: "Callable[[], None]",
    ) -> None:
        self._loop, self._life, self.course, self._ledger = loop, life, course, ledger
        self._tether, self._mode, self._server, self._on_change = tether, mode, server, on_change
        self.started: Future[DptyError | None] = Future(loop)  # with the reason, if the first launch is refused
        self.run: Run | None = None
        self.launches = launches
        self._program = Program.last_of(ledger.files)  # it may have outlived its holder
        self._plan: relaunch.Plan
        self._launch_error: DptyError | None = None
        self._is_released = False
        self._ending: Termination | None = None
        self._collecting = Turns(loop)

    @property
    def farewell(self) -> Farewell | None:
        verdict = self._life.verdict
        code = None if verdict in ("lost", "hibernating") else self.course.exit_code
        return Farewell(end=verdict, exit_code=code) if verdict else None

    @property
    def notice(self) -> str | None:
        return "; ".join(filter(None, (self.course.notice, self.launches.notice))) or None

    def adopt(self, run: Run) -> None:
        """The run that the last keeper had, or had just started."""
        self.run = run
        if self._program.pid != run.pid:
            self._program = Program.of_child(self._ledger.files, run.pid)

    def stop(self, timeout: float, spare: int) -> None:
        course = self.course
        course.stop_seconds = timeout if course.stop_seconds is None else min(timeout, course.stop_seconds)
        course.stopper = course.stopper or spare
        if self._ending and self._life.phase is Phase.STOPPING:
            self._ending.timeout = course.stop_seconds
        self._life.handle(Event.STOP)

    def release(self) -> None:
        self._is_released = True  # by a command that holds the session's lock, and will see to its folder
        self._life.handle(Event.RELEASE)

    async def perform(self, actions: tuple[Action, ...], ticket: int) -> None:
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

    # Starting

    async def _do_pause(self) -> Event | None:
        if not self.course.admitted or self.launches.is_falling_back:
            return None
        await sleep(self._loop, self.course.pause)
        # The policy may have been changed during the pause.
        return None if life.wants_restart(self._ledger.record.restart, self.course.has_failed) else Event.FINISH

    async def _do_prepare(self) -> None:
        self.course.restarts = self.course.admitted
        self._plan = await self.launches.prepare()
        course, launch = self.course, self._plan.launch
        course.notice = None if course.pid else course.notice  # the launcher may have left one
        course.is_prompted = launch.prompted
        course.banner = "; ".join(filter(None, (course.why, launch.notice)))

    async def _do_launch(self) -> None:
        self.run = Run.start(self._tether, self._mode.open_ends(), self._plan, self._ledger)
        self._program = Program.of_child(self._ledger.files, self.run.pid)

    async def _do_connect(self) -> None:
        assert self.run
        run, course = self.run, self.course
        try:
            if run.pid != course.pid:
                event = "restart" if course.pid else "resume" if course.why else "start"
                course.pid, course.launched_at, course.exit_code = run.pid, time.monotonic(), None
                course.is_collected = False
                self._ledger.event(event, course.banner or "dpty new", pid=run.pid)
                self._mode.connect(run, course.banner, is_prompted=course.is_prompted)
        finally:
            self._on_change()
            self._ledger.saved().then(lambda: self.started.set(None))
            run.ended.then(lambda: self._life.handle(Event.PROGRAM_ENDED))

    # Ending

    async def _do_end_remains(self) -> None:
        if self._program.pid > 0:
            is_shutdown = self._life.phase is Phase.SHUTTING_DOWN
            find = self._program.remains_and_jobs if is_shutdown else self._program.remains
            seconds = _SHUTDOWN_SECONDS if is_shutdown else _REMAINS_SECONDS
            await self._terminate(Termination(find, seconds, is_shell=self._ledger.record.kind == "shell"))

    async def _do_end_processes(self) -> None:
        course, is_shell = self.course, self._ledger.record.kind == "shell"
        seconds = limits.STOP_SECONDS if course.stop_seconds is None else course.stop_seconds
        await self._terminate(Termination(self._program.remains, seconds, is_shell=is_shell, spare=course.stopper))

    async def _terminate(self, termination: Termination) -> None:
        ticket, self._ending = self._life.ticket, termination
        self._mode.relay.stop_awaiting()
        while ticket == self._life.ticket and (pause := termination.step()) is not None:
            await sleep(self._loop, pause)

    async def _do_collect(self) -> None:
        async with self._collecting:
            if run := self.run:
                await at_most(self._loop, _LAST_LOOK_SECONDS, run.ended)  # the holder's word trails the death
            if not (run and run.ended.is_done):
                return
            course, code = self.course, run.ended.result()
            course.exit_code, course.has_failed = code, code != 0
            try:
                await at_most(self._loop, _LAST_LOOK_SECONDS, self._mode.watcher.last_look())
                course.has_failed = code != 0 and not self._mode.was_quit(code)
                await self._mode.disconnect()
                if self._life.phase not in (Phase.SHUTTING_DOWN, Phase.HIBERNATING):
                    self._ledger.event("exit", describe_exit(code), exit_code=code)
            finally:
                self.run, course.is_collected = None, True
                self._on_change()
                run.close()

    async def _do_judge(self) -> Event:
        course, record, now = self.course, self._ledger.record, time.monotonic()
        if not course.pid:
            return Event.REFUSE
        error, self._launch_error = self._launch_error, None
        if error:
            course.exit_code, course.has_failed, course.notice = _CANNOT_EXECUTE, True, str(error)
            self._ledger.event("exit", str(error), exit_code=_CANNOT_EXECUTE)
        if self._mode.relay.has_had_input or now - course.launched_at > _RECOVERED_SECONDS:
            course.is_recovering = False
        is_agent_job, relay = not error and self._mode.watcher.is_agent_job, self._mode.relay
        if course.has_failed and not error:
            why = self.launches.fall_back(
                course.exit_code or 0,
                now - course.launched_at,
                has_had_input=relay.has_had_input,
                is_agent_job=is_agent_job,
                may_stay_lost=course.is_recovering and not (course.is_awaited or relay.driver),
            )
            if why:
                course.why = why
                return Event.RETRY
        # The status of a one-off command, or of a shell, is its own answer and no failure to come back.
        comes_back = (
            record.restart != "never" or is_agent_job or bool(record.agent_session_id and record.kind != "shell")
        )
        window = life.RestartWindow(course.window)
        verdict, course.pause = window.judge(
            record.restart, now, has_failed=course.has_failed, is_recovering=course.is_recovering and comes_back
        )
        what_happened = str(error or describe_exit(course.exit_code or 0))
        course.window, course.why = window.restarts, f"{what_happened}; restarted"
        course.admitted += verdict is Event.RETRY
        if verdict is Event.RELAPSE:
            course.notice = f"it could not be brought back: {what_happened}; see dpty screen, then dpty resume"
            self._ledger.event("lost", course.notice)
        return verdict

    async def _do_freeze(self) -> None:
        by_choice = self._life.phase is Phase.STOPPING
        await at_most(self._loop, _LAST_LOOK_SECONDS, self._mode.watcher.freeze(by_choice=by_choice))
        await at_most(self._loop, _LAST_LOOK_SECONDS, self._ledger.saved())

    async def _do_keep_screen(self) -> None:
        self._mode.relay.mute()

    async def _do_note_loss(self) -> None:
        self._ledger.event("lost", "the keeper was told to end, as at a shutdown or logout")
        await at_most(self._loop, _LAST_LOOK_SECONDS, self._mode.save())  # we may be killed while the program ends

    async def _do_announce(self) -> None:
        reasons = {
            "stopped": "dpty stop",
            "restart-loop": f"{life.MOST_RESTARTS} restarts in {life.WINDOW_SECONDS} seconds",
            "hibernating": "it was idle, and wakes on its conversation when it is next used",
        }
        if (verdict := self._life.verdict) in reasons:
            self._ledger.event(verdict, reasons[verdict])
        await self._ledger.saved()  # so that whoever hears of the end and then looks sees the same
        self._mode.relay.dismiss_everyone(self.farewell or Farewell(end="lost"))

    async def _do_linger(self) -> None:
        await sleep(self._loop, life.LINGER_SECONDS)

    async def _do_close(self) -> None:
        self._mode.watcher.forget_typed_agent()
        await self._mode.save()
        self._server.close()
        await self._ledger.saved()
        await self._server.flushed()  # terminals and followers that are still reading get the last of the output
        ledger = self._ledger
        if ledger.record.rm and not self._is_released and self._life.verdict == "exited" and self.course.exit_code == 0:
            await ledger.attempt("rm", "cannot forget the session", lambda: removal.delete_unless_wanted(ledger.files))

    async def _do_report_refusal(self) -> None:
        await self._ledger.saved()
        self.started.set(self._launch_error)

    async def _do_exit(self) -> None:
        self._tether.end()
        self._loop.running = False
