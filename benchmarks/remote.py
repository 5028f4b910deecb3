"""A remote attach beside plain ssh, ssh -t tmux, autossh and mosh, through a real sshd on loopback.

Usage: python benchmarks/remote.py [--rounds N] [PART...]
The parts are outage, echo, throughput and interrupt; the default is all of them. Peers that are not on PATH are left
out. The outage and Ctrl-C cross a relay with a round trip of 30 ms. Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import os
import re
import select
import shlex
import shutil
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from rig import DPTY, Rig, Terminal, print_table

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.network import Network

DELAY, OUTAGE, LINES = 0.015, 8, 200
PRINTER = """
import os, sys, time
print("begun", flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.01)
for count in range(200):
    print(f"line{count:03d}-{'abcdefghijklmnopqrstuvwxyz'[count % 26] * 9}", flush=True)
    time.sleep(0.03)
print("@@@", flush=True)
time.sleep(600)
"""


class Bench:
    def __init__(self, rig):
        self.rig = rig
        for name in ("bin", "net"):
            (rig.root / name).mkdir()
        self.network = Network(rig.root / "net", rig.root / "bin")
        rig.env |= {"PATH": f"{rig.root}/bin:{rig.env['PATH']}", "AUTOSSH_PATH": str(self.network.ssh)}
        rig.env["AUTOSSH_GATETIME"] = "0"
        (rig.root / ".config/dpty").mkdir(parents=True)
        (rig.root / ".config/dpty/config.toml").write_text('alerts = "none"')  # it would log in while echoes are timed
        (rig.root / "tmux.conf").write_text("set -g history-limit 10000\nset -g status off\n")

    def host(self, *, delay=None):
        """With no delay, ssh goes straight to sshd, since the relay would be what was timed."""
        name = self.rig.name()
        host = self.network.host(name)
        if delay is None:
            self.network.alias(name := self.rig.name(), host, f"Port {host.port}")
        host.relay.delay, host.alias = delay or 0, name
        return host

    def start(self, peer, host, command, mosh_port=None):
        """The command line that shows `command`, running on the host."""
        name = self.rig.name()
        script = self.rig.root / name
        script.write_text(f"#!/bin/sh\n{command}\n")
        script.chmod(0o755)
        tmux = [
            "tmux",
            "-S",
            f"{script}.sock",
            "-f",
            f"{self.rig.root}/tmux.conf",
            "new",
            "-A",
            "-s",
            name,
            str(script),
        ]
        if peer == "dpty":
            return [DPTY, "attach", f"{host.alias}:{host.dpty.new(script, options=('--size', '120x40'))}"]
        if peer == "mosh + tmux":
            server = ["mosh-server", "new", "-i", "127.0.0.1", "--", *tmux]
            port, key = re.search(rb"CONNECT (\d+) (\S+)", self.rig.run("ssh", host.alias, shlex.join(server))).groups()
            return ["env", f"MOSH_KEY={key.decode()}", "mosh-client", "127.0.0.1", mosh_port(int(port))]
        alive = ["-oServerAliveInterval=5", "-oServerAliveCountMax=3"]
        return {
            "ssh": ["ssh", "-t", host.alias, script],
            "ssh -t tmux": ["ssh", "-t", host.alias, shlex.join(tmux)],
            "autossh + tmux": ["autossh", "-M", "0", *alive, "-t", host.alias, shlex.join(tmux)],
        }[peer]

    def opened(self, peer, host, command):
        terminal = Terminal(self.rig, self.start(peer, host, f"echo begun; {command}"))
        terminal.expect(b"begun", timeout=15)
        terminal.type(b"" if peer == "ssh" else b"\x1b[?62;22c")
        terminal.drain(0.4)
        return terminal


class Datagrams:
    """What the relay is to ssh, for mosh."""

    def __init__(self):
        self.is_silent = False

    def to(self, port):
        near = socket.socket(type=socket.SOCK_DGRAM)
        near.bind(("127.0.0.1", 0))

        def carry():
            server, client = ("127.0.0.1", port), None
            while True:
                data, source = near.recvfrom(65536)
                client = client if source == server else source
                if not self.is_silent:
                    threading.Timer(DELAY, near.sendto, (data, client if source == server else server)).start()

        threading.Thread(target=carry, daemon=True).start()
        return near.getsockname()[1]


def read_until(terminal, mark, seconds):
    seen, deadline = b"", time.monotonic() + seconds
    with contextlib.suppress(OSError):
        while mark not in seen and (left := deadline - time.monotonic()) > 0:
            seen += os.read(terminal.fd, 1 << 16) if select.select([terminal.fd], [], [], left)[0] else b""
    return seen


def outage(bench, _options):
    """The peers sit through it side by side, each with a host of its own."""

    def measure(host, terminal, go, datagrams):
        with terminal:
            terminal.expect(b"begun", timeout=15)
            terminal.drain(1)
            host.relay.silence()
            datagrams.is_silent = True
            go.touch()
            read_until(terminal, b"@@@", OUTAGE)
            host.relay.restore()
            datagrams.is_silent, began = False, time.perf_counter()
            seen = read_until(terminal, b"@@@", 20)
            took = f"{time.perf_counter() - began:.2f}" if b"@@@" in seen else "never"
            return [took, f"{len({*re.findall(rb'line[0-9]{3}', seen)})} of {LINES}"]

    (printer := bench.rig.root / "printer.py").write_text(PRINTER)
    peers = ["dpty", "ssh -t tmux", "autossh + tmux", "mosh + tmux"]
    peers, jobs = [peer for peer in peers if peer == "dpty" or shutil.which(peer.split()[0])], []
    for peer in peers:
        host, go, datagrams = bench.host(delay=DELAY), bench.rig.root / bench.rig.name(), Datagrams()
        argv = bench.start(peer, host, f"exec {sys.executable} {printer} {go}", datagrams.to)
        jobs.append((host, Terminal(bench.rig, argv), go, datagrams))
    with ThreadPoolExecutor(len(jobs)) as pool:
        rows = [[peer, *found] for peer, found in zip(peers, pool.map(lambda job: measure(*job), jobs), strict=True)]
    print_table([f"After {OUTAGE} s of silence", "Live again (s)", "Lines that reach the terminal"], rows)


def compare(bench, options, label, host, measure, digits):
    results = {peer: [] for peer in ("dpty", "ssh", "ssh -t tmux")}
    for _ in range(options.rounds):
        for peer, values in results.items():
            values += measure(peer)
            host.dpty("stop", "--all", status=None)
    return [label, *(f"{median(values):.{digits}f}" for values in results.values())]


def echo(bench, options):
    def measure(peer):
        times = []
        with bench.opened(peer, host, "stty raw -echo; exec cat") as terminal:
            for count in range(200):
                key, began = b"#%&_"[count % 4 :][:1], time.perf_counter()
                terminal.type(key)
                times.append((terminal.expect(key) - began) * 1e3)
                terminal.drain(0.005)
        return times

    host = bench.host()
    yield compare(bench, options, "Echo, keys 5 ms apart, median (ms)", host, measure, 2)


def throughput(bench, options):
    host = bench.host()
    for kind in ("coloured logs", "redraws"):
        sample = bench.rig.sample(kind, 16_000_000)

        def measure(peer, sample=sample):
            with bench.opened(peer, host, f"read go; cat {sample}; echo; echo @@@; sleep 5") as terminal:
                began = time.perf_counter()
                terminal.type(b"\r")
                return [sample.stat().st_size / 1e6 / (terminal.expect(b"@@@") - began)]

        yield compare(bench, options, f"Throughput, {kind} (MB/s)", host, measure, 1)


def interrupt(bench, _options):
    """Plain ssh is given up on after five seconds."""
    sample, host = bench.rig.sample("plain logs", 4_000_000), bench.host(delay=DELAY)
    host.relay.rate = 125_000
    for label, flood in (("logs", f"while cat {sample}; do :; done"), ("random text", "base64 /dev/urandom")):

        def measure(peer, flood=flood):
            with bench.opened(peer, host, f"trap 'echo; echo @@@; sleep 9' INT; read go; {flood}") as terminal:
                terminal.type(b"\r")
                terminal.drain(2)
                began = time.perf_counter()
                terminal.type(b"\3")
                seen = read_until(terminal, b"@@@", 5)
                took = time.perf_counter() - began
                host.relay.cut()
                return f"{took:.2f}" if b"@@@" in seen else "over 5"

        yield [f"Ctrl-C in a flood of {label} at 1 Mbit/s (s)", *map(measure, ("dpty", "ssh", "ssh -t tmux"))]


def main():
    parts = {part.__name__: part for part in (outage, echo, throughput, interrupt)}
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("parts", nargs="*", default=[*parts])
    options = parser.parse_args()
    with Rig() as rig:
        bench = Bench(rig)
        try:
            rows = [row for name in options.parts for row in parts[name](bench, options) or ()]
        finally:
            for host in bench.network.hosts:
                host.relay.cut(refuse=True)
            rig.kill_all()
            bench.network.close()
        print_table(["", "dpty", "ssh", "ssh -t tmux"], rows)


if __name__ == "__main__":
    main()
