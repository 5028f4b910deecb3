"""A client that is sent output as it is journaled, and each change of activity."""

from __future__ import annotations

from dpty.keeper.relay import Client, Relay
from dpty.limits import MIB
from dpty.messages import Doing, Farewell, Follow, Output
from dpty.store.journal import Entry
from dpty.values import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.recorder import Recorder
    from dpty.keeper.server import Peer

_BACKLOG_BYTES = MIB


class Follower(Client):
    """One that lags is skipped, and fills the gap from the journal; frames carry offsets for that.

    One that asks to `hold` slows the program instead, as a terminal does, until it stalls.
    """

    def __init__(self, relay: Relay, recorder: Recorder, peer: Peer, request: Follow) -> None:
        self._relay, self._recorder, self.peer, self._request = relay, recorder, peer, request
        self.released = peer.gone
        self._has_skipped = False
        self._told: list[str | None] = []  # the last activity, once there is one
        peer.watch_flow(self._on_flow)

    @property
    def holds_program(self) -> bool:
        return self._request.hold and self._is_behind() and not self.peer.outlet.stalled

    def offer(self, entry: Entry) -> None:
        if not self._request.output:
            return
        if self._is_behind() and not self.holds_program:
            self._has_skipped = True
        else:
            self.peer.send(Output(at=entry.at, size=entry.size, restart=entry.restart), entry.data)

    def tell(self, activity: str | None) -> None:
        if [activity] != self._told and not self.peer.finishing:
            self._told = [activity]
            self.peer.send(Doing(at=self._recorder.end, activity=activity))

    def dismiss(self, farewell: Farewell) -> None:
        self.peer.send(replace(farewell, at=self._recorder.end))
        self.peer.finish()

    def _is_behind(self) -> bool:
        return self.peer.outlet.size > _BACKLOG_BYTES

    def _on_flow(self) -> None:
        if self._has_skipped and not self.peer.outlet.size:
            self._has_skipped = False
            self.offer(Entry(at=self._recorder.end))
        self._relay.update_flow()
