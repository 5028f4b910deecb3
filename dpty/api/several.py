"""One wait on several sessions. Each is an ordinary wait in a child of its own, which can be ended at any moment."""

from __future__ import annotations

import os
import select
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from importlib import import_module
from typing import Any

from dpty import errors
from dpty.api import wait
from dpty.api.session import Session
from dpty.errors import DptyError, Ended, InvalidInput, StorageError, TimedOut
from dpty.store.state import SessionFiles
from dpty.system.child import Child, Died
from dpty.values import Value


class Held(Value):
    """A session for which a wait ended as asked."""

    session: str
    name: str
    status: int  # the program's if there was no condition, else 0
    host: str | None = None  # None for this machine


class Waiter:
    def __init__(self, home: str, session_id: str) -> None:
        self._home, self._id = home, session_id

    def wait(self, condition: dict[str, Any]) -> int | tuple[str, str]:
        """A status, or an error's class and message."""
        try:
            return wait.wait(SessionFiles(self._home, self._id), **condition)
        except (DptyError, OSError) as error:
            return type(error).__name__, str(error)


class _FarWaiter:
    """Stands in for a `Child`. It is a thread, because a host must be told when its wait is no longer wanted."""

    def __init__(self, session: Session) -> None:
        assert session.route
        self._route = session.route.twin()
        self._session, self._ends = Session(session.home, session.id, self._route), os.pipe()
        self._result: int | tuple[str, str] = ("DptyError", f"the wait on {session.host} broke off; try again")

    def begin(self, _method: str, condition: dict[str, Any]) -> None:
        import threading

        threading.Thread(target=self._wait, args=[dict(condition)], daemon=True).start()

    def _wait(self, condition: dict[str, Any]) -> None:
        try:
            self._result = self._session.wait(condition.pop("regex"), **condition)
        except (DptyError, OSError) as error:
            self._result = type(error).__name__, str(error)
        finally:
            os.close(self._ends[1])

    def fileno(self) -> int:
        return self._ends[0]

    def result(self) -> int | tuple[str, str]:
        return self._result

    def close(self) -> None:
        self._route.close()
        os.close(self._ends[0])


def as_they_hold(sessions: Sequence[Session], *, needs_all: bool, **condition: Any) -> Generator[Held, None, None]:
    """Raises as soon as the whole can no longer hold, or when the time is up."""
    names = {each: each.info().name for each in {(each.host, each.id): each for each in sessions}.values()}
    if not names:
        raise InvalidInput("there is no session to wait for; name at least one")
    condition["activity"] = wait.check(**condition)
    failures: list[DptyError] = []
    late: list[Session] = []
    with closing(_outcomes([*names], condition)) as outcomes:
        for each, outcome in outcomes:
            if isinstance(outcome, int):
                yield Held(session=each.id, name=names[each], status=outcome, host=each.host)
                if not needs_all:
                    return
            elif isinstance(outcome, TimedOut):
                late.append(each)
            elif needs_all:
                raise outcome
            else:
                failures.append(outcome)
    if late:
        waited_for = ", ".join(name for each, name in names.items() if each in late)
        raise TimedOut(f"timed out after {condition['timeout']:g} s waiting for {waited_for}")
    if failures:
        raise Ended(f"the wait can hold for none of them: {failures[0]}") if failures[1:] else failures[0]


def _outcomes(
    sessions: list[Session], condition: dict[str, Any]
) -> Generator[tuple[Session, int | DptyError], None, None]:
    poller = select.poll()
    waiting: dict[int, tuple[Session, Child | _FarWaiter]] = {}

    def ready(timeout: int | None) -> Iterator[tuple[Session, int | DptyError]]:
        for fd, _ in poller.poll(timeout):
            poller.unregister(fd)
            each, child = waiting.pop(fd)
            try:
                result = child.result()
            except Died:
                raise StorageError("a process of this wait was killed; try again") from None
            yield each, result if isinstance(result, int) else errors.by_name(result[0])(result[1])

    if condition["regex"] is not None:
        import_module("dpty.api.renderer")  # once, and not in each child
    with ExitStack() as cleanup:
        for each in sorted(sessions, key=lambda each: bool(each.host)):  # no thread may run while children are forked
            child = _FarWaiter(each) if each.host else Child(Waiter, each.home, each.id)
            cleanup.callback(child.close)
            child.begin("wait", condition)
            poller.register(child, select.POLLIN)
            waiting[child.fileno()] = each, child
            yield from ready(0)  # the first to hold may make it needless to start the rest
        while waiting:
            yield from ready(None)
