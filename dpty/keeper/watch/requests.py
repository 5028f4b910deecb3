"""Open permission requests, and the clock that runs on each while nobody is attached.

Only `answer` with ALLOW ever approves. A deadline, an exit or a lost connection never does.
"""

from __future__ import annotations

import os
import shlex
import time

from dpty import limits
from dpty.errors import Conflict
from dpty.keeper.loop import Timer
from dpty.keeper.tasks import Turns, spawn
from dpty.store.events import timestamp
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.relay import Relay

    Responder = Callable[[str, str | None], Awaitable[None]]  # (verdict, why); raises Conflict if it cannot

ALLOW, DENY, EXPIRE = "approved", "denied", "expired"
DENIED = "The user denied this request."
EXPIRED = "Nobody answered this permission request in time, so dpty refused it."


class Request:
    def __init__(self, session_id: str, summary: str, respond: Responder | None) -> None:
        self.id = f"{session_id}-{os.urandom(3).hex()}"
        # Both ends, so that padding cannot hide what a long command ends with.
        half = limits.TEXT_CHARACTERS // 2 - 20
        is_long = len(summary) > limits.TEXT_CHARACTERS
        self.summary = (
            f"{summary[:half]} [{len(summary) - 2 * half} characters left out] {summary[-half:]}"
            if is_long
            else summary
        )
        self.respond = respond  # None if only someone attached can answer
        self.deadline: float | None = None


class Requests:
    def __init__(self, loop: Loop, ledger: Ledger, relay: Relay, on_change: Callback) -> None:
        self._ledger, self._relay, self._on_change = ledger, relay, on_change
        self.open: list[Request] = []
        self.answered_at = 0.0
        self._timer = Timer(loop, lambda: spawn(loop, self._expire()))
        self._answering = Turns(loop)  # or two answers at once would press two keys

    def listed(self) -> tuple[dict[str, Any], ...]:
        return tuple(
            {
                "id": request.id,
                "summary": request.summary,
                "deadline": timestamp(request.deadline) if request.deadline else None,
                "needs_attach": request.respond is None,
            }
            for request in self.open
        )

    def add(self, summary: str, respond: Responder | None) -> Request:
        request = Request(self._ledger.record.id, summary, respond)
        self.open.append(request)
        self._ledger.event("request", request.summary, request=request.id)
        self.update_clocks()
        return request

    def close(self, request: Request, outcome: str, reason: str) -> None:
        if request in self.open:
            self.open.remove(request)
            self._ledger.event(f"request-{outcome}", reason, request=request.id)
            self.update_clocks()

    def close_all(self, reason: str) -> None:
        for request in [*self.open]:
            self.close(request, "closed", reason)

    async def answer(self, request_id: str, verdict: str, why: str | None) -> None:
        async with self._answering:
            request = next((request for request in self.open if request.id == request_id), None)
            if request is None:
                raise Conflict(f"request {request_id} is no longer open; see dpty requests")
            if request.respond is None:
                name = shlex.quote(self._ledger.record.name)
                raise Conflict(f"request {request_id} needs an attach; run dpty attach {name}")
            await request.respond(verdict, why)
            self.answered_at = time.monotonic()
            self.close(request, verdict, EXPIRED if verdict == EXPIRE else why or request.summary)

    def update_clocks(self) -> None:
        allowed = self._ledger.setting("parked_deadline_ms") / 1000
        self._timer.cancel()
        for request in self.open:
            if self._relay.driver or not allowed or request.respond is None:
                request.deadline = None
            else:
                request.deadline = request.deadline or time.time() + allowed
                self._timer.within(request.deadline - time.time())
        self._on_change()

    async def _expire(self) -> None:
        for request in [*self.open]:
            if request.deadline and request.deadline <= time.time():
                try:
                    await self.answer(request.id, EXPIRE, None)
                except Conflict:
                    request.respond = None
        self.update_clocks()
