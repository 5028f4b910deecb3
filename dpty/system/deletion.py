"""Learning that something in a directory was deleted, without polling."""

import fcntl
import posix
import select
import sys


class DeletionWatch:
    """On Linux this raises SIGIO; elsewhere `fd` becomes readable and `clear` must be called.

    Not inotify, of which a user has only 128 instances: that many keepers would starve other programs.
    """

    def __init__(self, directory: int) -> None:
        self.fd: int | None = None
        if sys.platform == "linux":
            fcntl.fcntl(directory, fcntl.F_SETOWN, posix.getpid())  # a keeper and its holder share the descriptor
            fcntl.fcntl(directory, fcntl.F_NOTIFY, fcntl.DN_DELETE | fcntl.DN_MULTISHOT)
        else:
            self._queue = select.kqueue()
            flags, notes = select.KQ_EV_ADD | select.KQ_EV_CLEAR, select.KQ_NOTE_WRITE | select.KQ_NOTE_DELETE
            self._queue.control([select.kevent(directory, select.KQ_FILTER_VNODE, flags, notes)], 0)
            self.fd = self._queue.fileno()

    def clear(self) -> None:
        if sys.platform != "linux":
            self._queue.control(None, 8, 0)
