"""Running dpty on another host, through the user's own ssh.

The host's shell is given one fixed script. The words for dpty follow it in hex, so none can be read as code.
`Channel` is one run of dpty there, and never blocks. `sharing` gets one over a shared connection.
"""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Callable, Sequence

from dpty.errors import HostRefused, HostUnreachable
from dpty.remote import mux
from dpty.remote.address import check_host
from dpty.system.sockets import Socket

GREETING = b"\0dpty remote 1\n"  # what comes before it was printed by the host's start-up files

# With no single quote, backslash, newline or `!`, it reads the same inside quotes in sh, zsh, fish and csh.
_FIND = (
    'd="$HOME/.local/bin/dpty"; [ -x "$d" ] && exec "$d" --remote "$1"; '
    'command -v dpty >/dev/null && exec dpty --remote "$1"; '
    "for f in -lc -lic; do "
    'd=$("${SHELL:-sh}" $f "echo; command -v dpty" </dev/null 2>/dev/null | grep "^/.*/dpty$" | tail -n 1); '
    '[ -x "$d" ] && exec "$d" --remote "$1"; done; '
    'd=$(echo "echo; which dpty" | "${SHELL:-sh}" -l 2>/dev/null | grep "^/.*/dpty$" | tail -n 1); '  # csh's one way
    '[ -x "$d" ] && exec "$d" --remote "$1"; '
    "echo >&2; echo dpty-is-missing >&2; exit 127"
)
# The user's forwarded ports are for their own logins, from which a connection that lingers would take them.
_ALWAYS = ("-T", "-oRemoteCommand=none", "-oPermitLocalCommand=no", "-oClearAllForwardings=yes")
# OpenSSH before 8.7 rejects these. IgnoreUnknown is no way round that, since ours would replace the user's.
_IF_KNOWN = ("-oStdinNull=no", "-oSessionType=default", "-oForkAfterAuthentication=no")
ALONE = ("-oControlMaster=no", "-oControlPath=none")
_AT_A_TERMINAL = ("-tt", "-oEscapeChar=none")
_UNATTENDED = ("-oBatchMode=yes", "-oLogLevel=ERROR")  # a quiet ssh would not say that trying again is no use
_CHECK_SECONDS, _PARTING_SECONDS = 1.0, 0.02
_KEPT_BYTES = 16 * 1024
_unreaped: set[_Process] = set()
_known: Sequence[str] | None = None


class Channel:
    """Call `advance` whenever one of `fds` is readable, until it is true. Then use `read` and `stdin`.

    Without `prompts`, neither ssh nor a jump host's can reach the terminal. `control` is the options that share a
    connection, or a socket of our own master, which it then owns; by default the connection is new, and its own.
    `caller` is what `store.origin.for_host` says.
    """

    def __init__(
        self,
        host: str,
        words: Sequence[str],
        *,
        prompts: bool,
        control: Sequence[str] | Socket = ALONE,
        has_terminal: bool = False,
        caller: str | None = None,
        on_notice: Callable[[bytes], object] | None = None,
    ) -> None:
        self.host, self.is_greeted, self._on_notice = check_host(host), False, on_notice
        self._heard = self._said = b""
        self._has_terminal = has_terminal
        marker = f"env DPTY_CALLER={caller} " if caller and caller.isalnum() else ""
        command = f"exec {marker}sh -c '{_FIND}' dpty {encode(words)}"
        (self._unsent, self.stdin), (self.stdout, out), (self.stderr, err) = os.pipe(), os.pipe(), os.pipe()
        self.fds = [self.stdout, self.stderr]
        streams = (self._unsent, out, err)
        try:
            if isinstance(control, Socket):
                self._ssh: _Process | mux.Session = mux.Session(control, command, streams)
            else:
                options = [*_ALWAYS, *_known_options(), *control]
                options += [*_AT_A_TERMINAL * has_terminal, *_UNATTENDED * (not prompts)]
                self._ssh = _Process(["ssh", *options, "--", host, command], streams, prompts)
        except HostRefused:
            self._close_pipes()
            raise
        finally:
            os.close(out)
            os.close(err)
        self.began = time.monotonic()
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
            data = os.read(self.stdout, 256 * 1024)
        except BlockingIOError:
            return None
        if data and self._has_terminal and not self.is_greeted:  # complaints come this way, and newlines have returns
            self._said = (self._said + data)[-_KEPT_BYTES:]
            return data.replace(b"\r", b"") or None
        return data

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

        status = _await_status(self._ssh, 1)
        self._read_stderr()
        return failures.explain(self.host, -1 if status is None else status, self._said.decode(errors="replace"))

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
        """`gently` lets ssh deliver what it has been given, and end when dpty does."""
        if self.stdin < 0:
            return
        deadline = time.monotonic() + _PARTING_SECONDS
        while gently and isinstance(self._ssh, mux.Session) and self.has_unsent() and time.monotonic() < deadline:
            os.sched_yield()
        self._ssh.end(gently=gently)
        self._close_pipes()

    def _close_pipes(self) -> None:
        for fd in (self._unsent, self.stdin, self.stdout, self.stderr):
            os.close(fd)
        self.stdin, self.fds = -1, []


