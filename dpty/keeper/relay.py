"""Moving bytes between the program and its clients: the path under every keystroke.

Output is relayed first and recorded after. The program is slowed, by not reading it, only while the
recorder is full or a client that is still making progress is behind.
"""

from __future__ import annotations

import os
import re
import time

from dpty import limits
from dpty.keeper.loop import Loop, Outlet
from dpty.keeper.vigil import Vigil
from dpty.messages import Farewell
from dpty.screen import queries
from dpty.timestamps import timestamp
from dpty.values import Any, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Callback
    from dpty.keeper.recorder import Recorder
    from dpty.keeper.run import Run
    from dpty.keeper.server import Peer
    from dpty.keeper.tasks import Future
    from dpty.store.journal import Entry

_READ_BYTES = 64 * 1024
_FLOOD_BYTES = 1024  # a read this large is worth following with another
_RELAYED_BYTES = (
    7000  # a terminal holds little more, so with larger pieces the stages take turns instead of overlapping
)
_LAST_OUTPUT_BYTES = limits.MIB  # more than a pipe or terminal holds; a background job may never stop
_REPLY_BACKLOG = limits.MIB  # a program that asks and never reads gets no more answers
_KITTY_ENTER = re.compile(rb"\x1b\[13[;:\d]*u")


class Client:
    """A terminal or a follower, as the relay sees it."""

    peer: Peer
    released: Future[None]  # done once it has had its farewell
    show: Callable[[bytes], object] | None = None  # takes output the moment that it is read
    tty: str | None = None
    answers_queries = False
    is_gathering = False  # `show` only collects output just now, so it may as well come in large pieces

    @property
    def holds_program(self) -> bool:
        raise NotImplementedError

    @property
    def is_stalled(self) -> bool:
        """It has stopped taking output, as the far end of a dead link does."""
        return self.peer.outlet.stalled

    def offer(self, entry: Entry) -> None:
        """Output that has just been journaled."""

    def listen(self, wanted: bool) -> None:
        """Whether the program has room for its input."""

    def dismiss(self, farewell: Farewell) -> None:
        raise NotImplementedError


