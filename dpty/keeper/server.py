"""The keeper's socket. Nothing is acted on before the peer's user and token are checked, and whatever
goes wrong with a connection ends that connection only."""

from __future__ import annotations

import os
import time
from _operator import _compare_digest  # hmac's, without the 2 MB of OpenSSL that importing it maps

from dpty import limits, messages, protocol
from dpty.errors import DptyError, Unreachable
from dpty.keeper.loop import Outlet, Timer
from dpty.keeper.tasks import Future, sleep, spawn
from dpty.system import installation, sockets
from dpty.values import Any, Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.tether import Inheritance, Tether

    Handler = Callable[["Peer", messages.Request[Any], bytes], Awaitable[None]]

_INSTALLATION = installation.stamp()  # now, since the files may be replaced under us
_GREETING_SECONDS = 5.0
_MOST_STRANGERS = 32
_WAITING_BYTES = limits.MIB  # of requests behind one that is being served; past this the sender is held


class Peer:
    """Its requests are served one at a time, in order."""

    def __init__(self, loop: Loop, connection: sockets.Socket, token: bytes, handle: Handler) -> None:
        self._loop, self._connection, self._token, self._handle = loop, connection, token, handle
        self.pid, self._uid = sockets.peer_identity(connection)
        self.outlet = Outlet(loop, connection.fileno(), self._on_outlet_change)
        self.fd: int | None = None  # one that it sent, until a handler takes it
        self.gone: Future[None] = Future(loop)
        self.finishing = self._is_serving = False
        self._is_lasting = False  # it stays connected, and will connect again if we go
        self._decoder = protocol.Decoder(trusted=False)
        self._flow_watchers: list[Callback] = []
        self._patience = Timer(loop, self.close)
        self._patience.start(_GREETING_SECONDS)
        self._listen()

    @property
    def is_trusted(self) -> bool:
        return self._decoder.trusted

    @property
    def is_mid_request(self) -> bool:
        return not self._is_lasting or self._is_serving or bool(self._decoder.buffered)

    def take_fd(self) -> int:
        fd, self.fd = self.fd, None
        assert fd is not None
        return fd

    def watch_flow(self, callback: Callback) -> None:
        self._flow_watchers.append(callback)

    def send(self, message: Frozen, body: bytes = b"") -> None:
        self.outlet.write(protocol.encode(messages.header_of(message), body))

    def refuse(self, error: DptyError) -> None:
        self.send(messages.Refusal.of(error))

    def finish(self) -> None:
        """Close once what was sent has gone."""
        self.finishing = True
        self._on_outlet_change()

    def close(self) -> None:
        if not self.gone.is_done:
            self._patience.cancel()
            self.outlet.close()
            self._loop.forget(self.outlet.fd)
            self._connection.close()
            self._keep_fd([])
            self.gone.set(None)

    def _listen(self) -> None:
        if not self.gone.is_done:
            self._loop.readers[self.outlet.fd] = self._on_readable

    def _on_outlet_change(self) -> None:
        if self.outlet.broken or (self.finishing and not self.outlet.size):
            self.close()
        for callback in self._flow_watchers:
            callback()

    def _keep_fd(self, fds: list[int]) -> None:
        for unwanted in (self.fd, *fds[1:]):
            if unwanted is not None:
                os.close(unwanted)
        self.fd = fds[0] if fds else None

    def _on_readable(self) -> None:
        try:
            data, fds = sockets.receive(self._connection)
        except BlockingIOError:
            return
        except OSError:
            data, fds = b"", []
        if fds:
            self._keep_fd(fds)
        self._decoder.feed(data)
        if not data:
            self.close()
        elif not self._is_serving:
            spawn(self._loop, self._serve())
        elif self._decoder.buffered > _WAITING_BYTES:
            del self._loop.readers[self.outlet.fd]

    async def _serve(self) -> None:
        self._is_serving = True
        try:
            while not (self.gone.is_done or self.finishing) and (frame := self._decoder.next()):
                await self._on_frame(*frame)
        except protocol.ProtocolError as error:
            self.refuse(error)
            self.close()
        except Exception as error:
            self.refuse(DptyError(f"dpty hit a bug of its own ({error!r:.200}); see dpty doctor"))
            self.close()
            raise
        finally:
            self._is_serving = False
            self._listen()

    async def _on_frame(self, header: protocol.Header, body: bytes) -> None:
        if not self.is_trusted:
            token = str(header.get("token")).encode(errors="replace")
            if self._uid != os.geteuid() or not _compare_digest(token, self._token):
                raise protocol.ProtocolError("the keeper refused this user or token; check the session's token file")
            self._decoder.trusted = True
            self._patience.cancel()
            self.send(messages.Welcome(features=messages.FEATURES, installation=_INSTALLATION))
            return
        try:
            request = messages.request_in(header)
            self._is_lasting |= isinstance(request, messages.Attach | messages.Follow | messages.Hook)
            await self._handle(self, request, body)
        except DptyError as error:
            self.refuse(error)


