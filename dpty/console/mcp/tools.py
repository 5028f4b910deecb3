"""The tools, each a call of the API with a bounded result. Their docstrings are what the model reads.

Run as a module, it makes one call: JSON on stdin, and the result on stdout.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from typing import Any

from dpty import checks
from dpty.agents import AGENTS
from dpty.api.client import Client
from dpty.api.feed import stored_end
from dpty.api.results import SessionInfo
from dpty.api.running import has_had_takeover
from dpty.api.session import Session
from dpty.console.mcp import guards
from dpty.console.output import write
from dpty.errors import DptyError, InvalidInput, TimedOut
from dpty.store.state import SessionFiles
from dpty.timestamps import timestamp

Result = dict[str, Any]

READ_ONLY = ("list_", "screen", "read", "wait", "transcript", "grep")
MOST_CHARACTERS = 16_000
_ITEM_CHARACTERS = 500
_HEAD_BYTES, _TAIL_BYTES = 4000, 11_900  # a command's verdict is at its end
_SECONDS = 45  # with a slow start, still inside the minute after which some clients give up
_MOST_SECONDS, _SPARE_SECONDS = 3600, 30
_SIZE = (120, 40)
_SHOWN = ("id", "name", "kind", "status", "activity", "foreground", "cwd", "exit_code", "attached", "requests")


class _ThisMachine(Client):
    """A tool's argument must not lend an agent the user's ssh. `dpty -H HOST mcp` does that on purpose."""

    def _locate(self, reference: str) -> tuple[Client, str]:
        return self, reference


class Tools:
    def __init__(self, conversation: str | None = None) -> None:
        self._client, self._conversation = _ThisMachine(), conversation

    def list_(self, cursor: int = 0) -> Result:
        """List terminal sessions, oldest first. If the result has a cursor, pass it back for the rest."""
        return _some("sessions", map(_described, self._client.list()), cursor)

    def new(self, command: list[str] | None = None, name: str | None = None, cwd: str | None = None) -> Result:
        """Start a terminal session that outlives you: the user's shell, or `command` (a program and its arguments).

        A person can join it with `dpty attach NAME`, say to type a password. Stop it when you are done.
        """
        session = self._client.create(command or (), name=name, cwd=cwd, size=_SIZE, env={guards.MARKER: "1"})
        return _described(session.info())

    def run(self, session: str, command: str, timeout: float = _SECONDS) -> Result:
        """Run a command line in a shell session, and get its output and exit code. `cd` and variables last.

        If it times out it runs on: use screen, send or wait. If the result has a cursor, read from there has it all.
        If takeover is true, dpty was interrupted meanwhile, and some of the output may be missing.
        """
        target, output, exit_code, began = self._other(session), _Ends(), None, timestamp(time.time())
        guards.refuse_if_answering(target.info())
        place = stored_end(files := SessionFiles(target.home, target.id))
        try:
            ran = target.run(command, timeout=timeout, on_output=output.add)
            exit_code, takeover, dropped = ran.exit_code, ran.takeover, ran.dropped
        except TimedOut:
            takeover, dropped = has_had_takeover(files, began), 0
        cursor = place if output.left_out or exit_code is None else None
        result = {"output": output.text(), "exit_code": exit_code, "timed_out": exit_code is None, "cursor": cursor}
        return result | {"takeover": takeover, "dropped_bytes": dropped}

    def send(self, session: str, text: str | None = None, enter: bool = True, keys: list[str] | None = None) -> Result:
        """Type `text`, then Enter, then `keys` (such as ctrl-c, escape, tab, up), without waiting for an answer.

        For interactive programs. Prefer run at a shell's prompt, and ask for an agent.
        """
        if text is None and not keys:
            raise InvalidInput("there is nothing to send; give text or keys")
        target = self._other(session)
        guards.refuse_if_answering(info := target.info(), keys or ())
        if text is not None and info.kind in AGENTS and not info.pipe:  # where a person may have begun a prompt
            from dpty.api import asking

            if not (text and enter) or keys:
                raise InvalidInput("an agent takes a whole prompt, or keys, but not both or part of one; use ask")
            asking.submit(SessionFiles(target.home, target.id), text, target.send)
        else:
            target.send(text, enter=enter, keys=keys or ())
        return {"sent": True}

    def screen(self, session: str) -> Result:
        """What the session's terminal shows now."""
        target = self._client.get(session)
        return _described(target.info()) | {"screen": _clipped(target.screen(), MOST_CHARACTERS)}

    def read(self, session: str, cursor: int | None = None) -> Result:
        """A page of the session's output as plain text: the latest, or from `cursor` (0 is the oldest).

        Pass the result's cursor back to get only what follows.
        """
        from dpty.api import pages

        target = self._client.get(session)
        page = pages.page(SessionFiles(target.home, target.id), cursor and _checked(cursor), MOST_CHARACTERS)
        text = _clipped(page.text, MOST_CHARACTERS)
        return {"text": text, "cursor": page.end, "more": page.has_more, "dropped_bytes": page.dropped}

    def wait(
        self, session: str, pattern: str | None = None, activity: str | None = None, timeout: float = _SECONDS
    ) -> Result:
        """Wait until output since the last input matches `pattern` (a Python regex, which sees the echo too), or until
        `activity` is working, waiting or idle. With neither, until the session's program exits."""
        target, timed_out = self._client.get(session), False
        try:
            target.wait(pattern, activity=activity, timeout=timeout)
        except TimedOut:
            timed_out = True
        return {"timed_out": timed_out} | _described(target.info())

    def ask(self, session: str, text: str, timeout: float = _SECONDS) -> Result:
        """Send a prompt to the coding agent in another session, and get its whole reply.

        If the result has a cursor, or the call times out, get the rest with transcript and last=true.
        """
        notices: list[str] = []
        try:
            reply = self._other(session).ask(text, timeout=timeout, on_waiting=notices.append)
        except TimedOut as error:
            return {"timed_out": True, "note": str(error), "requests": notices[-3:]}
        return _part(reply.text, 0)

    def transcript(self, session: str, last: bool = False, cursor: int = 0) -> Result:
        """The conversation of the coding agent in a session, or with `last` the reply of its latest turn.

        If the result has a cursor, pass it back for the rest.
        """
        target = self._client.get(session)
        if last:
            reply = target.last_reply()
            return _part(reply.text, cursor) | {"outcome": reply.outcome}
        return _part("".join(map(str, target.transcript())), cursor)

    def grep(
        self,
        pattern: str,
        session: str | None = None,
        ignore_case: bool = False,
        fixed: bool = False,
        cursor: int = 0,
        timeout: float = _SECONDS,
    ) -> Result:
        """Search the output and the agents' conversations of one session or all, ended ones too, newest session first.

        `pattern` is a Python regex, unless `fixed`. If the result has a cursor, pass it back for more.
        """
        problems: list[str] = []
        found = self._client.grep(
            pattern,
            None if session is None else [session],
            ignore_case=ignore_case,
            fixed=fixed,
            timeout=timeout,
            on_problem=problems.append,
        )
        with closing(found):
            matches = (
                {
                    "name": each.name,
                    "time": each.time,
                    "source": each.source,
                    "line": _clipped(each.line, _ITEM_CHARACTERS),
                }
                for each in found
            )
            return _some("matches", matches, cursor) | {"unreadable": problems[:5]}

    def stop(self, session: str) -> Result:
        """End a session's program. Its output can still be read."""
        target = self._other(session)
        left = [f"{each.name} (pid {each.pid})" for each in target.stop()]
        return _described(target.info()) | {"left_running": left[:20]}

    def _other(self, reference: str) -> Session:
        session = self._client.get(reference)
        guards.refuse_if_own(session.info(), self._conversation)
        return session


