"""Permission requests of an agent on a terminal.

One comes from the agent's hook if it has one, and is answered through it. Otherwise it is read from
the screen while the agent says that it is asking, and answered with a key, but only after checking
that the very same dialog is still there.
"""

from __future__ import annotations

import time

from dpty.errors import Conflict
from dpty.keeper.tasks import spawn
from dpty.keeper.watch.requests import ALLOW, DENIED, DENY, EXPIRED
from dpty.messages import HookAnswer
from dpty.screen import keys, restore
from dpty.values import Frozen, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent, Dialog
    from dpty.keeper.display import Display
    from dpty.keeper.loop import Loop
    from dpty.keeper.relay import Relay
    from dpty.keeper.server import Peer
    from dpty.keeper.watch.activity import Activity
    from dpty.keeper.watch.requests import Request, Requests
    from dpty.keeper.watch.sight import Sight
    from dpty.keeper.watch.typist import Typist
    from dpty.keeper.watch.watcher import Watcher

_STEADY_SECONDS = 0.6  # also leaves time for a hook to report the request instead
_VANISH_SECONDS = 1.5  # for an answered dialog to leave the screen
_UNSHOWN_SECONDS = 3.0  # after which a dialog that has not appeared is taken never to
_RECHECK_SECONDS = 0.2
_SETTLED = "answered in the agent, or withdrawn"


class Sighting(Frozen):
    dialog: Dialog | None  # None while the agent says that it is asking, and shows nothing that we know
    since: float


def is_same_dialog(listed: Dialog, agent: Agent, screen: str) -> bool:
    return agent.dialog(screen) == listed


def due_at(sighting: Sighting, *, answers_dialogs: bool, answered_at: float) -> float:
    """When to list it as a request. An agent may hold a dialog back while keys are being pressed, ignores keys just
    after showing one, and goes on showing one for a moment after it has been answered."""
    if answered_at > sighting.since:
        return answered_at + _VANISH_SECONDS
    is_awaited = answers_dialogs and not sighting.dialog
    return sighting.since + (_UNSHOWN_SECONDS if is_awaited else _STEADY_SECONDS)


class HookedWait(Frozen):
    """A hook is left running when the user answers in the dialog, so its request must end with the agent's wait."""

    opened_at: float
    has_begun: bool = False  # the agent has said that it is waiting
    since: object = None  # which of its waits that was


def follow_wait(wait: HookedWait, activity: str | None, since: object, now: float) -> HookedWait | None:
    """None once the wait is over. `since` is None for an agent whose files say nothing."""
    if wait.has_begun:
        return None if since != wait.since or activity in ("working", "idle") else wait
    if activity in ("asking", "waiting"):
        return replace(wait, has_begun=True, since=since)
    return wait if since is None or now < wait.opened_at + _UNSHOWN_SECONDS else None


class Dialogs:
    def __init__(
        self,
        loop: Loop,
        relay: Relay,
        display: Display,
        watcher: Watcher,
        typist: Typist,
        activity: Activity,
        requests: Requests,
    ) -> None:
        self._loop, self._relay, self._display, self._watcher, self._typist = loop, relay, display, watcher, typist
        self._activity, self._requests = activity, requests
        self._hooked: dict[Request, tuple[Peer, HookedWait]] = {}
        self._shown: tuple[Request, Dialog | None] | None = None
        self._sighting: Sighting | None = None

    def on_hook(self, agent: Agent, peer: Peer, summary: str) -> None:
        async def respond(verdict: str, why: str | None) -> None:
            message = why or (DENIED if verdict == DENY else EXPIRED)
            peer.send(HookAnswer(answer=agent.hook_answer(verdict == ALLOW, message)))

        self._close_shown("the agent's hook took it over")
        request = self._requests.add(summary, respond)
        self._hooked[request] = (peer, HookedWait(opened_at=time.monotonic()))
        peer.gone.then(lambda: self._close_hooked(request))
        self._watcher.look_within(0)

    def on_activity(self) -> None:
        if self._activity.now != "asking":
            self._sighting = None
            self._close_shown(_SETTLED)

    def review(self, sight: Sight) -> None:
        self._review_hooked(sight)
        agent, now = sight.agent, time.monotonic()
        if self._activity.now != "asking" or self._hooked:
            return
        dialog = agent.dialog(sight.view.text) if agent else None
        if self._shown and self._shown[0] in self._requests.open and dialog in (None, self._shown[1]):
            return
        if self._sighting is None or self._sighting.dialog != dialog:
            self._sighting = Sighting(dialog=dialog, since=now)
        answers_dialogs = bool(agent and agent.answers_dialogs)
        if now < (
            due := due_at(self._sighting, answers_dialogs=answers_dialogs, answered_at=self._requests.answered_at)
        ):
            self._watcher.look_within(due - now)
            return
        self._close_shown(_SETTLED)
        if agent and dialog:
            request = self._requests.add(dialog.summary, lambda verdict, why: self._press(agent, dialog, verdict, why))
        else:
            request = self._requests.add(f"{agent.name if agent else 'the program'} is asking for permission", None)
        self._shown = (request, dialog)

    def _review_hooked(self, sight: Sight) -> None:
        for request, (peer, before) in [*self._hooked.items()]:
            if sight.at < before.opened_at:  # this look began before the hook called
                self._watcher.look_within(0)
                continue
            wait = follow_wait(before, self._activity.now, sight.seen.since, sight.at)
            if wait is None or request not in self._requests.open:
                self._close_hooked(request)
                continue
            self._hooked[request] = (peer, wait)
            if not wait.has_begun and sight.at < wait.opened_at + _UNSHOWN_SECONDS:
                self._watcher.look_within(_RECHECK_SECONDS)

    async def _press(self, agent: Agent, dialog: Dialog, verdict: str, why: str | None) -> None:
        key, shown, typed_at = dialog.approve if verdict == ALLOW else dialog.deny, self._shown, self._relay.typed_at
        text, code = await self._display.ask(
            lambda screen: (restore.text(screen), keys.encode_key(screen, key)), ("", b"")
        )
        is_untouched = self._shown is shown and self._relay.typed_at == typed_at  # while the screen was being read
        if not (is_untouched and is_same_dialog(dialog, agent, text)):
            raise Conflict("the agent's dialog has changed; attach to answer it")
        self._relay.inlet.write(code)
        self._activity.expect_work()
        if why:
            spawn(self._loop, self._typist.explain(why))

    def _close_shown(self, reason: str) -> None:
        if self._shown:
            self._requests.close(self._shown[0], "closed", reason)
            self._shown = None

    def _close_hooked(self, request: Request) -> None:
        if request in self._hooked:
            peer, _ = self._hooked.pop(request)
            self._requests.close(request, "closed", _SETTLED)
            peer.finish()
