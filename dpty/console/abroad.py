"""This terminal's visits to sessions on other hosts, and the connection that they share."""

from __future__ import annotations

import contextlib
import os
import signal
import time

from dpty.console.attach import Outcome, label
from dpty.console.loan import Loan
from dpty.console.output import complain, write
from dpty.console.stay import SILENT_SECONDS, LoginNeeded, Stay
from dpty.errors import HostRefused, HostUnreachable
from dpty.messages import Switch
from dpty.remote import wire
from dpty.remote.dialer import Call, Redialer, dial
from dpty.system.title import set_title
from dpty.values import replace


class Abroad:
    """Keeps the last connection, so that a switch to the same host needs no new login."""

    def __init__(self, home: str, loan: Loan) -> None:
        self._home, self._loan = home, loan
        self._call: Call | None = None
        self._login_seconds = 0.0
        self._names: dict[str, str] = {}  # this terminal's, on each host
        self._lost: str | None = None  # the host that was left in an outage

    def visit(self, how: Switch, *, is_unasked: bool) -> tuple[Switch, Outcome]:
        """With the session's id in place of the reference."""
        host = how.host or ""
        set_title("dpty", "attach", label(host, how.to or ""))
        hello = wire.Hello(
            visit=os.urandom(12).hex(),
            serial=0,
            how=vars(how),
            terminal=self._names.pop(host, os.urandom(8).hex()),
            env={name: os.environ[name] for name in wire.TERMINAL_VARIABLES if name in os.environ},
            is_unasked=is_unasked,
        )
        stay = Stay(self._home, how, hello)
        while True:
            call = self._connect(host)
            try:
                outcome = stay.run(self._loan.begin(), call, Redialer(host, self._login_seconds))
                break
            except LoginNeeded:
                self._loan.end()
                complain(f"{host} cannot be reconnected to without you; trying once more")
            finally:
                self._call = stay.call
        self._lost = None if self._call else host
        if self._call and stay.found:
            self._names[host] = stay.found.terminal
        if outcome.signal or not outcome.farewell.switch:
            self._loan.end()
        return replace(how, to=stay.found.session if stay.found else how.to), outcome

    def close(self) -> None:
        if self._call:
            self._call.close(gently=True)
            self._call = None

    def _connect(self, host: str) -> Call:
        if self._call and self._call.host == host:
            call, self._call = self._call, None
            with contextlib.suppress(HostRefused, HostUnreachable):
                if call.await_ready(SILENT_SECONDS):
                    call.listen()  # it may have been ready long ago, and have given up since
                    if not call.line.is_closed:
                        return call
            call.close()
        self.close()
        self._loan.end(keeps_keys=True)  # for ssh's prompts, and Ctrl-C
        if host == self._lost:
            complain(f"connecting to {host} again; Ctrl-C gives up")
        before = signal.signal(signal.SIGQUIT, signal.default_int_handler)  # the usual detach key sends it
        try:
            call = dial(self._home, host, lambda notice: write(notice, 2))
        finally:
            signal.signal(signal.SIGQUIT, before)
        self._login_seconds = time.monotonic() - call.began
        return call
