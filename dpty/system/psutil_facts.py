"""Process facts from psutil, for systems without /proc. See `processes` for the meaning of each."""

import sys
from collections.abc import Callable
from typing import TypeVar

import psutil

if sys.platform == "darwin":
    from dpty.system import darwin as kernel
else:
    from dpty.system import procfs as kernel

T = TypeVar("T")

# psutil lacks the last three. Its start times move with the clock, and it reads every process to find one's children.
identity, children = kernel.identity, kernel.children
signal_masks, foreground, output = kernel.signal_masks, kernel.foreground, kernel.output


def _ask(pid: int, question: Callable[[psutil.Process], T], otherwise: T) -> T:
    try:
        return question(psutil.Process(pid))
    except (psutil.Error, OSError):
        return otherwise


def pids() -> list[int]:
    return psutil.pids()


def is_stopped(pid: int) -> bool:
    return _ask(pid, lambda p: p.status() == psutil.STATUS_STOPPED, False)


def started_at(pid: int) -> float | None:
    return _ask(pid, lambda p: p.create_time(), None)


def parent(pid: int) -> int:
    return _ask(pid, lambda p: p.ppid(), 0)


def argv(pid: int) -> list[str]:
    return _ask(pid, lambda p: p.cmdline(), [])


def environ(pid: int) -> dict[str, str]:
    return _ask(pid, lambda p: p.environ(), {})


def cwd(pid: int) -> str | None:
    return _ask(pid, lambda p: p.cwd() or None, None)


def open_files(pid: int) -> list[str]:
    return _ask(pid, lambda p: [file.path for file in p.open_files()], [])
