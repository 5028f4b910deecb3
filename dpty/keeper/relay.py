"""Moving bytes between the program and whoever is attached: the path under every keystroke.

Output is relayed first and recorded after. The program is slowed, by not reading it, only while the
recorder is full or a reader that is still making progress is behind.
"""

from __future__ import annotations

import os
import time

from dpty import limits
from dpty.keeper.loop import Outlet
from dpty.screen.detach_key import DetachKey
from dpty.store.events import timestamp
from dpty.system import terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.follower import Follower
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.recorder import Recorder
    from dpty.keeper.run import Run
    from dpty.keeper.viewer import Viewer
    from dpty.protocol import Header
    from dpty.store.journal import Entry

_READ_BYTES = 64 * 1024
_FLOOD_BYTES = 1024  # a read this large is worth following with another
_RELAYED_BYTES = 7000  # larger writes fill the terminal, and the stages then take turns instead of overlapping
_ECHO_SECONDS, _AFTER_ECHO_SECONDS = 0.0002, 0.00004
_LAST_OUTPUT_BYTES = limits.MIB  # more than a pipe or terminal holds; a background job may never stop
_REPLY_BACKLOG = limits.MIB  # a program that asks and never reads gets no more answers


class Relay:
    def __init__(self, loop: Loop, ledger: Ledger, recorder: Recorder, size: terminal.Size) -> None:
        self.loop, self._ledger, self.recorder, self.size = loop, ledger, recorder, size
        self.viewers: list[Viewer] = []
        self.followers: list[Follower] = []
        self.driver: Viewer | Follower | None = None  # the one attached client
        self._driving_viewer: Viewer | None = None
        self.run: Run | None = None
        self.inlet = Outlet(loop, -1, self.update_flow)
        self.inlet.broken = True
        self.awaiting_terminal = False  # so that the program's first queries reach the real one
        self.submitted_at = 0.0  # when Enter was last pressed
        self.typed_at = float("-inf")  # on the monotonic clock
        self.on_output: Callable[[Entry], object] = lambda _entry: None
        self.on_driver_change: Callback = lambda: None
        self.on_suspend_key: Callback = lambda: None
        self._has_output = False
        recorder.on_recorded = self._on_recorded

    # The program's side

    def connect(self, run: Run) -> None:
        self.run, self._has_output, self.submitted_at = run, True, time.time()
        self.inlet = Outlet(self.loop, run.input, self.update_flow)
        self.update_flow()

    def disconnect(self) -> None:
        """Take the program's last output, and let go of it."""
        if self.run:
            for _ in range(_LAST_OUTPUT_BYTES // 4096):
                if not (self._has_output and self._on_output()):
                    break
            self.inlet.close()
            self.loop.forget(self.run.output)
            self.run = None
            self.recorder.settle()

    def type(self, data: bytes) -> None:
        self.inlet.write(data)
        self.typed_at = time.monotonic()
        if 13 in data or b"[13" in data:
            self.submitted_at = time.time()
        elif data.startswith((b"\x1a", b"\x1b[")) and DetachKey("z").feed(data)[1]:
            self.on_suspend_key()

    def await_echo(self) -> None:
        """Waking a core from sleep is most of an echo's time, so stay awake until just after it has left."""
        now = time.monotonic
        deadline = now() + _ECHO_SECONDS
        while self.run and self.run.output in self.loop.readers and now() < deadline:
            if self._on_output():
                deadline = now() + _AFTER_ECHO_SECONDS
                while now() < deadline:
                    os.sched_yield()
                return
            os.sched_yield()

    def resize(self, size: terminal.Size) -> None:
        if size != self.size:
            self.recorder.resize(size)
            self.size, self._ledger.status.size = size, size[:2]
            if self.run:
                terminal.set_size(self.run.output, size)

    def _on_output(self) -> bool:
        assert self.run
        fd, data = self.run.output, b""
        try:
            data = os.read(fd, _READ_BYTES)
            if len(data) >= _FLOOD_BYTES:
                data = _read_more(fd, data, _RELAYED_BYTES if self.viewers else _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            pass
        for viewer in self.viewers:
            viewer.show(data)
        driver = self._driving_viewer
        self.recorder.record(data, driver is None or driver.stale)
        if not data or self.recorder.is_full:
            self._has_output = bool(data)
            self.update_flow()
        return bool(data)

    def _on_recorded(self, entry: Entry, replies: bytes) -> None:
        if replies and self.inlet.size < _REPLY_BACKLOG:
            self.inlet.write(replies)
        self.on_output(entry)
        for follower in self.followers:
            follower.offer(entry)
        for viewer in self.viewers:  # last, because leaving records whatever output is still queued
            viewer.leave_if_taken_back()
        self.update_flow()

    def update_flow(self) -> None:
        if self.run:
            is_held = any(each.holds_program for each in self.viewers) or any(
                each.holds_program for each in self.followers
            )
            if is_held or self.awaiting_terminal or self.recorder.is_full or not self._has_output:
                self.loop.readers.pop(self.run.output, None)
            else:
                self.loop.readers[self.run.output] = self._on_output
        if self.driver:
            self.driver.listen(self.inlet.size < limits.INPUT_BYTES)

    # The clients' side

    def attach(self, viewer: Viewer) -> None:
        self.viewers = [*self.viewers, viewer]  # first, so that whatever fails now, its descriptor is released
        if not viewer.read_only:
            self._replace_driver()
            self.resize(terminal.size(viewer.fd) or self.size)
        viewer.paint()
        viewer.listen(True)
        if not viewer.read_only:
            self._driving_viewer = viewer
            self._set_driver(viewer, "attach", "a terminal attached")
        if self.run and not self.recorder.is_faithful:  # programs redraw only for a real change of size
            terminal.set_size(self.run.output, (self.size[0] - 1, *self.size[1:]))
            time.sleep(0.05)
            terminal.set_size(self.run.output, self.size)

    def detach(self, viewer: Viewer, reason: str, farewell: Header | None = None) -> None:
        if viewer in self.viewers:
            # A new list, because output may be on its way to each viewer in the old one.
            self.viewers = [other for other in self.viewers if other is not viewer]
            if viewer is self.driver:
                self._driving_viewer = None
                self._set_driver(None, "detach", reason)
            viewer.release(farewell or {"end": "detached"})
            self.update_flow()

    def follow(self, follower: Follower, *, drive: bool = False) -> None:
        if drive:
            self._replace_driver()
        self.followers = [*self.followers, follower]
        if drive:
            self._set_driver(follower, "attach", "a client attached")

    def unfollow(self, follower: Follower, reason: str = "its client ended") -> None:
        self.followers = [other for other in self.followers if other is not follower]
        if follower is self.driver:
            self._set_driver(None, "detach", reason)
        self.update_flow()

    def dismiss_driver(self, reason: str, end: str) -> None:
        if self._driving_viewer:
            self.detach(self._driving_viewer, reason, {"end": end})
        for follower in self.followers:
            if follower is self.driver:
                self.unfollow(follower, reason)
                follower.dismiss({"end": end})

    def dismiss_everyone(self, farewell: Header) -> None:
        for viewer in self.viewers:
            self.detach(viewer, "the session ended", farewell)
        for follower in self.followers:
            self.unfollow(follower, "the session ended")
            follower.dismiss(farewell)

    def stop_awaiting(self) -> None:
        self.awaiting_terminal = False
        self.update_flow()

    def _replace_driver(self) -> None:
        self.dismiss_driver("replaced by a new attach", "replaced")

    def _set_driver(self, driver: Viewer | Follower | None, event: str, reason: str) -> None:
        self.driver = driver
        status, viewer = self._ledger.status, self._driving_viewer
        status.attached, status.attached_tty = driver is not None, viewer.tty if viewer else None
        status.used_at = timestamp(time.time())
        self.stop_awaiting()
        self._ledger.event(event, reason)
        self.on_driver_change()
        self._ledger.save_status()


def _read_more(fd: int, first: bytes, most: int) -> bytes:
    """A terminal gives at most 4 kB a read; gathering them makes everything after cheaper."""
    pieces, size = [first], len(first)
    try:
        while size < most and (piece := os.read(fd, _READ_BYTES)):
            pieces.append(piece)
            size += len(piece)
    except OSError:
        pass
    return b"".join(pieces)
