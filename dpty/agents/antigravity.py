"""Antigravity's `agy`. Written from documentation and public reports; it has not been run."""

from __future__ import annotations

from dpty.agents.base import UUID, Agent, Context, Observation
from dpty.agents.evidence import held_open
from dpty.agents.grammar import Grammar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.processes import Process


class Antigravity(Agent):
    name = "agy"
    executables = ("agy",)
    grammar = Grammar(
        switches="-c --continue --dangerously-skip-permissions --sandbox --disable-slash-commands",
        one_value="""--add-dir --agent --conversation --effort --input-format --output-format --model -p --print
            --print-timeout -i --prompt-interactive""",
        prompt="-i --prompt-interactive",
        names="--conversation",
        selects="-c --continue",
        other_modes="-p --print --prompt --input-format",
        subcommands="changelog install models plugin plugins update help",
    )
    home = ("", ".gemini/antigravity-cli")
    transcripts = ("conversations/{id}*", "brain/{id}")
    resume_words = ("--conversation", "{id}")

    def has_messages(self, conversation: str, context: Context) -> bool:
        # If it keeps nothing where it is said to, only agy itself can say.
        return super().has_messages(conversation, context) or not self.find(context, "conversations")

    def observe(self, processes: list[Process], context: Context) -> Observation:
        held = held_open(processes, rf"/antigravity-cli/(?:conversations|brain)/({UUID})")
        return Observation(conversation=held[0][0] if held else None)