class Relay:
    """Owns the list of clients, and which of them are attached."""

    def __init__(self, loop: Loop, ledger: Ledger, recorder: Recorder, on_attachment: Callback) -> None:
        self._loop, self._ledger, self._recorder, self._on_attachment = loop, ledger, recorder, on_attachment
        self.clients: list[Client] = []  # replaced rather than changed, since output may be on its way to each
        self.attached: list[Client] = []  # those that may type, the latest to do so first
        self.driver: Client | None = None  # the one of those that answers queries and sets the size
        self.used_at = ledger.found_status.used_at
        self.was_left_by_key = False  # so the last detach was by someone who had been looking
        self.run: Run | None = None
        self.inlet = Outlet(loop, -1, self.update_flow)
        self.inlet.broken = True
        self.typed_at = float("-inf")  # on the monotonic clock
        self.entered_at = float("-inf")  # the same for the last key that was Enter
        self.submitted_at = 0.0  # when Enter was last pressed, on the wall clock that agents' files use
        self.input_at = recorder.head  # the offset at the last `send` or Enter, or else at the program's start
        self.has_had_input = False
        self.is_awaiting_terminal = self._has_output = self._is_paused = False
        self._on_output, self._vigil = self._relay, Vigil(loop.has_input)

    @property
    def has_room(self) -> bool:
        """For more input."""
        return self.inlet.size < limits.INPUT_BYTES and not self._is_paused

    def memo(self, *, with_keys: bool) -> dict[str, Any]:
        """The time of the last key is left out unless it matters, or typing would keep waking the holder."""
        memo = {name: getattr(self, name) for name in ("used_at", "submitted_at", "input_at", "has_had_input")}
        memo |= {"typed_at": self.typed_at, "entered_at": self.entered_at} if with_keys else {}
        return memo | ({"unread": self.inlet.backlog.hex()} if self._is_paused else {})

    def recall(self, memo: dict[str, Any]) -> None:
        unread = bytes.fromhex(memo.get("unread", ""))
        vars(self).update((name, value) for name, value in memo.items() if name != "unread")
        self.inlet.write(unread)

    # The program's side

    def connect(self, run: Run) -> None:
        self.run, self._has_output = run, True
        self._on_output = self._relay if run.ends.tty else self._draw
        self.submitted_at, self.input_at = time.time(), self._recorder.head
        self.inlet = Outlet(self._loop, run.ends.input, self.update_flow)
        self.update_flow()

    def disconnect(self) -> None:
        """Take the program's last output, and let go of it."""
        if self.run:
            self._drain()
            self.inlet.close()
            self._loop.forget(self.run.ends.output)
            self.run = None

    def mute(self) -> None:
        """Take what the program has printed so far, and discard all that it prints from now on."""
        if self.run:
            self._drain()
            self._on_output = self._discard
            self.update_flow()

    def pause(self) -> None:
        """Read nothing more from anyone. It waits in the kernel for the next keeper."""
        self._is_paused = True
        if self.run:
            self._loop.writers.pop(self.run.ends.input, None)
        for client in self.clients:
            client.listen(False)
        self.update_flow()

    def _drain(self) -> None:
        most = self._recorder.head + _LAST_OUTPUT_BYTES
        while self._has_output and self._recorder.head < most and self._on_output():
            pass

    def type(self, data: bytes) -> bool:
        """Returns whether Enter was among the keys."""
        self.inlet.write(data)
        if 0x1B in data and not queries.has_key(data):
            return False
        self.typed_at = time.monotonic()
        if is_submitted := 13 in data or (0x1B in data and bool(_KITTY_ENTER.search(data))):
            self.submitted_at, self.entered_at = time.time(), self.typed_at
        return is_submitted

    def note_input(self) -> None:
        """What the program prints from here on is its answer."""
        self.input_at, self.has_had_input = self._recorder.head, True

    def await_echo(self) -> None:
        self._vigil.keep(self._read_echo)
        self._recorder.flush_early()

    def _read_echo(self) -> bool:
        return bool(self.run and self.run.ends.output in self._loop.readers and self._on_output())

    def _relay(self) -> bool:
        assert self.run
        fd, data = self.run.ends.output, b""
        try:
            data = os.read(fd, _READ_BYTES)
            if len(data) >= _FLOOD_BYTES:
                # Without newlines for the kernel to translate, output comes faster than we take it in small pieces.
                is_gathered = self.driver.is_gathering if self.driver else not (self.clients or 10 in data)
                data = _read_more(fd, data, _READ_BYTES if is_gathered else _RELAYED_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            pass
        for client in self.clients:
            if client.show:
                client.show(data)
        driver = self.driver
        self._recorder.record(data, not (driver and driver.answers_queries))
        if not data or self._recorder.is_full:
            self._has_output = bool(data)
            self.update_flow()
        return bool(data)

    def _draw(self) -> bool:
        """From a pipe, whose readers all follow the journal."""
        assert self.run
        try:
            self._has_output = bool(self._recorder.draw(self.run.ends.output, _READ_BYTES))
        except BlockingIOError:
            return False
        if not self._has_output or self._recorder.is_full:
            self.update_flow()
        return self._has_output

    def _discard(self) -> bool:
        assert self.run
        try:
            self._has_output = bool(os.read(self.run.ends.output, _READ_BYTES))
        except OSError as error:
            self._has_output = isinstance(error, BlockingIOError)
        self.update_flow()
        return False

    def on_recorded(self, entry: Entry, replies: bytes) -> None:
        self.reply(replies)
        for client in self.clients:
            client.offer(entry)
        self.update_flow()

    def reply(self, data: bytes) -> None:
        """Say to the program what a terminal would."""
        if data and self.inlet.size < _REPLY_BACKLOG:
            self.inlet.write(data)

    def update_flow(self) -> None:
        if self.run:
            is_held = self.is_awaiting_terminal or any(client.holds_program for client in self.clients)
            if is_held or self._is_paused or self._recorder.is_full or not self._has_output:
                self._loop.readers.pop(self.run.ends.output, None)
            else:
                self._loop.readers[self.run.ends.output] = self._on_output
        for client in self.attached:
            client.listen(self.has_room)

    def await_terminal(self) -> None:
        """Leave the program's first output unread, so that its queries reach the terminal that is on its way."""
        self.is_awaiting_terminal = True

    def stop_awaiting(self) -> None:
        self.is_awaiting_terminal = False
        self.update_flow()

    # The clients' side

    def add(self, client: Client) -> None:
        self.clients = [*self.clients, client]
        client.peer.gone.then(lambda: self.remove(client, "its client ended"))

    def attach(self, client: Client, reason: str | None, *, leads: bool = True) -> None:
        """It must have been added. With no reason, it already was attached under the last keeper."""
        if client in self.clients:
            self.attached = [*self.attached, client]
            self._note("attach", reason)
            if leads:
                self.lead(client)
            else:
                self._on_attachment()

    def lead(self, client: Client) -> None:
        """Make it the driver, and the first to be sent output."""
        if client in self.attached:
            self.attached = [client, *(other for other in self.attached if other is not client)]
            self.clients = [client, *(other for other in self.clients if other is not client)]
            self.driver = client
            self.stop_awaiting()
            self._on_attachment()

    def remove(self, client: Client | None, reason: str, farewell: Farewell | None = None) -> None:
        self._remove([client] if client in self.clients else [], reason, farewell)

    def detach_all(self, reason: str, farewell: Farewell | None = None) -> list[Client]:
        """Returns those that were attached."""
        self._remove(attached := self.attached, reason, farewell)
        return attached

    def replace_driver(self, by: str | None = None) -> None:
        self.detach_all("replaced by a new attach", Farewell(end="replaced", by=by))

    def dismiss_everyone(self, farewell: Farewell) -> None:
        self._remove(self.clients, "the session ended", farewell)

    def _remove(self, leaving: list[Client], reason: str, farewell: Farewell | None) -> None:
        """They are dismissed before the next driver resizes the screen that they show."""
        were_attached = [client for client in self.attached if client in leaving]
        farewell = farewell or Farewell(end="detached")
        farewell = replace(farewell, shared=len(self.attached) > 1 and farewell.end != "replaced")
        self.clients = [client for client in self.clients if client not in leaving]
        self.attached = [client for client in self.attached if client not in leaving]
        if self.driver in leaving:
            self.driver = None
        for _ in were_attached:
            self._note("detach", reason)
        if were_attached and not self.attached:
            self._on_attachment()
        for client in leaving:
            client.dismiss(farewell)
        if were_attached and self.attached:
            self.lead(self.driver or self.attached[0])
        self.update_flow()

    def _note(self, event: str, reason: str | None) -> None:
        if reason:
            self.used_at, self.was_left_by_key = timestamp(time.time()), reason.endswith((" key", "switched"))
            self._ledger.event(event, reason)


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
