"""What is stored about a session: its record (what to run) and its status (how that is going)."""

from __future__ import annotations

import json
import os
import re

from dpty import checks
from dpty.errors import InvalidInput, StorageError
from dpty.values import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1
_NAME_LINE = re.compile(rb'version = \d+\nid = "\w+"\nname = "([^"\\\n]+)"\n')
_REQUIRED = {"id": str, "name": str, "kind": str, "command": list, "cwd": str, "restart": str, "created_at": str}
_FOR_TYPED_AGENTS = {"typed_kind": str, "typed_command": list, "typed_cwd": str}
_OPTIONAL = {"labels": dict, "umask": int, "resume_cmd": str, "agent_session_id": str, **_FOR_TYPED_AGENTS}


class Record(Value):
    id: str
    name: str
    kind: str
    command: list[str]
    cwd: str  # for a shell, the directory that it was last in
    restart: str
    created_at: str
    labels: dict[str, str]
    pipe: bool = False
    umask: int | None = None
    resume_cmd: str | None = None
    agent_session_id: str | None = None
    launched: bool = False  # `command` has been started at least once
    prompt_sent: bool = False  # so a relaunch must leave the prompt out
    typed_kind: str | None = None  # the agent in the foreground of a shell
    typed_command: list[str] | None = None
    typed_cwd: str | None = None

    def forget_typed_agent(self) -> None:
        if self.typed_kind:
            self.typed_kind = self.typed_command = self.typed_cwd = self.agent_session_id = None
            self.prompt_sent = False

    def change(self, fields: dict[str, Any]) -> None:
        """Labels are merged; an empty value removes a label or the resume command."""
        labels = {key: value for key, value in (self.labels | fields.get("labels", {})).items() if value}
        vars(self).update(fields, labels=labels)
        self.resume_cmd = self.resume_cmd or None


class Status(Value):
    state: str = "running"  # `lost` is never written: it is `running` with no keeper
    stopping: bool = False
    pipe: bool = False
    keeper_pid: int | None = None
    pid: int | None = None
    exit_code: int | None = None
    restarts: int = 0
    size: tuple[int, int] = (80, 24)
    tty: str | None = None  # the program's terminal
    attached: bool = False
    attached_tty: str | None = None
    used_at: str | None = None  # the last attach or detach
    title: str | None = None
    foreground: str | None = None  # the program that a shell is running
    activity: str | None = None
    requests: tuple[dict[str, Any], ...] = ()
    notice: str | None = None
    problem: str | None = None

    def for_next_keeper(self, *, pipe: bool) -> Status:
        return Status(size=self.size, used_at=self.used_at, pipe=pipe)


def dump_record(record: Record) -> bytes:
    import tomli_w  # commands that only read do not pay for it

    fields = {key: _wrap(value) for key, value in vars(record).items() if value is not None}
    return tomli_w.dumps({"version": VERSION, "id": record.id, "name": record.name} | fields).encode()


def load_record(data: bytes) -> Record:
    import tomllib  # keepers are handed the parsed record

    try:
        fields = {key: _unwrap(key, value) for key, value in tomllib.loads(data.decode()).items()}
    except (ValueError, TypeError, RecursionError) as error:
        raise StorageError(f"its record is damaged ({error})") from None
    version = fields.pop("version", None)
    if isinstance(version, int) and version > VERSION:
        raise StorageError("its record was written by a newer dpty")
    fields.setdefault("labels", {})
    for key, kind in (_REQUIRED | _OPTIONAL).items():
        value = fields.get(key)
        if value is None and key in _OPTIONAL:
            continue
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if not isinstance(value, kind) or value == [] or not all(isinstance(part, str) for part in parts):
            raise StorageError(f"its record is damaged (bad or missing {key})")
    return Record(**fields)


def name_in(data: bytes) -> str | None:
    """Without parsing, if the record is as `dump_record` wrote it: every command looks up a name."""
    if quick := _NAME_LINE.match(data):
        return os.fsdecode(quick[1])
    try:
        return load_record(data).name
    except StorageError:
        return None


def dump_status(status: Status) -> bytes:
    return json.dumps({"version": VERSION} | vars(status)).encode() + b"\n"


def load_status(data: bytes) -> Status:
    """A status that cannot be read is that of a session that was interrupted."""
    try:
        status = Status(**json.loads(data))
        status.size, status.requests = checks.check_size(*status.size), tuple(status.requests)
        return status if status.state in checks.STATUSES else Status()
    except (ValueError, TypeError, InvalidInput):
        return Status()


def dump_environment(env: dict[str, str]) -> bytes:
    return b"".join(os.fsencode(f"{name}={value}\0") for name, value in env.items())


def load_environment(data: bytes) -> dict[str, str]:
    return {name: value for name, _, value in (entry.partition("=") for entry in os.fsdecode(data).split("\0")) if name}


def _wrap(value: object) -> object:
    """TOML holds only Unicode, and arguments and paths are bytes."""
    if isinstance(value, list):
        return [_wrap(item) for item in value]
    if isinstance(value, dict):
        return {key: _wrap(item) for key, item in value.items()}
    if isinstance(value, str) and value != value.encode(errors="replace").decode():
        return {"hex": os.fsencode(value).hex()}
    return value


def _unwrap(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_unwrap(key, item) for item in value]
    if isinstance(value, dict) and key == "labels":
        return {label: _unwrap("", item) for label, item in value.items()}
    if isinstance(value, dict) and "hex" in value:
        return os.fsdecode(bytes.fromhex(value["hex"]))
    return value
