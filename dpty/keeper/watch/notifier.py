"""Running the user's `notify_cmd` when nobody is there. It gets its details on stdin, and never in its arguments.

Being attached is not being there: a dead SSH link can look attached for hours. Only a key shows that somebody is.
"""

from __future__ import annotations

import json
import os
import signal
import time

from dpty.errors import LaunchFailed
from dpty.keeper.loop import Timer
from dpty.keeper.tasks import spawn
from dpty.store import asks, attention
from dpty.system.commands import locate
from dpty.timestamps import timestamp
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Loop
    from dpty.keeper.relay import Relay
    from dpty.store.record import Status
    from dpty.store.state import SessionFiles

_MOST_RUNNING, _MOST_SECONDS = 8, 30.0
_REQUEST_SECONDS = 2.0  # what is being asked may follow the news that the agent is waiting
SILENCE_SECONDS = 20.0  # without a key, after which an attached terminal is taken to be unattended
_RECHECK_SECONDS = 0.5


def is_attended(*, is_attached: bool, is_stalled: bool, silent_for: float) -> bool:
    return is_attached and not is_stalled and silent_for < SILENCE_SECONDS


class Notifier:
    def __init__(self, loop: Loop, ledger: Ledger, relay: Relay, is_worth_telling: Callable[[], bool]) -> None:
        self._loop, self._ledger, self._relay, self._is_worth_telling = loop, ledger, relay, is_worth_telling
        self._status = ledger.found_status
        self._running: dict[int, Timer] = {}
        self._timer = Timer(loop, self._review)
        self._starting = 0
        # What has yet to be told, and since when:
        self._requests: dict[str, float | None] = {}  # by id; None once told
        self._waiting_since: float | None = None  # a wait that has no request
        self._finished_at: float | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._running or self._starting)

    def memo(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in ("requests", "waiting_since", "finished_at")}

    def recall(self, memo: dict[str, Any]) -> None:
        self._requests, self._waiting_since, self._finished_at = (
            memo["requests"],
            memo["waiting_since"],
            memo["finished_at"],
        )
        self._timer.start(_RECHECK_SECONDS)  # by when a terminal that was attached has come back

    def on_news(self, before: Status, status: Status) -> None:
        self._status, now = status, time.monotonic()
        self._requests = {each["id"]: self._requests.get(each["id"], now) for each in status.requests}
        if status.activity != "waiting":
            self._waiting_since = None
        elif before.activity != "waiting":
            self._waiting_since = now
        if (before.activity, status.activity) == ("working", "idle"):
            is_with_app = status.pipe and self._is_attended(now)  # which presses no keys, and has been sent the end
            self._finished_at = None if is_with_app or not self._is_worth_telling() else now
        elif status.activity != "idle" or before.used_at != status.used_at:  # whoever attaches or detaches has seen it
            self._finished_at = None
        self._review()

    def notify(self, event: str, status: Status) -> None:
        """For an event that cannot wait to see whether anybody is there."""
        if self._ledger.setting("notify_cmd") and not self._is_attended(float("-inf")):
            spawn(self._loop, self._run(event, status, None))

    def _review(self) -> None:
        if not self._ledger.setting("notify_cmd"):
            return
        status = self._status
        for request in status.requests:
            if self._try("waiting", self._requests.get(request["id"]), request):
                self._requests[request["id"]] = self._waiting_since = None
        if self._waiting_since is not None and not status.requests:
            if (pause := self._waiting_since + _REQUEST_SECONDS - time.monotonic()) > 0:
                self._timer.within(pause)
            elif self._try("waiting", self._waiting_since, None):
                self._waiting_since = None
        if self._finished_at is not None and (
            (status.attached and self._relay.typed_at > self._finished_at)
            or self._try("finished", self._finished_at, None)
        ):
            self._finished_at = None

    def _try(self, event: str, since: float | None, request: dict[str, Any] | None) -> bool:
        """Whether it has now been told."""
        if since is None:
            return False
        if self._is_attended(since) or len(self._running) + self._starting >= _MOST_RUNNING:
            self._timer.within(_RECHECK_SECONDS)
            return False
        spawn(self._loop, self._run(event, self._status, request))
        return True

    def _is_attended(self, since: float) -> bool:
        driver, silent_for = self._relay.driver, time.monotonic() - max(since, self._relay.typed_at)
        return is_attended(
            is_attached=bool(driver), is_stalled=bool(driver and driver.is_stalled), silent_for=silent_for
        )

    def reap(self) -> None:
        for pid in [*self._running]:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self._running.pop(pid).cancel()
                code = os.waitstatus_to_exitcode(status)
                self._ledger.report("notify", f"notify_cmd ended with status {code}" if code else None)

    async def _run(self, event: str, status: Status, request: dict[str, Any] | None) -> None:
        ledger, record = self._ledger, self._ledger.record
        details = {
            "event": event,
            "time": timestamp(time.time()),
            "session": record.id,
            "name": record.name,
            "kind": record.typed_kind or record.kind,
            "cwd": record.cwd,
            "title": status.title,
            "host": None,
            "exit_code": status.exit_code,
            "request": request,
        }
        command, env = ledger.setting("notify_cmd"), ledger.environment | {"DPTY_HOME": ledger.files.home}

        def start() -> int | None:
            if event == "finished" and _has_reader(ledger.files, status):
                return None
            return _start(command, env, json.dumps(details | attention.details(ledger.files, status)).encode() + b"\n")

        self._starting += 1
        try:  # behind the status on its way to the disk, which the command may well read
            pid = await ledger.on_disk(start)
        except (OSError, LaunchFailed) as error:
            ledger.report("notify", f"notify_cmd failed: {error}")
            return
        finally:
            self._starting -= 1
        if pid is None:
            return
        self._running[pid] = Timer(self._loop, lambda: os.killpg(pid, signal.SIGKILL))
        self._running[pid].start(_MOST_SECONDS)
        self.reap()


def _has_reader(files: SessionFiles, status: Status) -> bool:
    """`dpty ask` is about to read the reply, or has. In that order, since it notes the second before it lets go."""
    return asks.is_under_way(files.folder) or bool(status.unseen and not files.as_seen(status).unseen)


def _start(command: list[str], env: dict[str, str], details: bytes) -> int:
    command = [command[0].replace("~/", env.get("HOME", "~") + "/", command[0].startswith("~/")), *command[1:]]
    reader, writer = os.pipe()
    try:
        os.set_blocking(writer, False)
        os.write(writer, details)
        return os.posix_spawn(
            locate(command, "/", env),
            command,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0)],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    finally:
        os.close(reader)
        os.close(writer)
