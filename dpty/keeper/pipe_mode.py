"""A program on pipes that carry JSON lines. It has no screen, and its stderr has a journal of its own."""

from __future__ import annotations

import os

from dpty import limits, messages
from dpty.errors import Conflict, InvalidInput
from dpty.keeper.mode import Mode
from dpty.keeper.recorder import Recorder
from dpty.keeper.run import Ends, Run
from dpty.keeper.tasks import sleep
from dpty.keeper.watch.line_watcher import LineWatcher
from dpty.keeper.watch.sight import View
from dpty.store import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.life import Life
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.server import Peer
    from dpty.system.terminal import Size

_SIZE = (80, 24, 0, 0)
_CHECK_SECONDS = 0.02


class PipeMode(Mode):
    def __init__(self, loop: Loop, ledger: Ledger, life: Life, order: messages.Order, on_change: Callback) -> None:
        super().__init__(loop, ledger, life, order, on_change)
        self._lines = LineWatcher(self.relay, self.activity, self.requests)
        folder = ledger.files.folder.child(journal.STDERR, create=True)
        self._stderr = journal.Writer(folder, ledger.setting("journal_max_bytes") // 8, _SIZE[:2])

    @property
    def size(self) -> Size:
        return _SIZE

    def open_ends(self) -> Ends:
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        return Ends(input=to_stdin, output=from_stdout, errors=from_stderr, theirs=(stdin, stdout, stderr))

    def connect(self, run: Run, reason: str, *, is_prompted: bool) -> None:
        if reason:
            self.recorder.mark(restart=reason)
        super().connect(run, reason, is_prompted=is_prompted)
        self._listen_to_errors(run)

    async def disconnect(self) -> None:
        if (run := self.relay.run) and run.ends.errors is not None:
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
        while request.quiet and self.relay.inlet.size > limits.INPUT_BYTES and not peer.gone.is_done:
            await sleep(self._loop, _CHECK_SECONDS)
        self._life.require_running(self._ledger.record.name)
        self.relay.note_input()
        for line in body.split(b"\n"):
            if self.relay.inlet.size > limits.INPUT_BYTES + limits.MIB or not self.relay.run:
                raise Conflict("the program is not reading its input just now; try again")
            self._lines.send(line)

    def _make_recorder(self, size: Size) -> Recorder:
        return Recorder(self._loop, self._ledger, _SIZE[:2], 0, self._on_recorded)

    def _on_recorded(self, entry: journal.Entry, replies: bytes) -> None:
        self._lines.on_output(entry)
        super()._on_recorded(entry, replies)

    async def _view(self, *, with_text: bool) -> View:
        return View()

    def _listen_to_errors(self, run: Run) -> None:
        if self.relay.run is run and run.ends.errors is not None:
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
