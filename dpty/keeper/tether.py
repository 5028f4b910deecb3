"""The keeper's side of its holder: what it leaves there for the next keeper, and what it was left by the last.

It keeps a copy of all that the holder has, so that if the holder is killed it can start another.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time

from dpty.errors import LaunchFailed
from dpty.keeper.loop import Loop, Timer
from dpty.keeper.tasks import Future
from dpty.store import offer
from dpty.system import channel, exits, sockets
from dpty.system.processes import Process
from dpty.values import Any, Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.loop import Callback

_UNKNOWN_STATUS = 255
_RETRY_SECONDS, _LONGEST_RETRY = 0.05, 60.0


class Inheritance(Frozen):
    """What a keeper is handed by its holder. The first of a session has only the line to it."""

    line: sockets.Socket
    holder: int
    held: dict[str, int]
    memos: dict[str, bytes]
    taken: dict[str, tuple[int, bytes]]  # by stream: how much the holder had no room for, and what followed that
    program: int = 0
    status: int | None = None
    is_ending: bool = False

    def memo(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.memos.get(name, b"{}")))


def from_new_holder(line: sockets.Socket, pid: int) -> Inheritance:
    channel.send(line, ("introduce", os.getpid()))
    return Inheritance(line=line, holder=pid, held={}, memos={}, taken={})


def _start_holder() -> Inheritance:
    ours, theirs = sockets.pair()
    null = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (1, 2)]
    argv = [sys.executable, "-I", "-S", *sys.argv[:-1], "hold"]
    try:
        pid = os.posix_spawn(
            argv[0], argv, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), *null], setsid=True
        )
    finally:
        theirs.close()
    return from_new_holder(ours, pid)


def inherit(line: sockets.Socket) -> Inheritance:
    (_, holder, names, memos, program, status, is_ending, taken), fds = channel.receive(line)
    held = dict(zip(names, fds, strict=True))
    return Inheritance(
        line=line,
        holder=holder,
        held=held,
        memos=memos,
        taken=taken,
        program=program,
        status=status,
        is_ending=is_ending,
    )


class Tether:
    def __init__(
        self, loop: Loop, found: Inheritance, on_ending: Callback, on_holder: Callback, is_healthy: Callable[[], bool]
    ) -> None:
        self._loop, self._on_ending, self._on_holder, self._is_healthy = loop, on_ending, on_holder, is_healthy
        self._held, self._memos = dict(found.held), dict(found.memos)
        self._ready: tuple[object, ...] | None = None
        self._retry, self._retry_seconds = Timer(loop, self._replace_holder), _RETRY_SECONDS
        self._line: sockets.Socket | None = None
        self.holder: int | None = None
        self.program = found.program
        self.ended: Future[int] = Future(loop)  # the program, with its status as a shell would give it
        self._exit_watch = found.held.get("exit")
        self._is_orphan = False
        self._connect(found)
        if found.status is not None:
            self._on_status(found.status)

    @property
    def can_stand_alone(self) -> bool:
        """Whether the holder would know to call a keeper when the program ends."""
        return self._line is not None and (not self._is_orphan or "exit" in self._held)

    def path_to(self, name: str) -> str | None:
        """To a held directory, by way of the holder's own descriptor for it."""
        wanted, folder = os.fstat(self._held[name]), f"/proc/{self.holder}/fd"
        for _ in range(200 if os.path.isdir(folder) else 0):  # it may have yet to read our message
            for number in os.listdir(folder):
                try:
                    if os.path.samestat(os.stat(f"{folder}/{number}"), wanted):
                        return f"{folder}/{number}"
                except OSError:
                    continue
            time.sleep(0.005)
        return None

    def hold(self, fds: dict[str, int], *, release: tuple[str, ...] = ()) -> None:
        """The caller still owns them, and must release them before closing them."""
        self._held = {name: fd for name, fd in self._held.items() if name not in release} | fds
        self._tell("hold", [*fds], [*release], fds=(*fds.values(),))

    def remember(self, name: str, memo: dict[str, Any] | bytes) -> None:
        data = memo if isinstance(memo, bytes) else json.dumps(memo).encode()
        if data != self._memos.get(name):
            self._memos[name] = data
            self._tell("memo", name, data)

    def declare_ready(self, most_taken: int, command: tuple[list[str], dict[str, str]] | None = None) -> None:
        """We have all that the holder took. From now on it starts keepers with `command`, or as it started us."""
        self._memos.pop("taken", None)
        self._ready = ("ready", offer.as_words(*(command or offer.own())), most_taken)
        self._tell(*self._ready)

    def leave(self, back_in: float | None) -> None:
        self._tell("leave", back_in)

    def end(self) -> None:
        self._tell("end")

    def spawn(self, streams: tuple[int, int, int], what: tuple[object, ...], note: Callable[[int], None]) -> int:
        """Have the holder start the program, which waits until `note` has its pid. Raises OSError if the exec fails."""
        gate, theirs = sockets.pair()
        self._tell("spawn", *what, fds=(*streams, theirs.fileno()))
        theirs.close()
        gate.settimeout(4 * channel.PATIENCE_SECONDS)
        try:
            if not (pid := gate.recv(10)):
                raise LaunchFailed("the session's holder could not start a process; see dpty doctor")
            self._follow(int(pid))
            note(self.program)
            gate.sendall(b"!")
            if number := gate.recv(10):
                raise OSError(int(number), "")
        finally:
            gate.close()
        return self.program

    def adopt(self, pid: int) -> None:
        """The program that the last keeper was running, which may be older than the holder."""
        if pid != self.program:
            self.program, self.ended = pid, Future(self._loop)
            self._watch_orphan()

    def _follow(self, pid: int) -> None:
        if (old := self._exit_watch) is not None:
            self.hold({}, release=("exit",))
            self._loop.forget(old)
            os.close(old)
        # Opened now, because by the time that the holder is found dead the pid may be another's.
        self.program, self.ended, self._is_orphan, self._exit_watch = pid, Future(self._loop), False, exits.watch(pid)
        if self._exit_watch is not None and exits.CAN_BE_HANDED_ON:
            self.hold({"exit": self._exit_watch})

    def _watch_orphan(self) -> None:
        self._is_orphan, pid = True, self.program
        if self._exit_watch is None and Process(pid).identity():
            self._exit_watch = exits.watch(pid)
        if (watch := self._exit_watch) is None:
            self._poll_orphan(Process(pid).identity())
            return

        def on_exit() -> None:
            self._loop.forget(watch)
            self._on_status(exits.status(watch, pid))

        self._loop.readers[watch] = on_exit

    def _poll_orphan(self, identity: str | None) -> None:
        if identity and Process(self.program).identity() == identity:
            Timer(self._loop, lambda: self._poll_orphan(identity)).start(1)
        else:
            self._on_status(None)

    def _on_status(self, status: int | None) -> None:
        code = _UNKNOWN_STATUS if status is None else os.waitstatus_to_exitcode(status)
        self.ended.set(128 - code if code < 0 else code)

    def _connect(self, found: Inheritance) -> None:
        self._line, self.holder = found.line, found.holder
        found.line.settimeout(channel.PATIENCE_SECONDS)
        self._loop.readers[found.line.fileno()] = self._on_message

    def _tell(self, *message: object, fds: tuple[int, ...] = ()) -> None:
        try:
            if self._line:
                channel.send(self._line, message, fds)
        except TimeoutError:  # it is frozen, with half a message
            if self.holder:
                os.kill(self.holder, signal.SIGKILL)
        except OSError:
            pass  # reading will show that it has gone

    def _on_message(self) -> None:
        assert self._line
        try:
            (kind, *details), _ = channel.receive(self._line)
        except OSError:
            self._on_holder_gone()
            return
        self._retry_seconds = _RETRY_SECONDS
        if kind == "ping":
            if not self._is_healthy():
                os.abort()  # as a crash, so that the next keeper is careful with whatever did it
            self._tell("pong")
        elif kind == "ending":
            self._on_ending()
        elif kind == "exited" and details[0] == self.program:
            self._on_status(details[1])

    def _on_holder_gone(self) -> None:
        assert self._line and self.holder
        self._loop.forget(self._line.fileno())
        self._line.close()
        try:
            os.waitpid(self.holder, 0)
        except ChildProcessError:
            pass  # it was our parent
        self._line = self.holder = None
        if self.program and not (self.ended.is_done or self._is_orphan):
            self._watch_orphan()
        self._retry.start(self._retry_seconds - _RETRY_SECONDS)
        self._retry_seconds = min(2 * self._retry_seconds, _LONGEST_RETRY)
        self._on_holder()

    def _replace_holder(self) -> None:
        try:
            self._connect(_start_holder())
        except OSError:
            self._retry.start(_LONGEST_RETRY)
            return
        self.hold(self._held)
        if self._ready:
            self._tell(*self._ready)
        for name, data in self._memos.items():
            self._tell("memo", name, data)
        self._on_holder()
