"""Fifty sessions under random attach, resize, flood, kill and stop; then what is left behind.

Usage: python benchmarks/soak.py [SECONDS]. Exits 1 on a leak or a fault.
"""

import collections
import contextlib
import fcntl
import os
import random
import struct
import sys
import termios
import time

import psutil
from rig import DPTY, Rig, Terminal

import dpty


def census(client):
    """The most descriptors, threads and MB of private memory that any keeper holds at rest."""
    for info in client.list():
        client.get(info.id).screen()  # its keeper may have left
    time.sleep(4)
    keepers = [psutil.Process(info.keeper_pid) for info in client.list()]
    facts = [(each.num_fds(), each.num_threads(), round(each.memory_full_info().uss / 1e6, 1)) for each in keepers]
    return tuple(map(max, zip(*facts, strict=True)))


def main(duration):
    chance, done = random.Random(1), collections.Counter()
    with Rig() as rig, contextlib.ExitStack() as cleanup:
        os.environ.update(rig.env)
        client, sample, terminals = dpty.Client(), rig.sample("coloured logs", 2_000_000), []
        sessions = [client.create(restart="always") for _ in range(50)]

        def level():
            for session in sessions:
                session.resume()
                session.send(f"cat {sample}; echo level$?")
                session.wait(r"level0\n[^\n]*\$ \n?\Z", timeout=60)
            return census(client)

        def attach(session):
            terminals.append(
                Terminal(rig, [DPTY, "attach", session.id], (chance.randint(20, 200), chance.randint(5, 60)))
            )
            if len(terminals) > 8:
                terminals.pop(chance.randrange(8)).__exit__()

        def resize(_session):
            for terminal in terminals[:2]:
                fcntl.ioctl(
                    terminal.fd,
                    termios.TIOCSWINSZ,
                    struct.pack("4H", chance.randint(5, 60), chance.randint(20, 200), 0, 0),
                )

        def kill(pid):
            if pid:
                psutil.Process(pid).kill()

        actions = {
            "attach": attach,
            "resize": resize,
            "flood": lambda session: session.send(f"cat {sample}"),
            "kill program": lambda session: kill(session.info().pid),
            "kill keeper": lambda session: kill(session.info().keeper_pid),
            "kill holder": lambda session: kill(session.info().keeper_pid and session.info().holder_pid),
            "reload": lambda session: session.reload(),
            "stop": lambda session: session.stop(),
        }
        cleanup.callback(lambda: [terminal.__exit__() for terminal in terminals])
        before, deadline = level(), time.monotonic() + duration
        while time.monotonic() < deadline:
            (action,), session = chance.choices(list(actions), [20, 20, 20, 4, 2, 0.5, 1, 0.5]), chance.choice(sessions)
            session.resume()
            with contextlib.suppress(dpty.Ended, psutil.NoSuchProcess):
                actions[action](session)
            done[action] += 1
            for terminal in terminals[2:]:  # the first two stall
                with contextlib.suppress(OSError):
                    terminal.drain(0.01)
        cleanup.close()
        after = level()
        problems = [event.reason for event in client.events() if event.event == "problem"]
        for session in sessions:
            session.stop()
        left = rig.processes()
    print(f"actions: {dict(done)}\n(descriptors, threads, MB) before: {before}, after: {after}")
    print(f"processes left: {len(left)}\nproblems: {problems}")
    return bool(left or problems or after[:2] > before[:2] or after[2] > 2 * before[2])


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 600))
