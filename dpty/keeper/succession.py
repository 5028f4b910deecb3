"""A keeper leaving in good order while its program runs on: to save memory when idle, or to make way for newer code.

The next keeper then takes over by the same path as after a crash, but finds nothing half done.
"""

from __future__ import annotations

import os
import time

from dpty.errors import Conflict, LaunchFailed
from dpty.keeper.life import Life, Phase
from dpty.keeper.loop import Loop, Timer
from dpty.keeper.tasks import Turns, Worker, at_most, sleep, spawn
from dpty.store import offer
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.hibernation import Hibernation
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Callback
    from dpty.keeper.mode import Mode
    from dpty.keeper.server import Peer, Server
    from dpty.keeper.tether import Tether
    from dpty.keeper.watch.notifier import Notifier
    from dpty.messages import Reload

_FINISH_SECONDS = 20.0  # for commands that are under way when a reload is asked for
_LOOK_AGAIN_SECONDS = 5.0


class Succession:
    def __init__(
        self,
        loop: Loop,
        ledger: Ledger,
        life: Life,
        tether: Tether,
        mode: Mode,
        server: Server,
        notifier: Notifier,
        hibernation: Hibernation,
        on_change: Callback,
    ) -> None:
        self._loop, self._ledger, self._life, self._tether, self._mode = loop, ledger, life, tether, mode
        self._server, self._notifier, self._hibernation, self._on_change = server, notifier, hibernation, on_change
        self._turns = Turns(loop)
        self._idle_timer = Timer(loop, lambda: spawn(loop, self._leave_if_idle()))
        self._left_for: str | None = None
        self._broken: dict[tuple[float, ...], str] = {}  # why each installation that failed its rehearsal did

    @property
    def has_left(self) -> bool:
        return self._left_for == "idle"

    def memo(self) -> dict[str, Any]:
        return {"left_for": self._left_for}

    def on_arrival(self, memo: dict[str, Any]) -> None:
        if (reason := memo.get("left_for")) == "reload":
            self._ledger.event("reload", "the keeper was replaced")
        elif reason is None:
            fate = "crashed; see crash.old.log" if self._ledger.follows_crash else "was killed or stopped answering"
            self._ledger.event("takeover", f"a new keeper took over, since the last one {fate}")

    def watch_for_idleness(self) -> None:
        if seconds := self._ledger.setting("keeper_idle_ms") / 1000:
            self._idle_timer.start(seconds)

    async def reload(self, peer: Peer, request: Reload) -> None:
        """Raises if the new code cannot run. Otherwise the process is about to exit."""
        async with self._turns:
            if not (request.is_proven or (request.is_automatic and request.installation in self._broken)):
                self._broken.pop(request.installation, None)
                if complaint := await Worker(self._loop).run(lambda: _rehearse(request.argv, request.env)):
                    self._broken[request.installation] = complaint
            if complaint := self._broken.get(request.installation):
                raise LaunchFailed(f"the installed dpty cannot start a keeper ({complaint}), so the old one stays")
            if not self._tether.can_stand_alone:
                raise Conflict("the session has no holder just now, so its keeper stays; see dpty doctor")
            self._server.pause()
            await at_most(self._loop, _FINISH_SECONDS, self._commands_finished(peer))
            if self._life.verdict:
                self._server.open()
                return  # it is ending anyway
            if request.config is not None:
                self._ledger.change_config(request.config)
            # If the new code fails after all, the holder falls back on ours.
            await self._ledger.attempt("offer", "cannot save", lambda: offer.make(self._ledger.files, *offer.own()))
            self._tether.declare_ready(self._ledger.setting("journal_max_bytes"), (request.argv, request.env))
            await self._leave("reload", 0)

    async def _commands_finished(self, asker: Peer) -> None:
        while self._server.is_serving(besides=asker) or self._life.phase not in (Phase.RUNNING, Phase.PAUSED):
            if self._life.verdict:
                return
            await sleep(self._loop, 0.005)

    async def _leave_if_idle(self) -> None:
        seconds = self._ledger.setting("keeper_idle_ms") / 1000
        quiet_for = time.monotonic() - max(self._mode.watcher.output_at, self._server.used_at)
        if quiet_for < seconds or not self._is_idle() or self._turns.is_taken:
            self._idle_timer.start(seconds - quiet_for if quiet_for < seconds else min(seconds, _LOOK_AGAIN_SECONDS))
            return
        async with self._turns:
            self._server.pause()
            await self._leave("idle", self._hibernation.due_in())

    def _is_idle(self) -> bool:
        """Any timer is something that must not be missed, except hibernation's, which the holder can keep."""
        mode = self._mode
        is_pending = self._loop.timers.keys() - {self._hibernation.timer} or mode.requests.open or mode.relay.inlet.size
        is_in_use = self._server.has_peers or self._notifier.is_busy or self._ledger.has_unsaved_changes
        return self._life.phase is Phase.RUNNING and self._tether.can_stand_alone and not (is_pending or is_in_use)

    async def _leave(self, reason: str, back_in: float | None) -> None:
        self._mode.relay.pause()
        try:
            await self._mode.hand_over()
            await at_most(self._loop, 1, self._server.flushed())
            self._left_for = reason
            self._on_change()
            await self._ledger.saved()
        finally:
            # A timer or a signal may have moved the session on meanwhile, and the next keeper must then come at once.
            is_settled = self._life.phase is Phase.RUNNING and not self._mode.requests.open
            self._on_change()
            self._tether.leave(back_in if is_settled else 0)
            os._exit(0)


def _rehearse(argv: list[str], env: dict[str, str]) -> str | None:
    """Start a keeper that only loads its code and tries its screen model. Returns its complaint, if it has one."""
    reader, writer = os.pipe()
    with open(reader, "rb") as errors:
        try:
            actions = [(os.POSIX_SPAWN_DUP2, writer, 2)]
            pid = os.posix_spawn(argv[0], [*argv[:-1], "rehearse"], env, file_actions=actions)
        except OSError as error:
            return f"{argv[0]}: {error.strerror}"
        finally:
            os.close(writer)
        said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    return (said or "it crashed") if os.waitpid(pid, 0)[1] else None
