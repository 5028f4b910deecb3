"""Following a shell by its marks: its commands for the history, its directory, and whether it is working or idle.

Output is scanned in the batches in which it is recorded, well away from the path of a keystroke.
"""

from __future__ import annotations

import os
import time

from dpty.keeper.loop import Timer
from dpty.keeper.shell_start import integrated_shell
from dpty.shells import identity, lines, marks
from dpty.shells.progress import PROMPT, RUNNING, Progress, advance, command_line, ends_in_mid_row
from dpty.store import history
from dpty.system import streams, terminal
from dpty.system.processes import Process
from dpty.timestamps import timestamp
from dpty.values import Any, Frozen, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.relay import Relay
    from dpty.store.journal import Entry

_WORKING_SECONDS = 1.0  # a shorter command changes no status and makes no event
_LONG_SECONDS = 10.0  # with no key pressed; the end of a shorter command is not worth a notification
_SETTLE_SECONDS, _SYNC_SECONDS = 0.05, 1.0
_QUIET_SECONDS = 0.2  # after a command's output, before we look whether it has left us unable to see its end
_ECHO_BYTES = 4096


class Command(Frozen):
    """The one that is running, or else the last."""

    began: float = 0.0  # on the wall clock
    start: int = 0  # the offset of its output
    is_kept: bool = False  # in the history
    is_work: bool = True  # rather than an agent, which speaks for itself, or an `exec`
    was_long: bool = False


