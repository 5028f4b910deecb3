"""A client's connection to a keeper."""

from __future__ import annotations

import os
import time

from dpty import errors, messages, protocol
from dpty.errors import Conflict, Unreachable
from dpty.store import config, offer, state
from dpty.system import installation, sockets
from dpty.values import Any, Frozen, TypeVar, build

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

T = TypeVar("T")
_OFFER_SECONDS = 0.3
_PROMPT_SECONDS = 0.05  # a keeper usually answers long before it is worth reading the config


class Gone(Unreachable):
    """The keeper closed the connection."""


class Connection:
    def __init__(self, peer: sockets.Socket) -> None:
        self.peer = peer
        self.features: tuple[str, ...] = ()
        self.installation: tuple[float, ...] = ()
        self._decoder = protocol.Decoder()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.peer.close()

    def send(self, message: Frozen, body: bytes = b"", fd: int | None = None) -> None:
        for feature in message.needs if isinstance(message, messages.Request) else ():
            if feature not in self.features:
                raise Conflict(f"this session's keeper is too old for {feature!r}; use dpty reload, or dpty restart")
        try:
            sockets.send(self.peer, protocol.encode(messages.header_of(message), body), fd)
        except ConnectionError:
            pass  # receiving will give the keeper's reason, or say that it has gone

    def ask(self, request: messages.Request[T], body: bytes = b"") -> T:
        self.send(request, body)
        return messages.reply_to(request, self._next_frame(None)[0])

    def receive(self, kind: type[T], timeout: float | None = None) -> tuple[T, bytes]:
        """Raises TimeoutError, Gone, or the error that the keeper sent."""
        header, body = self._next_frame(timeout)
        return build(kind, header), body

    def receive_news(self, timeout: float | None) -> tuple[messages.Output | messages.Doing | messages.Farewell, bytes]:
        header, body = self._next_frame(timeout)
        return messages.news_in(header), body

    def _next_frame(self, timeout: float | None) -> tuple[dict[str, Any], bytes]:
        while (frame := self._decoder.next()) is None:
            if timeout is None:
                sockets.await_input(self.peer)
            elif not sockets.is_readable(self.peer, timeout):
                raise TimeoutError
            data, _ = sockets.receive(self.peer)
            if not data:
                raise Gone("the session's keeper ended before it answered; see dpty ls")
            self._decoder.feed(data)
        if "error" in frame[0]:
            raise build(messages.Refusal, frame[0]).exception()
        return frame


def connect(
    files: state.SessionFiles, *, upgrade: bool = True, opening: Callable[[Connection], None] | None = None
) -> Connection | None:
    """None if the session is not running. A keeper that is alive but slow is never taken for dead.

    This wakes an idle session's keeper, and with `upgrade` replaces one that is older than this installation.
    `opening` may send a request straight behind each greeting, to save the round trip.
    """
    began = time.monotonic()
    while True:
        if peer := sockets.connect(files.folder):
            try:
                connection = _greet(Connection(peer), files, began, opening)
                if upgrade and () < connection.installation < installation.stamp():
                    upgrade = False
                    try:
                        ask_to_reload(files, connection, None)
                    except (errors.LaunchFailed, Conflict):
                        pass  # the old one will serve
                    finally:
                        began = time.monotonic()
                return connection
            except Gone:
                peer.close()
            except BaseException:
                peer.close()
                raise
        if not files.has_keeper():
            return None
        _check_patience(files, began)
        time.sleep(0.005)  # it is starting, ending, or putting back its socket


def rouse(home: str, reference: str) -> None:
    """Have a session get ready for a terminal, and do not wait for it. Whoever then connects will meet any error."""
    try:
        for files in (state.SessionFiles(home, pair[0]) for pair in state.names(home).items() if reference in pair):
            if peer := sockets.connect(files.folder):
                peer.close()
    except (OSError, errors.DptyError):
        pass


def ask_to_reload(
    files: state.SessionFiles, connection: Connection, table: dict[str, Any] | None, *, is_proven: bool = False
) -> None:
    """Always raises: Gone once the keeper has made way. With no `table` of config, the session keeps its own."""
    argv, env = installation.keeper_command(files.id, offer.TAKE_OVER, pipe=files.stored_status().pipe)
    stamp, is_proven = installation.stamp(), is_proven and "reload.is_proven" in connection.features
    connection.ask(
        messages.Reload(
            argv=argv, env=env, installation=stamp, config=table, is_automatic=table is None, is_proven=is_proven
        )
    )


def _greet(
    connection: Connection, files: state.SessionFiles, began: float, opening: Callable[[Connection], None] | None
) -> Connection:
    connection.send(messages.Hello(token=files.folder.read(state.TOKEN).decode(errors="replace")[:256]))
    if opening:
        opening(connection)
    has_offered = False
    while True:
        try:
            welcome = connection.receive(messages.Welcome, _PROMPT_SECONDS)[0]
            connection.features, connection.installation = welcome.features, welcome.installation
            return connection
        except TimeoutError:
            _check_patience(files, began)
            if not has_offered and time.monotonic() > began + _OFFER_SECONDS:
                has_offered = True
                _offer_keeper(files)
        except errors.DptyError as refusal:  # a keeper of 0.2.0 names a class of its own for a wrong token
            raise refusal if isinstance(refusal, Unreachable) else Unreachable(str(refusal)) from None


def _offer_keeper(files: state.SessionFiles) -> None:
    """The installation that the holder starts keepers from may have been removed."""
    import signal

    from dpty.system.processes import Process

    status = files.stored_status()
    if status.holder_pid and " ".join(Process(status.holder_pid).argv()).split() == ["dpty-holder", files.id]:
        try:
            offer.make(files, *installation.keeper_command(files.id, offer.TAKE_OVER, pipe=status.pipe))
            os.kill(status.holder_pid, signal.SIGUSR1)
        except (OSError, errors.StorageError):
            pass  # another client is making the same offer, or the holder has just gone


def _check_patience(files: state.SessionFiles, began: float) -> None:
    waited = time.monotonic() - began
    if waited > _PROMPT_SECONDS and waited > _patience(files):
        status = files.stored_status()
        pid = status.keeper_pid or status.holder_pid
        raise Unreachable(
            f"the keeper of {files.name()} (pid {pid}) is alive but not answering; try again, or see dpty doctor"
        )


def connect_to_running(files: state.SessionFiles) -> Connection:
    if connection := connect(files):
        return connection
    ending, name = files.status().state, files.reference()
    raise (errors.Hibernating if ending == "hibernating" else errors.Ended)(
        f"session {name} is not running ({ending}); start it again with dpty resume {name}"
    )


def _patience(files: state.SessionFiles) -> float:
    try:
        return float(config.load().get(files.record().kind, "connect_timeout_ms")) / 1000
    except errors.DptyError:
        return float(config.DEFAULTS["connect_timeout_ms"]) / 1000
