"""Moving one terminal from session to session."""

import os
import re
import shlex
import signal
import sys

import pytest

from tests.support.driver import DETACH, until
from tests.support.screens import assert_shows_screen, settle
from tests.support.window import Window, XtermJs
from tests.test_attach import MODES, outer_shell

SIZE = (80, 24)
SWITCH_KEY = b"\x1d"


def shells(dpty, *names):
    return [dpty.shell("-n", name) for name in names]


def arrive(dpty, terminal, session):
    until(lambda: terminal.read() and dpty.info(session)["attached"], describe=lambda: "\n".join(terminal.lines()))
    settle(dpty, session, terminal)


def hop(dpty, terminal, line, session):
    terminal.type(f"{line}\r")
    arrive(dpty, terminal, session)


def attached(dpty):
    return {info["name"] for info in dpty.sessions() if info["attached"]}


def count_out(dpty, session, first, last):
    dpty("send", session, f"seq -f '{session}-%g' {first} {last}")
    dpty.wait(session, f"{session}-{last}\n")


def numbers(xterm, terminal, session):
    """Those that `count_out` printed, as they are in the terminal's scrollback and on its screen."""
    lines = (line["text"] for line in xterm(terminal.size, bytes(terminal.received))["main"])
    return [int(match[1]) for line in lines if (match := re.fullmatch(rf"{session}-(\d+)", line))]


def assert_has_each_once(found, last, screens):
    """But for what was on the screen, which is drawn again at each return."""
    assert sorted({*found}) == [*range(1, last + 1)]
    assert len(found) <= last + screens * SIZE[1]


@pytest.mark.parametrize("line", ["dpty switch api", "dpty attach ap", "env -u DPTY_SESSION dpty switch ap"])
def test_a_command_typed_in_a_session_moves_its_terminal(dpty, xterm, line):
    web, api = shells(dpty, "web", "api")
    terminal = dpty.attach(web)
    hop(dpty, terminal, f"{line}; echo status$?", api)
    dpty.wait(web, "status0")
    assert attached(dpty) == {"api"}
    assert_shows_screen(dpty, xterm, api, terminal)
    terminal.detach()
    assert b"detached from api" in terminal.received


def test_a_dash_flips_between_this_terminals_last_two(dpty):
    one, two, other = shells(dpty, "one", "two", "other")
    terminal = dpty.attach(one)
    hop(dpty, terminal, "dpty switch two", two)
    dpty.attach(other).close()  # used later, but by someone else
    hop(dpty, terminal, "dpty switch -", one)
    hop(dpty, terminal, "dpty attach -", two)
    terminal.detach()
    arrive(dpty, dpty.attach("-"), one)


@pytest.mark.parametrize("fate", ["idle", "replaced", "lost"])
def test_a_terminal_gets_back_to_a_session_whatever_became_of_its_keeper(dpty, fate):
    dpty.configure("keeper_idle_ms = 100" if fate == "idle" else "")
    one, two = shells(dpty, "one", "two")
    terminal = dpty.attach(one)
    hop(dpty, terminal, "dpty switch two", two)
    if fate == "idle":
        dpty.reach(one, keeper_pid=None)
    else:
        (dpty.kill_keeper if fate == "lost" else dpty.replace_keeper)(one)
    hop(dpty, terminal, "dpty switch -", one)
    terminal.type("echo back$((1+1))\r")
    terminal.expect("back2")


def test_new_switches_and_comes_back_when_its_program_ends(dpty):
    (home,) = shells(dpty, "home")
    terminal = dpty.attach(home)
    terminal.type("dpty new -n job -- sh -c 'echo begun$((1+1)); read x; exit 3'\r")
    terminal.expect("begun2")
    assert attached(dpty) == {"job"}
    hop(dpty, terminal, "", home)
    assert b"job exited with status 3" in terminal.received


