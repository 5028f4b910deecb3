"""Creating, listing, changing, stopping and forgetting sessions."""

import json
import os
import shutil
import signal
import stat
import subprocess
import termios
from pathlib import Path

import psutil
import pytest

from dpty.store.state import SessionFiles
from tests.support.driver import BASH, DPTY, is_alive, python, until

KEYS = """id name kind status pid keeper_pid exit_code restart restarts agent_session_id cwd command attached title
    activity labels created_at"""


def test_a_new_session_is_listed_with_every_promised_key(dpty):
    session = dpty.new("sleep", "600", options=["-n", "work", "-l", "team=web", "-e", "SECRET=hunter2"])
    info = dpty.info(session)
    assert set(KEYS.split()) <= set(info)
    expected = {"name": "work", "kind": "process", "status": "running", "restart": "never", "labels": {"team": "web"}}
    assert expected.items() <= info.items()
    assert psutil.Process(info["pid"]).cmdline()[1:] == ["600"]
    assert psutil.Process(info["pid"]).ppid() == info["holder_pid"]
    assert "hunter2" not in dpty("ls", "--json") + dpty("ls") + dpty("events", "--json") + dpty("doctor", status=None)
    assert dpty("ls", "-q", "-l", "team=web", "--status", "running") == f"{session}\n"
    assert dpty("ls", "-q", "-l", "team=api") == dpty("ls", "-q", "--status", "lost") == ""


def test_the_default_is_the_users_shell_under_a_readable_name(dpty):
    infos = [dpty.info(dpty.new()) for _ in range(2)]
    assert [(info["name"], info["kind"], info["command"]) for info in infos] == [
        ("project", "shell", ["/bin/sh"]),
        ("project-2", "shell", ["/bin/sh"]),
    ]


