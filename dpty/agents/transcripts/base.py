"""A reader of one conversation, and the kind that most agents need: a growing file of JSON lines."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, Self

from dpty.agents.base import Agent, Context
from dpty.agents.transcripts.turns import Kind, Step

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_FIRST_REACH, _LANDMARK_BYTES = 64 * 1024, 64
_parse = json.JSONDecoder().decode  # `loads` would work out the encoding of every line


class Rewritten(Exception):
    """What had been read is no longer there, so the reader must start again with `recent`."""


class Transcript:
    """Keeps its place, so that each look costs only what is new. Its methods raise OSError."""

    marks_ends = True  # so a lull is rarely all that is recorded of a turn's end

    def __init__(self, path: str, conversation: str) -> None:
        self.path, self.conversation = path, conversation

    @classmethod
    def find(cls, agent: Agent, conversation: str, context: Context) -> Self | None:
        """None if the agent has not written it yet."""
        paths = cls.paths(agent, conversation, context)
        return cls(max(paths, key=os.path.getsize), conversation) if paths else None  # a copy left behind stops growing

    @staticmethod
    def paths(agent: Agent, conversation: str, context: Context) -> list[str]:
        return agent.traces(conversation, context)

    def read(self) -> Iterator[Step]:
        """The steps after the reader's place, which is at first the start. Raises Rewritten."""
        raise NotImplementedError

    def go_back(self, reach: int) -> bool:
        """Move to about `reach` bytes before the end. True if that is the start."""
        raise NotImplementedError

    def recent(self, time: float) -> list[Step]:
        """The steps from the last prompt before `time`, or a few more, without reading the rest."""
        reach = _FIRST_REACH
        while True:
            is_whole, steps = self.go_back(reach), [*self.read()]
            if is_whole or any(step.kind is Kind.PROMPT and step.time < time for step in steps):
                return steps
            reach *= 4


class LineTranscript(Transcript):
    def __init__(self, path: str, conversation: str) -> None:
        super().__init__(path, conversation)
        self._place, self._landmark = 0, b""  # the bytes just before the place
        self._seen: tuple[int, int] | None = None  # the file's size and time at the last look
        self.forget()

    def forget(self) -> None:
        """Drop whatever `steps` remembers from one record to the next."""

    def steps(self, record: dict[str, Any]) -> Iterator[Step]:
        raise NotImplementedError

    def read(self) -> Iterator[Step]:
        facts = os.stat(self.path)
        if self._seen == (facts.st_size, facts.st_mtime_ns):
            return
        with self._open() as file:
            file.seek(self._place - len(self._landmark))
            if file.read(len(self._landmark)) != self._landmark:
                raise Rewritten
            for line in file:
                if not line.endswith(b"\n"):
                    break  # it is being written
                try:
                    found = [] if line.isspace() else [*self.steps(_parse(line.decode(errors="surrogatepass")))]
                except MALFORMED:
                    found = [Step(kind=Kind.DAMAGE, time=facts.st_mtime, text=f"the line at byte {self._place}")]
                self._place, self._landmark = self._place + len(line), line[-_LANDMARK_BYTES:]
                yield from found
        self._seen = (facts.st_size, facts.st_mtime_ns)

    def go_back(self, reach: int) -> bool:
        self.forget()
        with self._open() as file:
            if start := file.seek(max(0, file.seek(0, os.SEEK_END) - reach)):
                file.readline()
            self._place, self._landmark, self._seen = file.tell(), b"", None
        return not start

    def _open(self) -> BinaryIO:
        if not self.path.endswith(".jsonl"):
            raise OSError("it is compressed, or from an older version")
        return open(self.path, "rb")


def text_in(content: str | list[Any]) -> str:
    """Of a message that is either text or a list of parts."""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
