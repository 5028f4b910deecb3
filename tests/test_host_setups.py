"""Other hosts as people really have them: prompts, jump hosts, masters of their own, odd shells and old keepers."""

import json
import os
import re
import shutil
import subprocess
import time

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from dpty.remote import sharing
from tests.support.driver import DPTY, python, until
from tests.support.xterm import require
from tests.test_all_hosts import name_hosts
from tests.test_approvals import hook_answer, hooked
from tests.test_ask import install_agent
from tests.test_hibernation import AGENT
from tests.test_hosts import jobs
from tests.test_mcp import Tools
from tests.test_picker import ANSWER, ESCAPE, speaker
from tests.test_released import RELEASED
from tests.test_remote_attach import COUNTER, NOTICE, attach, shown


@pytest.fixture(autouse=True)
def no_alerts(dpty):
    dpty.configure('alerts = "none"')  # they have a connection of their own


def answers(terminal, word):
    terminal.type(f"echo {word}$((6 * 7))\r")
    terminal.expect(f"{word}42")


def lock_key(network):
    subprocess.run(["ssh-keygen", "-q", "-p", "-a", "1", "-P", "", "-N", "open sesame", "-f", network.key], check=True)
    return "open sesame"


@pytest.mark.parametrize("method", ["passphrase", "password", "keyboard-interactive"])
def test_a_secret_is_asked_for_once_by_commands_and_after_each_outage_by_an_attach(dpty, network, box, xterm, method):
    secret = lock_key(network) if method == "passphrase" else box.want_password(method)
    prompt = {"passphrase": "passphrase", "password": "password:", "keyboard-interactive": "Password:"}[method]
    session = box.dpty.shell()
    name_hosts(dpty, "box")
    assert "the login was refused" in dpty.error("status", "--all-hosts")
    command = dpty.terminal("send", f"box:{session}", "echo first; seq 30")
    command.expect(prompt)
    command.type(f"{secret}\r")
    assert command.finish() == 0
    assert dpty("ls", "--all-hosts", "-q") == f"box:{session}\n"
    dpty.configure('alerts = "none"')
    until(lambda: not jobs(box))

    terminal = dpty.terminal("attach", f"box:{session}")
    for word in ("before", "after"):
        terminal.expect(prompt)
        terminal.type(f"{secret}\r")
        terminal.expect(r"ready\$")
        answers(terminal, word)
        if word == "before":
            box.relay.cut()
    terminal.type(b"\x1b[?62c")
    terminal.detach()
    assert secret.split()[-1] not in box.dpty("logs", session) + "".join(shown(xterm, terminal))


def test_ctrl_c_leaves_a_prompt(dpty, network, box):
    lock_key(network)
    terminal = dpty.terminal("-c", "trap : INT; dpty attach box:work; echo status $?; read x; echo end", program="sh")
    terminal.expect("passphrase")
    terminal.type("\3")
    terminal.expect("status 130")
    until(lambda: "ssh" not in dpty.names())
    terminal.type("echoed\r")
    terminal.expect(r"echoed\s+end")


def test_an_attach_borrows_the_users_master_and_is_not_held_up_when_that_is_dead(dpty, network):
    box = network.host("box", "ControlMaster auto", f"ControlPath {network.root}/m", "ControlPersist 60")
    session, key = box.dpty.shell(), box.authorized_keys.read_text()
    subprocess.run([network.ssh, "box", "true"], check=True, stdin=subprocess.DEVNULL)
    box.authorized_keys.write_text("")  # as if a new login needed a second factor
    terminal = attach(dpty, f"box:{session}")
    answers(terminal, "borrowed")
    box.authorized_keys.write_text(key)
    box.relay.silence()
    box.relay.restore()
    terminal.expect(NOTICE + rb"(.|\n)*borrowed42")
    answers(terminal, "again")
    terminal.detach()
    terminal = attach(dpty, f"box:{session}")
    answers(terminal, "past")
    terminal.detach()
    subprocess.run([network.ssh, "-O", "exit", "box"], check=True, capture_output=True)  # it was never ended


