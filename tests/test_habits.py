"""Aliases, bulk commands, hints, and the shorter ways to name a session or a request."""

import os
import signal

import pytest

import dpty as api
from dpty.api.answering import choose
from dpty.console.habits import advice
from tests.support.driver import is_alive, until
from tests.test_approvals import hook_answer, hooked

COMMANDS = [
    "new",
    "attach",
    "ls",
    "set",
    "stop",
    "restart",
    "resume",
    "hibernate",
    "forget",
    "send",
    "approve",
    "deny",
    "install",
    "uninstall",
]


def statuses(dpty):
    return {info["name"]: info["status"] for info in dpty.sessions()}


def test_aliases_work_and_stay_out_of_the_main_help(dpty):
    session = dpty.shell("-n", "one")
    assert dpty("list", "-q") == dpty("ps", "-q") == f"{session}\n"
    dpty("rename", "one", "two")
    terminal = dpty.terminal("a", "two")
    terminal.expect(r"ready\$")
    terminal.detach()
    dpty("kill", "two")
    assert statuses(dpty) == {"two": "stopped"}
    dpty("rm", "two")
    assert statuses(dpty) == {}
    assert (dpty("help"), dpty("help", "stop")) == (dpty("--help"), dpty("stop", "--help"))
    listed = {line.split()[0] for line in dpty("help").partition("Commands:\n")[2].splitlines() if line}
    assert "stop" in listed and not listed & {"a", "list", "ps", "kill", "rm", "rename", "help"}


@pytest.mark.parametrize("word", ["status", "stats", "start", "restore", "top", "step", "show", "format", "improve"])
def test_nothing_harmful_is_guessed(word):
    assert not {"stop", "restart", "forget", "approve", "deny"} & {*(advice(word, COMMANDS, []) or "").split("'")}


@pytest.mark.parametrize(
    ("word", "meant"), [("stpo", "stop"), ("forgt", "forget"), ("send-keys", "send"), ("remove", "forget")]
)
def test_a_slip_or_a_habit_is_recognised(word, meant):
    assert advice(word, COMMANDS, []) == f"Did you mean {meant!r}?"


def test_a_prefix_of_a_name_finds_a_session_only_when_asked_for_and_unique(dpty):
    shop, feature, _ = (dpty.new("true", options=["-n", name]) for name in ("shop", "shop-feature", "store"))
    client = api.Client(dpty.env["DPTY_HOME"])
    assert [client.get(word, name_prefix=True).id for word in ("shop", "shop-")] == [shop, feature]
    with pytest.raises(api.NotFound, match="ambiguous: it matches shop, shop-feature, store"):
        client.get("s", name_prefix=True)
    with pytest.raises(api.NotFound, match="no session"):
        client.get("shop-")


def test_stopping_by_label_or_all_leaves_ended_and_lost_sessions_as_they_are(dpty):
    dpty.kill_keeper(dpty.new("cat", options=["-n", "lost", "-l", "team=web"]))
    dpty.wait(dpty.new("true", options=["-n", "over"]))
    for name, team in (("web", "web"), ("api", "api"), ("db", "db")):
        dpty.new("cat", options=["-n", name, "-l", f"team={team}"])
    assert "no running session has those labels" in dpty.error("stop", "-l", "team=wbe", status=0)
    dpty("stop", "-l", "team=web")
    expected = {"lost": "lost", "over": "exited", "web": "stopped", "api": "running", "db": "running"}
    assert statuses(dpty) == expected
    dpty("send", dpty.shell("-n", "inside"), "dpty stop --all")
    expected |= dict.fromkeys(("api", "db", "inside"), "stopped")
    until(lambda: statuses(dpty) == expected)


