"""One run of the session's program, on a pseudo-terminal or on pipes."""

from __future__ import annotations

import os
import signal

from ptyprocess import PtyProcess

from dpty.errors import LaunchFailed, StorageError
from dpty.store.program import Program
from dpty.system import terminal
from dpty.system.commands import locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.relaunch import Plan


class Run:
    """Owns its descriptors, all non-blocking. On a terminal, `input` and `output` are the same one."""

    pid: int
    input: int
    output: int
    errors: int | None = None
    tty: str | None = None

    def __init__(self, plan: Plan, ledger: Ledger, size: terminal.Size) -> None:
        self._plan, self._ledger = plan, ledger
        self._owned: list[int] = []
        executable = locate(plan.argv, plan.cwd, plan.env)
        try:
            if ledger.record.pipe:
                self._start_on_pipes(executable)
            else:
                self._start_on_terminal(executable, size)
        except OSError as error:
            self.close()
            cause = os.strerror(error.errno) if error.errno else str(error)
            raise LaunchFailed(f"cannot execute {plan.argv[0]!r}: {cause}; check the file and its #! line") from None
        for fd in self._owned:
            os.set_blocking(fd, False)

    def exit_code(self) -> int | None:
        """Reaps the program if it has ended."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if not pid:
            return None
        code = os.waitstatus_to_exitcode(status)
        return 128 - code if code < 0 else code

    def foreground(self) -> int:
        """The leader of the job that has the terminal."""
        try:
            return os.tcgetpgrp(self.output) or self.pid
        except OSError:
            return self.pid

    def unread_input(self) -> int:
        """On a terminal: bytes typed that the program has yet to read."""
        return terminal.unread(self._owned[-1])

    def close(self) -> None:
        while self._owned:
            os.close(self._owned.pop())

    def _prepare_child(self) -> None:
        os.chdir(self._plan.cwd)
        try:
            Program.note(self._ledger.files, os.getpid())
        except (OSError, StorageError):
            pass  # a full disk is no reason not to run
        if self._ledger.record.umask is not None:  # ours is that of whatever resumed the session
            os.umask(self._ledger.record.umask & 0o777)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            if signal.getsignal(number) != signal.SIG_DFL:
                signal.signal(number, signal.SIG_DFL)

    def _kept_until_exec(self) -> tuple[int, ...]:
        # With the lock, nobody can take the session for lost before the child has noted itself.
        return self._ledger.lock, self._ledger.files.folder.fd

    def _start_on_terminal(self, executable: str, size: terminal.Size) -> None:
        name_reader, name_writer = os.pipe()
        self._owned.append(name_reader)

        def prepare() -> None:
            self._prepare_child()
            terminal.set_size(0, size)
            terminal.erase_whole_characters(0)
            os.write(name_writer, os.fsencode(os.ttyname(0)))

        keeper = os.getpid()
        try:
            child = PtyProcess.spawn(
                [executable, *self._plan.argv[1:]],
                env=self._plan.env,
                preexec_fn=prepare,
                dimensions=(size[1], size[0]),
                pass_fds=(name_writer, *self._kept_until_exec()),
            )
        finally:
            if os.getpid() != keeper:
                os._exit(127)  # ptyprocess lets some errors escape in the child
            os.close(name_writer)
        # Take the descriptor and leave ptyprocess nothing to do: it would sleep, signal and reap.
        self.pid, self.input = child.pid, os.dup(child.fd)
        self.output = self.input
        child.closed = True
        child.fileobj.close()
        self.tty = os.fsdecode(os.read(name_reader, 1024))
        self.close()
        # Holding the program's end open keeps ours readable if the program closes and reopens it.
        self._owned = [self.input]
        self._owned.append(os.open(self.tty, os.O_RDWR | os.O_NOCTTY))
        terminal.set_size(self.output, size)

    def _start_on_pipes(self, executable: str) -> None:
        import subprocess  # only pipe sessions pay for it

        theirs = []
        try:
            for is_input in (True, False, False):
                reader, writer = os.pipe()
                self._owned.append(writer if is_input else reader)
                theirs.append(reader if is_input else writer)
            self.input, self.output, self.errors = self._owned
            child = subprocess.Popen(
                self._plan.argv,
                executable=executable,
                env=self._plan.env,
                stdin=theirs[0],
                stdout=theirs[1],
                stderr=theirs[2],
                start_new_session=True,
                preexec_fn=self._prepare_child,
                close_fds=False,  # ours all close on exec
            )
        finally:
            for fd in theirs:
                os.close(fd)
        self.pid, child.returncode = child.pid, 0  # or subprocess would reap it behind our back
