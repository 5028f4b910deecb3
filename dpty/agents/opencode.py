"""opencode. All its conversations share one database, so one is known by its title or by what is typed into it."""

from __future__ import annotations

import os
import re

from dpty.agents.base import Agent, Context, Observation
from dpty.agents.evidence import held_open, typed_here
from dpty.agents.grammar import Grammar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from dpty.system.processes import Process

_RECENT_MESSAGES = """
    select session.id, part.time_created / 1000.0, json_extract(part.data, '$.text')
    from session join part on part.session_id = session.id join message on message.id = part.message_id
    where session.parent_id is null and session.time_updated >= ?1 and part.time_created >= ?1
        and json_extract(message.data, '$.role') = 'user' and json_extract(part.data, '$.type') = 'text'"""
_TITLED = (
    "select id from session where parent_id is null and directory = ?2 and substr(title, 1, 37) = substr(?1, 1, 37)"
)
_OPEN_MESSAGE = """
    select time_created / 1000.0 from (
        select time_created, data from message where session_id = ? and json_extract(data, '$.role') = 'assistant'
        order by time_created desc limit 1
    ) where json_extract(data, '$.time.completed') is null"""
_BUSY = r"(?m)^ *╹▀+.*\n.*\besc (again to )?interrupt"  # beside its spinner, below the input box


def read_only(database: str) -> str:
    """The URI that opens it so."""
    from urllib.parse import quote

    return f"file:{quote(os.fsencode(database))}?mode=ro"


class Opencode(Agent):
    name = "opencode"
    executables = ("opencode", "opencode-ai")
    tested_version = "1.19.5"
    grammar = Grammar(
        switches="--print-logs --pure --mdns -c --continue --fork --auto --mini --no-replay -v",
        one_value="-m --model -s --session --prompt --agent --port --hostname --log-level --mdns-domain --replay-limit",
        many_values="--cors",
        prompt="--prompt",
        names="-s --session",
        selects="-c --continue --fork",
        other_modes="-v",
        subcommands="""completion acp mcp attach run debug providers auth agent upgrade uninstall serve web models
            stats export import github pr session plugin plug db""",
        positional_is_prompt=False,  # it is the project's directory
    )
    markers = "AGENT OPENCODE OPENCODE_PID"
    server_words = "acp"
    home = ("XDG_DATA_HOME", ".local/share")
    id_pattern = r"ses_\w+"
    resume_words = ("--session", "{id}")
    screen_signs = ((r"Allow once +Allow always +Reject.*(\n.*)?", "asking"),)
    input_box = r"^((?: *┃.*\n)+?) *┃.*\n *╹"  # its last row names the model
    says_idle_early = True
    enter_delay = 0.2

    def usual_root(self, env: Mapping[str, str]) -> str:
        """The database itself."""
        return os.path.join(super().usual_root(env), "opencode", env.get("OPENCODE_DB") or "opencode.db")

    def has_messages(self, conversation: str, context: Context) -> bool:
        found = self._query(context, "select 1 from message where session_id = ? limit 1", conversation)
        return found is None or bool(found)

    def observe(self, processes: list[Process], context: Context) -> Observation:
        if context.title == "OpenCode" and "Ask anything" in context.screen:
            return Observation(conversation="", activity="idle")
        if not held_open(processes, r"(-shm)$"):
            return Observation()  # it is still opening the database, and would exit if it found our lock there
        recent = self._query(context, _RECENT_MESSAGES, (context.submitted_at - 1) * 1000)
        found = typed_here(recent or (), context)
        if not found and context.title.startswith("OC | "):
            titled = self._query(context, _TITLED, context.title[5:], processes[-1].cwd() or context.cwd) or []
            found = titled[0][0] if len(titled) == 1 else None
        return Observation(conversation=found, activity=self._activity(found, processes[0], context))

    def input_text(self, screen: str) -> str | None:
        edges = re.findall(r"(?m)^ *╹▀+", screen)
        rows = [row[: len(edges[-1])] for row in screen.split("\n")] if edges else []  # without the sidebar
        if re.search(r"┃ +Shell\b.*\n *╹", screen):
            return "!"  # which has made it a shell's prompt
        text = super().input_text("\n".join(rows))
        return "" if re.fullmatch(r'Ask anything\S* "[^"]*"', text or "") else text

    def _activity(self, found: str | None, process: Process, context: Context) -> str | None:
        """Its database shows a message being written, even under a menu. Its spinner fills the gaps between."""
        if re.search(_BUSY, context.screen):
            return "working"
        began = self._query(context, _OPEN_MESSAGE, found or context.conversation)
        if began and began[0][0] > (process.started_at() or 0):  # or else a kill cut it off
            return "working"
        return None if began is None or self.input_text(context.screen) is None else "idle"

    def _query(self, context: Context, sql: str, *values: object) -> list[Any] | None:
        """None if the database cannot be read just now."""
        import sqlite3  # only sessions that run opencode pay for it

        path = self.root(context)
        if not os.path.exists(path):
            return []
        database = sqlite3.connect(read_only(path), uri=True, timeout=0.05)
        try:
            return database.execute(sql, values).fetchall()
        except sqlite3.Error:
            return None
        finally:
            database.close()