def test_restart_and_forget_take_several_and_carry_on_past_a_bad_one(dpty):
    ids = [dpty.new("sh", "-c", "setsid sleep 600 & echo $! > pid; echo up; exec cat"), dpty.new("cat")]
    pids = {info["pid"] for info in dpty.sessions()}
    assert "no session 'nobody'" in dpty.error("restart", ids[0], "nobody", ids[1], "--everything")
    assert {info["status"] for info in dpty.sessions()} == {"running"}
    assert not pids & {info["pid"] for info in dpty.sessions()}
    dpty.wait(ids[0], "up")
    daemon = int((dpty.project / "pid").read_text())
    try:
        assert f"(pid {daemon})" in dpty.error("forget", "-f", *ids, status=0)
        assert dpty.sessions() == [] and is_alive(daemon)
    finally:
        os.kill(daemon, signal.SIGKILL)


def test_a_session_can_forget_itself(dpty):
    dpty("send", dpty.shell(), 'dpty rm -f "$DPTY_SESSION"')
    until(lambda: dpty.sessions() == [])


def test_a_program_is_told_the_name_that_its_session_had_when_it_started(dpty):
    session = dpty.new("sh", "-c", 'echo "I am $DPTY_NAME."; exec cat', options=["-n", "one"], env={"DPTY_NAME": "x"})
    dpty.wait(session, "I am one")
    dpty("rename", session, "two words")
    dpty("restart", session)
    dpty.wait(session, "I am two words")


def test_rm_forgets_only_a_success_even_with_nobody_there_and_the_keeper_away(dpty):
    dpty.configure("keeper_idle_ms = 100")
    os.mkfifo(dpty.project / "go")
    dpty.new("sh", "-c", "read line < go", options=["--rm", "-n", "good"])
    dpty.new("false", options=["--rm", "-n", "bad"])
    dpty.new("sh", "-c", "trap 'exit 0' TERM; echo up; cat", options=["--rm", "-n", "cut"])
    dpty.wait("cut", "up")
    dpty("stop", "cut")
    dpty.reach("good", status="running", keeper_pid=None)
    (dpty.project / "go").write_text("\n")
    until(lambda: not dpty.processes())
    assert statuses(dpty) == {"bad": "exited", "cut": "stopped"} and len(os.listdir(dpty.folder(""))) == 2
    assert "is taken" in dpty.error("new", "-d", "-n", "bad", "true")


def test_rm_frees_the_name_at_once_and_gives_way_to_a_resume(dpty):
    client = api.Client(dpty.env["DPTY_HOME"])
    for _ in range(2):
        assert dpty.terminal("new", "--rm", "-n", "job", "true").finish() == 0
    session = client.get(dpty.new("sh", "-c", "test -e ran && exec cat; touch ran", options=["--rm", "-n", "again"]))
    assert session.wait() == 0 and session.resume()
    until(lambda: statuses(dpty) == {"again": "running"})


@pytest.mark.parametrize("how", ["name", "prefix", "the only one"])
def test_a_request_answered_without_its_whole_id_is_printed(dpty, how):
    session, request = hooked(dpty, command="make\nrm -r build")
    name = dpty.info(session)["name"]
    words = {"name": [name], "prefix": [request["id"][:11]], "the only one": []}[how]
    verb, verdict, answer = ("deny", "denied", "deny") if how == "prefix" else ("approve", "approved", "allow")
    assert dpty(verb, *words) == f"{verdict} {request['id']} in {name}: Bash: make⏎rm -r build\n"
    assert hook_answer(dpty) == answer


def test_a_short_reference_must_fit_exactly_one_request():
    names = {"aaaa1111": "web", "bbbb2222": "aaaa", "cccc3333": "api"}
    requests = [
        api.Request(id=each, session=each[:8], summary="", deadline=None, needs_attach=False)
        for each in ("aaaa1111-000001", "cccc3333-000001", "cccc3333-100002")
    ]
    assert [choose(word, requests, names) for word in ("web", "aa")] == [requests[0]] * 2
    assert [choose(word, requests, names) for word in ("cccc3333-1", "100")] == [requests[2]] * 2
    for word, why in (
        (None, "several"),
        ("api", "ambiguous"),
        ("000", "ambiguous"),
        ("aaaa", "has no open"),
        ("we", "no request or"),
    ):
        with pytest.raises(api.NotFound, match=why):
            choose(word, requests, names)
