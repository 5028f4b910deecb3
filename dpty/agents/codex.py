"""Codex. It picks its own id, and holds a lock file named for each conversation that it has opened.

Plain `codex` hands that work to a server shared by every terminal, so dpty starts it with
--no-daemon. One typed into a shell is on the server, and is known by what is typed into it.
"""

from __future__ import annotations

import fcntl
import os
import re

from dpty.agents import evidence
from dpty.agents.base import UUID, Agent, Context, Dialog, Launch, Observation, Storage, dialog_text
from dpty.agents.grammar import CommandLine, Grammar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.processes import Process

_REOPENING = ("resume", "fork")
_ECHO = r"^› (.*)(?=(?:\n.*)*?\n› )"  # the last such line is the input box
# From the first heading to the last choice, since a command may quote either.
_DIALOG = re.compile(r"^ *Would you like to (.*\?\n(?:.*\n)*)[ ›]*1\. Yes, proceed \(y\)\n", re.MULTILINE)
_CUT = r"\[… \d+ lines?\]"


class Codex(Agent):
    name = "codex"
    executables = ("codex",)
    tested_version = "0.177.4"
    grammar = Grammar(
        switches="""--oss --search --no-alt-screen --no-daemon --strict-config --cloud --worktree --yolo
            --approve-for-me --dangerously-bypass-approvals-and-sandbox --dangerously-bypass-hook-trust
            --last --all --include-non-interactive -V""",
        one_value="""-c --config --enable --disable --remote --remote-auth-token-env --env -m --model
            --local-provider -p --profile -s --sandbox -C --cd --add-dir -a --ask-for-approval""",
        many_values="-i --image",
        prompt="-i --image",
        selects="--last --all --include-non-interactive",
        first_launch="--worktree",
        other_modes="--cloud --remote -V",
        subcommands="""agents exec e review login logout mcp mcp-server plugin app-server remote-control
            completion update doctor sandbox debug queue archive unarchive delete migrate-rollouts
            migrate-nfs-db exec-server features help apply cloud execpolicy tcp-tunnel git-credential
            responses-api-proxy""",
    )
    markers = """CODEX_THREAD_ID CODEX_SESSION_ID CODEX_TOOL_CALL_ID CODEX_CI CODEX_VERSION
        CODEX_PERMISSION_PROFILE CODEX_SANDBOX_NETWORK_DISABLED"""
    server_words = "app-server"
    home = ("CODEX_HOME", ".codex")
    transcripts = ("sessions/*/*/*/rollout-*-{id}.jsonl*",)
    resume_words = ("resume", "{id}")
    title_signs = (("^\\[ . \\] Action Required", "asking"),)
    screen_signs = (
        (r"enter (to )?(confirm|select|continue)\b.*", "waiting"),
        (r"(r retry +f fork|enter resume +\S+ archive).*(\n.*)?", "waiting"),
    )
    input_box = r"^(?:›|(?=!))((?:.*\n)(?:(?![›!]).*\n)*)\n(?: .*\n)+\n*\Z"  # an empty row, then its status rows
    answers_dialogs = True
    enter_delay = 0.1

    def chosen_conversation(self, line: CommandLine) -> str | None:
        if line.first_word() not in _REOPENING:
            return None
        verb, named, *_ = [*line.positionals(), ""]
        return named if verb == "resume" and not line.find("--last") and re.fullmatch(UUID, named) else ""

    def relaunch_words(self, line: CommandLine, *, prompt: bool, context: Context, storage: Storage) -> list[str]:
        if line.first_word() in _REOPENING:
            opening = [each for each in line.arguments if each.flag is None][: 1 if line.find("--last") else 2]
            rest = [each for each in line.arguments if all(each is not word for word in opening)]
            line = CommandLine(arguments=rest)
        words = super().relaunch_words(line, prompt=prompt, context=context, storage=storage)
        if storage.has_messages and not line.find("-C --cd"):
            # Without -C, codex stops to ask whenever the conversation was last in another directory.
            began_in = storage.began_in if line.find("--worktree") else None
            return ["-C", began_in or context.cwd, *words]
        return words

    def equip(self, launch: Launch, context: Context, storage: Storage) -> None:
        # While the shared server holds a conversation, only a client of that server can open it.
        if "--no-daemon" not in launch.argv and not (launch.conversation and storage.is_held):
            at = 2 if launch.argv[:2] == ["resume", launch.conversation] else 0
            launch.argv = [*launch.argv[:at], "--no-daemon", *launch.argv[at:]]

    def examine(self, command: list[str], context: Context, storage: Storage) -> None:
        named = self.chosen_conversation(self.grammar.parse(self.split(command)[1]))
        opened = context.conversation if context.launched and context.conversation else named or context.conversation
        storage.is_held = self._is_locked(opened, context)
        storage.began_in = self._meta(context.conversation, context).get("cwd") if context.conversation else None

    def observe(self, processes: list[Process], context: Context) -> Observation:
        held = evidence.held_open(processes, rf"/thread-writer-locks/({UUID})\.lock$")
        held = held or evidence.held_open(processes, rf"/rollout-[^/]*({UUID})\.jsonl$")
        if not held:
            words = [word for process in processes for word in process.argv()]
            is_on_server = words and "--no-daemon" not in words
            return Observation(conversation=self._on_shared_server(context) if is_on_server else None)
        opened = {id: evidence.modified(path) for id, path in held if self._is_users(id, context)}
        newest = next(iter(opened), None)
        if not newest or context.conversation not in opened or evidence.is_since_enter(opened[newest], context):
            return Observation(conversation=newest)
        if len(opened) > 1 and evidence.is_soon_after_enter(context):
            last = {id: text for id, _, text in self._messages(context) if id in opened}
            return Observation(conversation=evidence.returned_to(last, _ECHO, context))
        return Observation()

    def dialog(self, screen: str) -> Dialog | None:
        found = _DIALOG.search(screen)
        if not found or "(esc)" not in screen[found.end() :] or re.search(_CUT, found[1]):
            return None
        return Dialog(summary=dialog_text(found[1], "^  "), approve="y", deny="escape")

    def is_shared_server(self, argv: list[str]) -> bool:
        is_server = bool(argv) and self.is_named(argv[0]) and "app-server" in argv
        return is_server and ("--managed-daemon" in argv or "daemon" in argv)

    def _meta(self, conversation: str, context: Context) -> dict[str, str]:
        paths = self.traces(conversation, context)
        first = evidence.read_json(paths[0], first_line=True) if paths else None
        return dict(first.get("payload", {})) if isinstance(first, dict) else {}

    def _is_users(self, conversation: str, context: Context) -> bool:
        """Not a subagent's. Codex marks those that its interface opened."""
        marks = os.path.join(self.root(context), "tui-thread-reference-capabilities")
        if conversation == context.conversation or os.path.exists(os.path.join(marks, conversation)):
            return True
        meta = self._meta(conversation, context)
        return meta.get("thread_source", "user") == "user" if meta else not os.path.isdir(marks)

    def _is_locked(self, conversation: str | None, context: Context) -> bool:
        for path in self.find(context, "thread-writer-locks/{id}.lock", conversation) if conversation else ():
            try:
                with open(path, "rb") as lock:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return False

    def _on_shared_server(self, context: Context) -> str | None:
        if not evidence.is_soon_after_enter(context):
            return None
        locks = self.find(context, "thread-writer-locks/*.lock")
        opened = {os.path.basename(path).removesuffix(".lock"): evidence.modified(path) for path in locks}
        last = {id: (id, max(when, opened.get(id, 0)), text) for id, when, text in self._messages(context)}
        if found := evidence.typed_here(last.values(), context):
            return found
        is_blank = ">_ OpenAI Codex" in context.screen and not re.search(_ECHO, context.screen, re.MULTILINE)
        if is_blank and any(evidence.is_since_enter(when, context) and id not in last for id, when in opened.items()):
            return ""
        return evidence.returned_to({id: text for id, _, text in last.values() if id in opened}, _ECHO, context)

    def _messages(self, context: Context) -> list[tuple[str, float, str]]:
        history = evidence.recent_records(os.path.join(self.root(context), "history.jsonl"))
        return [(entry["session_id"], entry["ts"], entry["text"]) for entry in history]
