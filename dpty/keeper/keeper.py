"""A session's life: launch, restart by policy, stop, and the verdict on how it ended.

At a shutdown the program may be signalled first and exit as if by choice. So a keeper announces an
exit at once, but lingers; if its own signal comes in that time, it takes the verdict back and the
session is lost, which is what brings it back after the reboot.
"""

from __future__ import annotations

import signal
import time

from dpty.errors import Ended, LaunchFailed
from dpty.keeper import life, relaunch
from dpty.keeper.commands import Commands
from dpty.keeper.loop import Timer
from dpty.keeper.recorder import Recorder
from dpty.keeper.relay import Relay
from dpty.keeper.repair import Repair
from dpty.keeper.run import Run
from dpty.keeper.server import Server
from dpty.keeper.watch.activity import Activity
from dpty.keeper.watch.dialogs import Dialogs
from dpty.keeper.watch.notifier import Notifier
from dpty.keeper.watch.pipe_mode import PipeMode
from dpty.keeper.watch.requests import Requests
from dpty.keeper.watch.typist import Typist
from dpty.keeper.watch.watcher import SHUTDOWN_SECONDS, Watcher
from dpty.store.program import Program
from dpty.system import sockets
from dpty.system.processes import Process
from dpty.system.termination import Termination

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Callback, Loop
    from dpty.protocol import Header
    from dpty.store.journal import Entry

_AWAIT_TERMINAL_SECONDS = 2.0
_REMAINS_SECONDS = 3.0
_CANNOT_EXECUTE = 127


