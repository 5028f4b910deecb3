"""What clients can ask of a keeper. Each handler replies, or raises a DptyError that is sent instead."""

from __future__ import annotations

from dpty import checks, limits, messages
from dpty.errors import StorageError
from dpty.keeper.life import Life
from dpty.keeper.watch.requests import ALLOW, DENY
from dpty.messages import Done
from dpty.system.processes import Process
from dpty.values import Any, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.hibernation import Hibernation
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.mode import Mode
    from dpty.keeper.server import Peer
    from dpty.keeper.succession import Succession
    from dpty.keeper.supervisor import Supervisor
    from dpty.store.record import Status


class Commands:
    def __init__(
        self,
        ledger: Ledger,
        mode: Mode,
        life: Life,
        supervisor: Supervisor,
        succession: Succession,
        hibernation: Hibernation,
        status: Callable[[], Status],
    ) -> None:
        self._ledger, self._mode, self._relay, self._life = ledger, mode, mode.relay, life
        self._supervisor, self._succession, self._hibernation, self._status = (
            supervisor,
            succession,
            hibernation,
            status,
        )

    async def handle(self, peer: Peer, request: messages.Request[Any], body: bytes) -> None:
        match request:
            case messages.Status():
                peer.send(messages.Report(status=vars(self._status())))
            case messages.Attach():
                await self._mode.attach(peer, request)
                await self._dismiss_if_ended(peer)
            case messages.Follow():
                await self._mode.follow(peer, request)
                await self._dismiss_if_ended(peer)
            case messages.Switch():
                self._mode.switch(request)
                peer.send(Done())
            case messages.Alert():
                self._mode.alert(peer, body)
            case messages.Resize():
                self._mode.fit_terminal()
            case messages.Leave():
                await self._mode.recorder.settled()
                paused = messages.Farewell(end="detached", paused=True) if request.for_now else None
                self._dismiss(peer, "its link was lost" if paused else "its client left", paused)
            case messages.Detach():
                await self._detach(peer)
            case messages.Send():
                await self._mode.send(peer, request, body)
                if not request.quiet:
                    peer.send(Done())
            case messages.Run():
                await self._mode.run(peer, body)
            case messages.Flush():
                await self._confirm(peer)
            case messages.Screen():
                await self._screen(peer, request)
            case messages.Set():
                await self._set(request)
                await self._confirm(peer)
            case messages.Tag():
                await self._tag(peer, request)
            case messages.Hook():
                await self._mode.hook(peer, request)
            case messages.Answer():
                by = await self._mode.requests.vouch_for(peer)
                await self._mode.watcher.look()
                await self._mode.requests.answer(request.id, ALLOW if request.allow else DENY, request.why, by)
                await self._confirm(peer)
            case messages.Stop():
                self._supervisor.stop(checks.check_seconds(request.timeout), peer.pid)
            case messages.Release():
                self._supervisor.release()
            case messages.Reload():
                await self._succession.reload(peer, request)
            case messages.Hibernate():
                await self._hibernation.hibernate(force=request.force)
            case _:
                raise NotImplementedError(request.op)

    async def _confirm(self, peer: Peer) -> None:
        """Not before the files say so too, since the client's next command may read them."""
        await self._ledger.saved()
        peer.send(Done())

    async def _dismiss_if_ended(self, peer: Peer) -> None:
        if self._life.verdict:
            await self._ledger.saved()
        if farewell := self._supervisor.farewell:
            self._dismiss(peer, "the session ended", farewell)

    def _dismiss(self, peer: Peer, reason: str, farewell: messages.Farewell | None) -> None:
        self._relay.remove(next((each for each in self._relay.clients if each.peer is peer), None), reason, farewell)

    async def _detach(self, peer: Peer) -> None:
        attached = self._relay.detach_all("dpty detach")
        for client in attached:
            if client.tty:
                await client.released
        await self._ledger.saved()
        peer.send(messages.Detached(was_attached=bool(attached)))

    async def _screen(self, peer: Peer, request: messages.Screen) -> None:
        text = (await self._mode.text(request)).encode()
        for start in range(0, len(text), limits.MIB):
            peer.send(messages.Text(more=True), text[start : start + limits.MIB])
        peer.send(messages.Text())

    async def _set(self, request: messages.Set) -> None:
        ledger, before = self._ledger, self._ledger.record
        if not await ledger.change(before.with_settings(request.fields)):
            problem = ledger.problems["record"]
            ledger.change(replace(ledger.record, **{name: getattr(before, name) for name in request.fields}))
            raise StorageError(f"{problem}; nothing was changed")
        if before.kind != ledger.record.kind:
            await self._mode.watcher.begin_again()
        self._mode.requests.update_clocks()

    async def _tag(self, peer: Peer, request: messages.Tag) -> None:
        await self._mode.watcher.tag(checks.check_text("an agent's id", request.id), Process(peer.pid))
        await self._ledger.saved()
        if problem := self._ledger.problems.get("record"):
            raise StorageError(f"{problem}; the id holds only until the keeper ends")
        peer.send(Done())
