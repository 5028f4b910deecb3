"""One visit of this terminal to a session on another host, through any outages. `bridge` is the other end.

The detach and switch keys are found here, so that they work with no link. Of what a host sends, only the session's
output goes anywhere, and that only to the terminal.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time
import zlib
from collections.abc import Iterator

from dpty import errors, limits
from dpty.console.alerts import watching
from dpty.console.attach import Outcome, label
from dpty.console.loan import reset
from dpty.console.output import write
from dpty.errors import HostRefused
from dpty.messages import Farewell, Switch
from dpty.protocol import ProtocolError
from dpty.remote import advice, wire
from dpty.remote.dialer import Call, Redialer
from dpty.screen import detach_key
from dpty.screen.notice import Notice
from dpty.screen.pastes import Gate
from dpty.store import config
from dpty.system import terminal
from dpty.values import Frozen, build, replace

SILENT_SECONDS = 2.4
_LEAVE_SECONDS = 1.0  # of silence, or three times that in all, before leaving without the host's help
_LEAVING_TURN_SECONDS = 0.25
_MOST_KEYS = 256 * 1024  # on their way
_MOST_PASTED = limits.MIB  # of a paste that an outage has cut into
_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, signal.SIGCONT)
_NEVER = float("inf")


class LoginNeeded(Exception):
    """The host refuses a login that cannot prompt. The terminal has been put back."""


class Stay:
    def __init__(self, home: str, how: Switch, hello: wire.Hello) -> None:
        self._home, self._how, self._hello, self._host = home, how, hello, how.host or ""
        self._settings, self._notice, self._gate = config.load(), Notice(), Gate()
        self.call: Call | None = None  # after the visit, only if it ended in good order
        self.found: wire.Found | None = None
        self._received = self._acknowledged = 0
        self._level_at: int | None = None
        self._keys, self._keys_at = bytearray(), 0  # those that the host may lack
        self._key: detach_key.DetachKey | None = None
        self._release_at = self._left_at = _NEVER
        self._is_out = self._wants_picker = False
        self._signal: int | None = None
        self._ended: wire.Ended | None = None
        self._choose_keys("")

    def run(self, fd: int, call: Call, redialer: Redialer) -> Outcome:
        self._fd, self._redialer = fd, redialer
        if self._how.read_only:
            write(f"dpty: watching a session on {self._host}; {detach_key.way_out(self._leave_key)} leaves\r\n", fd)
        try:
            with _signals() as self._signals, contextlib.ExitStack() as self._stack:
                self._alerts = _Alerts()
                self._stack.callback(self._alerts.close)
                self._begin(call)
                while not (self._ended or self._has_given_up()):
                    self._turn()
        except (ProtocolError, zlib.error):
            raise HostRefused(
                f"{self._host}: its dpty makes no sense to this one; see dpty -H {self._host} doctor"
            ) from None
        finally:
            redialer.stop()
            if not self._ended:
                self._abandon()
        return self._conclude()

    def _begin(self, call: Call) -> None:
        if self.call and self.call is not call:
            self.call.close()
        self.call, call.line.heard_at = call, time.monotonic()
        hello = replace(
            self._hello,
            size=terminal.size(self._fd),
            erase_key=terminal.erase_key(self._fd),
            detach_key=self._leave_key,
            received=self._received,
            typed=self._keys_at + len(self._keys),
            is_in_string=self._notice.is_in_string,
            level_at=self._level_at,
        )
        call.line.send(hello)
        if self._keys:
            call.line.send(wire.Keys(at=self._keys_at), bytes(self._keys))
        if self._left_at < _NEVER:
            call.line.send(wire.Leave())
        self._hello = replace(hello, serial=hello.serial + 1, is_spoiled=False)
        self._acknowledged, self._notice.is_in_string = self._received, False
        self._come_back()

    def _turn(self) -> None:
        call, now = self.call, time.monotonic()
        readers, writers, wake_at = [self._signals], [], min(self._release_at, now + wire.BEAT_SECONDS)
        if self._is_out or len(self._keys) < _MOST_KEYS:
            readers.append(self._fd)
        if not self._notice.is_in_string:
            readers.append(self._alerts.fd)
        if call:
            if now >= call.line.sent_at + wire.BEAT_SECONDS:
                self._acknowledge(is_prompt=False)
            readers += call.fds
            writers += [call.stdin] if call.line.unwritten else []
            wake_at = min(wake_at, call.line.sent_at + wire.BEAT_SECONDS)
            wake_at = wake_at if self._is_out else min(wake_at, call.line.heard_at + SILENT_SECONDS)
        if self._is_out:
            readers += self._redialer.fds
            wake_at = min(wake_at, self._redialer.next_at)
        wake_at = min(wake_at, now + _LEAVING_TURN_SECONDS) if self._left_at < _NEVER else wake_at
        readable, writable, _ = select.select(readers, writers, [], max(0, wake_at - now))
        if self._fd in readable:
            self._read_keys()
        if self._key and time.monotonic() >= self._release_at:
            self._release_at = _NEVER
            self._type(self._key.release())
        if self._signals in readable:
            self._on_signals(os.read(self._signals, 64))
        if self._alerts.fd in readable:
            self._write(os.read(self._alerts.fd, 65536))
        if call and writable:
            call.line.flush()
        if call and any(fd in readable for fd in call.fds):
            self._listen(call)
        elif call and time.monotonic() >= call.line.heard_at + SILENT_SECONDS:
            self._go_out()  # it is kept, since it may only have stalled
        if self._is_out and self._left_at == _NEVER:
            self._redial()

    # The link

    def _listen(self, call: Call) -> None:
        heard_at = call.line.heard_at
        call.listen()
        if call.line.heard_at > heard_at and not call.line.is_closed:
            self._come_back()
        while not self._ended and (frame := call.line.next()):
            self._hear(call, *frame)
        if self._received >= self._acknowledged + wire.TIMED_BYTES:
            self._acknowledge(is_prompt=True)
        is_deaf = len(call.line.unwritten) > 8 * _MOST_KEYS  # it talks on, and reads nothing
        if (call.line.is_closed or is_deaf) and not self._ended:
            call.close()
            self.call = None
            self._go_out()

    def _hear(self, call: Call, message: Frozen, body: bytes) -> None:
        match message:
            case wire.Output(typed=typed):
                arrived = max(0, min(typed - self._keys_at, len(self._keys)))
                del self._keys[:arrived]
                self._keys_at += arrived
                if body := zlib.decompressobj().decompress(body, wire.MOST_OUTPUT_BYTES) if message.is_packed else body:
                    self._write(body)
                    self._notice.follow(body)
                    self._received += len(body)
                    call.line.heard_at = time.monotonic()  # a slow terminal is no silent link
                self._level_at = message.level_at or self._level_at
            case wire.Found():
                self._settle(message)
            case wire.Ready():
                self._begin(call)
            case wire.Ended():
                self._ended = message
                call.line.send(wire.Done())

    def _settle(self, found: wire.Found) -> None:
        if not self.found:
            self._choose_keys(found.kind)
            where = f"{self._host}:{found.session}"
            self._stack.enter_context(watching(self._home, where, self._settings, self._alerts.send))
        self.found = found
        how = replace(self._how, to=found.session, create=False, is_new=False)
        self._hello = replace(self._hello, how=vars(how), terminal=found.terminal, is_unasked=True)

    def _acknowledge(self, *, is_prompt: bool) -> None:
        if self.call:
            self._acknowledged = self._received
            self.call.line.send(wire.Got(received=self._received, is_prompt=is_prompt))

    def _go_out(self) -> None:
        if not self._is_out:
            self._is_out = True
            self._redialer.hurry()
            way_out = f"; {detach_key.way_out(self._leave_key)} leaves"
            texts = [f"dpty: reconnecting to {self._host}{way_out}", "dpty: reconnecting", "offline"]
            self._write(self._notice.show(texts, (terminal.size(self._fd) or (80,))[0]))

    def _come_back(self) -> None:
        if self._is_out:
            self._is_out = False
            self._redialer.stop()
            self._write(self._notice.hide())

    def _redial(self) -> None:
        try:
            if call := self._redialer.advance():
                self._begin(call)
        except HostRefused:
            self._hello = replace(self._hello, is_spoiled=True)
            raise LoginNeeded from None

    # The terminal

    def _choose_keys(self, kind: str) -> None:
        self._leave_key = self._settings.get(kind, "detach_key")
        self._leave_character, switch_key = detach_key.parse(self._leave_key), self._settings.get(kind, "switch_key")
        self._key = detach_key.own_keys(self._leave_key, switch_key, read_only=self._how.read_only)

    def _read_keys(self) -> None:
        if (data := terminal.read(self._fd)) is None:
            return
        if not data:
            self._signal, self._left_at = signal.SIGHUP, 0
            return
        data, is_ours = self._key.feed(data) if self._key else (data, False)
        self._type(data)
        if is_ours and self._key:
            self._leave(wants_picker=self._key.pressed != self._leave_character)
        elif self._is_out and not self._leave_character and b"\3" in data:  # otherwise there would be no way out
            self._leave()
        key = None if is_ours else self._key
        self._release_at = time.monotonic() + key.patience if key and key.held else _NEVER

    def _type(self, data: bytes) -> None:
        if self._is_out:
            self._redialer.hurry()
        # Even while leaving, since the keeper may be waiting for the terminal's answers.
        if data := self._gate.feed(data, is_open=not self._is_out, has_room=len(self._keys) < _MOST_PASTED):
            if self.call:
                self.call.line.send(wire.Keys(at=self._keys_at + len(self._keys)), data)
            self._keys += data

    def _write(self, data: bytes) -> None:
        try:
            write(data, self._fd)
        except OSError:
            self._signal, self._left_at = signal.SIGHUP, 0

    def _on_signals(self, numbers: bytes) -> None:
        for number in numbers:
            if number == signal.SIGCONT:
                terminal.make_raw(self._fd)
            elif number in _SIGNALS and number != signal.SIGWINCH:
                self._signal = number
                self._leave()
        if self.call and (size := terminal.size(self._fd)):
            self.call.line.send(wire.Size(size=size))

    # Leaving

    def _leave(self, *, wants_picker: bool = False) -> None:
        if self._left_at == _NEVER:
            self._left_at, self._wants_picker = time.monotonic(), wants_picker
            if self.call:
                self.call.line.send(wire.Leave())

    def _has_given_up(self) -> bool:
        if self._left_at == _NEVER:
            return False
        if self._is_out or not self.call:
            return True
        quiet_since = max(self._left_at, self.call.line.heard_at)
        return time.monotonic() > min(quiet_since + _LEAVE_SECONDS, self._left_at + 3 * _LEAVE_SECONDS)

    def _abandon(self) -> None:
        if self.call:
            self.call.close()
            self.call = None
        self._is_out = False
        self._write(self._notice.hide())
        reset(self._fd, b"")

    def _conclude(self) -> Outcome:
        name = label(self._host, self.found.name if self.found else self._how.to or "")
        ended = self._ended or wire.Ended(message=f"detached from {name}; dpty attach {name} returns to it")
        if ended.error:
            raise errors.by_name(ended.error)(advice.from_host(self._host, ended.message[: limits.TEXT_CHARACTERS]))
        try:
            farewell = build(Farewell, ended.farewell or {"end": "detached"})
            build(Switch, farewell.switch or {})
        except ValueError as error:
            raise HostRefused(f"{self._host}: its farewell has a {error}; see dpty -H {self._host} doctor") from None
        if self._wants_picker and farewell.end == "detached":
            farewell = replace(farewell, end="switched", switch=vars(Switch()))
        status = 128 + self._signal if self._signal else ended.status
        return Outcome(
            farewell=farewell, signal=self._signal, status=status, message=ended.message[: limits.TEXT_CHARACTERS]
        )


class _Alerts:
    """From the thread that finds them to the one that writes to the terminal."""

    def __init__(self) -> None:
        self.fd, self._sink = os.pipe()
        os.set_blocking(self._sink, False)

    def send(self, data: bytes) -> None:
        os.write(self._sink, data)

    def close(self) -> None:
        sink, self._sink = self._sink, -1
        os.close(sink)
        os.close(self.fd)


@contextlib.contextmanager
def _signals() -> Iterator[int]:
    """A descriptor from which their numbers can be read."""
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    before = signal.set_wakeup_fd(sink)
    handlers = {number: signal.signal(number, lambda *_: None) for number in _SIGNALS}
    try:
        yield source
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(before)
        os.close(source)
        os.close(sink)
