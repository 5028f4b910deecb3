"""Printing what an agent said, for `dpty ask` and `dpty transcript`."""

from __future__ import annotations

import json
import os
import re
import sys

from dpty import checks, limits
from dpty.api.conversation import Reply
from dpty.api.session import Session
from dpty.console.output import complain, write
from dpty.errors import InvalidInput

_WRITE_BYTES = 64 * 1024


def ask(session: Session, text: str, timeout: float | None, as_json: bool) -> None:
    if text == "-":
        data = sys.stdin.buffer.read(limits.INPUT_BYTES + 1)
        if len(data) > limits.INPUT_BYTES:
            raise InvalidInput(f"the prompt is over the limit of {limits.INPUT_BYTES // limits.MIB} MiB; send less")
        text = os.fsdecode(data).rstrip("\r\n")
    _write_reply(session.ask(text, timeout=timeout, on_waiting=complain), as_json)


def write_last(session: Session, as_json: bool) -> None:
    reply = session.last_reply()
    _write_reply(reply, as_json)
    if reply.outcome != "done":
        complain(
            f"this is only part of a reply: its turn {'has' if reply.outcome == 'failed' else 'is'} {reply.outcome}"
        )


def write_transcript(session: Session, as_json: bool) -> None:
    """A message at a time, since it may be hundreds of megabytes."""
    lead, is_terminal = b"[", os.isatty(1)
    pending = bytearray()
    try:
        for message in session.transcript():
            pending += lead + json.dumps(vars(message)).encode() if as_json else _as_text(str(message), is_terminal)
            lead = b", "
            if len(pending) > _WRITE_BYTES:
                write(bytes(pending))
                pending.clear()
    finally:  # what came before any damage is still wanted
        write(bytes(pending))
    if as_json:
        write("[]\n" if lead == b"[" else "]\n")


def _write_reply(reply: Reply, as_json: bool) -> None:
    if as_json:
        write(json.dumps(vars(reply)) + "\n")
    else:
        write(_as_text(reply.text, os.isatty(1)))


def _as_text(text: str, is_terminal: bool) -> bytes:
    """Exactly as it is, except that a model's text must not command a terminal."""
    if is_terminal:
        text = re.sub(r"[^\n\t]+", lambda run: checks.visible(run[0]), text.replace("\r\n", "\n"))
    return text.removesuffix("\n").encode() + b"\n"