class Keeper:
    def __init__(self, loop: Loop, ledger: Ledger, size: list[int] | None, *, restore_screen: bool) -> None:
        self.loop, self.ledger = loop, ledger
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.on_signal(number, self._on_shutdown)
        loop.on_signal(signal.SIGCHLD, self._on_child)
        self._program = Program.last_of(ledger.files)
        if self._program.pid > 0:  # it may have outlived its keeper
            Termination(self._program.remains, _REMAINS_SECONDS, is_shell=self._is_shell).finish()

        cols, rows, width, height = size or (*ledger.status.size, 0, 0)
        ledger.status.size = (cols, rows)
        self.recorder = Recorder(loop, ledger, (cols, rows), restore_screen=restore_screen)
        self.relay = Relay(loop, ledger, self.recorder, (cols, rows, width, height))
        self.notifier = Notifier(loop, ledger)
        self.activity = Activity(loop, ledger, self.notifier)
        self.requests = Requests(loop, ledger, self.notifier)
        self.dialogs = Dialogs(loop, self.relay, self.requests, self.activity)
        self.watcher = Watcher(loop, ledger, self.relay, self.activity, self.dialogs)
        self.typist = Typist(self)
        self.pipe = PipeMode(self) if ledger.record.pipe else None
        self.server = Server(loop, ledger)
        self.server.handlers = Commands(self).handlers
        self.dialogs.look_again, self.dialogs.explain = self.watcher.look, self.typist.explain
        self.relay.on_output, self.relay.on_driver_change = self._on_output, self.requests.update_clocks
        ledger.on_change = self.tell_followers

        self._window = life.RestartWindow()
        self._termination: Termination | None = None
        self._after_termination: Callback = lambda: None
        self._termination_timer = Timer(loop, self._step_termination)
        self._restart_timer, self._exit_timer = Timer(loop, self._restart), Timer(loop, self._exit)
        self._why_restart = ""
        self._is_shutting_down = self._is_exiting = False

    @property
    def _is_shell(self) -> bool:
        return self.ledger.record.kind == "shell"

    def start(self, reason: str | None, *, await_terminal: bool) -> None:
        """`reason` is why an old session is being resumed. Raises LaunchFailed."""
        self.relay.awaiting_terminal = await_terminal
        if await_terminal:
            Timer(self.loop, self.relay.stop_awaiting).start(_AWAIT_TERMINAL_SECONDS)
        self._launch("resume" if reason else "start", reason)
        self.recorder.resize(self.relay.size)
        Repair(self)

    def require_running(self) -> None:
        if self.ledger.status.state != "running" or self._is_shutting_down:
            raise Ended(f"session {self.ledger.record.name} has ended; start it again with dpty resume")

    def news(self) -> Header:
        status = self.ledger.status
        if status.state == "running" and not self._is_exiting:
            return {"activity": self.activity.for_waiters}
        return {"end": "lost" if status.state == "running" else status.state, "exit_code": status.exit_code}

    def tell_followers(self) -> None:
        if self.ledger.status.state == "running":
            for follower in self.relay.followers:
                follower.tell(self.news())

    def stop(self, timeout: float, spare: int) -> None:
        status = self.ledger.status
        if status.state == "running" and not status.stopping:
            self._contained(lambda: self.watcher.freeze(by_choice=True))
            status.stopping = True
            self.ledger.save_status(sync=True)
            ending = Termination(self._program.everything, timeout, is_shell=self._is_shell, spare=spare)
            self._terminate(ending, lambda: self._end("stopped", "dpty stop"))
        elif self._termination:
            self._termination.timeout = min(self._termination.timeout, timeout)

    def stop_lingering(self) -> None:
        if self.ledger.status.state != "running":
            self._exit_timer.start(0)

    def _launch(self, event: str, why: str | None) -> None:
        ledger, status = self.ledger, self.ledger.status
        plan = relaunch.plan(ledger)
        ledger.save_record()  # first, or a crash now would forget the conversation's id
        run = Run(plan, ledger, self.relay.size)
        self._program = Program(ledger.files, run.pid, Process(run.pid).identity(), is_child=True)
        reason = "; ".join(filter(None, (why, plan.launch.notice)))
        if reason:
            between = self.recorder.begin_run(reason)
            for viewer in self.relay.viewers:
                viewer.show(between)
        self.relay.connect(run)
        if self.pipe:
            self.pipe.connect(run)
        self.watcher.begin(run.pid)
        if plan.launch.prompted:
            self.activity.expect_work()
        status.pid, status.tty, status.exit_code, status.notice = run.pid, run.tty, None, plan.launch.notice
        ledger.save_status(sync=event == "resume")
        ledger.event(event, reason or "dpty new", pid=run.pid)

    def _on_output(self, entry: Entry) -> None:
        if self.pipe:
            self.pipe.on_output(entry)
        self.watcher.on_output()

    def _on_child(self) -> None:
        self.notifier.reap()
        run = self.relay.run
        if self.watcher.agent:  # before it is reaped, while files named for its pid can still be trusted
            self._contained(self.watcher.look)
        if not run or (code := run.exit_code()) is None:
            return
        self.relay.disconnect()
        if self.pipe:
            self.pipe.disconnect(run)
        run.close()
        status = self.ledger.status
        status.pid = status.tty = None
        self._contained(self.watcher.last_look)
        self.requests.close_all("the program ended")
        self.activity.set(None)
        if not self._is_shutting_down:
            status.exit_code = code
            self.ledger.event("exit", _describe(code), exit_code=code)
            if not status.stopping:
                self._decide(code != 0 and not self.watcher.was_quit(code), _describe(code))

    def _contained(self, side_job: Callback) -> None:
        """A fault in it must not keep a program from being restarted or stopped."""
        try:
            side_job()
        except Exception as error:
            self.loop.on_fault(error)

    def _decide(self, has_failed: bool, what_happened: str) -> None:
        if not life.wants_restart(self.ledger.record.restart, has_failed):
            self._end("exited", None)
        elif (pause := self._window.admit(time.monotonic())) is None:
            self.notifier.notify("restart-loop")
            self._end("restart-loop", f"{life.MOST_RESTARTS} restarts in {life.WINDOW_SECONDS} seconds")
        else:
            self._why_restart = what_happened
            self.ledger.save_status()
            ending = Termination(self._program.remains, _REMAINS_SECONDS, is_shell=self._is_shell)
            self._terminate(ending, lambda: self._restart_timer.start(pause))

    def _restart(self) -> None:
        status = self.ledger.status
        if not life.wants_restart(self.ledger.record.restart, bool(status.exit_code)):
            self._end("exited", None)  # the policy was changed during the pause
            return
        status.restarts += 1
        try:
            self._launch("restart", f"{self._why_restart}; restarted")
        except (LaunchFailed, OSError) as error:
            status.exit_code, status.notice = _CANNOT_EXECUTE, str(error)
            self.ledger.event("exit", str(error), exit_code=_CANNOT_EXECUTE)
            self._decide(True, str(error))

    def _terminate(self, termination: Termination, then: Callback) -> None:
        self._restart_timer.cancel()
        self._termination, self._after_termination = termination, then
        self.relay.stop_awaiting()
        self._step_termination()

    def _step_termination(self) -> None:
        self._termination_timer.cancel()
        if self._termination and (pause := self._termination.step()) is not None:
            self._termination_timer.start(pause)
        elif self._termination:
            self._termination = None
            self._on_child()
            self._after_termination()

    def _end(self, state: str, reason: str | None) -> None:
        status = self.ledger.status
        status.state, status.stopping = state, False
        self.ledger.save_status(sync=True)
        if reason:
            self.ledger.event(state, reason)
        self.relay.dismiss_everyone(self.news())
        self._exit_timer.start(0 if state == "stopped" else SHUTDOWN_SECONDS)

    def _on_shutdown(self) -> None:
        status = self.ledger.status
        if self._is_shutting_down or self._is_exiting or status.stopping or status.state == "stopped":
            return
        self._contained(lambda: self.watcher.freeze(by_choice=False))
        self._is_shutting_down = True
        self._exit_timer.cancel()
        status.state, status.exit_code = "running", None
        self.ledger.save_status(sync=True)
        self.ledger.event("lost", "the keeper was told to end, as at a shutdown or logout")
        self.recorder.finish()  # the screen as it was, in case we are killed while the program ends
        self._terminate(Termination(self._program.remains, _REMAINS_SECONDS, is_shell=True), self._exit)

    def _exit(self) -> None:
        if not self._is_exiting:
            self._is_exiting = True
            self.relay.dismiss_everyone(self.news())
            self.watcher.forget_typed_agent()
            self.recorder.finish()
            if self.pipe:
                self.ledger.attempt("stderr", "cannot sync stderr", self.pipe.stderr.sync)
            self.ledger.save_status(sync=True)
            self.server.stop_listening()
            self.ledger.attempt(
                "socket", "cannot remove the socket", lambda: self.ledger.files.folder.remove(sockets.NAME)
            )
        # Terminals and followers that are still reading get the last of the output.
        if any(not outlet.stalled for outlet in self.loop.backlogged):
            self._exit_timer.start(0.02)
        else:
            self.loop.running = False


def _describe(code: int) -> str:
    if code > 128 and code - 128 in list(signal.Signals):
        return f"the program was killed by {signal.Signals(code - 128).name} (status {code})"
    return f"the program exited with status {code}"
