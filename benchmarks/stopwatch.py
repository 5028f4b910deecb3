"""Timing commands and calls, for `scale.py`."""

import re
import shlex
import sys
import time
from statistics import median

from rig import DPTY

import dpty

# A child's peak memory counts its parent's, so commands are started by a Python that has loaded nothing.
_PROBE = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
quiet += [(os.POSIX_SPAWN_OPEN, 2, "errors", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)]
began = time.perf_counter()
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss, os.waitstatus_to_exitcode(status))
"""
_MOST_REPEATS, _ENOUGH_SECONDS = 5, 0.15
_RSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Stopwatch:
    """Rows that were not chosen are not run, so a row that needs a certain state gets it from its own `before`."""

    def __init__(self, rig, chosen, *, uses_cpu_time):
        self.rig, self.client = rig, dpty.Client(rig.env["DPTY_HOME"])
        self._chosen, self._uses_cpu_time = chosen, uses_cpu_time
        self.rows = {}  # by label: seconds, and peak bytes if known

    def command(self, line, *more, status=0, stdin=None, **manner):
        """`more` are further words, too many or too long for the label."""
        self.program(f"`{line}{' …' * bool(more)}`", [DPTY, *shlex.split(line), *more], status, stdin, **manner)

    def program(self, label, argv, status=0, stdin=None, **manner):
        def once():
            with open(stdin or "/dev/null") as source:
                said = self.rig.run(sys.executable, "-ISc", _PROBE, *argv, stdin=source)
            seconds, cpu_seconds, peak, ending = map(float, said.split())
            assert ending == status, f"{label} exited with {ending}: {(self.rig.root / 'errors').read_text()}"
            return cpu_seconds if self._uses_cpu_time else seconds, peak * _RSS_BYTES

        self.measure(label, once, **manner)

    def call(self, name, action, **manner):
        def once():
            clock = time.process_time if self._uses_cpu_time else time.perf_counter
            began = clock()
            action()
            return clock() - began, 0

        self.measure(f"`{name}`", once, **manner)

    def measure(self, label, once, *, before=None, repeats=_MOST_REPEATS):
        if not re.search(self._chosen, label):
            return
        found, deadline = [], time.monotonic() + _ENOUGH_SECONDS
        while not found or (len(found) < repeats and time.monotonic() < deadline):
            if before:
                before()
            found.append(once())
        self.rows[label] = tuple(map(median, zip(*found, strict=True)))


def cells(small, large):
    """A row's times, their ratio, and its memory."""
    times = [f"{seconds * 1e3:,.1f}" for seconds, _ in (small, large)]
    return [*times, f"{large[0] / small[0]:.1f}×", f"{small[1] / 1e6:.0f} → {large[1] / 1e6:.0f}" if large[1] else ""]
