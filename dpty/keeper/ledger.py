"""The keeper's files: record, status and events. A write that fails is reported, and never raises."""

from __future__ import annotations

import os
import time

from dpty import limits
from dpty.errors import StorageError
from dpty.keeper.loop import Timer
from dpty.store import events, state
from dpty.store.record import dump_status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from dpty.keeper.loop import Callback, Loop
    from dpty.store.config import Config
    from dpty.store.record import Record

_CAPTION_INTERVAL = 2.0  # a spinner in the title would otherwise rewrite the status all day


class Ledger:
    def __init__(self, loop: Loop, files: state.SessionFiles, lock: int, record: Record, config: Config) -> None:
        self.files, self.lock, self.record, self.config = files, lock, record, config
        self.environment = files.environment()
        self.typed_environment = files.environment(state.TYPED_ENVIRONMENT)
        self.token = files.folder.read(state.TOKEN)
        self.status = files.stored_status().for_next_keeper(pipe=record.pipe)
        self.status.keeper_pid = os.getpid()
        self.on_change: Callback = lambda: None
        self.problems: dict[str, str] = {}
        self._saved, self._saved_at = b"", 0.0
        self._save_timer = Timer(loop, self.save_status)
        loop.on_fault = lambda error: self.report("fault", f"internal fault: {error!r}")

    def setting(self, key: str) -> Any:
        return self.config.get(self.record.typed_kind or self.record.kind, key)

    def save_record(self) -> bool:
        return self.attempt("record", "cannot save the record", lambda: self.files.save_record(self.record))

    def save_typed_environment(self, env: dict[str, str]) -> None:
        self.typed_environment = env
        name = state.TYPED_ENVIRONMENT
        self.attempt(
            name,
            "cannot save the agent's environment",
            lambda: self.files.save_environment(env, name) if env else self.files.folder.remove(name),
        )

    def save_status(self, *, sync: bool = False) -> None:
        self._save_timer.cancel()
        if "record" in self.problems:
            self.save_record()
        now = dump_status(self.status)
        if now != self._saved:
            if self.attempt("status", "cannot save the status", lambda: self.files.save_status(self.status, sync=sync)):
                self._saved, self._saved_at = now, time.monotonic()
            self.on_change()

    def set_caption(self, title: str | None, foreground: str | None) -> None:
        status = self.status
        if (title, foreground) != (status.title, status.foreground):
            status.title, status.foreground = title, foreground
            since_saved = time.monotonic() - self._saved_at
            is_spinning = status.activity in ("working", "waiting") or since_saved < 0.25
            self._save_timer.within(_CAPTION_INTERVAL - since_saved if is_spinning else 0)

    def event(self, event: str, reason: str, **details: object) -> None:
        self.attempt("events", "cannot record events", lambda: events.append(self.files, event, reason, **details))

    def attempt(self, topic: str, what: str, action: Callable[[], object]) -> bool:
        try:
            action()
        except (OSError, StorageError) as error:
            self.report(topic, f"{what}: {getattr(error, 'strerror', None) or error}")
            return False
        self.report(topic, None)
        return True

    def report(self, topic: str, problem: str | None) -> None:
        """None means that the topic is well again."""
        if self.problems.get(topic) == problem:
            return
        if problem is None:
            del self.problems[topic]
        else:
            self.problems[topic] = problem
        self.status.problem = "; ".join(self.problems.values())[: limits.TEXT_CHARACTERS] or None
        self._save_timer.within(0)
        if problem and topic != "events":
            self.event("problem", problem)

    def rewrite(self) -> None:
        """Put back whichever of our files have been deleted."""
        files, folder = self.files, self.files.folder
        if not folder.stat(state.LOCK):
            self.lock, old = files.take_keeper_lock(), self.lock
            os.close(old)
        if not folder.stat(state.TOKEN):
            folder.replace(state.TOKEN, self.token, sync=True)
        if not folder.stat(state.ENVIRONMENT):
            files.save_environment(self.environment)
            self.save_typed_environment(self.typed_environment)
        if not folder.stat(state.STATUS):
            files.save_status(self.status)
        if not folder.stat(state.RECORD):
            files.save_record(self.record)
