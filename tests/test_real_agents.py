"""The real agents against the mock model: killed, rebooted, and moved between conversations."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.support.driver import cmdline, is_alive, until
from tests.test_attach import assert_restores

pytestmark = pytest.mark.usefixtures("sandbox")

# A command with a flag that must survive, then the words that give a prompt.
AGENTS = {
    "claude": (["claude", "--model", "sonnet"], []),
    "codex": (["codex", "-s", "read-only"], []),
    "grok": (["grok", "--no-subagents"], []),
    "gemini": (["gemini", "--approval-mode", "auto_edit"], ["-i"]),
    "copilot": (["copilot", "--no-auto-update"], ["-i"]),
    "opencode": (["opencode", "--agent", "build"], ["--prompt"]),
}
NEW = {"claude": "/clear", "gemini": "/clear"}
every_agent = pytest.mark.parametrize("agent", AGENTS)
first_three = pytest.mark.parametrize("agent", ["claude", "codex", "grok"])


def command(agent, prompt=None):
    flags, before_prompt = AGENTS[agent]
    return [*flags, *before_prompt, prompt] if prompt else flags


RESUMED_FROM = (
    "projects/*/*.jsonl",
    "sessions/*/*/*/rollout-*.jsonl",
    "sessions/*/*/updates.jsonl",
    "chats/session-*.jsonl",
    "session-state/*/events.jsonl",
    "*.db-wal",
)


def is_saved(dpty, word):
    """Agents also write a reply to logs and indexes, and may do that first."""

    def holds(path):
        try:
            return f"heard:{word}".encode() in path.read_bytes()
        except OSError:
            return False

    paths = (Path(folder, name) for folder, _, names in os.walk(dpty.home) for name in names)
    return any(holds(path) for path in paths if any(map(path.match, RESUMED_FROM)) and "session-store" not in path.name)


def hear(dpty, session, word):
    dpty.wait(session, f"heard:{word}")
    until(
        lambda: is_saved(dpty, word) and dpty.info(session)["agent_session_id"],
        describe=lambda: dpty("events", session),
    )


def say(dpty, session, word):
    dpty("send", session, f"say:{word}")
    hear(dpty, session, word)


def history(sandbox, word):
    """The test's words in the request that said this one."""
    request = next(request for request in sandbox.requests() if f"say:{word}" in request)
    return re.findall(r"(?:say|heard):\w+", request)


def kill(dpty, session):
    before = dpty.info(session)
    os.kill(before["pid"], signal.SIGKILL)
    until(lambda: dpty.info(session)["pid"] not in (None, before["pid"]))


def type_into_shell(dpty, words):
    session = dpty.shell()
    dpty("send", session, f"export MINE=1; {' '.join(words)}")
    dpty.reach(session, kind=words[0], in_shell=True)
    return session


@every_agent
def test_a_killed_agent_returns_on_its_conversation_with_its_flags(dpty, sandbox, agent):
    session = dpty.new(*command(agent, "say:one"))
    hear(dpty, session, "one")
    before = dpty.info(session)
    assert (before["kind"], before["restart"]) == (agent, "on-failure")
    family = psutil.Process(before["pid"]).children()
    kill(dpty, session)
    assert not [process for process in family if command(agent)[1] in cmdline(process)]
    say(dpty, session, "two")
    after = dpty.info(session)
    assert (after["agent_session_id"], after["restarts"]) == (before["agent_session_id"], 1)
    assert history(sandbox, "two") == ["say:one", "heard:one", "say:two"]
    assert psutil.Process(after["pid"]).cmdline()[-len(command(agent)) + 1 :] == command(agent)[1:]


@every_agent
def test_the_next_resume_follows_a_new_conversation(dpty, sandbox, agent):
    session = dpty.new(*command(agent))
    say(dpty, session, "old")
    old = dpty.info(session)["agent_session_id"]
    dpty("send", session, NEW.get(agent, "/new"))
    until(lambda: dpty.info(session)["agent_session_id"] != old, describe=lambda: dpty("screen", session))
    say(dpty, session, "new")
    dpty.power_cut()
    dpty("resume", "--all")
    say(dpty, session, "later")
    assert history(sandbox, "later") == ["say:new", "heard:new", "say:later"]


