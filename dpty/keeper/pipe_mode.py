"""A program on pipes that carry JSON lines. It has no screen, and its stderr has a journal of its own."""

from __future__ import annotations

import os

from dpty import limits, messages
from dpty.agents import line_protocols
from dpty.errors import Conflict, InvalidInput, TimedOut
from dpty.keeper.mode import Mode
from dpty.keeper.progress import STUCK_SECONDS, Progress
from dpty.keeper.recorder import Recorder
from dpty.keeper.run import Ends, Run
from dpty.keeper.tasks import sleep
from dpty.keeper.watch.line_watcher import LineWatcher
from dpty.keeper.watch.sight import View
from dpty.store import journal
from dpty.system import streams
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.life import Life
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.server import Peer
    from dpty.keeper.tether import Inheritance, Tether
    from dpty.system.folder import Folder
    from dpty.system.terminal import Size

_SIZE = (80, 24, 0, 0)
_FIRST_CHECK, _LAST_CHECK = 0.001, 0.05
_EXITING_SECONDS = 5.0  # for a program that has closed its input to turn out to be ending


def _last_line(session: Folder, end: int) -> bytes:
    """As much of a line as the journal has before this offset."""
    folder, reach = session.child(journal.OUTPUT), 4096
    while True:
        data = b"".join(entry.data for entry in journal.read(folder, max(0, end - reach), end))
        if b"\n" in data or reach > min(end, limits.INPUT_BYTES):
            return data.rpartition(b"\n")[2]
        reach *= 16