def test_ls_names_a_shells_foreground_program_but_keeps_none_of_its_arguments(dpty):
    session = dpty.shell()
    dpty("send", session, "sh -c 'read line' hunter$((1 + 1))")
    dpty.reach(session, foreground="sh")
    assert dpty("ls").split()[-1] == "sh"
    assert not [path for path in dpty.folder(session).rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    dpty("send", session, "-k", "enter")
    dpty.reach(session, foreground=None)
    dpty("send", session, dpty.script("deploy", "read line").name)
    dpty.reach(session, foreground="deploy")


def test_ls_creates_nothing(dpty):
    assert (dpty("ls"), dpty("ls", "--json"), dpty()) == ("", "[]\n", "")
    assert not os.path.exists(dpty.env["DPTY_HOME"])


def test_the_program_gets_its_directory_environment_and_size(dpty):
    command = 'echo "$PWD $A $DPTY_SESSION $DPTY_HOME $TERM $LANG"; stty size'
    options = ["-C", dpty.home, "-e", "A=b=c", "--size", "200x50"]
    session = dpty.new("sh", "-c", command, options=options, env={"TERM": "", "LANG": ""})
    dpty.wait(session)
    assert (
        dpty("logs", session) == f"{dpty.home} b=c {session} {dpty.env['DPTY_HOME']} xterm-256color C.UTF-8\n50 200\n"
    )


def test_the_program_inherits_no_odd_signal_state_or_descriptors(dpty):
    extra = os.open(dpty.project, os.O_RDONLY)

    def meddle():
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    session = dpty.start("new", "sleep", "600", pass_fds=[extra], preexec_fn=meddle).communicate()[0].decode().strip()
    os.close(extra)
    pid = dpty.info(session)["pid"]
    until(lambda: psutil.Process(pid).num_fds() == 3)
    with open(f"/proc/{pid}/status") as status:
        masks = dict(line.split() for line in status if line.startswith(("SigIgn", "SigBlk")))
    assert int(masks["SigBlk:"], 16) == int(masks["SigIgn:"], 16) & 0x7FFFFFFF == 0
    terminal = os.open(f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NOCTTY)
    assert termios.tcgetattr(terminal)[0] & 0x4000  # IUTF8
    os.close(terminal)


def test_the_keeper_holds_none_of_the_callers_pipes(dpty):
    script = f"{DPTY} new -d -n held sleep 600 3>&1 4>&2"
    subprocess.run(["sh", "-c", script], env=dpty.env, capture_output=True, timeout=20, check=True)
    assert dpty.info("held")["status"] == "running"


def test_arguments_and_paths_need_not_be_text(dpty):
    folder = dpty.project / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    word = os.fsdecode(b"\xff\xfe")
    session = dpty.new("sh", "-c", 'printf %s "$1$A$(pwd)"', "sh", word, options=["-C", folder, "-e", f"A={word}"])
    dpty.wait(session)
    dpty("resume", session)
    dpty.wait(session)
    assert dpty.run("logs", "--raw", session).stdout == (b"\xff\xfe" * 2 + os.fsencode(folder)) * 2
    assert dpty.info(session)["command"][-1] == word
    assert "\\udcff" in dpty("ls")


def test_exit_status_and_last_output_are_kept(dpty):
    session = dpty.new("sh", "-c", "seq 20000; trap '' HUP; sleep 600 & echo $! > job; exit 7")
    keeper = dpty.info(session)["keeper_pid"]
    assert dpty.run("wait", session, status=7).stderr == b""
    assert dpty("logs", session).split() == [str(number) for number in range(1, 20001)]
    assert dpty.reach(session, status="exited", exit_code=7)["pid"] is None
    until(lambda: not keeper or not is_alive(keeper))
    job = int((dpty.project / "job").read_text())
    assert is_alive(job)  # it held the terminal open throughout
    os.kill(job, signal.SIGKILL)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["new", "-d", "no-such-program"], 1, "command not found"),
        (["new", "-d", "echo hello"], 1, "a word of its own"),
        (["new", "-d", "make && test"], 1, "sh -c 'make && test'"),
        (["new", "-d", "FOO=1", "make"], 1, "-e FOO=1"),
        (["new", "-d", "./plain"], 1, "permission denied"),
        (["new", "-d", "bad-interpreter"], 1, "#! line"),
        (["new", "-d", "--pipe", "bad-interpreter"], 1, "#! line"),
        (["new", "-d", "-C", "/no/such/place"], 1, "does not exist"),
        (["new", "-d", "-n", "taken"], 1, "is taken"),
        (["new", "-d", "-n", "../escape"], 1, "cannot be a path"),
        (["new", "-d", "-n", "a\x1b[31m"], 1, "control character"),
        (["new", "-d", "-n", "x" * 129], 1, "1 to 128"),
        (["new", "-d", "-n", ""], 1, "1 to 128"),
        (["new", "-d", "--restart", "sometimes"], 1, "never, on-failure or always"),
        (["new", "-d", "--resume-cmd", "tool 'open"], 1, "quoting"),
        (["new", "-d", "--resume-cmd", "tool {ID}"], 1, "only placeholder"),
        (["new", "-d", "--size", "big"], 2, "COLSxROWS"),
        (["new", "-d", "--size", "99999x10"], 1, "out of range"),
        (["new", "-d", "-e", "NOVALUE"], 2, "K=V"),
        (["new", "-d", "--pipe"], 1, "needs a command"),
        (["attach", "taken"], 1, "needs a terminal"),
        (["attach", "-c", "other"], 1, "needs a terminal"),
        (["stop", "takn"], 1, "did you mean 'taken'"),
        (["stop", ""], 1, "no session"),
        (["stop", "taken", "--timeout", "-1"], 1, "0 or more"),
        (["forget", "taken"], 1, "still running; end it first with dpty stop taken"),
        (["forget"], 2, "--ended"),
        (["resume"], 2, "--all"),
        (["resume", "taken", "cat"], 1, "a new command goes after --"),
        (["resume", "taken", "cat", "-n"], 2, "put -- before"),
        (["resume", "taken", "other", "--", "cat"], 2, "for one ID"),
        (["resume", "--all", "--", "cat"], 2, "--all"),
        (["resume", "--all", "--keep-trying", "-1"], 1, "0 or more"),
        (["resume", "taken", "-C", "/no/such/place"], 1, "does not exist"),
        (["resume", "taken", "--", "no-such-program"], 1, "command not found"),
        (["set", "taken"], 2, "Nothing to set"),
        (["tag-agent", "taken", "--", "--dangerous"], 1, "read as an option"),
        (["tag-agent", "taken", "a\nb"], 1, "control character"),
        (["tag-agent", "taken"], 1, "hook's JSON"),
        (["send", "taken", "-k", "hyper-q"], 1, "unknown key"),
        (["wait", "taken", "("], 1, "not a regular expression"),
        (["logs", "taken", "--reader", "../x"], 1, "cannot name a reader"),
        (["approve", "nonsense"], 1, "no request"),
        (["detach"], 2, "Missing argument"),
        (["send", "taken", "ls", "-l"], 2, "put -- before"),
        (["help", "atach"], 2, "Did you mean 'attach'"),
        (["taken"], 2, "run dpty attach taken"),
        (["stop"], 2, "--all"),
        (["stop", "taken", "--all"], 2, "Give IDs, or else"),
        (["stop", "-l", "team"], 2, "K=V"),
        (["approve"], 1, "no request is open"),
        (["deny", "taken"], 1, "taken has no open request"),
        (["approve", ""], 1, "no request"),
        *(([verb, "tak"], 1, "no session") for verb in ("stop", "kill", "restart", "send", "hibernate")),
        (["rm", "-f", "tak"], 1, "no session"),
        (["atach"], 2, "Did you mean 'attach'"),
    ],
    ids=lambda value: " ".join(value)[:40].encode("unicode_escape").decode() if isinstance(value, list) else "",
)
def test_bad_input_gets_one_line_and_changes_nothing(dpty, arguments, status, cause):
    (dpty.project / "plain").touch()
    dpty.script("bad-interpreter", "#!/no/such/interpreter\n")
    session = dpty.new("sleep", "600", options=["-n", "taken"])
    before = dpty.sessions()
    assert cause in dpty.error(*arguments, status=status)
    assert dpty.sessions() == before
    assert os.listdir(dpty.folder("")) == [session]


