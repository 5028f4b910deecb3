"""What to suggest for a word that is not a command. No I/O."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Collection

from dpty import checks

# Words from tmux, screen and docker whose meaning is certain.
_MEANINGS = {
    "at": "attach",
    "attach-session": "attach",
    "capture-pane": "screen",
    "create": "new",
    "delete": "forget",
    "detach-client": "detach",
    "kill-server": "stop --all",
    "kill-session": "stop",
    "list-sessions": "ls",
    "new-session": "new",
    "new-window": "new",
    "remove": "forget",
    "rename-session": "rename",
    "restore": "resume",
    "send-keys": "send",
    "start": "new",
    "switch-client": "switch",
}
# These end, delete or answer something, so only a slip of the fingers suggests them.
_HARMFUL = {"stop", "restart", "forget", "hibernate", "approve", "deny", "uninstall"}
_SLIP_RATIO = 0.85


def advice(word: str, commands: Collection[str], sessions: Collection[str | None]) -> str | None:
    if word in sessions:
        return f"To attach to that session, run dpty attach {shlex.quote(word)}."
    safe = [each for each in commands if each not in _HARMFUL or _is_slip(word, each)]
    likely = _MEANINGS.get(word) or checks.suggestion(word, safe)
    return f"Did you mean {likely!r}?" if likely else None


def _is_slip(word: str, command: str) -> bool:
    if word[:1] != command[0] or len(word) > len(command) + 1:
        return False
    return sorted(word) == sorted(command) or difflib.SequenceMatcher(None, word, command).ratio() > _SLIP_RATIO
