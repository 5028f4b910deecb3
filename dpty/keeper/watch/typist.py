"""`send` on a terminal: typing text and keys in turn, so that an agent really takes them."""

from __future__ import annotations

import os
import time

from dpty import limits
from dpty.agents import hints
from dpty.errors import Conflict, DptyError, Ended, InvalidInput, TimedOut
from dpty.keeper.progress import STUCK_SECONDS, Progress
from dpty.keeper.tasks import Turns, sleep
from dpty.keeper.watch.keystrokes import (
    KEY_SECONDS,
    Reader,
    closed,
    is_interrupt,
    is_slash_command,
    keystrokes,
    pause_before,
)
from dpty.keeper.watch.readiness import BLANK_SECONDS, has_shown, has_started, says_so, stage
from dpty.screen import keys, restore
from dpty.screen.sequences import PASTE_END, PASTE_START
from dpty.system import streams, terminal
from dpty.values import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.agents.base import Agent
    from dpty.keeper.display import Display
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.life import Life
    from dpty.keeper.loop import Loop
    from dpty.keeper.relay import Relay
    from dpty.keeper.run import Run
    from dpty.keeper.server import Peer
    from dpty.keeper.watch.activity import Activity
    from dpty.keeper.watch.draft import Draft
    from dpty.keeper.watch.requests import Requests
    from dpty.keeper.watch.watcher import Watcher
    from dpty.messages import Send

_CHECK_SECONDS = 0.02
_GIVE_UP_SECONDS = 180  # on an agent that never starts
_SHOW_SECONDS = 30.0  # for its first text to appear
_MENU_SECONDS = 5.0  # all of it passes for an alias, which the menu does not name
_DIALOG_SECONDS = 1.0  # for one that has just been answered to leave the screen
_EXPLAIN_SECONDS = _READ_SECONDS = 5.0
_EDITOR_SECONDS = 1.0  # for a shell that is starting, or between commands, to reach its line editor
_INTERRUPTS = (b"\x03", b"\x1b[99;5u", b"\x1b[27;5;99~")  # Ctrl-C: plain, kitty's and xterm's


class Errand(Frozen):
    """One `send`."""

    peer: Peer | None  # None for our own
    interrupts: int  # how many there had been when it came
    is_alone: bool = False  # its Enter must submit nothing that anyone else has typed


