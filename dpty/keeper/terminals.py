"""The terminals that show a session: letting them in, which of them the program is fitted to, and moving one on."""

from __future__ import annotations

import os
import time

from dpty import messages
from dpty.errors import Conflict, InvalidInput
from dpty.keeper.floor import Floor
from dpty.keeper.loop import Timer
from dpty.keeper.ready_picture import ReadyPicture
from dpty.keeper.tasks import Future, sleep, spawn
from dpty.keeper.viewer import Viewer
from dpty.screen import replies, traits
from dpty.system import terminal
from dpty.values import Any, build, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.display import Display
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.relay import Relay
    from dpty.keeper.server import Peer
    from dpty.keeper.tether import Inheritance
    from dpty.screen.model import Screen
    from dpty.screen.survey import Survey

_AWAIT_TERMINAL_SECONDS = 2.0
_REDRAW_SECONDS = 0.05
_ALERT_RETRY_SECONDS = 0.05
_COMMAND_SECONDS = 5.0  # the longest that a typed command takes to reach us
_TAKEOVER_SECONDS = 30.0  # the longest that a terminal or a command takes to find a new keeper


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
        self._on_change, self._floor = on_change, Floor(loop, relay, on_keys, relay.lead)
        self._driver: Viewer | None = None  # as it was at the last change
        self._entered: tuple[Viewer | None, float] = (None, relay.entered_at)  # an earlier driver's last Enter
        self._was_current: dict[str, bool] = recalled.get("terminals", {})  # for each of the last keeper's
        self._replaced_by: str | None = None  # what has replaced those, if they have yet to come back
        # A terminal is known from one keeper to the next by its client's pid.
        self._was_to_move: int | None = recalled.get("to_move", recalled.get("driver"))
        self._began_at = time.monotonic()
        self._move: dict[str, Any] | None = recalled.get("move")  # the last switch, which may have been cut short
        self._ready_picture = ReadyPicture(loop, display)
        self._held: set[Viewer] = set()  # those whose descriptors we have
        self._unseen: tuple[int, bytes | None] = (-1, None)  # by the last keeper's terminal, and where that ends
        if order.await_terminal if order else recalled["driver"]:
            relay.await_terminal()
            Timer(loop, self._stop_awaiting).start(_AWAIT_TERMINAL_SECONDS)

    def memo(self) -> dict[str, Any]:
        terminals = {viewer.name: viewer.is_current for viewer in self._viewers()}
        moving = {"to_move": self._to_move(), "move": self._move}
        return {"is_faithful": self._display.is_faithful, "terminals": terminals, **moving}

    async def recover(self, found: Inheritance) -> None:
        def mark_places(screen: Screen) -> None:
            for name in current:
                screen.places.mark(name)

        display, current = self._display, [name for name, is_current in self._was_current.items() if is_current]
        display.ask(mark_places, None)  # before the output that they may have missed
        unseen = await display.recover(found, answering=not self._recalled["driver"])
        self._unseen = (display.head, unseen)
        display.ask(lambda screen: screen.resize(*display.size), b"")

    async def released(self) -> None:
        """The keeper must not leave before those that are on their way out."""
        for viewer in self._held.difference(self._relay.clients):
            if viewer.is_being_surveyed:
                await viewer.released

    async def attach(self, peer: Peer, request: messages.Attach) -> None:
        relay, display, run = self._relay, self._display, self._relay.run
        if peer.outlet.broken:
            return  # its client gave up waiting, and the terminal is someone else's again
        if peer.fd is None or not os.isatty(peer.fd):
            raise InvalidInput("attaching needs a terminal; use dpty logs or dpty send")
        if run and os.fstat(peer.fd).st_rdev == os.fstat(run.ends.theirs[0]).st_rdev:
            raise Conflict("this terminal is that session's own; detach first")
        if request.returning and not request.read_only and self._replaced_by:
            peer.send(messages.Farewell(end="replaced", by=self._replaced_by))  # while it had no keeper
            return
        is_taken = any(viewer in relay.attached and not viewer.request.share for viewer in self._viewers())
        if request.rejoins and is_taken and not (request.read_only or request.share or request.returning):
            peer.send(messages.Farewell(end="replaced", by=self._replaced_by))
            return
        known = _traits_in(request)
        viewer = Viewer(self._loop, relay, display, self._floor, peer, request, self._on_survey, self._on_change)
        relay.add(viewer)  # first, so that whatever fails now, its descriptor is released
        self._held.add(viewer)
        viewer.released.then(lambda: self._on_released(viewer))
        if self._move and self._move["pid"] == peer.pid and not request.returning:
            self._move = None
        if not (request.read_only or request.share or request.returning or request.rejoins):
            self._replaced_by = (request.tty or "a terminal") + (f" from {request.origin}" if request.origin else "")
            self._was_to_move = None
            relay.replace_driver(self._replaced_by)
        was_driver = request.returning and peer.pid == self._recalled.get("driver")
        is_back = was_driver or (request.returning and viewer.name in self._was_current)
        leads = not (request.read_only or relay.driver or (is_back and not was_driver and relay.is_awaiting_terminal))
        if leads:
            self._resize(terminal.size(viewer.fd), besides=viewer)
        ready = b"" if request.returning else self._ready_picture.take(viewer.name)
        if leads and not (is_back or ready):
            self._report_attachment(is_attached=True)  # before the picture, so that it comes before the user's keys
        if request.returning:
            viewer.traits = known or (display.traits if was_driver else None)
            is_exact = was_driver and leads and self._unseen[0] == display.head
            viewer.carry_on(
                self._unseen[1] if is_exact else None, was_current=self._was_current.pop(viewer.name, False)
            )
        else:
            viewer.traits = known
            viewer.paint(ready)
            if ready:
                os.sched_yield()  # all else can wait until the terminal has it
            if leads and ready:
                self._report_attachment(is_attached=True)
        viewer.listen(True)
        if leads:
            self._unseen = (-1, None)
        if not request.read_only:
            relay.attach(viewer, None if is_back else "a terminal attached", leads=leads)
        viewer.route()
        if leads:
            self._be_like(known)
        self._on_change()
        self._carry_out_move()
        if not display.is_faithful:
            await self.ask_to_redraw()

    def switch(self, request: messages.Switch) -> None:
        """Once this returns, the terminal moves, under this keeper or a later one."""
        asked = {"switch": vars(request), "submitted_at": self._relay.submitted_at}
        last = self._move if self._move is self._recalled.get("move") else None
        if last and asked.items() <= last.items() and _is_recent(last["at"]):
            return  # its sender did not hear the last keeper's reply
        viewer = self._attached(pid := self._to_move())
        if not (viewer or (pid and pid == self._was_to_move)):
            raise Conflict("no terminal is attached to this session, so there is none to move; use dpty attach")
        if viewer and not viewer.request.terminal:
            raise Conflict("this terminal was attached by an older dpty, which cannot switch; detach, and attach again")
        self._move = asked | {"pid": pid, "at": time.monotonic()}
        self._on_change()
        self._carry_out_move()

    def _to_move(self) -> int | None:
        """The terminal that ended the command with Enter, even if another has typed since."""
        viewer, entered_at = self._entered
        if self._was_to_move and self._relay.entered_at < self._began_at and _is_recent(self._began_at):
            return self._was_to_move
        if entered_at != self._relay.entered_at or time.monotonic() > entered_at + _COMMAND_SECONDS:
            viewer = self._driver
        return viewer.peer.pid if viewer else None

    def _attached(self, pid: int | None) -> Viewer | None:
        return next((each for each in self._viewers() if each.peer.pid == pid and each in self._relay.attached), None)

    def _carry_out_move(self) -> None:
        if self._move and (viewer := self._attached(self._move["pid"])) and viewer.request.terminal:
            self._relay.remove(viewer, "switched", messages.Farewell(end="switched", switch=self._move["switch"]))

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
        self._ready_picture.discard()
        for viewer in self._viewers():
            viewer.amend(drawn)

    def fit(self) -> None:
        """Some terminal's size may have changed."""
        if driver := self._driver:
            is_reported = bool(driver.traits and driver.traits.has(traits.SIZE_REPORTS))
            self._resize(terminal.size(driver.fd), is_reported=is_reported)
            self._on_change()
        for viewer in self._viewers():
            viewer.refit()

    def on_attachment(self) -> None:
        relay, before = self._relay, self._driver
        self._driver = driver = relay.driver if isinstance(relay.driver, Viewer) else None
        if driver is not before and relay.entered_at > self._entered[1]:
            self._entered = (before, relay.entered_at)
        if not relay.attached:
            self._report_attachment(is_attached=False)
        if driver and driver is not before and (before or len(relay.attached) > 1 or not driver.answers_queries):
            has_left = before not in relay.attached
            driver.succeed(None if has_left else before)
            self._resize(terminal.size(driver.fd))
            driver.refit()
            self._be_like(driver.traits if has_left else None)  # which is too slow to do at every turn
            self._on_change()
        for viewer in self._viewers():
            viewer.route()
        self._floor.review()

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

    def _on_released(self, viewer: Viewer) -> None:
        self._held.discard(viewer)
        if viewer.peer.pid == self._was_to_move:
            self._was_to_move = None
        if viewer.request.terminal and all(other.name != viewer.name for other in self._viewers()):
            self._ready_picture.expect(viewer.name)

    def _stop_awaiting(self) -> None:
        if self._relay.attached and not self._relay.driver:  # the last keeper's driver has not come back
            self._relay.lead(self._relay.attached[0])
        self._relay.stop_awaiting()

    def _resize(self, size: terminal.Size | None, *, is_reported: bool = False, besides: Viewer | None = None) -> None:
        """`is_reported`: the terminal itself tells a program that has asked for size reports."""
        if size and size != self._display.size:
            self._ready_picture.discard()
            viewers = [viewer for viewer in self._viewers() if viewer is not besides]
            for viewer in viewers:
                viewer.make_way(size)
            report = self._display.resize(size)
            if self._relay.run:
                terminal.set_size(self._relay.run.ends.output, size)
            if not is_reported:
                self._tell_program(report)
            for viewer in viewers:
                viewer.refit()

    def _tell_program(self, report: Future[bytes]) -> None:
        run = self._relay.run
        report.then(lambda: self._relay.reply(report.result() if self._relay.run is run else b""))

    def _report_attachment(self, *, is_attached: bool) -> None:
        report = self._display.ask(lambda screen: replies.on_attachment(screen.terminal, is_attached=is_attached), b"")
        self._tell_program(report)

    def _on_survey(self, viewer: Viewer, survey: Survey) -> None:
        if not viewer.request.read_only and self._relay.driver in (viewer, None):
            self._be_like(survey.found(self._display.traits))

    def _be_like(self, found: traits.Traits | None) -> None:
        if found and found != traits.UNKNOWN:
            found = replace(found, colours=found.colours or self._display.traits.colours)
            if found != self._display.traits:
                spawn(self._loop, self._adopt(found))

    async def _adopt(self, found: traits.Traits) -> None:
        display = self._display
        has_new_colours = found.colours != display.traits.colours
        self.insert(correction := display.adopt(found))
        if has_new_colours:
            self._tell_program(display.ask(lambda screen: replies.on_new_colours(screen.terminal, found), b""))
        if await correction is None:
            await self.ask_to_redraw()


def _is_recent(at: float) -> bool:
    return time.monotonic() < at + _TAKEOVER_SECONDS


def _traits_in(request: messages.Attach) -> traits.Traits | None:
    try:
        return None if request.traits is None else build(traits.Traits, request.traits)
    except ValueError:
        return None  # it will be asked again
