"""`dpty grep`. Sessions are searched side by side, a child to a core, and their results are given in order.

It reads files alone, so it neither wakes a keeper nor waits for one.
"""

from __future__ import annotations

import os
import select
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Any

from dpty import checks
from dpty.api import clock, scanner, sieve
from dpty.api.deadline import Deadline
from dpty.api.feed import stored_end
from dpty.api.results import SessionInfo
from dpty.errors import InvalidInput, NotFound, StorageError, TimedOut
from dpty.store.state import SessionFiles
from dpty.system.child import Child, Died
from dpty.values import Value

if TYPE_CHECKING:
    from threading import Event

_MOST_CHILDREN, _MOST_CONTEXT = 8, 100_000
_AHEAD_BYTES, _BYTES_EACH = 32 * 1024 * 1024, 128  # of results that wait for their turn
_CANCEL_SECONDS = 0.02


class Match(Value):
    """One line found by `Client.grep`."""

    session: str
    name: str
    time: str | None
    source: str  # output or transcript
    line: str
    context: bool  # it only stands near a match
    host: str | None = None  # None for this machine


class Query(Value):
    regex: str
    ignore_case: bool
    fixed: bool
    context: int
    since: clock.When | None


Found = tuple[SessionInfo, str, list[sieve.Picked]]


def matches(found: Generator[Found, None, None], breaks: bool = False) -> Generator[Match, None, None]:
    with closing(found):
        for info, source, picked in found:
            for second, kind, text in picked:
                when, context = clock.in_utc(second), kind == sieve.CONTEXT
                if breaks and kind == sieve.BREAK:
                    yield Match(session=info.id, name=info.name, time=None, source="break", line="--", context=True)
                for line in text.decode(errors="replace").split("\n")[:-1]:
                    yield Match(session=info.id, name=info.name, time=when, source=source, line=line, context=context)


def search(
    home: str,
    infos: Iterable[SessionInfo],
    query: Query,
    timeout: float | None = None,
    cancel: Event | None = None,
    on_problem: Callable[[str], object] | None = None,
) -> Generator[Found, None, None]:
    """Checks what it is given at once, and does the rest as it is iterated."""
    pattern = sieve.compile_pattern(query.regex, ignore_case=query.ignore_case, fixed=query.fixed)
    context, since = query.context, 0 if query.since is None else clock.parse(query.since)
    if not 0 <= context <= _MOST_CONTEXT:
        raise InvalidInput(f"{context} lines of context is out of range; use 0 to {_MOST_CONTEXT}")
    deadline = Deadline(timeout and checks.check_seconds(timeout))
    newest_first = sorted({info.id: info for info in infos}.values(), key=lambda info: info.created_at)[::-1]
    crew = _Crew(home, (home, pattern.pattern, pattern.flags, context, since), newest_first)
    return _in_order(crew, deadline, cancel, on_problem)


def _in_order(
    crew: _Crew, deadline: Deadline, cancel: Event | None, on_problem: Callable[[str], object] | None
) -> Generator[Found, None, None]:
    problems: list[str] = []
    with closing(crew):
        while crew.jobs and not (cancel and cancel.is_set()):
            if (left := deadline.left()) == 0:
                raise TimedOut("the search timed out; name fewer sessions, or simplify the pattern")
            job = crew.jobs[0]
            crew.work(0 if job.steps else min(left or 3600, _CANCEL_SECONDS if cancel else 3600))
            if not job.steps:
                continue
            kind, picked, message, _ = crew.take()
            if picked:
                yield job.info, kind, picked
            elif kind == scanner.PROBLEM:
                (on_problem or problems.append)(f"session {job.info.name}: {message}")
            elif kind == scanner.CAVEAT and on_problem:
                on_problem(message)
    if problems:
        raise StorageError(problems[0] + (f" (and {len(problems) - 1} more)" if problems[1:] else ""))


class _Job:
    def __init__(self, info: SessionInfo) -> None:
        self.info, self.end = info, 0
        self.steps: deque[scanner.Step] = deque()
        self.position: scanner.Position = (0, -1)
        self.is_guarded = False


def _weight(step: scanner.Step) -> int:
    return sum(len(text) + _BYTES_EACH for _, _, text in step[1])


class _Crew:
    """The children, and the jobs that they have in hand."""

    def __init__(self, home: str, query: tuple[Any, ...], infos: list[SessionInfo]) -> None:
        self._home, self._query = home, query
        self.jobs = deque(map(_Job, infos))  # the first is the one whose turn it is
        self._unstarted = deque(self.jobs)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._size = min(cores or 1, _MOST_CHILDREN)
        self._children: dict[Child, _Job | None] = {}
        self._busy: set[Child] = set()
        self._held_bytes = 0

    def close(self) -> None:
        while self._children:
            self._children.popitem()[0].close()

    def take(self) -> scanner.Step:
        step = self.jobs[0].steps.popleft()
        self._held_bytes -= _weight(step)
        if step[0] == scanner.DONE:
            self.jobs.popleft()
        return step

    def work(self, seconds: float) -> None:
        self._assign()
        poller, children = select.poll(), {child.fileno(): child for child in self._busy}
        for fd in children:
            poller.register(fd, select.POLLIN)
        for fd, _ in poller.poll(0 if self.jobs[0].steps else seconds * 1000):
            self._receive(children[fd])
        self._assign()

    def _assign(self) -> None:
        for child, job in self._children.items():
            if job and child not in self._busy and self._has_room(job):
                child.begin("step")
                self._busy.add(child)
        while self._unstarted and self._has_room(self._unstarted[0]):
            idle = next((child for child, job in self._children.items() if not job), None)
            if not idle and len(self._children) >= self._size:
                return
            job = self._unstarted.popleft()
            try:
                job.end = stored_end(SessionFiles(self._home, job.info.id))
            except (NotFound, StorageError, OSError):
                pass  # the scanner will meet the same, and say so
            self._start(job, idle)

    def _has_room(self, job: _Job) -> bool:
        return self._held_bytes < _AHEAD_BYTES or (job is self.jobs[0] and not job.steps)

    def _start(self, job: _Job, child: Child | None) -> None:
        child = child or Child(scanner.Scanner, *self._query)
        self._children[child] = job
        child.begin("start", job.info.id, job.end, job.position if job.is_guarded else None)
        self._busy.add(child)

    def _receive(self, child: Child) -> None:
        job = self._children[child]
        assert job
        self._busy.remove(child)
        try:
            step: scanner.Step = child.result()
        except Died:
            del self._children[child]
            child.close()
            if not job.is_guarded and job.position <= (job.end + 1, -1):
                job.is_guarded = True
                self._start(job, None)
            else:
                message = "the process that searched it was killed; try again"
                job.steps += [(scanner.PROBLEM, [], message, job.position), (scanner.DONE, [], "", job.position)]
            return
        job.steps.append(step)
        job.position = step[3]
        self._held_bytes += _weight(step)
        if step[0] == scanner.DONE:
            self._children[child] = None
