"""The forms that are carried out without click do just what they do with it."""

import subprocess

import pytest

from tests.support.driver import python

MAIN = "from dpty.__main__ import main; main()"
WITHOUT_CLICK = f"import sys; sys.modules['click'] = None; {MAIN}"
WITHOUT_SHORTCUTS = f"from dpty.console import shortcuts; shortcuts.take = lambda _: None; {MAIN}"


@pytest.mark.parametrize(
    "lines",
    [
        ["status", "status --json"],
        ["ls -q", "ls --json", "ls -q --json"],
        ["screen it", "screen it --ansi", "screen it --scrollback", "screen it --scrollback --ansi", "screen other"],
        ["logs it", "logs other"],
        ["send it some words", "send other words"],
        ["run it -- true", "run other true", "run shell -- echo -n a  -- b; (exit 4)"],
    ],
    ids=lambda lines: lines[0],
)
def test_a_plain_form_needs_no_click_and_does_the_same(dpty, lines):
    dpty.new("sh", "-c", r"seq 40; printf '\033[31mred'; exit 3", options=["-n", "it"])
    dpty("wait", "it", status=3)
    dpty("stop", "it")
    dpty.new("bash", options=["-n", "shell"])

    def outcome(source, line):
        done = subprocess.run([*python(source), *line.split()], env=dpty.env, capture_output=True)
        return done.returncode, done.stdout, done.stderr

    for line in lines:
        assert outcome(WITHOUT_CLICK, line) == outcome(WITHOUT_SHORTCUTS, line), line


def test_a_plain_attach_needs_no_click(dpty):
    session = dpty.shell()
    terminal = dpty.terminal("-c", WITHOUT_CLICK, "attach", session, program=python("")[0])
    terminal.expect(r"ready\$")
    terminal.detach()
