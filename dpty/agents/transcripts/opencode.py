"""opencode keeps messages and their parts in SQLite, and changes them in place until they are complete."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from dpty.agents.base import Agent, Context
from dpty.agents.opencode import read_only
from dpty.agents.transcripts.base import MALFORMED, Transcript
from dpty.agents.transcripts.turns import Kind, Step

_AFTER = """select time_created, id, data from message where session_id = ? and (time_created, id) > (?, ?)
    order by time_created, id"""
_FROM_END = """select time_created, id from message where session_id = ?
    order by time_created desc, id desc limit 1 offset ?"""
_OVERTAKEN = f"select 1 from ({_AFTER}) where json_extract(data, '$.role') = 'assistant' limit 1"
_PARTS = "select data from part where message_id = ? order by id"
_REFUSALS = ("The user rejected permission to use this specific tool call.", "The user dismissed this question")
_BYTES_A_MESSAGE = 16 * 1024


class OpencodeTranscript(Transcript):
    _place = (0, "")
    _prompt: str | None = None  # the id of the user's last message
    _is_in_turn = False

    @staticmethod
    def paths(agent: Agent, conversation: str, context: Context) -> list[str]:
        path = agent.root(context)
        return [path] if os.path.exists(path) else []

    def read(self) -> Iterator[Step]:
        with self._open() as database:
            for created, message_id, data in database.execute(_AFTER, (self.conversation, *self._place)):
                try:
                    found = self._steps(database, (created, message_id), json.loads(data))
                except MALFORMED:
                    found = [Step(kind=Kind.DAMAGE, time=created / 1000, text=f"message {message_id}")]
                if found is None:
                    return
                self._place = (created, message_id)
                yield from found

    def go_back(self, reach: int) -> bool:
        with self._open() as database:
            row = database.execute(_FROM_END, (self.conversation, reach // _BYTES_A_MESSAGE)).fetchone()
        self._place, self._prompt, self._is_in_turn = row or (0, ""), None, False
        return not row

    def _steps(
        self, database: sqlite3.Connection, place: tuple[int, str], message: dict[str, Any]
    ) -> list[Step] | None:
        """None while the message is being written. One that a kill cut off is given up once a later one is answered."""
        is_users, time = message["role"] == "user", place[0] / 1000
        is_complete = is_users or "completed" in message["time"]
        parts = [json.loads(data) for (data,) in database.execute(_PARTS, place[1:])] if is_complete else []
        if not (parts if is_users else is_complete):
            is_overtaken = database.execute(_OVERTAKEN, (self.conversation, *place)).fetchone()
            self._is_in_turn = self._is_in_turn and not is_overtaken
            return [] if is_overtaken else None
        texts = [part["text"] for part in parts if part["type"] == "text" and not part.get("synthetic")]
        if is_users:
            self._prompt, kind = place[1], Kind.STEER if self._is_in_turn else Kind.PROMPT
            return [Step(kind=kind, time=time, text="\n".join(texts))] if texts else []
        if message.get("summary"):
            return []  # of the conversation so far, to compact it
        time, is_late = message["time"]["completed"] / 1000, self._prompt not in (None, message["parentID"])
        steps = [Step(kind=Kind.LATE_TEXT if is_late else Kind.TEXT, time=time, text=text) for text in texts if text]
        if not is_late:
            steps.append(_ending(message, parts, time))
            self._is_in_turn = steps[-1].kind is Kind.TOOL
        return steps

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(read_only(self.path), uri=True)) as database:
                yield database
        except sqlite3.Error as error:
            raise OSError(str(error)) from None


def _ending(message: dict[str, Any], parts: list[dict[str, Any]], time: float) -> Step:
    calls = [part["state"] for part in parts if part["type"] == "tool"]
    error = message.get("error") or {}
    if error.get("name") == "MessageAbortedError" or any(call.get("error") in _REFUSALS for call in calls):
        return Step(kind=Kind.CUT, time=time)
    if error:
        return Step(kind=Kind.FAILURE, time=time, text=error["data"].get("message") or error["name"])
    goes_on = calls or message.get("finish") in (None, "tool-calls")
    return Step(kind=Kind.TOOL if goes_on else Kind.END, time=time)
