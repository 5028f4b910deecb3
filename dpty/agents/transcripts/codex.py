"""Codex records the model's input, and beside it the events that its interface shows. The events are what was said."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dpty.agents.transcripts.base import LineTranscript, text_in
from dpty.agents.transcripts.turns import Kind, Step
from dpty.timestamps import unix_time


class CodexTranscript(LineTranscript):
    def forget(self) -> None:
        self._has_prompt = False

    def steps(self, record: dict[str, Any]) -> Iterator[Step]:
        if record["type"] != "event_msg":
            return
        event, time = record["payload"], unix_time(record["timestamp"])
        # Conversations that older versions began have an event for each kind of message.
        item = event["item"] if event["type"] == "item_completed" else event
        match item["type"]:
            case "task_started":
                self._has_prompt = False
            case "UserMessage" | "user_message":
                yield Step(kind=Kind.STEER if self._has_prompt else Kind.PROMPT, time=time, text=_text(item))
                self._has_prompt = True
            case "AgentMessage" | "agent_message" | "Plan" if text := _text(item):
                yield Step(kind=Kind.TEXT, time=time, text=text)
            case "task_complete" if item.get("error"):
                yield Step(kind=Kind.FAILURE, time=time, text=item["error"]["message"])
            case "task_complete":
                yield Step(kind=Kind.END, time=time)
            case "turn_aborted":
                yield Step(kind=Kind.CUT, time=time)


def _text(item: dict[str, Any]) -> str:
    return text_in(item["content"] if "content" in item else item["message"] if "message" in item else item["text"])
