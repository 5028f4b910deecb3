"""What `dpty ls` knows of a session, from its files alone."""

from __future__ import annotations

from dpty import state
from dpty.errors import StorageError
from dpty.record import Record, Status
from dpty.reports import SessionInfo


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
        status.problem = str(error)
    return SessionInfo(
        id=session_id,
        name=record.name,
        kind=record.typed_kind or record.kind,
        status=status.state,
        pid=status.pid,
        keeper_pid=status.keeper_pid,
        exit_code=None if status.state in ("running", "lost") else status.exit_code,
        restart=record.restart,
        restarts=status.restarts,
        agent_session_id=record.agent_session_id,
        cwd=record.cwd,
        command=record.command,
        attached=status.attached,
        title=status.title,
        foreground=status.foreground,
        activity="waiting" if status.requests else status.activity,  # a hook can tell us before the agent does
        labels=record.labels,
        created_at=record.created_at,
        in_shell=bool(record.typed_kind),
        pipe=record.pipe,
        resume_cmd=record.resume_cmd,
        requests=len(status.requests),
        notice=status.notice,
        problem=status.problem,
    )
