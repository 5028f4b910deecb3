"""`dpty install`, and keepers under a real systemd user manager."""

import contextlib
import os
import plistlib
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from dpty.console import install
from dpty.system import systemd
from tests.support.driver import DPTY, until
from tests.support.xterm import require

SYSTEMD = "/lib/systemd/systemd"
AWKWARD = ' "50%h" $HOME \\ é;\n'


@pytest.fixture(autouse=True)
def no_real_logind(dpty):
    dpty.script("loginctl", 'echo "$@" >> "$HOME/loginctl"')


@pytest.fixture
def manager(dpty):
    """Starts a user manager, as a boot would, in a cgroup and mount namespace of the test's own."""
    hierarchies = [Path(mount.mountpoint) for mount in psutil.disk_partitions(all=True) if mount.fstype == "cgroup2"]
    require(os.path.exists(SYSTEMD), "systemd")
    if not (hierarchies and os.access(hierarchies[0], os.W_OK)):
        pytest.skip("a user manager needs a cgroup, which only root can make here")
    cgroup, runtime = hierarchies[0] / f"dpty-test-{os.getpid()}", dpty.root / "run"
    runtime.mkdir(mode=0o700)
    dpty.env["XDG_RUNTIME_DIR"] = str(runtime)
    setup = "mount -t tmpfs none /run; mkdir -p /run/systemd/system; mount -t cgroup2 none /sys/fs/cgroup"
    start = f"echo $$ > {cgroup}/cgroup.procs; exec unshare --cgroup --mount sh -ec '{setup}; exec {SYSTEMD} --user'"
    running = []

    def control(*words):
        return subprocess.run(["systemctl", "--user", *words], env=dpty.env, capture_output=True, text=True).stdout

    def shut_down():
        dpty.prefix = []
        while running:
            running[0].terminate()
            running.pop().wait()
            for folder, _, _ in os.walk(cgroup, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)

    def boot():
        cgroup.mkdir(exist_ok=True)
        running.append(subprocess.Popen(["sh", "-ec", start], env=dpty.env, stderr=subprocess.DEVNULL))
        until(lambda: control("is-active", "default.target").strip() == "active")
        # Commands run as a service of that manager would, in a cgroup below it.
        dpty.prefix = ["systemd-run", "--user", "--scope", "--quiet", "--collect", "--slice=login"]

    control.boot, control.shut_down = boot, shut_down
    yield control
    shut_down()


def cgroup_of(pid):
    return Path(f"/proc/{pid}/cgroup").read_text().splitlines()[-1]


def test_sessions_outlive_a_logout_and_the_unit_and_return_at_boot(dpty, manager):
    dpty.env["DPTY_HOME"] += AWKWARD
    manager.boot()
    assert "Lingering is on" in dpty("install")
    assert manager("is-enabled", "dpty").strip() == "enabled"
    session, stopped = dpty.shell(), dpty.shell()
    dpty("stop", stopped)
    dpty("send", session, "cd /tmp")
    keeper = dpty.reach(session, cwd="/tmp")["keeper_pid"]
    assert f"/dpty-{session}-" in cgroup_of(keeper)
    manager("stop", "login.slice")
    assert dpty.info(session)["keeper_pid"] == keeper

    manager.shut_down()
    assert dpty.info(session)["status"] == "lost"
    manager.boot()
    back = until(lambda: (info := dpty.reach(session, status="running", cwd="/tmp"))["pid"] and info)
    keeper = back["keeper_pid"]
    assert f"/dpty-{session}-" in cgroup_of(keeper) == cgroup_of(back["holder_pid"])
    manager("restart", "dpty")
    manager("stop", "dpty")
    assert [info["keeper_pid"] for info in dpty.sessions()] == [keeper, None]
    assert "Removed" in dpty("uninstall")
    assert "dpty.service" not in manager("list-unit-files")


def test_the_unit_passes_systemds_own_check_whatever_the_paths(dpty):
    require(shutil.which("systemd-analyze"), "systemd-analyze")
    dpty.env |= {"DPTY_HOME": dpty.env["DPTY_HOME"] + AWKWARD, "XDG_RUNTIME_DIR": str(dpty.root)}
    for _ in range(2):
        assert "no systemd user manager" in dpty.error("install")
    unit = dpty.home / ".config/systemd/user/dpty.service"
    checked = subprocess.run(
        ["systemd-analyze", "--user", "--man=no", "verify", unit], env=dpty.env, capture_output=True
    )
    assert (checked.returncode, checked.stderr) == (0, b"")
    assert "FAULT  reboot: no systemd user manager" in dpty("doctor", status=1)
    dpty("uninstall")
    assert not list(dpty.home.rglob("dpty.service"))


