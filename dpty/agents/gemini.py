"""Gemini CLI. Nothing ties a chat to a process, so one is known by what is typed into it."""

from __future__ import annotations

import json
import os
import re

from dpty.agents import evidence
from dpty.agents.base import Agent, Context, Observation, Storage
from dpty.agents.grammar import Grammar
from dpty.timestamps import unix_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.processes import Process

_BEFORE_HISTORY = r"\[dpty: |Gemini CLI v|Be specific for the best results"  # a relaunch's notice, its banner, its tips


class Gemini(Agent):
    name = "gemini"
    executables = ("gemini", "gemini-cli")
    installed_as = r"gemini-cli/dist/index\.js"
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
    screen_signs = ((r"│ ● +\d+\. .*(\n *│.*)*\n *╰─+╯", "waiting"),)
    input_box = r"^│? (?:[>*]|(?=!))(?:   (?:Type your|Press ').*)?(.*\n(?:(?:│?   .*)?\n)*)"
    is_tied_to_directory = True
    says_idle_early = True  # a prompt sent then would miss the resumed history
    enter_delay = 0.2

    def traces(self, conversation: str, context: Context) -> list[str]:
        return self.find(context, ".gemini/tmp/*/chats/session-*-{id}.json*", conversation[:8])

    def examine(self, command: list[str], context: Context, storage: Storage) -> None:
        chats = self.traces(context.conversation, context) if context.conversation else []
        places = [place for chat in chats if os.path.isdir(place := _project_directory(chat))]
        if places and os.path.realpath(context.cwd) not in map(os.path.realpath, places):
            storage.began_in = places[0]

    def observe(self, processes: list[Process], context: Context) -> Observation:
        if not evidence.is_soon_after_enter(context):
            return Observation()
        last_messages, headless = [], {}
        for path in self._just_changed("chats/session-*.jsonl", context):
            header = evidence.read_json(path, first_line=True) or {}
            if header and "sessionId" not in header and (conversation := _id_by_file_name(path, context)):
                header, headless[conversation] = {"sessionId": conversation, "kind": "main"}, path
            said = [each for each in evidence.recent_records(path) if each.get("type") == "user"]
            texts = [part["text"] for each in said for part in each["content"] if "text" in part]
            if header.get("kind") == "main" and texts:
                # By the file's time, not the message's, so that a chat just reopened counts too.
                last_messages.append((header["sessionId"], evidence.modified(path), texts[-1]))
        found = evidence.typed_here(last_messages, context)
        for conversation in headless.keys() & {found, context.conversation}:
            _put_back_header(headless[conversation], conversation, context)
        return Observation(conversation=found or ("" if self._was_cleared(context) else None))

    def has_menu_for(self, command: str, screen: str) -> bool:
        """At first the menu lists every command, and Enter would run the top one, which is /clear."""
        return bool(re.search(rf"> {re.escape(command)}[ │]*\n\W*{re.escape(command[1:])}", screen))

    def is_loading_history(self, screen: str) -> bool:
        *earlier, latest = re.split(_BEFORE_HISTORY, screen)
        is_blank = bool(earlier) and not re.search(r"(?m)✦|^ > (?!  Type your)", latest)
        return is_blank or bool(re.search(r"[⠀-⣿] Resuming session", latest))

    def _was_cleared(self, context: Context) -> bool:
        """The project's log shows that some terminal was cleared, and the screen that it was this one."""
        if "Gemini CLI v" not in context.screen or "✦" in context.screen or context.screen.count("\n > ") > 1:
            return False
        typed = (entry for path in self._just_changed("logs.json", context) for entry in evidence.read_json(path) or ())
        return any(
            evidence.is_since_enter(unix_time(entry["timestamp"]), context)
            for entry in typed
            if entry["message"].strip() in ("/clear", "/new")
        )

    def _just_changed(self, pattern: str, context: Context) -> list[str]:
        paths = self.find(context, f".gemini/tmp/*/{pattern}")
        return [path for path in paths if evidence.is_since_enter(evidence.modified(path), context)]


def _beside_chats(chat: str, name: str) -> str:
    return os.path.join(os.path.dirname(os.path.dirname(chat)), name)


def _project_directory(chat: str) -> str:
    return os.fsdecode(evidence.tail(_beside_chats(chat, ".project_root"))).strip()


def _id_by_file_name(chat: str, context: Context) -> str | None:
    """The name has the start of the id, and the project's log of what was typed has the whole."""
    typed = evidence.read_json(_beside_chats(chat, "logs.json")) or ()
    known = [context.conversation, *(entry["sessionId"] for entry in typed)]
    return next((each for each in known if each and chat.endswith(f"-{each[:8]}.jsonl")), None)


def _put_back_header(path: str, conversation: str, context: Context) -> None:
    """A gemini that starts deletes its siblings' chats if they are still empty. They carry on in a file with no
    header, which gemini will not resume, and deletes at its next start. A header at the end serves as well."""
    with open(path, "a+b") as chat:
        chat.seek(0)
        if not any(line.startswith(b'{"sessionId":') for line in chat):
            import hashlib  # it costs 2 MB, and this is rare

            project = hashlib.sha256(os.fsencode(os.path.realpath(_project_directory(path) or context.cwd))).hexdigest()
            header = {"sessionId": conversation, "projectHash": project, "kind": "main"}
            chat.write(json.dumps(header).encode() + b"\n")