def test_a_session_is_found_by_id_prefix_or_name(dpty):
    ids = []
    while len({each[0] for each in ids}) == len(ids):
        ids.append(dpty.new("true"))
    assert "ambiguous" in dpty.error("screen", ids[-1][0])
    dpty("set", ids[-1][:7], "--name", "feature/my work 漢")
    assert dpty.info(ids[-1])["name"] == "feature/my work 漢"
    dpty("forget", "feature/my work 漢")
    assert dpty("ls", "-q").split() == ids[:-1]


def test_only_one_of_many_racing_creations_gets_the_name(dpty):
    racers = [dpty.start("new", "-d", "-n", "same", "sleep", "600") for _ in range(6)]
    assert sorted(racer.wait() for racer in racers) == [0, 1, 1, 1, 1, 1]
    dpty("stop", "same")
    dpty("forget", "same")
    assert dpty.info(dpty.new("sleep", "600", options=["-n", "same"]))["status"] == "running"


def test_a_command_that_loses_a_race_with_forget_says_so(dpty):
    session = dpty.new("true")
    dpty.wait(session)
    dpty("stop", session)
    with SessionFiles(dpty.env["DPTY_HOME"], session).lock():
        late = [dpty.start(command, session) for command in ("resume", "stop", "forget")]
        until(lambda: all(f" {child.pid} " in Path("/proc/locks").read_text() for child in late))
        shutil.rmtree(dpty.folder(session))
    assert [b"has been forgotten" in child.stderr.read() for child in late] == [True] * 3


def test_a_slow_stop_spares_the_run_that_was_resumed_after_it(dpty):
    session = dpty.new("cat")
    with SessionFiles(dpty.env["DPTY_HOME"], session).lock():  # holds the stop up once its keeper has gone
        stop = dpty.start("stop", session)
        dpty.reach(session, status="stopped")
        stop.send_signal(signal.SIGSTOP)
        until(lambda: psutil.Process(stop.pid).status() == psutil.STATUS_STOPPED)
    dpty("resume", session)
    stop.send_signal(signal.SIGCONT)
    assert (stop.wait(), dpty.info(session)["status"]) == (0, "running")


def test_set_works_on_live_and_ended_sessions(dpty):
    session = dpty.new("sleep", "600", options=["-l", "old=1"])
    dpty("set", session, "--restart", "ALWAYS", "-l", "new=2", "-l", "old=", "--name", "renamed")
    os.kill(dpty.info("renamed")["pid"], signal.SIGKILL)
    assert dpty.reach(session, restarts=1)["labels"] == {"new": "2"}
    dpty("stop", session)
    dpty("set", session, "--kind", "mine", "--resume-cmd", "echo resumed {id}", "--restart", "never")
    dpty("tag-agent", session, "abc")
    dpty("resume", session)
    dpty.wait(session, "resumed abc")
    assert "is taken" in dpty.error("set", dpty.new("true"), "--name", "renamed")


