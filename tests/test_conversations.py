"""A conversation is never lost, swapped or repeated, whatever launched the agent and whatever failed."""

import os
import random
import shlex
import shutil
import subprocess

import pytest

from dpty import agents
from dpty.agents.base import Context, Observation
from dpty.keeper import agent_job, relaunch
from dpty.keeper.watch import activity
from dpty.keeper.watch.sight import Sight, View
from dpty.store.record import EARLIER_CONVERSATIONS, Record, dump_record, load_record
from dpty.values import replace
from tests.support.driver import cmdline, is_alive, until
from tests.test_real_agents import hear, history, kill, say, type_into_shell
from tests.test_requests import parked

AGY = 'test -e ~/offline && exit 1; echo "agent $* as ${ACCOUNT:-me}"; read line'


def reboot(dpty):
    dpty.power_cut()
    dpty("resume", "--all")


def typed_agy(dpty, line="agy"):
    dpty.script("agy", AGY)
    session = dpty.shell()
    dpty("send", session, line)
    dpty.reach(session, kind="agy")
    dpty("tag-agent", session, "abc")
    return session


@pytest.mark.parametrize("seed", range(25))
def test_the_last_good_conversation_survives_failed_launches_and_wrong_commands(tmp_path, seed):
    chance, chats, away = random.Random(seed), tmp_path / ".claude/projects/p", tmp_path / "away"
    chats.mkdir(parents=True)
    record = Record(
        id="1", name="n", kind="claude", command=["claude", "go"], cwd="/", restart="never", created_at="", labels={}
    )

    def launch(record):
        agent = agents.AGENTS[record.kind]
        known = Context(
            cwd="/",
            env={"HOME": str(tmp_path)},
            conversation=record.agent_session_id,
            fallback=record.fallback_id,
            launched=record.launched,
            prompt_sent=record.prompt_sent,
        )
        storage = agent.survey(record.command, known)
        planned = relaunch.decide(record, None, known, storage)
        return load_record(dump_record(relaunch.settle(record, planned, storage))), planned

    record, _ = launch(record)
    good = record.agent_session_id
    (chats / f"{good}.jsonl").write_text('{"type":"user"}')
    for _ in range(4 * EARLIER_CONVERSATIONS):
        record, _ = launch(record)  # a reboot, or a launch that fails
        mishap = chance.choice(["late disk", "typo", "other agent", "wrong guess"])
        stranger = f"{chance.getrandbits(32):08x}{good[8:]}"
        if mishap == "late disk":
            chats.rename(away)
            record, _ = launch(record)
            away.rename(chats)
        elif mishap == "wrong guess":
            record = record.with_conversation(stranger, is_empty=True)
        else:
            command = ["claude", "--resume", stranger] if mishap == "typo" else ["grok"]
            record = record if command[0] == record.kind else record.set_conversation_aside()
            record, _ = launch(replace(record, kind=command[0], command=command, launched=False, prompt_sent=False))
        assert len(record.earlier) <= EARLIER_CONVERSATIONS
        assert (good, "claude") in [
            (record.agent_session_id, record.kind),
            *((each["id"], each["kind"]) for each in record.earlier),
        ]


@pytest.mark.parametrize(
    "launcher",
    [
        "env -u A -i CLAUDE_CONFIG_DIR=/d claude",
        "env -S 'CLAUDE_CONFIG_DIR=/d claude'",
        "env --chdir=/ -- CLAUDE_CONFIG_DIR=d claude",
        "env CLAUDE_CONFIG_DIR=/d npx -y @anthropic-ai/claude-code@^2.1.0-rc.1",
        "env CLAUDE_CONFIG_DIR=/d mise x node@20 -- claude",
        "env CLAUDE_CONFIG_DIR=/d fnm exec --using 20 .claude-wrapped",
        "env CLAUDE_CONFIG_DIR=/d npm exec claude --",
        "env CLAUDE_CONFIG_DIR=/d /share/claude/versions/2.1.358",
    ],
)
def test_an_agent_and_its_storage_are_known_through_launchers(launcher):
    command = [*shlex.split(launcher), "go"]
    agent = agents.identify(command)
    assert (agent.name, agent.split(command)[1]) == ("claude", ["go"])
    assert agent.locate(command, Context(cwd="/p", env={})) == "/d"


