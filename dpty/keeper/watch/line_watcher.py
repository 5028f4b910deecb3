"""Permission requests and turns in the JSON lines that pass to and from a program on pipes."""

from __future__ import annotations

import os
from functools import partial

from dpty.agents import line_protocols
from dpty.errors import Conflict
from dpty.keeper.watch.requests import ALLOW, DENIED, DENY, EXPIRED
from dpty.protocol import LineSplitter
from dpty.values import Any, Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.loop import Callback
    from dpty.keeper.relay import Relay
    from dpty.keeper.watch.activity import Activity
    from dpty.keeper.watch.requests import Requests, Responder
    from dpty.store import journal

_REMEMBERED = 1024  # settled requests, so that a late answer can be refused
_SUBJECTS = 64
_MARKS = (*line_protocols.MARKS, *line_protocols.OTHER_MARKS)


class Parked(Frozen):
    request: str
    line: bytes
    end: int  # the offset after it


class LineWatcher:
    def __init__(self, relay: Relay, activity: Activity, requests: Requests, on_change: Callback) -> None:
        self._on_change, self._seen_to = on_change, 0
        self._relay, self._activity, self._requests = relay, activity, requests
        self._lines = LineSplitter()
        self._open: dict[str, Parked] = {}  # by the protocol's key
        self._settled: dict[str, None] = {}  # until the program uses the key again
        self._subjects: dict[str, dict[str, Any]] = {}

    @property
    def is_mid_line(self) -> bool:
        return self._lines.is_mid_line

    def memo(self) -> dict[str, Any]:
        parked = [(each.request, os.fsdecode(each.line), each.end) for each in self._open.values()]
        return {"open": parked, "settled": [*self._settled], "subjects": self._subjects, "seen_to": self._seen_to}

    def recall(self, memo: dict[str, Any], unfinished: bytes) -> dict[str, Responder | None]:
        """Returns how to answer each request that is still open."""
        self._settled, self._subjects, self._seen_to = dict.fromkeys(memo["settled"]), memo["subjects"], memo["seen_to"]
        self._lines.feed(unfinished, 0)
        responders: dict[str, Responder | None] = {}
        for request, line, end in memo["open"]:
            if asked := line_protocols.request_in(line_protocols.parse(os.fsencode(line)), self._subjects):
                self._open[asked.key] = Parked(request=request, line=os.fsencode(line), end=end)
                responders[request] = partial(self._respond, asked)
        return responders

    def on_exit(self) -> None:
        self._subjects.clear()
        for key in [*self._open]:
            self._requests.close(self._settle(key), "the program ended")

    def open_requests(self) -> list[tuple[int, bytes]]:
        return [(parked.end, parked.line) for parked in self._open.values()]

    def on_output(self, entry: journal.Entry) -> None:
        if not (self._lines.is_mid_line or self._may_matter(entry.data)):
            self._lines.feed(entry.data[entry.data.rfind(b"\n") + 1 :], 0)
            return
        for line, end in self._lines.feed(entry.data, entry.at):
            if line and end > self._seen_to and self._may_matter(line):
                self._on_line(line, end)

    def request_answered_in(self, message: dict[str, Any]) -> str | None:
        """The id of the open request that a client's message answers. Raises Conflict if it comes too late."""
        key = line_protocols.answered_in(message)
        if key in self._settled:
            raise Conflict(f"request {key} is no longer open, so its answer was dropped")
        return self._open[key].request if key in self._open else None

    def on_sent(self, message: dict[str, Any], by: str | None) -> None:
        if (key := line_protocols.answered_in(message)) in self._open:
            self._requests.close(self._settle(key), "answered by a client", by=by)
        elif line_protocols.starts_turn(message) and not self._open:
            self._activity.set("working")

    def _may_matter(self, data: bytes) -> bool:
        return any(mark in data for mark in (_MARKS + line_protocols.ID_MARKS if self._settled else _MARKS))

    def _on_line(self, line: bytes, end: int) -> None:
        message = line_protocols.parse(line)
        if key := line_protocols.asked_in(message):
            self._requests.close(self._settle(key), "asked again")
            self._settled.pop(key, None)
        if asked := line_protocols.request_in(message, self._subjects):
            respond = partial(self._respond, asked)
            request = self._requests.add(asked.summary, respond, can_approve=asked.allow is not None)
            self._open[asked.key], self._seen_to = Parked(request=request, line=line, end=end), end
            self._activity.set("asking")
            self._on_change()
        elif key := line_protocols.finished_in(message):
            self._subjects.pop(key, None)  # it may hold a whole file, and is in every memo
        elif subject := line_protocols.subject_in(message):
            key, details = subject
            _remember(self._subjects, key, self._subjects.pop(key, {}) | details, _SUBJECTS)
        elif key := line_protocols.withdrawn_in(message):
            self._requests.close(self._settle(key), "withdrawn by the agent")
        elif line_protocols.ends_turn(message) and not self._open:
            self._activity.set("idle")

    async def _respond(self, asked: line_protocols.LineRequest, verdict: str, why: str | None) -> None:
        if self._relay.inlet.broken:
            raise Conflict("the program has closed its input, so it cannot be answered; see dpty events")
        refusal = asked.refusal(why or DENIED) if verdict == DENY else asked.error(EXPIRED)
        self._relay.inlet.write(asked.approval() if verdict == ALLOW else refusal)
        self._settle(asked.key)

    def _settle(self, key: str) -> str | None:
        """Returns the request, if there was one, for the caller to close."""
        if not (parked := self._open.pop(key, None)):
            return None
        _remember(self._settled, key, None, _REMEMBERED)
        if not self._open and self._relay.run:
            self._activity.set("working")
        return parked.request


def _remember(memory: dict[str, Any], key: str, value: object, most: int) -> None:
    memory[key] = value
    if len(memory) > most:
        del memory[next(iter(memory))]
