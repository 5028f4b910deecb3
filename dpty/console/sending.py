"""`dpty send`. Scripts run it in loops, so its plainest form loads nothing else of the command line."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from dpty import limits
from dpty.api.client import Client


def send(reference: str, text: Sequence[str], *, no_enter: bool = False, keys: Sequence[str] = ()) -> int:
    session = Client().get(reference)
    data: bytes | str | None = " ".join(text) if text else None
    if data == "-":
        data = sys.stdin.buffer.read(limits.INPUT_BYTES + 3)
        data = data if no_enter else data.removesuffix(b"\n").removesuffix(b"\r")
    session.send(data, enter=not no_enter, keys=keys)
    return 0
