"""Other hosts: each a real sshd on loopback with a home of its own, behind a relay that can spoil the link."""

import contextlib
import getpass
import os
import queue
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

import psutil

from tests.support.driver import DPTY, Driver, until
from tests.support.xterm import require

SSH, SSHD = shutil.which("ssh"), shutil.which("sshd", path="/usr/sbin:/usr/bin")


class _Flow:
    """One connection through a relay."""

    def __init__(self, near):
        self.sockets, self.is_dead = [near], False

    def close(self):
        self.is_dead = True
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Relay:
    """`delay` is in seconds each way, and `rate` in bytes a second. What exceeds the rate queues without limit."""

    def __init__(self, target):
        self.delay, self.rate = 0.0, None
        self.connections = 0  # made so far
        self._target, self._flows, self._is_refusing = target, [], False
        self._passing = threading.Event()
        self._passing.set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        _in_thread(self._accept)

    def cut(self, *, refuse=False):
        """End every connection, so that both sides know. With `refuse`, new ones too until `restore`."""
        self._is_refusing = refuse
        for flow in [*self._flows]:
            flow.close()

    def silence(self):
        """Pass nothing and tell nobody. No connection made before `restore` ever works again."""
        self._passing.clear()
        for flow in [*self._flows]:
            flow.is_dead = True

    def stall(self):
        """Hold what the present connections send until `restore`. New ones are as for `silence`."""
        self._passing.clear()

    def restore(self):
        self._is_refusing = False
        self._passing.set()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut(refuse=True)
        self._passing.set()

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                flow = _Flow(self._listener.accept()[0])
                self.connections += 1
                self._flows.append(flow)
                _in_thread(self._serve, flow)

    def _serve(self, flow):
        with flow.sockets[0] as near, contextlib.suppress(OSError):
            if not self._passing.is_set():
                while near.recv(65536):
                    pass
            elif not self._is_refusing:
                time.sleep(2 * self.delay)  # TCP's own handshake
                with socket.create_connection(("127.0.0.1", self._target)) as far:
                    flow.sockets.append(far)
                    for each in flow.sockets:
                        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    back = _in_thread(self._carry, flow, far, near)
                    self._carry(flow, near, far)
                    back.join()
        self._flows.remove(flow)

    def _carry(self, flow, source, sink):
        def deliver():
            with contextlib.suppress(OSError):
                for due, data in iter(on_the_way.get, None):
                    time.sleep(max(0, due - time.monotonic()))
                    if not flow.is_dead and self._passing.wait() and not flow.is_dead:
                        sink.sendall(data)
                if not flow.is_dead:
                    sink.shutdown(socket.SHUT_WR)

        on_the_way, free_at = queue.SimpleQueue(), 0
        deliverer = _in_thread(deliver)
        with contextlib.suppress(OSError):
            while data := source.recv(1400 if self.rate else 65536):
                free_at = max(free_at, time.monotonic()) + (len(data) / self.rate if self.rate else 0)
                on_the_way.put((free_at + self.delay, data))
        on_the_way.put(None)
        deliverer.join()


