"""What a stop, a restart or a shutdown ends, what it leaves running, and how much time it gives."""

import os
import shlex
import shutil
import signal
import subprocess

import pytest

from dpty import Client
from dpty.store.program import Program
from dpty.store.state import SessionFiles
from dpty.system import processes, psutil_facts
from dpty.system.termination import Termination
from tests.support.driver import BASH, cmdline, is_alive, python, until
from tests.support.xterm import require

# A hang-up ends it before it has tidied.
SERVER = """
import pathlib, signal, sys, time
def tidy(*_):
    time.sleep(float(sys.argv[1]))
    pathlib.Path("tidied").touch()
    sys.exit()
signal.signal(signal.SIGTERM, tidy)
print("serving", flush=True)
time.sleep(600)
"""


def sleepers(dpty):
    return {words[1] for words in map(cmdline, dpty.processes()) if words[:1] == ["sleep"]}


def start_server(dpty, how, seconds):
    server = f"{dpty.script('server', f'#!{python(SERVER)[0]}{SERVER}').name} {seconds}"
    if how in ("direct", "wrapped"):
        session = dpty.new(*(server.split() if how == "direct" else ["sh", "-c", f"{server}; touch next"]))
    else:
        session = dpty.shell()
        if how == "nested":
            dpty("send", session, f"PS1=inner {shlex.join(BASH)}")
            dpty.wait(session, "(?m)^inner")
        dpty("send", session, f"{server} &" if how == "background" else f"{server}; touch next")
    dpty.wait(session, "serving")
    return session


@pytest.mark.parametrize(
    ("shell", "disown"), [("bash --norc", "disown"), ("zsh -f", "disown"), ("fish --no-config", "disown"), ("dash", "")]
)
def test_stop_ends_a_shells_jobs_and_names_what_left_on_purpose(dpty, shell, disown):
    require(shutil.which(shell.split()[0]), shell)
    session = dpty.new(*shell.split(), options=["--restart", "always"])
    jobs = ["nohup sleep 601 &", "setsid -f sleep 602", *([f"sleep 603 & {disown}"] if disown else []), "sleep 604 &"]
    for line, seconds in zip(jobs, ["601", "602", *(["603"] if disown else []), "604"], strict=True):
        dpty("send", session, line)
        until(lambda seconds=seconds: seconds in sleepers(dpty))
    dpty("send", session, "sh -c 'trap \"\" HUP TERM; sleep 605'")
    until(lambda: "605" in sleepers(dpty))
    said = dpty.error("stop", session, "--timeout", "1", status=0)
    assert sleepers(dpty) == {"601", "602", *(["603"] if disown else [])}
    assert sorted(said.split("; ")[0].removeprefix("dpty: left running: ").split(", ")) == sorted(
        f"sleep (pid {process.pid})" for process in dpty.processes()
    )
    assert dpty.run("stop", "--everything", session).stderr == b""
    assert (dpty.processes(), dpty.info(session)["status"]) == ([], "stopped")


def test_a_tmux_server_and_gpg_agent_outlive_a_restart(dpty):
    require(shutil.which("tmux") and shutil.which("gpg-agent"), "tmux and gpg-agent")
    session = dpty.shell()
    dpty("send", session, "tmux -S tmux.sock new -d 'sleep 601'; gpg-agent --homedir ~ --daemon; echo started$?")
    dpty.wait(session, "started0")
    subprocess.run(["tmux", "-S", "tmux.sock", "new", "-d", "sleep 602"], cwd=dpty.project, env=dpty.env, check=True)
    until(lambda: sleepers(dpty) == {"601", "602"})
    said = dpty.error("restart", session, status=0)
    assert "tmux (pid" in said and "gpg-agent (pid" in said and "sleep" not in said
    assert sleepers(dpty) == {"601", "602"} and "gpg-agent" in dpty.names()
    dpty("restart", "--everything", session)
    assert not {"tmux", "gpg-agent", "sleep"} & set(dpty.names())
    assert dpty.info(session)["status"] == "running"


