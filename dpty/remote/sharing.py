"""The one connection that commands to a host share, and getting past it when it has died unnoticed.

A live connection shows that in one round trip. When it is late by what it usually takes, a new one is made beside it,
and whichever is first has the command. After this machine has slept, the new one is made at once.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence

from dpty.errors import HostRefused, HostUnreachable, StorageError
from dpty.remote import sockets, ssh
from dpty.remote.address import check_host
from dpty.remote.ssh import Channel
from dpty.system.folder import Folder
from dpty.system.sockets import Socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    C = TypeVar("C", bound=Channel)

REQUEST_BYTES = 512  # what every system writes to a pipe in one piece
_SHARED = ("-oControlMaster=yes", "-oControlPersist=600", "-oServerAliveInterval=15", "-oServerAliveCountMax=3")
_DEAD_SECONDS = 3.0  # before a silent connection is given up for one that has to prompt
_USUAL_ROUND_TRIP, _LONGEST_ROUND_TRIP, _JITTER_SECONDS = 0.1, 1.0, 0.015
_ROUND_TRIPS_IN_A_LOGIN = 8  # at the least
_SLEEP_SECONDS = 10
_MOST_INCLUDES = 3  # deep
_LOOK_SECONDS, _RACE_SECONDS = 0.05, 0.004

Control = Sequence[str] | Socket


class Link:
    """What is known here of the way to a host."""

    def __init__(self, home: str, host: str) -> None:
        self.host, self.folder, self.name = check_host(host), sockets.folder(home), _name(host)
        try:
            self._round_trip, epoch = map(float, self.folder.read(f"{self.name}.pace").split() if self.folder else ())
        except (ValueError, OSError, StorageError):
            self._round_trip, epoch = _USUAL_ROUND_TRIP, _epoch()
        self._has_slept = abs(_epoch() - epoch) > _SLEEP_SECONDS

    @property
    def doubt_seconds(self) -> float:
        return 0 if self._has_slept else 1.25 * self._round_trip + _JITTER_SECONDS

    def note(self, round_trip: float) -> None:
        """It is believed at once if it is longer, since a login that was not needed costs both machines."""
        usual = min(max(round_trip, (self._round_trip + round_trip) / 2), _LONGEST_ROUND_TRIP)
        if self.folder and (self._has_slept or abs(usual - self._round_trip) > _RACE_SECONDS):
            try:
                self.folder.write(f"{self.name}.pace", b"%.4f %d" % (usual, _epoch()))
            except (OSError, StorageError):
                pass

    def existing(self) -> Control | None:
        """Our own master, or else options that borrow the user's, which we never start or end."""
        return (self.folder and sockets.connect(self.folder, self.name)) or ssh.users_master(self.host)


