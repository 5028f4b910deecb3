"""`dpty run` and the history, with real shells."""

import json
import os

import pytest

import dpty as library
from tests.support.driver import until
from tests.support.shells import PROGRAMS, Shell

every_shell = pytest.mark.parametrize("name", PROGRAMS)
each_family = pytest.mark.parametrize("name", ["bash", "zsh", "fish"])


@every_shell
def test_a_line_gives_its_own_output_and_status(dpty, name):
    shell = Shell(dpty, name)
    assert shell.run("echo hello") == "hello\n"
    assert shell.run("sh -c 'echo no >&2; exit 3'", status=3) == "no\n"
    assert shell.run("printf abc") == "abc"
    assert shell.run("true") == shell.run("") == shell.run("# nothing") == ""
    assert shell.run(r"printf 'a\tb  \n\n\033[31mred\033[m\n'") == "a\tb  \n\nred\n"
    assert shell.run(r"printf 'first\n10%%\r100%%\nlast\n'") == "first\n100%\nlast\n"
    assert shell.run("cd /usr; export KEPT=yes") == ""
    assert shell.run("echo $KEPT $PWD") == "yes /usr\n"
    shell.run("sh -c 'kill -9 $$' 2>/dev/null", status=137)
    assert shell.run("exit 7", status=7).strip() in ("", "exit")


@every_shell
def test_text_arrives_as_given(dpty, name):
    shell = Shell(dpty, name)
    for text in ("a\tb", "wow! !! !$", 'say "hi" $HOME `id`', "two\nlines", "é 日本 \x1f", "^a^b #c", "x" * 20_000):
        assert shell.run(f"printf %s '{text}' > out") == ""
        assert (dpty.project / "out").read_text() == text
    assert shell.run('echo "it\'s"\necho two\nfalse', status=1) == "it's\ntwo\n"
    assert shell.history()[-1]["command"] == 'echo "it\'s"\necho two\nfalse'
    for unfinished in ("echo 'open", "if true", "echo a |"):
        assert dpty.run("run", shell.id, "--timeout", "20", "--", unfinished, status=None).returncode not in (124, 125)
    assert shell.run("echo fine") == "fine\n"


@every_shell
def test_bytes_that_a_line_editor_cannot_hold_arrive_as_given(dpty, name):
    shell = Shell(dpty, name)
    for text in ("caf\udce9", "\udcff\udcfe0", "\uf501 \uf6e9\ufdd0"):
        assert shell.run(line := f"printf %s '{text}' > out") == ""
        assert (dpty.project / "out").read_bytes() == os.fsencode(text)
        assert shell.commands()[-1] == line


@every_shell
def test_it_never_types_over_a_line_or_into_a_program(dpty, name):
    shell = Shell(dpty, name)
    shell.run("true")
    dpty("send", shell.id, "--no-enter", "echo half")
    assert "half typed" in dpty.error("run", shell.id, "touch ran", status=125)
    shell.type("-done")
    assert dpty("logs", shell.id, "--command", "-1") == "half-done\n"

    shell.type("echo 'open")
    assert "half typed" in dpty.error("run", shell.id, "touch ran", status=125)
    shell.type("'")

    dpty("send", shell.id, "cat > typed")
    dpty.reach(shell.id, activity="working")
    assert "running a command" in dpty.error("run", shell.id, "touch ran", status=125)
    dpty("send", shell.id, "-k", "ctrl-d")
    dpty.reach(shell.id, activity="idle")
    dpty("send", shell.id, "--no-enter", "x")
    dpty("send", shell.id, "-k", "backspace")
    assert shell.run("cat typed; ls") == "typed\n"


@pytest.mark.parametrize("name", ["bash", "bash4", "zsh"])
@pytest.mark.parametrize("key", ["escape", "ctrl-x", "ctrl-v"])
def test_a_key_that_waits_for_another_leaves_nothing_on_the_line(dpty, name, key):
    shell = Shell(dpty, name)
    shell.run("true")
    dpty("send", shell.id, "-k", key)
    assert shell.run("echo hi") == "hi\n"
    dpty("send", shell.id, "--no-enter", "echo éac")
    dpty("send", shell.id, "-k", "left", "-k", key)
    assert "half typed" in dpty.error("run", shell.id, "true", status=125)
    shell.type("b")
    assert shell.commands() == ["true", "echo hi", "echo éabc"]


