"""Running dpty on another host, through the user's own ssh.

The host's shell is given one fixed script. The words for dpty follow it in hex, so none can be read as code.
`Channel` is one run of ssh, and never blocks. `connect` waits for one, over a shared connection if it can.
"""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Callable, Sequence

from dpty.errors import HostRefused, HostUnreachable
from dpty.remote import sockets
from dpty.remote.address import check_host

GREETING = b"\0dpty remote 1\n"  # what comes before it was printed by the host's start-up files
REQUEST_BYTES = 512  # what every system writes to a pipe in one piece

# With no single quote, backslash, newline or `!`, it reads the same inside quotes in sh, zsh, fish and csh.
_FIND = (
    'd="$HOME/.local/bin/dpty"; [ -x "$d" ] && exec "$d" --remote "$1"; '
    'command -v dpty >/dev/null && exec dpty --remote "$1"; '
    "for f in -lc -lic; do "
    'd=$("${SHELL:-sh}" $f "echo; command -v dpty" </dev/null 2>/dev/null | grep "^/.*/dpty$" | tail -n 1); '
    '[ -x "$d" ] && exec "$d" --remote "$1"; done; '
    "echo >&2; echo dpty-is-missing >&2; exit 127"
)
# The user's forwarded ports are for their own logins, from which a connection that lingers would take them.
_ALWAYS = ("-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes")
ALONE = ("-oControlMaster=no", "-oControlPath=none")
_SHARED = ("-oControlMaster=yes", "-oControlPersist=600", "-oServerAliveInterval=15", "-oServerAliveCountMax=3")
_DOUBT_SECONDS = 0.4  # of silence from a shared connection, before a new one is tried beside it
_DEAD_SECONDS = 3.0  # before it is given up for one that has to prompt
_KEPT_BYTES = 16 * 1024
_unreaped: set[int] = set()


