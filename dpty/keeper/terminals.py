"""The terminals that show a session: letting them in, which of them the program is fitted to, and moving one on."""

from __future__ import annotations

import os

from dpty import messages
from dpty.errors import Conflict, InvalidInput
from dpty.keeper.loop import Timer
from dpty.keeper.tasks import Future, sleep, spawn
from dpty.keeper.viewer import Viewer
from dpty.screen import replies, traits
from dpty.system import terminal
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.display import Display
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.relay import Relay
    from dpty.keeper.server import Peer
    from dpty.keeper.tether import Inheritance
    from dpty.screen.survey import Survey

_AWAIT_TERMINAL_SECONDS = 2.0
_REDRAW_SECONDS = 0.05
_ALERT_RETRY_SECONDS = 0.05


class Terminals:
    def __init__(
        self,
        loop: Loop,
        relay: Relay,
        display: Display,
        recalled: dict[str, Any],
        order: messages.Order | None,
        on_keys: Callable[[bytes], None],
        on_change: Callback,
    ) -> None:
        self._loop, self._relay, self._display, self._recalled = loop, relay, display, recalled
        self._on_keys, self._on_change = on_keys, on_change
        self._surveyed: set[Viewer] = set()  # those whose answers may yet come
        self._unseen: tuple[int, bytes | None] = (-1, None)  # by the last keeper's terminal, and where that ends
        if order.await_terminal if order else recalled["driver"]:
            relay.await_terminal()
            Timer(loop, relay.stop_awaiting).start(_AWAIT_TERMINAL_SECONDS)

    def memo(self) -> dict[str, Any]:
        return {"is_faithful": self._display.is_faithful}

    async def recover(self, found: Inheritance) -> None:
        display = self._display
        unseen = await display.recover(found, answering=not self._recalled["driver"])
        self._unseen = (display.head, unseen)
        display.ask(lambda screen: screen.resize(*display.size), b"")

    async def released(self) -> None:
        """The keeper must not leave before those that are on their way out."""
        for viewer in self._surveyed.difference(self._relay.clients):
            await viewer.released

    async def attach(self, peer: Peer, request: messages.Attach) -> None:
        relay, run = self._relay, self._relay.run
        if peer.fd is None or not os.isatty(peer.fd):
            raise InvalidInput("attaching needs a terminal; use dpty logs or dpty send")
        if run and os.fstat(peer.fd).st_rdev == os.fstat(run.ends.theirs[0]).st_rdev:
            raise Conflict("this terminal is that session's own; detach first")
        if request.returning and not request.read_only and relay.driver:
            peer.send(messages.Farewell(end="replaced"))  # while it had no keeper
            return
        viewer = Viewer(self._loop, relay, self._display, peer, request, self._on_keys, self._on_survey)
        relay.add(viewer)  # first, so that whatever fails now, its descriptor is released
        if not viewer.read_only:
            relay.replace_driver()
            self._resize(terminal.size(viewer.fd))
        is_back = request.returning and peer.pid == self._recalled.get("driver") and not viewer.read_only
        if not (viewer.read_only or is_back):
            self._report_attachment(is_attached=True)  # before the picture, so that it comes before the user's keys
        if request.returning:
            viewer.carry_on(self._unseen[1] if is_back and self._unseen[0] == self._display.head else None)
        else:
            self._surveyed.add(viewer)
            viewer.paint()
        viewer.listen(True)
        if not viewer.read_only:
            self._unseen = (-1, None)
            relay.attach(viewer, None if is_back else "a terminal attached")
            viewer.note_place()
        if not self._display.is_faithful:
            await self.ask_to_redraw()

    def switch(self, request: messages.Switch) -> None:
        if not self._relay.driver:
            raise Conflict("no terminal is attached to this session, so there is none to move; use dpty attach")
        self._relay.remove(self._relay.driver, "switched", messages.Farewell(end="switched", switch=vars(request)))

    def alert(self, peer: Peer, data: bytes) -> None:
        async def show(viewer: Viewer) -> None:
            while viewer in self._relay.clients:
                fitted = self._display.ask(lambda screen: data if screen.terminal.between_sequences else None, None)
                viewer.insert(fitted)
                if await fitted is not None:
                    return
                await sleep(self._loop, _ALERT_RETRY_SECONDS)

        for viewer in self._viewers():
            if viewer.peer is peer:
                spawn(self._loop, show(viewer))

    def insert(self, drawn: Future[bytes] | Future[bytes | None]) -> None:
        """Show on every terminal what the display is making at this point in the output."""
        for viewer in self._viewers():
            viewer.insert(drawn)

    def fit(self) -> None:
        """Some terminal's size may have changed."""
        if isinstance(driver := self._relay.driver, Viewer):
            self._resize(terminal.size(driver.fd), is_reported=driver.traits.has(traits.SIZE_REPORTS))
            self._on_change()

    def on_attachment(self) -> None:
        if self._relay.driver is None:
            self._report_attachment(is_attached=False)

    async def ask_to_redraw(self) -> None:
        """Programs redraw only for a real change of size."""
        display = self._display
        if run := self._relay.run:
            terminal.set_size(run.ends.output, (display.size[0] - 1, *display.size[1:]))
            await sleep(self._loop, _REDRAW_SECONDS)
            if self._relay.run is run:
                terminal.set_size(run.ends.output, display.size)
                self._tell_program(display.resize(display.size))

    def _viewers(self) -> list[Viewer]:
        return [client for client in self._relay.clients if isinstance(client, Viewer)]

    def _resize(self, size: terminal.Size | None, *, is_reported: bool = False) -> None:
        """`is_reported`: the terminal itself tells a program that has asked for size reports."""
        if size and size != self._display.size:
            report = self._display.resize(size)
            if self._relay.run:
                terminal.set_size(self._relay.run.ends.output, size)
            if not is_reported:
                self._tell_program(report)

    def _tell_program(self, report: Future[bytes]) -> None:
        run = self._relay.run
        report.then(lambda: self._relay.reply(report.result() if self._relay.run is run else b""))

    def _report_attachment(self, *, is_attached: bool) -> None:
        report = self._display.ask(lambda screen: replies.on_attachment(screen.terminal, is_attached=is_attached), b"")
        self._tell_program(report)

    def _on_survey(self, viewer: Viewer, survey: Survey) -> None:
        self._surveyed.discard(viewer)
        is_latest = not viewer.read_only and self._relay.driver in (viewer, None)
        if is_latest and (found := survey.found(self._display.traits)) != self._display.traits:
            spawn(self._loop, self._adopt(found))

    async def _adopt(self, found: traits.Traits) -> None:
        display = self._display
        has_new_colours = found.colours != display.traits.colours
        self.insert(correction := display.adopt(found))
        if has_new_colours:
            self._tell_program(display.ask(lambda screen: replies.on_new_colours(screen.terminal, found), b""))
        if await correction is None:
            await self.ask_to_redraw()