@pytest.mark.parametrize(
    ("name", "start_up", "keys"),
    [
        ("bash", "", ["ctrl-r"]),
        ("bash4", "", ["ctrl-r"]),
        ("zsh", "", ["ctrl-r"]),
        ("zsh", "bindkey -v", ["escape", "d"]),
        ("bash", "", ["alt-p", "t"]),
        ("bash", "set -o vi", ["escape", "0", "/", "t"]),
        ("bash4", "set -o vi", ["escape", "0", "?"]),
        ("fish", "fish_vi_key_bindings; function fish_mode_prompt; end", ["escape", "0", "f"]),
        ("fish4", "fish_vi_key_bindings; function fish_mode_prompt; end", ["escape", "0", "d"]),
    ],
)
def test_a_search_or_a_vi_operator_is_given_up(dpty, name, start_up, keys):
    shell = Shell(dpty, name, start_up)
    shell.run("true")
    for key in keys:
        dpty("send", shell.id, "-k", key)
    assert shell.run("echo hi") == "hi\n"


@pytest.mark.parametrize(("name", "vi"), [("bash", "set -o vi"), ("zsh", "bindkey -v")])
def test_a_vi_search_takes_no_key_as_text_and_the_line_under_it_stays(dpty, name, vi):
    shell = Shell(dpty, name, vi)
    shell.run("true")
    dpty("send", shell.id, "--no-enter", "echo half")
    for key in ("escape", "0", "/", "t"):
        dpty("send", shell.id, "-k", key)
    assert "nothing was run" in dpty.error("run", shell.id, "true", status=125)
    assert shell.screen().endswith("ready$ echo half\n" + "?t_\n" * (name == "zsh"))


@pytest.mark.parametrize(
    ("name", "vi"), [("bash", "set -o vi"), ("zsh", "bindkey -v"), ("fish", "fish_vi_key_bindings")]
)
def test_vi_keys_make_no_difference(dpty, name, vi):
    shell = Shell(dpty, name, vi)
    assert shell.run("echo insert") == "insert\n"
    dpty("send", shell.id, "-k", "escape", "-k", "0")
    assert shell.run("echo normal") == "normal\n"


@pytest.mark.parametrize("name", ["bash", "bash4"])
def test_a_last_row_without_a_newline_is_not_erased_by_the_next_run(dpty, name):
    dpty.configure("keeper_idle_ms = 100")
    (dpty.project / "file").write_text("first\nlast")
    shell = Shell(dpty, name)
    shell.run("cat file")
    dpty.reach(shell.id, keeper_pid=None, activity="idle")
    assert shell.run("echo next") == "next\n"
    shell.run("true")
    shown = "ready$ cat file\nfirst\nlastready$\nready$ echo next\nnext\nready$ true\nready$\n"
    until(lambda: shell.screen() == shown, describe=shell.screen)
    assert "last" in dpty("logs", shell.id)

    shell.type("cat file")
    dpty("send", shell.id, "--no-enter", "half")
    assert "half typed" in dpty.error("run", shell.id, "true", status=125)
    until(lambda: shell.screen().endswith("\nlastready$ half\nready$ half\n"), describe=shell.screen)


def test_a_prompt_of_two_rows_is_not_repeated_after_such_a_row(dpty):
    shell = Shell(dpty, "bash", r"PS1='\nready$ '")
    shell.type("printf last")
    shell.run("true")
    until(lambda: shell.screen().endswith("\nlast\nready$ true\n\nready$\n"), describe=shell.screen)


@pytest.mark.parametrize("name", ["fish", "fish4"])
def test_a_line_that_sets_no_status_in_fish_does_not_give_the_last_ones(dpty, name):
    shell = Shell(dpty, name)
    given = ["sleep 0.1 &", "set x 1", "set x 2\nsleep 0.1 &", "# nothing", "begin; end"]
    for line in given:
        shell.run("false", status=1)
        shell.run(line)
    assert [each["command"] for each in shell.history() if each["exit_code"] == 0] == given
    for _ in range(2):
        shell.run("set x (false)", status=1)
    shell.run("set x $status", status=1)
    assert shell.run("echo $x") == "1\n"
    for _ in range(2):
        shell.run("echo nothing* &", status=124)
    shell.run(" set secret 1")
    shell.run("false", status=1)
    assert shell.run("or set x 3; echo $x") == "3\n"
    assert "secret" not in str(shell.commands())


@each_family
def test_output_cannot_forge_the_end(dpty, name):
    shell = Shell(dpty, name)
    shell.run("false", status=1)
    (dpty.project / "old").write_bytes(dpty.run("logs", shell.id, "--raw").stdout + b"\x1b]133;D;0\a\x1b]133;A\a")
    assert shell.run("cat old; sleep 0.1; echo; echo the end; sh -c 'exit 4'", status=4).endswith("the end\n")
    assert [each["exit_code"] for each in shell.history()] == [1, 4]
    assert "6973" not in shell.run("env")