def test_a_programs_workers_end_with_it_but_not_its_daemons(dpty):
    session = dpty.new("sh", "-c", "nohup sleep 601 & setsid sleep 602 & (sleep 603 &); timeout 700 sleep 604")
    until(lambda: len(sleepers(dpty)) == 4)
    handle = Client(dpty.env["DPTY_HOME"]).get(session)
    left = handle.stop()
    assert sleepers(dpty) == {"601", "602"}
    assert {(each.pid, each.name) for each in left} == {(process.pid, "sleep") for process in dpty.processes()}
    assert (handle.stop(everything=True), dpty.processes()) == ([], [])


def test_an_agents_commands_end_with_it_but_not_its_shared_server(dpty):
    dpty.script(
        "agy", "setsid sleep 601 & setsid bash -c 'exec -a codex sh -c \"sleep 602; :\" app-server daemon' & wait"
    )
    session = dpty.new("agy")
    until(lambda: len(sleepers(dpty)) == 2)
    assert "codex (pid" in dpty.error("stop", session, status=0)
    assert sleepers(dpty) == {"602"}
    dpty("stop", "--everything", session)


@pytest.mark.parametrize("how", ["direct", "wrapped", "typed", "nested"])
def test_stop_gives_a_server_its_whole_timeout(dpty, how):
    session = start_server(dpty, how, 1.5)
    dpty("stop", session, "--timeout", "30")
    assert (os.listdir(dpty.project), dpty.processes()) == (["tidied"], [])


@pytest.mark.parametrize("how", ["direct", "wrapped", "typed", "background"])
def test_a_shutdown_lets_a_server_finish(dpty, how):
    session = start_server(dpty, how, 0.3)
    os.kill(dpty.info(session)["keeper_pid"], signal.SIGTERM)
    until(lambda: not dpty.processes())
    assert (os.listdir(dpty.project), dpty.info(session)["status"]) == (["tidied"], "lost")


def test_a_shell_saves_its_history_even_if_its_job_must_be_killed(dpty):
    session = start_server(dpty, "typed", 600)
    dpty("stop", session, "--timeout", "0.2")
    assert "server 600" in (dpty.home / ".bash_history").read_text()


@pytest.mark.parametrize("fault", ["resume command", "configured resume command", "interpreter"])
def test_restart_leaves_a_program_that_it_could_not_start_again(dpty, fault):
    dpty.script("tool", "echo up; exec sleep 600")
    options = ["--resume-cmd", "no-such-tool"] if fault == "resume command" else ["--kind", "mine"]
    session = dpty.new("tool", options=options)
    dpty.wait(session, "up")
    if fault == "interpreter":
        dpty.script("tool", "#!/usr/bin/env no-such-tool\n")
    elif fault == "configured resume command":
        dpty.configure('agents.mine.resume_cmd = "no-such-tool"')
    pid = dpty.info(session)["pid"]
    assert "no-such-tool" in dpty.error("restart", session)
    assert (is_alive(pid), dpty.info(session)["status"]) == (True, "running")


@pytest.mark.parametrize(("command", "status"), [("stop", "stopped"), ("restart", "running")])
def test_a_frozen_keeper_is_ended_after_its_program(dpty, command, status):
    session = start_server(dpty, "direct", 0.3)
    keeper = dpty.info(session)["keeper_pid"]
    dpty.configure("connect_timeout_ms = 300")
    os.kill(keeper, signal.SIGSTOP)
    assert dpty.run(command, session).stderr == b""
    dpty.configure("")
    assert (is_alive(keeper), os.listdir(dpty.project), dpty.info(session)["status"]) == (False, ["tidied"], status)


def test_the_psutil_back_end_ends_the_same_without_reading_every_process_for_children(dpty, monkeypatch):
    monkeypatch.setattr(processes, "source", psutil_facts)
    session = dpty.new("sh", "-c", f"nohup sleep 601 > /dev/null & {shlex.join(python(SERVER))} 0.3; touch next")
    dpty.wait(session, "serving")
    until(lambda: sleepers(dpty))
    with monkeypatch.context() as patch:
        patch.delattr(psutil_facts.psutil.Process, "children")
        Termination(Program.last_of(SessionFiles(dpty.env["DPTY_HOME"], session)).remains, 30).finish()
    assert (os.listdir(dpty.project), sleepers(dpty)) == (["tidied"], {"601"})
