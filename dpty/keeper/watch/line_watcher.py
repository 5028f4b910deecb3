"""Permission requests and turns in the JSON lines that pass to and from a program on pipes."""

from __future__ import annotations

from dpty.agents import line_protocols
from dpty.errors import Conflict
from dpty.keeper.watch.requests import ALLOW, DENIED, DENY, EXPIRED
from dpty.protocol import LineSplitter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.relay import Relay
    from dpty.keeper.watch.activity import Activity
    from dpty.keeper.watch.requests import Request, Requests
    from dpty.store import journal

_REMEMBERED = 1024  # settled requests, so that a late answer can be refused
_MARKS = (*line_protocols.MARKS, *line_protocols.TURN_MARKS)


class LineWatcher:
    def __init__(self, relay: Relay, activity: Activity, requests: Requests) -> None:
        self._relay, self._activity, self._requests = relay, activity, requests
        self._lines = LineSplitter()
        self._open: dict[str, tuple[Request, int, bytes]] = {}  # by key, with each line and where it ends
        self._settled: dict[str, None] = {}

    @property
    def is_mid_line(self) -> bool:
        return self._lines.is_mid_line

    def on_exit(self) -> None:
        for key in [*self._open]:
            self._settle(key, "the program ended")

    def open_requests(self) -> list[tuple[int, bytes]]:
        return [(end, line) for _, end, line in self._open.values()]

    def on_output(self, entry: journal.Entry) -> None:
        may_matter = self._lines.is_mid_line or any(mark in entry.data for mark in _MARKS)
        if not may_matter:
            self._lines.feed(entry.data[entry.data.rfind(b"\n") + 1 :], 0)
            return
        for line, end in self._lines.feed(entry.data, entry.at):
            if line and any(mark in line for mark in _MARKS):
                self._on_line(line, end)

    def send(self, line: bytes) -> None:
        """One line, without its newline."""
        message = line_protocols.parse(line)
        key = line_protocols.answered_in(message)
        if key in self._open:
            self._settle(key, "answered by a client")
        elif key in self._settled:
            raise Conflict(f"request {key} is no longer open, so its answer was dropped")
        self._relay.inlet.write(line + b"\n")
        if line_protocols.starts_turn(message) and not self._open:
            self._activity.set("working")

    def _on_line(self, line: bytes, end: int) -> None:
        message = line_protocols.parse(line)
        if asked := line_protocols.request_in(message):

            async def respond(verdict: str, why: str | None) -> None:
                if verdict == ALLOW and asked.allow is None:
                    raise Conflict("this request offers no way to allow it just once; answer it from a client")
                refusal = asked.refusal(why or DENIED) if verdict == DENY else asked.error(EXPIRED)
                self._relay.inlet.write(asked.approval() if verdict == ALLOW else refusal)
                self._settle(asked.key, None)

            self._settle(asked.key, "asked again")
            self._settled.pop(asked.key, None)
            self._open[asked.key] = (self._requests.add(asked.summary, respond), end, line)
            self._activity.set("asking")
        elif key := line_protocols.withdrawn_in(message):
            self._settle(key, "withdrawn by the agent")
        elif line_protocols.ends_turn(message) and not self._open:
            self._activity.set("idle")

    def _settle(self, key: str, reason: str | None) -> None:
        """With no reason, the caller closes the request."""
        if key not in self._open:
            return
        request, _, _ = self._open.pop(key)
        self._settled[key] = None
        if len(self._settled) > _REMEMBERED:
            del self._settled[next(iter(self._settled))]
        if reason:
            self._requests.close(request, "closed", reason)
        if not self._open and self._relay.run:
            self._activity.set("working")
