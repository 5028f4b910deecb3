"""The keeper's half of `dpty run`: finding the shell at its prompt, and giving it the line.

The line is not typed. It is left in a file, and a key is pressed that our script has bound: the shell's own line editor
then takes the line if it holds no other, which nobody else could tell for sure. The client reads the outcome.
"""

from __future__ import annotations

import os
import time

from dpty import messages
from dpty.errors import Conflict, StorageError
from dpty.keeper.ledger import problem_with
from dpty.keeper.loop import Timer
from dpty.keeper.relay import Client
from dpty.keeper.tasks import Worker, sleep
from dpty.shells import lines, marks
from dpty.shells.progress import PROMPT, RUNNING
from dpty.system import terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.life import Life
    from dpty.keeper.loop import Loop
    from dpty.keeper.recorder import Recorder
    from dpty.keeper.relay import Relay
    from dpty.keeper.server import Peer
    from dpty.keeper.watch.prompts import Prompts

_PROMPT_SECONDS = 10.0  # for start-up files, or a slow prompt
_COMMAND_SECONDS = 0.5  # for a command that is about to end
_SECOND_LOOK_SECONDS, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.03, 0.0003, 0.02
_NO_INTEGRATION = "this session has no shell integration, which is for bash, zsh and fish; use dpty send"


class Hurry(Client):
    """While someone waits for a command, a mark does not wait for the rest of its batch."""

    holds_program = False

    def __init__(self, loop: Loop, recorder: Recorder, peer: Peer) -> None:
        self.peer, self.released, self._soon = peer, peer.gone, Timer(loop, recorder.flush)
        self.show = self._look

    def _look(self, data: bytes) -> None:
        if 0x1B in data and marks.OPENING in data:
            self._soon.within(0)

    def dismiss(self, farewell: messages.Farewell) -> None:
        self.peer.finish()


class Runner:
    def __init__(self, loop: Loop, ledger: Ledger, life: Life, relay: Relay, recorder: Recorder, prompts: Prompts):
        self._loop, self._ledger, self._life = loop, ledger, life
        self._relay, self._recorder, self._prompts = relay, recorder, prompts
        self._worker = Worker(loop)  # the ledger's may be syncing
        self._known_enter = 0.0  # the last whose effect has surely shown

    async def run(self, peer: Peer, text: str) -> None:
        relay, shell = self._relay, self._prompts.progress.shell
        self._life.require_running(self._ledger.record.name)
        if relay.run and not shell:
            raise Conflict(_NO_INTEGRATION)
        await self._await_prompt(peer)
        shell = self._prompts.progress.shell
        typed = lines.typed(shell, text)
        if lines.keys_for(shell, self._prompts.progress.input):
            await self._leave(f"{typed}\n{lines.wrapped(shell, text)}\n")
            await self._await_prompt(peer)
        if (progress := self._prompts.progress).input == "more":
            raise Conflict(lines.HALF_TYPED)
        bound = lines.keys_for(shell, progress.input)
        keys = bound or self._as_keys(typed)
        if bound and self._prompts.shares_row:
            self._start_row()
        # The reply goes first: if we are killed in between, the line must not be given again.
        peer.send(messages.Given(at=self._recorder.head, count=progress.count, is_typed=not bound))
        relay.add(Hurry(self._loop, self._recorder, peer))
        relay.note_input()
        relay.inlet.write(keys)

    async def _leave(self, line: str) -> None:
        def write() -> None:
            self._ledger.files.folder.child(lines.FOLDER, create=True).write(lines.FILE, os.fsencode(line))

        if problem := await self._worker.run(lambda: problem_with("cannot pass the line to the shell", write)):
            raise StorageError(f"{problem}; see dpty doctor")

    def _start_row(self) -> None:
        """At our key readline erases the cursor's row, before the script can act, and draws only the prompt again."""
        if (run := self._relay.run) and run.ends.tty:
            terminal.try_to_print(run.ends.tty, b"\r\n")

    def _as_keys(self, line: str) -> bytes:
        """bash before 4.4 cannot be asked about its line, so any key since the last command counts against it."""
        relay, prompts = self._relay, self._prompts
        if prompts.progress.input != "typed":
            raise Conflict("this shell has promptvars off, so its commands cannot be followed; use dpty send")
        has_typed = time.monotonic() - relay.typed_at < time.time() - relay.submitted_at - 0.001
        if has_typed or relay.input_at > prompts.answered_at:
            raise Conflict("something may be typed at the prompt, so nothing was run; press Ctrl-C and Enter there")
        return os.fsencode(line) + b"\r"

    async def _await_prompt(self, peer: Peer) -> None:
        began, pause = time.monotonic(), _SHORTEST_PAUSE
        while not peer.gone.is_done:
            entered = self._relay.submitted_at
            if self._is_reading() and entered != self._known_enter:  # a line just read is not yet a command
                await sleep(self._loop, _SECOND_LOOK_SECONDS)
                await self._recorder.settled()
                self._known_enter = entered if self._is_reading() else 0.0
            if self._is_reading() and self._relay.submitted_at == self._known_enter:
                return
            self._life.require_running(self._ledger.record.name)
            self._check_patience(time.monotonic() - began)
            await sleep(self._loop, pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
        raise Conflict("the sender has gone, so nothing was run")

    def _is_reading(self) -> bool:
        """Its line editor has the terminal, and waits for a key."""
        run, prompts = self._relay.run, self._prompts
        is_at_prompt = prompts.progress.phase == PROMPT and prompts.has_read_everything()
        return bool(run and is_at_prompt and not terminal.is_cooked(run.ends.output))

    def _check_patience(self, waited: float) -> None:
        phase, name = self._prompts.progress.phase, self._ledger.files.id
        if self._prompts.is_replaced:
            raise Conflict(lines.REPLACED.format(name) if phase == RUNNING else _NO_INTEGRATION)
        if (phase == RUNNING or self._ledger.record.typed_kind) and phase != PROMPT and waited > _COMMAND_SECONDS:
            raise Conflict(f"the shell is running a command, so nothing was typed; see dpty screen {name}")
        if waited > _PROMPT_SECONDS:
            raise Conflict(f"the shell has not come to its prompt, so nothing was typed; see dpty screen {name}")
