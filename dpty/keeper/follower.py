"""A client that is sent output as it is journaled, and each change of state."""

from __future__ import annotations

from dpty.limits import MIB
from dpty.store.journal import Entry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.relay import Relay
    from dpty.keeper.server import Peer
    from dpty.protocol import Header

_BACKLOG_BYTES = MIB


class Follower:
    """One that lags is skipped, and fills the gap from the journal; frames carry offsets for that.

    One that asks to `hold` slows the program instead, as a terminal does, until it stalls.
    """

    def __init__(self, relay: Relay, peer: Peer, request: Header) -> None:
        self._relay, self.peer = relay, peer
        self._wants_output, self._may_hold = bool(request.get("output")), bool(request.get("hold"))
        self._has_skipped = False
        self._told: Header = {}
        peer.on_flow = self._on_flow
        peer.on_close.append(lambda: relay.unfollow(self))

    @property
    def holds_program(self) -> bool:
        return self._may_hold and self._is_behind() and not self.peer.outlet.stalled

    def offer(self, entry: Entry) -> None:
        if not self._wants_output:
            return
        if self._is_behind() and not self.holds_program:
            self._has_skipped = True
        else:
            self.peer.send({"at": entry.at, "size": entry.size, "restart": entry.restart}, entry.data)

    def tell(self, news: Header) -> None:
        if news != self._told:
            self._told = news
            self.peer.send(news | {"at": self._relay.recorder.end})

    def listen(self, wanted: bool) -> None:
        self.peer.listen(wanted)

    def dismiss(self, farewell: Header) -> None:
        self.tell(farewell)
        self.peer.finish()

    def _is_behind(self) -> bool:
        return self.peer.outlet.size > _BACKLOG_BYTES

    def _on_flow(self) -> None:
        if self._has_skipped and not self.peer.outlet.size:
            self._has_skipped = False
            self.offer(Entry(at=self._relay.recorder.end))
        self._relay.update_flow()
