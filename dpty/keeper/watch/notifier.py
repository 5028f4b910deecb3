"""Running the user's `notify_cmd`, which gets its details on stdin and never in its arguments."""

from __future__ import annotations

import json
import os
import signal
import time

from dpty.errors import LaunchFailed
from dpty.keeper.loop import Timer
from dpty.store.events import timestamp
from dpty.system.commands import locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.keeper.loop import Loop

_MOST_RUNNING, _MOST_SECONDS = 8, 30.0
_REQUEST_SECONDS = 2.0  # what is being asked may follow the news that the agent is waiting


class Notifier:
    def __init__(self, loop: Loop, ledger: Ledger) -> None:
        self._loop, self._ledger = loop, ledger
        self._running: dict[int, Timer] = {}
        self._waiting = Timer(loop, lambda: self._run("waiting"))

    def notify(self, event: str) -> None:
        self._waiting.cancel()
        if self._ledger.setting("notify_cmd"):
            if event == "waiting" and not self._ledger.status.requests:
                self._waiting.start(_REQUEST_SECONDS)
            else:
                self._run(event)

    def on_request(self) -> None:
        if self._waiting.is_set:
            self._waiting.start(0)

    def reap(self) -> None:
        for pid in [*self._running]:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self._running.pop(pid).cancel()
                code = os.waitstatus_to_exitcode(status)
                self._ledger.report("notify", f"notify_cmd ended with status {code}" if code else None)

    def _run(self, event: str) -> None:
        ledger, record, status = self._ledger, self._ledger.record, self._ledger.status
        is_stale = event == "waiting" and status.activity != "waiting"
        if status.attached or is_stale or len(self._running) >= _MOST_RUNNING:
            return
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
        command = [command[0].replace("~/", env.get("HOME", "~") + "/", command[0].startswith("~/")), *command[1:]]
        reader, writer = os.pipe()
        try:
            os.set_blocking(writer, False)
            os.write(writer, json.dumps(details).encode() + b"\n")
            pid = os.posix_spawn(
                locate(command, "/", env),
                command,
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0)],
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        except (OSError, LaunchFailed) as error:
            ledger.report("notify", f"notify_cmd failed: {error}")
            return
        finally:
            os.close(reader)
            os.close(writer)
        self._running[pid] = Timer(self._loop, lambda: os.killpg(pid, signal.SIGKILL))
        self._running[pid].start(_MOST_SECONDS)
