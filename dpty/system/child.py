"""An object that lives in a process of its own, for work that may crash or never end."""

from __future__ import annotations

import gc
import marshal
import os
import resource
import signal
import sys
from _socket import MSG_WAITALL, SO_SNDBUF, SOL_SOCKET
from importlib import import_module

from dpty.system import sockets
from dpty.values import Any

_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_BOOT = "import sys; sys.path += sys.argv[1:]; from dpty.system.child import serve; serve(0)"
_BUFFER_BYTES = 1024 * 1024
_ORPHAN_CHECK_SECONDS = 0.5


class Died(Exception):
    """The child ended before it answered."""


class Child:
    """Arguments and results are plain values. The process ends with `close`, or with its parent."""

    def __init__(self, kind: type, *arguments: object) -> None:
        self._peer, theirs = sockets.pair()
        for end in (self._peer, theirs):
            end.setblocking(True)
            end.setsockopt(SOL_SOCKET, SO_SNDBUF, _BUFFER_BYTES)
        try:
            self._pid = _start(theirs.fileno())
        finally:
            theirs.close()
        try:
            self.call(f"{kind.__module__}:{kind.__name__}", os.getpid(), *arguments)
        except BaseException:
            self.close()
            raise

    def fileno(self) -> int:
        """Readable once `result` would not wait."""
        return self._peer.fileno()

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        """Raises Died, or TimeoutError; after either it can only be closed."""
        self.begin(method, *arguments)
        return self.result(timeout)

    def begin(self, method: str, *arguments: object) -> None:
        _send(self._peer, (method, arguments))

    def result(self, timeout: float | None = None) -> Any:
        if timeout is not None and not sockets.is_readable(self._peer, timeout):
            raise TimeoutError
        result, error = _receive(self._peer)
        if error:
            raise RuntimeError(error)
        return result

    def close(self) -> None:
        pid, self._pid = self._pid, 0
        try:
            if pid and not os.waitpid(pid, os.WNOHANG)[0]:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        except (ChildProcessError, ProcessLookupError):
            pass  # the host program reaps children itself
        self._peer.close()


def _start(fd: int) -> int:
    """A fork is ten times as quick, but is safe only where there is no other thread to be holding a lock."""
    if os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1:
        if pid := os.fork():
            return pid
        try:
            gc.freeze()  # the parent's garbage is not ours to finalise
            signal.set_wakeup_fd(-1)
            os.dup2(fd, 0)
            os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
            serve(0)
        finally:
            os._exit(1)
    path = [_PACKAGE_PARENT, *(entry for entry in sys.path if os.path.isabs(entry))]
    argv = [sys.executable, "-I", "-S", "-c", _BOOT, *path]
    return os.posix_spawn(argv[0], argv, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, fd, 0)])


def serve(fd: int) -> None:
    """The child's life. The first call names the class to make."""
    peer = sockets.Socket(fileno=fd)
    peer.setblocking(True)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_IGN)  # the parent handles it, and ends us if it must

    name, (parent, *arguments) = _receive(peer)
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == parent or os._exit(1))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    module, _, kind = name.partition(":")
    served = None
    while True:
        # While idle, the socket tells us of the parent's death.
        signal.setitimer(signal.ITIMER_REAL, _ORPHAN_CHECK_SECONDS, _ORPHAN_CHECK_SECONDS)
        try:
            if served is None:
                served, result = getattr(import_module(module), kind)(*arguments), None
            else:
                result = getattr(served, name)(*arguments)
            outcome = result, ""
        except Exception as error:
            outcome = None, f"{name}: {error!r}"
        signal.setitimer(signal.ITIMER_REAL, 0)
        _send(peer, outcome)
        name, arguments = _receive(peer)


def _send(peer: sockets.Socket, value: Any) -> None:
    data = marshal.dumps(value)
    try:
        peer.sendall(len(data).to_bytes(8) + data)
    except ConnectionError:
        pass  # receiving will say so


def _receive(peer: sockets.Socket) -> Any:
    return marshal.loads(_exactly(peer, int.from_bytes(_exactly(peer, 8))))


def _exactly(peer: sockets.Socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        try:
            more = peer.recv(size - len(data), MSG_WAITALL)
        except ConnectionError:
            more = b""
        if not more:
            raise Died
        data += more
    return data
