"""The keeper's files: record, status and events.

They are written in order by a thread of their own, so that a slow disk never delays a keystroke. What is in memory is
the truth; a write that fails is reported as a problem, and never raises.
"""

from __future__ import annotations

import os

from dpty import limits
from dpty.errors import StorageError
from dpty.keeper.tasks import Future, Worker
from dpty.store import crash_log, events, state
from dpty.store.config import Config
from dpty.store.record import Record, Status, dump_record
from dpty.values import Any, TypeVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.loop import Callback, Loop
    from dpty.messages import Order

T = TypeVar("T")


class Ledger:
    def __init__(self, loop: Loop, order: Order, lock: int, on_problem: Callback) -> None:
        self._loop, self._on_problem, self._disk = loop, on_problem, Worker(loop)
        self._record, self._config = Record(**order.record), Config(order.config)
        self.files = files = state.SessionFiles(order.home, self._record.id)
        self.lock = lock
        self.environment = files.environment()
        self.typed_environment = files.environment(state.TYPED_ENVIRONMENT)
        self.token = files.folder.read(state.TOKEN)
        self.found_status = files.stored_status()  # as the launcher left it
        self._status = self.found_status
        self._saved_record = files.folder.read(state.RECORD)
        self.problems: dict[str, str] = {}
        self.follows_crash = crash_log.begin(files.folder)
        if self.follows_crash:
            self.problems["crash"] = "the last keeper crashed, so the old screen was left out; see crash.old.log"

    @property
    def record(self) -> Record:
        return self._record

    @property
    def problem(self) -> str | None:
        return "; ".join(self.problems.values())[: limits.TEXT_CHARACTERS] or None

    def setting(self, key: str) -> Any:
        return self._config.get(self._record.typed_kind or self._record.kind, key)

    def change(self, record: Record) -> Future[bool]:
        """The one way to change the record. Raises InvalidInput, and changes nothing, if it could never be stored."""
        data = dump_record(record)
        self._record = record

        def save() -> None:
            if data != self._saved_record:
                self.files.folder.replace(state.RECORD, data, sync=True)
                self._saved_record = data

        return self.attempt("record", "cannot save the record", save)

    def change_typed_environment(self, env: dict[str, str]) -> None:
        self.typed_environment = env
        self.attempt("environment", "cannot save the agent's environment", self._write_typed_environment)

    def save_status(self, status: Status, *, sync: bool) -> None:
        self._status = status
        if "record" in self.problems:
            self.change(self._record)

        def save() -> None:
            if sync or status is self._status:  # or a slow disk would fall ever further behind
                self.files.save_status(status, sync=sync)

        self.attempt("status", "cannot save the status", save)

    def event(self, event: str, reason: str, **details: object) -> None:
        line = events.line(self.files.id, event, reason, details)
        self.attempt("events", "cannot record events", lambda: events.write(self.files, line))

    def saved(self) -> Future[None]:
        """Done once every write asked for so far has been tried."""
        if self._disk.unfinished:
            return self._disk.run(lambda: None)
        already: Future[None] = Future(self._loop)
        already.set(None)
        return already

    def on_disk(self, job: Callable[[], T]) -> Future[T]:
        return self._disk.run(job)

    def attempt(self, topic: str, what: str, job: Callable[[], object]) -> Future[bool]:
        def try_it() -> bool:
            problem = problem_with(what, job)
            self._loop.from_thread(self.report, topic, problem)
            return not problem

        return self._disk.run(try_it)

    def report(self, topic: str, problem: str | None) -> None:
        """None means that the topic is well again."""
        if self.problems.get(topic) == problem:
            return
        if problem is None:
            del self.problems[topic]
        else:
            self.problems[topic] = problem
        self._on_problem()
        if problem and topic != "events":
            self.event("problem", problem)

    def note_bug(self, error: Exception) -> None:
        self._disk.run(lambda: crash_log.append(self.files.folder, error))
        self.report("bug", f"dpty hit a bug of its own ({error!r:.200}); see {crash_log.path(self.files.folder)}")

    def rewrite(self) -> None:
        """On the disk's thread: put back whichever of our files have been deleted."""
        files, folder = self.files, self.files.folder
        if not folder.stat(state.LOCK):
            self.lock, old = files.take_keeper_lock(), self.lock
            os.close(old)
        if not folder.stat(state.TOKEN):
            folder.replace(state.TOKEN, self.token, sync=True)
        if not folder.stat(state.ENVIRONMENT):
            files.save_environment(self.environment)
            self._write_typed_environment()
        if not folder.stat(state.STATUS):
            files.save_status(self._status)
        if not folder.stat(state.RECORD):
            files.save_record(self._record)

    def _write_typed_environment(self) -> None:
        if self.typed_environment:
            self.files.save_environment(self.typed_environment, state.TYPED_ENVIRONMENT)
        else:
            self.files.folder.remove(state.TYPED_ENVIRONMENT)


def problem_with(what: str, job: Callable[[], object]) -> str | None:
    """Does the job. What to tell the user, if the disk would not have it."""
    try:
        job()
    except (OSError, StorageError) as error:
        return f"{what}: {getattr(error, 'strerror', None) or error}"
    return None
