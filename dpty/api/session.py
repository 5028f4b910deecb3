"""The public handle on one session. It holds no connection; the session runs on when it is dropped."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dpty import checks, limits, messages
from dpty.api.connection import Gone, connect, connect_to_running
from dpty.api.crossing import crosses
from dpty.api.results import Chunk, Frame, Request, SessionInfo, describe
from dpty.errors import Hibernating, InvalidInput
from dpty.store import state, visit

if TYPE_CHECKING:
    from dpty.api.conversation import Message, Reply
    from dpty.api.history import Command
    from dpty.api.running import Ran
    from dpty.api.stopping import Leftover
    from dpty.remote.job import Route

# Methods import the larger modules themselves: together those would add 3 ms to `send` and `tag`, which run from hooks.


@crosses
class Session:
    def __init__(self, home: str, session_id: str, route: Route | None = None) -> None:
        self.home, self.id, self.route = home, session_id, route
        self.host = route.host if route else None

    def __repr__(self) -> str:
        return f"<dpty.Session {self.host}:{self.id}>" if self.host else f"<dpty.Session {self.id}>"

    @property
    def _files(self) -> state.SessionFiles:
        return state.SessionFiles(self.home, self.id)

    def info(self) -> SessionInfo:
        """Never asks the keeper. A damaged session is described as far as it can be, with a `problem`."""
        return describe(self.home, self.id)

    # Its life

    def resume(
        self,
        command: Sequence[str] | None = None,
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> bool:
        """Make it run, on its saved conversation. False if it already ran as asked."""
        from dpty.api import lifecycle

        return lifecycle.resume(self._files, command=command, cwd=os.fspath(cwd) if cwd else None, env=env)

    def restart(self, timeout: float = limits.STOP_SECONDS, *, everything: bool = False) -> list[Leftover]:
        """Stop as `stop` does, then resume. If it is plain that it could not start again, it is left running."""
        from dpty.api import lifecycle

        return lifecycle.restart(self._files, checks.check_seconds(timeout), everything=everything)

    def stop(self, timeout: float = limits.STOP_SECONDS, *, everything: bool = False) -> list[Leftover]:
        """End the program and what still belongs to it, by force after `timeout` seconds.

        Returns what left on purpose and runs on, such as daemons and `nohup` jobs. `everything` ends those too.
        """
        from dpty.api import stopping

        return stopping.stop(self._files, checks.check_seconds(timeout), everything=everything)

    def reload(self) -> bool:
        """Replace its keeper with the installed code and the current config. False if it is not running."""
        from dpty.api import lifecycle

        return lifecycle.reload(self._files)

    def hibernate(self, *, force: bool = False) -> None:
        """End an idle agent to free its memory. Sending to it, or resuming it, wakes it on its conversation."""
        from dpty.api import lifecycle

        lifecycle.hibernate(self._files, force=force)

    def forget(self, *, force: bool = False) -> list[Leftover]:
        """Delete all that is stored of it. With `force` a running one is stopped first, which may leave leftovers."""
        from dpty.api import stopping

        if force:
            return stopping.stop_and_forget(self.home, self.id)
        stopping.forget(self.home, self.id)
        return []

    def detach(self) -> bool:
        """False if nothing was attached."""
        with connect_to_running(self._files) as connection:
            return connection.ask(messages.Detach()).was_attached

    def set(
        self,
        *,
        name: str | None = None,
        restart: str | None = None,
        kind: str | None = None,
        resume_cmd: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """An empty `resume_cmd`, or a label with an empty value, removes it."""
        from dpty.api import creation

        fields = check_fields(name=name, restart=restart, kind=kind, resume_cmd=resume_cmd, labels=labels)
        # The session's lock first, as everywhere, so that no two commands wait for each other.
        with self._files.lock(), state.keepers(self.home).lock() as names:
            if name:
                creation.refuse_taken_name(state.names(self.home), name, self.id)
            else:
                names.close()  # a slow keeper need not hold up every `dpty new`
            if not self._tell_keeper(messages.Set(fields=fields)):
                self._edit(fields)

    def tag(self, agent_id: str) -> None:
        """Record the agent's own conversation id. A call from a nested or unrelated agent is ignored."""
        checks.check_text("an agent's id", agent_id)
        if self._tell_keeper(messages.Tag(id=agent_id)):
            return
        from dpty.agents.foreground import is_stray
        from dpty.store import events
        from dpty.system.processes import Process

        with self._files.lock():
            if not (self._tell_keeper(messages.Tag(id=agent_id)) or is_stray(Process(os.getpid()), self.id)):
                self._edit({"agent_session_id": agent_id})
                events.append(self._files, "conversation", f"tagged: {agent_id}", agent_session_id=agent_id)

    # Driving it

    def send(self, text: str | bytes | None = None, *, enter: bool = True, keys: Sequence[str] = ()) -> None:
        """Type `text`, then Enter, then `keys`. Keys alone get no Enter. In pipe mode, send lines."""
        data = os.fsencode(text or b"")
        if len(data) > limits.INPUT_BYTES:
            raise InvalidInput(
                f"the text is over the limit of {limits.INPUT_BYTES // limits.MIB} MiB; send less at once"
            )
        request = messages.Send(text=text is not None or not keys, enter=enter, keys=tuple(keys))
        while True:
            try:
                with connect_to_running(self._files) as connection:
                    connection.ask(request, data)
                    return
            except Hibernating:
                from dpty.api import lifecycle

                if not lifecycle.resume(self._files, only_if_lost=True):
                    time.sleep(0.02)  # it has yet to finish going to sleep

    def run(
        self, line: str, *, timeout: float | None = None, on_output: Callable[[bytes], object] | None = None
    ) -> Ran:
        """Run a line at the shell's prompt, and wait for its end. `on_output` gets the output as it comes.

        Raises TimedOut, and the command runs on; or Conflict if the shell is not at an empty prompt.
        """
        from dpty.api import running

        return running.run(self._files, line, None if timeout is None else checks.check_seconds(timeout), on_output)

    def screen(self, *, scrollback: bool = False, ansi: bool = False) -> str:
        from dpty.api.text import read_screen

        return read_screen(self._files, scrollback=scrollback, ansi=ansi)

    def preview(self, *, ansi: bool = False) -> Generator[str | None, None, None]:
        """The screen for ever, about three times a second, or None while it has not changed. It wakes no keeper."""
        from dpty.api import overview

        return overview.screens(self._files, ansi)

    def wait(
        self,
        pattern: str | None = None,
        *,
        activity: str | Sequence[str] | None = None,
        timeout: float | None = None,
        new: bool = False,
        screen: bool = False,
    ) -> int:
        """With no condition, the program's final status; else 0. Raises TimedOut, or Ended."""
        from dpty.api import wait

        return wait.wait(self._files, pattern, activity, timeout, new=new, screen=screen)

    # Its agent's conversation

    def ask(self, text: str, *, timeout: float | None = None, on_waiting: Callable[[str], None] | None = None) -> Reply:
        """Send a prompt once the agent is free, and wait for that turn. `on_waiting` hears of each permission request.

        Raises TimedOut, Conflict if the turn gives no reply, and StorageError if the agent's record cannot be read.
        """
        from dpty.api import asking

        return asking.ask(self._files, text, timeout, self.send, on_waiting)

    def transcript(self) -> Iterator[Message]:
        """Oldest first, whether the agent runs or not."""
        from dpty.api import conversation

        return conversation.messages(self._files)

    def last_reply(self) -> Reply:
        """Of the latest turn. Raises Conflict if that has none."""
        from dpty.api import conversation

        reply = conversation.last_reply(self._files)
        if reply.outcome != "unfinished" or self._files.status().activity not in ("working", "waiting"):
            self.mark_seen()
        return reply

    def mark_seen(self) -> None:
        """Clear its `attention`, as attaching or reading the reply does. An open request stays."""
        from dpty.store import attention

        attention.mark_seen(self._files)

    # Its output

    def output(self, reader: str | None = None, *, follow: bool = False) -> Iterator[Chunk]:
        """From the reader's saved place, or from the oldest output kept."""
        from dpty.api import feed

        return feed.chunks(self._files, reader, follow)

    def frames(self, reader: str | None = None, *, follow: bool = False) -> Iterator[Frame]:
        """Like `output`, in whole lines."""
        from dpty.api import feed

        return feed.frames(self.output(reader, follow=follow))

    def history(self, *, failed: bool = False) -> list[Command]:
        """The commands that its shell has run, oldest first."""
        from dpty.api import history

        return history.commands(self.home, [self._files.id], failed=failed)

    def command_output(self, number: int = -1) -> str:
        """What the journal has of one command's output. A negative number counts back from the last."""
        from dpty.api import command_text, history

        source = history.output_of(self._files, number)[1]
        return b"".join(command_text.command_text(self._files, source, is_live=False)).decode(errors="replace")

    def acknowledge(self, reader: str, handled: Chunk | Frame) -> None:
        """Save the reader's place after something that it has finished with."""
        from dpty.store import readers

        readers.save(self._files.folder, reader, handled.end)

    def requests(self) -> list[Request]:
        return [Request(session=self.id, host=visit.host, **fields) for fields in self._files.status().requests]

    def _tell_keeper(self, request: messages.Request[messages.Done]) -> bool:
        """False if there is no keeper."""
        while connection := connect(self._files):
            with connection:
                try:
                    connection.ask(request)
                    return True
                except Gone:
                    continue
        return False

    def _edit(self, fields: dict[str, Any]) -> None:
        from dpty.api import stopping

        files = self._files
        stopping.refuse_if_elsewhere(files)
        files.save_record(files.record().with_settings(fields))


def check_fields(*, labels: Mapping[str, str] | None, **given: str | None) -> dict[str, Any]:
    """The settable fields of a record that were given, checked."""
    checkers: dict[str, Callable[[str], str]] = {
        "name": checks.check_name,
        "restart": lambda policy: checks.check_choice("restart policy", policy, checks.POLICIES),
        "kind": lambda kind: checks.check_name(kind, "a kind").lower(),
        "resume_cmd": lambda template: template and checks.check_template(template),
    }
    fields: dict[str, Any] = {key: checkers[key](value) for key, value in given.items() if value is not None}
    for key, value in (labels or {}).items():
        checks.check_text("a label's key", key, limits.NAME_CHARACTERS)
        checks.check_storable(f"label {key}", value)
        if len(value) > limits.TEXT_CHARACTERS:
            raise InvalidInput(f"label {key} is over {limits.TEXT_CHARACTERS} characters; shorten it")
    return fields | {"labels": dict(labels or {})}
