"""`ask` and `transcript` with a scripted agent, for what a real one cannot be made to do."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import dpty as api
from dpty.agents.transcripts import READERS, turns
from dpty.agents.transcripts.turns import Kind, Step
from dpty.system.streams import unread_input
from tests.support import scripted_claude
from tests.support.driver import python, until
from tests.support.scripted_claude import ending, line


def install_agent(dpty):
    return dpty.script("claude", f"#!{sys.executable}\n{Path(scripted_claude.__file__).read_text()}")


@pytest.fixture
def agent(dpty):
    install_agent(dpty)
    return dpty.new("claude")


def record_of(dpty):
    (path,) = until(lambda: [*dpty.home.glob(".claude/projects/*/*.jsonl")])
    return path


def test_the_api_and_the_commands_give_the_same_turns(dpty, agent):
    session = api.Client(dpty.env["DPTY_HOME"]).get(agent)
    assert ([*session.transcript()], dpty("transcript", agent, "--json")) == ([], "[]\n")
    assert "asked nothing" in dpty.error("transcript", agent, "--last")
    reply = session.ask("one")
    assert (reply.prompt, reply.text, reply.outcome, reply.session) == ("one", "heard:one", "done", agent)
    assert reply == session.last_reply()
    assert json.loads(dpty("transcript", agent, "--last", "--json")) == vars(reply)
    question, answer = session.transcript()
    assert (
        dpty("transcript", agent) == f"## user, {question.time}\n\none\n\n## assistant, {answer.time}\n\nheard:one\n\n"
    )


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("overtaken", "heard:overtaken"),
        ("hooked", "first\n\nheard:hooked"),
        ("unmarked", "heard:unmarked"),
        ("sticky", "heard:sticky"),
        ("hostile", "\033]0;title\a ?"),
    ],
)
def test_the_reply_is_that_of_our_own_whole_turn(dpty, agent, prompt, reply):
    assert dpty("ask", agent, prompt) == reply + "\n"


def test_the_same_words_sent_just_before_are_not_taken_for_ours(dpty, agent):
    session = api.Client(dpty.env["DPTY_HOME"]).get(agent)
    session.send("same")
    reply = session.ask("same")
    assert [message.time for message in session.transcript() if message.role == "user"][1:] == [reply.started_at]


@pytest.mark.parametrize("has_box", [True, False])
def test_a_draft_is_neither_sent_nor_lost_even_by_a_new_keeper(dpty, agent, has_box):
    if not has_box:
        (dpty.project / "boxless").touch()
    assert dpty("ask", agent, "one") == "heard:one\n"
    terminal = dpty.attach(agent)
    terminal.type("half a")
    terminal.detach()
    dpty.replace_keeper(agent)
    assert "nothing was typed" in dpty.error("ask", agent, "two", status=125)
    dpty("send", agent, " thought")
    until(lambda: "heard:half a thought" in dpty("transcript", agent))
    assert dpty("ask", agent, "three") == "heard:three\n"


def test_nothing_is_typed_at_an_agent_that_is_slow_to_start_again(dpty):
    script = install_agent(dpty)
    slow = """    if RECORD.exists():
        time.sleep(5)
    tty.setraw(0)
