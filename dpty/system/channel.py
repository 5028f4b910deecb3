"""The line between a holder and its keeper, and into a nursery: tuples of plain values, with descriptors.

A holder runs for months while its keepers are upgraded, so what is said here never changes. It is not JSON, whose
import alone would make a holder a third larger.
"""

import _socket
import marshal
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MARSHAL_VERSION = 2  # the one that every Python 3 reads
_MOST_DESCRIPTORS = 16
PATIENCE_SECONDS = 5  # for the rest of a message that has begun


def send(channel: _socket.socket, message: "tuple[Any, ...]", fds: tuple[int, ...] = ()) -> None:
    data = marshal.dumps(message, _MARSHAL_VERSION)
    packed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
    channel.sendmsg([len(data).to_bytes(4)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)] if fds else [])
    channel.sendall(data)


def receive(channel: _socket.socket) -> "tuple[tuple[Any, ...], list[int]]":
    """The caller owns the descriptors. Raises OSError if the other side has gone, or stops half way."""
    length, extras, _, _ = channel.recvmsg(4, _socket.CMSG_SPACE(4 * _MOST_DESCRIPTORS))
    fds = [fd for _, _, packed in extras for fd in memoryview(packed).cast("i")]
    for fd in fds:
        posix.set_inheritable(fd, False)
    data = bytearray(int.from_bytes(length))
    rest = memoryview(data)
    try:
        while rest and (count := channel.recv_into(rest)):
            rest = rest[count:]
        if rest or not data:
            raise ConnectionResetError
    except OSError:
        for fd in fds:
            posix.close(fd)
        raise
    return marshal.loads(data), fds
