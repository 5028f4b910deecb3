"""A terminal that a client has handed to the keeper, which reads and writes it directly."""

from __future__ import annotations

import os
import time

from dpty.keeper.loop import Outlet, Timer
from dpty.limits import MIB
from dpty.screen import detach_key, restore, sequences
from dpty.system import terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.loop import Callback
    from dpty.keeper.relay import Relay
    from dpty.keeper.server import Peer
    from dpty.protocol import Header

_START_AFRESH = sequences.RESET_EVERYTHING + b"\r\n"
_KEYSTROKE_BYTES = 16
_TAKEN_BACK_SECONDS = 0.1  # between checks, which would otherwise slow every echo
_STALLED_BYTES = 4 * MIB  # kept for a stalled terminal; past this, it is repainted instead
_DRIVER_BYTES, _WATCHER_BYTES = 16 * 1024, MIB  # how far a terminal may lag before it slows the program
_ESCAPE_SECONDS, _SEQUENCE_SECONDS = 0.005, 0.25  # how long input that may become the detach key is withheld


class Viewer:
    """Owns the terminal's descriptor."""

    def __init__(self, relay: Relay, peer: Peer, fd: int, request: Header) -> None:
        self._relay, self.peer, self.fd = relay, peer, fd
        self.read_only = bool(request.get("read_only"))
        self.tty: str | None = request.get("tty")
        self._saved = request["settings"]
        character = detach_key.parse(request["detach_key"])
        self._key = detach_key.DetachKey(character) if character else None
        self._key_timer = Timer(relay.loop, self._release_key)
        self._outlet = Outlet(relay.loop, fd, self._on_outlet_change)
        self.show: Callable[[bytes], None] = self._outlet.write
        self.stale = False  # it has missed output
        self._check_at = 0.0
        self._farewell: Header | None = None
        self.on_released: list[Callback] = []
        peer.on_close.append(lambda: relay.detach(self, "its client ended"))

    @property
    def holds_program(self) -> bool:
        return self._outlet.size > (_WATCHER_BYTES if self.read_only else _DRIVER_BYTES) and not self._outlet.stalled

    def listen(self, wanted: bool) -> None:
        if wanted:
            self._relay.loop.readers[self.fd] = self._on_input
        else:
            self._relay.loop.readers.pop(self.fd, None)

    def paint(self) -> None:
        self._outlet.write(sequences.PUSH_TITLE)
        self._repaint()

    def leave_if_taken_back(self) -> bool:
        """A client stopped by SIGSTOP cannot tell us that the user's shell has the terminal again."""
        now = time.monotonic()
        if now < self._check_at:
            return False
        self._check_at = now + _TAKEN_BACK_SECONDS
        if is_taken := not terminal.is_raw(self.fd):
            self._relay.detach(self, "its terminal was taken back")
        return is_taken

    def release(self, farewell: Header) -> None:
        """Put the terminal back as it was found, then tell the client why."""
        self.listen(False)
        self._key_timer.cancel()
        undo = _START_AFRESH
        if self._relay.recorder.is_faithful and not self.stale:
            undo = self._relay.recorder.ask(restore.leave, undo)
        self._outlet.write(undo + sequences.POP_TITLE)
        self._farewell = farewell
        self._on_outlet_change()

    def _repaint(self) -> None:
        self._outlet.write(sequences.fresh_page((terminal.size(self.fd) or self._relay.size)[1]))
        for piece in self._relay.recorder.paint():
            self._outlet.write(piece)

    def _on_input(self) -> None:
        if self.leave_if_taken_back():
            return
        try:
            data = os.read(self.fd, 65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._relay.detach(self, "its terminal closed")
            return
        key, detached = self._key, False
        if key:
            data, detached = key.feed(data)
        if not self.read_only:
            self._relay.type(data)
        elif key is None and b"\3" in data:  # otherwise there would be no way out
            detached = True
        if detached:
            self._relay.detach(self, "detach key")
        elif key and key.held:
            self._key_timer.start(_ESCAPE_SECONDS if len(key.held) == 1 else _SEQUENCE_SECONDS)
        elif not self.read_only and len(data) < _KEYSTROKE_BYTES:
            self._relay.await_echo()

    def _release_key(self) -> None:
        if self._key and (held := self._key.release()) and not self.read_only:
            self._relay.type(held)

    def _on_outlet_change(self) -> None:
        outlet = self._outlet
        if self._farewell is not None:
            if not outlet.size or outlet.stalled:
                self._close(self._farewell)
            return
        if outlet.broken:
            self._relay.detach(self, "its terminal closed")
        elif outlet.stalled and outlet.size > _STALLED_BYTES and not self.stale:
            self.stale, self.show = True, lambda _data: None
            outlet.replace_backlog(_START_AFRESH)
        elif self.stale and not outlet.size:
            self.stale, self.show = False, outlet.write
            self._repaint()
        self._relay.update_flow()

    def _close(self, farewell: Header) -> None:
        if self.fd < 0:
            return
        is_clean = not (self._outlet.size or self._outlet.broken)
        self._outlet.close()
        terminal.restore(self.fd, self._saved)
        os.close(self.fd)
        self.fd = -1
        self.peer.send(farewell | {"restored": is_clean})
        self.peer.finish()
        for callback in self.on_released:
            callback()
