"""A program on a pseudo-terminal: its screen, the terminals that attach to it, and typing into it."""

from __future__ import annotations

import os
import time

from dpty import limits, messages
from dpty.errors import DptyError
from dpty.keeper.display import Display
from dpty.keeper.mode import Mode
from dpty.keeper.run import Ends, Run
from dpty.keeper.tasks import spawn
from dpty.keeper.terminals import Terminals
from dpty.keeper.watch.activity import was_quit
from dpty.keeper.watch.dialogs import Dialogs
from dpty.keeper.watch.prompts import Prompts
from dpty.keeper.watch.runner import Runner
from dpty.keeper.watch.sight import Sight, View
from dpty.keeper.watch.typist import Typist
from dpty.screen import keys, restore
from dpty.screen.model import Screen
from dpty.system import terminal
from dpty.system.processes import Process
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.life import Life
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.server import Peer
    from dpty.keeper.tether import Inheritance, Tether
    from dpty.store.journal import Entry


class TerminalMode(Mode):
    recorder: Display

    def __init__(
        self,
        loop: Loop,
        ledger: Ledger,
        life: Life,
        tether: Tether,
        found: Inheritance,
        order: messages.Order | None,
        on_change: Callback,
    ) -> None:
        super().__init__(loop, ledger, life, tether, found, order, on_change)
        display, relay = self.recorder, self.relay
        self._typist = Typist(
            loop, ledger, life, relay, display, self.watcher, self.activity, self.requests, self.draft
        )
        self._dialogs = Dialogs(loop, relay, display, self.watcher, self._typist, self.activity, self.requests)
        self._prompts = Prompts(loop, ledger, relay, self._recalled.get("prompts", {}), on_change)
        self._runner = Runner(loop, ledger, life, relay, display, self._prompts)
        self._has_connected = False
        self._terminals = Terminals(loop, relay, display, self._recalled, order, self._on_keys, on_change)

    @staticmethod
    def rehearse() -> None:
        screen = Screen(80, 24, 100)
        screen.feed(b"\x1b[1mrehearsal")
        if b"rehearsal" not in b"".join(restore.restore(screen)):
            raise DptyError("the screen model does not work")

    def memo(self) -> dict[str, Any]:
        return super().memo() | {
            "dialogs": self._dialogs.memo(),
            "prompts": self._prompts.memo(),
            **self._terminals.memo(),
            "ready_since": self._typist.ready_since,
        }

    async def recover(self, found: Inheritance, run: Run | None) -> None:
        memo = self._recalled
        await self._terminals.recover(found)
        self._has_connected, self._typist.ready_since = True, memo["ready_since"]
        await super().recover(found, run)
        self.requests.recall(memo["requests"], self._dialogs.recall(memo["dialogs"]))
        if run:
            terminal.set_size(run.ends.output, self.size)
        if not (memo["left_for"] or self._ledger.setting("journal_max_bytes")):  # the screen was only in its memory
            spawn(self._loop, self._terminals.ask_to_redraw())

    @property
    def size(self) -> terminal.Size:
        return self.recorder.size

    @property
    def title(self) -> str | None:
        return self.recorder.title

    @property
    def doing(self) -> str | None:
        return self.activity.shown if self._has_agent() else self._prompts.activity

    def doing_for_waiters(self) -> str | None:
        return self.activity.for_waiters if self._has_agent() else self._prompts.activity_for_waiters()

    def is_finish_worth_telling(self) -> bool:
        return self._has_agent() or self._prompts.has_ended_long_command

    def open_ends(self) -> Ends:
        ours, theirs = os.openpty()
        terminal.set_size(ours, self.size)
        terminal.set_erasing(theirs, self._ledger.record.erase)
        return Ends(input=ours, output=ours, theirs=(theirs, theirs, theirs), tty=os.ttyname(theirs))

    def connect(self, run: Run, reason: str, *, is_prompted: bool) -> None:
        if reason:
            self._terminals.insert(self.recorder.begin_run(reason))
        if not self._has_connected:  # the saved screen has the size of the last keeper's
            self._has_connected = True
            self.recorder.resize(self.size)
        super().connect(run, reason, is_prompted=is_prompted)
        self._prompts.begin()

    async def disconnect(self) -> None:
        await super().disconnect()
        self._prompts.end()
        self._on_change()

    def was_quit(self, exit_code: int) -> bool:
        now, is_agent = time.monotonic(), self.watcher.agent and self._ledger.record.kind != "shell"
        return bool(is_agent) and was_quit(exit_code, now - self.relay.typed_at, now - self.activity.signs.dialog_until)

    async def save(self) -> None:
        await super().save()
        await self._terminals.released()

    async def attach(self, peer: Peer, request: messages.Attach) -> None:
        await self._terminals.attach(peer, request)

    def switch(self, request: messages.Switch) -> None:
        self._terminals.switch(request)

    def alert(self, peer: Peer, data: bytes) -> None:
        self._terminals.alert(peer, data)

    def expect_terminal(self) -> None:
        self.recorder.ask(Screen.expand, None, reads_history=True)

    def fit_terminal(self) -> None:
        self._terminals.fit()

    async def follow(self, peer: Peer, request: messages.Follow) -> None:
        def look(screen: Screen) -> tuple[str, bool]:
            return restore.text(screen, unwrap=True), screen.terminal.on_alternate_screen

        text: str | None = None
        is_full_screen, input_at = False, self.relay.input_at
        if request.screen:
            text, is_full_screen = await self.recorder.ask(look, ("", False))
        else:
            await self.recorder.settled()
        recent = self.recorder.unjournaled_since(input_at) if request.screen else None
        first = messages.Following(
            at=self.recorder.end, screen=text, input_at=input_at, full_screen=is_full_screen, since_input=recent
        )
        self._add_follower(peer, request, first)

    async def send(self, peer: Peer, request: messages.Send, body: bytes) -> None:
        await self._typist.send(peer, request, body)

    async def run(self, peer: Peer, line: bytes) -> None:
        await self._runner.run(peer, os.fsdecode(line))

    async def volunteer(self, text: Callable[[], bytes | None]) -> None:
        await self._typist.volunteer(text)

    async def text(self, request: messages.Screen) -> str:
        def read(screen: Screen) -> str:
            return restore.text(screen, scrollback=request.scrollback, ansi=request.ansi, unwrap=request.unwrap)

        return await self.recorder.ask(read, "", reads_history=request.scrollback)

    async def hook(self, peer: Peer, request: messages.Hook) -> None:
        agent = await self.watcher.agent_above(Process(peer.pid))
        if agent and (summary := agent.hook_request(request.payload)):
            self._dialogs.on_hook(agent, peer, summary)
        else:
            await super().hook(peer, request)

    def _has_agent(self) -> bool:
        """Or any program that reports its own activity."""
        return bool(self.watcher.agent or self.activity.now)

    def _on_recorded(self, entry: Entry, replies: bytes) -> None:
        super()._on_recorded(entry, replies)
        self._prompts.on_recorded(entry)

    def _on_attachment(self) -> None:
        super()._on_attachment()
        self._terminals.on_attachment()

    def _on_keys(self, data: bytes) -> None:
        self._typist.before_keys(data)
        if self.relay.type(data):
            self.relay.note_input()
        self.draft.on_keys(data)
        self.watcher.on_keys(data)

    def _make_recorder(self, tether: Tether, found: Inheritance, size: terminal.Size) -> Display:
        return Display(self._loop, self._ledger, tether, found, size, self._on_recorded)

    async def _view(self, *, with_text: bool) -> View:
        def look(screen: Screen) -> tuple[str, bool]:
            return restore.text(screen), keys.accepts_paste(screen)

        text, accepts_paste = await self.recorder.ask(look, ("", False)) if with_text else ("", False)
        return View(text=text, accepts_paste=accepts_paste, title=self.title, signals=(*self.recorder.take_signals(),))

    def _on_sight(self, sight: Sight) -> None:
        for source, text in sight.view.signals:
            if source == "notification" and not self.relay.driver:
                self._ledger.event("notification", text[: limits.TEXT_CHARACTERS])
        for activity in self.activity.read(sight):
            self.activity.set(activity)
            self._dialogs.on_activity()
        self._dialogs.review(sight)
        if self._has_agent():
            self._prompts.on_agent()
        self._on_change()