def test_each_new_comes_back_in_turn_though_the_picker_was_opened(dpty):
    dpty.configure('switch_key = "ctrl-]"')
    (home,) = shells(dpty, "home")
    terminal = dpty.attach(home)
    for name in ("outer", "inner"):
        terminal.type(f"dpty new -n {name}\r")
        until(lambda name=name: terminal.read() and attached(dpty) == {name})
    terminal.type(SWITCH_KEY)
    terminal.expect(r"\?1049h(.|\n)*outer")
    for keys, name in ((b"\x1b", "inner"), ("exit\r", "outer"), ("exit\r", "home")):
        terminal.type(keys)
        until(lambda name=name: terminal.read() and attached(dpty) == {name})


def test_a_look_at_another_session_comes_back_on_leaving(dpty):
    home, other = shells(dpty, "home", "other")
    dpty("send", other, "echo over$((1+1))there")
    terminal = dpty.attach(home)
    terminal.type("dpty attach --read-only other\r")
    terminal.expect("over2there")
    terminal.type(DETACH)
    arrive(dpty, terminal, home)


def test_nest_nests(dpty):
    outer, inner = shells(dpty, "outer", "inner")
    hop(dpty, dpty.attach(outer), "dpty attach --nest inner", inner)
    assert attached(dpty) == {"outer", "inner"}


def test_an_inherited_variable_moves_nobody(dpty):
    mine, other = shells(dpty, "mine", "other")
    terminal = dpty.attach(mine)
    assert "not typed at" in dpty.error("switch", "other", env={"DPTY_SESSION": mine})
    own_pty = shlex.join([sys.executable, "-c", "import pty; pty.spawn(['dpty', 'switch', 'other'])"])
    for line in ("dpty switch other < /dev/null", "setsid -w dpty switch other", "dpty switch other & wait", own_pty):
        terminal.type(f"{line}\r")
        terminal.expect("not typed at")
        terminal.expect(r"ready\$")
    assert attached(dpty) == {"mine"}
    arrive(dpty, dpty.attach(other, env={"DPTY_SESSION": mine}), other)
    assert attached(dpty) == {"mine", "other"}


def test_a_switch_that_cannot_be_done_says_why_and_moves_nothing(dpty):
    here, ended, *_ = shells(dpty, "here", "ended", "twin-a", "twin-b")
    dpty.new("cat", options=("--pipe", "-n", "piped"))
    dpty("stop", ended)
    dpty("send", here, "dpty switch twin-a")
    dpty.wait(here, "none to move")
    terminal = dpty.attach(here)
    for name, why in (("here", "already inside"), ("ended", "not running"), ("piped", "pipes"), ("twin", "ambiguous")):
        terminal.type(f"dpty switch {name}; echo status$?\r")
        terminal.expect(f"{why}.*\r\n.*status1")
    assert attached(dpty) == {"here"}


def test_a_lost_session_is_brought_back_by_a_switch(dpty):
    here, lost = shells(dpty, "here", "lost")
    dpty.kill_keeper(lost)
    hop(dpty, dpty.attach(here), "dpty switch lost", lost)


@pytest.mark.parametrize("keys", [SWITCH_KEY, b"dpty switch\r", b"dpty\r"])
def test_the_picker_opens_over_a_session_and_escape_goes_back(dpty, xterm, keys):
    dpty.configure('switch_key = "ctrl-]"')
    first, second = shells(dpty, "first", "second")
    terminal = dpty.attach(first)
    Window(terminal, XtermJs(xterm)).answer()
    for answer, session in ((b"\x1b", first), (b"second\r", second)):
        terminal.type(keys)
        terminal.expect(r"\?1049h(.|\n)*second")
        assert attached(dpty) == set()
        terminal.type(answer)
        arrive(dpty, terminal, session)
        assert_shows_screen(dpty, xterm, session, terminal)
    terminal.detach()


def test_the_picker_says_what_replaced_its_terminal(dpty):
    (work,) = shells(dpty, "work")
    terminal = dpty.terminal(size=(140, 24))
    terminal.see("work")
    hop(dpty, terminal, "", work)
    dpty.attach(work, env={"SSH_CONNECTION": "192.0.2.7 5000 192.0.2.1 22"})
    terminal.expect(r"\?1049h(.|\n)*192\.0\.2\.7")


