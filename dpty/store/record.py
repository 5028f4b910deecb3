"""What is stored about a session: its record (what to run) and its status (how that is going)."""

import json
import os
import re

from dpty import checks
from dpty.errors import InvalidInput, StorageError
from dpty.values import Any, Frozen, build, replace

VERSION = 1
EARLIER_CONVERSATIONS = 20
_NAME_LINE = re.compile(rb'version = \d+\nid = "\w+"\nname = "([^"\\\n]+)"\n')


class Record(Frozen):
    id: str
    name: str
    kind: str
    command: list[str]
    cwd: str  # for a shell, the directory that it was last in
    restart: str
    created_at: str
    labels: dict[str, str]
    pipe: bool = False
    rm: bool = False  # its keeper forgets it once it has exited with status 0
    umask: int | None = None
    erase: int | None = None  # the byte that Backspace sent in the terminal that created it
    resume_cmd: str | None = None
    agent_session_id: str | None = None
    launched: bool = False  # `command` has been started at least once
    prompt_sent: bool = False  # so a relaunch must leave the prompt out
    typed_kind: str | None = None  # the agent in the foreground of a shell
    typed_command: list[str] | None = None
    typed_cwd: str | None = None
    typed_away: bool = False  # it is suspended, or could not be brought back, and is kept for the next launch
    agent_home: str | None = None  # where the running agent was seen to keep its conversations
    conversation_is_empty: bool = False  # no message has been seen in `agent_session_id` yet
    fallback_id: str | None = None  # the conversation that a launch displaced; resumed again while the new one is empty
    earlier: tuple[dict[str, Any], ...] = ()  # conversations that it has left, newest first

    def with_conversation(self, conversation: str | None, *, is_empty: bool = False) -> "Record":
        """The one way to change `agent_session_id`: the id that it replaces is kept in `earlier`."""
        if conversation == self.agent_session_id:
            return self
        earlier = [each for each in self.earlier if each.get("id") != self.agent_session_id]
        if self.agent_session_id:
            earlier.insert(0, self._as_earlier())
        earlier = [each for each in earlier if each.get("id") != conversation or (is_empty and not each.get("empty"))]
        if len(earlier) > EARLIER_CONVERSATIONS:  # failed launches must not push a real conversation out
            earlier.remove(next((each for each in reversed(earlier) if each.get("empty")), earlier[-1]))
        is_empty = is_empty and bool(conversation)
        return replace(self, agent_session_id=conversation, conversation_is_empty=is_empty, earlier=tuple(earlier))

    def set_conversation_aside(self) -> "Record":
        """Call before changing the kind or the command, which are kept with the id."""
        return replace(self.with_conversation(None), agent_home=None, fallback_id=None)

    def without_typed_agent(self) -> "Record":
        if not self.typed_kind:
            return self
        nobody = replace(self.set_conversation_aside(), typed_kind=None, typed_command=None, typed_cwd=None)
        return replace(nobody, typed_away=False, prompt_sent=False)

    def _as_earlier(self) -> dict[str, Any]:
        known = next((each for each in self.earlier if each.get("id") == self.agent_session_id), None)
        if known and self.conversation_is_empty:  # an attempt to return to it, which came to nothing
            return known
        return {
            "id": self.agent_session_id,
            "kind": self.typed_kind or self.kind,
            "command": self.typed_command or self.command,
            "cwd": self.typed_cwd or self.cwd,
            "storage": self.agent_home or "",
            "resume_cmd": self.resume_cmd or "",
            "empty": self.conversation_is_empty,
        }

    def with_settings(self, fields: dict[str, Any]) -> "Record":
        """Labels are merged; an empty value removes a label or the resume command."""
        try:
            asked = _checked(vars(self) | {"labels": {}} | fields)
        except ValueError as error:
            raise InvalidInput(f"cannot change the session: {error}") from None
        if asked.agent_session_id != self.agent_session_id:
            return self.with_conversation(asked.agent_session_id).with_settings(fields)
        labels = {key: value for key, value in (self.labels | asked.labels).items() if value}
        return replace(asked, labels=labels, resume_cmd=asked.resume_cmd or None)


class Status(Frozen):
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
    has_had_input: bool = True  # False until someone has typed at this session's program
    holder_pid: int | None = None
    input_at: int | None = None  # once the program has ended: the journal's offset at its last `send` or Enter
    activity_since: str | None = None  # when the program started or ended, or its activity last changed
    unseen: str | None = None  # done, interrupted or failed
    unseen_at: str | None = None  # whoever has looked since then has seen it

    @property
    def attention(self) -> str | None:
        if self.requests or self.activity == "waiting":
            return "request"
        return None if self.state == "stopped" else self.unseen

    def for_next_keeper(self, *, pipe: bool) -> "Status":
        is_about_its_end = self.unseen == "failed" or (self.unseen, self.state) == ("done", "exited")
        unseen = None if is_about_its_end else self.unseen
        return Status(size=self.size, used_at=self.used_at, pipe=pipe, unseen=unseen, unseen_at=self.unseen_at)

    def without_keeper(self) -> "Status":
        """What still holds of it when no keeper is left to make it true."""
        state = self.state if self.state != "running" else "stopped" if self.stopping else "lost"
        gone = replace(self, state=state, pid=None, keeper_pid=None, tty=None, activity=None, foreground=None)
        return replace(gone, attached=False, attached_tty=None, requests=(), holder_pid=None)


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
    try:
        return _checked({"labels": {}} | fields)
    except ValueError as error:
        raise StorageError(f"its record is damaged ({error})") from None


def _checked(fields: dict[str, Any]) -> Record:
    record = build(Record, fields, keep_unknown=True)  # a newer dpty's fields must survive our saves
    if not record.command or record.typed_command == []:
        raise ValueError("bad or missing command")
    return record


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
        status = build(Status, dict(json.loads(data)))
        checks.check_size(*status.size)
        return status if status.state in checks.STATUSES else Status()
    except (ValueError, TypeError, InvalidInput):
        return Status()


def dump_environment(env: dict[str, str]) -> bytes:
    return b"".join(os.fsencode(f"{name}={value}\0") for name, value in env.items())


def load_environment(data: bytes) -> dict[str, str]:
    return {name: value for name, _, value in (entry.partition("=") for entry in os.fsdecode(data).split("\0")) if name}


def _wrap(value: object) -> object:
    """TOML holds only Unicode, and arguments and paths are bytes."""
    if isinstance(value, list | tuple):
        return [_wrap(item) for item in value]
    if isinstance(value, dict):
        return {key: _wrap(item) for key, item in value.items()}
    if isinstance(value, str) and value != value.encode(errors="replace").decode():
        return {"hex": os.fsencode(checks.check_storable("the record", value)).hex()}
    return value


def _unwrap(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_unwrap(key, item) for item in value]
    if isinstance(value, dict) and key == "labels":
        return {label: _unwrap("", item) for label, item in value.items()}
    if isinstance(value, dict) and "hex" in value:
        return os.fsdecode(bytes.fromhex(value["hex"]))
    if isinstance(value, dict):
        return {name: _unwrap("", item) for name, item in value.items()}
    return value
