"""Open permission requests, who may answer them, and the clock that runs on each while nobody is attached.

Only `answer` with ALLOW ever approves, and only a request whose summary shows all of it. A deadline, an exit or a lost
connection never does.
"""

from __future__ import annotations

import os
import shlex
import time
from collections import deque

from dpty import limits
from dpty.errors import Conflict, NotFound
from dpty.keeper.loop import Timer
from dpty.keeper.tasks import Turns, Worker, spawn
from dpty.keeper.watch import callers
from dpty.timestamps import timestamp
from dpty.values import Any, Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Collection

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.relay import Relay
    from dpty.keeper.server import Peer

    Responder = Callable[[str, str | None], Awaitable[None]]  # (verdict, why); raises Conflict if it cannot

ALLOW, DENY, EXPIRE = "approved", "denied", "expired"
DENIED = "The user denied this request."
EXPIRED = "Nobody answered this permission request in time, so dpty refused it."
_REMEMBERED, _HANDED_ON = 1024, 64  # ids that have ended
_STALL_CHECK_SECONDS = 1.0


class Request(Value):
    id: str
    summary: str
    needs_attach: bool  # it cannot be approved from outside, though it may be possible to refuse it
    deadline: float | None = None  # on the wall clock


def shortened(summary: str) -> str:
    """Keeps both ends, so that padding cannot hide what a long command ends with."""
    if len(summary) <= limits.TEXT_CHARACTERS:
        return summary
    half = limits.TEXT_CHARACTERS // 2 - 20
    return f"{summary[:half]} [{len(summary) - 2 * half} characters left out] {summary[-half:]}"


def resolve(prefix: str, open_ids: Collection[str], ended_ids: Collection[str]) -> str:
    """Ended ids count too, or a prefix meant for one of them could answer its successor."""
    found = [each for each in (*open_ids, *ended_ids) if each.startswith(prefix)]
    if not any(each in open_ids for each in found):
        raise Conflict(f"request {prefix[:60]} is no longer open; see dpty requests")
    if len(found) > 1:
        raise NotFound(f"{prefix!r} is ambiguous: it matches {', '.join(found[:5])}; type more of the id")
    return found[0]


class Requests:
    def __init__(self, loop: Loop, ledger: Ledger, relay: Relay, on_change: Callback) -> None:
        self._ledger, self._relay, self._on_change = ledger, relay, on_change
        self.open: dict[str, Request] = {}
        self.answered_at = float("-inf")
        self._responders: dict[str, Responder] = {}  # none for a request that only someone attached can answer
        self._ended: deque[str] = deque(maxlen=_REMEMBERED)
        self._timer = Timer(loop, lambda: spawn(loop, self._expire()))
        self._answering = Turns(loop)  # or two answers at once would press two keys
        self._being_answered: str | None = None
        self._examiner = Worker(loop)

    def listed(self) -> tuple[dict[str, Any], ...]:
        return tuple(
            vars(request) | {"deadline": timestamp(request.deadline) if request.deadline else None}
            for request in self.open.values()
        )

    def memo(self) -> dict[str, Any]:
        """One that is being answered is left out: if we die, its answer may have gone, and must not go twice."""
        standing = [vars(each) for each in self.open.values() if each.id != self._being_answered]
        return {"open": standing, "ended": [*self._ended][-_HANDED_ON:], "answered_at": self.answered_at}

    def recall(self, memo: dict[str, Any], responders: dict[str, Responder | None]) -> None:
        """Only those that somebody has claimed, by naming them in `responders`, stay open."""
        self.open = {each["id"]: Request(**each) for each in memo["open"] if each["id"] in responders}
        self._responders = {each: respond for each, respond in responders.items() if respond and each in self.open}
        self._ended.extend(memo["ended"])
        self.answered_at = memo["answered_at"]
        self.update_clocks()

    def add(self, summary: str, respond: Responder | None, *, can_approve: bool = True) -> str:
        """Returns its id."""
        request_id, shown = f"{self._ledger.record.id}-{os.urandom(3).hex()}", shortened(summary)
        needs_attach = not (respond and can_approve and shown == summary)
        self.open[request_id] = Request(id=request_id, summary=shown, needs_attach=needs_attach)
        if respond:
            self._responders[request_id] = respond
        self._ledger.event("request", shown, request=request_id)
        self.update_clocks()
        return request_id

    def close(self, request_id: str | None, reason: str, *, outcome: str = "closed", by: str | None = None) -> None:
        if request_id in self.open:
            del self.open[request_id]
            self._responders.pop(request_id, None)
            self._ended.append(request_id)
            self._ledger.event(f"request-{outcome}", reason, request=request_id, by=by)
            self.update_clocks()

    def close_all(self, reason: str, *, by: str | None = None) -> None:
        for request_id in [*self.open]:
            self.close(request_id, reason, by=by)

    async def vouch_for(self, peer: Peer) -> str:
        """Who it is, for the event. Raises Conflict if it may not answer."""
        files, program = self._ledger.files, self._relay.run.pid if self._relay.run else None
        caller = await self._examiner.run(lambda: callers.examine(peer.pid, files, program))
        if caller.objection and not self._ledger.setting("agents_may_approve"):
            raise Conflict(
                f"{caller.objection}, so it may not answer a permission request; "
                "the user must answer it, or set agents_may_approve"
            )
        return caller.description

    async def answer(self, prefix: str, verdict: str, why: str | None, by: str | None) -> None:
        async with self._answering:
            request = self.open[resolve(prefix, self.open, self._ended)]
            respond = self._responders.get(request.id)
            if respond is None or (verdict == ALLOW and request.needs_attach):
                name = shlex.quote(self._ledger.record.name)
                how = "answer it from a client of" if self._ledger.record.pipe else "run"
                raise Conflict(f"request {request.id} needs an attach; {how} dpty attach {name}")
            self._being_answered = None if self._ledger.record.pipe else request.id  # there the protocol's id guards it
            self._on_change()
            try:
                await respond(verdict, why)
            finally:
                self._being_answered = None
            self.answered_at = time.monotonic()
            self.close(request.id, EXPIRED if verdict == EXPIRE else why or request.summary, outcome=verdict, by=by)

    def update_clocks(self) -> None:
        allowed, driver = self._ledger.setting("parked_deadline_ms") / 1000, self._relay.driver
        self._timer.cancel()
        for request in self.open.values():
            if (driver and not driver.is_stalled) or not allowed or request.id not in self._responders:
                request.deadline = None
            else:
                request.deadline = request.deadline or time.time() + allowed
                self._timer.within(request.deadline - time.time())
        if driver and allowed and self._responders:
            self._timer.within(_STALL_CHECK_SECONDS)
        self._on_change()

    async def _expire(self) -> None:
        self.update_clocks()  # a stalled terminal may have come back
        for request in [*self.open.values()]:
            if request.deadline and request.deadline <= time.time():
                self._timer.cancel()
                try:
                    await self.answer(request.id, EXPIRE, None, None)
                except Conflict:
                    self._responders.pop(request.id, None)
                    request.needs_attach = True
                self.update_clocks()