def test_commands_and_an_attach_cross_a_jump_host_that_fails(dpty, network, box):
    jump = network.host("jump")
    network.alias("inner", box, "ProxyJump jump")
    session = box.dpty.shell()
    dpty("send", f"inner:{session}", "echo sent")
    until(lambda: not jobs(box))
    terminal = attach(dpty, f"inner:{session}")
    jump.relay.cut(refuse=True)
    terminal.expect(NOTICE)
    box.dpty.reach(session, attached=False)
    jump.relay.restore()
    terminal.expect(r"ready\$")
    answers(terminal, "back")
    terminal.detach()
    assert "back42" in dpty("screen", f"inner:{session}")
    assert jump.logins >= 4 and b"Connection closed" not in terminal.received
    until(lambda: not jobs(box))


def test_a_keeper_of_the_last_release_is_driven_and_rejoined(dpty, box, xterm):
    require(RELEASED.exists(), "release 0.2.0")
    words = [RELEASED, "new", "-d", "-n", "old", "--", *python(COUNTER), "0.01"]
    subprocess.run(words, env=box.dpty.env, cwd=box.dpty.project, check=True)
    dpty("wait", "box:old", "begun")
    until(lambda: not jobs(box))
    terminal = dpty.attach("box:old")
    (box.dpty.project / "go").touch()
    terminal.expect("line 40")
    box.relay.cut(refuse=True)
    box.dpty.reach("old", attached=False)
    (box.dpty.project / "stop").touch()
    box.dpty.wait("old", "last")
    box.relay.restore()
    last = int(terminal.expect(r"last (\d+)\D")[1])
    assert {f"line {count} é" for count in range(1, last + 1)} <= {*shown(xterm, terminal)}
    terminal.type("typed\r")
    terminal.expect("typed")
    terminal.detach()


def test_ask_and_mcp_work_on_a_host_and_outlast_an_outage(dpty, box):
    install_agent(box.dpty)
    dpty("-H", "box", "new", "-d", "-n", "agent", "claude")
    assert dpty("ask", "box:agent", "-", input=b"one $(two)") == "heard:one $(two)\n"
    server = StdioServerParameters(command=DPTY, args=["-H", "box", "mcp"], env=dpty.env)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        tools = Tools(portal, client)
        box.relay.cut()
        assert "heard:three" in json.dumps(tools("ask", session="agent", text="three"))
    assert dpty("transcript", "box:agent").count("heard:three") == 1
    until(lambda: not jobs(box))


def test_a_csh_login_finds_dpty_and_gives_programs_its_path(dpty):
    require(shell := shutil.which("tcsh"), "tcsh")
    far = f'exec env PATH=/usr/bin:/bin SHELL={shell} {shell} -c "$last"'
    dpty.script("ssh", f'#!/bin/sh\n[ "$1" = -O ] && exit 1\nfor last; do :; done\n{far}')
    (tools := dpty.home / "tools").mkdir()
    (tools / "dpty").symlink_to(DPTY)
    (dpty.home / ".login").write_text("echo Welcome\nsetenv PATH ${HOME}/tools:${PATH}\nsetenv KEY secret\n")
    session = dpty("-H", "box", "new", "sh", "-c", "echo key=$KEY!").strip()
    dpty.wait(session, "key=secret!")


def test_a_hosts_advice_is_for_that_host(dpty, box):
    box.dpty("wait", box.dpty.new("true", options=["-n", "main"]))
    for words in (["send", "box:main", "hi"], ["-H", "box", "send", "main", "hi"]):
        assert re.fullmatch("dpty: box: .* dpty -H box resume.*", dpty.error(*words))
    until(lambda: not jobs(box))


def test_grep_names_the_host(dpty, box):
    speaker(box.dpty, "far")
    assert dpty("-H", "box", "grep", "this is").startswith("box:far:")
    assert json.loads(dpty("grep", "--json", "this is", "box:far"))["host"] == "box"
    until(lambda: not jobs(box))


