"""Keeping the picker's list and preview current. Threads do it, so that no slow keeper or host freezes the keys."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable

from dpty.api.results import SessionInfo
from dpty.checks import visible
from dpty.console.output import wants_colour
from dpty.console.picker import order
from dpty.console.picker.machines import Machines
from dpty.errors import DptyError

_RETRY_SECONDS, _FRAME_SECONDS = 1.0, 0.1
_MOST_CHARACTERS = 200_000  # a host may call anything a screen, and send it any number of times


class Watch:
    """For one showing of the picker. It wakes no keeper, and asks none about a screen that has not changed."""

    def __init__(
        self, machines: Machines, on_list: Callable[[], object], on_screen: Callable[[str, str], object]
    ) -> None:
        self._machines, self._on_list, self._on_screen = machines, on_list, on_screen
        self._chosen: SessionInfo | None = None
        self._turns: defaultdict[str | None, threading.Lock] = defaultdict(threading.Lock)

    def start(self) -> None:
        self._machines.follow(self._on_list)

    def show(self, chosen: SessionInfo | None) -> None:
        if (chosen and order.key(chosen)) != (self._chosen and order.key(self._chosen)):
            self._chosen = chosen
            if chosen:
                threading.Thread(target=self._follow, args=(chosen, self._turns[chosen.host]), daemon=True).start()

    def stop(self) -> None:
        """The threads end when they next look, so that they take no time from the attach that follows."""
        self._chosen = None
        self._machines.leave()

    def _follow(self, info: SessionInfo, turn: threading.Lock) -> None:
        def tell(screen: str | None) -> None:
            if screen is not None and self._chosen is info:
                self._on_screen(order.key(info), screen[-_MOST_CHARACTERS:])

        while self._chosen is info:
            try:
                with contextlib.closing(self._machines.session(info).preview(ansi=wants_colour())) as screens:
                    with turn:  # so that a machine is not asked about each row that a held key runs past
                        if self._chosen is info:
                            tell(next(screens, None))
                    while self._chosen is info:
                        tell(next(screens))
                        time.sleep(_FRAME_SECONDS)
            except (DptyError, OSError, StopIteration) as error:
                tell(visible(str(error)))
                time.sleep(_RETRY_SECONDS)