def test_stop_lets_a_program_clean_up(dpty):
    session = dpty.new("sh", "-c", "trap 'echo tidied; exit 0' TERM; echo up; while :; do sleep 0.1; done")
    dpty.wait(session, "up")
    dpty("stop", session)
    assert "tidied" in dpty("logs", session)


def test_stop_spares_sessions_started_from_inside(dpty):
    outer = dpty.shell()
    dpty("send", outer, "dpty new -d -n inner sleep 600; echo made$?")
    dpty.wait(outer, "made0")
    dpty("stop", outer)
    assert dpty.info("inner")["status"] == "running"


def test_stop_is_heard_during_a_flood(dpty):
    session = dpty.new("yes")
    dpty.wait(session, "y")
    dpty("stop", session)
    assert dpty.processes() == []


def test_restart_keeps_id_name_and_history_even_from_inside(dpty):
    session = dpty.shell("-n", "work")
    pid = dpty.info(session)["pid"]
    dpty("send", session, "echo before; dpty restart work")
    dpty.wait(session, "before", "--screen")
    until(lambda: dpty.info("work")["pid"] not in (pid, None))
    assert "before\n" in dpty("screen", session)
    assert dpty.info("work")["id"] == session


def test_resume_of_a_running_session_changes_only_what_differs(dpty):
    command = ["sh", "-c", 'echo "run $A in $PWD"; sleep 600']
    session = dpty.new(*command, options=["-e", "A=1"])
    pid = dpty.info(session)["pid"]
    dpty("resume", session, "-e", "A=1", "-C", dpty.project, "--", *command)
    assert dpty.info(session)["pid"] == pid
    dpty("resume", session, "-e", "A=2", "-C", dpty.home)
    dpty.wait(session, f"run 2 in {dpty.home}")
    assert not is_alive(pid)
    dpty("resume", session, "--", *BASH)
    assert dpty.info(session)["kind"] == "shell"


def test_forget_ended_never_takes_a_lost_session(dpty):
    running, lost, stopped, exited = (dpty.new("sleep", seconds) for seconds in ("600", "600", "600", "0"))
    dpty.kill_keeper(lost)
    dpty("stop", stopped)
    dpty.wait(exited)
    dpty("forget", "--ended")
    assert sorted(os.listdir(dpty.folder(""))) == sorted([running, lost])


def test_state_is_private_whatever_the_umask(dpty):
    session = dpty.start("new", *BASH, umask=0).communicate()[0].decode().strip()
    dpty("send", session, "umask")
    dpty.wait(session, "0000")
    dpty("logs", session, "--reader", "r")
    state = dpty.root / "state"
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in [state, *state.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_the_state_directory_may_be_deep_or_a_symlink(dpty):
    deep = dpty.root / ("d" * 200) / ("e" * 200)
    deep.mkdir(parents=True, mode=0o700)
    session = dpty.new("cat", env={"DPTY_HOME": str(deep)})
    (dpty.root / "state").symlink_to(deep)
    dpty("send", session, "hello")
    dpty.wait(session, "hello")


def test_every_login_finds_the_same_sessions(dpty):
    del dpty.env["DPTY_HOME"]
    session = dpty.new("cat", env={"XDG_RUNTIME_DIR": str(dpty.root / "a"), "TMPDIR": str(dpty.root / "b")})
    dpty("send", session, "hello")
    assert (dpty.home / ".local/state/dpty/keepers" / session).is_dir()


def test_a_parent_agents_markers_are_neither_passed_on_nor_stored(dpty):
    parent = {"CLAUDECODE": "1", "CLAUDE_CODE_MESSAGING_TOKEN": "s3cret", "NO_COLOR": "1", "CLAUDE_CODE_USE_X": "mine"}
    session = dpty.new(*python("import os, json; print(json.dumps(dict(os.environ)))"), env=parent)
    dpty.wait(session)
    assert set(parent) & set(json.loads(dpty("logs", session))) == {"CLAUDE_CODE_USE_X"}
    assert not [path for path in dpty.folder(session).rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


@pytest.mark.parametrize("flags", [[], ["--raw"]], ids=["plain", "raw"])
def test_a_closed_pipe_ends_a_command_quietly(dpty, flags):
    session = dpty.new("seq", "200000")
    dpty.wait(session)
    reader = dpty.start("logs", *flags, session)
    reader.stdout.close()
    assert (reader.stderr.read(), reader.wait()) == (b"", 141)
