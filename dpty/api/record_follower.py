"""Following a session's conversation, through a change of id, a rewrite, and a file that has yet to appear."""

from __future__ import annotations

import time
from contextlib import suppress

from dpty import agents
from dpty.agents.transcripts.base import Rewritten, Transcript
from dpty.agents.transcripts.turns import Step
from dpty.api.conversation import Conversation
from dpty.store import state
from dpty.store.state import SessionFiles

_SEARCH_SECONDS = 0.05


class RecordFollower:
    def __init__(self, files: SessionFiles) -> None:
        self._files, self._searched_at = files, 0.0
        self._version, self._record = self._record_version(), files.record()
        self.conversation = Conversation(files, self._record)
        self.transcript: Transcript | None = None

    @property
    def has_agent(self) -> bool:
        return not self._record.typed_away and (self._record.typed_kind or self._record.kind) == self.conversation.kind

    @property
    def awaits_first_prompt(self) -> bool:
        """Its command line has one, which it has yet to record."""
        record, agent = self._record, agents.AGENTS[self.conversation.kind]
        line = agent.grammar.parse(agent.split(record.typed_command or record.command)[1])
        return not record.prompt_sent and agent.grammar.has_prompt(line)

    def look(self, since: float) -> tuple[list[Step], bool]:
        """What is new, and whether that replaces all that was given before."""
        if (version := self._record_version()) != self._version:
            self._version, self._record, self._searched_at = version, self._files.record(), 0
            if self.has_agent:
                before, self.conversation = self.conversation, Conversation(self._files, self._record)
                if self.conversation.id != before.id:
                    self.transcript = None
        with self.conversation.reading(self.transcript):
            if self.transcript:
                with suppress(Rewritten, FileNotFoundError):
                    return [*self.transcript.read()], False
            elif time.monotonic() < self._searched_at + _SEARCH_SECONDS:
                return [], False
        self.transcript, self._searched_at = self.conversation.find(), time.monotonic()
        with self.conversation.reading(self.transcript):
            return (self.transcript.recent(since), True) if self.transcript else ([], False)

    def _record_version(self) -> tuple[int, int] | None:
        facts = self._files.folder.stat(state.RECORD)
        return facts and (facts.st_ino, facts.st_mtime_ns)