@every_agent
def test_an_agent_typed_into_a_shell_returns_inside_it(dpty, sandbox, agent):
    session = type_into_shell(dpty, command(agent))
    say(dpty, session, "one")
    for word in ("two", "three"):
        dpty.power_cut()
        dpty("resume", "--all")
        say(dpty, session, word)
    assert history(sandbox, "three") == ["say:one", "heard:one", "say:two", "heard:two", "say:three"]
    (top,) = psutil.Process(dpty.info(session)["pid"]).children()
    assert top.environ()["MINE"] == "1"
    assert top.cmdline()[-len(command(agent)) + 1 :] == command(agent)[1:]
    dpty("send", session, "/quit" if agent == "gemini" else "/exit")
    dpty.reach(session, kind="shell", agent_session_id=None)
    dpty("send", session, "echo prompt${MINE:-0}")
    dpty.wait(session, "prompt0")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_typed_agent_keeps_its_conversation_through_ctrl_z_and_fg(dpty, sandbox, agent):
    session = type_into_shell(dpty, command(agent, "say:one"))
    dpty.wait(session, "heard:one")
    say(dpty, session, "two")
    dpty("send", session, "-k", "ctrl-z")
    dpty.reach(session, kind="shell")
    dpty("send", session, "fg")
    dpty.reach(session, kind=agent)
    dpty.power_cut()
    dpty("resume", "--all")
    say(dpty, session, "three")
    assert history(sandbox, "three") == ["say:one", "heard:one", "say:two", "heard:two", "say:three"]
    dpty.power_cut()  # codex's shared server outlives a stop on purpose


@first_three
def test_an_agent_killed_before_its_first_message_gets_its_prompt(dpty, sandbox, agent):
    real = shutil.which(agent, path=dpty.env["PATH"])
    slow = dpty.script(
        agent, f'test -e started || {{ touch started; echo waiting; exec sleep 600; }}; exec {real} "$@"'
    )
    session = dpty.new(slow, *command(agent, "say:one")[1:])
    dpty.wait(session, "waiting")
    kill(dpty, session)
    hear(dpty, session, "one")
    assert history(sandbox, "one") == ["say:one"]


@every_agent
def test_an_agent_killed_at_an_empty_prompt_starts_again(dpty, sandbox, agent):
    session = dpty.new(*command(agent))
    dpty("send", session, "--no-enter", "draft")
    dpty.wait(session, "draft")
    kill(dpty, session)
    say(dpty, session, "one")
    assert dpty.info(session)["restarts"] == 1


@first_three
def test_a_deleted_conversation_gives_one_fresh_start_and_a_notice(dpty, sandbox, agent):
    session = dpty.new(*command(agent, "say:one"))
    hear(dpty, session, "one")
    dpty("stop", session)
    shutil.rmtree(dpty.home / f".{agent}" / ("projects" if agent == "claude" else "sessions"))
    assert b"no longer exists" in dpty.run("resume", session).stderr
    say(dpty, session, "two")
    assert history(sandbox, "two") == ["say:two"]
    assert dpty.info(session)["restarts"] == 0


@first_three
def test_a_launch_that_names_a_conversation_is_respected(dpty, sandbox, agent):
    first = dpty.new(*command(agent, "say:one"))
    hear(dpty, first, "one")
    dpty("stop", first)
    second = dpty.new(
        agent, "resume" if agent == "codex" else "--resume", dpty.info(first)["agent_session_id"], "say:two"
    )
    hear(dpty, second, "two")
    kill(dpty, second)
    say(dpty, second, "three")
    assert history(sandbox, "three") == ["say:one", "heard:one", "say:two", "heard:two", "say:three"]


@pytest.mark.parametrize(
    ("agent", "typed"), [("codex", False), ("grok", False), ("codex", True), ("gemini", False), ("opencode", False)]
)
def test_siblings_in_one_directory_keep_their_own_conversations(dpty, sandbox, agent, typed):
    if agent == "opencode":  # two that set up its database at once can crash
        say(dpty, first := dpty.new(agent), "setup")
        dpty("stop", first)
    sessions = {word: type_into_shell(dpty, [agent]) if typed else dpty.new(agent) for word in ("left", "right")}
    for word, session in sessions.items():
        say(dpty, session, word)
    dpty.power_cut()
    dpty("resume", "--all")
    for word, session in sessions.items():
        say(dpty, session, f"{word}2")
        assert history(sandbox, f"{word}2") == [f"say:{word}", f"heard:{word}", f"say:{word}2"]


def test_a_gemini_whose_empty_chat_a_sibling_deleted_still_resumes(dpty, sandbox):
    def chats():
        return list(dpty.home.glob(f".gemini/tmp/*/chats/*-{dpty.info(first)['agent_session_id'][:8]}.jsonl"))

    first = dpty.new("gemini")
    until(chats)
    dpty.new("gemini")
    until(lambda: not chats())
    say(dpty, first, "one")
    until(lambda: "sessionId" in chats()[0].read_text())
    dpty.power_cut()
    dpty("resume", "--all")
    say(dpty, first, "two")
    assert history(sandbox, "two") == ["say:one", "heard:one", "say:two"]