class Prompts:
    def __init__(self, loop: Loop, ledger: Ledger, relay: Relay, memo: dict[str, Any], on_change: Callback) -> None:
        self._ledger, self._relay, self._on_change = ledger, relay, on_change
        self.progress, self._command = Progress(**memo.get("progress", {})), Command(**memo.get("command", {}))
        self._cwd: str = memo.get("cwd", "")
        self.answered_at: int = memo.get("answered_at", 0)  # input from before this offset has been acted on
        self.shares_row: bool = memo.get("shares_row", False)  # bash's prompt does, with the end of some output
        self._scanner = marks.Scanner(marks.nonce_of(ledger.token), bytes.fromhex(memo.get("held", "")))
        self._history = history.Writer(ledger.files.folder)
        self._recent = b""
        self._settling = self._settled = (0, 0.0)
        self._working, self._settle = Timer(loop, on_change), Timer(loop, self._on_settle)
        self._sync = Timer(loop, lambda: self._write(self._history.sync))
        self._quiet, self._mended = Timer(loop, self._on_quiet), (0, 0.0)
        if self.progress.phase == RUNNING:
            self._working.start(_WORKING_SECONDS)
            self._quiet.start(_WORKING_SECONDS)

    def memo(self) -> dict[str, Any]:
        memo = {"progress": vars(self.progress), "command": vars(self._command), "held": self._scanner.held.hex()}
        return memo | {"cwd": self._cwd, "answered_at": self.answered_at, "shares_row": self.shares_row}

    @property
    def activity(self) -> str | None:
        if self.progress.phase != RUNNING:
            return "idle" if self.progress.phase == PROMPT else None
        if not self._command.is_work:
            return None
        return "idle" if time.time() - self._command.began < _WORKING_SECONDS else "working"

    @property
    def has_ended_long_command(self) -> bool:
        return self.progress.phase == PROMPT and self._command.was_long

    @property
    def is_replaced(self) -> bool:
        run, progress = self._relay.run, self.progress
        may_be = progress.shell and progress.phase != PROMPT
        return bool(run and may_be and identity.is_replaced(Process(run.pid), self._ledger.files.id))

    def activity_for_waiters(self) -> str | None:
        """Idle only once it is clear that no line is on its way to be run."""
        if self.progress.phase != PROMPT:
            return "working" if self.activity == "working" else None
        if self._moment() != self._settled and not self._settle.is_set:
            self._settling = self._moment()
            self._settle.start(_SETTLE_SECONDS)
        return "idle" if self._moment() == self._settled else None

    def has_read_everything(self) -> bool:
        run = self._relay.run
        is_unread = not run or self._relay.inlet.size or streams.unread_input(run.ends.theirs[0])
        return bool(run and not is_unread and run.foreground() == run.pid)

    def begin(self) -> None:
        """A new run of the program."""
        self.progress, self._command = Progress(shell=integrated_shell(self._ledger) or ""), Command()
        at = self._relay.input_at
        if self.progress.shell:
            self._ledger.attempt("history", "cannot record the history", lambda: self._history.launch(at))

    def end(self) -> None:
        self.progress = Progress()
        self._working.cancel()

    def on_agent(self) -> None:
        """An agent is in the foreground."""
        self._command = replace(self._command, is_work=False)

    def on_recorded(self, entry: Entry) -> None:
        if not (self.progress.shell and entry.data):
            return
        held, found = self._scanner.held, self._scanner.feed(entry.data, entry.at)
        shared_row = self.shares_row
        for mark in found:
            if after := advance(self.progress, mark):
                before, self.progress = self.progress, after
                self._on_mark(before, mark, entry)
        if self.shares_row and entry.data.find(b"\n", max(0, self.progress.since - entry.at)) >= 0:
            self.shares_row = False
        self._recent = (self._recent + entry.data[-_ECHO_BYTES:])[-_ECHO_BYTES:]
        if self.progress.phase == RUNNING:
            self._quiet.start(_QUIET_SECONDS)
        if found or len(held) > 1 or len(self._scanner.held) > 1 or shared_row != self.shares_row:
            self._on_change()

    def _on_mark(self, before: Progress, mark: marks.Mark, entry: Entry) -> None:
        if mark.kind in ("prompt", "start") and before.phase == RUNNING:
            self._end_command(mark.at if before.output_end is None else before.output_end, mark.status)
        if mark.kind == "start":
            self._start_command(command_line(before, mark, self._output_before(mark, entry)), mark.end)
        elif mark.kind == "prompt":
            self.shares_row = before.shell == "bash" and ends_in_mid_row(self._output_before(mark, entry))
            self.answered_at = self._command.start if before.phase == RUNNING else mark.at
            self._cwd = mark.text
            if os.path.isabs(self._cwd) and self._cwd != self._ledger.record.cwd:
                self._ledger.change(replace(self._ledger.record, cwd=self._cwd))

    def _output_before(self, mark: marks.Mark, entry: Entry) -> bytes:
        output = self._recent + entry.data[: max(0, mark.at - entry.at)]
        return output[: len(output) - max(0, entry.at - mark.at)][-_ECHO_BYTES:]

    def _start_command(self, line: str | None, at: int) -> None:
        now, cwd, is_kept = time.time(), self._cwd, bool(line and self._ledger.setting("journal_max_bytes"))
        self._command = Command(began=now, start=at, is_kept=is_kept)
        self._working.start(_WORKING_SECONDS + 0.01)
        if line and is_kept:
            self._write(lambda: self._history.start(at, line, cwd, timestamp(now)))
            self._sync.within(_SYNC_SECONDS)

    def _end_command(self, at: int, status: int) -> None:
        command, seconds = self._command, max(0, time.time() - self._command.began)
        is_long = command.is_work and min(seconds, time.monotonic() - self._relay.typed_at) >= _LONG_SECONDS
        self._command = replace(command, was_long=is_long)
        self._working.cancel()
        if command.is_kept:
            self._write(lambda: self._history.end(command.start, at, round(seconds * 1000), status))
            self._sync.within(_SYNC_SECONDS)

    def _write(self, job: Callable[[], object]) -> None:
        self._ledger.attempt("history", "cannot record the history", job)

    def _moment(self) -> tuple[int, float]:
        return self.progress.count, self._relay.submitted_at

    def _on_quiet(self) -> None:
        run, progress = self._relay.run, self.progress
        if not (run and progress.phase == RUNNING and self.has_read_everything()):
            return
        if (pause := self._relay.typed_at + _QUIET_SECONDS - time.monotonic()) > 0:
            self._quiet.start(pause)  # after an Enter, the key might reach the next command
            return
        is_due = progress.shell == "bash" and progress.input not in ("typed", "none")
        is_due = is_due and self._mended != self._moment()
        if self.is_replaced:
            self._command = replace(self._command, is_work=False)
            self._on_change()
        elif is_due and terminal.is_in_readline(run.ends.theirs[0]):
            self._mended = self._moment()
            self._relay.inlet.write(lines.MEND_KEY)

    def _on_settle(self) -> None:
        if self.has_read_everything():
            self._settled = self._settling
        self._on_change()
