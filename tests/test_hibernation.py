"""An idle agent is ended to free its memory, and never one that would lose anything."""

import json
import re
import sys
from functools import partial

import pytest

from dpty.agents.claude import has_timer
from dpty.keeper.hibernation import Standing, obstacle
from tests.support.driver import is_alive, until
from tests.test_real_agents import hear, history, say
from tests.test_takeover import kinds

# It keeps a conversation as agy does, and takes a turn for each line: `slow` lasts until told, `job` leaves one running.
AGENT = f"""#!{sys.executable}
import os, subprocess, sys, time
say = lambda state: print(f"\\033]7501;state={{state}}\\033\\\\", end="", flush=True)
print("\\033[?1049h\\033[?2004hagent", *sys.argv[1:], flush=True)
helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
time.sleep(0.7)
say("idle")
for line in sys.stdin:
    say("working")
    if "job" in line: job = subprocess.Popen(["sleep", "600"])
    while "slow" in line and not os.path.exists("done"): time.sleep(0.02)
    time.sleep(0.15)
    print("answered", flush=True)
    say("idle")
"""


@pytest.fixture
def agent(dpty):
    def start(first="hello"):
        dpty.script("agy", AGENT)
        session = dpty.new("agy")
        dpty("tag-agent", session, "abc")
        dpty("send", session, first)
        dpty.wait(session, *(["--activity", "working"] if first == "slow" else ["answered", "--activity", "idle"]))
        return session

    return start


@pytest.mark.parametrize(
    ("standing", "cause", "can_be_forced"),
    [
        (Standing(is_agent=False), "not an agent", False),
        (Standing(has_conversation=False), "no saved conversation", False),
        (Standing(activity="working"), "it is working", True),
        (Standing(activity="waiting"), "it is waiting", True),
        (Standing(activity=None), "does not say", True),
        (Standing(has_draft=True), "draft", True),
        (Standing(job="npm run dev"), "npm run dev", True),
        (Standing(pending_work="a scheduled task"), "it has a scheduled task", True),
        (Standing(is_in_shell=True), "shell", True),
        (Standing(is_attached=True), "attached", True),
    ],
)
def test_each_doubt_refuses(standing, cause, can_be_forced):
    assert cause in obstacle(standing, force=False) and obstacle(Standing(), force=False) is None
    assert (obstacle(standing, force=True) is None) == can_be_forced


@pytest.mark.parametrize("waker", ["send", "attach", "resume"])
def test_it_keeps_its_screen_and_wakes_on_its_conversation(dpty, agent, waker):
    session = agent()
    screen = dpty("screen", session)
    dpty("hibernate", session)
    assert dpty.processes() == [] and dpty("screen", session) == screen
    for words in (["forget", "--ended"], ["resume", "--all"], ["hibernate", session], ["reload"]):
        dpty(*words)
    assert {"status": "hibernating", "exit_code": None, "pid": None}.items() <= dpty.info(session).items()
    assert "exit" not in kinds(dpty, session)
    dpty.attach(session) if waker == "attach" else dpty(waker, session, *(["again"] if waker == "send" else []))
    dpty.wait(session, "answered" if waker == "send" else "agent --conversation abc")
    assert "agent --conversation abc" in dpty("screen", session)


@pytest.mark.parametrize(("first", "cause"), [("slow", "working"), ("job", "sleep 600"), ("draft", "draft")])
def test_work_a_job_or_a_draft_is_never_cut_off_even_by_a_new_keeper(dpty, agent, first, cause):
    session = agent(first)
    if first == "draft":
        dpty("send", session, "--no-enter", "half a thought")
        dpty.wait(session, "half a thought")
    pid = dpty.replace_keeper(session)["pid"]
    assert cause in dpty.error("hibernate", session) and is_alive(pid)
    dpty("hibernate", "--force", session)
    assert not is_alive(pid)


def test_a_shell_is_refused_and_a_hibernating_session_can_be_stopped(dpty, agent):
    assert "not an agent" in dpty.error("hibernate", "--force", dpty.shell())
    dpty("hibernate", session := agent())
    dpty("stop", session)
    assert dpty.info(session)["status"] == "stopped"


def test_the_clock_runs_while_the_keeper_is_away_and_spares_a_busy_agent(dpty, agent):
    dpty.configure("hibernate_after_ms = 3000\nkeeper_idle_ms = 100")
    busy, with_job, idle = agent("slow"), agent("job"), agent()
    dpty.reach(idle, keeper_pid=None, status="running")
    dpty.reach(idle, status="hibernating")
    assert [dpty.info(each)["status"] for each in (busy, with_job)] == ["running"] * 2
    (dpty.project / "done").touch()
    dpty.reach(busy, status="hibernating")


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_real_agent_outlives_its_keeper_mid_turn_and_hibernates_when_done(dpty, sandbox, name):
    session = dpty.new(name)
    say(dpty, session, "one")
    dpty("send", session, "hold:two")
    pid = dpty.reach(session, activity="working")["pid"]
    for _ in range(3):
        dpty.replace_keeper(session)
    assert "it is working" in dpty.error("hibernate", session)
    sandbox.release()
    hear(dpty, session, "two")
    dpty.reach(session, activity="idle", pid=pid, restarts=0)
    dpty("hibernate", session)
    assert not is_alive(pid) and "heard:two" in dpty("screen", session)
    say(dpty, session, "three")
    assert history(sandbox, "three") == ["say:one", "heard:one", "heard:two", "say:three"]