def test_hopping_sends_each_line_once_and_clears_nothing(dpty, xterm):
    one, two = shells(dpty, "one", "two")
    for session in (one, two):
        count_out(dpty, session, 1, 3000)
    terminal = outer_shell(dpty)
    hop(dpty, terminal, "echo my-own-$((1+1)); dpty attach one", one)
    for turn in range(3):
        hop(dpty, terminal, "dpty switch two", two)
        count_out(dpty, one, 3001 + 100 * turn, 3100 + 100 * turn)
        hop(dpty, terminal, "dpty switch one", one)
    assert_has_each_once(numbers(xterm, terminal, one), 3300, screens=3)
    assert_has_each_once(numbers(xterm, terminal, two), 3000, screens=2)
    assert "my-own-2" in [line["text"] for line in xterm(SIZE, bytes(terminal.received))["main"]]
    assert terminal.received.count(b"\x1b[c") == 1  # one survey


@pytest.mark.parametrize("meanwhile", ["nothing", "idle", "full screen", "another size"])
def test_a_terminals_place_outlasts_its_attach_and_its_keeper(dpty, xterm, meanwhile):
    dpty.configure("" if meanwhile == "nothing" else "keeper_idle_ms = 100")
    (work,) = shells(dpty, "work")
    count_out(dpty, work, 1, 500)
    terminal = outer_shell(dpty)
    hop(dpty, terminal, "dpty attach work", work)
    Window(terminal, XtermJs(xterm)).answer()
    if meanwhile == "full screen":
        terminal.type("printf '\\033[?1049h'; read x; printf '\\033[?1049l'\r")
        terminal.expect(rb"\x1b\[\?1049h")
    terminal.type(DETACH)
    terminal.expect("detached from")
    if meanwhile == "another size":
        dpty.attach(work, size=(9, 20)).close()
    if meanwhile != "nothing":
        dpty.reach(work, keeper_pid=None)
    dpty("send", work, "")
    count_out(dpty, work, 501, 700)
    hop(dpty, terminal, "dpty attach work", work)
    assert_has_each_once(numbers(xterm, terminal, work), 700, screens=1)
    assert numbers(xterm, dpty.attach(work), work) == [*range(1, 701)]


@pytest.mark.parametrize("change", ["output", "size"])
def test_a_picture_drawn_ahead_is_not_shown_once_it_is_out_of_date(dpty, xterm, change):
    one, two = shells(dpty, "one", "two")
    terminal = dpty.attach(one)
    hop(dpty, terminal, "seq 15; dpty switch two", two)
    settle(dpty, one, terminal)
    if change == "output":
        count_out(dpty, one, 1, 5)
    else:
        dpty.attach(one, size=(80, 5)).close()
    hop(dpty, terminal, "dpty switch one", one)
    assert_shows_screen(dpty, xterm, one, terminal)


def test_lines_limits_the_scrollback(dpty, xterm):
    (work,) = shells(dpty, "work")
    count_out(dpty, work, 1, 500)
    dpty.wait(work, r"ready\$")
    assert numbers(xterm, dpty.attach(work, "--lines", "0"), work) == [*range(478, 501)]
    assert numbers(xterm, dpty.attach(work, "--lines", "100"), work) == [*range(378, 501)]


def test_no_mode_leaks_into_the_next_session(dpty, xterm):
    loud, quiet = shells(dpty, "loud", "quiet")
    terminal = dpty.attach(loud)
    hop(dpty, terminal, rf"printf '{MODES}\033[3;9r\033[3g\033[4h\033=\033(0'; dpty switch quiet; read x", quiet)
    assert_shows_screen(dpty, xterm, quiet, terminal)
    hop(dpty, terminal, "dpty switch loud", loud)
    assert_shows_screen(dpty, xterm, loud, terminal)


def test_answers_that_come_after_a_switch_are_not_typed_into_the_next_session(dpty, xterm):
    first, second = shells(dpty, "first", "second")
    terminal = dpty.attach(first)
    hop(dpty, terminal, "dpty switch second", second)
    Window(terminal, XtermJs(xterm)).answer()
    until((dpty.folder(second) / "terminal.json").exists)
    terminal.type("echo clean$((1+1))\r")
    terminal.expect("clean2")
    assert dpty("screen", second).splitlines()[0] == "ready$ echo clean$((1+1))"


