"""A program on a pseudo-terminal: its screen, the terminals that attach to it, and typing into it."""

from __future__ import annotations

import os
import time

from dpty import limits, messages
from dpty.errors import Conflict, DptyError, InvalidInput
from dpty.keeper.display import Display
from dpty.keeper.loop import Timer
from dpty.keeper.mode import Mode
from dpty.keeper.run import Ends, Run
from dpty.keeper.tasks import Future, sleep, spawn
from dpty.keeper.viewer import Viewer
from dpty.keeper.watch.activity import was_quit
from dpty.keeper.watch.dialogs import Dialogs
from dpty.keeper.watch.prompts import Prompts
from dpty.keeper.watch.runner import Runner
from dpty.keeper.watch.sight import Sight, View
from dpty.keeper.watch.typist import Typist
from dpty.screen import keys, replies, restore, traits
from dpty.screen.model import Screen
from dpty.system import terminal
from dpty.system.processes import Process
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.life import Life
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.server import Peer
    from dpty.keeper.tether import Inheritance, Tether
    from dpty.screen.survey import Survey
    from dpty.store.journal import Entry

_AWAIT_TERMINAL_SECONDS = 2.0
_REDRAW_SECONDS = 0.05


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
        self._typist = Typist(loop, ledger, life, relay, display, self.watcher, self.activity, self.requests)
        self._dialogs = Dialogs(loop, relay, display, self.watcher, self._typist, self.activity, self.requests)
        self._prompts = Prompts(loop, ledger, relay, self._recalled.get("prompts", {}), on_change)
        self._runner = Runner(loop, ledger, life, relay, display, self._prompts)
        self._has_connected = False
        self._surveyed: set[Viewer] = set()  # those whose answers may yet come
        self._unseen: tuple[int, bytes | None] = (-1, None)  # by the last keeper's terminal, and where that ends
        if order.await_terminal if order else self._recalled["driver"]:
            relay.await_terminal()
            Timer(loop, relay.stop_awaiting).start(_AWAIT_TERMINAL_SECONDS)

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
            "is_faithful": self.recorder.is_faithful,
            "ready_since": self._typist.ready_since,
        }

    async def recover(self, found: Inheritance, run: Run | None) -> None:
        memo, display = self._recalled, self.recorder
        unseen = await display.recover(found, answering=not memo["driver"])
        self._unseen, self._has_connected, self._typist.ready_since = (display.head, unseen), True, memo["ready_since"]
        display.ask(lambda screen: screen.resize(*self.size), b"")
        await super().recover(found, run)
        self.requests.recall(memo["requests"], self._dialogs.recall(memo["dialogs"]))
        if run:
            terminal.set_size(run.ends.output, self.size)
        if not (memo["left_for"] or self._ledger.setting("journal_max_bytes")):  # the screen was only in its memory
            spawn(self._loop, self._ask_to_redraw())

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
            between = self.recorder.begin_run(reason)
            for viewer in self._viewers():
                viewer.insert(between)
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
        for viewer in self._surveyed.difference(self.relay.clients):  # the keeper must not leave before they do
            await viewer.released

    async def attach(self, peer: Peer, request: messages.Attach) -> None:
        relay, run = self.relay, self.relay.run
        if peer.fd is None or not os.isatty(peer.fd):
            raise InvalidInput("attaching needs a terminal; use dpty logs or dpty send")
        if run and os.fstat(peer.fd).st_rdev == os.fstat(run.ends.theirs[0]).st_rdev:
            raise Conflict("this terminal is that session's own; detach first")
        if request.returning and not request.read_only and relay.driver:
            peer.send(messages.Farewell(end="replaced"))  # while it had no keeper
            return
        viewer = Viewer(self._loop, relay, self.recorder, peer, request, self._on_keys, self._on_survey)
        relay.add(viewer)  # first, so that whatever fails now, its descriptor is released
        if not viewer.read_only:
            relay.replace_driver()
            self._resize(terminal.size(viewer.fd))
        is_back = request.returning and peer.pid == self._recalled.get("driver") and not viewer.read_only
        if not (viewer.read_only or is_back):
            self._report_attachment(is_attached=True)  # before the picture, so that it comes before the user's keys
        if request.returning:
            viewer.carry_on(self._unseen[1] if is_back and self._unseen[0] == self.recorder.head else None)
        else:
            self._surveyed.add(viewer)
            viewer.paint()
        viewer.listen(True)
        if not viewer.read_only:
            self._unseen = (-1, None)
            relay.attach(viewer, None if is_back else "a terminal attached")
            viewer.note_place()
        if not self.recorder.is_faithful:
            await self._ask_to_redraw()

    def fit_terminal(self) -> None:
        if isinstance(driver := self.relay.driver, Viewer):
            self._resize(terminal.size(driver.fd), is_reported=driver.traits.has(traits.SIZE_REPORTS))
            self._on_change()

    async def follow(self, peer: Peer, request: messages.Follow) -> None:
        def look(screen: Screen) -> tuple[str, bool]:
            return restore.text(screen, unwrap=True), screen.terminal.on_alternate_screen

        text: str | None = None
        is_full_screen, input_at = False, self.relay.input_at
        if request.screen:
            text, is_full_screen = await self.recorder.ask(look, ("", False))
        else:
            await self.recorder.settled()
        first = messages.Following(at=self.recorder.end, screen=text, input_at=input_at, full_screen=is_full_screen)
        self._add_follower(peer, request, first)

    async def send(self, peer: Peer, request: messages.Send, body: bytes) -> None:
        await self._typist.send(peer, body if request.text else None, request.enter, request.keys)

    async def run(self, peer: Peer, line: bytes) -> None:
        await self._runner.run(peer, os.fsdecode(line))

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

    def _viewers(self) -> list[Viewer]:
        return [client for client in self.relay.clients if isinstance(client, Viewer)]

    def _resize(self, size: terminal.Size | None, *, is_reported: bool = False) -> None:
        """`is_reported`: the terminal itself tells a program that has asked for size reports."""
        if size and size != self.size:
            report = self.recorder.resize(size)
            if self.relay.run:
                terminal.set_size(self.relay.run.ends.output, size)
            if not is_reported:
                self._tell_program(report)

    async def _ask_to_redraw(self) -> None:
        """Programs redraw only for a real change of size."""
        if run := self.relay.run:
            terminal.set_size(run.ends.output, (self.size[0] - 1, *self.size[1:]))
            await sleep(self._loop, _REDRAW_SECONDS)
            if self.relay.run is run:
                terminal.set_size(run.ends.output, self.size)
                self._tell_program(self.recorder.resize(self.size))

    def _tell_program(self, report: Future[bytes]) -> None:
        run = self.relay.run
        report.then(lambda: self.relay.reply(report.result() if self.relay.run is run else b""))

    def _on_attachment(self) -> None:
        super()._on_attachment()
        if self.relay.driver is None:
            self._report_attachment(is_attached=False)

    def _report_attachment(self, *, is_attached: bool) -> None:
        report = self.recorder.ask(lambda screen: replies.on_attachment(screen.terminal, is_attached=is_attached), b"")
        self._tell_program(report)

    def _on_survey(self, viewer: Viewer, survey: Survey) -> None:
        self._surveyed.discard(viewer)
        is_latest = not viewer.read_only and self.relay.driver in (viewer, None)
        if is_latest and (found := survey.found(self.recorder.traits)) != self.recorder.traits:
            spawn(self._loop, self._adopt(found))

    async def _adopt(self, found: traits.Traits) -> None:
        display = self.recorder
        has_new_colours = found.colours != display.traits.colours
        correction = display.adopt(found)
        for viewer in self._viewers():
            viewer.insert(correction)
        if has_new_colours:
            self._tell_program(display.ask(lambda screen: replies.on_new_colours(screen.terminal, found), b""))
        if await correction is None:
            await self._ask_to_redraw()

    def _on_keys(self, data: bytes) -> None:
        self._typist.before_keys(data)
        if self.relay.type(data):
            self.relay.note_input()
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
