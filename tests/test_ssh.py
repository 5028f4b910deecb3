"""Through a real sshd on loopback."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.driver import until
from tests.support.xterm import require

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin")


@pytest.fixture
def login(dpty):
    """Returns a function that runs a command over a new connection, forwarding a new agent with the named key."""
    require(SSHD, "sshd")
    keys = dpty.root / "keys"
    keys.mkdir()

    def keygen(name):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", keys / name], check=True)

    keygen("host")
    keygen("user")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    settings = (
        f"ListenAddress=127.0.0.1:{port} AuthorizedKeysFile={keys}/user.pub StrictModes=no PidFile=none PermitUserRC=no"
    )
    options = [f"-o{setting}" for setting in settings.split()]
    servers = [
        subprocess.Popen(
            [
                SSHD,
                "-D",
                "-f",
                os.devnull,
                "-h",
                keys / "host",
                "-E",
                keys / "log",
                f"-oSetEnv=HOME={dpty.home}",
                *options,
            ]
        )
    ]
    until(lambda: (keys / "log").exists() and "listening" in (keys / "log").read_text())

    def login(key, command):
        keygen(key)
        agent = {"SSH_AUTH_SOCK": str(keys / f"{key}.sock")}
        servers.append(subprocess.Popen(["ssh-agent", "-D", "-a", agent["SSH_AUTH_SOCK"]], stdout=subprocess.DEVNULL))
        until(lambda: subprocess.run(["ssh-add", "-q", keys / key], env=agent, capture_output=True).returncode == 0)
        env = " ".join(f"{name}='{value}'" for name, value in dpty.env.items())
        trust = [
            "-F",
            os.devnull,
            "-oStrictHostKeyChecking=no",
            f"-oUserKnownHostsFile={keys}/known",
            "-i",
            keys / "user",
        ]
        remote = [f"{getpass.getuser()}@127.0.0.1", f"env {env} DISPLAY={key} {command}"]
        return dpty.terminal(*trust, "-A", "-t", "-p", port, *remote, program="ssh", env=agent)

    (dpty.home / ".profile").write_text(f"PS1='ready$ ' PATH={dpty.env['PATH']} PROFILE=read")
    yield login
    for server in servers:
        server.terminate()
        server.wait()


@pytest.mark.parametrize("depth", [0, 120], ids=["usual", "deep state directory"])
def test_a_session_survives_the_link_and_reaches_each_new_agent(dpty, login, depth):
    dpty.env["DPTY_HOME"] += "x" * depth
    first = login("first-key", "dpty attach -c main")
    first.expect(r"ready\$")
    first.type("ssh-add -l\r")
    first.expect("first-key")
    os.kill(first.pid, signal.SIGKILL)
    pid = dpty.reach("main", attached=False, status="running")["pid"]

    second = login("second-key", "dpty attach main")
    second.expect(rb"first-key(.|\n)*\x1b7")
    second.type('ssh-add -l; . "$DPTY_HOME/keepers/$DPTY_SESSION/login.sh"; echo display=$DISPLAY\r')
    second.expect("second-key .ED25519(.|\n)*display=second-key")
    assert dpty.info("main")["pid"] == pid

    dpty.kill_keeper("main")
    third = login("third-key", "sh -c 'dpty resume --all; read line'")
    third.expect("resumed main")
    dpty("send", "main", "ssh-add -l")
    dpty.wait("main", "third-key")


@pytest.mark.parametrize("is_remote_command", [True, False], ids=["remote command", "typed after logging in"])
def test_a_shell_reads_the_profile_only_if_nothing_has_yet(dpty, login, is_remote_command):
    terminal = login("key", "dpty attach -c main" if is_remote_command else "bash --norc")
    if not is_remote_command:
        terminal.expect(r"ready\$")
        terminal.type("dpty attach -c main\r")
    until(lambda: [info for info in dpty.sessions() if info["attached"]])
    dpty("send", "main", "echo [$PROFILE]")
    dpty.wait("main", r"\[read\]" if is_remote_command else r"\[\]")
    assert dpty.info("main")["kind"] == "shell"
