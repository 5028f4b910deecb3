"""Permission requests of an agent on a terminal.

One comes from the agent's hook if it has one, and is answered through it. Otherwise it is read from
the screen while the agent says that it is asking, and answered with a key, but only after checking
that the very same dialog is still there.

Any key at the terminal ends a request's id, since it may have answered the dialog, and the next may look the same.
A dialog that is still there afterwards is listed afresh.
"""

from __future__ import annotations

import time
from functools import partial

from dpty.agents.base import Dialog
from dpty.errors import Conflict
from dpty.keeper.loop import Timer
from dpty.keeper.tasks import sleep, spawn
from dpty.keeper.watch.requests import ALLOW, DENIED, DENY, EXPIRED
from dpty.messages import HookAnswer
from dpty.screen import keys, restore
from dpty.system import streams
from dpty.values import Any, Frozen, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent
    from dpty.keeper.display import Display
    from dpty.keeper.loop import Loop
    from dpty.keeper.relay import Relay
    from dpty.keeper.server import Peer
    from dpty.keeper.watch.activity import Activity
    from dpty.keeper.watch.requests import Requests, Responder
    from dpty.keeper.watch.sight import Sight
    from dpty.keeper.watch.typist import Typist
    from dpty.keeper.watch.watcher import Watcher

_STEADY_SECONDS = 0.6  # also leaves time for a hook to report the request instead
_VANISH_SECONDS = 1.5  # for an answered dialog to leave the screen
_UNSHOWN_SECONDS = 3.0  # after which a dialog that has not appeared is taken never to
_RETURN_SECONDS = 5.0
_RECHECK_SECONDS = 0.2
_SETTLED = "answered in the agent, or withdrawn"
_TYPED_AT = "a key was pressed at the terminal"


class Sighting(Frozen):
    dialog: Dialog | None  # None while the agent says that it is asking, and shows nothing that we know
    since: float


class Shown(Frozen):
    request: str
    dialog: Dialog | None
    typed_at: float  # the last key before it was listed


