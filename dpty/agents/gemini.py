"""Gemini CLI. Nothing ties a chat to a process, so it is followed through the project's log of what was typed."""

from __future__ import annotations

import re
import time
from datetime import datetime

from dpty.agents.base import Agent, Context, Observation
from dpty.agents.evidence import follows_enter, modified, read_json, tail, typed_here
from dpty.agents.grammar import Grammar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.processes import Process


class Gemini(Agent):
    name = "gemini"
    executables = ("gemini", "gemini-cli")
    tested_version = "0.72.0"
    grammar = Grammar(
        switches="""-d --debug --skip-trust -s --sandbox -y --yolo --acp --experimental-acp -l --list-extensions
            --list-models --list-sessions --screen-reader --raw-output --accept-raw-output-risk -v""",
        one_value="""-m --model -p --prompt -i --prompt-interactive --approval-mode --session-file --session-id
            --delete-session -o --output-format""",
        optional_value="-w --worktree -r --resume",
        many_values="""--policy --admin-policy --allowed-mcp-server-names --allowed-tools -e --extensions
            --include-directories""",
        prompt="-i --prompt-interactive",
        names="--session-id -r --resume",
        selects="--session-file",
        first_launch="-w --worktree",
        other_modes="""-p --prompt --acp --experimental-acp -l --list-extensions --list-models --list-sessions
            --delete-session -v""",
        subcommands="mcp extensions extension skills skill hooks hook gemma models",
    )
    markers = "GEMINI_CLI GEMINI_CLI_IN_SHELL GEMINI_CLI_NO_RELAUNCH"
    server_words = "--acp --experimental-acp"
    home = ("GEMINI_CLI_HOME", "")
    message_pattern = rb'"type": ?"(gemini"|user","content":(?!\[\{"text":"<session_context>))'
    start_flag = "--session-id"
    title_signs = (("^✋", "asking"), ("^✦", "working"), ("^◇", "idle"))
    says_idle_early = True  # a prompt sent then would miss the resumed history
    enter_delay = 0.2

    def traces(self, conversation: str, context: Context) -> list[str]:
        return self.find(context, ".gemini/tmp/*/chats/session-*-{id}.json*", conversation[:8])

    def observe(self, processes: list[Process], context: Context) -> Observation:
        if not follows_enter(time.time(), context):
            return Observation()
        logs = [
            path for path in self.find(context, ".gemini/tmp/*/logs.json") if modified(path) > context.submitted_at - 1
        ]
        typed = [
            (entry["sessionId"], datetime.fromisoformat(entry["timestamp"]).timestamp(), entry["message"])
            for path in logs
            for entry in (read_json(path) or [])[-20:]
        ]
        ours = [message for message in typed if message[0] == context.conversation]
        if ours and ours[-1][2].strip() in ("/clear", "/new") and follows_enter(ours[-1][1], context):
            return Observation(conversation="")
        if found := typed_here((message for message in typed if not message[2].startswith("/")), context):
            return Observation(conversation=found)
        return Observation(conversation=self._reopened(context))

    def _reopened(self, context: Context) -> str | None:
        """A chat that /resume or --resume has just put on this screen."""
        messages = []
        for path in self.find(context, ".gemini/tmp/*/chats/session-*.jsonl"):
            header = read_json(path, first_line=True) if follows_enter(modified(path), context) else None
            if header and header.get("kind") == "main":
                said = re.findall(rb'"type":"user","content":\[\{"text":"([^"\\<]+)', tail(path))
                messages += [(header["sessionId"], modified(path), text.decode(errors="ignore")) for text in said[-1:]]
        return typed_here(messages, context) if not context.conversation or len(messages) == 1 else None
