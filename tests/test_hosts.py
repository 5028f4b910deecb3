"""Commands on another host, through a real sshd behind a relay."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from dpty.console.elsewhere import Harmless
from dpty.protocol import ProtocolError, encode
from dpty.remote import address, failures, repeats, ssh, stream
from tests.support.driver import DPTY, cmdline, python, until
from tests.support.xterm import require
from tests.test_approvals import Asker

HOSTILE = ["$(touch owned)", "`touch owned`", "a'b\"c\\", "two\nlines", "", "!!", "é;&|", "-x", os.fsdecode(b"\xff")]


def jobs(host):
    return [each for each in host.dpty.processes() if "_job" in cmdline(each)]


def test_arguments_input_output_and_status_cross_whole(dpty, box):
    report = python("import sys, json; print(json.dumps(sys.argv[1:])); print(len(sys.stdin.readline())); sys.exit(7)")
    name = "it's $(touch owned)"
    dpty("-H", "box", "new", "-n", name, "--pipe", "--", *report, *HOSTILE)
    dpty("send", f"box:{name}", "-", input=b'"' + b"x" * 5_000_000 + b'"\n')
    dpty("wait", f"box:{name}", status=7)
    assert [*map(json.loads, dpty("logs", f"box:{name}").splitlines())] == [HOSTILE, 5_000_003]
    assert [(each["name"], each["host"]) for each in json.loads(dpty("--host=box", "ls", "--json"))] == [(name, "box")]
    assert "no session 'other'" in dpty.error("wait", "box:other", status=125)
    assert "--nonsense" in dpty.error("-H", "box", "ls", "--nonsense", status=2)
    assert dpty.sessions() == [*box.dpty.home.glob("owned")] == []
    assert box.logins == 1
    until(lambda: not jobs(box))


def test_one_command_takes_sessions_of_several_hosts_and_a_local_name_wins(dpty, box):
    for name in ("box:same", "here"):
        dpty.new("cat", options=["-n", name])
    for name in ("same", "there"):
        box.dpty.new("cat", options=["-n", name])
    dpty("send", "box:same", "local")
    dpty("send", "box:there", "box:there")
    assert dpty("wait", "here", "--or", "box:there", "^box:there$").strip() == "box:there"
    assert "local" in dpty("grep", "local", "box:same", "box:there")
    loop = f"printf 'a\\nb\\n' | while read x; do {DPTY} send box:there got $x; done"
    subprocess.run(["sh", "-c", loop], env=dpty.env, check=True)
    box.dpty.wait("there", "got b")
    assert "for one ID" in dpty.error("resume", "here", "box:there", "--", "true", status=2)
    dpty("stop", "box:same", "box:there")
    statuses = [[each["status"] for each in side.sessions()] for side in (dpty, box.dpty)]
    assert statuses == [["stopped", "running"], ["running", "stopped"]]
    until(lambda: not jobs(box))


@pytest.mark.parametrize("outage", ["cut", "silence"])
def test_waits_and_followers_outlast_an_outage_with_no_gap_or_repeat(dpty, box, outage):
    count = "for line in open(0): print(*range(*map(int, line.split())), sep='\\n', flush=True)"
    session = box.dpty.new(*python(count), options=["--pipe", "-n", "work"])
    dpty("-H", "box", "ls")
    logs, events, wait = (
        dpty.start(*words, stdout=subprocess.PIPE)
        for words in (["logs", "-f", "box:work"], ["-H", "box", "events", "-f"], ["wait", "box:work", "--new", "^150$"])
    )
    box.dpty("send", session, "0 100")
    heard = [logs.stdout.readline() for _ in range(100)]
    assert b"start" in events.stdout.readline()
    until(lambda: len(jobs(box)) >= 6)
    box.relay.cut(refuse=True) if outage == "cut" else box.relay.silence()
    box.dpty("send", session, "100 200")
    box.dpty.wait(session, "^199$")
    box.dpty("stop", session)
    box.relay.restore()
    assert [*map(int, heard + logs.stdout.readlines())] == [*range(200)]
    assert (logs.wait(), wait.wait()) == (0, 0)
    assert [events.stdout.readline().split()[3] for _ in range(2)] == [b"exit", b"stopped"]
    events.terminate()
    assert (events.stdout.read(), events.wait()) == (b"", 128 + signal.SIGTERM)
    until(lambda: not jobs(box))


def test_a_wait_outlasts_a_reboot_unless_it_could_have_missed_its_text(dpty, box):
    session = box.dpty.shell()
    wait, for_new = (dpty.start("wait", f"box:{session}", "^done$", *flags) for flags in ([], ["--new"]))
    until(lambda: len(jobs(box)) == 4 and sum("wait" in cmdline(each) for each in box.dpty.processes()) >= 2)
    dpty("-H", "box", "ls")  # so both have been greeted
    with rebooting(box):
        assert box.dpty.info(session)["status"] == "lost"
    assert (b"no longer has this command" in for_new.stderr.read(), for_new.wait()) == (True, 125)
    until(lambda: len(jobs(box)) == 3)
    box.dpty("resume", session)  # later than sshd, as at boot
    box.dpty("send", session, "echo done")
    assert wait.wait() == 0
    until(lambda: not jobs(box))


@contextlib.contextmanager
def rebooting(box):
    """The body runs before the host can be reached again."""
    box.relay.cut(refuse=True)
    box.dpty.power_cut()
    yield
    box.relay.restore()


def read_to(follower, text):
    lines = []
    while not (lines and text in lines[-1]):
        lines.append(follower.stdout.readline())
        assert lines[-1], follower.stderr.read()
    return b"".join(lines).decode()


@pytest.mark.parametrize("flags", [[], ["--raw"], ["-t"]], ids=str)
def test_a_log_is_followed_through_reboots_with_no_gap_or_repeat(dpty, box, flags):
    session = box.dpty.shell("-n", "work")
    logs, heard = dpty.start("logs", "-f", *flags, "box:work"), ""
    for word in ("one", "two"):
        box.dpty("send", session, f"seq 50; echo {word}$((6 * 7))")
        heard += read_to(logs, f"{word}42".encode())
        box.relay.cut(refuse=True)
        box.dpty("send", session, "echo missed$((6 * 7))")
        until(lambda: "missed42" in box.dpty("logs", "-n", "3", session))
        box.dpty.power_cut()
        box.relay.restore()
        until(lambda: len(jobs(box)) == 3)  # its doorman, warden and worker
        box.dpty("resume", session)  # later than sshd, as at boot
    box.dpty("send", session, "exit")
    heard += logs.stdout.read().decode()
    assert (logs.wait(), logs.stderr.read()) == (0, b"")
    assert heard.splitlines() == box.dpty("logs", *flags, session).splitlines()


def test_a_log_that_cannot_be_followed_exactly_through_a_reboot_says_so(dpty, box):
    session = box.dpty.shell()
    box.dpty("send", session, "echo $((6 * 7))x")
    box.dpty.wait(session, "42x")
    whole, tail = (dpty.start("logs", f"box:{session}", "-f", *flags) for flags in ([], ["-n", "5"]))
    for follower in (whole, tail):
        read_to(follower, b"42x")
    until(lambda: "42x" in box.dpty("logs", session))
    with rebooting(box):
        (segment,) = box.dpty.folder(session).glob("journal/*.out")
        os.truncate(segment, segment.read_bytes().index(b"42x"))  # as if it had not been synced
        box.dpty("resume", session)
    box.dpty("send", session, "echo more")
    assert (b"now differs" in whole.stderr.read(), whole.wait()) == (True, 1)
    assert (b"cannot go on from where it was" in tail.stderr.read(), tail.wait()) == (True, 1)


@pytest.mark.parametrize("form", ["text", "json", "python"])
def test_events_are_followed_through_a_reboot_with_no_gap_or_repeat(dpty, box, form):
    box.dpty("wait", gone := box.dpty.new("true"))
    session = box.dpty.shell("-n", "work")
    script = "import dpty\nfor each in dpty.Client(host='box').events(follow=True): print(each, flush=True)"
    words = python(script) if form == "python" else [DPTY, "-H", "box", "events", "-f", *["--json"] * (form == "json")]
    with subprocess.Popen(words, env=dpty.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as events:
        try:
            heard = read_to(events, b"work")
            with rebooting(box):
                count = len(box.dpty("events", gone).splitlines())
                box.dpty("forget", gone)
                box.dpty("resume", session)
                box.dpty("set", session, "--name", "renamed")
            box.dpty("stop", session)
            box.dpty.new("cat", options=["--pipe", "-n", "last"])
            heard += read_to(events, b"last")
        finally:
            events.send_signal(signal.SIGINT)
    assert len(heard.splitlines()) == count + len(box.dpty("events", session).splitlines()) + 1


def test_a_follower_that_starts_over_repeats_nothing_wherever_it_was_cut():
    said = b"1  a  start  x\n1  b  start  x\n2  a  exit  y\n"
    for kind in (repeats.Log, repeats.Events):
        for at in range(len(said)):
            left_out = kind()
            heard = left_out.new_in(said[:at])
            assert left_out.start_over()
            assert heard + b"".join(left_out.new_in(bytes([byte])) for byte in said) == said
    long = repeats.Log()
    assert long.new_in(said * 500_000) + long.new_in(said) == said * 500_001 and not long.start_over()


def test_an_agent_cannot_answer_a_request_by_way_of_ssh(dpty, box):
    asker = Asker(box.dpty)
    request = asker.ask()
    by_api = python(f"import dpty; dpty.Client().approve('box:{request}')")
    for env in ({"CLAUDE_PID": "1"}, {"DPTY_OWNER": asker.id}):
        why = "an agent, through ssh" if "CLAUDE_PID" in env else "the session that is asking"
        assert why in dpty.error("approve", f"box:{request}", env=env)
        assert why in dpty.error("-H", "box", "send", asker.id, "-k", "enter", env=env)
        assert why in subprocess.run(by_api, env=dpty.env | env, capture_output=True, text=True).stderr
    assert "approved" in dpty("approve", f"box:{asker.id}")
    until(lambda: not jobs(box))


def test_a_new_session_is_attached_at_a_terminal(dpty, box):
    terminal = dpty.terminal("-H", "box", "new", "-n", "work", size=(90, 20))
    terminal.expect(r"ready\$")
    terminal.type("echo $PROFILE $(stty size)\r")
    terminal.expect("read 20 90")
    terminal.detach()
    box.dpty.reach("work", status="running", attached=False)
    terminal = dpty.terminal("-H", "box", "attach")
    terminal.expect("read 20 90")
    terminal.detach()
    for job in jobs(box):  # the alerts' stream, which would wait some seconds more for its client
        with contextlib.suppress(psutil.NoSuchProcess):
            job.kill()


def test_a_dead_shared_connection_is_passed_over_and_the_command_runs_once(dpty, box):
    session = box.dpty.new("cat", options=["--pipe"])
    dpty("-H", "box", "ls")
    until(lambda: not jobs(box))
    box.relay.silence()
    box.relay.restore()
    for word in ("1", "2"):
        dpty("send", f"box:{session}", word)
    box.dpty.wait(session, "2")
    assert (box.dpty("logs", session).split(), box.logins) == (["1", "2"], 2)


def test_the_users_own_master_is_borrowed_but_never_started_or_ended(dpty, network):
    box = network.host("box", "ControlMaster auto", f"ControlPath {network.root}/m-%n", "ControlPersist 60")
    network.alias("other", box, "ControlMaster auto", f"ControlPath {network.root}/m-%n", "RequestTTY force")
    subprocess.run([network.ssh, "box", "true"], check=True, stdin=subprocess.DEVNULL)
    dpty("-H", "box", "ls")
    assert box.logins == 1
    subprocess.run([network.ssh, "-O", "exit", "box"], check=True, capture_output=True)
    assert dpty("-H", "other", "ls", "--json").strip() == "[]"
    assert not (network.root / "m-other").exists()


def test_first_use_says_what_to_run_and_finds_what_only_a_login_can(dpty, box):
    home = box.dpty.home
    box.command.unlink()
    (home / ".profile").write_text("")
    assert "is not installed there; run " in (missing := dpty.error("-H", "box", "ls"))
    assert "pipx install" in missing
    box.command.write_text("#!/bin/sh\necho \"dpty: No such option '--remote'. See dpty --help.\" >&2; exit 2")
    box.command.chmod(0o755)
    assert "is older than this one" in dpty.error("wait", "box:work", status=125)
    box.command.unlink()

    (home / "tools").mkdir()
    (home / "tools/dpty").symlink_to(DPTY)
    (home / "tools/agent").write_text("#!/bin/sh\necho key=$KEY")
    (home / "tools/agent").chmod(0o755)
    (home / ".profile").write_text("echo Welcome; PATH=$HOME/tools:$PATH; export KEY=secret")
    (home / ".bashrc").write_text("printf 'noise from a start-up file'")
    session = dpty("-H", "box", "new", "agent").strip()
    box.dpty.wait(session, "key=secret")
    report = dpty("-H", "box", "doctor")
    assert "needs no prompt" in report and f"ln -s {home}/tools/dpty" in report and "state: " in report


def test_ssh_prompts_once_through_a_jump_host(dpty, network, box):
    network.host("jump")
    network.alias("inner", box, f"ProxyCommand {network.ssh} -W 127.0.0.1:{box.port} jump")
    network.known_hosts.write_text(network.known_hosts.read_text().split("\n", 1)[1])
    terminal = dpty.terminal("-H", "inner", "ls")
    terminal.expect("continue connecting")
    terminal.type("yes\r")
    terminal.expect("No sessions")
    assert terminal.finish() == 0
    assert dpty("-H", "inner", "ls", "--json").strip() == "[]"
    until(lambda: not jobs(box), 10)


def test_ctrl_c_ends_a_follower_on_the_host_too(dpty, box):
    terminal = dpty.terminal("logs", "-f", f"box:{box.dpty.new('sh', '-c', 'echo begun; cat')}")
    terminal.expect("begun")
    terminal.type("\x03")
    assert terminal.finish() == 130
    until(lambda: not jobs(box) and not [each for each in box.dpty.processes() if "logs" in cmdline(each)])


def test_a_pipe_session_is_attached_through_standard_input(dpty, box):
    session = box.dpty.new("head", "-n", "2", options=["--pipe"])
    attach = dpty.start("attach", f"box:{session}")
    attach.stdin.write(b"1\n2\n")
    attach.stdin.flush()
    assert (attach.stdout.read(), attach.wait()) == (b"1\n2\n", 0)
    until(lambda: not jobs(box))


@pytest.mark.parametrize("shell", ["sh", "zsh", "fish"])
def test_any_login_shell_starts_dpty_in_the_state_directory_of_the_profile(dpty, shell):
    require(shutil.which(shell), shell)
    dpty.script(
        "ssh", f'#!/bin/sh\n[ "$1" = -O ] && exit 1\nfor last; do :; done\nunset DPTY_HOME\nexec {shell} -c "$last"'
    )
    (dpty.home / ".profile").write_text("export DPTY_HOME=$HOME/chosen")
    session = dpty("-H", "box", "new", "true").strip()
    assert (dpty.home / "chosen/keepers" / session).is_dir()
    dpty("wait", f"box:{session}")


def test_the_line_that_installs_dpty_delivers_its_source(dpty, box, tmp_path, monkeypatch):
    (source := tmp_path / "my dpty").mkdir()
    (source / "pyproject.toml").write_text("ours")
    origin = SimpleNamespace(read_text=lambda _: json.dumps({"url": source.as_uri(), "dir_info": {}}))
    monkeypatch.setattr(failures.metadata, "distribution", lambda _: origin)
    (box.dpty.home / ".bashrc").write_text('pipx() { cat "$3/pyproject.toml"; }')
    line = failures.installation("box").replace("'mkdir", "'cd; . ./.bashrc; mkdir")  # sshd starts in the real home
    assert "'cd; " in line
    assert subprocess.check_output(["sh", "-c", line], env=dpty.env) == b"ours"


def test_a_refused_login_a_changed_key_and_a_dead_host_are_named(dpty, box):
    box.authorized_keys.write_text("")
    assert "the login was refused" in dpty.error("-H", "box", "ls")
    box.change_key()
    assert "host key has changed" in dpty("-H", "box", "doctor", status=1)
    box.relay.silence()
    assert "no answer from box" in dpty.error("wait", "box:work", "--timeout", "0", status=124)
    assert "cannot be a host" in dpty.error("-H", "-oProxyCommand=touch owned", "ls")
    assert "empty" in dpty.error("--host=", "stop", "--all", status=2)


def test_a_terminal_gets_a_table_of_its_own_width_and_none_of_a_hosts_commands(dpty, box):
    box.dpty.new("sleep", "1000", *["0"] * 60)
    terminal = dpty.terminal("-H", "box", "ls", size=(100, 24))
    assert terminal.finish() == 0
    assert len([line for line in terminal.lines() if line.strip()]) == 2

    said = stream.Stream()
    said.send(stream.OUTPUT, b"\x1b[31mred\x1b]52;c;b3duZWQ=\a\x1b[6n\n")
    said.send(stream.EXIT, b"\3")
    box.command.unlink()
    (box.dpty.home / "answer").write_bytes(ssh.GREETING + said.unsent)
    box.command.write_text("#!/bin/sh\ncat answer ~/answer 2>/dev/null; cat >/dev/null")
    box.command.chmod(0o755)
    terminal = dpty.terminal("-H", "box", "ls")
    assert terminal.finish() == 3
    assert terminal.lines()[0].strip() == r"red\x1b]52;c;b3duZWQ=\x07\x1b[6n"


def test_output_is_made_harmless_alike_wherever_it_is_split():
    data = "é\x1b[1;31mx\x1b]8;;http://a\x1b\\link\x1b]8;;\a\x1b]0;t\a\x9b6n\t\n\x1b[".encode()
    for at in range(1, len(data)):
        text = Harmless()
        shown = text.feed(data[:at]) + text.feed(data[at:]) + text.feed(b"")
        assert shown.decode() == "é\x1b[1;31mxlink\\x1b]0;t\\x07\\x9b6n\t\n\\x1b["


def test_a_stream_delivers_once_wherever_its_connection_ends():
    for at in range(130):
        near, far = stream.Stream(), stream.Stream()
        for body in (b"a", b"b", b"c"):
            far.send(stream.OUTPUT, body)
        heard = near.receive(bytes(far.unsent[:at]))
        if at % 2:
            near.send_receipt()
            far.receive(bytes(near.unsent))
        near.start_over(), far.start_over()
        assert [body for _, body in heard + near.receive(bytes(far.unsent))] == [b"a", b"b", b"c"]
    for bad in (b"\xff" * 8, encode({"kind": []}), encode({"kind": "output", "number": 2})):
        with pytest.raises(ProtocolError):
            stream.Stream().receive(bad)


@pytest.mark.parametrize(
    ("reference", "parts"),
    [
        ("me@box.example:a:b", ("me@box.example", "a:b")),
        ("me@[::1]:work", ("me@::1", "work")),
        ("ssh://me@box:2222:work", ("ssh://me@box:2222", "work")),
        *[(each, None) for each in ("work", ":work", "-oX=y:z", "a b:c", "$(x):y", "me@-x:y", "dir/a:b")],
    ],
)
def test_addresses(reference, parts):
    assert address.split(reference) == parts
    assert not parts or address.join(*parts) == reference