def test_the_picker_denies_and_hibernates_on_a_host(dpty, box):
    name_hosts(dpty, "box")
    hooked(box.dpty, command="make")
    box.dpty.script("agy", AGENT)
    box.dpty("tag-agent", sleeper := box.dpty.new("agy"), "abc")
    box.dpty("send", sleeper, "hello")
    picker = dpty.terminal(size=(120, 24))
    picker.see("^A answer")
    picker.type(ANSWER)
    picker.see("n deny")
    picker.type("n")
    assert hook_answer(box.dpty) == "deny"
    picker.see("Denied the request")
    box.dpty.wait(sleeper, "answered", "--activity", "idle")
    picker.type("agy")
    picker.see("^Z hibernate")
    picker.type("\x1ay")
    picker.see("hibernating")
    box.dpty.reach(sleeper, status="hibernating")
    picker.type(ESCAPE)


def test_a_command_gets_the_agent_and_variables_that_the_config_sends(dpty, network):
    box = network.host("box", "ForwardAgent yes", "SendEnv LC_SENT")
    env = network.agent("my-key")
    dpty("-H", "box", "ls", env=env)
    box.command.unlink()
    report = 'echo "$LC_SENT,$LC_KEPT" > ~/seen; ssh-add -l >> ~/seen'
    box.command.write_text(f'#!/bin/sh\n{report}\nexec {DPTY} "$@"')
    box.command.chmod(0o755)
    box.authorized_keys.write_text("")
    dpty("-H", "box", "ls", env=env | {"LC_SENT": "yes", "LC_KEPT": "no"})
    assert (box.dpty.home / "seen").read_text().startswith("yes,\n") and "my-key" in (
        box.dpty.home / "seen"
    ).read_text()
    until(lambda: not jobs(box))


def test_a_deep_state_directory_holds_the_shared_connection_itself(dpty, box):
    env = {"DPTY_HOME": str(home := dpty.root / ("100%" * 30))}
    dpty("-H", "box", "ls", env=env)
    box.authorized_keys.write_text("")
    dpty("-H", "box", "ls", env=env)
    assert any(each.is_socket() for each in (home / "ssh").iterdir())
    until(lambda: not jobs(box))


def test_a_connection_is_doubted_after_its_own_round_trip_and_at_once_after_sleep(tmp_path, monkeypatch):
    for _ in range(8):
        sharing.Link(str(tmp_path), "box").note(0.03)
    assert 0.03 < sharing.Link(str(tmp_path), "box").doubt_seconds < 0.065
    sharing.Link(str(tmp_path), "box").note(0.6)
    assert sharing.Link(str(tmp_path), "box").doubt_seconds > 0.6
    woken = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: woken)
    assert sharing.Link(str(tmp_path), "box").doubt_seconds == 0


def test_a_connection_is_not_shared_across_an_edit_of_an_included_config(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / ".ssh/my hosts").mkdir(parents=True)
    (tmp_path / ".ssh/config").write_text('  Include missing "my hosts/*" config\n')
    (folder / "cloud").write_text("")
    before = sharing.Link(str(tmp_path), "box").name
    assert sharing.Link(str(tmp_path), "box").name == before
    os.utime(folder / "cloud", (1, 1))
    assert sharing.Link(str(tmp_path), "box").name != before


def test_a_host_takes_the_names_that_it_printed(dpty, box):
    session = box.dpty.shell()
    dpty("-H", "box", "stop", *dpty("-H", "box", "ls", "-q").split())
    assert box.dpty.info(session)["status"] == "stopped"


def test_a_profile_that_starts_another_shell_still_gives_its_path(dpty, box):
    with open(box.dpty.home / ".profile", "a") as profile:
        profile.write("export FROM=profile; exec bash --norc\n")
    session = dpty("-H", "box", "new", "-d", "sh", "-c", "echo from-$FROM; exec cat").strip()
    dpty("wait", f"box:{session}", "from-profile", "--timeout", "30")


