"""Outliving a crash in native code, without the memory of a second process.

The risky call runs in a thread of its own. If it faults, the signal's handler reports that and never
returns: the thread stays parked with all that it held, so nothing half-changed is used or freed again.
"""

from __future__ import annotations

import _thread
import signal
from _queue import SimpleQueue

from dpty.system import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGTRAP, signal.SIGFPE, signal.SIGABRT)
_one_at_a_time = _thread.allocate_lock()  # signal handlers belong to the whole process


class Crashed(Exception):
    pass


class CrashGuard:
    """Holds the process's fault signals until it is closed. One thread at a time may call it."""

    def __init__(self) -> None:
        _one_at_a_time.acquire()
        self._jobs: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[tuple[Any, Exception | None]] = SimpleQueue()
        self._thread: int | None = None
        self._interception = libc.Interception(_FAULTS, self._on_fault)

    def close(self) -> None:
        self._jobs.put(None)
        self._interception.undo()
        _one_at_a_time.release()

    def call(self, job: Callable[[], T]) -> T:
        """Raises what `job` raises, or Crashed."""
        if self._thread is None:
            self._thread = _thread.start_new_thread(self._work, ())
        self._jobs.put(job)
        result: T
        result, error = self._outcomes.get()
        if error:
            raise error
        return result

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                self._outcomes.put((job(), None))
            except Exception as error:
                self._outcomes.put((None, error))
            del job

    def _on_fault(self, number: int) -> None:
        if _thread.get_ident() != self._thread:  # not ours to survive
            self._interception.undo()
            signal.raise_signal(number)
            return
        self._thread = None
        self._outcomes.put((None, Crashed(f"libghostty crashed with {signal.Signals(number).name}")))
        SimpleQueue().get()