def test_stopping_one_typed_codex_leaves_the_others_server(dpty):
    first = type_into_shell(dpty, ["codex"])
    say(dpty, first, "one")
    second = type_into_shell(dpty, ["codex"])
    say(dpty, second, "two")
    servers = [process for process in dpty.processes() if "--managed-daemon" in cmdline(process)]
    dpty("stop", first)
    assert [is_alive(server.pid) for server in servers] == [True]
    dpty.kill_keeper(second)
    dpty("resume", second)  # while the server still holds its conversation
    say(dpty, second, "three")
    dpty.power_cut()


@pytest.mark.parametrize(
    ("agent", "fork"),
    [("claude", "/branch"), ("codex", "/fork"), ("gemini", "/clear"), ("grok", "/new"), ("copilot", "/new")],
)
def test_forking_and_going_back_are_followed(dpty, agent, fork):
    session = dpty.new(*command(agent))
    say(dpty, session, "one")
    original = dpty.info(session)["agent_session_id"]
    dpty("send", session, fork)
    until(lambda: dpty.info(session)["agent_session_id"] != original, describe=lambda: dpty("screen", session))
    say(dpty, session, "two")
    dpty("send", session, f"/resume {original}")
    if agent in ("grok", "gemini"):  # these open a list instead
        dpty.wait(session, "(Resume session|Chat Sessions)(.|\n)*say:one")
        dpty("send", session, "-k", "down", "-k", "enter")
    dpty.reach(session, agent_session_id=original)
    say(dpty, session, "three")
    assert dpty.info(session)["agent_session_id"] == original


@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
def test_an_agents_screen_is_restored(dpty, xterm, agent):
    session = dpty.new(*command(agent))
    say(dpty, session, "one")
    assert_restores(dpty, xterm, session, (80, 24))


TRUSTING_KEYS = {
    "claude": ["down", "enter"],
    "codex": ["enter"],
    "grok": ["y"],
    "gemini": ["enter"],
    "copilot": ["enter"],
}


def start_among_strangers(dpty, agent):
    stranger = dpty.root / "stranger"
    (stranger / ".grok/hooks").mkdir(parents=True)  # grok asks only where there is something to run
    (stranger / ".grok/hooks/a.json").write_text('{"hooks":{"Stop":[{"hooks":[{"type":"command","command":"true"}]}]}}')
    subprocess.run(["git", "init", "-q", stranger], check=True)
    settings = dpty.home / ".gemini/settings.json"
    settings.write_text(settings.read_text().replace('{"enabled": false}', '{"enabled": true}'))
    return dpty.new(*command(agent), options=["-C", stranger])


@pytest.mark.parametrize(
    ("agent", "keys"), [("claude", "enter"), ("claude", "ctrl-c ctrl-c"), ("copilot", "escape"), ("gemini", "escape")]
)
def test_an_agent_that_is_refused_trust_stays_ended_whatever_its_status(dpty, agent, keys):
    session = start_among_strangers(dpty, agent)
    dpty.wait(session, "--activity", "waiting")
    time.sleep(1)  # agents ignore keys just after showing a dialog
    dpty("send", session, *(f"--key={key}" for key in keys.split()))
    assert dpty.reach(session, status="exited", restarts=0)["exit_code"] != 0


@pytest.mark.parametrize("words", [["claude", "--resume"], ["codex", "resume"]], ids=" ".join)
def test_send_picks_nothing_from_a_list_of_conversations(dpty, words):
    say(dpty, first := dpty.new(words[0]), "one")
    dpty("stop", first)
    session = dpty.new(*words)
    dpty.wait(session, "--activity", "waiting")
    assert "Enter would answer" in dpty.error("send", session, "say:two")


@pytest.mark.parametrize("agent", TRUSTING_KEYS)
def test_send_never_answers_a_folder_trust_dialog(dpty, sandbox, agent):
    session = start_among_strangers(dpty, agent)
    assert "nothing was typed" in dpty.error("send", session, "say:yes")
    assert "rust" in dpty("screen", session)
    assert {"activity": "waiting", "restarts": 0}.items() <= dpty.info(session).items()
    dpty("send", session, *(f"--key={key}" for key in TRUSTING_KEYS[agent]))
    until(lambda: dpty.info(session)["activity"] != "waiting", describe=lambda: dpty("screen", session))
    say(dpty, session, "one")
    assert history(sandbox, "one") == ["say:one"]


@pytest.mark.parametrize(("agent", "flag"), [("codex", "resume"), ("copilot", "--resume")])
def test_send_is_refused_while_the_conversation_is_open_elsewhere(dpty, agent, flag):
    say(dpty, first := dpty.new(agent), "one")
    second = dpty.new(agent, flag, dpty.info(first)["agent_session_id"])
    dpty.wait(second, "--activity", "waiting")
    assert "Enter would answer" in dpty.error("send", second, "say:two")
    dpty.power_cut()  # the second codex starts the shared server, which outlives a stop on purpose


