"""One run of the session's program."""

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


class Ends(Frozen):
    """The descriptors between us and a program. On a terminal, `input` and `output` are the same one."""

    input: int
    output: int
    theirs: tuple[int, int, int]  # its stdin, stdout and stderr
    errors: int | None = None
    tty: str | None = None


class Run:
    """Owns its descriptors. Ours are non-blocking."""

    def __init__(self, plan: Plan, ledger: Ledger, ends: Ends) -> None:
        self.ends = ends
        self._owned = {ends.input, ends.output, *ends.theirs, *filter(None, [ends.errors])}
        self._exit_code: int | None = None
        try:
            self.pid = _spawn(plan, ledger, ends)
        except OSError as error:
            self.close()
            cause = os.strerror(error.errno) if error.errno else str(error)
            raise LaunchFailed(f"cannot execute {plan.argv[0]!r}: {cause}; check the file and its #! line") from None
        for fd in self._owned - {*ends.theirs}:
            os.set_blocking(fd, False)
        # Holding a terminal's other end keeps ours readable if the program closes and reopens it.
        for fd in () if ends.tty else ends.theirs:
            self._owned.remove(fd)
            os.close(fd)

    def exit_code(self) -> int | None:
        """Reaps the program if it has ended."""
        if self._exit_code is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1])
            self._exit_code = 128 - code if code < 0 else code
        return self._exit_code

    def foreground(self) -> int:
        """The leader of the job that has the terminal."""
        try:
            return os.tcgetpgrp(self.ends.output) or self.pid
        except OSError:
            return self.pid

    def close(self) -> None:
        while self._owned:
            os.close(self._owned.pop())


def describe_exit(code: int) -> str:
    if code > 128 and code - 128 in list(signal.Signals):
        return f"the program was killed by {signal.Signals(code - 128).name} (status {code})"
    return f"the program exited with status {code}"


def _spawn(plan: Plan, ledger: Ledger, ends: Ends) -> int:
    """Until the exec the child holds the keeper's lock too, so nobody takes the session for lost before it is noted."""
    failure, report = os.pipe()
    if pid := os.fork():
        os.close(report)
        with open(failure, "rb") as reader:
            if number := reader.read():
                os.waitpid(pid, 0)
                raise OSError(int(number), "")
        return pid
    try:
        signal.set_wakeup_fd(-1)
        for each in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(each, signal.SIG_DFL)
        if ends.tty:
            os.login_tty(ends.theirs[0])
        else:
            os.setsid()
            for stream, fd in enumerate(ends.theirs):
                os.dup2(fd, stream)
        os.chdir(plan.cwd)
        try:
            Program.note(ledger.files, os.getpid())
        except (OSError, StorageError):
            pass  # a full disk is no reason not to run
        if ledger.record.umask is not None:  # ours is that of whatever resumed the session
            os.umask(ledger.record.umask & 0o777)
        os.execve(plan.executable, [plan.executable if ends.tty else plan.argv[0], *plan.argv[1:]], plan.env)
    except OSError as error:
        os.write(report, b"%d" % (error.errno or 0))
    finally:
        os._exit(127)
