"""Cursor's agent. Written from documentation and public reports; it has not been run."""

from __future__ import annotations

import os

from dpty.agents.base import UUID, Agent, Context, Observation
from dpty.agents.evidence import held_open
from dpty.agents.grammar import CommandLine, Grammar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from dpty.system.processes import Process


class Cursor(Agent):
    name = "cursor-agent"
    executables = ("cursor-agent",)
    grammar = Grammar(
        switches="-p --print --continue -f --force --yolo --plan --approve-mcps --trust --list-models -v",
        one_value="--api-key -H --header --output-format -m --model --mode --sandbox --workspace --worktree-base",
        optional_value="--resume -w --worktree",
        names="--resume",
        selects="--continue",
        first_launch="-w --worktree --worktree-base",
        other_modes="-p --print --list-models -v",
        subcommands="""login logout status whoami about models mcp acp update upgrade create-chat generate-rule rule
            install-shell-integration uninstall-shell-integration sandbox worker help""",
    )
    server_words = "acp"
    home = ("CURSOR_CONFIG_DIR", ".cursor")
    transcripts = ("chats/*/{id}",)

    def usual_root(self, env: Mapping[str, str]) -> str:
        if env.get("XDG_CONFIG_HOME") and not env.get("CURSOR_CONFIG_DIR"):
            return os.path.join(env["XDG_CONFIG_HOME"], "cursor")
        return super().usual_root(env)

    def owns(self, path: str, env: Mapping[str, str]) -> bool:
        """Its command is `agent`, as are other programs', so there must be some other sign of Cursor."""
        if os.path.basename(path) != "agent":
            return False
        signs = (os.path.join(os.path.dirname(path), "cursor-agent"), self.usual_root(env))
        return bool(env.get("CURSOR_CONFIG_DIR")) or any(map(os.path.exists, signs))

    def split(self, command: list[str]) -> tuple[list[str], list[str]]:
        program, arguments = super().split(command)
        # Its launcher may run node under this name, with the script among the first arguments.
        script = next((at for at, word in enumerate(arguments[:3]) if word.endswith("/index.js")), -1)
        return program, arguments[script + 1 :]

    def chosen_conversation(self, line: CommandLine) -> str | None:
        return "" if line.first_word() in ("ls", "resume") else super().chosen_conversation(line)

    def has_messages(self, conversation: str, context: Context) -> bool:
        # Some installs keep chats elsewhere; then only cursor-agent itself can say.
        return super().has_messages(conversation, context) or not self.find(context, "chats/*")

    def observe(self, processes: list[Process], context: Context) -> Observation:
        held = held_open(processes, rf"/chats/[^/]+/({UUID})/store\.db")
        return Observation(conversation=held[0][0] if held else None)
