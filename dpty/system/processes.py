"""Facts about other processes. One that has gone, or is not ours to read, gives empty answers.

Linux reads /proc directly, because psutil would add 1.4 MB to every keeper; other systems use psutil.
"""

from __future__ import annotations

import os
import sys

if sys.platform == "linux":
    from dpty.system import procfs as source
else:
    from dpty.system import psutil_facts as source


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._started_at: float | None = None

    def identity(self) -> str | None:
        """A string that no other process has, on this boot or another. None once it is dead."""
        return source.identity(self.pid)

    def started_at(self) -> float | None:
        """Seconds since the epoch. Once known it is remembered, so that what a dead process left can be dated."""
        self._started_at = self._started_at or source.started_at(self.pid)
        return self._started_at

    def argv(self) -> list[str]:
        return source.argv(self.pid)

    def cwd(self) -> str | None:
        return source.cwd(self.pid)

    def environ(self) -> dict[str, str]:
        return source.environ(self.pid)

    def open_files(self) -> list[str]:
        return source.open_files(self.pid)

    def is_stopped(self) -> bool:
        return source.is_stopped(self.pid)

    def ignores(self, signal: int) -> bool:
        return bool(source.signal_masks(self.pid)[0] >> (signal - 1) & 1)

    def catches(self, signal: int) -> bool:
        return bool(source.signal_masks(self.pid)[1] >> (signal - 1) & 1)

    def writes_to_terminal(self) -> bool:
        return (source.output(self.pid) or "").startswith(("/dev/pts/", "/dev/tty"))

    def foreground(self) -> int:
        """The process group that has this one's terminal; not positive if there is none."""
        return source.foreground(self.pid)

    def parent(self) -> int:
        return source.parent(self.pid)

    def session(self) -> int | None:
        try:
            return os.getsid(self.pid)
        except OSError:
            return None

    def group(self) -> int | None:
        try:
            return os.getpgid(self.pid)
        except OSError:
            return None

    def ancestry(self) -> list[Process]:
        """This process, its parent, and so on up to but not including init."""
        line, pid = [], self.pid
        while pid > 1:
            line.append(Process(pid))
            pid = source.parent(pid)
        return line

    def children(self) -> list[Process]:
        return [Process(pid) for pid in source.children(self.pid)]

    def tree(self) -> list[Process]:
        """This process and its descendants, parents first."""
        found = [self]
        for process in found:
            found.extend(process.children())
        return found


def everyone() -> list[Process]:
    return [Process(pid) for pid in source.pids()]
