"""Process facts from psutil, for systems without /proc. See `processes` for the meaning of each."""

from collections.abc import Callable
from typing import TypeVar

import psutil

T = TypeVar("T")


def _ask(pid: int, question: Callable[[psutil.Process], T], otherwise: T) -> T:
    try:
        return question(psutil.Process(pid))
    except (psutil.Error, OSError):
        return otherwise


def pids() -> list[int]:
    return psutil.pids()


def identity(pid: int) -> str | None:
    return _ask(pid, lambda p: None if p.status() == psutil.STATUS_ZOMBIE else f"{pid}:{p.create_time()}", None)


def started_at(pid: int) -> float | None:
    return _ask(pid, lambda p: p.create_time(), None)


def parent(pid: int) -> int:
    return _ask(pid, lambda p: p.ppid(), 0)


def children(pid: int) -> list[int]:
    return _ask(pid, lambda p: [child.pid for child in p.children()], [])


def argv(pid: int) -> list[str]:
    return _ask(pid, lambda p: p.cmdline(), [])


def environ(pid: int) -> dict[str, str]:
    return _ask(pid, lambda p: p.environ(), {})


def cwd(pid: int) -> str | None:
    return _ask(pid, lambda p: p.cwd() or None, None)


def open_files(pid: int) -> list[str]:
    return _ask(pid, lambda p: [file.path for file in p.open_files()], [])
