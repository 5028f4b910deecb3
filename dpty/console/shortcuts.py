"""What is done before click is imported, which takes as long as all the rest of a quick command.

The forms that prompts and scripts run in loops need no parsing, and are carried out here as `cli` would. Any other form
is left to `cli`, so every error in usage comes from there.
"""

from __future__ import annotations

import gc

from dpty.console.output import write
from dpty.store import state, visit


def take(words: list[str]) -> int | None:
    """The command's status, or None if click must parse it."""
    if len(words) > 1 and (words[0] == "-H" or ":" in words[1]):
        from dpty.console import elsewhere

        gc.enable()
        return elsewhere.run_if_plain(words)
    if visit.references:  # some of its words stand for others
        return None
    match words:
        case ["status", *flags] if {*flags} <= {"--json"}:
            from dpty.console import status
            from dpty.store import attention

            status.show(attention.count(state.default_home()), as_json=bool(flags))
        case ["send", reference, *text] if text and not any(word.startswith("-") for word in words):
            from dpty.console import sending

            sending.send(reference, text)
        case ["run", reference, *line] if not reference.startswith("-") and (line := _as_given(line)):
            from dpty.console import shell_commands

            gc.enable()
            return shell_commands.run(reference, line)
        case ["ls", *flags] if {*flags} <= {"--json", "-q"}:
            from dpty.console import listing

            listing.sessions(as_json="--json" in flags, quiet="-q" in flags)
        case ["screen", reference, *flags] if {*flags} <= {"--scrollback", "--ansi"} and not reference.startswith("-"):
            from dpty.api.client import Client

            write(Client().get(reference).screen(scrollback="--scrollback" in flags, ansi="--ansi" in flags))
        case ["logs", reference] if not reference.startswith("-"):
            from dpty.api.client import Client
            from dpty.console import logs

            gc.enable()
            session = Client().get(reference)
            logs.write(state.SessionFiles(session.home, session.id))
        case ["attach" | "a", reference] if not reference.startswith("-"):
            _prepare(words)
            from dpty.api.client import Client
            from dpty.console import switching

            gc.freeze()
            gc.enable()
            return switching.enter(Client(), reference, create=False, nest=False, read_only=False)
        case _:
            _prepare(words)
            return None
    return 0


def _as_given(words: list[str]) -> list[str]:
    """The words of a line, or none if one of them may be a flag."""
    return words[1:] if words[:1] == ["--"] else [] if any(word.startswith("-") for word in words) else words


def _prepare(words: list[str]) -> None:
    """Start or alert the keeper that the command is likely to need, so that it gets ready while we load."""
    if words[:1] in (["attach"], ["a"]) and len(words) > 1:
        from dpty.api.connection import rouse

        rouse(state.default_home(), words[-1])
    elif words[:1] == ["new"] and {"--pipe", "--help"}.isdisjoint(words):
        from dpty.api import launcher

        launcher.start_ahead()
