"""Finding out whether some work would crash this process, by doing it in a copy first."""

from __future__ import annotations

import faulthandler
import os
import resource
import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

_STEP_SECONDS = 20  # a step that takes longer has hung


def steps_survived(steps: Iterable[Callable[[], object]]) -> int:
    """How many were done before one ended the copy. They must take no lock that another thread could be holding."""
    reader, writer = os.pipe()
    with open(reader, "rb") as progress:
        try:
            if not (pid := os.fork()):
                _try(steps, writer)
        finally:
            os.close(writer)
        survived = len(progress.read())
    os.waitpid(pid, 0)
    return survived


def _try(steps: Iterable[Callable[[], object]], progress: int) -> None:
    try:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        os.dup2(progress, 0)
        os.closerange(1, min(os.sysconf("SC_OPEN_MAX"), 1 << 20))  # a holder takes an open channel for a live keeper
        for step in steps:
            signal.alarm(_STEP_SECONDS)
            step()
            os.write(0, b".")
    finally:
        os._exit(0)
