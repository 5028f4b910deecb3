"""`ls --all-hosts` over 20 hosts, 30 ms away. Usage: python benchmarks/all_hosts.py

The hosts are 20 names for one sshd on loopback: each has a connection of its own, but all share our cores.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from rig import DPTY, Rig, print_table

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.network import Network

HOSTS, SESSIONS, ROUND_TRIP = 20, 5, 0.030


def listing(rig, names, answering):
    """Seconds until the last id is printed, and until the command ends."""
    (rig.root / ".config/dpty/config.toml").write_text(f"hosts = {json.dumps(names)}")
    began, streams = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([DPTY, "ls", "--all-hosts", "-q"], env=rig.env, text=True, **streams) as command:
        ids, at = [], []
        for line in command.stdout:
            ids.append(line)
            at.append(time.perf_counter() - began)
        problems = command.stderr.read().splitlines()
    assert len(ids) == answering * SESSIONS and len(problems) == len(names) - answering, problems
    return at[-1], time.perf_counter() - began


def row(label, runs):
    return [label, *(f"{median(each):.2f} s" for each in zip(*runs, strict=True))]


def main(rig, network):
    live, dead = network.host("live"), network.host("dead")
    for _ in range(SESSIONS):
        live.dpty.new("cat")
    names = [f"host{number}" for number in range(HOSTS)]
    for name in names:
        network.alias(name, live)
    live.relay.delay = ROUND_TRIP / 2
    dead.relay.silence()

    def cold(names, answering):
        live.relay.cut()
        time.sleep(0.3)  # for the shared connections to notice
        return listing(rig, names, answering)

    with_dead = [*names[1:], "dead"]
    rows = [
        row("Cold", [cold(names, HOSTS) for _ in range(3)]),
        row("Warm", [listing(rig, names, HOSTS) for _ in range(5)]),
        row("Warm, one of them dead", [listing(rig, with_dead, HOSTS - 1) for _ in range(2)]),
        row("Cold, one of them dead", [cold(with_dead, HOSTS - 1)]),
        row("Warm, one host alone", [listing(rig, names[-1:], 1) for _ in range(5)]),
    ]
    print_table([f"`ls --all-hosts`, {HOSTS} hosts", "Every live host printed", "Ended"], rows)


if __name__ == "__main__":
    with Rig() as rig:
        for folder in ("bin", "net", ".config/dpty"):
            (rig.root / folder).mkdir(parents=True)
        rig.env["PATH"] = f"{rig.root}/bin:{rig.env['PATH']}"
        network = Network(rig.root / "net", rig.root / "bin")
        try:
            main(rig, network)
        finally:
            network.close()
