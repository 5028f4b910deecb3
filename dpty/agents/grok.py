"""Grok. It lists the conversation of each running process in one file."""

from __future__ import annotations

import os

from dpty.agents import evidence
from dpty.agents.base import UUID, Agent, Context, Observation
from dpty.agents.grammar import Grammar
from dpty.timestamps import unix_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.processes import Process

_UPDATES = "sessions/*/{id}/updates.jsonl"
_ECHO = r"^ +❯ (.+?)(?:  .*)?$"


class Grok(Agent):
    name = "grok"
    executables = ("grok",)
    tested_version = "1.0.41"
    grammar = Grammar(
        switches="""--always-approve -c --continue --debug --disable-web-search --fork-session --fullscreen
            --include-partial-messages --minimal --no-alt-screen --no-plan --no-subagents --oauth
            --restore-code --verbatim -v --trust --no-ask-user --experimental-memory --no-memory --memory-flush
            --no-wait-for-background --terminal --fs-read --fs-write --no-auto-update --todo-gate --log-sampling
            --force-login --leader --no-leader""",
        one_value="""--agent --agents --allow --deny --cwd --debug-file --disallowed-tools --json-schema
            --leader-socket -m --model --max-turns --output-format -p --single --permission-mode --prompt-file
            --prompt-json --reasoning-effort --effort --rules -s --session-id --sandbox --system-prompt-override
            --tools --worktree-ref --ref --load --compaction-mode --compaction-detail --background-wait-timeout
            --storage-mode --client-identifier --hunk-tracker-mode --installer""",
        optional_value="-r --resume -w --worktree",
        names="-s --session-id -r --resume --load",
        selects="-c --continue --fork-session",
        first_launch="-w --worktree --worktree-ref --ref --restore-code",
        other_modes="-p --single --prompt-file --prompt-json -v",
        subcommands="""agent clone completions cursor-worker dashboard doctor du export help inspect leader login
            logout mcp memory models plugin sessions setup trace update usage version worktree wrap share
            workspace v disk-usage""",
    )
    markers = "GROK_AGENT GROK_SESSION_ID"
    server_words = "stdio"
    home = ("GROK_HOME", ".grok")
    transcripts = ("sessions/*/{id}",)
    start_flag = "--session-id"
    title_signs = (("^⚠ Action Required", "asking"), ("^[⠀-⣿]", "working"), ("(^| - )grok$", "idle"))
    screen_signs = ((r"Yes, proceed +y\n +No, quit +n(\n.*)?", "waiting"),)
    input_box = r"^ *╭─.*\n *│ (?:❯|(?=!))((?:.*\n)*?) *╰"
    enter_delay = 0.1

    def has_messages(self, conversation: str, context: Context) -> bool:
        # The folder is made at launch, and this file at the first message.
        return bool(self.find(context, _UPDATES, conversation))

    def is_shared_server(self, argv: list[str]) -> bool:
        return argv[1:3] == ["agent", "leader"] and ("grok" in argv[0] or "--relay-on-demand" in argv)

    def observe(self, processes: list[Process], context: Context) -> Observation:
        path = os.path.join(self.root(context), "active_sessions.json")
        pids = [process.pid for process in processes if evidence.modified(path) > (process.started_at() or 0) - 1]
        ours = [entry for entry in evidence.read_json(path) or () if entry["pid"] in pids]
        if not ours:
            return Observation()
        opened_at, newest = max((unix_time(each["opened_at"]), each["session_id"]) for each in ours)
        held = dict(evidence.held_open(processes, rf"/({UUID})/events\.jsonl$"))
        if context.conversation not in held or evidence.is_since_enter(opened_at, context):
            return Observation(conversation=newest)
        if len(held) < 2 or not evidence.is_soon_after_enter(context):
            return Observation()
        histories = {
            os.path.join(os.path.dirname(os.path.dirname(each)), "prompt_history.jsonl") for each in held.values()
        }
        said = (entry for history in histories for entry in evidence.recent_records(history))
        last = {entry["session_id"]: entry["prompt"] for entry in said if entry["session_id"] in held}
        return Observation(conversation=evidence.returned_to(last, _ECHO, context))

    def pending_work(self, processes: list[Process], conversations: list[str], context: Context) -> str | None:
        # Its list of tasks is saved late, but each change is in the record before the turn ends.
        updates = (
            record["params"]["update"]
            for path in evidence.files_in_use(self, _UPDATES, processes[0], conversations, context)[::-1]
            for record in evidence.matching_records(path, rb'"sessionUpdate":"scheduled_task_(created|deleted)"')
        )
        latest = {update["task_id"]: update["sessionUpdate"] for update in updates}
        return "a scheduled task" if "scheduled_task_created" in latest.values() else None