class Channel:
    """Call `advance` whenever one of `fds` is readable, until it is true. Then use `read` and `stdin`.

    Without `prompts`, neither ssh nor a jump host's can reach the terminal. `control` is how to share a connection;
    by default this one is new, and its own. `caller` is what `store.origin.for_host` says.
    """

    def __init__(
        self,
        host: str,
        words: Sequence[str],
        *,
        prompts: bool,
        control: Sequence[str] = ALONE,
        caller: str | None = None,
        on_notice: Callable[[bytes], object] | None = None,
    ) -> None:
        self.host, self.is_greeted, self._on_notice = check_host(host), False, on_notice
        self._heard = self._said = b""
        self._status: int | None = None
        marker = f"env DPTY_CALLER={caller} " if caller and caller.isalnum() else ""
        command = f"exec {marker}sh -c '{_FIND}' dpty {encode(words)}"
        argv = ["ssh", *_ALWAYS, *control, *([] if prompts else ["-oBatchMode=yes"]), "--", host, command]
        (self._unsent, self.stdin), (self.stdout, out), (self.stderr, err) = os.pipe(), os.pipe(), os.pipe()
        self.fds = [self.stdout, self.stderr]
        try:
            self.pid = _spawn(argv, (self._unsent, out, err), prompts)
        except HostRefused:
            self._close_pipes()
            raise
        finally:
            os.close(out)
            os.close(err)
        self._leads_group = not prompts
        for fd in (self.stdin, self.stdout, self.stderr):
            os.set_blocking(fd, False)

    def advance(self) -> bool:
        """Whether dpty has greeted. Raises HostUnreachable if it is worth trying again, and else HostRefused."""
        if not self.is_greeted:
            data = self._read()
            _, greeting, rest = (self._heard + (data or b"")).partition(GREETING)
            self.is_greeted = bool(greeting)
            self._heard = rest if greeting else (self._heard + (data or b""))[-len(GREETING) :]
            if data == b"":
                raise self.failure()
        return self.is_greeted

    def read(self) -> bytes | None:
        """None if there is nothing yet, and empty at the end. Call it once as soon as dpty has greeted."""
        heard, self._heard = self._heard, b""
        return heard or self._read()

    def _read(self) -> bytes | None:
        self._read_stderr()
        try:
            return os.read(self.stdout, 256 * 1024)
        except BlockingIOError:
            return None

    def _read_stderr(self) -> None:
        try:
            said = os.read(self.stderr, 65536)
        except BlockingIOError:
            return
        self._said = (self._said + said)[-_KEPT_BYTES:]
        if not said:
            self.fds = [self.stdout]
        elif self._on_notice and not self.is_greeted:
            self._on_notice(said)

    def failure(self) -> HostRefused | HostUnreachable:
        """Once `read` has come to the end."""
        from dpty.remote import failures

        deadline = time.monotonic() + 1
        while self._status is None and time.monotonic() < deadline:
            self._status = _reap(self.pid)
            time.sleep(0.002)
        self._read_stderr()
        status = -1 if self._status is None else self._status
        return failures.explain(self.host, status, self._said.decode(errors="replace"))

    def has_unsent(self) -> bool:
        """ssh reads its input only once the host has opened a channel, so this is also a sign of life."""
        return bool(readable([self._unsent], 0))

    def withdraw(self, request: bytes) -> bool:
        """Take back what was written to `stdin`. If that works, the host never has it."""
        os.set_blocking(self._unsent, False)
        try:
            return os.read(self._unsent, len(request)) == request
        except BlockingIOError:
            return False

    def close(self, *, gently: bool = False) -> None:
        """Never waits. `gently` lets ssh deliver what it has been given, and end when dpty does."""
        if self.stdin < 0:
            return
        if self._status is None:
            if not gently:
                try:
                    (os.killpg if self._leads_group else os.kill)(self.pid, signal.SIGTERM)
                except (ProcessLookupError, PermissionError):
                    pass
            _unreaped.add(self.pid)
        self._close_pipes()

    def _close_pipes(self) -> None:
        for fd in (self._unsent, self.stdin, self.stdout, self.stderr):
            os.close(fd)
        self.stdin, self.fds = -1, []


def encode(words: Sequence[str]) -> str:
    return os.fsencode("".join(f"{word}\0" for word in words)).hex()


