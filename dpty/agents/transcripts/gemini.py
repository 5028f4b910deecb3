"""Gemini writes a message again each time that it changes, and does not mark the end of a turn."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dpty.agents.transcripts.base import LineTranscript, text_in
from dpty.agents.transcripts.turns import Kind, Step
from dpty.timestamps import unix_time

_OWN_PROMPTS = ("<session_context>", "<state_snapshot>", "System: ")


class GeminiTranscript(LineTranscript):
    marks_ends = False

    def forget(self) -> None:
        self._given: set[str] = set()

    def steps(self, record: dict[str, Any]) -> Iterator[Step]:
        for message in record.get("$set", {}).get("messages", [record] if "type" in record else []):
            yield from self._from_message(message)

    def _from_message(self, message: dict[str, Any]) -> Iterator[Step]:
        kind, time, content = message["type"], unix_time(message["timestamp"]), message["content"]
        text = text_in(content if isinstance(content, str) else [part for part in content if not part.get("thought")])
        is_new = bool(text) and message["id"] not in self._given
        if is_new:
            self._given.add(message["id"])
        if kind == "gemini":
            if is_new:
                yield Step(kind=Kind.TEXT, time=time, text=text)
            yield Step(kind=Kind.TOOL if message.get("toolCalls") else Kind.LULL, time=time)
        elif is_new and kind == "user" and not text.startswith(_OWN_PROMPTS):
            yield Step(kind=Kind.PROMPT, time=time, text=text_in(message.get("displayContent") or text))
        elif is_new and kind == "error" and text.startswith("[API Error"):
            yield Step(kind=Kind.FAILURE, time=time, text=text)
        elif is_new and kind == "info" and text == "Request cancelled.":
            yield Step(kind=Kind.CUT, time=time)