class Server:
    """Connections wait in the socket's queue until it is opened. One that hangs up with no greeting is a knock, by
    which `dpty attach` says that it is on its way."""

    def __init__(
        self, loop: Loop, ledger: Ledger, tether: Tether, found: Inheritance, handle: Handler, on_knock: Callback
    ) -> None:
        self._on_knock = on_knock
        self._loop, self._ledger, self._tether, self._handle = loop, ledger, tether, handle
        self.used_at = 0.0  # when the last client left
        self._peers: list[Peer] = []
        self._retry = Timer(loop, self.open)
        inherited = found.held.get("listener")
        self._listener = sockets.listen(ledger.files.folder) if inherited is None else sockets.Socket(fileno=inherited)
        tether.hold({"listener": self._listener.fileno()})

    @property
    def has_peers(self) -> bool:
        return bool(self._peers)

    def is_serving(self, *, besides: Peer) -> bool:
        """Whether any client is in the middle of something that it could not take up again with another keeper."""
        return any(peer.is_mid_request for peer in self._peers if peer is not besides)

    async def flushed(self) -> None:
        while any(not outlet.stalled for outlet in self._loop.backlogged):
            await sleep(self._loop, 0.02)

    def pause(self) -> None:
        self._retry.cancel()
        self._loop.forget(self._listener.fileno())

    def open(self) -> None:
        self._loop.readers[self._listener.fileno()] = self._accept

    def move_to(self, listener: sockets.Socket) -> None:
        self._stop_listening()
        self._listener = listener
        self._tether.hold({"listener": listener.fileno()})
        self.open()

    def close(self) -> None:
        self._stop_listening()
        folder = self._ledger.files.folder
        self._ledger.attempt("socket", "cannot remove the socket", lambda: folder.remove(sockets.NAME))

    def _stop_listening(self) -> None:
        self.pause()
        self._tether.hold({}, release=("listener",))
        self._listener.close()

    def _on_gone(self, peer: Peer) -> None:
        self._peers.remove(peer)
        self.used_at = time.monotonic()
        if not peer.is_trusted:
            self._on_knock()

    def _accept(self) -> None:
        strangers = [peer for peer in self._peers if not peer.is_trusted]
        if len(strangers) >= _MOST_STRANGERS:
            strangers[0].close()
        try:
            peer = Peer(self._loop, sockets.accept(self._listener), self._ledger.token, self._handle)
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:  # out of descriptors; the caller waits in the queue
            self._ledger.report("accept", f"cannot accept connections: {error.strerror}")
            self._loop.forget(self._listener.fileno())
            self._retry.start(0.2)
            return
        self._ledger.report("accept", None)
        self._peers.append(peer)
        peer.gone.then(lambda: self._on_gone(peer))
        if len(self._peers) > limits.CONNECTIONS:
            peer.refuse(Unreachable(f"the session has {limits.CONNECTIONS} connections already; close some"))
            peer.close()
