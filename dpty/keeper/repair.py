"""Putting back a running session's files when someone deletes them, so that it stays reachable."""

from __future__ import annotations

import os
import signal

from dpty.keeper.loop import Loop, Timer
from dpty.keeper.tasks import Turns, spawn
from dpty.store import journal, state
from dpty.store.program import Program
from dpty.system import sockets
from dpty.system.deletion import DeletionWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.life import Life
    from dpty.keeper.mode import Mode
    from dpty.keeper.server import Server

_SETTLE_SECONDS = 0.3  # lets an `rm -r` finish
_VITAL = (state.LOCK, state.TOKEN, state.ENVIRONMENT, state.STATUS, state.RECORD, sockets.NAME, journal.OUTPUT)


class Repair:
    def __init__(self, loop: Loop, ledger: Ledger, life: Life, mode: Mode, server: Server) -> None:
        self._loop, self._ledger, self._life, self._mode, self._server = loop, ledger, life, mode, server
        self._timer = Timer(loop, lambda: spawn(loop, self._check()))
        self._turns = Turns(loop)
        self._watch: DeletionWatch | None = None
        loop.on_signal(signal.SIGIO, self._on_deletion)

    def watch(self) -> None:
        if self._watch and self._watch.fd is not None:
            self._loop.forget(self._watch.fd)
        try:
            self._watch = DeletionWatch(self._ledger.files.folder.fd)
        except OSError as error:
            self._ledger.report("watch", f"cannot watch for deleted files: {error.strerror}")
            return
        if self._watch.fd is not None:
            self._loop.readers[self._watch.fd] = self._on_deletion
        self._timer.within(0)  # something may have gone while there was no keeper

    def _on_deletion(self) -> None:
        if self._watch:
            self._watch.clear()
        self._timer.within(_SETTLE_SECONDS)

    async def _check(self) -> None:
        ledger = self._ledger
        async with self._turns:
            missing = await ledger.on_disk(self._missing)
            if not missing or self._life.verdict:
                return
            if await ledger.attempt("repair", "cannot put back deleted files", lambda: self._rebuild(missing)):
                ledger.hold_files()
                self.watch()
                if journal.OUTPUT in missing:
                    await self._mode.start_again_on_disk()
                ledger.event("problem", f"put back after being deleted: {', '.join(missing)}")

    # On the disk's thread

    def _missing(self) -> list[str]:
        files = self._ledger.files
        # If even the state directory's parent has gone, as with a temporary one, nobody is looking for us.
        is_wanted = os.path.isdir(os.path.dirname(files.home))
        return [name for name in _VITAL if is_wanted and not files.folder.stat(name)]

    def _rebuild(self, missing: list[str]) -> None:
        files = self._ledger.files
        self._ledger.rewrite()
        if run := self._mode.relay.run:
            Program.note(files, run.pid)
        if sockets.NAME in missing:
            self._loop.from_thread(self._server.move_to, sockets.listen(files.folder))
