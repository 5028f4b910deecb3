"""Process facts from Linux's /proc. See `processes` for the meaning of each."""

import os
import time

from dpty.system import machine

_STATE, _PARENT, _FOREGROUND, _THREADS, _START_TICKS, _IGNORED, _CAUGHT = 0, 1, 5, 17, 19, 30, 31


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _list(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def _link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def _stat(pid: int) -> list[bytes]:
    # The fields follow the command name, which may itself hold spaces and brackets.
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _strings(pid: int, name: str) -> list[str]:
    return os.fsdecode(_read(f"/proc/{pid}/{name}")).split("\0")[:-1]


def pids() -> list[int]:
    return [int(name) for name in _list("/proc") if name.isdigit()]


def identity(pid: int) -> str | None:
    stat = _stat(pid)
    # A zombie whose other threads are still ending holds its files and locks.
    if not stat or (stat[_STATE] in (b"Z", b"X") and int(stat[_THREADS]) <= 1):
        return None
    return f"{machine.boot()}:{pid}:{int(stat[_START_TICKS])}"


def started_at(pid: int) -> float | None:
    if not (stat := _stat(pid)):
        return None
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted + int(stat[_START_TICKS]) / os.sysconf("SC_CLK_TCK")


def parent(pid: int) -> int:
    stat = _stat(pid)
    return int(stat[_PARENT]) if stat else 0


def is_stopped(pid: int) -> bool:
    return _stat(pid)[:1] == [b"T"]


def signal_masks(pid: int) -> tuple[int, int]:
    """Those that it ignores, and those that it catches."""
    stat = _stat(pid)
    return (int(stat[_IGNORED]), int(stat[_CAUGHT])) if stat else (0, 0)


def foreground(pid: int) -> int:
    stat = _stat(pid)
    return int(stat[_FOREGROUND]) if stat else 0


def output(pid: int) -> str | None:
    return _link(f"/proc/{pid}/fd/1")


def children(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # a kernel build option
        return [other for other in pids() if parent(other) == pid]
    tasks = f"/proc/{pid}/task"
    return [int(child) for task in _list(tasks) for child in _read(f"{tasks}/{task}/children").split()]


def argv(pid: int) -> list[str]:
    return _strings(pid, "cmdline")


def environ(pid: int) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in _strings(pid, "environ"))
    return {name: value for name, equals, value in pairs if name and equals}


def cwd(pid: int) -> str | None:
    path = _link(f"/proc/{pid}/cwd")
    return None if path and path.endswith(" (deleted)") and not os.path.isdir(path) else path


def open_files(pid: int) -> list[str]:
    targets = (_link(f"/proc/{pid}/fd/{fd}") for fd in _list(f"/proc/{pid}/fd"))
    return [target for target in targets if target and target.startswith("/")]