def test_a_stalled_terminal_is_sent_no_scrollback_twice(dpty, xterm):
    script = (
        "seq -f $DPTY_SESSION-%g 500; read x; yes $(printf '%070d') | head -80000 | tr '\\n' '\\r'; echo finished; cat"
    )
    session = dpty.new("sh", "-c", script)
    dpty.wait(session, "500")
    terminal = dpty.attach(session)
    terminal.type("\r")
    dpty.wait(session, "finished")
    terminal.expect("finished")
    assert numbers(xterm, terminal, session) == [*range(1, 501)]
    assert len(terminal.received) < 1_000_000


def test_switching_among_real_programs_gives_each_ones_screen_and_modes(dpty, xterm, sandbox):
    dpty.configure('switch_key = "ctrl-]"')
    (dpty.project / "notes").write_text("some notes\n")
    sessions = {"the-shell": dpty.shell("-n", "the-shell")}
    for name, command, sign in (
        ("the-editor", ["vim", "-u", "NONE", "-N", "-c", "set mouse=a", "notes"], "some notes"),
        ("the-claude", ["claude", "say:one"], "heard:one"),
        ("the-codex", ["codex", "say:one"], "heard:one"),
    ):
        sessions[name] = dpty.new(*command, options=("-n", name))
        dpty.wait(name, sign)
    terminal = dpty.attach("the-shell")
    Window(terminal, XtermJs(xterm)).answer()
    for name in ("the-editor", "the-claude", "the-codex", "the-editor", "the-codex", "the-claude", "the-shell"):
        terminal.type(SWITCH_KEY)
        terminal.see("dpty>")
        hop(dpty, terminal, name, name)
        assert_shows_screen(dpty, xterm, sessions[name], terminal)


# It stops where it would send its request, or read the reply, until there is a file `go`.
HALTING_SWITCH = """
import os, sys, time, dpty
from dpty.api.connection import Connection, Gone
ask = Connection.ask
def halting(self, request):
    Connection.ask = ask
    if sys.argv[1] == "answered":
        ask(self, request)
    open("halted", "w").close()
    while not os.path.exists("go"): time.sleep(0.01)
    if sys.argv[1] == "answered":
        raise Gone("as if the keeper had died just before its reply")
    return ask(self, request)
Connection.ask = halting
dpty.Client().switch("api")
"""


@pytest.mark.parametrize("stage", ["unsent", "answered"])
def test_a_switch_outlives_its_keeper_and_moves_only_its_own_terminal(dpty, stage):
    web, api = shells(dpty, "web", "api")
    (dpty.project / "switch.py").write_text(HALTING_SWITCH)
    other, terminal = dpty.attach(web, "--share"), dpty.attach(web, "--share")
    terminal.type(f"{sys.executable} switch.py {stage}; echo status$?\r")
    until(lambda: terminal.read() and (dpty.project / "halted").exists())
    dpty.replace_keeper(web)
    other.type("#")
    dpty.wait(web, "--screen", "(?m)^#")
    (dpty.project / "go").touch()
    assert other.expect(r"status(\d)")[1] == b"0"
    arrive(dpty, terminal, api)
    other.detach()
    assert b"detached from web" in other.received


@pytest.mark.parametrize("verb", ["switch", "attach"])
@pytest.mark.parametrize("takeover", ["dpty reload web", "kill -9 {keeper_pid}"], ids=["reload", "kill"])
def test_a_switch_that_reaches_a_new_keeper_before_its_terminal_does_moves_it(dpty, takeover, verb):
    web, api = shells(dpty, "web", "api")
    terminal = dpty.attach(web)
    line = f"kill -STOP {terminal.pid}; {takeover.format(**dpty.info(web))}; dpty {verb} api; echo status$?"
    terminal.type(f"{line}\r")
    try:
        dpty.wait(web, "--screen", r"status\d")
    finally:
        os.kill(terminal.pid, signal.SIGCONT)
    assert "status0" in dpty("screen", web)
    arrive(dpty, terminal, api)
    assert attached(dpty) == {"api"}
