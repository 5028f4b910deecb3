"""Waiting inside the keeper without holding up its loop: coroutines, and threads for whatever may be slow.

This is the little of asyncio that a keeper needs, since asyncio itself would add 6 MB to each one. Coroutines run on
the loop's thread, so nothing changes under one except across an `await`.
"""

from __future__ import annotations

import _thread
from _queue import SimpleQueue
from collections import deque

from dpty.keeper.loop import Loop, Timer
from dpty.values import Any, Generic, TypeVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine, Generator

T = TypeVar("T")


class Future(Generic[T]):
    """A result that comes later. Only the first outcome counts."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.is_done = False
        self._result: T
        self._error: Exception | None = None
        self._waiters: list[Callable[[], object]] = []

    def __await__(self) -> Generator[Future[T], None, T]:
        if not self.is_done:
            yield self
        return self.result()

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._result

    def then(self, callback: Callable[[], object]) -> None:
        if self.is_done:
            callback()
        else:
            self._waiters.append(callback)

    def set(self, result: T) -> None:
        if not self.is_done:
            self._result = result
            self._wake()

    def fail(self, error: Exception) -> None:
        if not self._waiters:  # nobody else would ever hear of it
            self._loop.on_fault(error)
        if not self.is_done:
            self._error = error
            self._wake()

    def _wake(self) -> None:
        self.is_done, waiters, self._waiters = True, self._waiters, []
        for callback in waiters:
            self._loop.contain(callback)


def spawn(loop: Loop, coroutine: Coroutine[Any, Any, object]) -> None:
    """Runs it at once, as far as its first wait."""

    def resume() -> None:
        try:
            coroutine.send(None).then(resume)
        except StopIteration:
            pass

    loop.contain(resume)


def sleep(loop: Loop, seconds: float) -> Future[None]:
    woken: Future[None] = Future(loop)
    Timer(loop, lambda: woken.set(None)).start(seconds)
    return woken


def at_most(loop: Loop, seconds: float, work: Awaitable[object]) -> Future[None]:
    """Stops waiting after this long, and leaves the work to finish by itself."""
    over: Future[None] = Future(loop)
    timer = Timer(loop, lambda: over.set(None))

    async def attend() -> None:
        try:
            await work
        finally:
            timer.cancel()
            over.set(None)

    timer.start(seconds)
    spawn(loop, attend())
    return over


class Turns:
    """`async with` it, to run one at a time and in order."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.is_taken = False
        self._queue: deque[Future[None]] = deque()

    async def __aenter__(self) -> None:
        if self.is_taken:
            self._queue.append(Future(self._loop))
            await self._queue[-1]
        self.is_taken = True

    async def __aexit__(self, *_: object) -> None:
        if self._queue:  # not at once: whoever is leaving may yet act on what it saw
            turn = self._queue.popleft()
            Timer(self._loop, lambda: turn.set(None)).start(0)
        else:
            self.is_taken = False


class Worker:
    """A thread with one queue. Its results reach the loop in the order that the jobs were given."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._has_started = False
        self.unfinished = 0

    def run(self, job: Callable[[], T]) -> Future[T]:
        if not self._has_started:
            _thread.start_new_thread(self._work, ())
            self._has_started = True
        self.unfinished += 1
        done: Future[T] = Future(self._loop)
        self._jobs.put((job, done))
        return done

    def _work(self) -> None:
        while True:
            self._do(*self._jobs.get())

    def _do(self, job: Callable[[], T], done: Future[T]) -> None:
        try:
            self._loop.from_thread(self._deliver, done.set, job())
        except Exception as error:
            self._loop.from_thread(self._deliver, done.fail, error)

    def _deliver(self, settle: Callable[[Any], None], outcome: object) -> None:
        self.unfinished -= 1
        settle(outcome)
