"""A client's connection to a keeper."""

from __future__ import annotations

import time

from dpty import errors, protocol
from dpty.errors import Unreachable
from dpty.store import state
from dpty.system import sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.protocol import Header

_PROMPT_SECONDS = 0.05  # a keeper usually answers long before it is worth reading the config


class Gone(Unreachable):
    """The keeper closed the connection."""


class Connection:
    def __init__(self, peer: sockets.Socket) -> None:
        self.peer = peer
        self._decoder = protocol.Decoder()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.peer.close()

    def send(self, header: Header, body: bytes = b"", fd: int | None = None) -> None:
        try:
            sockets.send(self.peer, protocol.encode(header, body), fd)
        except ConnectionError:
            pass  # `receive` will give the keeper's reason, or say that it has gone

    def receive(self, timeout: float | None = None) -> tuple[Header, bytes]:
        """Raises TimeoutError, Gone, or the error that the keeper sent."""
        while (frame := self._decoder.next()) is None:
            if timeout is not None and not sockets.is_readable(self.peer, timeout):
                raise TimeoutError
            data, _ = sockets.receive(self.peer)
            if not data:
                raise Gone("the session's keeper ended before it answered; see dpty ls")
            self._decoder.feed(data)
        if "error" in frame[0]:
            raise errors.by_name(frame[0]["error"])(frame[0].get("message"))
        return frame

    def ask(self, op: str, body: bytes = b"", **fields: object) -> Header:
        self.send({"op": op, **fields}, body)
        return self.receive()[0]


def connect(files: state.SessionFiles) -> Connection | None:
    """None if the session has no keeper. One that is alive but slow is never taken for dead."""
    began = time.monotonic()
    patience = None
    connection = None
    while True:
        if connection is None and (peer := sockets.connect(files.folder)):
            connection = Connection(peer)
            token = files.folder.read(state.TOKEN).decode(errors="replace")[:256]
            connection.send({"version": protocol.VERSION, "token": token})
        if connection:
            try:
                connection.receive(_PROMPT_SECONDS)
                return connection
            except TimeoutError:
                pass
            except Gone:
                connection.peer.close()
                connection = None
        if not connection:
            if not files.has_keeper():
                return None
            time.sleep(0.005)  # it is starting, ending, or putting back its socket
        waited = time.monotonic() - began
        if waited > _PROMPT_SECONDS and waited > (patience := patience or _patience(files)):
            if connection:
                connection.peer.close()
            pid = files.stored_status().keeper_pid
            raise Unreachable(
                f"the keeper of {files.name()} (pid {pid}) is alive but not answering; try again, or see dpty doctor"
            )


def connect_to_running(files: state.SessionFiles) -> Connection:
    if connection := connect(files):
        return connection
    ending, name = files.status().state, files.reference()
    raise errors.Ended(f"session {name} is not running ({ending}); start it again with dpty resume {name}")


def _patience(files: state.SessionFiles) -> float:
    from dpty.store import config

    try:
        return float(config.load().get(files.record().kind, "connect_timeout_ms")) / 1000
    except errors.DptyError:
        return float(config.DEFAULTS["connect_timeout_ms"]) / 1000