@pytest.mark.parametrize(
    ("line", "root"),
    [
        ("copilot --config-dir d", "/p/d"),
        ("env OPENCODE_DB=/d.db opencode", "/d.db"),
        ("env XDG_CONFIG_HOME=/x cursor-agent", "/x/cursor"),
    ],
)
def test_storage_is_where_the_agent_looks(line, root):
    assert agents.identify(line.split()).locate(line.split(), Context(cwd="/p", env={})) == root


@pytest.mark.parametrize(
    "line",
    ["claude rc", "claude daemon", "grok share", "grok v", "opencode plug", "codex execpolicy", "copilot --server"],
)
def test_hidden_subcommands_are_not_conversations(line):
    assert not agents.identify(line.split()).is_conversation(line.split(), False)


def test_a_typed_agent_that_fails_at_boot_stays_recoverable(dpty):
    session = typed_agy(dpty)
    (dpty.home / "offline").touch()
    reboot(dpty)
    assert "status 1" in dpty.reach(session, status="lost", agent_session_id="abc")["notice"]
    terminal = dpty.attach(session)
    assert "conversation is kept" in dpty.reach(session, kind="shell", agent_session_id="abc")["notice"]
    terminal.type("echo shell$?\r")
    terminal.expect("shell0")
    (dpty.home / "offline").unlink()
    reboot(dpty)
    dpty.wait(session, "agent --conversation abc")


def test_an_agent_that_fails_at_boot_stays_lost_and_is_not_forgotten(dpty):
    dpty.script("agy", AGY)
    session = dpty.new("agy")
    dpty("tag-agent", session, "abc")
    (dpty.home / "offline").touch()
    reboot(dpty)
    assert "status 1" in dpty.reach(session, status="lost", agent_session_id="abc")["notice"]
    dpty("forget", "--ended")
    (dpty.home / "offline").unlink()
    dpty("resume", "--all")
    dpty.wait(session, "agent --conversation abc")


def test_a_suspended_agent_returns_and_its_variables_stay_its_own(dpty):
    session = typed_agy(dpty, "ACCOUNT=work agy")
    dpty("send", session, "-k", "ctrl-z")
    dpty.reach(session, kind="shell")
    reboot(dpty)
    dpty.wait(session, "agent --conversation abc as work")
    dpty("send", session, "-k", "ctrl-z", "-k", "enter")
    info = dpty.reach(session, kind="shell", agent_session_id=None)
    assert [(each["id"], each["kind"]) for each in info["earlier_conversations"]] == [("abc", "agy")]
    dpty("send", session, "agy again")
    dpty.wait(session, "agent again as me")


@pytest.mark.parametrize("sh", ["dash", "bash"])
def test_the_agents_job_gets_its_own_environment_in_any_sh(sh):
    show = ["sh", "-c", 'echo "$A|$B|$DPTY_AGENT_A"']
    path = {"PATH": os.environ["PATH"]}
    argv, env = agent_job.wrap(show, path | {"A": "it's $x", "UID": "5"}, show, path | {"B": "b"})
    done = subprocess.run(argv, executable=shutil.which(sh), env=env, capture_output=True, start_new_session=True)
    assert done.stdout == b"it's $x||\n|b|\n"


def test_agents_return_when_a_version_managers_link_has_gone(dpty):
    (real := dpty.root / "v20").mkdir()
    dpty.script("agy", AGY).rename(real / "agy")
    (link := dpty.root / "fnm_multishells/1").parent.mkdir()
    link.symlink_to(real)
    direct, shell = dpty.new("agy", env={"PATH": f"{link}:{dpty.env['PATH']}"}), dpty.shell()
    dpty("send", shell, f"PATH={link}:$PATH; agy")
    for session in (direct, shell):
        dpty.reach(session, kind="agy")
        dpty("tag-agent", session, "abc")
    link.unlink()
    reboot(dpty)
    for session in (direct, shell):
        dpty.wait(session, "agent --conversation abc")


