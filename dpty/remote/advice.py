"""A host's complaints, as they must read here: typed as it was given, their advice would act on this machine."""

from __future__ import annotations

import re
import shlex

_COMMANDS = (
    "approve|ask|attach|deny|detach|doctor|events|forget|grep|hibernate|history|install|logs|ls|new|reload|requests"
    "|restart|resume|run|screen|send|set|stop|tag-agent|transcript|uninstall|wait"
)


def from_host(host: str, complaint: str) -> str:
    there = re.sub(rf"(?<= )dpty (?=(?:{_COMMANDS})\b)", lambda _: f"dpty -H {shlex.quote(host)} ", complaint)
    return f"{host}: {there}"
