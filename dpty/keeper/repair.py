"""Putting back a running session's files when someone deletes them, so that it stays reachable."""

from __future__ import annotations

import os
import signal

from dpty.keeper.loop import Timer
from dpty.store import journal, state
from dpty.store.program import Program
from dpty.system import sockets
from dpty.system.deletion import DeletionWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.keeper import Keeper

_SETTLE_SECONDS = 0.3  # lets an `rm -r` finish
_VITAL = (state.LOCK, state.TOKEN, state.ENVIRONMENT, state.STATUS, state.RECORD, sockets.NAME, journal.OUTPUT)


class Repair:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self._ledger = keeper, keeper.ledger
        self._timer = Timer(keeper.loop, self._check)
        self._watch: DeletionWatch | None = None
        keeper.loop.on_signal(signal.SIGIO, self._on_deletion)
        self._ledger.attempt("watch", "cannot watch for deleted files", self._start_watching)

    def _start_watching(self) -> None:
        if self._watch and self._watch.fd is not None:
            self._keeper.loop.forget(self._watch.fd)
        self._watch = DeletionWatch(self._ledger.files.folder.fd)
        if self._watch.fd is not None:
            self._keeper.loop.readers[self._watch.fd] = self._on_deletion

    def _on_deletion(self) -> None:
        if self._watch:
            self._watch.clear()
        self._timer.within(_SETTLE_SECONDS)

    def _check(self) -> None:
        files = self._ledger.files
        missing = [name for name in _VITAL if not files.folder.stat(name)]
        is_running = self._ledger.status.state == "running"
        # If even the state directory's parent has gone, as with a temporary one, nobody is looking for us.
        if not (missing and is_running and os.path.isdir(os.path.dirname(files.home))):
            return
        if self._ledger.attempt("repair", "cannot put back deleted files", lambda: self._rebuild(missing)):
            self._ledger.event("problem", f"put back after being deleted: {', '.join(missing)}")

    def _rebuild(self, missing: list[str]) -> None:
        keeper, files = self._keeper, self._ledger.files
        with state.keepers(files.home, create=True).child(files.id, create=True) as fresh:
            os.dup2(fresh.fd, files.folder.fd, inheritable=False)  # the number may be in SSH_AUTH_SOCK
        self._start_watching()
        self._ledger.rewrite()
        if keeper.relay.run:
            Program.note(files, keeper.relay.run.pid)
        if journal.OUTPUT in missing:
            keeper.recorder.settle()
            keeper.recorder.journal.move_to(files.folder.child(journal.OUTPUT, create=True))
        if keeper.pipe and not files.folder.stat(journal.STDERR):
            keeper.pipe.stderr.move_to(files.folder.child(journal.STDERR, create=True))
        if sockets.NAME in missing:
            keeper.server.rebind()
