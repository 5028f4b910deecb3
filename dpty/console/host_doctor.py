"""`dpty -H HOST doctor`: the way to a host, as seen from each end."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import closing

import dpty
from dpty.console import elsewhere
from dpty.console.output import say
from dpty.errors import DptyError
from dpty.remote import failures, sharing, stream
from dpty.remote.dialer import Call
from dpty.remote.job import Job
from dpty.store import state, visit

OK, ADVICE, FAULT = "ok", "advice", "FAULT"
Findings = Iterator[tuple[str, str]]


def examine(host: str) -> int:
    """This end's findings, then the host's own doctor."""
    try:
        for level, text in _way_there(host):
            say(f"{level:<6} {text}")
    except DptyError as error:
        say(f"{FAULT:<6} {error}")
        return 1
    return elsewhere.run(host, ["doctor"])


def _way_there(host: str) -> Findings:
    route = elsewhere.route(host)

    def ask_version() -> tuple[str, float]:
        began, said = time.monotonic(), b""
        with closing(Job(route, {"words": ["--version"]}, only_reads=True).run()) as pieces:
            for kind, data in pieces:
                said = (said + data)[:80] if kind == stream.OUTPUT else said
        return said.decode(errors="replace").strip().removeprefix("dpty "), time.monotonic() - began

    ask_version()
    version, seconds = ask_version()
    yield OK, f"ssh: {host} runs dpty {version}, and a command there takes {seconds * 1000:.0f} ms"
    if version != dpty.__version__:
        yield ADVICE, f"version: this machine has {dpty.__version__}; to match it, run {failures.installation(host)}"
    if not sharing.is_shared(route.home, host):
        yield ADVICE, "ssh: each command makes a new connection; see that the state directory here can be written"
    try:
        sharing.connect(route.home, host, ["--version"], prompts=False, timeout=15, reuse=False).close()
        yield OK, "ssh: a new connection needs no prompt, so dpty can reconnect by itself"
    except DptyError as error:
        yield ADVICE, f"ssh: reconnecting and --all-hosts need a login that asks nothing, but {error}"
        return
    with closing(Call(host)) as call:
        if not call.await_ready(15):
            raise DptyError("attach: the host's dpty did not answer on a terminal; see whether ssh -t works there")


def arrival() -> Findings:
    """On the host."""
    command = os.path.abspath(sys.argv[0])
    if not (shutil.which("dpty") or os.access(os.path.expanduser("~/.local/bin/dpty"), os.X_OK)):
        mend = f"mkdir -p ~/.local/bin && ln -s {shlex.quote(command)} ~/.local/bin/dpty"
        yield ADVICE, f"path: only a login shell finds dpty, which slows each command; there, run {mend}"
    login = visit.login()
    if not login:
        yield (
            ADVICE,
            "login: the shell did not tell its environment, so programs get ssh's PATH; mend its start-up files",
        )
        return
    yield OK, f"login: programs get its PATH, {login.get('PATH', '')}"
    chosen = login.get("DPTY_HOME") or (login.get("XDG_STATE_HOME") and f"{login['XDG_STATE_HOME']}/dpty")
    if chosen and os.path.realpath(os.path.expanduser(chosen)) != os.path.realpath(home := state.default_home()):
        yield FAULT, f"state: a login keeps sessions in {chosen}, but ssh finds {home}; move that one away"
