"""What people see: the table, help, man pages and completion."""

import importlib
import re
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from wcwidth import wcswidth

from dpty import __version__
from dpty.api.results import describe
from dpty.cli import cli
from dpty.console import table
from dpty.timestamps import timestamp
from dpty.values import replace
from tests.support.driver import python, until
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


def test_eighty_columns_keep_name_state_time_and_directory_before_the_id(dpty):
    (folder := dpty.home / "src/billing/reports").mkdir(parents=True)
    for year in (2026, 2027):
        dpty.new("sleep", "600", options=["-n", f"billing-reconciliation-for-the-year-{year}", "-C", folder])
    terminal = dpty.terminal("ls")
    terminal.finish()
    heading, *rows = terminal.lines()[:3]
    assert heading.split() == ["NAME", "STATUS", "FOR", "DIRECTORY", "DOING"]
    for year, row in zip((2026, 2027), rows, strict=True):
        assert re.fullmatch(rf"billing-\S*…\S*-{year} +running +\d+s +\S*/billing/reports +sleep 600", row)


@pytest.mark.parametrize(
    ("fields", "word", "doing"),
    [
        ({"activity": "waiting", "attention": "request", "attached": True}, "waiting*", "claude"),
        ({"activity": "idle", "attention": "done"}, "done", "claude"),
        ({"status": "lost", "attention": "interrupted"}, "interrupted", "lost · claude"),
        ({"status": "exited", "exit_code": 3, "attention": "failed"}, "failed 3", "claude"),
        ({"status": "hibernating"}, "hibernating", "claude"),
        ({"problem": "disk full"}, "running!", "! disk full"),
    ],
)
def test_a_terminal_gets_one_word_for_a_state_and_the_time_in_it(tmp_path, fields, word, doing):
    (tmp_path / "keepers/0a1b2c3d").mkdir(parents=True, mode=0o700)
    plain = {"status": "running", "command": ["claude"], "cwd": "/", "problem": None, "created_at": timestamp(1)}
    info = replace(describe(str(tmp_path), "0a1b2c3d"), **plain | fields, activity_since=timestamp(time.time() - 310))
    assert re.split("  +", table.sessions([info], 200, False).splitlines()[1])[3:] == [word, "5m", "/", doing]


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


def test_each_job_lists_exactly_the_commands_that_it_declares():
    for job in cli.jobs:
        assert list(importlib.import_module(job.module).command.builders) == job.words


def test_a_command_loads_the_declarations_of_its_own_job_and_nothing_else():
    def loaded(source):
        return set(subprocess.check_output(python(f"import sys; {source}; print(*sys.modules)"), text=True).split())

    before = loaded("import dpty.cli")
    for job in cli.jobs:
        added = loaded(f"from dpty.cli import cli; cli.get_command(None, {job.words[0]!r})") - before
        assert added - {"dpty.console.commands"} == {job.module}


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


def test_a_ctrl_c_that_lands_in_a_finaliser_still_ends_the_command():
    program = """
import signal, time
from dpty import __main__
class Doomed:
    def __del__(self): signal.default_int_handler(signal.SIGINT, None)
__main__._run = lambda: bool(Doomed()) and time.sleep(20) or 0
__main__.main()"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (ended.returncode, ended.stderr) == (130, b"")


def test_text_that_the_locale_lacks_is_still_printed(dpty):
    dpty.new("cat", options=["-n", "日本"])
    assert "日本" in dpty("ls", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
