"""Permission requests of an agent on a terminal.

One comes from the agent's hook if it has one, and is answered through it. Otherwise it is read from
the screen while the agent says that it is asking, and answered with a key, but only after checking
that the very same dialog is still there.
"""

from __future__ import annotations

import time

from dpty.errors import Conflict
from dpty.keeper.loop import Timer
from dpty.keeper.watch.requests import ALLOW, DENIED, DENY, EXPIRED
from dpty.screen import keys, restore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.agents.base import Agent, Dialog
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.relay import Relay
    from dpty.keeper.server import Peer
    from dpty.keeper.watch.activity import Activity
    from dpty.keeper.watch.requests import Request, Requests

_STEADY_SECONDS = 0.6  # also leaves time for a hook to report the request instead
_VANISH_SECONDS = 1.5  # for an answered dialog to leave the screen
_UNSHOWN_SECONDS = 3.0  # after which a dialog that has not appeared is taken never to
_SETTLED = "answered in the agent, or withdrawn"


class Dialogs:
    def __init__(self, loop: Loop, relay: Relay, requests: Requests, activity: Activity) -> None:
        self._relay, self._requests, self._activity = relay, requests, activity
        self.look_again: Callback = lambda: None
        self.explain: Callable[[str], object] = lambda _why: None
        self._timer = Timer(loop, lambda: self.look_again())
        self._hooked: dict[Request, tuple[Peer, list[object]]] = {}  # with the wait that each was seen in
        self._shown: tuple[Request, Dialog | None] | None = None
        self._sighting: tuple[Dialog | None, float] | None = None  # what is on the screen, and since when

    def on_hook(self, agent: Agent, peer: Peer, summary: str) -> None:
        def respond(verdict: str, why: str | None) -> None:
            message = why or (DENIED if verdict == DENY else EXPIRED)
            peer.send({"answer": agent.hook_answer(verdict == ALLOW, message)})

        self._close_shown("the agent's hook took it over")
        request = self._requests.add(summary, respond)
        self._hooked[request] = (peer, [])
        peer.on_close.append(lambda: self._close_hooked(request))
        self._timer.within(0)

    def on_activity(self) -> None:
        if self._activity.now != "asking":
            self._sighting = None
            self._close_shown(_SETTLED)

    def review(self, agent: Agent | None, screen: str, since: object) -> None:
        self._review_hooked(since)
        self.on_activity()
        now = time.monotonic()
        if self._activity.now != "asking" or self._hooked:
            return
        dialog = agent.dialog(screen) if agent else None
        if self._shown and self._shown[0] in self._requests.open and dialog in (None, self._shown[1]):
            return
        if self._sighting is None or self._sighting[0] != dialog:
            self._sighting = (dialog, now)
        # An agent may hold a dialog back while keys are being pressed, and ignores keys just after showing it.
        is_awaited = agent and agent.answers_dialogs and not dialog
        due = self._sighting[1] + (_UNSHOWN_SECONDS if is_awaited else _STEADY_SECONDS)
        if self._requests.answered_at > self._sighting[1]:
            due = self._requests.answered_at + _VANISH_SECONDS
        if now < due:
            self._timer.within(due - now)
            return
        self._close_shown(_SETTLED)
        if agent and dialog:
            request = self._requests.add(dialog.summary, lambda verdict, why: self._press(agent, dialog, verdict, why))
        else:
            request = self._requests.add(f"{agent.name if agent else 'the program'} is asking for permission", None)
        self._shown = (request, dialog)

    def _review_hooked(self, since: object) -> None:
        """A hook is left running when the user answers in the dialog, so its request ends with that wait."""
        activity = self._activity.now
        for request, (_, wait) in [*self._hooked.items()]:
            left = request.opened_at + _UNSHOWN_SECONDS - time.monotonic()
            if activity in ("asking", "waiting") and not wait:
                wait.append(since)
            elif request not in self._requests.open or (wait and (wait != [since] or activity in ("working", "idle"))):
                self._close_hooked(request)
            elif not wait and left > 0:
                self._timer.within(min(left, 0.2))
            elif not wait and since is not None:
                self._close_hooked(request)

    def _press(self, agent: Agent, dialog: Dialog, verdict: str, why: str | None) -> None:
        recorder = self._relay.recorder
        if agent.dialog(recorder.ask(restore.text, "")) != dialog:
            raise Conflict("the agent's dialog has changed; attach to answer it")
        key = dialog.approve if verdict == ALLOW else dialog.deny
        self._relay.inlet.write(recorder.ask(lambda screen: keys.encode_key(screen, key), b""))
        self._activity.expect_work()
        if why:
            self.explain(why)

    def _close_shown(self, reason: str) -> None:
        if self._shown:
            self._requests.close(self._shown[0], "closed", reason)
            self._shown = None

    def _close_hooked(self, request: Request) -> None:
        if request in self._hooked:
            peer, _ = self._hooked.pop(request)
            self._requests.close(request, "closed", _SETTLED)
            peer.finish()