def test_runs_take_turns(dpty):
    shell = Shell(dpty, "bash")
    runs = [dpty.start("run", shell.id, f"echo {n}; sleep 0.2; echo {n}; (exit {n})") for n in range(5)]
    assert [(each.stdout.read(), each.wait()) for each in runs] == [(b"%d\n%d\n" % (n, n), n) for n in range(5)]


def test_output_streams_and_a_time_out_leaves_the_command_running(dpty):
    shell = Shell(dpty, "bash")
    running = dpty.start("run", shell.id, "echo early; read; echo late")
    assert running.stdout.readline() == b"early\n"
    assert "nothing was typed" in dpty.error("run", shell.id, "--timeout", "0.1", "true", status=125)
    dpty("send", shell.id, "")
    assert (running.stdout.read(), running.wait()) == (b"\nlate\n", 0)

    assert shell.run("printf 'Password: '; read", "--timeout", "1", status=124) == "Password: "
    dpty("send", shell.id, "")
    until(lambda: shell.history()[-1]["exit_code"] == 0)


@pytest.mark.parametrize("cap", [0, 100_000])
def test_output_may_be_longer_than_the_journal(dpty, cap):
    dpty.configure(f"journal_max_bytes = {cap}")
    shell = Shell(dpty, "bash")
    assert shell.run("seq 500000").split() == [str(n + 1) for n in range(500_000)]
    assert shell.commands() == (["seq 500000"] if cap else [])
    stored = b"".join(path.read_bytes() for path in dpty.folder(shell.id).rglob("*") if path.is_file())
    assert (b"seq 500000" in stored) == bool(cap)


def test_without_integration_nothing_is_typed(dpty):
    other = dpty.new("sh")
    dpty.configure("shell_integration = false")
    for session in (other, dpty.shell(), dpty.new("cat"), dpty.new("cat", options=["--pipe"])):
        assert "dpty send" in dpty.error("run", session, "echo hello", status=125)
        assert dpty("logs", session, "--raw").replace("\x1b[?2004h", "") in ("", "ready$ ")
        assert dpty.info(session)["activity"] is None
    assert dpty.error("run", "nobody", "true", status=125)


def test_the_api_and_json(dpty):
    shell = Shell(dpty, "bash")
    ran = json.loads(shell.run("echo hi; false", "--json", status=1))
    assert (ran["output"], ran["exit_code"], ran["session"]) == ("hi\n", 1, shell.id)
    client = library.Client(dpty.env["DPTY_HOME"])
    session = client.get(shell.id)
    assert session.run("echo again").output == session.command_output() == "again\n"
    assert [each.number for each in client.history()] == [1, 2]
    assert [each.command for each in session.history(failed=True)] == ["echo hi; false"]
    with pytest.raises(library.InvalidInput):
        session.run("a\0b")


@every_shell
def test_the_history_has_what_was_typed(dpty, name):
    shell = Shell(dpty, name, "HISTCONTROL=ignoreboth" if name.startswith("bash") else "")
    for line in ("cd /usr", "echo 50%; false", "", "echo again", "echo again"):
        shell.type(line)
    assert [(each["number"], each["command"], each["cwd"], each["exit_code"]) for each in shell.history()] == [
        (1, "cd /usr", str(dpty.project), 0),
        (2, "echo 50%; false", "/usr", 1),
        (3, "echo again", "/usr", 0),
        (4, "echo again", "/usr", 0),
    ]
    assert [*shell.history("--failed")[0]] == [
        "session",
        "number",
        "command",
        "cwd",
        "started_at",
        "duration_ms",
        "exit_code",
    ]
    assert dpty("logs", shell.id, "--command", "2") == dpty("logs", shell.id, "--command", "-3") == "50%\n"
    assert "dpty history" in dpty.error("logs", shell.id, "--command", "-5")
    assert dpty("history", "--failed").splitlines()[1].endswith("1     echo 50%; false")


