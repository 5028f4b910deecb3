"""What the API returns, and how a session is described from its files. `vars(result)` gives the fields as a dict."""

from __future__ import annotations

import json
from typing import Any

from dpty.errors import StorageError
from dpty.store import state, visit
from dpty.store.record import Record, Status
from dpty.values import Value, replace


class SessionInfo(Value):
    """One row of `dpty ls --json`."""

    id: str
    name: str
    kind: str
    status: str
    pid: int | None
    holder_pid: int | None
    keeper_pid: int | None
    exit_code: int | None
    restart: str
    restarts: int
    agent_session_id: str | None
    earlier_conversations: list[dict[str, Any]]  # newest first: id, kind, command, cwd, storage, resume_cmd, empty
    cwd: str
    command: list[str]
    attached: bool
    title: str | None
    foreground: str | None  # the program that a shell is running
    activity: str | None
    activity_since: str | None  # when the program started or ended, or its activity last changed
    attention: str | None  # request, done, interrupted or failed
    labels: dict[str, str]
    created_at: str
    in_shell: bool  # `kind` is an agent that was typed into a shell
    pipe: bool
    resume_cmd: str | None
    requests: int
    notice: str | None  # what the last launch had to say
    problem: str | None  # a fault in dpty's own work for this session
    host: str | None = None  # None for this machine


class Request(Value):
    id: str
    session: str
    summary: str
    deadline: str | None  # None while someone is attached, or if it will not be answered for them
    needs_attach: bool
    host: str | None = None  # None for this machine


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


def describe(home: str, session_id: str) -> SessionInfo:
    record = Record(
        id=session_id, name=session_id, kind="unknown", command=[], cwd="", restart="never", created_at="", labels={}
    )
    status = Status(state="lost")
    try:
        files = state.SessionFiles(home, session_id)
        status = files.status()
        record = files.record()
    except (StorageError, OSError) as error:
        status = replace(status, problem=str(error))
    typed_kind = None if record.typed_away else record.typed_kind
    return SessionInfo(
        id=session_id,
        name=record.name,
        kind=typed_kind or record.kind,
        status=status.state,
        pid=status.pid,
        holder_pid=status.holder_pid,
        keeper_pid=status.keeper_pid,
        exit_code=None if status.state in ("running", "lost") else status.exit_code,
        restart=record.restart,
        restarts=status.restarts,
        agent_session_id=record.agent_session_id,
        earlier_conversations=[
            {key: value or None for key, value in each.items()} | {"empty": bool(each.get("empty"))}
            for each in record.earlier
        ],
        cwd=record.cwd,
        command=record.command,
        attached=status.attached,
        title=status.title,
        foreground=status.foreground,
        activity="waiting" if status.requests else status.activity,  # a keeper of 0.2.0 leaves this to us
        activity_since=status.activity_since,
        attention=status.attention,
        labels=record.labels,
        created_at=record.created_at,
        in_shell=bool(typed_kind) and record.kind == "shell",
        pipe=record.pipe,
        resume_cmd=record.resume_cmd,
        requests=len(status.requests),
        notice=status.notice,
        problem=status.problem,
        host=visit.host,
    )