def _in_thread(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def keygen(path):
    path.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", path.name, "-f", path], check=True)


class Host:
    """`dpty` drives its sessions directly, not over ssh. Its command is in ~/.local/bin, which sshd's PATH lacks."""

    def __init__(self, name, root, user_key):
        root.mkdir()
        self.name, self.dpty = name, Driver(root)
        self.command = self.dpty.home / ".local/bin/dpty"
        self.command.parent.mkdir(parents=True)
        self.command.symlink_to(DPTY)
        (self.dpty.home / ".profile").write_text(f"PS1='ready$ ' PATH={self.dpty.env['PATH']} PROFILE=read\n")
        self.key, self.authorized_keys, self.log = root / "host-key", root / "authorized_keys", root / "sshd.log"
        shutil.copy(f"{user_key}.pub", self.authorized_keys)
        self._claim = socket.socket()  # it never listens, so sshd can share the port, and nothing else is given it
        self._claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._claim.bind(("127.0.0.1", 0))
        self.port = self._claim.getsockname()[1]
        self.relay, self._sshd = Relay(self.port), None
        self._logins, self._launcher = ["PasswordAuthentication=no", "KbdInteractiveAuthentication=no"], []
        self.change_key()

    @property
    def logins(self):
        return self.log.read_text().count("Accepted ")

    def change_key(self):
        """Start sshd with a new host key."""
        keygen(self.key)
        self._restart_sshd()

    def want_password(self, method):
        """Gives a new password, which only this sshd knows, and which it then asks for instead of a key."""
        require(os.geteuid() == 0 and shutil.which("openssl"), "root and openssl")
        password, shadow, pam = os.urandom(12).hex(), self.key.with_name("shadow"), self.key.with_name("pam")
        hashed = subprocess.check_output(["openssl", "passwd", "-6", "-stdin"], input=password, text=True).strip()
        shadow.write_text(f"root:{hashed}:20000:0:99999:7:::\n")
        pam.write_text("auth required pam_unix.so\naccount required pam_permit.so\nsession required pam_permit.so\n")
        mounts = f'mount --bind {shadow} /etc/shadow && mount --bind {pam} /etc/pam.d/sshd && exec "$@"'
        self._launcher = ["unshare", "--mount", "sh", "-c", mounts, "sh"]
        self._logins = ["UsePAM=yes", "PermitRootLogin=yes", f"AuthenticationMethods={method}"]
        self._restart_sshd()
        return password

    def _restart_sshd(self):
        self._stop_sshd()
        self.log.write_text("")
        env = " ".join(f"{name}={self.dpty.env[name]}" for name in ("HOME", "DPTY_HOME", "SHELL", "LANG"))
        settings = [f"ListenAddress=127.0.0.1:{self.port}", f"AuthorizedKeysFile={self.authorized_keys}"]
        settings += [
            "StrictModes=no",
            "PidFile=none",
            "PermitUserRC=no",
            "AcceptEnv=LC_*",
            "MaxStartups=200",
            f"SetEnv={env}",
        ]
        options = ["-D", "-f", os.devnull, "-h", self.key, "-E", self.log]
        options += [f"-o{setting}" for setting in settings + self._logins]
        self._sshd = subprocess.Popen([*self._launcher, SSHD, *options])
        until(lambda: "listening" in self.log.read_text(), describe=self.log.read_text)

    def close(self):
        self.relay.close()
        self._stop_sshd()
        self._claim.close()
        for process in self.dpty.processes():  # a job waits some seconds for its client to come back
            with contextlib.suppress(psutil.NoSuchProcess):
                if {"_job", "_call"} & {*process.cmdline()}:
                    process.kill()
        self.dpty.close()

    def _stop_sshd(self):
        if self._sshd:
            self._sshd.terminate()
            self._sshd.wait()


class Network:
    """Writes an `ssh` into `folder_on_path` that knows only these hosts, and reads nobody's own set-up."""

    def __init__(self, root, folder_on_path):
        require(SSH and SSHD, "sshd")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.root, self.hosts, self._agents = root, [], []
        self.key, self.config, self.known_hosts = root / "user-key", root / "ssh_config", root / "known_hosts"
        keygen(self.key)
        self._entries = ""
        self._write_config()
        self.ssh = folder_on_path / "ssh"
        self.ssh.write_text(f'#!/bin/sh\nexec {SSH} -F {self.config} "$@"\n')
        self.ssh.chmod(0o755)

    def host(self, name="box", *settings):
        """`settings` are lines of its entry in the ssh config."""
        host = Host(name, self.root / f"host{len(self.hosts)}", self.key)
        self.hosts.append(host)
        with self.known_hosts.open("a") as known:
            known.write(f"{name} {Path(f'{host.key}.pub').read_text()}")
        self.alias(name, host, *settings)
        return host

    def alias(self, name, host, *settings):
        """Another name for a host."""
        way = ["HostName 127.0.0.1", f"Port {host.relay.port}", f"HostKeyAlias {host.name}", "ProxyCommand none"]
        self._entries += "\n  ".join([f"Host {name}", *settings, *way]) + "\n"
        self._write_config()

    def _write_config(self):
        """Any other name leads to a proxy that fails, so it is never even looked up."""
        usual = [f"User {getpass.getuser()}", f"IdentityFile {self.key}", "IdentitiesOnly yes", "ProxyCommand false"]
        usual += [f"UserKnownHostsFile {self.known_hosts}", f"GlobalKnownHostsFile {os.devnull}", "UpdateHostKeys no"]
        self.config.write_text(self._entries + "\n  ".join(["Host *", *usual]) + "\n")

    def agent(self, key_name):
        """The environment of a new ssh-agent that holds a new key of that name."""
        keygen(key := self.root / key_name)
        env = {"SSH_AUTH_SOCK": f"{key}.sock"}
        self._agents.append(subprocess.Popen(["ssh-agent", "-D", "-a", f"{key}.sock"], stdout=subprocess.DEVNULL))
        until(lambda: subprocess.run(["ssh-add", "-q", key], env=env, capture_output=True).returncode == 0)
        return env

    def close(self):
        with contextlib.ExitStack() as stack:
            for host in self.hosts:
                stack.callback(host.close)
            for agent in self._agents:
                agent.terminate()
                agent.wait()
