"""The keeper's socket. Nothing is acted on before the peer's user and token are checked, and whatever
goes wrong with a connection ends that connection only."""

from __future__ import annotations

import os
from _operator import _compare_digest  # hmac's, without the 2 MB of OpenSSL that importing it maps

from dpty import limits, protocol
from dpty.errors import DptyError, InvalidInput, Unreachable
from dpty.keeper.loop import Outlet, Timer
from dpty.system import sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Callback, Loop
    from dpty.protocol import Header

    Handler = Callable[["Peer", Header, bytes], object]

_GREETING_SECONDS = 5.0
_MOST_STRANGERS = 32


class Peer:
    def __init__(self, server: Server, connection: sockets.Socket) -> None:
        self._server, self._connection, self._loop = server, connection, server.loop
        self.pid, self._uid = sockets.peer_identity(connection)
        self.outlet = Outlet(self._loop, connection.fileno(), self._on_outlet_change)
        self.decoder = protocol.Decoder(trusted=False)
        self.fd: int | None = None  # one that it sent, until a handler takes it
        self.on_close: list[Callback] = []
        self.on_flow: Callback = lambda: None
        self.closed = self.finishing = False
        self._patience = Timer(self._loop, self.close)
        self._patience.start(_GREETING_SECONDS)
        self.listen(True)

    def listen(self, wanted: bool) -> None:
        if wanted and not self.closed:
            self._loop.readers[self.outlet.fd] = self._on_readable
        elif not self.closed:
            self._loop.readers.pop(self.outlet.fd, None)

    def send(self, header: Header, body: bytes = b"") -> None:
        self.outlet.write(protocol.encode(header, body))

    def refuse(self, error: DptyError) -> None:
        self.send({"error": type(error).__name__, "message": str(error)})

    def finish(self) -> None:
        """Close once what was sent has gone."""
        self.finishing = True
        self._on_outlet_change()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._patience.cancel()
            self.outlet.close()
            self._loop.forget(self.outlet.fd)
            self._connection.close()
            self._take_fds([])
            self._server.peers.remove(self)
            for callback in self.on_close:
                callback()

    def _on_outlet_change(self) -> None:
        if self.outlet.broken or (self.finishing and not self.outlet.size):
            self.close()
        self.on_flow()

    def _take_fds(self, fds: list[int]) -> None:
        for unwanted in (self.fd, *fds[1:]):
            if unwanted is not None:
                os.close(unwanted)
        self.fd = fds[0] if fds else None

    def _on_readable(self) -> None:
        try:
            data, fds = sockets.receive(self._connection)
            if fds:
                self._take_fds(fds)
            self.decoder.feed(data)
            while not (self.closed or self.finishing) and (frame := self.decoder.next()):
                self._on_frame(*frame)
            if not data:
                self.close()
        except BlockingIOError:
            pass
        except protocol.ProtocolError as error:
            self.refuse(error)
            self.close()
        except Exception as error:
            self.refuse(DptyError(f"the keeper could not do that: {error!r}; see dpty doctor"))
            self.close()

    def _on_frame(self, header: Header, body: bytes) -> None:
        if not self.decoder.trusted:
            token = str(header.get("token")).encode(errors="replace")
            if self._uid != os.geteuid() or not _compare_digest(token, self._server.ledger.token):
                raise protocol.ProtocolError("the keeper refused this user or token; check the session's token file")
            self.decoder.trusted = True
            self._patience.cancel()
            self.send({"version": protocol.VERSION})
            return
        try:
            handler = self._server.handlers.get(header.get("op", ""))
            if handler is None:
                raise InvalidInput(f"this session's keeper is too old for {header.get('op')!r}; use dpty restart")
            handler(self, header, body)
        except DptyError as error:
            self.refuse(error)


class Server:
    def __init__(self, loop: Loop, ledger: Ledger) -> None:
        self.loop, self.ledger = loop, ledger
        self.handlers: dict[str, Handler] = {}
        self.peers: list[Peer] = []
        self._retry = Timer(loop, self._listen)
        self._listener = sockets.listen(ledger.files.folder)
        self._listen()

    def rebind(self) -> None:
        fresh = sockets.listen(self.ledger.files.folder)
        self.stop_listening()
        self._listener = fresh
        self._listen()

    def stop_listening(self) -> None:
        self._retry.cancel()
        self.loop.forget(self._listener.fileno())
        self._listener.close()

    def _listen(self) -> None:
        self.loop.readers[self._listener.fileno()] = self._accept

    def _accept(self) -> None:
        strangers = [peer for peer in self.peers if not peer.decoder.trusted]
        if len(strangers) >= _MOST_STRANGERS:
            strangers[0].close()
        try:
            peer = Peer(self, sockets.accept(self._listener))
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:  # out of descriptors; the caller waits in the queue
            self.ledger.report("accept", f"cannot accept connections: {error.strerror}")
            self.loop.forget(self._listener.fileno())
            self._retry.start(0.2)
            return
        self.ledger.report("accept", None)
        self.peers.append(peer)
        if len(self.peers) > limits.CONNECTIONS:
            peer.refuse(Unreachable(f"the session has {limits.CONNECTIONS} connections already; close some"))
            peer.close()
