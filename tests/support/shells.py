"""The real shells and add-ons that tests/tools/install-shells provides."""

import json
import os
import shutil
from pathlib import Path

from tests.support.driver import PATIENCE
from tests.support.xterm import require

TOOLS = Path(__file__).parent.parent / "tools/shells"
ADD_ONS = TOOLS / "new/bin"
KITTY = TOOLS / "kitty/usr/lib/kitty/shell-integration"
PROGRAMS = {
    "bash": "bash",
    "bash4": TOOLS / "old/bin/bash",
    "zsh": "zsh",
    "fish": "fish",
    "fish4": ADD_ONS / "fish",
}
START_UP = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}
PROMPTS = {
    "bash": "PS1='ready$ '",
    "zsh": "PS1='ready$ '",
    "fish": "set fish_greeting; function fish_prompt; printf 'ready$ '; end",
}


def need(path):
    require(shutil.which(path) or os.path.isdir(path), path)
    return str(path)


class Shell:
    """A session of one of `PROGRAMS`, with start-up files of its own."""

    def __init__(self, dpty, name, start_up="", options=()):
        self.dpty, self.family = dpty, name.rstrip("4")
        path = dpty.home / START_UP[self.family]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{PROMPTS[self.family]}\n{start_up}\n")
        # Or fish starts reading every man page, and zsh every completion.
        (dpty.home / ".local/share/fish/generated_completions").mkdir(parents=True, exist_ok=True)
        (dpty.home / ".cache/fish/generated_completions").mkdir(parents=True, exist_ok=True)
        self.id = dpty.new(need(PROGRAMS[name]), *options)

    def run(self, line, *options, status=0):
        done = self.dpty.run("run", self.id, "--timeout", str(PATIENCE), *options, "--", line, status=None)
        assert done.returncode == status, f"{done}\n{self.screen()}"
        return os.fsdecode(done.stdout)

    def type(self, line):
        """As a person would, waiting for the prompt before and after."""
        self.dpty.wait(self.id, "--activity", "idle")
        self.dpty("send", self.id, "--", line)
        self.dpty.wait(self.id, "--activity", "idle")

    def screen(self):
        return self.dpty("screen", self.id, "--scrollback")

    def history(self, *options):
        return json.loads(self.dpty("history", self.id, "--json", *options))

    def commands(self):
        return [each["command"] for each in self.history()]
