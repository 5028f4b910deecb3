"""Whose turn it is to type, among terminals that share a session. One that is pasting keeps the turn."""

from __future__ import annotations

from dpty import limits
from dpty.keeper.loop import Loop, Timer
from dpty.screen import queries
from dpty.screen.sequences import PASTE_END, PASTE_START

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.relay import Client, Relay

_BURST_BYTES = 32  # no one types this much at once, so it is a paste without brackets
_BURST_SECONDS, _PASTE_SECONDS = 0.1, 3.0  # the silence that ends each


class Floor:
    """`on_turn` is told of a terminal other than the driver, just before its keys go to `on_keys`."""

    def __init__(
        self, loop: Loop, relay: Relay, on_keys: Callable[[bytes], None], on_turn: Callable[[Client], None]
    ) -> None:
        self._relay, self.on_keys, self._on_turn = relay, on_keys, on_turn
        self.is_contested = False  # otherwise keys may go straight to `on_keys`
        self._paster: Client | None = None
        self._is_bracketed, self._tail = False, b""
        self._waiting: list[tuple[Client, bytes]] = []
        self._waiting_bytes = 0
        self._silence = Timer(loop, self._on_silence)

    def review(self) -> None:
        """After a terminal has come or gone."""
        attached = self._relay.attached
        if self._paster and (self._paster not in attached or len(attached) < 2):
            self._open()
        self.is_contested = attached not in ([], [self._relay.driver])

    def offer(self, client: Client, data: bytes) -> None:
        if self._paster and self._paster is not client:
            self._waiting.append((client, data))
            self._waiting_bytes += len(data)
            if self._waiting_bytes > limits.INPUT_BYTES:
                self._open()
            return
        if client is not self._relay.driver:
            data = queries.without_reports(data)
            if queries.has_key(data):
                self._on_turn(client)
        if data:
            self.on_keys(data)
        if self._paster or 0x1B in data or len(data) >= _BURST_BYTES:
            self._follow_paste(client, data)

    def _follow_paste(self, client: Client, data: bytes) -> None:
        text = self._tail + data
        start, end = text.rfind(PASTE_START), text.rfind(PASTE_END)
        self._is_bracketed = self._is_bracketed if start == end else start > end
        if self._is_bracketed or (len(data) >= _BURST_BYTES and end < 0):
            self._paster, self._tail = client, text[1 - len(PASTE_END) :]
            self._silence.start(_PASTE_SECONDS if self._is_bracketed else _BURST_SECONDS)
        elif end >= 0:
            self._open()

    def _on_silence(self) -> None:
        if self._relay.has_room:
            self._open()
        else:  # it is we who are not reading
            self._silence.start(_PASTE_SECONDS)

    def _open(self) -> None:
        self._silence.cancel()
        self._paster, self._is_bracketed, self._tail = None, False, b""
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        for client, data in waiting:
            self.offer(client, data)