def decode(text: str) -> list[str]:
    return os.fsdecode(bytes.fromhex(text)).split("\0")[:-1]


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
    reuse: bool = True,
    check: Callable[[], object] = bool,
) -> Channel:
    """A channel on which dpty has greeted, and has been sent `request`, of at most `REQUEST_BYTES`.

    The request goes ahead of the greeting, which saves a round trip. dpty may be started twice, but only one gets the
    request, so it must do nothing until it has that. Without `reuse` the connection is new, and is shared from then on.
    `check` is called often meanwhile, and may raise.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    folder = sockets.folder(home)
    shared = folder and f"{folder}/{_name(check_host(host))}"
    draft = f"{folder}/new-{os.urandom(6).hex()}"  # ssh removes this name when it ends, and so never a successor's
    opened: list[Channel] = []

    def start(control: Sequence[str], prompts: bool) -> Channel:
        notice = on_notice if prompts else None
        opened.append(Channel(host, words, prompts=prompts, control=control, caller=caller, on_notice=notice))
        return opened[-1]

    def start_new(prompts: bool) -> Channel:
        limit = [f"-oConnectTimeout={int(min(timeout, 3600)) + 2}"] if timeout else []  # in case we end first
        return start([*limit, *([*_SHARED, "-S", draft] if folder else ALONE)], prompts)

    def wait(channels: list[Channel]) -> None:
        check()
        if deadline is not None and time.monotonic() > deadline:
            raise HostUnreachable(f"{host}: no answer in time; see whether ssh {host} works")
        readable([fd for channel in channels for fd in channel.fds], 0.05)

    chosen = None
    try:
        if reuse and (control := existing(host, shared)):
            chosen = _race(start(control, False), request, lambda: start_new(False), prompts, wait)
        if not chosen:
            chosen = start_new(prompts)
            os.write(chosen.stdin, request)
        while not chosen.advance():
            wait([chosen])
        if shared and os.path.exists(draft):
            os.rename(draft, shared)
        opened.remove(chosen)
        return chosen
    finally:
        for channel in opened:
            channel.close()


def _race(
    old: Channel, request: bytes, start_new: Callable[[], Channel], prompts: bool, wait: Callable[[list[Channel]], None]
) -> Channel | None:
    """The channel that has the request, or None if a new connection is still to be made."""
    began, new = time.monotonic(), None
    refusal: HostRefused | HostUnreachable | None = None
    os.write(old.stdin, request)
    while True:
        try:
            if old.advance() or not old.has_unsent():
                return old
        except (HostRefused, HostUnreachable):
            if old.withdraw(request):
                return None
            raise
        waited = time.monotonic() - began
        if waited > _DOUBT_SECONDS and not (new or refusal):
            new = start_new()
        try:
            if new and new.advance() and old.withdraw(request):
                os.write(new.stdin, request)
                return new
        except (HostRefused, HostUnreachable) as error:
            new, refusal = None, error
        if refusal and waited > _DEAD_SECONDS and old.withdraw(request):
            if prompts and isinstance(refusal, HostRefused):
                return None
            raise refusal
        wait([old, new] if new else [old])


def readable(fds: Sequence[int], seconds: float) -> list[int]:
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return [fd for fd, _ in poller.poll(seconds * 1000)]


def is_shared(home: str, host: str) -> bool:
    folder = sockets.folder(home)
    return bool(existing(host, folder and f"{folder}/{_name(host)}"))


def existing(host: str, shared: str | None) -> list[str] | None:
    """Options that borrow a connection: ours, or else the user's own master, which we never start or end."""
    if shared and sockets.is_served(shared):
        return ["-oControlMaster=no", "-S", shared]
    with open(os.devnull, "r+b") as null:
        pid = _spawn(["ssh", "-O", "check", "--", host], [null.fileno()] * 3, prompts=False)
    deadline = time.monotonic() + _DOUBT_SECONDS
    while (status := _reap(pid)) is None and time.monotonic() < deadline:
        time.sleep(0.002)
    if status is None:
        os.killpg(pid, signal.SIGTERM)
        _unreaped.add(pid)
    return ["-oControlMaster=no"] if status == 0 else None


def _name(host: str) -> str:
    """It changes with the user's ssh config, where the same name may have come to mean another machine."""
    try:
        edited = os.stat(os.path.expanduser("~/.ssh/config")).st_mtime_ns
    except OSError:
        edited = 0
    return sockets.digest(f"{host} {os.uname().nodename} {edited}")


def _spawn(argv: list[str], streams: Sequence[int], prompts: bool) -> int:
    for pid in [*_unreaped]:
        if _reap(pid) is not None:
            _unreaped.discard(pid)
    env = dict(os.environ) if prompts else {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
    actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams)]
    defaults = (signal.SIGPIPE, signal.SIGTERM)
    # One that may prompt gets the terminal's signals too, and would end before telling the host that we are leaving.
    blocked = (signal.SIGINT, signal.SIGHUP) if prompts else ()
    try:
        return os.posix_spawnp(
            "ssh", argv, env, file_actions=actions, setsid=not prompts, setsigdef=defaults, setsigmask=blocked
        )
    except OSError as error:
        raise HostRefused(f"ssh cannot be run ({error.strerror}); install OpenSSH's client") from None


def _reap(pid: int) -> int | None:
    try:
        found, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:  # the program ignores SIGCHLD
        return -1
    return os.waitstatus_to_exitcode(status) if found else None
