"""`send` on a terminal: typing text and keys in turn, so that an agent really takes them."""

from __future__ import annotations

import time
from collections import deque

from dpty import limits
from dpty.errors import Conflict, DptyError, Ended, InvalidInput
from dpty.keeper.loop import Timer
from dpty.screen import keys
from dpty.system import terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from dpty.keeper.keeper import Keeper
    from dpty.keeper.server import Peer

    Steps = Iterator[float]  # yields how long to pause

_CHECK_SECONDS, _KEY_SECONDS = 0.02, 0.03
_UNKNOWN_AGENT_DELAY, _PROGRAM_DELAY = 0.6, 0.05
_START_SECONDS, _QUIET_SECONDS, _UNSURE_SECONDS = 15.0, 1.0, 4.0
_DIALOG_SECONDS = 1.0  # for one that has just been answered to leave the screen
_EXPLAIN_SECONDS = _READ_SECONDS = 5.0


class Typist:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self._relay, self._watcher = keeper, keeper.relay, keeper.watcher
        self._jobs: deque[tuple[Peer | None, Steps]] = deque()
        self._timer = Timer(keeper.loop, self._advance)
        self._ready_since = -1.0

    def send(self, peer: Peer, text: bytes | None, enter: bool, names: list[str]) -> None:
        for name in names:
            self._encode(name)
        self._queue(peer, self._send(text, enter, names))

    def explain(self, why: str) -> None:
        """Say why a dialog was refused, once the agent is back at its prompt."""

        def steps() -> Steps:
            began = time.monotonic()
            while self._keeper.activity.now != "idle":
                if time.monotonic() - began > _EXPLAIN_SECONDS:
                    return
                yield _CHECK_SECONDS
            yield from self._send(why.encode(errors="replace"), True, [])

        self._queue(None, steps())

    def _queue(self, peer: Peer | None, steps: Steps) -> None:
        self._jobs.append((peer, steps))
        if len(self._jobs) == 1:
            self._timer.start(0)

    def _advance(self) -> None:
        while self._jobs:
            peer, steps = self._jobs[0]
            try:
                pause = None if peer and peer.closed else next(steps, None)
                if pause is not None:
                    self._timer.start(pause)
                    return
                if peer:
                    peer.send({})
            except Exception as error:
                if peer:
                    peer.refuse(error if isinstance(error, DptyError) else DptyError(f"cannot send: {error!r}"))
            self._jobs.popleft()

    def _send(self, text: bytes | None, enter: bool, names: list[str]) -> Steps:
        patience = time.monotonic() + _DIALOG_SECONDS
        while not self._is_ready(for_text=text is not None):
            if self._watcher.shows_dialog and time.monotonic() > patience:
                break
            yield _CHECK_SECONDS
        if text is not None:
            yield from self._type(text, enter)
        for at, name in enumerate(names):
            if at or text:
                yield _KEY_SECONDS  # or Escape and a letter would read as Alt
            self._relay.type(self._encode(name))
        self._watcher.on_output()

    def _type(self, text: bytes, enter: bool) -> Steps:
        relay, run, agent = self._relay, self._relay.run, self._watcher.agent
        if not run:
            raise Ended("the program ended before anything was typed; see dpty events")
        self._refuse_if_asking("nothing was typed", enter=enter)
        if relay.inlet.size + len(text) > limits.INPUT_BYTES:
            raise Conflict("the program has yet to read its earlier input; wait, or send less")
        is_cooked, pastes = terminal.is_cooked(run.output), relay.recorder.ask(keys.accepts_paste, False)
        if is_cooked and max(map(len, text.splitlines()), default=0) > terminal.LONGEST_COOKED_LINE:
            most = terminal.LONGEST_COOKED_LINE
            raise InvalidInput(f"the program reads by the line, and a terminal cuts those at {most} bytes; split it")
        kind = self._keeper.ledger.record.kind
        is_agent = agent is not None or kind not in ("shell", "process")
        # A single line is typed, not pasted, so that `:wq` is still a command to vim.
        is_pasted = pastes and bool(text) and (is_agent or b"\n" in text or b"\r" in text)
        relay.inlet.write(keys.encode_paste(text) if is_pasted else text)
        if not enter:
            return
        is_at_prompt = kind == "shell" and run.foreground() == run.pid and not agent
        if text and not (is_cooked or is_at_prompt):  # an Enter in the same burst would be taken as pasted
            patience = time.monotonic() + _READ_SECONDS
            while relay.run is run and (relay.inlet.size or (run.unread_input() and time.monotonic() < patience)):
                yield _CHECK_SECONDS
            yield agent.enter_delay if agent else _UNKNOWN_AGENT_DELAY if is_agent else _PROGRAM_DELAY
            if relay.run is not run:
                raise Ended("the program ended before Enter was pressed; see dpty events")
            self._refuse_if_asking("the text was typed, but not Enter", enter=True)
        relay.type(self._encode("enter"))
        if is_agent or self._keeper.activity.now:
            self._keeper.activity.expect_work()

    def _is_ready(self, *, for_text: bool) -> bool:
        """An agent that is still starting drops what is typed, or turns its Enter into a newline."""
        keeper, watcher, now = self._keeper, self._watcher, time.monotonic()
        keeper.require_running()
        if not self._relay.run:
            return False  # between restarts
        watcher.look()
        if for_text and watcher.shows_dialog:
            return False
        if not for_text or not watcher.agent or self._ready_since == watcher.agent_started_at:
            return True
        agent, activity = watcher.agent, keeper.activity.now
        is_listening = self._relay.recorder.ask(keys.accepts_paste, False) and (activity or not agent.title_signs)
        says_so = is_listening and activity and not (activity == "idle" and agent.says_idle_early)
        quiet = _QUIET_SECONDS if is_listening else _UNSURE_SECONDS
        is_quiet = watcher.agent_started_at < watcher.output_at < now - quiet
        is_overdue = now - max(watcher.agent_started_at, watcher.dialog_shown_until) > _START_SECONDS
        if is_overdue or ((says_so or is_quiet) and not watcher.is_blank):  # a dialog may follow a blank screen
            self._ready_since = watcher.agent_started_at
        return self._ready_since == watcher.agent_started_at

    def _refuse_if_asking(self, outcome: str, *, enter: bool) -> None:
        keeper = self._keeper
        self._watcher.look()
        if keeper.requests.open or keeper.activity.now == "asking":
            raise Conflict(f"a permission request is open, so {outcome}; see dpty requests")
        if enter and self._watcher.shows_dialog:
            raise Conflict(f"the agent shows a dialog that Enter would answer, so {outcome}; attach, or use send -k")

    def _encode(self, name: str) -> bytes:
        code = (
            self._relay.recorder.ask(lambda screen: keys.encode_key(screen, name), None) if keys.is_key(name) else None
        )
        if code is None:
            raise InvalidInput(f"unknown key {name[:40]!r}; use {keys.HELP}")
        return code
