"""What people see: the table, help, man pages and completion."""

import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
from wcwidth import wcswidth

from dpty import __version__
from dpty.cli import cli
from tests.support.driver import until
from tests.support.xterm import require

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("columns", [40, 80, 200])
def test_the_table_fits_the_terminal_and_lines_up(dpty, columns):
    dpty.new("sleep", "600", options=["-n", "漢字の名前がとても長いセッション🚀"])
    dpty.new("sh", "-c", "sleep 600 # " + "long " * 60, options=["-n", "plain"])
    terminal = dpty.terminal("ls", size=(columns, 24), env={"NO_COLOR": "1"})
    terminal.finish()
    heading, *rows = terminal.received.decode().splitlines()
    assert "\x1b" not in heading + "".join(rows)
    assert max(map(wcswidth, rows)) <= columns
    assert {wcswidth(row.partition("running")[0]) for row in rows} == {heading.index("STATUS")}
    assert "\x1b" not in dpty("ls")
    dpty.terminal("ls").expect(rb"\x1b\[32mrunning")


def test_logs_on_a_terminal_ends_its_last_line(dpty):
    dpty.wait(session := dpty.new("printf", "unfinished"))
    for flags in ([], ["-n", "1"]):
        terminal = dpty.terminal("logs", session, *flags)
        terminal.finish()
        assert (terminal.received, dpty("logs", session, *flags)) == (b"unfinished\r\n", "unfinished")


def test_every_command_has_help_with_an_example(dpty):
    assert dpty("--version") == f"dpty {__version__}\n"
    for name in cli.list_commands(None):
        assert f"dpty {name}" in dpty(name, "--help").partition("Examples:")[2]


def test_man_pages_are_current_and_render_cleanly():
    pages = runpy.run_path(str(ROOT / "docs/make_man_pages.py"))["pages"]()
    assert {path.name: path.read_text() for path in (ROOT / "man").iterdir()} == pages, "run docs/make_man_pages.py"
    require(shutil.which("man"), "man")
    for name in pages:
        shown = subprocess.run(
            ["man", "--warnings", "-l", ROOT / "man" / name], capture_output=True, text=True, check=True
        )
        assert (shown.stderr, "EXIT STATUS" in shown.stdout) == ("", True)


@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        ("bash --norc", 'eval "$(dpty completion bash)"'),
        ("zsh -f", 'autoload -U compinit; compinit -u; eval "$(dpty completion zsh)"'),
        ("fish --no-config", "dpty completion fish | source"),
    ],
    ids=["bash", "zsh", "fish"],
)
def test_completion_gives_commands_and_session_names_as_text(dpty, shell, setup):
    require(shutil.which(shell.split()[0]), shell.split()[0])
    dpty.new("sh", "-c", "echo found it; exec cat", options=["-n", "odd $(touch owned), name"])
    session = dpty.new(*shell.split(), options=["-n", "typist"])
    dpty("send", session, f"{setup}; echo set up | tr a-z A-Z")
    dpty.wait(session, "SET UP")
    for typed, completed in (("dpty scr", "dpty screen"), ("od", "owned")):
        dpty("send", session, "--no-enter", typed, "-k", "tab")
        dpty.wait(session, completed)
    dpty("send", session)
    dpty.wait(session, "found it")
    assert not (dpty.project / "owned").exists()


def test_doctor_gives_advice_without_failing_and_fails_on_a_fault(dpty):
    dpty.script("codex", "echo codex-cli 0.1.0")
    report = dpty("doctor")
    assert "run dpty install" in report and "codex 0.1.0: older than" in report
    (dpty.project / "gone").mkdir()
    dpty.new("cat", options=["-C", "gone"])
    (dpty.project / "gone").rmdir()
    until(lambda: "could not be resumed" in dpty("doctor", status=1))
