"""Reading the manual as a user does: typing each example of a page, in order, at one shell in a real terminal.

An `sh` block is commands, each of which must exit 0. In a `console` block, what they print must be as shown, but for ids
and times. A `toml` block is the config file. A `python` block is run after `import dpty`. A block that
starts with `#!` is saved under the name on its second line.
"""

import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.driver import DETACH, until

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_ENDED, _BEGUN = rb"\x02(\d+)\x03", rb"\x01"
_ASKED, _PAINTED, _PICKER = rb"\x1b\[c", rb"\x1b7", rb"\x1b\[\?1049h"


class Example(NamedTuple):
    language: str
    text: str
    shown: str = ""


def examples(markdown):
    for language, text in FENCE.findall(markdown):
        if text.startswith("#!"):
            yield Example("file", text)
        elif language == "sh":
            yield from (Example("sh", line) for line in text.splitlines() if line.strip())
        elif language == "console":
            for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, _, shown = entry.partition("\n")
                yield Example("sh", command, shown)
        elif language in ("toml", "python"):
            yield Example(language, text)
        else:
            assert language in ("json", ""), f"nothing runs a block of {language}"


def _gist(output):
    """Its words, less what differs from one run to the next: ids, times, and the order of lines."""
    output = re.sub(r"\b[0-9a-f]{8}(-[0-9a-f]{6})?\b|\b\d\d:\d\d:\d\d\b|\b\d+[smhd]\b", "?", output)
    return sorted(line.split() for line in output.strip().splitlines())


class Page:
    """Leaving the `with` runs whatever is left, so no example goes untried. `blanks` are what a reader would fill in."""

    def __init__(self, dpty, name, blanks=(), *, part=None):
        self._dpty, markdown = dpty, (ROOT / name).read_text()
        if part:
            markdown = markdown.split(f"\n## {part}\n")[1].partition("\n## ")[0]
        for blank, value in dict(blanks).items():
            assert blank in markdown
            markdown = markdown.replace(blank, value)
        self._left = list(examples(markdown))
        assert not [each for each in self._left if re.search(r"https?://(?!127\.0\.0\.1:|localhost:)", each.text)]

    def __enter__(self):
        self._log_in()
        return self

    def reboot(self):
        self._dpty.power_cut()
        self._log_in()

    def _log_in(self):
        prompt = {"PROMPT_COMMAND": r'printf "\2%s\3" $?', "HISTFILE": "/dev/null"}
        self.terminal = self._dpty.terminal("--norc", "-o", "pipefail", program="bash", size=(120, 30), env=prompt)
        self.terminal.expect(_ENDED)
        self._perform(Example("sh", "export -n PROMPT_COMMAND HISTFILE"))

    def __exit__(self, error, *_):
        while self._left and not error:
            self._perform(self._left.pop(0))
        self.terminal.close()

    def until(self, text):
        """Runs all that comes before the next example with this text."""
        assert any(text in each.text for each in self._left), f"no example is left with {text!r}"
        while text not in self._left[0].text:
            self._perform(self._left.pop(0))

    def run(self, text, **how):
        """The same, and then that example. Returns what it printed."""
        self.until(text)
        return self._perform(self._left.pop(0), **how)

    def skip(self, text):
        self.until(text)
        self._left.pop(0)

    def _perform(self, example, *, status=0, seeing=None, then=None):
        """A command that takes the terminal is left once it has drawn `seeing`, by the key `then` or the usual one."""
        command = example.text
        if example.language == "toml":
            self._dpty.configure(example.text)
            return ""
        if example.language == "file":
            path = self._dpty.home / example.text.splitlines()[1].removeprefix("# ~/")
            assert path.parent == self._dpty.home / ".local/bin"
            path.write_text(example.text)
            path.chmod(0o755)
            return ""
        if example.language == "python":
            command = shlex.join([sys.executable, "-c", f"import dpty\n{example.text}"])
        (step := self._dpty.root / "example").write_text(f"printf '\\1'\n{command}\n")
        start = len(self.terminal.received)
        self.terminal.type(f"\x15. {step}\r")  # Ctrl-U, for an answer that the last command did not wait for
        self.terminal.expect(_BEGUN)
        ended, printed = self._await_end(self.terminal.received.index(1, start) + 1, seeing, then)
        assert ended == status, f"{example.text}\nexited {ended}:\n{printed}"
        assert not example.shown or _gist(printed) == _gist(example.shown), f"{example.text}\nprinted\n{printed}"
        return printed

    def _await_end(self, start, seeing, then):
        terminal, answered, has_left = self.terminal, 0, False

        def end():
            nonlocal answered, has_left
            terminal.read()
            output = bytes(terminal.received[start:])
            if ended := re.search(_ENDED, output):
                return int(ended[1]), output[: ended.start()].decode(errors="replace").replace("\r\n", "\n")
            while answered < len(re.findall(_ASKED, output)):
                terminal.type("\x1b[?62c")
                answered += 1
            key = then or (DETACH if re.search(_PAINTED, output) else re.search(_PICKER, output) and "\x03")
            if key and not has_left and (seeing or "").encode() in output:
                terminal.type(key)
                has_left = True
            return None

        ended, printed = until(end, 90, lambda: terminal.received[start:].decode(errors="replace"))
        assert (seeing or "") in printed
        return ended, re.sub(r"\x1b\[[\d;]*m", "", printed)
