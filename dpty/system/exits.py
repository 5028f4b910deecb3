"""Learning how a process ended without being its parent, for a program that has outlived its holder."""

from __future__ import annotations

import fcntl
import os
import select
import struct
import sys

# From <linux/pidfd.h>, since Linux 6.15: the request, its flag for the exit status, and where that is in the answer.
_GET_INFO, _INFO_EXIT, _INFO_BYTES, _INFO_STATUS = 0xC040FF0B, 8, 64, 60
_NOTE_EXITSTATUS = 0x04000000  # from <sys/event.h> on macOS
CAN_BE_HANDED_ON = sys.platform == "linux"  # a kqueue cannot be sent to another process


def watch(pid: int) -> int | None:
    """A descriptor that becomes readable when the process ends. None if it has gone, or there can be none."""
    try:
        if sys.platform == "linux":
            return os.pidfd_open(pid)
        queue = select.kqueue()
        notes = select.KQ_NOTE_EXIT | _NOTE_EXITSTATUS
        queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, notes)], 0)
        return os.dup(queue.fileno())
    except OSError:
        return None


def status(watcher: int, pid: int) -> int | None:
    """As `waitpid` would have given it, once the descriptor is readable. None if the system will not say."""
    if sys.platform != "linux":
        return next((int(event.data) for event in select.kqueue.fromfd(os.dup(watcher)).control(None, 1, 0)), None)
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:  # it is there until init has reaped it
            fields = stat.read().rpartition(b")")[2].split()
        unreaped = int(fields[49]) if fields[0] == b"Z" else None
    except OSError:
        unreaped = None
    try:
        info = fcntl.ioctl(watcher, _GET_INFO, struct.pack("Q", _INFO_EXIT).ljust(_INFO_BYTES, b"\0"))
    except OSError:
        return unreaped
    has_status = struct.unpack_from("Q", info)[0] & _INFO_EXIT
    return int(struct.unpack_from("i", info, _INFO_STATUS)[0]) if has_status else unreaped