"""
    script.write_text(script.read_text().replace("    tty.setraw(0)\n", slow))  # which throws away what has been typed
    dpty("ask", session := dpty.new("claude"), "one")
    dpty("restart", session)
    assert dpty("ask", session, "two") == "heard:two\n"


def slow_agent(dpty, start):
    """It runs `start`, and then waits for a file `go`. Taking the terminal throws away what has been typed."""
    script = install_agent(dpty)
    slow = f"    {start}\n    while not Path('go').exists(): time.sleep(0.01)\n    tty.setraw(0)\n"
    script.write_text(script.read_text().replace("    tty.setraw(0)\n", slow))
    dpty.wait(session := dpty.new("claude"), r"\w")  # or the next one's script might replace this one's
    return session


def test_a_prompt_waits_for_an_agent_however_slowly_it_starts(dpty):
    starts = ("print('Now using node v22')", "tty.setraw(0); print('unpacking')")
    asked, sent = ([slow_agent(dpty, start) for start in starts] for _ in range(2))
    sends = [dpty.start("send", session, "one") for session in sent]
    assert "starting; nothing was typed" in dpty.error("ask", asked[0], "early", "--timeout", "1", status=124)
    asks = [dpty.start("ask", session, "one") for session in asked]
    assert all(b"until the agent has started" in ask.stderr.readline() for ask in asks)
    dpty.replace_keeper(asked[0])
    assert [send.poll() for send in sends] == [None, None]
    (dpty.project / "go").touch()
    assert [ask.communicate(timeout=60)[0] for ask in asks] == [b"heard:one\n"] * 2
    until(lambda: all("heard:one" in dpty("transcript", session) for session in sent))


def test_an_agent_that_started_under_an_earlier_keeper_is_ready(dpty, agent):
    dpty.reach(agent, activity="idle")
    dpty("reload")
    assert dpty("ask", agent, "one", "--timeout", "30") == "heard:one\n"


@pytest.mark.parametrize("is_typed", [False, True])
def test_an_ask_waits_for_a_script_to_reach_its_agent(dpty, is_typed):
    install_agent(dpty)
    dpty.script("work", "sleep 2; claude --session-id 11111111-1111-4111-a111-111111111111")
    session = dpty.shell() if is_typed else dpty.new("work")
    if is_typed:
        dpty("send", session, "work")
    assert dpty("ask", session, "one") == "heard:one\n"


def test_a_wrappers_question_is_answered_by_send_and_never_by_ask(dpty):
    session = slow_agent(dpty, "Path('account').write_text(input('Account? '))")
    ask = dpty.start("ask", session, "one")
    assert b"until the agent has started" in ask.stderr.readline()
    dpty("send", session, "work")
    (dpty.project / "go").touch()
    assert (ask.communicate(timeout=60)[0], (dpty.project / "account").read_text()) == (b"heard:one\n", "work")


def test_a_prompt_that_a_starting_agent_drops_is_not_lost_silently(dpty):
    dpty.script("agy", r"stty raw -echo; printf '\033[?2004hloading'; exec cat > dropped")
    assert "has not shown the text" in dpty.error("send", dpty.new("agy"), "one")
    assert (dpty.project / "dropped").read_bytes() == b"\033[200~one\033[201~"


def test_a_draft_that_has_been_erased_is_none(dpty, agent):
    dpty("send", agent, "--no-enter", "never mind")
    dpty("send", agent, "-k", "ctrl-u")
    dpty.wait(agent, "--screen", "Try this")
    assert dpty("ask", agent, "one") == "heard:one\n"


def test_a_key_that_comes_while_the_prompt_is_typed_is_not_submitted(dpty, agent):
    dpty("ask", agent, "one")
    terminal, program = dpty.attach(agent), psutil.Process(dpty.info(agent)["pid"])
    device = f"/proc/{program.pid}/fd/0"
    with open(device, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NOCTTY)) as its_input:
        program.suspend()  # Enter waits until the text has been read
        ask = dpty.start("ask", agent, "two")
        before = until(lambda: unread_input(its_input.fileno()))
        terminal.type("x")
        until(lambda: unread_input(its_input.fileno()) > before)
        program.resume()
    assert (ask.wait(30), b"but not Enter" in ask.stderr.read()) == (125, True)
    dpty.wait(agent, "--screen", "twox")
    assert "two" not in dpty("transcript", agent)


def test_a_turn_that_an_ask_has_read_is_not_notified(dpty):
    dpty.configure(f'notify_cmd = ["sh", "-c", "cat >> {dpty.root}/told"]')
    install_agent(dpty)
    session = dpty.new("claude")
    for word in ("one", "two"):
        dpty("ask", session, word)
    dpty.wait(session, "--activity", "idle")
    dpty("set", session, "-n", "unread")
    dpty("send", session, "three")
    until(lambda: (told := dpty.root / "told").exists() and "unread" in told.read_text())
    assert len((dpty.root / "told").read_text().splitlines()) == 1


def test_a_reply_cannot_command_a_terminal(dpty, agent):
    terminal = dpty.terminal("ask", agent, "hostile")
    assert (terminal.finish(), terminal.received) == (0, b"\\x1b]0;title\\x07 ?\r\n")


@pytest.mark.parametrize(
    ("prompt", "status", "complaint"),
    [
        ("damaged", 1, "is damaged"),
        ("wordless", 125, "without a reply"),
        ("quit", 125, "ended before"),
        (" ", 1, "empty"),
    ],
)
def test_no_answer_is_an_error(dpty, agent, prompt, status, complaint):
    dpty("ask", agent, "one")
    done = dpty.run("ask", agent, prompt, status=status)
    assert (done.stdout, complaint in done.stderr.decode()) == (b"", True)
    assert dpty.run("transcript", agent, "--last", status=None).stdout == (b"heard:one\n" if prompt == " " else b"")


def test_only_a_running_agent_can_be_asked(dpty, agent):
    assert "not running an agent" in dpty.error("ask", shell := dpty.shell(), "touch typed", status=125)
    assert "not running an agent" in dpty.error("transcript", shell)
    assert "no session" in dpty.error("ask", "nobody", "one", status=125)
    dpty("stop", agent)
    assert "dpty resume" in dpty.error("ask", agent, "one", status=125)
    assert "touch" not in dpty("screen", shell)


def test_an_ask_that_is_killed_holds_up_nobody(dpty, agent):
    (dpty.project / "hold").touch()
    first = dpty.start("ask", agent, "one")
    record_of(dpty)
    second = dpty.start("ask", agent, "two")
    first.kill()
    (dpty.project / "hold").unlink()
    assert second.communicate(timeout=30) == (b"heard:two\n", b"")


def test_an_ask_outlives_the_keeper(dpty, agent):
    (dpty.project / "hold").touch()
    first = dpty.start("ask", agent, "one")
    dpty.reach(agent, activity="working")
    second = dpty.start("ask", agent, "two")
    dpty.replace_keeper(agent)
    (dpty.project / "hold").unlink()
    assert [ask.communicate(timeout=30) for ask in (first, second)] == [(b"heard:one\n", b""), (b"heard:two\n", b"")]


def test_ask_wakes_a_keeper_or_an_agent_and_transcript_wakes_neither(dpty):
    dpty.configure("keeper_idle_ms = 100")
    install_agent(dpty)
    dpty("ask", session := dpty.new("claude"), "one")
    dpty.reach(session, keeper_pid=None)
    assert dpty("ask", session, "two") == "heard:two\n"
    dpty("hibernate", session, "--force")
    assert (dpty("transcript", session, "--last"), dpty.info(session)["status"]) == ("heard:two\n", "hibernating")
    assert dpty("ask", session, "three") == "heard:three\n"


def test_a_record_that_cannot_be_read_is_an_error(dpty, agent):
    dpty("ask", agent, "one")
    dpty("stop", agent)
    path = record_of(dpty)
    path.write_text(path.read_text() + "\0\0torn\n" + line("user", "two") + ending("second") + '{"half')
    done = dpty.run("transcript", agent, status=1)
    assert b"heard:one" in done.stdout and b"second" in done.stdout and b"is damaged" in done.stderr
    assert dpty("transcript", agent, "--last") == "second\n"
    for spoil in (lambda: path.write_text('{"type": "from-the-future"}\n'), path.unlink, path.mkdir):
        spoil()
        for flags in ([], ["--last"], ["--json"]):
            assert "cannot read claude's record" in dpty.error("transcript", agent, *flags)


def test_a_shell_keeps_the_transcript_of_an_agent_that_has_been_quit(dpty):
    install_agent(dpty)
    session, conversation = dpty.shell(), "0b9c1d2e-1111-4222-8333-444455556666"
    dpty("send", session, f"CLAUDE_CONFIG_DIR=~/other claude --session-id {conversation}")
    dpty.reach(session, kind="claude")
    assert dpty("ask", session, "one") == "heard:one\n"
    assert "ended before" in dpty.error("ask", session, "quit", status=125)
    dpty.reach(session, kind="shell")
    assert "not running an agent" in dpty.error("ask", session, "two", status=125)
    assert "heard:one" in dpty("transcript", session)


def test_the_record_is_found_where_the_agents_environment_puts_it(dpty):
    install_agent(dpty)
    session = dpty.new("claude", options=["-e", f"CLAUDE_CONFIG_DIR={dpty.home}/second [account]"])
    assert dpty("ask", session, "one") == dpty("transcript", session, "--last") == "heard:one\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes that a process reads")
def test_asking_reads_only_the_end_of_a_long_record(dpty, agent):
    dpty("ask", agent, "one")
    with record_of(dpty).open("a") as file:
        file.write((line("user", "old") + ending("x" * 2000)) * 15_000)
    source = f"""import dpty