def connect(
    home: str,
    host: str,
    words: Sequence[str],
    request: bytes = b"\n",
    *,
    prompts: bool,
    timeout: float | None = None,
    caller: str | None = None,
    on_notice: Callable[[bytes], object] | None = None,
    parting: bytes = b"",
    reuse: bool = True,
    check: Callable[[], object] = bool,
) -> Channel:
    """A channel on which dpty has greeted, and has been sent `request`, of at most `REQUEST_BYTES`.

    The request goes ahead of the greeting, which saves a round trip. dpty may be started twice, but only one gets the
    request, so it must do nothing until it has that. Without `reuse` the connection is new, and is shared from then on.
    `check` is called often meanwhile, and may raise; a host that has the request by then is sent `parting`.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    link, opened = Link(home, host), list[Channel]()
    draft = f"new-{os.urandom(6).hex()}"  # ssh removes this name when it ends, and so never a successor's

    def start(control: Control, prompts: bool) -> Channel:
        notice = on_notice if prompts else None
        opened.append(Channel(host, words, prompts=prompts, control=control, caller=caller, on_notice=notice))
        return opened[-1]

    def start_new(prompts: bool) -> Channel:
        limit = [f"-oConnectTimeout={int(min(timeout, 3600)) + 2}"] if timeout else []  # in case we end first
        sharing = [*_SHARED, "-S", sockets.address(link.folder, draft)] if link.folder else ssh.ALONE
        return start([*limit, *sharing], prompts)

    def is_logged_in() -> bool:
        return bool(link.folder and link.folder.stat(draft))

    def look() -> None:
        check()
        if deadline is not None and time.monotonic() > deadline:
            raise HostUnreachable(f"{host}: no answer in time; see whether ssh {host} works")

    chosen = None
    try:
        if reuse and (control := link.existing()):
            chosen = race(link, start(control, False), request, lambda: start_new(False), prompts, look, is_logged_in)
        if not chosen:
            chosen = start_new(prompts)
            os.write(chosen.stdin, request)
        while not chosen.advance():
            look()
            ssh.readable(chosen.fds, _LOOK_SECONDS)
        if link.folder and is_logged_in():
            if chosen is opened[-1]:
                link.note((time.monotonic() - chosen.began) / _ROUND_TRIPS_IN_A_LOGIN)
            _share(link.folder, draft, link.name)
        opened.remove(chosen)
        return chosen
    except (HostRefused, HostUnreachable):
        raise
    except BaseException:
        for channel in opened[:1] if chosen is None else [chosen]:
            if parting and not channel.has_unsent():
                os.write(channel.stdin, parting)
                channel.close(gently=True)
        raise
    finally:
        for channel in opened:
            channel.close()


def _share(folder: Folder, draft: str, name: str) -> None:
    try:
        folder.rename(draft, name)
        sockets.sweep(folder)
    except OSError:
        pass  # that master has ended already


def race(
    link: Link,
    old: C,
    request: bytes,
    start_new: Callable[[], C],
    prompts: bool,
    look: Callable[[], object] = bool,
    is_logged_in: Callable[[], bool] = bool,
) -> C | None:
    """The channel that has the request, or None if a new connection is still to be made.

    `is_logged_in` tells that the new one works two round trips sooner than its greeting does.
    """
    new = None
    refusal: HostRefused | HostUnreachable | None = None
    os.write(old.stdin, request)
    while True:
        waited = time.monotonic() - old.began
        try:
            if old.advance() or not old.has_unsent():
                link.note(waited)
                return old
        except (HostRefused, HostUnreachable):
            if old.withdraw(request):
                return None
            raise
        if waited >= link.doubt_seconds and not (new or refusal):
            new = start_new()
        try:
            if new and (new.advance() or is_logged_in()) and old.withdraw(request):
                os.write(new.stdin, request)
                return new
        except (HostRefused, HostUnreachable) as error:
            new, refusal = None, error
        if refusal and waited > _DEAD_SECONDS and old.withdraw(request):
            if prompts and isinstance(refusal, HostRefused):
                return None
            raise refusal
        look()
        ssh.readable([*old.fds, *(new.fds if new else ())], _RACE_SECONDS if waited < _DEAD_SECONDS else _LOOK_SECONDS)


def is_shared(home: str, host: str) -> bool:
    if isinstance(control := Link(home, host).existing(), Socket):
        control.close()
    return bool(control)


def _epoch() -> float:
    """When the monotonic clock began. It stops while the machine sleeps, so this moves by as much."""
    return time.time() - time.monotonic()


def _name(host: str) -> str:
    """It changes with the user's ssh config, where the same name may have come to mean another machine."""
    return sockets.digest(f"{host} {os.uname().nodename} {_edits(os.path.expanduser('~/.ssh/config'))}")


def _edits(path: str, depth: int = _MOST_INCLUDES) -> list[int]:
    """When this config file, and each that it includes, was last written."""
    try:
        with open(path, errors="replace") as file:
            edits, text = [os.fstat(file.fileno()).st_mtime_ns], file.read()
    except OSError:
        return []
    for line in text.splitlines() if depth else ():
        if line.lstrip()[:7].lower() == "include":
            import glob

            parts = line.lstrip()[7:].lstrip(" \t=").split('"')  # every second one is quoted
            for pattern in (word for at, part in enumerate(parts) for word in ([part] if at % 2 else part.split())):
                for each in sorted(glob.glob(os.path.join(os.path.expanduser("~/.ssh"), os.path.expanduser(pattern)))):
                    edits += _edits(each, depth - 1)
    return edits
