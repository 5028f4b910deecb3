"""`send` to programs that are not reading, are still starting, or would take a tab for a key."""

import shutil

import pytest

from dpty.agents import AGENTS
from dpty.keeper.watch.readiness import has_shown, has_started
from dpty.keeper.watch.sight import View
from tests.support.driver import BASH, until
from tests.support.xterm import require

DEAF = "stty -icanon -echo; echo up; sleep 600"


@pytest.mark.parametrize("agent", [name for name, agent in AGENTS.items() if agent.tested_version])
@pytest.mark.parametrize("view", [View(), View(accepts_paste=True), View(text="Package extraction took 11208ms")])
def test_time_alone_does_not_make_a_known_agent_ready(agent, view):
    assert not has_started(AGENTS[agent], view, "idle", age=3600, quiet_for=3600)


@pytest.mark.parametrize(
    ("after", "expected"),
    [("> fix the\n  checkout", True), ("checkout, please", True), ("> [Pasted text]", True), ("Welcome\n>", False)],
)
def test_whether_an_agent_with_no_known_box_has_shown_a_text(after, expected):
    assert has_shown(AGENTS["agy"], "fix the checkout, please", "loading", after) is expected


@pytest.mark.parametrize(
    ("above_box", "expected"),
    [
        (" > one\n✦ reply\n[dpty: the session was interrupted]", True),
        ("4. Be specific for the best results", True),
        (" ⠋ Resuming session...", True),
        ("4. Be specific for the best results\n > one\n✦ reply", False),
        ("4. Be specific for the best results\n > unanswered", False),
        ("  the end of a long reply", False),
    ],
)
def test_a_resumed_gemini_shows_its_box_before_its_history(above_box, expected):
    assert AGENTS["gemini"].is_loading_history(f"{above_box}\n >   Type your message\n") is expected


def test_a_send_to_a_program_that_is_not_reading_times_out(dpty):
    terminal, pipes = dpty.new("sh", "-c", DEAF), dpty.new("sleep", "600", options=["--pipe"])
    dpty.wait(terminal, "up")
    senders = [dpty.start("send", session, "x" * 100_000) for session in (terminal, pipes)]
    for sender in senders:
        assert (sender.wait(30), b"has read nothing for" in sender.stderr.read()) == (1, True)


@pytest.mark.parametrize("size", [6_000, 100_000])
def test_ctrl_c_overtakes_a_send_that_is_stuck(dpty, size):
    session = dpty.new("sh", "-c", "stty -icanon -echo; echo up; head -c 1; sleep 600")
    dpty.wait(session, "up")
    stuck = dpty.start("send", session, "Z" * size)
    dpty.wait(session, "Z")
    dpty("send", session, "-k", "ctrl-c")
    assert (stuck.wait(), b"Ctrl-C" in stuck.stderr.read()) == (1, True)
    dpty("wait", session, "--timeout", "30", status=130)


def test_ctrl_c_discards_a_backlog_and_later_input_arrives(dpty):
    session = dpty.new("sh", "-c", "trap : INT; stty -echo; echo up; sleep 600; echo woken; read x; echo got $x")
    dpty.wait(session, "up")
    dpty("send", session, "-", input=b"old\n" * 100_000)
    dpty("send", session, "-k", "ctrl-c")
    dpty.wait(session, "woken")
    dpty("send", session, "new")
    dpty.wait(session, "got new")


@pytest.mark.parametrize(
    "shell", [BASH, ("env", "TERM=dumb", *BASH), ("zsh", "-f"), ("sh",)], ids=["bash", "no paste", "zsh", "sh"]
)
def test_a_tab_sent_to_a_shell_arrives(dpty, shell):
    require(shutil.which(shell[0]), shell[0])
    session = dpty.new(*shell, options=["--kind", "shell"])
    dpty("send", session, "echo 'a\tb' > out")
    assert until(lambda: (out := dpty.project / "out").exists() and out.read_text()) == "a\tb\n"


def test_ctrl_c_at_the_keyboard_overtakes_a_backlog(dpty):
    session = dpty.new("sh", "-c", DEAF)
    dpty.wait(session, "up")
    dpty("send", session, "--no-enter", "x" * 100_000)
    terminal = dpty.attach(session)
    terminal.type("\3")
    assert terminal.finish() == 130
