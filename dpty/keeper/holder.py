"""The process that a session's program cannot do without, kept so small that it has no reason to fail or to change.

It is the program's parent, and so has its real exit status. It holds a copy of every descriptor that must outlast a
keeper (the terminal, the socket, the lock), and a few memos that mean nothing to it. When there is no keeper and one
is needed, it starts one and hands all that over. While there is one, it touches none of the program's bytes.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would bring in `enum`, and half a megabyte
import _socket
import posix  # what `os` wraps, at 170 kB less
import sys
import time
from select import select

from dpty.system import channel
from dpty.system.deletion import DeletionWatch
from dpty.system.title import set_title

OFFER = "keeper-command"  # a file in which a client says how to start a keeper, if ours no longer will
_IMPORT_PATH = b"DPTY_IMPORT_PATH"
_OUTPUTS, _ALARMS = ("output", "errors"), ("listener", "exit")  # the held descriptors that call for a keeper
_ENDING = (_signal.SIGTERM, _signal.SIGHUP, _signal.SIGINT)
_HEARD = (*_ENDING, _signal.SIGCHLD, _signal.SIGIO, _signal.SIGUSR1)
_PING_SECONDS, _PINGS_MISSED = 3.0, 2  # counted in our own waking time, so that a laptop's sleep is no hang
_FREE_FAILURES, _LONGEST_PAUSE, _HEALTHY_SECONDS = 3, 30.0, 10.0
_SETTLE_SECONDS = 0.3  # lets an `rm -r` finish before a keeper puts the files back
_LAST_SECONDS = 30.0  # for the program, at a shutdown that no keeper can attend


class Holder:
    def __init__(self, keeper: _socket.socket, pid: int) -> None:
        self.held: dict[str, int] = {}
        self.memos: dict[str, bytes] = {}
        self.command: list[bytes] = []  # how to start a keeper: its environment, an empty word, its arguments
        self.program = 0
        self.status: int | None = None  # from `waitpid`
        self.taken = {name: bytearray() for name in _OUTPUTS}  # what the program printed while no keeper would start
        self.dropped, self.most_taken = dict.fromkeys(_OUTPUTS, 0), 1 << 20
        self.finished: set[str] = set()  # the outputs that are at their end
        self.keeper: _socket.socket | None = None
        self.is_needed = False  # a keeper is, as soon as the pause after a failure is over
        self.failures, self.not_before, self.ending_at = 0, 0.0, 0.0
        self.alarm: float | None = None  # when the last keeper asked to be followed
        self.deletions: DeletionWatch | None = None
        self.signals, wake = posix.pipe()
        posix.set_blocking(wake, False)
        _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in _HEARD:
            _signal.signal(number, lambda *_: None)
        self.meet(keeper, pid)

    def run(self) -> None:
        while True:
            if self.keeper:
                self.attend(self.keeper)
            elif "state" not in self.memos or self.is_over():
                return  # with no memo, the first keeper died before it had a session to leave us
            else:
                self.stand_in()

    def is_over(self) -> bool:
        """Only if no keeper will start. Otherwise a keeper says when."""
        is_given_up = self.ending_at and time.monotonic() > self.ending_at + _LAST_SECONDS
        is_unwanted = self.ending_at or not posix.fstat(self.held["folder"]).st_nlink
        return self.failures > _FREE_FAILURES and bool(is_given_up or (is_unwanted and self.status is not None))

    # With a keeper

    def meet(self, keeper: _socket.socket, pid: int) -> None:
        keeper.settimeout(channel.PATIENCE_SECONDS)
        self.keeper, self.keeper_pid, self.met_at, self.pings = keeper, pid, time.monotonic(), 0
        self.is_ready = self.has_left = self.is_needed = False

    def attend(self, keeper: _socket.socket) -> None:
        ready = select([keeper.fileno(), self.signals], [], [], _PING_SECONDS)[0]
        if keeper.fileno() in ready:
            try:
                message, fds = channel.receive(keeper)
            except TimeoutError:
                return posix.kill(self.keeper_pid, _signal.SIGKILL)
            except OSError:
                return self.part_with(keeper)
            self.pings = 0
            getattr(self, f"on_{message[0]}")(fds, *message[1:])
        elif ready:
            self.on_signals()
        elif self.pings < _PINGS_MISSED:
            self.pings += 1
            self.tell("ping")
        else:
            posix.kill(self.keeper_pid, _signal.SIGKILL)  # its end of the channel is open, so the pid is still its own
        return None

    def tell(self, *message: object, fds: tuple[int, ...] = ()) -> None:
        try:
            if self.keeper:
                channel.send(self.keeper, message, fds)
        except TimeoutError:
            posix.kill(self.keeper_pid, _signal.SIGKILL)
        except OSError:
            pass  # reading will show that it has gone

    def part_with(self, keeper: _socket.socket) -> None:
        keeper.close()
        self.keeper, now = None, time.monotonic()
        try:
            was_killed = posix.waitpid(self.keeper_pid, 0)[1] == _signal.SIGKILL
        except ChildProcessError:  # the first keeper is no child of ours
            was_killed = False
        is_its_fault = not (self.has_left or was_killed or now > self.met_at + _HEALTHY_SECONDS)
        self.failures = self.failures + 1 if is_its_fault or not self.is_ready else 0
        pause = 0.05 * 2 ** min(self.failures - _FREE_FAILURES, 10) if self.failures > _FREE_FAILURES else 0
        self.not_before = now + min(pause, _LONGEST_PAUSE)
        self.is_needed = self.is_needed or not self.has_left
        try:
            self.deletions = DeletionWatch(self.held["folder"]) if self.has_left else None
        except OSError:
            self.deletions = None

    def on_hold(self, fds: list[int], names: list[str], released: list[str]) -> None:
        for name in {*released} & self.held.keys():
            posix.close(self.held.pop(name))
        for name, fd in zip(names, fds, strict=True):
            if name in self.held:  # under the same number, which may be in a path below /proc
                posix.dup2(fd, self.held[name], inheritable=False)
                posix.close(fd)
            else:
                self.held[name] = fd

    def on_memo(self, _fds: list[int], name: str, memo: bytes) -> None:
        self.memos[name] = memo

    def on_ready(self, _fds: list[int], command: list[bytes], most_taken: int) -> None:
        """It has recorded all that we took."""
        self.is_ready, self.command, self.most_taken = True, command, max(most_taken, 1 << 20)
        self.memos.pop("taken", None)
        self.taken, self.dropped = {name: bytearray() for name in _OUTPUTS}, dict.fromkeys(_OUTPUTS, 0)

    def on_pong(self, _fds: list[int]) -> None:
        pass

    def on_leave(self, _fds: list[int], seconds: float | None) -> None:
        """It is about to exit, and wants another keeper in that long if nothing calls for one sooner."""
        self.has_left, self.alarm = True, None if seconds is None else time.monotonic() + seconds

    def on_end(self, _fds: list[int]) -> None:
        posix._exit(0)

    def on_spawn(
        self, fds: list[int], path: bytes, argv: list[bytes], env: dict[bytes, bytes], cwd: bytes, mask: int | None
    ) -> None:
        """The child tells the keeper its pid through `gate`, waits to be noted, and says why if it cannot go on."""
        *streams, gate = fds
        holder = posix.getpid()
        try:
            pid = posix.fork()
        except OSError:
            pid = -1  # the keeper finds the gate closed
        if pid == 0:
            try:
                _signal.set_wakeup_fd(-1)
                posix.setsid()
                if self.keeper:
                    self.keeper.close()
                try:
                    posix.write(gate, b"%10d" % posix.getpid())
                    is_noted = bool(posix.read(gate, 1))
                except OSError:
                    is_noted = False
                if is_noted or posix.getppid() == holder:  # either way, somebody knows of it
                    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
                        _signal.signal(number, _signal.SIG_DFL)
                    if posix.isatty(streams[0]):
                        posix.login_tty(streams[0])
                    else:
                        for number, stream in enumerate(streams):
                            posix.dup2(stream, number)
                    posix.chdir(cwd)
                    if mask is not None:
                        posix.umask(mask)
                    posix.execve(path, argv, env)
            except OSError as error:
                posix.write(gate, b"%d" % (error.errno or 0))
            finally:
                posix._exit(127)
        if pid > 0:
            self.program, self.status, self.finished = pid, None, set()
        for fd in fds:
            posix.close(fd)

    # With or without one

    def on_signals(self) -> None:
        numbers = {*posix.read(self.signals, 4096)}
        is_news = False
        if numbers & {*_ENDING} and not self.ending_at:
            self.ending_at, self.not_before, is_news = time.monotonic(), 0, True
            self.tell("ending")
        if self.program and self.status is None and (ended := posix.waitpid(self.program, posix.WNOHANG))[0]:
            self.status, is_news = ended[1], True
            self.tell("exited", self.program, self.status)
        if _signal.SIGUSR1 in numbers and self.failures:  # from a client that has made an offer
            self.not_before, self.failures = 0, self.failures | 1
        if _signal.SIGIO in numbers and not self.keeper:
            self.alarm = time.monotonic() + _SETTLE_SECONDS
        self.is_needed |= is_news

    # Without one

    def stand_in(self) -> None:
        """Sleep until a keeper is needed. While that must wait, take the program's output, so that it never does."""
        now = time.monotonic()
        self.is_needed |= self.alarm is not None and now >= self.alarm
        if self.is_needed and now >= self.not_before:
            return self.start_keeper()
        outputs = {self.held[name]: name for name in _OUTPUTS if name in self.held.keys() - self.finished}
        alarms = [self.held[name] for name in _ALARMS if name in self.held]
        alarms += [self.deletions.fd] if self.deletions and self.deletions.fd is not None else []
        due = self.not_before if self.is_needed else self.alarm
        watched = [self.signals, *outputs, *(() if self.is_needed else alarms)]
        for fd in select(watched, [], [], None if due is None else due - now)[0]:
            if fd == self.signals:
                self.on_signals()
            elif fd in outputs and (self.not_before > now or "terminal" not in self.held):
                self.take(outputs[fd])  # at once from a pipe, where only reading tells output from its end
            else:
                self.is_needed = True
        return None

    def take(self, name: str) -> None:
        try:
            data = posix.read(self.held[name], 65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.finished.add(name)
        self.is_needed |= bool(data)
        self.taken[name] += data
        if (excess := len(self.taken[name]) - self.most_taken) > 0:
            del self.taken[name][:excess]
            self.dropped[name] += excess

    def start_keeper(self) -> None:
        command = (self.offer() if self.failures % 2 else []) or self.command
        split = command.index(b"")
        env, argv = dict(word.split(b"=", 1) for word in command[:split]), command[split + 1 :]
        ours, theirs = _socket.socketpair()
        self.alarm = None
        try:
            if not self.failures and _can_fork(argv, env):
                self.meet(ours, _fork_keeper(argv, theirs.fileno()))
            else:
                actions = [(posix.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
                self.meet(ours, posix.posix_spawn(argv[0], argv, env, file_actions=actions))
        except OSError:
            self.meet(ours, posix.getpid())  # no child of ours
            return self.part_with(ours)
        finally:
            theirs.close()
        taken = {name: (self.dropped[name], bytes(self.taken[name])) for name in _OUTPUTS}
        state = (posix.getpid(), [*self.held], self.memos, self.program, self.status, bool(self.ending_at), taken)
        return self.tell("welcome", *state, fds=(*self.held.values(),))

    def offer(self) -> list[bytes]:
        try:
            with open(
                posix.open(OFFER, posix.O_RDONLY | posix.O_NOFOLLOW | posix.O_NONBLOCK, dir_fd=self.held["folder"]),
                "rb",
            ) as file:
                words = file.read().split(b"\0")
        except OSError:
            return []
        return words if b"" in words[:-1] else []


def _can_fork(argv: list[bytes], env: dict[bytes, bytes]) -> bool:
    """If it would run the same Python in the same way as we do. On macOS the copy could set no title."""
    is_same_python = [word.decode(errors="surrogateescape") for word in argv[:-3]] == sys.orig_argv[:-3]
    return sys.platform == "linux" and is_same_python and env.get(_IMPORT_PATH) == posix.environ[_IMPORT_PATH]


def _fork_keeper(argv: list[bytes], line: int) -> int:
    """As `argv` would start one, but sooner, and sharing half a megabyte with us."""
    if pid := posix.fork():
        return pid
    try:
        posix.dup2(line, 0)
        _signal.set_wakeup_fd(-1)
        for number in _HEARD:
            _signal.signal(number, _signal.SIG_DFL)
        for name in [name for name in sys.modules if name.partition(".")[0] == "dpty"]:
            del sys.modules[name]  # what is installed may be newer than we are
        sys.orig_argv = [word.decode(errors="surrogateescape") for word in argv]
        sys.argv = sys.orig_argv[-4:]
        __import__("dpty.keeper.roles").keeper.roles.play(*sys.argv[1:])
    finally:
        posix._exit(1)


def main(session_id: str, keeper: _socket.socket) -> None:
    set_title("dpty-holder", session_id)
    try:
        (_, pid), _ = channel.receive(keeper)
    except OSError:
        return  # the first keeper could not start
    Holder(keeper, pid).run()