def encode(words: Sequence[str]) -> str:
    return os.fsencode("".join(f"{word}\0" for word in words)).hex()


def decode(text: str) -> list[str]:
    return os.fsdecode(bytes.fromhex(text)).split("\0")[:-1]


def readable(fds: Sequence[int], seconds: float) -> list[int]:
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return [fd for fd, _ in poller.poll(seconds * 1000)]


def users_master(host: str) -> list[str] | None:
    """Options that borrow it, if one is running."""
    return ["-oControlMaster=no"] if _ask(*_known_options(), "-O", "check", "--", host) == 0 else None


def _known_options() -> Sequence[str]:
    global _known
    if _known is None:
        _known = () if _ask(*_IF_KNOWN, "-V") else _IF_KNOWN
    return _known


def _ask(*words: str) -> int | None:
    """The status of an ssh that connects to nothing, or None if it is slow."""
    with open(os.devnull, "r+b") as null:
        check = _Process(["ssh", *words], [null.fileno()] * 3, prompts=False)
    status = _await_status(check, _CHECK_SECONDS)
    check.end(gently=False)
    return status


def _await_status(ssh: _Process | mux.Session, seconds: float) -> int | None:
    deadline = time.monotonic() + seconds
    while (status := ssh.status()) is None and time.monotonic() < deadline:
        time.sleep(0.001)
    return status


class _Process:
    def __init__(self, argv: list[str], streams: Sequence[int], prompts: bool) -> None:
        for each in [*_unreaped]:
            if each.status() is not None:
                _unreaped.discard(each)
        self._status: int | None = None
        self._leads_group = not prompts
        env = dict(os.environ) if prompts else {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
        actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams)]
        defaults = (signal.SIGPIPE, signal.SIGTERM)
        # One that may prompt gets the terminal's signals too, and would end before telling the host that we leave.
        blocked = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP) if prompts else ()
        try:
            self._pid = os.posix_spawnp(
                "ssh", argv, env, file_actions=actions, setsid=not prompts, setsigdef=defaults, setsigmask=blocked
            )
        except OSError as error:
            raise HostRefused(f"ssh cannot be run ({error.strerror}); install OpenSSH's client") from None

    def status(self) -> int | None:
        """None while it runs."""
        if self._status is None:
            try:
                found, status = os.waitpid(self._pid, os.WNOHANG)
                self._status = os.waitstatus_to_exitcode(status) if found else None
            except ChildProcessError:  # the program ignores SIGCHLD
                self._status = -1
        return self._status

    def end(self, *, gently: bool) -> None:
        if self._status is None:
            if not gently:
                try:
                    (os.killpg if self._leads_group else os.kill)(self._pid, signal.SIGTERM)
                except (ProcessLookupError, PermissionError):
                    pass
            _unreaped.add(self)