@every_agent
def test_a_conversation_that_quotes_a_dialog_is_not_taken_for_one(dpty, agent):
    quoted = "● 1. Yes\nAllow once  Allow always  Reject\nYes, proceed y\nNo, quit n\nenter to confirm · esc to cancel"
    session = dpty.new(*command(agent))
    dpty("send", session, f"say:one\n{quoted}")
    hear(dpty, session, "one")
    say(dpty, session, "two")
    assert "waiting" not in [event.get("activity") for event in dpty.events(session)]


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_ctrl_z_does_not_strand_an_agent_that_has_no_shell(dpty, agent):
    session = dpty.new(*command(agent))
    say(dpty, session, "one")
    dpty("send", session, "-k", "ctrl-z")
    time.sleep(1.5)  # an agent that ignores the key shows nothing to wait for
    say(dpty, session, "two")
    terminal = dpty.attach(session)
    terminal.type(b"\x1b[122;133u")  # with Num Lock on
    time.sleep(1.5)
    terminal.close()
    say(dpty, session, "three")


def test_a_kill_straight_after_clear_resumes_the_new_conversation(dpty, sandbox):
    session = dpty.new("claude")
    say(dpty, session, "old")
    info = dpty.info(session)
    dpty("send", session, "--no-enter", "/clear")
    state = dpty.home / f".claude/sessions/{info['pid']}.json"
    dpty.start("send", session)
    until(lambda: "sessionId" in (text := state.read_text()) and info["agent_session_id"] not in text)
    os.kill(info["pid"], signal.SIGKILL)
    dpty.reach(session, restarts=1)
    say(dpty, session, "new")
    assert history(sandbox, "new") == ["say:new"]


def test_a_nested_claude_and_the_users_own_hooks_change_nothing(dpty):
    hook = '{"type": "command", "command": "touch ~/hook-ran; dpty tag-agent $DPTY_SESSION"}'
    settings = dpty.home / ".claude/settings.json"
    settings.parent.mkdir()
    settings.write_text(text := f'{{"hooks": {{"SessionStart": [{{"hooks": [{hook}]}}]}}}}')
    session = dpty.new("claude", "say:one")
    hear(dpty, session, "one")
    before = dpty.info(session)["agent_session_id"]
    (dpty.home / "hook-ran").unlink()
    dpty("send", session, "-k", "!")
    dpty("send", session, "claude -p say:nested")
    dpty.wait(session, "heard:nested")
    assert (dpty.home / "hook-ran").exists()
    assert (dpty.info(session)["agent_session_id"], settings.read_text()) == (before, text)


@pytest.mark.parametrize(
    "words", [["claude", "mcp", "list"], ["codex", "exec", "--skip-git-repo-check", "say:one"]], ids=" ".join
)
def test_subcommands_are_plain_processes(dpty, words):
    session = dpty.new(*words)
    dpty.wait(session)
    assert {"kind": "process", "restart": "never", "agent_session_id": None}.items() <= dpty.info(session).items()


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_new_command_or_directory_keeps_the_conversation(dpty, sandbox, agent):
    session = dpty.new(agent, "say:one")
    hear(dpty, session, "one")
    (dpty.project / "inner").mkdir()
    shutil.copytree(dpty.project / "inner", dpty.project / ".git")
    dpty("resume", session, "-C", "inner", "--", *command(agent, "say:two"))
    hear(dpty, session, "two")
    assert history(sandbox, "two") == ["say:one", "heard:one", "say:two"]


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_long_multi_line_prompt_is_submitted_whole(dpty, sandbox, agent):
    session = dpty.new(*command(agent))
    lines = [f"line {number} " + "word " * 15 + "end" for number in range(300)]
    dpty("send", session, "-", input="\n".join([*lines, "say:long\n"]).encode())
    dpty.wait(session, "heard:long")
    assert "\\n".join(lines) in sandbox.requests()[0]


@pytest.mark.parametrize("agent", ["claude", "codex", "grok", "gemini"])
def test_activity_follows_a_turn(dpty, sandbox, agent):
    session = dpty.new(*command(agent))
    dpty.wait(session, "--activity", "idle")
    dpty("send", session, "hold:slow")
    dpty.run("wait", session, "--activity", "idle", "--timeout", "0.5", status=124)
    dpty.reach(session, activity="working")
    sandbox.release()
    dpty.wait(session, "--activity", "idle")
    dpty.wait(session, "heard:slow")
    assert [event["activity"] for event in dpty.events(session) if event["event"] == "activity"][-2:] == [
        "working",
        "idle",
    ]
