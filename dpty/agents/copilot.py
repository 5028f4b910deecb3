"""GitHub Copilot CLI. It holds a file open in the folder of each conversation that it has opened."""

from __future__ import annotations

import re

from dpty.agents.base import UUID, Agent, Context, Observation
from dpty.agents.evidence import held_open, tail
from dpty.agents.grammar import Grammar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.processes import Process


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
    enter_delay = 0.2

    def observe(self, processes: list[Process], context: Context) -> Observation:
        # Going back to a conversation that is still open shows only in its log.
        for _, log in held_open(processes, r"/process-[\d-]+-(\d+)\.log$"):
            if shown := re.findall(rf"Registering foreground session: ({UUID})", tail(log).decode(errors="ignore")):
                return Observation(conversation=shown[-1])
        held = [id for id, _ in held_open(processes, rf"/session-state/({UUID})/inuse\.\d+\.hold$")]
        return Observation(conversation=held[0] if held else None)
