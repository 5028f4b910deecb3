"""Claude Code writes a record for each block of a message, and one more when a turn ends well."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from dpty.agents.transcripts.base import LineTranscript, text_in
from dpty.agents.transcripts.turns import Kind, Step
from dpty.timestamps import unix_time

_PASTE = r'\n{0,2}<pasted_content id="\w+">\n|\n</pasted_content id="\w+">\n?'
_OWN_OUTPUT = ("<local-command-", "<bash-stdout>", "<bash-stderr>", "<task-notification>")
_NOT_SAID = ("isSidechain", "isMeta", "isCompactSummary")


class ClaudeTranscript(LineTranscript):
    def steps(self, record: dict[str, Any]) -> Iterator[Step]:
        kind = record["type"]
        if kind not in ("user", "assistant", "system", "attachment") or any(map(record.get, _NOT_SAID)):
            return
        time = unix_time(record["timestamp"])
        if kind == "user":
            yield from _from_user(record, time)
        elif kind == "assistant":
            yield from _from_model(record, time)
        elif record.get("subtype") == "turn_duration":
            # The model goes on when its subagents report, and its answer comes only then.
            if not record.get("pendingBackgroundAgentCount"):
                yield Step(kind=Kind.END, time=time)
        elif (attached := record.get("attachment", {})).get("commandMode") == "prompt":
            yield Step(kind=Kind.STEER, time=time, text=re.sub(_PASTE, "", text_in(attached["prompt"])))


def _from_user(record: dict[str, Any], time: float) -> Iterator[Step]:
    content = record["message"]["content"]
    text = text_in(content)
    if text.startswith("[Request interrupted by user"):
        yield Step(kind=Kind.CUT, time=time)
    elif isinstance(content, list) and any(part["type"] == "tool_result" for part in content):
        yield Step(kind=Kind.TOOL, time=time)
    elif text.startswith(("<command-", "<bash-input>")):
        words = re.findall(r"<(?:command-name|command-args|bash-input)>(.*?)</", text, re.DOTALL)
        mark = "!" if text.startswith("<bash") else ""
        yield Step(kind=Kind.COMMAND, time=time, text=mark + " ".join(words).strip())
    elif not text.startswith(_OWN_OUTPUT):
        yield Step(kind=Kind.PROMPT, time=time, text=re.sub(_PASTE, "", text))


def _from_model(record: dict[str, Any], time: float) -> Iterator[Step]:
    message = record["message"]
    text = text_in(message["content"])
    if record.get("isApiErrorMessage"):
        yield Step(kind=Kind.FAILURE, time=time, text=text)
    elif message.get("model") != "<synthetic>":  # such as what it adds to a turn that a kill cut off
        if text:
            yield Step(kind=Kind.TEXT, time=time, text=text)
        yield Step(kind=Kind.TOOL if message.get("stop_reason") == "tool_use" else Kind.LULL, time=time)
