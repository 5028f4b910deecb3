"""Running the user's `notify_cmd`, which gets its details on stdin and never in its arguments."""

from __future__ import annotations

import json
import os
import signal
import time

from dpty.errors import LaunchFailed
from dpty.keeper.loop import Timer
from dpty.keeper.tasks import spawn
from dpty.store.events import timestamp
from dpty.system.commands import locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Loop
    from dpty.keeper.relay import Relay
    from dpty.store.record import Status

_MOST_RUNNING, _MOST_SECONDS = 8, 30.0
_REQUEST_SECONDS = 2.0  # what is being asked may follow the news that the agent is waiting


class Notifier:
    def __init__(self, loop: Loop, ledger: Ledger, relay: Relay | None = None) -> None:
        self._loop, self._ledger, self._relay = loop, ledger, relay
        self._status = ledger.found_status
        self._running: dict[int, Timer] = {}
        self._waiting = Timer(loop, lambda: self.notify("waiting", self._status))

    def on_news(self, before: Status, status: Status) -> None:
        self._status = status
        if status.activity != "waiting":
            self._waiting.cancel()
        elif before.activity != "waiting" or (self._waiting.is_set and status.requests):
            self._waiting.start(0 if status.requests else _REQUEST_SECONDS)
        if (before.activity, status.activity) == ("working", "idle"):
            self.notify("finished", status)

    def notify(self, event: str, status: Status) -> None:
        if self._ledger.setting("notify_cmd") and not status.attached and len(self._running) < _MOST_RUNNING:
            spawn(self._loop, self._run(event, status))

    def reap(self) -> None:
        for pid in [*self._running]:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self._running.pop(pid).cancel()
                code = os.waitstatus_to_exitcode(status)
                self._ledger.report("notify", f"notify_cmd ended with status {code}" if code else None)

    async def _run(self, event: str, status: Status) -> None:
        ledger, record = self._ledger, self._ledger.record
        details = {
            "event": event,
            "time": timestamp(time.time()),
            "session": record.id,
            "name": record.name,
            "kind": record.typed_kind or record.kind,
            "cwd": record.cwd,
            "title": status.title,
            "activity": status.activity,
            "exit_code": status.exit_code,
            "request": status.requests[-1] if status.requests else None,
        }
        command, env = ledger.setting("notify_cmd"), ledger.environment | {"DPTY_HOME": ledger.files.home}
        try:  # behind the status on its way to the disk, which the command may well read
            pid = await ledger.on_disk(lambda: _start(command, env, json.dumps(details).encode() + b"\n"))
        except (OSError, LaunchFailed) as error:
            ledger.report("notify", f"notify_cmd failed: {error}")
            return
        self._running[pid] = Timer(self._loop, lambda: os.killpg(pid, signal.SIGKILL))
        self._running[pid].start(_MOST_SECONDS)
        self.reap()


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
