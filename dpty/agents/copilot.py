"""GitHub Copilot CLI. It holds a file open in the folder of each conversation that it has opened."""

from __future__ import annotations

import json
import re

from dpty.agents.base import UUID, Agent, Context, Observation
from dpty.agents.evidence import files_in_use, held_open, matching_records, tail
from dpty.agents.grammar import Grammar
from dpty.timestamps import unix_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.processes import Process

_BUSY = r"(?m)^(?:─{20,}|╹▀+)\n [●◉◎○] .*\besc\b.*(?:\n.*){0,2}\Z"  # its spinner, below the input box
_SCHEDULING = rb'^\{"type":"session\.schedule_(created|cancelled)"'  # one that has had its last run is cancelled too
_CALL_BOUNDS = rb'\{"type":"(assistant\.turn_(start|end)|abort|session\.error)"'


class Copilot(Agent):
    name = "copilot"
    executables = ("copilot",)
    installed_as = r"@github/copilot/(npm-loader|index)\.js"
    tested_version = "1.0.102"
    grammar = Grammar(
        switches="""--continue --trust-folder --fleet -s --silent --allow-all --yolo --allow-all-tools
            --allow-all-paths --allow-all-urls --autopilot --plan --experimental --banner --acp
            --server --headless -v""",
        one_value="""-i --interactive -p --prompt --model --reasoning-effort --context --agent -n --name
            --session-id -C --add-dir --attachment --plugin-dir --mode --log-dir --log-level
            --config-dir""",
        optional_value="-r --resume --connect --share --bash-env --mouse -w --worktree",
        many_values="""--allow-tool --deny-tool --allow-url --deny-url --available-tools --excluded-tools
            --secret-env-vars""",
        prompt="-i --interactive --attachment",
        names="--session-id -r --resume",
        # Only --continue chooses, but copilot refuses the others beside any id.
        selects="--continue --trust-folder -w --worktree",
        first_launch="-n --name",
        other_modes="-p --prompt --acp --server --headless --connect -v",
        subcommands="""app login help init config update version workflow sessions memories plugin mcp skill
            instruction lsp sandbox completion""",
        positional_is_prompt=False,
    )
    markers = "COPILOT_CLI COPILOT_AGENT_SESSION_ID COPILOT_LOADER_PID"
    server_words = "--acp"
    home = ("COPILOT_HOME", ".copilot")
    home_flag = "--config-dir"
    transcripts = ("session-state/{id}/events.jsonl",)
    start_flag = "--session-id"
    resume_words = ("--resume={id}",)
    screen_signs = (
        (r"│ Do you want to .*(\n│.*)*\n╰─+╯", "asking"),
        (r"│ ❯ \d+\. .*(\n│.*)*\n╰─+╯", "waiting"),
    )
    input_box = r"^(?:─{20}.*\n(?:❯|(?=!))|╻▄+\n┃)((?:.*\n)*?)(?:─{20}|╹)"  # without true colour, and with
    says_idle_early = True
    enter_delay = 0.2

    def observe(self, processes: list[Process], context: Context) -> Observation:
        conversation = self._shown_conversation(processes)
        return Observation(conversation=conversation, activity=self._activity(conversation, processes[0], context))

    def pending_work(self, processes: list[Process], conversations: list[str], context: Context) -> str | None:
        latest = {
            (path, event["data"]["id"]): event["type"]
            for path in files_in_use(self, self.transcripts[0], processes[0], conversations, context)
            for event in matching_records(path, _SCHEDULING)
        }
        return "a scheduled task" if "session.schedule_created" in latest.values() else None

    def _shown_conversation(self, processes: list[Process]) -> str | None:
        # Going back to a conversation that is still open shows only in its log.
        for _, log in held_open(processes, r"/process-[\d-]+-(\d+)\.log$"):
            if shown := re.findall(rf"Registering foreground session: ({UUID})", tail(log).decode(errors="ignore")):
                return str(shown[-1])
        held = held_open(processes, rf"/session-state/({UUID})/inuse\.\d+\.hold$")
        return held[0][0] if held else None

    def _activity(self, conversation: str | None, process: Process, context: Context) -> str | None:
        """Its record shows a call of the model and its tools, even under a menu. Its spinner fills the gaps between."""
        if re.search(_BUSY, context.screen.rstrip()):
            return "working"
        records = self.traces(conversation, context) if conversation else []
        if records and _open_call_began(records[0]) > (process.started_at() or 0):  # or else a kill cut it off
            return "working"
        return None if self.input_text(context.screen) is None else "idle"


def _open_call_began(record: str) -> float:
    """0 if the last call has ended."""
    for line in reversed(tail(record).split(b"\n")[:-1]):
        if re.match(_CALL_BOUNDS, line) and not (event := json.loads(line)).get("agentId"):  # a subagent's has one
            return unix_time(event["timestamp"]) if event["type"] == "assistant.turn_start" else 0
    return 0
