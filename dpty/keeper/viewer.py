"""A terminal that a client has handed to the keeper, which reads and writes it directly."""

from __future__ import annotations

import os
import time
from collections import deque

from dpty.keeper.loop import Loop, Outlet, Timer
from dpty.keeper.relay import Client, Relay
from dpty.keeper.tasks import Future
from dpty.limits import MIB
from dpty.screen import detach_key, restore, sequences
from dpty.system import terminal
from dpty.values import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.display import Display
    from dpty.keeper.server import Peer
    from dpty.messages import Attach, Farewell
    from dpty.store.journal import Entry

_START_AFRESH = sequences.RESET_EVERYTHING + b"\r\n"
_KEYSTROKE_BYTES = 16
_TAKEN_BACK_SECONDS = 0.1  # between checks, which would otherwise slow every echo
_STALLED_BYTES = 4 * MIB  # kept for a terminal that does not hold the program; past this, it is repainted instead
_DRIVER_BYTES = 16 * 1024  # how far the attached terminal may lag before it slows the program
_ESCAPE_SECONDS, _SEQUENCE_SECONDS = 0.005, 0.25  # how long input that may become the detach key is withheld


class Viewer(Client):
    """Owns the terminal's descriptor."""

    def __init__(
        self, loop: Loop, relay: Relay, display: Display, peer: Peer, request: Attach, on_keys: Callable[[bytes], None]
    ) -> None:
        character = detach_key.parse(request.detach_key)
        self._loop, self._relay, self._display, self._on_keys = loop, relay, display, on_keys
        self.peer, self.fd, self.tty, self.read_only = peer, peer.take_fd(), request.tty, request.read_only
        self.released = Future(loop)
        self._saved = request.settings
        self._key = detach_key.DetachKey(character) if character else None
        self._key_timer = Timer(loop, self._release_key)
        self._outlet = Outlet(loop, self.fd, self._on_outlet_change)
        self._is_stale = False  # it has missed output
        self._behind: deque[list[bytes]] = deque()  # for each `insert` under way, the output that must follow it
        self._check_at = 0.0
        self._farewell: Farewell | None = None
        self._route()

    @property
    def holds_program(self) -> bool:
        return not self.read_only and self._outlet.size > _DRIVER_BYTES and not self._outlet.stalled

    @property
    def is_stalled(self) -> bool:
        return self._outlet.stalled

    def listen(self, wanted: bool) -> None:
        if wanted:
            self._loop.readers[self.fd] = self._on_input
        else:
            self._loop.readers.pop(self.fd, None)

    def offer(self, entry: Entry) -> None:
        self._leave_if_taken_back()

    def paint(self) -> None:
        self._outlet.write(sequences.PUSH_TITLE)
        self._repaint()

    def insert(self, drawn: Future[bytes]) -> None:
        """Show what the display is making at this point in the output, with later output held back until it is."""

        def write() -> None:
            later = self._behind[0]
            try:
                self._write(drawn.result())
                self._write(b"".join(later))
            finally:
                self._behind.popleft()
                self._on_outlet_change()

        self._behind.append([])
        self._route()
        drawn.then(write)

    def dismiss(self, farewell: Farewell) -> None:
        """Put the terminal back as it was found, then tell the client why."""
        self.listen(False)
        self._key_timer.cancel()
        self._farewell = farewell
        if self._display.is_faithful and not self._is_stale:
            self.insert(self._display.ask(restore.leave, _START_AFRESH))
            self._behind[-1].append(sequences.POP_TITLE)
        else:
            self._is_stale = True
            self._outlet.write(_START_AFRESH + sequences.POP_TITLE)
            self._on_outlet_change()

    def _route(self) -> None:
        self.answers_queries = not self._is_stale
        self.show = None if self._is_stale else self._behind[-1].append if self._behind else self._outlet.write

    def _write(self, data: bytes) -> None:
        if not self._is_stale:
            self._outlet.write(data)

    def _repaint(self) -> None:
        self._outlet.write(sequences.fresh_page((terminal.size(self.fd) or self._display.size)[1]))
        self.insert(self._display.paint(self._write))

    def _leave_if_taken_back(self) -> bool:
        """A client stopped by SIGSTOP cannot tell us that the user's shell has the terminal again."""
        now = time.monotonic()
        if now < self._check_at:
            return False
        self._check_at = now + _TAKEN_BACK_SECONDS
        if is_taken := not terminal.is_raw(self.fd):
            self._relay.remove(self, "its terminal was taken back")
        return is_taken

    def _on_input(self) -> None:
        if self._leave_if_taken_back():
            return
        try:
            data = os.read(self.fd, 65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._relay.remove(self, "its terminal closed")
            return
        key, detached = self._key, False
        if key:
            data, detached = key.feed(data)
        if self.read_only:
            detached = detached or (key is None and b"\3" in data)  # otherwise there would be no way out
        elif data:
            self._on_keys(data)
        if detached:
            self._relay.remove(self, "detach key")
        elif key and key.held:
            self._key_timer.start(_ESCAPE_SECONDS if len(key.held) == 1 else _SEQUENCE_SECONDS)
        elif not self.read_only and len(data) < _KEYSTROKE_BYTES:
            self._relay.await_echo()

    def _release_key(self) -> None:
        if self._key and (held := self._key.release()) and not self.read_only:
            self._on_keys(held)

    def _on_outlet_change(self) -> None:
        outlet = self._outlet
        if self._farewell:
            if not self._behind and (not outlet.size or outlet.stalled):
                self._close(self._farewell)
            return
        # A watcher never slows the program, so one that reads slowly falls behind as a stalled terminal does.
        is_left_behind = outlet.size > _STALLED_BYTES and (outlet.stalled or (self.read_only and not self._behind))
        if outlet.broken:
            self._relay.remove(self, "its terminal closed")
        elif is_left_behind and not self._is_stale:
            self._is_stale = True
            outlet.replace_backlog(_START_AFRESH)
        elif self._is_stale and not (outlet.size or self._behind):
            self._is_stale = False
            self._repaint()
        self._route()
        self._relay.update_flow()

    def _close(self, farewell: Farewell) -> None:
        if self.fd < 0:
            return
        is_clean = not (self._outlet.size or self._outlet.broken)
        self._outlet.close()
        terminal.restore(self.fd, self._saved)
        os.close(self.fd)
        self.fd = -1
        self.peer.send(replace(farewell, restored=is_clean))
        self.peer.finish()
        self.released.set(None)
