"""One run of the session's program. The holder starts it, and holds a copy of each of our descriptors."""

from __future__ import annotations

import os
import signal

from dpty.errors import LaunchFailed, StorageError
from dpty.store.program import Program
from dpty.values import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.relaunch import Plan
    from dpty.keeper.tasks import Future
    from dpty.keeper.tether import Inheritance, Tether

_NAMES = ("input", "output", "errors", "terminal")


class Ends(Frozen):
    """The descriptors between us and a program. On a terminal, `input` and `output` are the same one."""

    input: int
    output: int
    theirs: tuple[int, int, int]  # its stdin, stdout and stderr
    errors: int | None = None
    tty: str | None = None


class Run:
    """Owns its descriptors. Ours are non-blocking."""

    pid: int
    ended: Future[int]  # with its status as a shell would give it

    def __init__(self, tether: Tether, ends: Ends) -> None:
        self._tether, self.ends = tether, ends
        # Holding a terminal's other end keeps ours readable if the program closes and reopens it.
        ours = (None, ends.output, None, ends.theirs[0]) if ends.tty else (ends.input, ends.output, ends.errors, None)
        self._owned = {name: fd for name, fd in zip(_NAMES, ours, strict=True) if fd is not None}

    @staticmethod
    def start(tether: Tether, ends: Ends, plan: Plan, ledger: Ledger) -> Run:
        def note(pid: int) -> None:
            try:
                Program.note(ledger.files, pid)
            except (OSError, StorageError):
                pass  # a full disk is no reason not to run

        run, umask = Run(tether, ends), ledger.record.umask
        argv = [*map(os.fsencode, [plan.executable if ends.tty else plan.argv[0], *plan.argv[1:]])]
        env = {os.fsencode(name): os.fsencode(value) for name, value in plan.env.items()}
        what = (
            os.fsencode(plan.executable),
            argv,
            env,
            os.fsencode(plan.cwd),
            None if umask is None else umask & 0o777,
        )
        try:
            for fd in {*run._owned.values()} - {*ends.theirs}:
                os.set_blocking(fd, False)
            tether.hold(run._owned, release=_NAMES)
            run.pid, run.ended = tether.spawn(ends.theirs, what, note), tether.ended
        except BaseException as error:
            run.close()
            if not isinstance(error, OSError):
                raise
            cause = os.strerror(error.errno) if error.errno else str(error)
            raise LaunchFailed(f"cannot execute {plan.argv[0]!r}: {cause}; check the file and its #! line") from None
        finally:
            for fd in () if ends.tty else ends.theirs:
                os.close(fd)
        return run

    @staticmethod
    def adopt(tether: Tether, found: Inheritance, pid: int) -> Run:
        held = found.held
        if (terminal := held.get("terminal")) is not None:
            ends = Ends(input=held["output"], output=held["output"], theirs=(terminal,) * 3, tty=_name_of(terminal))
        else:
            ends = Ends(input=held["input"], output=held["output"], errors=held["errors"], theirs=(-1, -1, -1))
        tether.adopt(pid)
        run = Run(tether, ends)
        run.pid, run.ended = pid, tether.ended
        return run

    def foreground(self) -> int:
        """The leader of the job that has the terminal."""
        try:
            return os.tcgetpgrp(self.ends.output) or self.pid
        except OSError:
            return self.pid

    def close(self) -> None:
        self._tether.hold({}, release=_NAMES)
        while self._owned:
            os.close(self._owned.popitem()[1])


def describe_exit(code: int) -> str:
    if code > 128 and code - 128 in list(signal.Signals):
        return f"the program was killed by {signal.Signals(code - 128).name} (status {code})"
    return f"the program exited with status {code}"


def _name_of(terminal: int) -> str:
    try:
        return os.ttyname(terminal)
    except OSError:  # it has been hung up, as macOS does when the program ends
        return "?"