class PipeMode(Mode):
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
        self._lines = LineWatcher(self.relay, self.activity, self.requests, on_change)
        folder = ledger.files.folder.child(journal.STDERR, create=True)
        self._stderr = journal.Writer(folder, ledger.setting("journal_max_bytes") // 8, _SIZE[:2])
        self._was_cut_off = bool(order and _last_line(ledger.files.folder, self.recorder.end))  # by a power cut
        self._is_leaving = False
        self._left_input = 0  # bytes that the last run never read

    @property
    def size(self) -> Size:
        return _SIZE

    def memo(self) -> dict[str, Any]:
        return super().memo() | {"lines": self._lines.memo()}

    async def recover(self, found: Inheritance, run: Run | None) -> None:
        memo, end, files = self._recalled, self.recorder.end, self._ledger.files
        unfinished = await self._ledger.on_disk(lambda: _last_line(files.folder, end))
        self.requests.recall(memo["requests"], self._lines.recall(memo["lines"], unfinished))
        await self.recorder.recover(found, answering=False)
        await super().recover(found, run)
        await self._ledger.attempt(
            "stderr", "cannot journal stderr", lambda: self._stderr.append(found.taken["errors"][1])
        )
        if run:
            self._listen_to_errors(run)
            if self.recorder.spool.sending[1] % 2:  # the last keeper may have written only part of a line
                self.relay.inlet.write(b"\n")

    async def hand_over(self) -> None:
        if self.relay.run and self.relay.run.ends.errors is not None:
            self._is_leaving = True
            self._loop.forget(self.relay.run.ends.errors)
        await super().hand_over()
        await self._ledger.attempt("stderr", "cannot sync stderr", self._stderr.sync)

    def open_ends(self) -> Ends:
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        return Ends(input=to_stdin, output=from_stdout, errors=from_stderr, theirs=(stdin, stdout, stderr))

    def connect(self, run: Run, reason: str, *, is_prompted: bool) -> None:
        if reason and self._was_cut_off:
            self.recorder.record(b"\n", False)
        self._was_cut_off = False
        if reason:
            self.recorder.mark(restart=reason)
        super().connect(run, reason, is_prompted=is_prompted)
        self._listen_to_errors(run)

    async def disconnect(self) -> None:
        if (run := self.relay.run) and run.ends.errors is not None:
            self._report_unread_input(run)
            self.relay.disconnect()
            for _ in range(16):
                self._read_errors(run)
            self._loop.forget(run.ends.errors)
        await self.recorder.settled()
        if self._lines.is_mid_line:  # or the next run's first line would be joined to it
            self.recorder.record(b"\n", False)
        await super().disconnect()
        self._lines.on_exit()

    async def save(self) -> None:
        await super().save()
        await self._ledger.attempt("stderr", "cannot sync stderr", self._stderr.sync)

    async def start_again_on_disk(self) -> None:
        await super().start_again_on_disk()
        folder = self._ledger.files.folder
        await self._ledger.on_disk(lambda: self._stderr.move_to(folder.child(journal.STDERR, create=True)))

    async def attach(self, peer: Peer, request: messages.Attach) -> None:
        raise InvalidInput("a pipe session has no terminal to attach to; use dpty logs or dpty send")

    async def follow(self, peer: Peer, request: messages.Follow) -> None:
        await self.recorder.settled()
        asked = tuple((end, os.fsdecode(line)) for end, line in self._lines.open_requests())
        first = messages.Following(at=self.recorder.end, requests=asked, input_at=self.relay.input_at)
        if request.drive:
            self.relay.replace_driver()
        follower = self._add_follower(peer, request, first)
        if request.drive:
            self.relay.attach(follower, "a client attached")

    async def send(self, peer: Peer, request: messages.Send, body: bytes) -> None:
        if request.keys or not request.enter:
            raise InvalidInput("a pipe session takes whole lines, not keys; send text alone")
        self._life.require_running(self._ledger.record.name)
        sender, progress = self.recorder.spool.sending
        if request.serial and sender == peer.pid and 2 * request.serial - 1 <= progress:  # sent to the last keeper too
            if 2 * request.serial - 1 == progress:
                raise Conflict("the keeper ended while passing a line on, so the program may not have had all of it")
            return
        self.relay.note_input()
        lines = body.split(b"\n")
        for at, line in enumerate(lines):
            try:
                await self._send_line(peer, line, request)
            except (Conflict, TimedOut) as error:
                if len(lines) == 1:
                    raise
                raise type(error)(f"line {at + 1} of {len(lines)}: {error} (later lines were not sent)") from None

    async def _send_line(self, peer: Peer, line: bytes, sent: messages.Send) -> None:
        """Holds the sender until the line is in the program's pipe."""
        relay, message, by, is_patient = self.relay, line_protocols.parse(line), None, sent.quiet
        if request := self._lines.request_answered_in(message):
            by = await self.requests.vouch_for(peer)
        await self._hold(peer, is_patient, lambda: not (relay.inlet.size or relay.inlet.broken), "it was not sent")
        # Ids start again with each run, so an answer that was held could meet a request that its sender never saw.
        if self._lines.request_answered_in(message) != request:
            raise Conflict("the request is no longer open, so its answer was dropped")
        inlet, run = relay.inlet, relay.run
        self._note_sending(peer, sent, is_done=False)
        inlet.write(line + b"\n")
        if inlet.broken:  # the program has just ended, and none of it went
            await self._send_line(peer, line, sent)
            return
        self._lines.on_sent(message, by)
        await self._hold(
            peer, is_patient, lambda: not inlet.size, "the rest of the line is queued; do not send it again"
        )
        self._note_sending(peer, sent, is_done=True)
        if inlet.broken and run and (streams.untaken(run.ends.input) != 0 if relay.run is run else self._left_input):
            raise Conflict("the program stopped reading part of the way through a line; send it again")

    def _note_sending(self, peer: Peer, sent: messages.Send, *, is_done: bool) -> None:
        if sent.serial:
            self.recorder.spool.note_sending(peer.pid, 2 * sent.serial - (not is_done))

    async def _hold(self, peer: Peer, is_patient: bool, is_over: Callable[[], bool], outcome: str) -> None:
        relay, progress, pause = self.relay, Progress(), _FIRST_CHECK
        while not is_over():
            self._life.require_running(self._ledger.record.name)
            stuck_for = progress.stuck_for((relay.run, relay.inlet.size))
            if peer.gone.is_done:
                raise Conflict("the sender has gone")
            if relay.run and relay.inlet.broken and stuck_for > _EXITING_SECONDS:
                raise Conflict(f"the program has closed its input, so {outcome}; use dpty restart")
            if stuck_for > STUCK_SECONDS and not is_patient:
                raise TimedOut(f"the program has read nothing for {STUCK_SECONDS} seconds, so {outcome}")
            await sleep(self._loop, pause)
            pause = min(2 * pause, _LAST_CHECK)

    def _report_unread_input(self, run: Run) -> None:
        """It is not kept for the next run, to which it would be the middle of a conversation."""
        self._left_input = unread = self.relay.inlet.size + (streams.untaken(run.ends.input) or 0)
        if unread:
            loss = f"the program ended with {unread} bytes of its input unread"
            self._ledger.event("input-lost", loss, bytes=unread)
            if self.relay.driver:
                self.relay.driver.peer.refuse(Conflict(f"{loss}; send them again"))

    def _make_recorder(self, tether: Tether, found: Inheritance, size: Size) -> Recorder:
        return Recorder(self._loop, self._ledger, tether, found, _SIZE[:2], 0, self._on_recorded)

    def _on_recorded(self, entry: journal.Entry, replies: bytes) -> None:
        self._lines.on_output(entry)
        super()._on_recorded(entry, replies)

    async def _view(self, *, with_text: bool) -> View:
        return View()

    def _listen_to_errors(self, run: Run) -> None:
        if self.relay.run is run and run.ends.errors is not None and not self._is_leaving:
            self._loop.readers[run.ends.errors] = lambda: self._read_errors(run)

    def _read_errors(self, run: Run) -> None:
        """One read at a time is on its way to the disk, so a slow one slows the program rather than fill memory."""
        assert run.ends.errors is not None
        try:
            data = os.read(run.ends.errors, 65536)
        except BlockingIOError:
            return
        self._loop.forget(run.ends.errors)
        if data:
            written = self._ledger.attempt("stderr", "cannot journal stderr", lambda: self._stderr.append(data))
            written.then(lambda: self._listen_to_errors(run))
