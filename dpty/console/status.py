"""`dpty status`. It runs at every prompt, so its usual forms load nothing else of the command line."""

from __future__ import annotations

import json

from dpty.console.output import write


def show(counts: dict[str, int], as_json: bool) -> None:
    words = [f"{count} {'waiting' if kind == 'request' else kind}" for kind, count in counts.items() if count]
    if as_json or words:
        write((json.dumps(counts) if as_json else ", ".join(words)) + "\n")