class _Ends:
    """The start and the end of an output of any length."""

    def __init__(self) -> None:
        self._kept, self.left_out = bytearray(), 0

    def add(self, data: bytes) -> None:
        self._kept += data
        over = max(0, len(self._kept) - _HEAD_BYTES - _TAIL_BYTES)
        del self._kept[_HEAD_BYTES : _HEAD_BYTES + over]
        self.left_out += over

    def text(self) -> str:
        gap = f"\n[… {self.left_out} bytes left out …]\n".encode() if self.left_out else b""
        return (self._kept[:_HEAD_BYTES] + gap + self._kept[_HEAD_BYTES:]).decode(errors="replace")


def _described(info: SessionInfo) -> Result:
    fields = {name: getattr(info, name) for name in _SHOWN} | {"command": " ".join(info.command)}
    return {
        name: _clipped(value, _ITEM_CHARACTERS) if isinstance(value, str) else value for name, value in fields.items()
    }


def _checked(cursor: int) -> int:
    if not 0 <= cursor <= sys.maxsize:
        raise InvalidInput(f"{cursor} is not a cursor; pass one from an earlier result")
    return cursor


def _clipped(text: str, most: int) -> str:
    over = len(text) - most
    return f"{text[: most // 2]}[… {over} characters left out …]{text[-most // 2 :]}" if over > 0 else text


def _part(text: str, cursor: int) -> Result:
    end = _checked(cursor) + MOST_CHARACTERS
    return {"text": text[cursor:end], "cursor": end if end < len(text) else None}


def _some(key: str, items: Iterable[Result], cursor: int) -> Result:
    found: list[Result] = []
    room = MOST_CHARACTERS
    for item in islice(items, _checked(cursor), None):
        if (room := room - len(json.dumps(item, ensure_ascii=False))) < 0 and found:
            return {key: found, "cursor": cursor + len(found)}
        found.append(item)
    return {key: found, "cursor": None}


def main() -> int:
    name, arguments, conversation = json.load(sys.stdin.buffer)
    try:
        seconds = checks.check_seconds(arguments.get("timeout", _SECONDS))
        if seconds > _MOST_SECONDS:
            raise InvalidInput(f"a timeout can be at most {_MOST_SECONDS} seconds; call again when it has passed")
        signal.alarm(int(seconds) + _SPARE_SECONDS)  # ends even a pattern that would take for ever
        text, status = json.dumps(getattr(Tools(conversation), name)(**arguments), ensure_ascii=False), 0
    except (DptyError, OSError) as error:
        text, status = _clipped(str(error), MOST_CHARACTERS), 1
    write(text.encode(errors="replace"))
    return status


if __name__ == "__main__":
    os._exit(main())