def due_at(sighting: Sighting, *, answers_dialogs: bool, answered_at: float) -> float:
    """When to list it as a request. `answered_at` is the last answer, or key that may have been one.

    An agent may hold a dialog back while keys are being pressed, ignores keys just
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


class Hooked(Frozen):
    request: str
    summary: str
    typed_at: float  # the last key before it was listed
    wait: HookedWait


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
        self._hooked: dict[Peer, Hooked] = {}
        self._returning: dict[int, Hooked] = {}  # by pid: those that were waiting on the last keeper
        self._shown: Shown | None = None
        self._sighting: Sighting | None = None

    def memo(self) -> dict[str, Any]:
        waiting = {peer.pid: each for peer, each in self._hooked.items()} | self._returning
        shown = self._shown and vars(self._shown) | {"dialog": self._shown.dialog and vars(self._shown.dialog)}
        return {
            "shown": shown,
            "hooked": [(pid, vars(each) | {"wait": vars(each.wait)}) for pid, each in waiting.items()],
        }

    def recall(self, memo: dict[str, Any]) -> dict[str, Responder | None]:
        """Returns how to answer each request that is still open. A hook that was waiting will connect again."""
        responders: dict[str, Responder | None] = {}
        if (agent := self._watcher.agent) is not None:
            for pid, hooked in memo["hooked"]:
                self._returning[pid] = Hooked(**hooked | {"wait": HookedWait(**hooked["wait"])})
                responders[hooked["request"]] = partial(self._answer_hook, agent, pid)
                Timer(self._loop, partial(self._give_up_on_hook, pid)).start(_RETURN_SECONDS)
        if shown := memo["shown"]:
            dialog = shown["dialog"] and Dialog(**shown["dialog"])
            self._shown = Shown(**shown | {"dialog": dialog})
            responders[shown["request"]] = partial(self._press, agent, dialog) if agent and dialog else None
        return responders

    def on_hook(self, agent: Agent, peer: Peer, summary: str) -> None:
        if (known := self._returning.pop(peer.pid, None)) and known.summary == summary:
            self._hooked[peer] = known
        else:
            self._requests.close(known.request if known else None, _SETTLED)
            self._close_shown("the agent's hook took it over")
            self._list_hooked(agent, peer, summary, HookedWait(opened_at=time.monotonic()))
        peer.gone.then(lambda: self._close_hooked(peer))
        self._watcher.look_within(0)

    def on_activity(self) -> None:
        self._end_typed_at()
        if self._activity.now != "asking":
            self._sighting = None
            self._close_shown(_SETTLED)

    def review(self, sight: Sight) -> None:
        self._end_typed_at()
        self._review_hooked(sight)
        agent, now, shown = sight.agent, time.monotonic(), self._shown
        if self._activity.now != "asking" or self._hooked or self._returning:
            return
        dialog = agent.dialog(sight.view.text) if agent else None
        if self._sighting is None or self._sighting.dialog != dialog:
            self._sighting = Sighting(dialog=dialog, since=now)
        if shown and shown.request in self._requests.open and shown.dialog == dialog:
            return
        answered_at = max(self._requests.answered_at, self._relay.typed_at)
        due = due_at(self._sighting, answers_dialogs=bool(agent and agent.answers_dialogs), answered_at=answered_at)
        if now < due:
            self._watcher.look_within(due - now)
            return
        self._close_shown(_SETTLED)
        if agent and dialog:
            request = self._requests.add(dialog.summary, lambda verdict, why: self._press(agent, dialog, verdict, why))
        else:
            request = self._requests.add(f"{agent.name if agent else 'the program'} is asking for permission", None)
        self._shown = Shown(request=request, dialog=dialog, typed_at=self._relay.typed_at)

    def _end_typed_at(self) -> None:
        driver = self._relay.driver
        by = f"the attached terminal ({driver.tty})" if driver and driver.tty else "the attached terminal"
        listings: list[Shown | Hooked | None] = [self._shown, *self._hooked.values(), *self._returning.values()]
        for listing in listings:
            if listing and listing.typed_at != self._relay.typed_at:
                self._requests.close(listing.request, _TYPED_AT, by=by)

    def _list_hooked(self, agent: Agent, peer: Peer, summary: str, wait: HookedWait) -> None:
        request = self._requests.add(summary, partial(self._answer_hook, agent, peer.pid))
        self._hooked[peer] = Hooked(request=request, summary=summary, typed_at=self._relay.typed_at, wait=wait)

    async def _answer_hook(self, agent: Agent, pid: int, verdict: str, why: str | None) -> None:
        asked = self._returning.get(pid)
        while pid in self._returning:
            await sleep(self._loop, 0.01)
        peer = next((each for each in self._hooked if each.pid == pid), None)
        if peer is None or (asked and asked.request not in self._requests.open):
            raise Conflict("the request is no longer open; see dpty requests")
        peer.send(
            HookAnswer(answer=agent.hook_answer(verdict == ALLOW, why or (DENIED if verdict == DENY else EXPIRED)))
        )
        del self._hooked[peer]

    def _give_up_on_hook(self, pid: int) -> None:
        if hooked := self._returning.pop(pid, None):
            self._requests.close(hooked.request, _SETTLED)
            self._watcher.look_within(0)

    def _review_hooked(self, sight: Sight) -> None:
        for peer, hooked in [*self._hooked.items()]:
            if sight.at < hooked.wait.opened_at:  # this look began before the hook called
                self._watcher.look_within(0)
                continue
            wait = follow_wait(hooked.wait, self._activity.now, sight.seen.since, sight.at)
            if wait is None or not sight.agent:
                self._close_hooked(peer)
                continue
            self._hooked[peer] = replace(hooked, wait=wait)
            if not wait.has_begun and sight.at < wait.opened_at + _UNSHOWN_SECONDS:
                self._watcher.look_within(_RECHECK_SECONDS)
            if hooked.request in self._requests.open or not self._relay.run:
                continue
            if (pause := self._relay.typed_at + _VANISH_SECONDS - sight.at) > 0:
                self._watcher.look_within(pause)
            else:
                self._list_hooked(sight.agent, peer, hooked.summary, wait)

    async def _press(self, agent: Agent, dialog: Dialog, verdict: str, why: str | None) -> None:
        key, shown, relay = dialog.approve if verdict == ALLOW else dialog.deny, self._shown, self._relay
        text, code = await self._display.ask(
            lambda screen: (restore.text(screen), keys.encode_key(screen, key)), ("", b"")
        )
        is_untouched = shown and self._shown is shown and shown.typed_at == relay.typed_at
        if not (is_untouched and agent.dialog(text) == dialog):
            raise Conflict("the agent's dialog has changed; attach to answer it")
        # A key that is still on its way would take this dialog, and leave ours for the next.
        if not relay.run or relay.inlet.size or streams.unread_input(relay.run.ends.theirs[0]):
            raise Conflict("the agent has yet to read earlier keys; try again, or attach to answer it")
        relay.inlet.write(code)
        self._activity.expect_work()
        if why:
            spawn(self._loop, self._typist.explain(why))

    def _close_shown(self, reason: str) -> None:
        if self._shown:
            self._requests.close(self._shown.request, reason)
            self._shown = None

    def _close_hooked(self, peer: Peer) -> None:
        if hooked := self._hooked.pop(peer, None):
            self._requests.close(hooked.request, _SETTLED)
            peer.send(HookAnswer())
            peer.finish()
