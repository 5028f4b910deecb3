"""Grok records the updates of the Agent Client Protocol, with a message in one chunk or in several."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dpty.agents.base import Agent, Context
from dpty.agents.transcripts.base import LineTranscript
from dpty.agents.transcripts.turns import Kind, Step

_ENDS = {"cancelled": Kind.CUT, "error": Kind.FAILURE}


class GrokTranscript(LineTranscript):
    @staticmethod
    def paths(agent: Agent, conversation: str, context: Context) -> list[str]:
        return agent.find(context, "sessions/*/{id}/updates.jsonl", conversation)

    def forget(self) -> None:
        self._chunks: list[str] = []
        self._time = 0.0

    def steps(self, record: dict[str, Any]) -> Iterator[Step]:
        update, meta = record["params"]["update"], record["params"].get("_meta", {})
        kind, time = update["sessionUpdate"], meta.get("agentTimestampMs", record["timestamp"] * 1000) / 1000
        if kind == "agent_message_chunk":
            self._chunks.append(update["content"].get("text", ""))
            self._time = time
        elif kind in ("user_message_chunk", "tool_call", "turn_completed"):
            if text := "".join(self._chunks):
                yield Step(kind=Kind.TEXT, time=self._time, text=text)
            self._chunks = []
            if kind == "tool_call":
                yield Step(kind=Kind.TOOL, time=time)
            elif kind == "turn_completed":
                yield Step(
                    kind=_ENDS.get(update["stop_reason"], Kind.END), time=time, text=update.get("agent_result") or ""
                )
            elif text := update["content"].get("text"):
                yield Step(kind=Kind.PROMPT, time=time, text=text)
