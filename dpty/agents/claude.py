"""Claude Code. It keeps its id and state in a file named for its pid.

A conversation can move to a background job under claude's daemon. It gets a new id there, and the process in the
terminal only shows it.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import time

from dpty.agents.base import Agent, Context, Dialog, Launch, Observation, Storage, dialog_text
from dpty.agents.evidence import files_in_use, matching_records, modified, read_json, recent_records
from dpty.agents.grammar import Grammar
from dpty.agents.summaries import describe_tool
from dpty.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

# It says "shell" when it is idle with a command running in the background.
_ACTIVITY = {"busy": "working", "waiting": "waiting", "idle": "idle", "shell": "idle"}
_HOOK_SECONDS = 2_000_000  # the keeper holds the deadline; this just fits a JavaScript timer
_SCHEDULING = rb'"(humanSchedule|scheduledFor)"|"toolUseResult": ?\{"id"'
_OVERDUE_SECONDS = 1800  # a task may run late, and a loop that sets no next wake-up may be given one
_QUESTIONS = ("AskUserQuestion", "ExitPlanMode")  # these need the user's answer, not a yes
_DIALOG = re.compile(r"^─{20,}\n((?:(?!─{20}).*\n)+) *Do you want to .*\n[ ❯]*1\. Yes\n", re.MULTILINE)
_CUT = r"[↑↓] \d+ more lines?|… ?\+?\d+ (more )?(lines?|char)|\d+ lines? (hidden|truncated)"


class Claude(Agent):
    name = "claude"
    executables = ("claude", "claude-code")
    installed_as = r"claude/versions/[^/]+|claude-code/cli(-wrapper)?\.c?js"
    tested_version = "2.1.358"
    grammar = Grammar(
        switches="""--allow-account-switch --allow-dangerously-skip-permissions --ax-screen-reader --bg
            --background --bare --brief --chrome -c --continue --dangerously-skip-permissions --desktop
            --disable-slash-commands --exclude-dynamic-system-prompt-sections --fork-session
            --forward-subagent-text --ide --include-hook-events --include-partial-messages --no-chrome
            --no-session-persistence -p --print --replay-user-messages --restricted --safe-mode
            --strict-mcp-config --tmux --verbose -v""",
        one_value="""--agent --agents --append-system-prompt --autocompact --debug-file --effort --environment
            --fallback-model --input-format --json-schema --max-budget-usd --model -n --name --output-format
            --permission-mode --permission-prompts --plugin-dir --plugin-url --session-id --setting-sources
            --remote-control-session-name-prefix --settings --system-prompt --system-prompt-snapshot --advisor
            --append-system-prompt-file --max-turns --permission-prompt-tool --plugin-dir-no-mcp
            --resume-session-at --system-prompt-file --teammate-mode --thinking""",
        optional_value="""--cloud -d --debug --from-pr --prompt-suggestions --remote-control -r --resume
            --teleport -w --worktree""",
        many_values="""--add-dir --allowedTools --allowed-tools --betas --channels --disallowedTools
            --disallowed-tools --file --mcp-config --tools""",
        names="--session-id -r --resume",
        selects="-c --continue --fork-session --from-pr --teleport",
        first_launch="-w --worktree --tmux --resume-session-at",
        other_modes="-p --print --bg --background --cloud --desktop --environment -v",
        subcommands="""accept-program agents attach auth auto-mode doctor gateway import install logs mcp plugin
            plugins purge respawn rm setup-token stop kill ultrareview update upgrade daemon remote-control rc remote
            bridge sync project self-hosted-runner""",
    )
    markers = """CLAUDECODE AI_AGENT CLAUDE_PID CLAUDE_EFFORT CLAUDE_PROJECT_DIR CLAUDE_ENV_FILE
        CLAUDE_CODE_CHILD_SESSION CLAUDE_CODE_CHILD_NOTES_DIR CLAUDE_CODE_SESSION_ID CLAUDE_CODE_SESSION_ATTENDED
        CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_EXECPATH CLAUDE_CODE_MESSAGING_SOCKET CLAUDE_CODE_MESSAGING_TOKEN"""
    home = ("CLAUDE_CONFIG_DIR", ".claude")
    transcripts = ("projects/*/{id}.jsonl",)
    message_pattern = rb'"type": ?"(user|assistant)"'
    start_flag = "--session-id"
    title_signs = (("^[◐◑◒◓⠀-⣿]", "working"),)  # ✳ shows both when idle and when waiting
    screen_signs = ((r"[Ee]nter to (confirm|select|continue|resume)\b.*(\n.*(cancel|close))?", "waiting"),)
    input_box = r"^─{20}.*\n(?:❯|(?=!))((?:.*\n)*?)─{20}"  # with ! for a prompt, it takes a shell command
    answers_dialogs = True
    enter_delay = 0.1

    def is_conversation(self, command: list[str], pipe: bool) -> bool:
        streams = self.grammar.parse(self.split(command)[1]).value("--input-format") == "stream-json"
        return pipe if streams else super().is_conversation(command, pipe)

    def plan(self, command: list[str], context: Context, storage: Storage) -> Launch:
        launch = super().plan(command, context, storage)
        if storage.job and not context.pipe and launch.conversation == storage.conversation:
            # claude refuses to resume what a background job still runs.
            return Launch(argv=[*self.split(command)[0], "attach", storage.job], conversation=launch.conversation)
        return launch

    def equip(self, launch: Launch, context: Context, storage: Storage) -> None:
        if context.hook and not context.pipe:
            # A plugin adds to the user's hooks, where a second --settings would replace the first.
            hook = {"type": "command", "command": shlex.join(context.hook), "timeout": _HOOK_SECONDS}
            launch.files = {
                "dpty/.claude-plugin/plugin.json": json.dumps({"name": "dpty"}),
                "dpty/hooks/hooks.json": json.dumps({"hooks": {"PermissionRequest": [{"hooks": [hook]}]}}),
            }
            launch.argv = ["--plugin-dir", os.path.join(context.support_dir, "dpty"), *launch.argv]

    def examine(self, command: list[str], context: Context, storage: Storage) -> None:
        passed = set()
        while storage.conversation and storage.conversation not in passed:
            passed.add(storage.conversation)
            storage.conversation = self._continued_in(storage.conversation, context) or storage.conversation
        jobs = self._jobs(context).items()
        storage.job = next((job for job, state in jobs if state.get("sessionId") == storage.conversation), None)

    def observe(self, processes: list[Process], context: Context) -> Observation:
        state = self._first_state(processes, context)
        conversation, job = state.get("sessionId"), state.get("parkedJobId")
        if not state and (arguments := self.split(processes[0].argv())[1])[:1] == ["attach"]:
            job = arguments[-1]
        if job and (worker := self._jobs(context).get(job)):
            # Until its first message there, only the old id has a transcript to resume.
            state, moved = worker, worker["sessionId"]
            conversation = moved if moved == context.conversation or self.has_messages(moved, context) else conversation
        elif job:
            conversation = None  # its job has ended, and what we last saw of that stands
        activity = _ACTIVITY.get(state.get("status", ""))
        if activity == "waiting" and "permission" in str(state.get("waitingFor")):
            activity = "asking"
        return Observation(conversation=conversation, activity=activity, since=state.get("statusUpdatedAt"))

    def pending_work(self, processes: list[Process], conversations: list[str], context: Context) -> str | None:
        state = self._first_state(processes, context)
        if state.get("status") == "shell":
            return "a background shell"
        # A durable task is the project's, and runs only while some claude is open there.
        durable = read_json(os.path.join(state.get("cwd", context.cwd), ".claude", "scheduled_tasks.json"))
        paths = files_in_use(self, self.transcripts[0], processes[0], conversations, context)
        # A subagent's tasks outlive it, and one agent may delete another's.
        records = (each for path in paths[::-1] for each in (path, *_subagent_records(path)))
        entries = [entry for path in records for entry in matching_records(path, _SCHEDULING)]
        results = (entry.get("toolUseResult") for entry in sorted(entries, key=lambda each: each.get("timestamp", "")))
        is_scheduled = (durable or {}).get("tasks") or has_timer(results, time.time())
        return "a scheduled task" if is_scheduled else None

    def _first_state(self, processes: list[Process], context: Context) -> dict[str, Any]:
        return next(filter(None, (self._state(process, context) for process in processes)), {})

    def _state(self, process: Process, context: Context) -> dict[str, Any]:
        path = os.path.join(self.root(context), "sessions", f"{process.pid}.json")
        state, started = read_json(path), process.started_at()
        # The file outlives a kill, so it may be that of an earlier process with this pid.
        return state if isinstance(state, dict) and started and modified(path) > started - 1 else {}

    def _jobs(self, context: Context) -> dict[str, dict[str, Any]]:
        """The state of each background job that is running."""
        names = (os.path.basename(path).removesuffix(".json") for path in self.find(context, "sessions/*.json"))
        processes = (Process(int(name)) for name in names if name.isdecimal())
        states = (self._state(process, context) for process in processes if process.identity())
        return {state["jobId"]: state for state in states if isinstance(state.get("jobId"), str)}

    def _continued_in(self, conversation: str, context: Context) -> str | None:
        """Where it moved to, unless it has since been carried on as a copy of its own."""
        moved = None
        for entry in (entry for path in self.traces(conversation, context) for entry in recent_records(path)):
            moved = None if entry.get("type") in ("user", "assistant") else entry.get("continuedInSessionId", moved)
        return moved if isinstance(moved, str) and self.has_messages(moved, context) else None

    def dialog(self, screen: str) -> Dialog | None:
        found = [*_DIALOG.finditer(screen)]
        if not found or "esc to cancel" not in screen[found[-1].end() :].lower():
            return None
        if re.search(_CUT, screen[found[-1].start() :]):
            return None
        return Dialog(summary=dialog_text(found[-1][1], r"^╌+$|^ (│ ?)?"), approve="1", deny="escape")

    def is_shared_server(self, argv: list[str]) -> bool:
        """Its daemon, and the background conversations under it, which rename themselves and can outlive it."""
        if argv[:1] in (["claude bg-pty-host"], ["claude bg-spare"]):
            return True
        is_server = argv[1:3] == ["daemon", "run"] or argv[1:2] in (["--bg-pty-host"], ["--bg-spare"])
        return is_server and "claude" in argv[0]

    def hook_request(self, payload: dict[str, Any]) -> str | None:
        if payload.get("hook_event_name") != "PermissionRequest" or payload.get("tool_name") in _QUESTIONS:
            return None
        return describe_tool(payload.get("tool_name"), payload.get("tool_input"))

    def hook_answer(self, allow: bool, why: str) -> str:
        decision = {"behavior": "allow"} if allow else {"behavior": "deny", "message": why}
        return json.dumps({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}})


def _subagent_records(transcript: str) -> list[str]:
    found = os.walk(os.path.join(transcript.removesuffix(".jsonl"), "subagents"))
    return [os.path.join(folder, name) for folder, _, names in found for name in names if name.endswith(".jsonl")]


def has_timer(results: Iterable[Any], now: float) -> bool:
    """From the results of its tools, oldest first, since it keeps the timers themselves only in memory."""
    due: dict[str, float] = {}
    for result in (each for each in results if isinstance(each, dict)):
        if "scheduledFor" in result:  # ScheduleWakeup
            due[""] = 0 if result.get("stopped") else max(due.get("", 0), result["scheduledFor"])
        elif "humanSchedule" not in result:  # CronDelete
            due.pop(str(result.get("id")), None)
        elif not result.get("durable"):  # CronCreate
            due[result["id"]] = (not result.get("recurring") and result.get("nextFireAt")) or float("inf")
    return any(milliseconds / 1000 + _OVERDUE_SECONDS > now for milliseconds in due.values())