def test_doctor_finds_a_key_that_may_have_no_terminal(dpty, box):
    box.authorized_keys.write_text(f"restrict {box.authorized_keys.read_text()}")
    assert "FAULT  box: PTY allocation" in dpty("-H", "box", "doctor", status=1)


@pytest.mark.parametrize("host", ["", "box:"])
def test_a_closed_input_is_an_empty_one(dpty, box, host):
    session = (box.dpty if host else dpty).new("sh", "-c", "read line; echo got-$line-; exec cat")
    assert dpty.start("send", host + session, "-", preexec_fn=lambda: os.close(0)).communicate(timeout=30) == (b"", b"")
    dpty("wait", host + session, "got--", "--timeout", "30")


@pytest.mark.parametrize("shared", [False, True], ids=["alone", "with the user's master"])
@pytest.mark.parametrize(
    "settings",
    [
        ["StdinNull yes"],
        ["SessionType none"],
        ["ForkAfterAuthentication yes"],
        ["PermitLocalCommand yes", "LocalCommand cat"],
        [
            "RemoteCommand tmux attach",
            "RequestTTY force",
            "EscapeChar e",
            "IgnoreUnknown UseKeychain",
            "UseKeychain yes",
        ],
    ],
    ids=lambda settings: settings[0],
)
def test_settings_for_the_users_own_logins_are_set_aside(dpty, network, settings, shared):
    master = ["ControlMaster auto", f"ControlPath {network.root}/m", "ControlPersist 60"] * shared
    box = network.host("box", *settings, *master)
    key = box.authorized_keys.read_text()
    if shared:
        subprocess.run([network.ssh, "-fN", "box"], check=True, stdin=subprocess.DEVNULL)
        box.authorized_keys.write_text("")
    session = box.dpty.shell()
    dpty("send", f"box:{session}", "-", input=b"echo sent$((6 * 7))")
    until(lambda: not jobs(box))
    terminal = attach(dpty, f"box:{session}")
    answers(terminal, "first")
    box.authorized_keys.write_text(key)
    box.relay.cut()
    terminal.expect(NOTICE + rb"(.|\n)*sent42")
    answers(terminal, "again")
    terminal.detach()


def test_an_ssh_from_before_those_settings_is_not_given_them(dpty, network, box):
    older = 'case "$*" in *-oStdinNull*) echo "command-line: line 0: Bad configuration option" >&2; exit 255; esac'
    network.ssh.write_text(network.ssh.read_text().replace("\n", f"\n{older}\n", 1))
    assert dpty("-H", "box", "ls", "--json").strip() == "[]"
    until(lambda: not jobs(box))


def test_doctor_finds_a_host_that_is_silent_on_a_terminal(dpty, box):
    (box.dpty.home / ".bashrc").write_text("[ -t 0 ] && exec cat >/dev/null")
    report = dpty("-H", "box", "doctor", status=1)
    assert "needs no prompt" in report
    assert report.splitlines()[-1].startswith("FAULT  attach: the host's dpty did not answer on a terminal")


@pytest.mark.parametrize("shell", ["sh", "bash --norc", "zsh -f"])
def test_a_shell_that_a_start_up_file_puts_in_the_way_is_named_and_runs_no_argument(dpty, box, shell):
    require(shutil.which(shell.split()[0]), shell)
    (box.dpty.home / ".bashrc").write_text(f"cd; exec {shell}")
    assert "start-up files start another shell" in dpty.error("send", "box:work", "$(touch ran)")
    assert not (box.dpty.home / "ran").exists()


def test_an_ssh_that_was_told_to_be_quiet_is_not_left_unexplained(dpty, network):
    network.host("box", "LogLevel QUIET").authorized_keys.write_text("")
    assert "run ssh -v box" in dpty.error("-H", "box", "ls")
