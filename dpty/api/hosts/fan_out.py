"""Asking several machines side by side, a thread to each, so that a slow or dead one holds up no other."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

from dpty.errors import DptyError

T = TypeVar("T")
U = TypeVar("U")
_AHEAD = 1000  # items that a machine may send before they are wanted
_LOOK_SECONDS = 0.05


class _End:
    def __init__(self, bug: BaseException | None) -> None:
        self.bug = bug


def side_by_side(
    hosts: Sequence[str | None],
    job: Callable[[str | None], Iterable[T]],
    on_failure: Callable[[str | None, Exception], object],
    *,
    in_blocks: bool = False,
    cancel: threading.Event | None = None,
) -> Generator[T, None, None]:
    """What the job yields for each host, as it comes. With `in_blocks`, one host's after another's, as they answer.

    `on_failure` is called at once, from the job's thread. A job ends at its next item after this is closed.
    """
    is_over = threading.Event()
    shared: queue.Queue[T | _End] = queue.Queue(_AHEAD)
    turns: queue.Queue[queue.Queue[T | _End]] = queue.Queue()  # one entry for each job, made when it first answers

    def put(lane: queue.Queue[T | _End], item: T | _End) -> None:
        while not is_over.is_set():
            with contextlib.suppress(queue.Full):
                lane.put(item, timeout=_LOOK_SECONDS)
                break

    def work(host: str | None) -> None:
        lane = queue.Queue(_AHEAD) if in_blocks else shared
        has_turn, bug = False, None
        try:
            try:
                for item in job(host):
                    if is_over.is_set():
                        return
                    if not has_turn:
                        has_turn = True
                        turns.put(lane)
                    put(lane, item)
            except (DptyError, OSError) as error:
                if not is_over.is_set():
                    on_failure(host, error)
        except BaseException as error:
            bug = error
        if not has_turn:
            turns.put(lane)
        put(lane, _End(bug))

    def take(source: queue.Queue[U]) -> U | _End:
        while not (cancel and cancel.is_set()):
            with contextlib.suppress(queue.Empty):
                return source.get(timeout=_LOOK_SECONDS if cancel else None)
        return _End(None)

    try:
        for host in hosts:
            threading.Thread(target=work, args=(host,), daemon=True).start()
        for _ in hosts:
            if isinstance(lane := take(turns), _End):
                return
            while not isinstance(item := take(lane), _End):
                yield item
            if item.bug:
                raise item.bug
    finally:
        is_over.set()
