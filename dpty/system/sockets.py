"""Unix sockets in a folder of any depth, with descriptor passing and the peer's identity.

Built on `_socket`: the `socket` wrapper costs every command 2 ms and every keeper 300 kB.
"""

from __future__ import annotations

import _socket
import os
import select
import stat
import struct
import sys
from _socket import socket as Socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.system.folder import Folder

__all__ = ["Socket"]

NAME = "socket"
LONGEST_PATH = 103  # macOS; Linux allows 107
_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2  # <sys/un.h> on macOS


def pair() -> tuple[Socket, Socket]:
    return _socket.socketpair()


def listen(folder: Folder) -> Socket:
    folder.remove(NAME)
    listener = Socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    mask = os.umask(0o177)
    try:
        _at_short_path(folder, listener.bind)
    finally:
        os.umask(mask)
    listener.listen(128)
    listener.setblocking(False)
    return listener


def accept(listener: Socket) -> Socket:
    peer = Socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
    peer.setblocking(False)
    return peer


def connect(folder: Folder) -> Socket | None:
    """None if nothing listens there just now."""
    facts = folder.stat(NAME)
    if not (facts and stat.S_ISSOCK(facts.st_mode)):
        return None
    peer = Socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    peer.setblocking(False)
    try:
        _at_short_path(folder, peer.connect)
    except (FileNotFoundError, ConnectionError, BlockingIOError):
        peer.close()
        return None
    peer.setblocking(True)
    return peer


def _at_short_path(folder: Folder, use: Callable[[str], None]) -> None:
    path = os.path.join(folder.path, NAME)
    if sys.platform == "linux":
        use(f"/proc/self/fd/{folder.fd}/{NAME}")
    elif len(os.fsencode(path)) <= LONGEST_PATH:
        use(path)
    else:
        here = os.open(".", os.O_RDONLY)
        try:
            os.fchdir(folder.fd)
            use(NAME)
        finally:
            os.fchdir(here)
            os.close(here)


def peer_identity(peer: Socket) -> tuple[int, int]:
    """(pid, uid). Raises ConnectionError if the peer has left and taken them with it, as on macOS."""
    if sys.platform == "linux":
        pid, uid, _ = struct.unpack("iII", peer.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))
    else:
        try:
            _, uid = struct.unpack_from("II", peer.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, 76))
            pid = peer.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
        except OSError as error:  # a client waits for its welcome, so one that has left has asked for nothing
            peer.close()
            raise ConnectionAbortedError from error
    return pid, uid


def send(peer: Socket, data: bytes, fd: int | None = None) -> None:
    if fd is not None:
        data = data[peer.sendmsg([data], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", fd))]) :]
    if data:
        peer.sendall(data)


def receive(peer: Socket) -> tuple[bytes, list[int]]:
    """Bytes, empty at the end, and any descriptors, which the caller then owns."""
    try:
        data, extras, _, _ = peer.recvmsg(256 * 1024, _socket.CMSG_SPACE(4))
    except ConnectionError:
        return b"", []
    fds = [fd for _, kind, packed in extras if kind == _socket.SCM_RIGHTS for (fd,) in struct.iter_unpack("i", packed)]
    for fd in fds:
        os.set_inheritable(fd, False)
    return data, fds


def await_input(peer: Socket) -> None:
    """`receive` first maps a large buffer. A Ctrl-C that came during that would not end its wait."""
    try:
        peer.recv(1, _socket.MSG_PEEK)
    except ConnectionError:
        pass  # receiving will give the end


def is_readable(peer: Socket, timeout: float) -> bool:
    poller = select.poll()
    poller.register(peer.fileno(), select.POLLIN)
    return bool(poller.poll(min(max(0, timeout) * 1000, 2**31 - 1)))