def test_install_and_doctor_go_by_where_the_manager_looks(dpty, manager):
    manager.boot()
    dpty.env["XDG_CONFIG_HOME"] = str(dpty.home / "dot files")  # as a shell's profile would, unknown to the manager
    unread = dpty.home / "dot files/systemd/user/dpty.service"
    unread.parent.mkdir(parents=True)
    unread.touch()
    assert f"systemd does not have {unread} enabled" in dpty("doctor", status=1)
    dpty("install")
    assert (manager("show", "-P", "UnitFileState", "dpty").strip(), unread.exists()) == ("enabled", False)
    assert "resumes lost sessions" in dpty("doctor")
    assert "run dpty install again" in dpty("doctor", status=1, env={"DPTY_HOME": str(dpty.root / "other")})
    (dpty.home / ".config/systemd/user/default.target.wants/dpty.service").unlink()
    manager("daemon-reload")
    assert "run dpty install again" in dpty("doctor", status=1)

    manager.shut_down()
    manager.boot()  # this one has the variable
    dpty("install")
    assert (manager("is-enabled", "dpty").strip(), unread.exists()) == ("enabled", True)


def test_the_unit_tries_again_until_the_network_is_up(dpty, manager):
    manager.boot()
    dpty("install")
    program = "test -e ~/offline && { echo >> ~/offline; exit 1; }; echo up; exec cat"
    session = dpty.new("sh", "-c", program, options=["--restart", "on-failure"])
    dpty.wait(session, "up")
    manager.shut_down()
    (dpty.home / "offline").touch()
    manager.boot()
    until(lambda: any("could not be brought back" in event["reason"] for event in dpty.events(session)))
    (dpty.home / "offline").unlink()
    until(lambda: dpty("logs", session).split().count("up") == 2)


def test_a_process_killed_for_memory_does_not_take_its_scope_along(dpty, manager):
    manager.boot()
    if subprocess.run([*dpty.prefix, "-p", "OOMPolicy=continue", "true"], env=dpty.env).returncode:
        pytest.skip("this systemd has no OOMPolicy for scopes")
    scope = cgroup_of(dpty.info(dpty.new("cat"))["keeper_pid"]).rpartition("/")[2]
    assert manager("show", "-P", "OOMPolicy", scope).strip() == "continue"


def test_an_older_manager_still_gives_a_scope(dpty):
    (dpty.root / "systemd").mkdir()
    (dpty.root / "systemd/private").touch()
    old = 'case "$*" in *OOMPolicy*) exit 1;; esac; touch "$XDG_RUNTIME_DIR/given"; shift 6; exec "$@"'
    dpty.script("systemd-run", old)
    dpty.script("busctl", "echo b true")
    dpty.new("cat", env={"XDG_RUNTIME_DIR": str(dpty.root)})
    assert (dpty.root / "given").exists()


def test_doctor_advises_resume_all_only_for_what_that_resumes(dpty):
    dpty.new("sleep", "600", options=["-n", "once"])
    dpty.power_cut()
    report = dpty("doctor")
    assert "session once: not resumed with the rest" in report and "interrupted; run dpty resume --all" not in report
    dpty.shell()
    dpty.power_cut()
    assert "1 interrupted; run dpty resume --all" in dpty("doctor")


def test_doctor_warns_of_an_agent_that_works_above_the_state_directory(dpty):
    dpty.script("agy", 'test "$1" = --version || exec cat')
    dpty.new("agy", options=["-n", "safe"])
    dpty.new("agy", options=["-n", "above", "-C", dpty.root])
    dpty.shell("-C", dpty.root)
    (warning,) = [line for line in dpty("doctor").splitlines() if "holds the state directory" in line]
    assert warning.startswith("advice session above:")


def test_a_manager_that_refuses_a_scope_does_not_stop_a_session(dpty):
    (dpty.root / "systemd").mkdir()
    (dpty.root / "systemd/private").touch()
    dpty.script("systemd-run", 'touch "$XDG_RUNTIME_DIR/asked"; exit 1')
    dpty.script("busctl", "echo b true")
    session = dpty.new("cat", env={"XDG_RUNTIME_DIR": str(dpty.root)})
    assert dpty.info(session)["status"] == "running" and (dpty.root / "asked").exists()


@pytest.mark.parametrize(
    ("cgroup", "lingers", "kills", "stays"),
    [
        ("session-3.scope", False, False, True),
        ("session-3.scope", True, False, False),
        ("session-3.scope", False, True, False),
        ("x.service", False, False, False),
    ],
)
def test_a_keeper_stays_in_its_login_only_where_that_outlives_the_manager(monkeypatch, cgroup, lingers, kills, stays):
    monkeypatch.setattr(systemd, "is_lingering", lambda: lingers)
    monkeypatch.setattr(systemd, "logout_kills_processes", lambda: kills)
    assert systemd.is_safer_in_login(f"0::/user.slice/user-1000.slice/{cgroup}\n") == stays


def test_the_launchd_agent_keeps_text_as_text():
    job = plistlib.loads(install.plist_text((DPTY, "resume"), {"DPTY_HOME": "<a> & 'b'"}).encode())
    assert (job["EnvironmentVariables"], job["AbandonProcessGroup"]) == ({"DPTY_HOME": "<a> & 'b'"}, True)
    assert job["ProcessType"] == "Interactive"


@pytest.mark.parametrize(("context", "level"), [("Aqua", "ok"), ("Background", "advice")])
def test_doctor_warns_of_a_macos_context_without_the_keychain(dpty, context, level):
    dpty.script("launchctl", f'test "$1" = managername && echo {context}')
    assert f"{level:<6} keychain" in dpty("doctor", status=None)