@pytest.mark.parametrize("words", ["claude --permission-mode manual", "codex -a on-request -s read-only"])
def test_a_real_agents_request_stands_through_a_takeover(dpty, sandbox, words):
    session = dpty.new(*words.split())
    dpty("send", session, "touch:asked")
    (request,) = until(dpty.requests)
    dpty.replace_keeper(session)
    dpty("reload")
    assert dpty.requests() == [request]
    dpty("approve", request["id"])
    until((dpty.project / "asked").exists)


def refusal(dpty, session):
    """Empty if it hibernates. An agent's own passing child, such as git, is waited out."""

    def attempt():
        error = dpty.run("hibernate", session, status=None).stderr.decode()
        return "background job" not in error and [error]

    return until(attempt)[0]


def call(dpty, session, tool, **arguments):
    (dpty.home / "call").write_text(json.dumps([tool, arguments]))
    dpty("ask", session, "call:call")
    dpty.reach(session, activity="idle")


def test_a_claude_stays_for_its_scheduled_work_even_from_a_cleared_conversation(dpty, sandbox):
    session = dpty.new("claude", "--permission-mode", "manual", "--allowedTools=CronCreate,CronDelete")
    call(dpty, session, "ScheduleWakeup", delaySeconds=3600, prompt="later", reason="test", noop=False)
    assert "scheduled task" in refusal(dpty, session)
    call(dpty, session, "ScheduleWakeup", stop=True)
    for is_durable in (True, False):
        call(dpty, session, "CronCreate", cron="0 0 1 1 *", prompt="later", recurring=True, durable=is_durable)
        task = re.findall(r"recurring job (\w+)", sandbox.requests()[-1])[-1]
        if not is_durable:
            old = dpty.info(session)["agent_session_id"]
            dpty("send", session, "/clear")
            until(lambda old=old: dpty.info(session)["agent_session_id"] != old)
            dpty("ask", session, "say:one")
            dpty.reach(session, activity="idle")
        assert "scheduled task" in refusal(dpty, session)
        call(dpty, session, "CronDelete", id=task)
    assert refusal(dpty, session) == ""


def test_a_claude_stays_for_what_its_subagents_have_scheduled(dpty, sandbox):
    def by_subagent(tool, **arguments):
        (dpty.home / "inner").write_text(json.dumps([tool, arguments]))
        call(dpty, session, "Agent", description="test", prompt="call:inner", subagent_type="general-purpose")

    dpty.env["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"  # one in the background has no such tools
    session = dpty.new("claude", "--permission-mode", "manual", "--allowedTools=Agent,CronCreate,CronDelete")
    itself = partial(call, dpty, session)
    for create, delete in ((by_subagent, itself), (itself, by_subagent)):
        create("CronCreate", cron="0 0 1 1 *", prompt="later", recurring=True, durable=False)
        assert "scheduled task" in refusal(dpty, session)
        delete("CronDelete", id=re.findall(r"recurring job (\w+)", "".join(sandbox.requests()))[-1])
        assert refusal(dpty, session) == ""


def test_a_grok_stays_for_its_scheduled_work(dpty, sandbox):
    session = dpty.new("grok", "--always-approve")
    call(dpty, session, "scheduler_create", interval="1h", prompt="later")
    assert "scheduled task" in refusal(dpty, session)
    (record,) = dpty.home.glob(".grok/sessions/*/*/updates.jsonl")
    call(dpty, session, "scheduler_delete", id=re.findall(r'"task_id":"(.*?)"', record.read_text())[0])
    assert refusal(dpty, session) == ""


def test_a_copilot_stays_for_its_scheduled_work(dpty, sandbox):
    session = dpty.new("copilot", "--experimental")
    dpty("send", session, "/after 1h later")
    dpty.wait(session, "--screen", "Scheduled #1")
    dpty("ask", session, "say:one")
    dpty.reach(session, activity="idle")
    assert "scheduled task" in refusal(dpty, session)


@pytest.mark.parametrize(
    ("result", "is_for_ever"),
    [
        ({"scheduledFor": 60_000}, False),
        ({"id": "a", "humanSchedule": "", "recurring": False, "nextFireAt": 60_000}, False),
        ({"id": "a", "humanSchedule": "", "recurring": False}, True),
        ({"id": "a", "humanSchedule": "", "recurring": True, "nextFireAt": 60_000}, True),
    ],
)
def test_a_timer_of_claudes_counts_until_it_has_surely_run(result, is_for_ever):
    assert has_timer([result, "an error", {"id": "b"}], now=61) and has_timer([result], now=86_400) is is_for_ever
