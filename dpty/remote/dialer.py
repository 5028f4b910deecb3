"""Getting a connection to a bridge: the first, which may prompt, and those after an outage, which never do.

Each is an ssh of its own, so a dead one delays no other, and it asks for a terminal: only then does OpenSSH send each
key at once, rather than wait for the last to be acknowledged.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from dpty.errors import HostRefused, HostUnreachable
from dpty.protocol import ProtocolError
from dpty.remote import sharing, ssh, wire
from dpty.remote.pump import Line
from dpty.remote.tap import resize_pipe
from dpty.store import origin, state

_PIPE_BYTES = 512 * 1024  # so that ssh need hold nothing back in a flood
_QUICKEST_SECONDS = 0.2
_PACE = (
    (20, 0.0),
    (120, 2.0),
    (1800, 10.0),
    (float("inf"), 30.0),
)  # until an outage is this old, the time between tries
_MOST_TRIES = 5
_PATIENT_SECONDS = 15.0


class Call(ssh.Channel):
    """One run of the bridge."""

    def __init__(
        self, host: str, *, control: list[str] | None = None, on_notice: Callable[[bytes], object] | None = None
    ) -> None:
        """It may prompt if it has somewhere to show notices."""
        caller = origin.for_host(state.default_home())
        super().__init__(
            host,
            ["_bridge"],
            prompts=bool(on_notice),
            control=control or ssh.ALONE,
            has_terminal=True,
            caller=caller,
            on_notice=on_notice,
        )
        self.line = Line(self.stdout, self.stdin)
        resize_pipe(self.stdout, _PIPE_BYTES)

    def listen(self) -> None:
        """Take in what has come. Raises as `advance` does, until dpty has greeted."""
        if self.advance() and (data := self.read()) is not None:
            self.line.feed(data)

    def is_ready(self) -> bool:
        """Raises HostUnreachable or HostRefused if it never will be."""
        self.listen()
        try:
            while frame := self.line.next():
                if isinstance(frame[0], wire.Ready):
                    return True
        except ProtocolError:
            raise HostRefused(
                f"{self.host}: its dpty makes no sense to this one; see dpty -H {self.host} doctor"
            ) from None
        if self.line.is_closed:
            raise self.failure()
        return False

    def await_ready(self, seconds: float = float("inf")) -> bool:
        """If it is not, it has been closed."""
        deadline, is_ready = time.monotonic() + seconds, False
        try:
            while not (is_ready := self.is_ready()) and (left := deadline - time.monotonic()) > 0:
                ssh.readable(self.fds, min(left, 3600))
        finally:
            if not is_ready:
                self.close()
        return is_ready


def dial(home: str, host: str, on_notice: Callable[[bytes], object]) -> Call:
    """The user's own master is borrowed if there is one, since a new login might need a second factor."""
    opened: list[Call] = []

    def start(control: list[str] | None = None) -> Call:
        opened.append(Call(host, control=control))
        return opened[-1]

    chosen = None
    try:
        if control := ssh.users_master(host):
            chosen = sharing.race(sharing.Link(home, host), start(control), wire.KNOCK, start, True)
    finally:
        for call in opened:
            if call is not chosen:
                call.close()
    (call := chosen or Call(host, on_notice=on_notice)).await_ready()
    return call


def pause_after(outage_seconds: float, login_seconds: float) -> float:
    """Never so short that a slow link has many logins under way at once."""
    pause = next(pause for until, pause in _PACE if outage_seconds < until)
    return max(pause, _QUICKEST_SECONDS, min(login_seconds / 2, 2.0))


class Redialer:
    """Tries overlap, because one that was made while the link was down may hang long after it is back."""

    def __init__(self, host: str, login_seconds: float) -> None:
        self._host, self._login_seconds = host, login_seconds
        self._calls: list[Call] = []
        self._hurried_at = self._tried_at = float("-inf")

    @property
    def fds(self) -> list[int]:
        return [fd for call in self._calls for fd in call.fds]

    @property
    def next_at(self) -> float:
        return self._tried_at + pause_after(time.monotonic() - self._hurried_at, self._login_seconds)

    def hurry(self) -> None:
        """An outage has begun, or its user is waiting."""
        self._hurried_at = time.monotonic()

    def advance(self) -> Call | None:
        """The first that is ready. Raises HostRefused."""
        for call in [*self._calls]:
            try:
                if call.is_ready():
                    self._calls.remove(call)
                    return call
            except HostUnreachable:
                self._drop(call)
        if (now := time.monotonic()) >= self.next_at:
            if len(self._calls) >= _MOST_TRIES:  # the oldest is given time, in case the link is only slow
                self._drop(self._calls[now < self._calls[0].began + _PATIENT_SECONDS])
            self._calls.append(Call(self._host))
            self._tried_at = now
        return None

    def stop(self) -> None:
        for call in [*self._calls]:
            self._drop(call)

    def _drop(self, call: Call) -> None:
        self._calls.remove(call)
        call.close()
