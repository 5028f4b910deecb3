"""Copilot's "turn" is one call of the model. The user's turn ends with the first that asks for no tool."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dpty.agents.transcripts.base import LineTranscript
from dpty.agents.transcripts.turns import Kind, Step
from dpty.timestamps import unix_time


class CopilotTranscript(LineTranscript):
    def forget(self) -> None:
        self._is_final = False

    def steps(self, record: dict[str, Any]) -> Iterator[Step]:
        data, time = record["data"], unix_time(record["timestamp"])
        if record.get("agentId") or data.get("parentToolCallId"):
            return  # a subagent's
        match record["type"]:
            case "user.message" if data.get("source", "user") == "user":
                kind = Kind.STEER if data.get("delivery") == "steering" else Kind.PROMPT
                yield Step(kind=kind, time=time, text=data["content"])
            case "assistant.turn_start":
                self._is_final = False
            case "assistant.message":
                self._is_final = not data.get("toolRequests")
                if data["content"]:
                    yield Step(kind=Kind.TEXT, time=time, text=data["content"])
                if not self._is_final:
                    yield Step(kind=Kind.TOOL, time=time)
            case "assistant.turn_end" if self._is_final:
                yield Step(kind=Kind.END, time=time)
            case "session.task_complete":
                yield Step(kind=Kind.END, time=time)
            case "abort":
                yield Step(kind=Kind.CUT, time=time)
            case "session.error":
                yield Step(kind=Kind.FAILURE, time=time, text=data["message"])
