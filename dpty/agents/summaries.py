"""A tool call in words, for the summary of a permission request. No I/O."""

from __future__ import annotations

import json

from dpty.values import Any

_REMARKS = ("description", "timeout")  # they make no difference to what a yes allows


def describe_tool(name: object, arguments: object) -> str:
    """All that the call would do. A command keeps its line breaks, and comes last, so it can imitate no argument."""
    fields = arguments if isinstance(arguments, dict) else {}
    if isinstance(command := fields.get("command"), str):
        rest = {key: value for key, value in fields.items() if key not in ("command", *_REMARKS)}
        return describe(name, command, rest)
    return describe(name, json.dumps(arguments, ensure_ascii=False) if arguments else "", {})


def describe(name: object, detail: str, rest: dict[str, Any]) -> str:
    heading = f"{name or 'tool'} {json.dumps(rest, ensure_ascii=False)}" if rest else str(name or "tool")
    return f"{heading}: {detail}" if detail and detail != heading else heading