def test_real_agents_return_when_fnms_link_has_gone(dpty, sandbox):
    (real := dpty.root / "v20").mkdir()
    for name in ("claude", "codex", "node"):
        (real / name).symlink_to(os.path.realpath(shutil.which(name, path=dpty.env["PATH"])))
    (link := dpty.root / "fnm_multishells/1").parent.mkdir()
    link.symlink_to(real)
    dpty.env["PATH"] = f"{dpty.bin}:/bin"  # where neither agent is
    direct, shell = dpty.new("claude", "say:one", env={"PATH": f"{link}:{dpty.env['PATH']}"}), dpty.shell()
    dpty("send", shell, f"PATH={link}:$PATH; codex say:uno")
    hear(dpty, direct, "one")
    hear(dpty, shell, "uno")
    link.unlink()
    reboot(dpty)
    for session, before, after in ((direct, "one", "two"), (shell, "uno", "dos")):
        say(dpty, session, after)
        assert history(sandbox, after) == [f"say:{before}", f"heard:{before}", f"say:{after}"]
    dpty.power_cut()  # codex's server outlives a stop on purpose


def test_a_typed_claudes_account_is_not_left_to_the_shell(dpty, sandbox):
    (dpty.home / "work").mkdir()
    shutil.copy(dpty.home / ".claude.json", dpty.home / "work")
    session = dpty.shell()
    dpty("send", session, "CLAUDE_CONFIG_DIR=~/work claude say:one")
    hear(dpty, session, "one")
    reboot(dpty)
    say(dpty, session, "two")
    assert history(sandbox, "two") == ["say:one", "heard:one", "say:two"]
    dpty("send", session, "/exit")
    dpty.reach(session, kind="shell")
    dpty("send", session, "echo account-${CLAUDE_CONFIG_DIR:-usual}")
    dpty.wait(session, "account-usual")


def test_a_launch_that_refuses_our_additions_is_tried_as_typed(dpty):
    dpty.script("claude", 'test "$1" = novel || exit 1; echo "ran <$*>"; exec cat')
    session = dpty.new("claude", "novel")
    dpty.wait(session, "ran <novel>")
    assert dpty.info(session)["restarts"] == 0


@pytest.mark.parametrize(("name", "is_typed"), [("claude", True), ("work", True), ("claude", False), ("work", False)])
def test_claude_returns_from_under_a_wrapper_that_moves_its_storage(dpty, sandbox, name, is_typed):
    (dpty.bin / "real-claude").symlink_to(shutil.which("claude", path=dpty.env["PATH"]))
    (dpty.home / "work").mkdir()
    shutil.copy(dpty.home / ".claude.json", dpty.home / "work")
    wrapper = dpty.script(name, 'CLAUDE_CONFIG_DIR=$HOME/work real-claude --model sonnet "$@"')
    session = dpty.shell() if is_typed else dpty.new(wrapper, "say:one")
    if is_typed:
        dpty("send", session, f"{wrapper} say:one")
    hear(dpty, session, "one")
    reboot(dpty)
    say(dpty, session, "two")
    assert history(sandbox, "two") == ["say:one", "heard:one", "say:two"]


@pytest.mark.parametrize(
    "line",
    ["env CLAUDE_CONFIG_DIR={} claude", "copilot --config-dir {} -i", "env OPENCODE_DB={}/a.db opencode --prompt"],
)
def test_an_agent_with_its_storage_elsewhere_resumes_without_its_prompt(dpty, sandbox, line):
    (elsewhere := dpty.home / "elsewhere").mkdir()
    shutil.copy(dpty.home / ".claude.json", elsewhere)
    shutil.copy(dpty.home / ".copilot/config.json", elsewhere)
    session = dpty.new(*line.format(elsewhere).split(), "say:one")
    hear(dpty, session, "one")
    reboot(dpty)
    until(lambda: "heard:one" in dpty("screen", session))
    say(dpty, session, "two")
    assert history(sandbox, "two") == ["say:one", "heard:one", "say:two"]