class Typist:
    def __init__(
        self,
        loop: Loop,
        ledger: Ledger,
        life: Life,
        relay: Relay,
        display: Display,
        watcher: Watcher,
        activity: Activity,
        requests: Requests,
        draft: Draft,
    ) -> None:
        self._loop, self._ledger, self._life, self._relay, self._display = loop, ledger, life, relay, display
        self._watcher, self._activity, self._requests, self._draft = watcher, activity, requests, draft
        self._turns = Turns(loop)
        self.ready_since = -1.0  # the start of the agent that has been seen to be ready
        self._stage: tuple[float, tuple[bool, ...]] = (-1.0, ())  # an agent's start, and how far it had got
        self._staged_at = 0.0
        self._interrupts = 0
        self._has_pasted = False  # the last text was a paste

    async def send(self, peer: Peer, request: Send, body: bytes) -> None:
        text, enter, names = body if request.text else None, request.enter, request.keys
        for name in names:
            if not keys.is_key(name):
                raise InvalidInput(f"unknown key {name[:40]!r}; use {keys.HELP}")
        if text is None and names and is_interrupt(names[0]) and self._relay.run:
            self._life.require_running(self._ledger.record.name)
            await self._watcher.look()
            await self._press_key(peer, names[0], is_first=True)
            if not (names := names[1:]):
                return
            await sleep(self._loop, KEY_SECONDS)
        errand = Errand(peer=peer, interrupts=self._interrupts, is_alone=request.alone)
        if request.alone and not (text or enter or names):
            await self._await_start(errand)
            return
        async with self._turns:
            await self._send(errand, text, enter, names)

    def before_keys(self, data: bytes) -> None:
        """They come from the attached terminal."""
        if data in _INTERRUPTS:
            self._make_way()
        if self._requests.open:
            self._watcher.look_within(0)  # the agent may print nothing, and the request's id must still end

    async def explain(self, why: str) -> None:
        """Say why a dialog was refused, once the agent is back at its prompt."""
        errand = Errand(peer=None, interrupts=self._interrupts, is_alone=True)
        async with self._turns:
            patience = time.monotonic() + _EXPLAIN_SECONDS
            try:
                while self._activity.now != "idle" and time.monotonic() < patience:
                    await self._pause(errand, _CHECK_SECONDS)
                if self._activity.now == "idle":
                    await self._send(errand, why.encode(errors="replace"), True, ())
            except DptyError as error:  # the refusal itself has been made, and nobody is waiting to hear of this
                self._ledger.event("problem", f"the agent was not told why its request was refused: {error}")

    async def volunteer(self, text: Callable[[], bytes | None]) -> None:
        errand = Errand(peer=None, interrupts=self._interrupts, is_alone=True)
        async with self._turns:
            while not await self._is_ready(for_text=True):
                if self._activity.signs.shows_dialog:
                    return
                await self._pause(errand, _CHECK_SECONDS)
            is_free = not (self._draft.is_shared and await self._has_draft(errand))  # or else the text is our own
            if is_free and (words := text()) is not None:
                await self._type(errand, words, True)
                self._watcher.on_output()

    async def _await_start(self, errand: Errand) -> None:
        """For an `ask`, which has its own time limit, and whose prompt is no answer to a wrapper's question."""
        while not (await self._is_ready(for_text=True, may_be_wrapper=False) or self._activity.signs.shows_dialog):
            await self._pause(errand, 5 * _CHECK_SECONDS)

    async def _send(self, errand: Errand, text: bytes | None, enter: bool, names: tuple[str, ...]) -> None:
        began = time.monotonic()
        while not await self._is_ready(for_text=text is not None):
            if self._activity.signs.shows_dialog and time.monotonic() > began + _DIALOG_SECONDS:
                break
            if self._watcher.agent and time.monotonic() > began + _GIVE_UP_SECONDS:
                raise Conflict(
                    f"the agent has not started in {_GIVE_UP_SECONDS} seconds, so nothing was typed; "
                    "see dpty screen, and attach or use send -k"
                )
            await self._pause(errand, _CHECK_SECONDS)
        if errand.is_alone and (await self._has_draft(errand) if text else self._draft.is_shared):
            raise Conflict(hints.HALF_TYPED.format(self._ledger.files.id))
        if text is not None:
            await self._type(errand, text, enter)
        for at, name in enumerate(names):
            if at or text:
                await self._pause(errand, pause_before(name, self._watcher.agent))
            self._check(errand)
            await self._press_key(errand.peer, name, is_first=text is None and not at)
        self._watcher.on_output()

    async def _press_key(self, peer: Peer | None, name: str, *, is_first: bool) -> None:
        code = await self._encode(name)
        if peer and self._is_asking():
            by = await self._requests.vouch_for(peer)
            self._requests.close_all("a key was sent to the terminal", by=by)
        if is_first:
            self._relay.note_input()
            if is_interrupt(name):
                self._make_way()
        self._press(code)
        self._watcher.on_output()

    def _make_way(self) -> None:
        """For Ctrl-C. The kernel acts on it only when it gets there, and a full terminal takes nothing."""
        self._interrupts += 1
        if not (run := self._relay.run):
            return
        inlet, fd = self._relay.inlet, run.ends.theirs[0]
        if inlet.size or (streams.unread_input(fd) and streams.interrupt_discards_input(fd)):
            streams.discard_input(fd)
        if inlet.size:
            inlet.discard()
            inlet.write(PASTE_END if self._has_pasted else b"")  # or the key would be part of the paste
            self._relay.update_flow()

    async def _type(self, errand: Errand, text: bytes, enter: bool) -> None:
        relay, patience, pressed_at = self._relay, time.monotonic() + _EDITOR_SECONDS, self._draft.pressed_at
        while b"\t" in text and self._is_at_prompt() and self._is_cooked() and time.monotonic() < patience:
            await self._pause(errand, _CHECK_SECONDS)
        accepts_paste, is_full_screen, enter_key = await self._display.ask(
            lambda screen: (
                keys.accepts_paste(screen),
                screen.terminal.on_alternate_screen,
                keys.encode_key(screen, "enter"),
            ),
            (False, False, b"\r"),
        )
        self._check(errand)
        if not (run := relay.run):
            raise Ended("the program ended before anything was typed; see dpty events")
        self._refuse_if_asking("nothing was typed", enter=enter)
        if errand.is_alone and self._draft.pressed_at != pressed_at:
            raise Conflict(hints.HALF_TYPED.format(self._ledger.files.id))
        if relay.inlet.size + len(text) > limits.INPUT_BYTES:
            raise Conflict("the program has yet to read its earlier input; wait, or send less")
        reader = Reader(
            kind=self._ledger.record.kind,
            agent=self._watcher.agent,
            is_cooked=self._is_cooked(),
            accepts_paste=accepts_paste,
            is_full_screen=is_full_screen,
            is_at_prompt=self._is_at_prompt(),
        )
        data, enter_delay = keystrokes(closed(text) if enter and reader.agent else text, reader)
        before, is_in_doubt = self._watcher.view.text, self._is_in_doubt()
        relay.note_input()
        relay.inlet.write(data)
        if not errand.is_alone:  # or a keeper that takes over now would think that the user had carried on
            relay.typed_at = time.monotonic()
        self._draft.on_keys(data, is_alone=errand.is_alone)
        pressed_at = self._draft.pressed_at
        self._has_pasted = data.startswith(PASTE_START)
        if is_in_doubt and text.strip() and (enter or len(text) > 1):  # a key by itself may be for a menu
            await self._await_showing(errand, run, os.fsdecode(text), before)
        if not enter:
            return
        if reader.agent and not reader.is_cooked and is_slash_command(text):
            await self._await_menu(errand, reader.agent, text.decode())
        if enter_delay is not None:
            await self._await_reading(errand, run)
            await self._pause(errand, enter_delay)
            enter_key = await self._encode("enter")
            await self._watcher.look()
            self._check(errand)
            if relay.run is not run:
                raise Ended("the program ended before Enter was pressed; see dpty events")
            self._refuse_if_asking("the text was typed, but not Enter", enter=True)
            if errand.is_alone and self._draft.pressed_at != pressed_at:
                raise Conflict("someone began to type meanwhile, so the text was typed, but not Enter; see dpty screen")
        self._press(enter_key, is_alone=errand.is_alone)
        if reader.is_agent or self._activity.now:
            self._activity.expect_work()

    async def _has_draft(self, errand: Errand) -> bool:
        """Somebody who goes on typing meanwhile has one, whatever the screen says."""
        draft, relay, pressed_at = self._draft, self._relay, self._draft.pressed_at
        while not draft.is_ruled_out:
            is_unread = relay.inlet.size or (relay.run and streams.unread_input(relay.run.ends.theirs[0]))
            shown = await self._display.ask(lambda screen: restore.text(screen, ansi=True), "")
            if draft.pressed_at != pressed_at:
                return True
            agent = None if is_unread else self._watcher.agent
            in_box = agent.input_text(hints.blanked(shown)) if agent else None
            if (is_there := draft.is_there(in_box, time.monotonic())) is not None:
                return is_there
            await self._pause(errand, 5 * _CHECK_SECONDS)
        return False

    def _is_in_doubt(self) -> bool:
        """Only its silence says that the agent has started."""
        is_new = self._watcher.agent and self.ready_since != self._watcher.agent_started_at
        return bool(is_new) and not (self._is_cooked() or self._activity.signs.shows_dialog)

    async def _await_showing(self, errand: Errand, run: Run, text: str, before: str) -> None:
        watcher, patience = self._watcher, time.monotonic() + _SHOW_SECONDS
        while self._relay.run is run and (agent := watcher.agent):
            if has_shown(agent, text, before, watcher.view.text):
                self.ready_since = watcher.agent_started_at
                return
            if time.monotonic() > patience:
                raise Conflict(
                    "the agent has not shown the text, and may have dropped it while starting, "
                    "so Enter was not pressed; see dpty screen"
                )
            await self._pause(errand, _CHECK_SECONDS)
            await watcher.look()

    async def _await_menu(self, errand: Errand, agent: Agent, command: str) -> None:
        patience = time.monotonic() + _MENU_SECONDS
        while not agent.has_menu_for(command, self._watcher.view.text) and time.monotonic() < patience:
            await self._pause(errand, _CHECK_SECONDS)
            await self._watcher.look()

    async def _await_reading(self, errand: Errand, run: Run) -> None:
        relay, progress = self._relay, Progress()
        while relay.run is run and (left := relay.inlet.size + streams.unread_input(run.ends.theirs[0])):
            stuck_for = progress.stuck_for(left)
            if stuck_for > _READ_SECONDS and not relay.inlet.size:
                return  # typed ahead, as a person might
            if stuck_for > STUCK_SECONDS:
                raise TimedOut(
                    f"the program has read nothing for {STUCK_SECONDS} seconds, so the text is queued and Enter was "
                    "not pressed; send -k enter follows it, and send -k ctrl-c discards it"
                )
            await self._pause(errand, _CHECK_SECONDS)

    def _is_at_prompt(self) -> bool:
        run, is_shell = self._relay.run, self._ledger.record.kind == "shell"
        return bool(run and is_shell and run.foreground() == run.pid and not self._watcher.agent)

    def _is_cooked(self) -> bool:
        return bool(self._relay.run and terminal.is_cooked(self._relay.run.ends.output))

    def _is_asking(self) -> bool:
        return bool(self._requests.open) or self._activity.now == "asking"

    async def _is_ready(self, *, for_text: bool, may_be_wrapper: bool = True) -> bool:
        watcher = self._watcher
        await watcher.look()
        self._life.require_running(self._ledger.record.name)
        signs, started_at, now = self._activity.signs, watcher.agent_started_at, time.monotonic()
        if not (run := self._relay.run) or (for_text and signs.shows_dialog):
            return False  # between restarts, or at a dialog that may be about to go
        if not (for_text and (agent := watcher.agent)) or self.ready_since == started_at:
            return True
        view, activity = watcher.view, self._activity.now
        if (reached := (started_at, stage(agent, view))) != self._stage:
            self._stage, self._staged_at = reached, watcher.output_at
        is_sure = says_so(agent, view, activity)
        if self._is_cooked() and not is_sure:  # an agent throws away the lines that wait as it takes the terminal
            return may_be_wrapper and streams.is_being_read(run.ends.tty or "")
        age = now - max(started_at, signs.dialog_until, self._staged_at)
        record = self._ledger.record
        has_history = record.agent_session_id and record.prompt_sent and not record.conversation_is_empty
        if has_history and age < BLANK_SECONDS and not is_sure and agent.is_loading_history(view.text):
            return False
        quiet_for = now - watcher.output_at if watcher.output_at > started_at else 0
        if (is_ready := has_started(agent, view, activity, age=age, quiet_for=quiet_for)) and is_sure:
            self.ready_since = started_at
        return is_ready

    def _refuse_if_asking(self, outcome: str, *, enter: bool) -> None:
        if self._is_asking():
            raise Conflict(f"a permission request is open, so {outcome}; see dpty requests")
        if enter and self._activity.signs.shows_dialog:
            raise Conflict(f"the agent shows a dialog that Enter would answer, so {outcome}; attach, or use send -k")

    async def _pause(self, errand: Errand, seconds: float) -> None:
        await sleep(self._loop, seconds)
        self._check(errand)

    def _check(self, errand: Errand) -> None:
        if errand.peer and errand.peer.gone.is_done:
            raise Conflict("the sender has gone, so nothing more was typed")
        if errand.interrupts != self._interrupts:
            raise Conflict("Ctrl-C was pressed meanwhile, so nothing more was typed; see dpty screen")

    async def _encode(self, name: str) -> bytes:
        code = await self._display.ask(lambda screen: keys.encode_key(screen, name), None)
        if code is None:
            raise Conflict(f"the screen model has failed, so {name} cannot be pressed; see dpty doctor")
        return code

    def _press(self, code: bytes, *, is_alone: bool = False) -> None:
        self._draft.on_keys(code, is_alone=is_alone)
        self._relay.type(code)
        self._watcher.on_keys(code)
