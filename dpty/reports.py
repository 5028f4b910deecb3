"""What the API returns. `vars(report)` gives a report's fields as a dict."""

from __future__ import annotations

import json

from dpty.values import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class SessionInfo(Value):
    """One row of `dpty ls --json`."""

    id: str
    name: str
    kind: str
    status: str
    pid: int | None
    keeper_pid: int | None
    exit_code: int | None
    restart: str
    restarts: int
    agent_session_id: str | None
    cwd: str
    command: list[str]
    attached: bool
    title: str | None
    foreground: str | None  # the program that a shell is running
    activity: str | None
    labels: dict[str, str]
    created_at: str
    in_shell: bool  # `kind` is an agent that was typed into a shell
    pipe: bool
    resume_cmd: str | None
    requests: int
    notice: str | None  # what the last launch had to say
    problem: str | None  # a fault in dpty's own work for this session


class Request(Value):
    id: str
    session: str
    summary: str
    deadline: str | None  # None while someone is attached, or if it will not be answered for them
    needs_attach: bool


class Event(Value):
    time: str
    session: str
    name: str
    event: str
    reason: str
    details: dict[str, Any]


class Chunk(Value):
    """Output, byte for byte."""

    data: bytes
    end: int  # the place to acknowledge
    dropped: int  # bytes just before this one that the journal no longer holds


class Frame(Value):
    """One line of output, without its newline."""

    line: bytes
    end: int
    dropped: int

    def json(self) -> Any:
        return json.loads(self.line)