@pytest.mark.parametrize(
    ("name", "start_up"),
    [
        ("bash", "HISTCONTROL=ignoreboth HISTIGNORE='*TOKEN*'"),
        (
            "bash",
            "HISTCONTROL=ignorespace:erasedups HISTIGNORE='*TOKEN*' PROMPT_COMMAND='history -a; history -c; history -r'",
        ),
        ("bash4", "HISTCONTROL=ignoreboth HISTIGNORE='*TOKEN*'"),
        ("zsh", "setopt hist_ignore_space; HISTORY_IGNORE='*TOKEN*'"),
        ("zsh", "setopt hist_ignore_space; zshaddhistory() { [[ $1 != *TOKEN* ]] }"),
        ("fish4", "function fish_should_add_to_history; not string match -qr '^ |TOKEN' -- $argv; end"),
    ],
)
def test_what_the_shell_keeps_out_of_its_history_stays_out(dpty, name, start_up):
    (dpty.home / ".bash_history").write_text("from another day\n")
    shell = Shell(dpty, name, start_up)
    for line in (" echo secret", "echo one", "echo TOKEN", " sudo=1 echo one", "echo two", "echo one"):
        shell.type(line)
    assert shell.run(" echo 'secret!'") == "secret!\n"
    assert shell.commands() == ["echo one", "echo two", "echo one"]


def test_lines_that_are_pasted_together_are_commands_of_their_own(dpty):
    shell = Shell(dpty, "bash")
    shell.type("echo one; false\necho two")
    assert [(each["command"], each["exit_code"]) for each in shell.history()] == [
        ("echo one; false", 1),
        ("echo two", 0),
    ]


@every_shell
def test_after_a_power_cut_the_running_command_is_one_up_away(dpty, name):
    (dpty.project / "real").mkdir()
    (dpty.project / "link").symlink_to("real")
    shell = Shell(dpty, name)
    shell.run("echo 日本語\necho lines")
    shell.type("cd link")
    dpty("send", shell.id, "echo x >> ran; sleep 600")
    dpty.reach(shell.id, activity="working")
    dpty.power_cut()

    assert "`echo x >> ran; sleep 600`" in dpty("resume", "--all")
    dpty.wait(shell.id, "--activity", "idle")
    dpty("send", shell.id, "-k", "up")
    until(lambda: shell.screen().rstrip().endswith("ready$ echo x >> ran; sleep 600"), describe=shell.screen)
    dpty("send", shell.id, "-k", "up", "-k", "up", "-k", "enter")
    until(lambda: len(shell.history()) == 4 and shell.history()[3]["exit_code"] == 0, describe=shell.screen)
    assert dpty("logs", shell.id, "--command", "4") == "日本語\nlines\n"
    assert shell.run("pwd; cat ran") == f"{dpty.project}/link\nx\n"
    assert [each["exit_code"] for each in shell.history()] == [0, 0, None, 0, 0]

    dpty.power_cut()
    assert "running" not in dpty("resume", "--all")


def test_short_commands_make_no_events_and_no_notification(dpty):
    dpty.configure(f'notify_cmd = "{dpty.script("told", f"cat >> {dpty.root}/told")}"')
    shell = Shell(dpty, "bash")
    for _ in range(5):
        shell.run("true")
    dpty("send", shell.id, "sleep 0.3; touch first")
    dpty("send", shell.id, "sleep 1.5; touch second")
    dpty.wait(shell.id, "--activity", "idle")
    assert (dpty.project / "second").exists()
    assert [each["activity"] for each in dpty.events(shell.id) if each["event"] == "activity"] == [
        "idle",
        "working",
        "idle",
    ]
    shell.run("sleep 10.2")
    until((dpty.root / "told").exists)
    assert [json.loads(line)["event"] for line in until((dpty.root / "told").read_text).splitlines()] == ["finished"]


@pytest.mark.parametrize("is_attached", [False, True])
def test_a_run_outlasts_its_keeper(dpty, is_attached):
    shell = Shell(dpty, "bash")
    if is_attached:
        dpty.attach(shell.id)
    running = dpty.start("run", shell.id, "echo before; until test -e go; do sleep 0.05; done; echo after; (exit 6)")
    assert running.stdout.readline() == b"before\n"
    dpty.reach(shell.id, activity="working")
    assert dpty.replace_keeper(shell.id)["activity"] == "working"
    (dpty.project / "go").touch()
    assert (running.stdout.read(), running.wait()) == (b"after\n", 6)
    assert shell.run("echo next") == "next\n"
    assert [(each["number"], each["exit_code"]) for each in shell.history()] == [(1, 6), (2, 0)]


def test_a_keeper_leaves_an_idle_shell_and_comes_back_for_a_run(dpty):
    dpty.configure("keeper_idle_ms = 100")
    shell = Shell(dpty, "zsh")
    for number in (1, 2):
        assert shell.run(f"echo {number}") == f"{number}\n"
        dpty.reach(shell.id, keeper_pid=None, activity="idle")
    assert shell.commands() == ["echo 1", "echo 2"]
