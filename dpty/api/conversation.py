"""A session's conversation, from its agent's own records. It never asks the keeper, so the agent need not run."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from dpty import agents
from dpty.agents.base import Context
from dpty.agents.transcripts import READERS, turns
from dpty.agents.transcripts.base import Rewritten, Transcript
from dpty.agents.transcripts.turns import Kind, Step, Turn
from dpty.errors import Conflict, StorageError
from dpty.store import state
from dpty.store.record import Record
from dpty.store.state import SessionFiles
from dpty.timestamps import timestamp
from dpty.values import Value

_ROLES = dict.fromkeys(turns.FROM_USER, "user") | dict.fromkeys((Kind.TEXT, Kind.LATE_TEXT), "assistant")
_FLUSH_SECONDS = 0.3  # an agent may say that it is idle before its record has the turn


class Message(Value):
    role: str  # user or assistant
    time: str
    text: str

    def __str__(self) -> str:
        return f"## {self.role}, {self.time}\n\n{self.text.rstrip()}\n\n"


class Reply(Value):
    """One turn."""

    session: str
    agent_session_id: str
    prompt: str  # as the agent recorded it
    text: str  # all that the model wrote, with an empty line between two messages
    outcome: str  # done, interrupted, failed or unfinished; from `ask`, always done
    started_at: str
    ended_at: str | None


class Conversation:
    """Where the record of a session's conversation is, or will be."""

    def __init__(self, files: SessionFiles, record: Record) -> None:
        self._files = files
        self.kind, self.id = record.typed_kind or record.kind, record.agent_session_id
        self.has_messages = bool(self.id) and record.prompt_sent and not record.conversation_is_empty
        cwd, command, root = record.typed_cwd or record.cwd, record.typed_command or record.command, record.agent_home
        if self.kind == "shell" and record.earlier:  # the agent that was typed into it has been quit
            left = next((each for each in record.earlier if not each.get("empty")), record.earlier[0])
            self.kind, self.id, self.has_messages = left["kind"], left["id"], not left.get("empty")
            cwd, command, root = left["cwd"], left["command"], left.get("storage")
        if self.kind not in READERS:
            raise not_an_agent(files, self.kind)
        env = record.typed_kind and files.environment(state.TYPED_ENVIRONMENT)
        self._context = Context(cwd=cwd, env=env or files.environment())
        self._context.root = root or agents.AGENTS[self.kind].locate(command, self._context)

    def find(self) -> Transcript | None:
        with self.reading(None):
            return READERS[self.kind].find(agents.AGENTS[self.kind], self.id, self._context) if self.id else None

    def open(self) -> Transcript | None:
        """None only if nothing has been said."""
        transcript = self.find()
        if not transcript and self.has_messages:
            raise self.unreadable(None, f"it is not in {self._context.root}")
        return transcript

    @contextmanager
    def reading(self, transcript: Transcript | None) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.unreadable(transcript, error.strerror or str(error)) from None
        except Rewritten:
            raise self.unreadable(transcript, "it was rewritten meanwhile") from None

    def unreadable(self, transcript: Transcript | None, why: str) -> StorageError:
        what = transcript.path if transcript else f"of conversation {self.id}"
        return StorageError(
            f"cannot read {self.kind}'s record {what}: {why}; see dpty screen {self._files.reference()}"
        )

    def damaged(self, transcript: Transcript | None, damage: Step | None) -> StorageError:
        known = f"{self.kind} {agents.AGENTS[self.kind].tested_version}"
        why = f"{damage.text} is damaged, or" if damage else "it holds no message, or is"
        return self.unreadable(transcript, f"{why} not as {known} writes it")

    def reply(self, turn: Turn, outcome: str) -> Reply:
        return Reply(
            session=self._files.id,
            agent_session_id=self.id or "",
            prompt=_whole(turn.opening.text),
            text=_whole(turn.reply),
            outcome=outcome,
            started_at=timestamp(turn.opening.time),
            ended_at=None if outcome == "unfinished" else timestamp(turn.last.time),
        )


def not_an_agent(files: SessionFiles, kind: str) -> Conflict:
    what = f"runs {kind}, whose records dpty cannot read" if kind in agents.AGENTS else "is not running an agent"
    return Conflict(f"session {files.reference()} {what}; use dpty send, dpty screen or dpty logs")


def messages(files: SessionFiles) -> Iterator[Message]:
    """Oldest first, in bounded memory. Raises Conflict if the session has no agent whose records can be read.

    Raises StorageError if the record cannot be read, after giving every message that can.
    """
    conversation = Conversation(files, files.record())
    if not (transcript := conversation.open()):
        return
    damage, is_blank = None, True
    with conversation.reading(transcript):
        for step in transcript.read():
            if step.kind is Kind.DAMAGE:
                damage = damage or step
            elif step.text and (role := _ROLES.get(step.kind)):
                is_blank = False
                yield Message(role=role, time=timestamp(step.time), text=_whole(step.text))
    if damage or (is_blank and conversation.has_messages):
        raise conversation.damaged(transcript, damage)


def last_reply(files: SessionFiles) -> Reply:
    """What the model wrote in the latest turn. If that is nothing, an error: never the reply before."""
    status, facts = files.status(), files.folder.stat(state.STATUS)
    if status.activity == "idle" and facts:
        time.sleep(min(_FLUSH_SECONDS, max(0, facts.st_mtime + _FLUSH_SECONDS - time.time())))
    conversation = Conversation(files, files.record())
    transcript = conversation.open()
    with conversation.reading(transcript):
        steps = transcript.recent(float("inf")) if transcript else []
    begins = max((at for at, step in enumerate(steps) if step.kind is Kind.PROMPT), default=0)
    turn, damage = turns.latest(steps), next((step for step in steps[begins:] if step.kind is Kind.DAMAGE), None)
    if damage or (not steps and conversation.has_messages):
        raise conversation.damaged(transcript, damage)
    if not (turn and turn.reply):
        why = "has been asked nothing" if not turn else "has not answered its last prompt"
        cause = f" ({turn.error[:300]})" if turn and turn.error else ""
        raise Conflict(f"session {files.reference()} {why}{cause}; see dpty transcript {files.reference()}")
    is_done = turn.has_lulled and status.activity not in ("working", "waiting")
    return conversation.reply(turn, turn.outcome or ("done" if is_done else "unfinished"))


def _whole(text: str) -> str:
    """JSON can hold half of a character, which nothing can print."""
    return text if text.isascii() else text.encode(errors="replace").decode()
