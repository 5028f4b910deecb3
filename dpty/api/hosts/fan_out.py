"""Asking several machines side by side, a thread to each, so that a slow or dead one holds up no other."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

from dpty.api.hosts import bounds
from dpty.errors import DptyError
from dpty.limits import MIB

T = TypeVar("T")
U = TypeVar("U")
_AHEAD, _AHEAD_BYTES = 1000, 8 * MIB  # what a machine may send before it is wanted
_TURN_SECONDS = 3.0  # of waiting for one machine while another has something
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
    """What the job yields for each host, as it comes. With `in_blocks`, one host's after another's, as they answer,
    except that one that keeps the others waiting goes to the back.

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
        has_turn, bug, ahead = False, None, 0
        try:
            try:
                for item in job(host):
                    if is_over.is_set():
                        return
                    if not has_turn:
                        has_turn = True
                        turns.put(lane)
                    ahead = 0 if lane.empty() or not host else ahead + bounds.weight(item)
                    while ahead > _AHEAD_BYTES and not (lane.empty() or is_over.wait(_LOOK_SECONDS)):
                        pass
                    put(lane, item)
            except (DptyError, OSError) as error:
                if not is_over.is_set():
                    on_failure(host, error)
        except BaseException as error:
            bug = error
        if not has_turn:
            turns.put(lane)
        put(lane, _End(bug))

    def take(source: queue.Queue[U]) -> U | _End | None:
        """None if nothing has come for a moment."""
        with contextlib.suppress(queue.Empty):
            return _End(None) if cancel and cancel.is_set() else source.get(timeout=patience)
        return None

    patience, running = _LOOK_SECONDS if cancel or in_blocks else None, len(hosts)
    try:
        for host in hosts:
            threading.Thread(target=work, args=(host,), daemon=True).start()
        while running and not isinstance(lane := take(turns), _End):
            waited = 0.0
            while lane:
                began = time.monotonic()
                item = take(lane)
                waited += 0 if turns.empty() else time.monotonic() - began
                if isinstance(item, _End):
                    if item.bug:
                        raise item.bug
                    running -= 1
                    break
                if item is not None:
                    yield item
                if in_blocks and waited > _TURN_SECONDS:
                    turns.put(lane)
                    break
    finally:
        is_over.set()