session = dpty.Client().get({agent!r})
print(session.ask("two").text, session.last_reply().text, open("/proc/self/io").read().split()[1])"""
    *replies, read = subprocess.check_output(python(source), env=dpty.env, text=True).split()
    assert (replies, int(read) < 10_000_000) == (["heard:two", "heard:two"], True)


def test_a_record_is_read_the_same_however_its_writes_are_split(tmp_path):
    data, path = (
        (line("user", "é") + line("assistant", "a", isSidechain=True) + ending("b")).encode(),
        tmp_path / "a.jsonl",
    )
    reader, steps = READERS["claude"](str(path), ""), []
    for at in range(len(data)):
        with path.open("ab") as file:
            file.write(data[at : at + 1])
        steps += reader.read()
    assert [(step.kind, step.text) for step in steps if step.text] == [(Kind.PROMPT, "é"), (Kind.TEXT, "b")]


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ("PROMPT:a TEXT:b TOOL STEER:c TEXT:d END", ("a", "b\n\nd", "done")),
        ("PROMPT:a TEXT:b END PROMPT:c", ("c", "", None)),
        ("PROMPT:a TEXT:b END COMMAND:/c", ("a", "b", "done")),
        ("PROMPT:a TEXT:b END COMMAND:/c TEXT:d END", ("/c", "d", "done")),
        ("PROMPT:a TEXT:b END CUT", ("a", "b", "interrupted")),
        ("PROMPT:a FAILURE END", ("a", "", "failed")),
        ("PROMPT:a LATE_TEXT:b TEXT:c END", ("a", "c", "done")),
    ],
)
def test_steps_add_up_to_the_latest_turn(story, expected):
    words = (word.partition(":") for word in story.split())
    turn = turns.latest(Step(kind=Kind[kind], time=time.time(), text=text) for kind, _, text in words)
    assert (turn.opening.text, turn.reply, turn.outcome) == expected


@pytest.mark.parametrize(
    ("asked", "recorded", "expected"),
    [
        ("a\tb\n", "a    b", True),
        ("describe /tmp/a.png", "describe [Image #1]", True),
        ("/review now", "Review the changes now", True),
        ("/etc/hosts is what?", "someone else's", False),
        ("say:one", "say:two", False),
        ("cafe\u200b\u0301 \u095b", "caf\xe9 \u091c\u093c", True),
        ("a\ufe0f b\u3164", "a b", True),
        ("cafe", "cafe\u0301", False),
        ("\ufe0f\u200b", "someone else's", False),
    ],
)
def test_a_prompt_is_known_in_the_record(asked, recorded, expected):
    assert turns.is_record_of(asked, recorded) is expected