def test_grok_loads_the_conversation_that_it_is_given(dpty, sandbox):
    first = dpty.new("grok", "say:one")
    hear(dpty, first, "one")
    conversation = dpty.info(first)["agent_session_id"]
    dpty("stop", first)
    session = dpty.new("grok", "--load", conversation)
    say(dpty, session, "two")
    assert history(sandbox, "two") == ["say:one", "heard:one", "say:two"]
    assert dpty.info(session)["agent_session_id"] == conversation


def test_a_claude_moved_to_the_background_is_followed(dpty, sandbox):
    session = dpty.new("claude", "--permission-mode", "manual")
    dpty.wait(session, "--activity", "idle")
    dpty("restart", session)
    assert "no saved messages" in dpty.info(session)["notice"]
    say(dpty, session, "one")
    first = dpty.reach(session, notice=None)["agent_session_id"]
    dpty("send", session, "-k", "left")
    until(lambda: "enter to return" in dpty("screen", session))
    dpty("send", session, "-k", "enter")
    until(lambda: "for agents" in dpty("screen", session))
    say(dpty, session, "two")
    until(lambda: dpty.info(session)["agent_session_id"] != first)
    dpty("send", session, "touch:asked")
    dpty("approve", parked(dpty, "asked")["id"])
    until((dpty.project / "asked").exists)
    dpty.wait(session, "--activity", "idle")
    kill(dpty, session)
    say(dpty, session, "three")
    daemons = [process for process in dpty.processes() if "daemon" in cmdline(process)]
    dpty("restart", session)
    assert [is_alive(process.pid) for process in daemons] == [True]
    reboot(dpty)
    say(dpty, session, "four")
    assert [word for word in history(sandbox, "four") if "say" in word] == [
        "say:one",
        "say:two",
        "say:three",
        "say:four",
    ]
    dpty.power_cut()  # its daemon outlives a stop on purpose


@pytest.mark.parametrize("line", ["gemini -w tree -i", "copilot --worktree tree -i", "grok --trust"])
def test_agents_resume_after_flags_that_are_for_the_first_launch(dpty, sandbox, line):
    git = "git init -q; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x"
    subprocess.run(git, shell=True, cwd=dpty.project, check=True)
    settings = dpty.home / ".gemini/settings.json"
    settings.write_text('{"experimental": {"worktrees": true},' + settings.read_text()[1:])
    session = dpty.new(*line.split(), "say:one")
    hear(dpty, session, "one")
    reboot(dpty)
    until(lambda: "heard:one" in dpty("screen", session))
    say(dpty, session, "two")
    assert history(sandbox, "two") == ["say:one", "heard:one", "say:two"]


def test_a_typed_gemini_whose_empty_chat_a_sibling_deleted_still_resumes(dpty, sandbox):
    session = type_into_shell(dpty, ["gemini"])
    (chat,) = until(lambda: list(dpty.home.glob(".gemini/tmp/*/chats/*.jsonl")))
    sibling = dpty.new("gemini")
    until(lambda: not chat.exists())
    dpty("stop", sibling)
    say(dpty, session, "one")
    conversation = dpty.info(session)["agent_session_id"]
    reboot(dpty)
    until(lambda: "heard:one" in dpty("screen", session))
    assert dpty.info(session)["agent_session_id"] == conversation


def test_a_program_called_agent_is_cursors_only_with_a_sign_of_cursor(tmp_path):
    path, env = str(tmp_path / "agent"), {"HOME": str(tmp_path)}
    assert agents.identify_file(path, env) is None
    (tmp_path / ".cursor").mkdir()
    assert agents.identify_file(path, env).name == "cursor-agent"


def test_a_status_report_with_an_id_is_not_the_programs_own():
    reports = (("report", "state=working"), ("report", "state=done:id=task"))
    sight = Sight(at=0, agent=None, view=View(signals=reports), seen=Observation())
    assert activity.interpret(activity.Signs(), None, sight)[1][-1] == "working"
