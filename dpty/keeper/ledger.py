"""The keeper's files: record, status and events.

They are written in order by a thread of their own, so that a slow disk never delays a keystroke. What is in memory is
the truth; a write that fails is reported as a problem, and never raises.
"""

from __future__ import annotations

import os
import time

from dpty import limits
from dpty.errors import StorageError
from dpty.keeper.tasks import Future, Worker
from dpty.store import crash_log, events, state
from dpty.store.config import Config
from dpty.store.record import Record, Status, dump_record
from dpty.system.folder import Folder
from dpty.values import Any, Frozen, TypeVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.tether import Inheritance, Tether
    from dpty.messages import Order

T = TypeVar("T")
_CRASHES_SECONDS = 60.0  # two crashes further apart than this have different causes


class Charter(Frozen):
    """All that a keeper is told, or reads, at the start. Later keepers have it from the holder, so that they need
    neither to parse the record nor to find the files still there."""

    home: str
    record: dict[str, Any]
    config: dict[str, Any]
    environment: dict[str, str]
    typed_environment: dict[str, str]
    token: str


class Ledger:
    def __init__(
        self, loop: Loop, tether: Tether, found: Inheritance, order: Order | None, on_problem: Callback
    ) -> None:
        self._loop, self._tether, self._on_problem, self._disk = loop, tether, on_problem, Worker(loop)
        self.files, charter = _begin(order) if order else _carry_on(found)
        self._record, self._config = Record(**charter.record), Config(charter.config)
        self.environment, self.typed_environment = charter.environment, charter.typed_environment
        self.token, self._lock = os.fsencode(charter.token), found.held["lock"]
        self._status = self.found_status = self.files.stored_status()  # as the launcher or the last keeper left it
        self._passed_over: Status | None = None  # for a later one that is still in the queue
        self._saved_record = self.files.folder.read(state.RECORD)
        self.problems: dict[str, str] = {}
        self.follows_crash = crash_log.begin(self.files.folder)
        last = found.memo("crashes")
        is_recent = time.monotonic() < last.get("at", 0) + _CRASHES_SECONDS
        self.crashes_in_a_row: int = 1 + last.get("count", 0) * is_recent if self.follows_crash else 0
        if self.follows_crash:
            tether.remember("crashes", {"count": self.crashes_in_a_row, "at": time.monotonic()})
        self.hold_files()
        if order:
            self._remember()
        elif not found.memo("state").get("left_for"):  # its last changes may not have reached the disk
            self.change(self._record)
            self.change_typed_environment(self.typed_environment)

    @property
    def has_unsaved_changes(self) -> bool:
        return bool(self._disk.unfinished or self.problems.keys() & {"record", "status", "journal"})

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
        self._remember()

        def save() -> None:
            if data != self._saved_record:
                self.files.folder.replace(state.RECORD, data, sync=True)
                self._saved_record = data

        return self.attempt("record", "cannot save the record", save)

    def change_typed_environment(self, env: dict[str, str]) -> None:
        self.typed_environment = env
        self._remember()
        self.attempt("environment", "cannot save the agent's environment", self._write_typed_environment)

    def change_config(self, table: dict[str, Any]) -> None:
        """For the next keeper. This one's parts have read what they need."""
        self._config = Config(table)
        self._remember()

    def save_status(self, status: Status, *, sync: bool) -> None:
        self._status = status
        if "record" in self.problems:
            self.change(self._record)

        def save() -> None:
            is_due = sync or status is self._status  # or a slow disk would fall ever further behind
            self._passed_over = None if is_due else status
            if is_due:
                self.files.save_status(status, sync=sync)

        self.attempt("status", "cannot save the status", save)

    def event(self, event: str, reason: str, **details: object) -> None:
        line = events.line(self.files.id, event, reason, details)
        self.attempt("events", "cannot record events", lambda: events.write(self.files, line))

    def saved(self) -> Future[None]:
        """Done once every write asked for so far has been tried."""
        if self._disk.unfinished:
            return self._disk.run(self._save_passed_over)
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

    def lasting_folder(self) -> str | None:
        """A short path to the session's folder that outlasts this keeper, where the system has such a thing."""
        return self._tether.path_to("folder")

    def hold_files(self) -> None:
        self._tether.hold({"lock": self._lock, "folder": self.files.folder.fd})

    def rewrite(self) -> None:
        """On the disk's thread: put back whichever of our files have been deleted."""
        files, folder = self.files, self.files.folder
        _put_back_folder(files)
        if not folder.stat(state.LOCK):
            os.dup2(lock := files.take_keeper_lock(), self._lock, inheritable=False)
            os.close(lock)
        if not folder.stat(state.TOKEN):
            folder.replace(state.TOKEN, self.token, sync=True)
        if not folder.stat(state.ENVIRONMENT):
            files.save_environment(self.environment)
            self._write_typed_environment()
        if not folder.stat(state.STATUS):
            files.save_status(self._status)
        if not folder.stat(state.RECORD):
            files.save_record(self._record)

    def _save_passed_over(self) -> None:
        """Whoever awaits `saved` is about to tell a client that may read it. The later one will report any problem."""
        if status := self._passed_over:
            self._passed_over = None
            problem_with("cannot save the status", lambda: self.files.save_status(status))

    def _remember(self) -> None:
        charter = Charter(
            home=self.files.home,
            record=vars(self._record),
            config=self._config.table,
            environment=self.environment,
            typed_environment=self.typed_environment,
            token=os.fsdecode(self.token),
        )
        self._tether.remember("charter", vars(charter))

    def _write_typed_environment(self) -> None:
        if self.typed_environment:
            self.files.save_environment(self.typed_environment, state.TYPED_ENVIRONMENT)
        else:
            self.files.folder.remove(state.TYPED_ENVIRONMENT)


def _begin(order: Order) -> tuple[state.SessionFiles, Charter]:
    files = state.SessionFiles(order.home, order.record["id"])
    return files, Charter(
        home=order.home,
        record=order.record,
        config=order.config,
        environment=files.environment(),
        typed_environment=files.environment(state.TYPED_ENVIRONMENT),
        token=os.fsdecode(files.folder.read(state.TOKEN)),
    )


def _carry_on(found: Inheritance) -> tuple[state.SessionFiles, Charter]:
    charter = Charter(**found.memo("charter"))
    home, session_id = charter.home, charter.record["id"]
    files = state.SessionFiles(home, session_id, Folder.held(found.held["folder"], f"{home}/keepers/{session_id}"))
    if not os.fstat(files.folder.fd).st_nlink and os.path.isdir(os.path.dirname(home)):
        _put_back_folder(files)
    return files, charter


def _put_back_folder(files: state.SessionFiles) -> None:
    with state.keepers(files.home, create=True).child(files.id, create=True) as fresh:
        os.dup2(fresh.fd, files.folder.fd, inheritable=False)


def problem_with(what: str, job: Callable[[], object]) -> str | None:
    """Does the job. What to tell the user, if the disk would not have it."""
    try:
        job()
    except (OSError, StorageError) as error:
        return f"{what}: {getattr(error, 'strerror', None) or error}"
    return None
