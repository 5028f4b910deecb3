"""Every command and API call, on a small input and on ten times as much.

Usage: python benchmarks/scale.py [--cpu] [--rows REGEX] [CASE...], such as `scale.py live --rows 'resume --all'`

Time and memory should grow no faster than the input. Run whole, it also fails if a command or a call has no row.
"""

import argparse
import json
import os
import random
import re
import shutil
import sys
import time
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rig import DPTY, KINDS, SIZE, Rig, Terminal, plain, print_table
from stopwatch import Stopwatch, cells

import dpty
from dpty.cli import cli
from dpty.store import events, history, journal, state
from dpty.timestamps import timestamp

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import scripted_claude

WIDE = ["漢字", "かな", "한글", "é", "e\u0301", "👩‍💻", "🎉", "שלום", "\u200b", "ok"]
OUTPUTS = KINDS | {
    "wide text": lambda chance: " ".join(chance.choices(WIDE, k=chance.randint(3, 40))) + "\n",
    "one line": lambda chance: plain(chance).replace("\n", " "),
    "progress bars": lambda chance: "".join(f"\r\x1b[K{n}% {'#' * (n // 3)}" for n in range(100)) + "\n",
    "repainted lines": lambda chance: (
        "\x1b[2K\x1b[1A" * 3 + "".join(plain(chance) for _ in range(chance.randint(3, 4)))
    ),
    "a fixed header": lambda chance: "\x1b7\x1b[2;40r\x1b8" + "".join(plain(chance) for _ in range(20)),
    "clearing": lambda chance: "\x1b[H\x1b[2J" + "".join(plain(chance) for _ in range(10)),
}
# These change the login's own services, and their time is the service manager's.
UNTIMED = {"install", "uninstall"}


def exhaust(items):
    deque(items, maxlen=0)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def output_of(kind, size):
    """Different on every run."""
    chance, parts, total = random.Random(), [], 0
    while total < min(size, 1_000_000):
        parts.append(OUTPUTS[kind](chance).encode())
        total += len(parts[-1])
    return b"".join(parts) * round(size / total)


def files_of(session):
    return state.SessionFiles(session.home, session.id)


def ended(client, name, command=("true",)):
    session = client.create(command, name=name, size=SIZE)
    session.wait()
    session.stop()
    return session


def script(rig, name, text):
    (rig.root / "bin" / name).write_text(text)
    (rig.root / "bin" / name).chmod(0o755)


def sessions(watch, count):
    """{:,} ended sessions beside one shell"""
    rig, client = watch.rig, watch.client
    live, model = client.create(["bash", "--norc"], name="live"), ended(client, "ended", ["seq", "200"])
    keepers = rig.root / "state/keepers"
    for number in range(1, count):
        record = shutil.copytree(keepers / model.id, keepers / f"{number:08x}") / "record.toml"
        name = f"{WIDE[number % 3]} {number}"
        record.write_text(record.read_text().replace(model.id, f"{number:08x}").replace('"ended"', f'"{name}"'))
    watch.program("`python -c 'import click'`", [sys.executable, "-c", "import click"])
    for line in (
        *("--help", "help ls", "completion bash", "ls", "ls -q", "ls --json", "ls --attention", "status", "doctor"),
        *("events", "events --json", "requests", "history", "grep 199", "resume --all", "send live true"),
        *("run live true", "screen live", "screen ended", "logs live", "wait ended", "set live -l a=b"),
        *("rename live live", "tag-agent ended abc", "detach live", "reload live", "restart live", "new -d --rm true"),
    ):
        watch.command(line)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "scale", "version": "1"}}
    (rig.root / "hello").write_text(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}) + "\n"
    )
    watch.command("mcp", stdin=rig.root / "hello")
    for name in ("list", "status", "latest", "history", "requests", "close"):
        watch.call(f"Client.{name}", getattr(client, name))
    watch.call("Client.get", lambda: client.get("live"))
    watch.call("Client.overview", lambda: next(client.overview()))
    watch.call("Client.events", lambda: exhaust(client.events()))
    watch.call("Client.grep", lambda: exhaust(client.grep("199")))
    watch.call("Client.create", lambda: client.create(["true"], rm=True))
    for name in ("info", "screen", "detach", "mark_seen", "requests", "reload", "restart"):
        watch.call(f"Session.{name}", getattr(live, name))
    watch.call("Session.run", lambda: live.run("true"), before=lambda: live.run("true"))
    watch.call("Session.send", lambda: live.send("true"))
    watch.call("Session.preview", lambda: next(live.preview()))
    watch.call("Session.set", lambda: live.set(name="live"))
    watch.call("Session.tag", lambda: model.tag("def"))
    watch.call("Session.stop", live.stop, before=live.resume)
    watch.call("Session.resume", live.resume, before=live.stop)
    watch.call("Session.forget", client.get("00000001").forget, repeats=1)
    watch.command("forget --ended", repeats=1)
    watch.call("Client.forget_ended", client.forget_ended, repeats=1)


def live(watch, count):
    """{:,} live shells"""
    rig, client = watch.rig, watch.client
    with ThreadPoolExecutor(3) as pool:
        names = [f"shell-{number}" for number in range(count)]
        exhaust(pool.map(lambda name: client.create(name=name), names))
    for line in ("ls", "status", "doctor", "grep ready"):
        watch.command(line)
    watch.command("wait", names[0], "ready", *(f"--and={each}" for each in names[1:]))
    watch.call("Client.wait", lambda: client.wait(names, "ready", first=True))
    watch.command("reload", repeats=1)
    watch.command("resume --all", before=rig.kill_all, repeats=1)
    watch.call("Client.resume_all", lambda: exhaust(client.resume_all()))
    watch.command("stop --all", repeats=1)
    watch.call("Client.stop_all", client.stop_all, repeats=1)
    watch.command("resume", *names, before=client.stop_all, repeats=1)
    watch.command("forget -f", *names, repeats=1)


def output(kind, watch, megabytes):
    """{} MB of"""
    session, data = ended(watch.client, "it"), output_of(kind, megabytes * 1e6).replace(b"\n", b"\r\n")
    writer, began = journal.Writer(files_of(session).folder.child(journal.OUTPUT), 1 << 26, SIZE), time.time() - 3600
    for at in range(0, len(data), 1 << 16):
        writer.append(data[at : at + (1 << 16)], began + at / len(data) * 3600)
    writer.close()
    for line in ("logs it", "logs it -n 10", "logs it -t", "screen it"):
        watch.command(line)
    watch.command("grep -i absent", status=1)
    if kind == "coloured logs":
        for line in ("logs it --raw", "logs it --since 1m", "grep retry", "grep retry --json", "grep -C2 retry.ok"):
            watch.command(line)
        watch.command("logs it --reader one", repeats=1)
        watch.command("wait it absent", status=125)
        watch.call("Session.output", lambda: exhaust(session.output()))


def flood(watch, megabytes):
    """{} MB through a live shell"""
    rig, shell = watch.rig, watch.client.create(["bash", "--norc"], name="it", size=SIZE)
    for kind in ("coloured logs", "wide text", "one line", "progress bars"):
        (rig.root / (name := kind.replace(" ", "-"))).write_bytes(output_of(kind, megabytes * 1e6))
        watch.command(f"run it cat {name}", repeats=1)
    watch.call("Session.wait", lambda: shell.wait("end0"), before=lambda: shell.send("cat coloured-logs; echo end$?"))
    shell.run("cat coloured-logs")
    for line in ("logs it --command -1", "screen it --scrollback", "screen it --scrollback --ansi"):
        watch.command(line)
    watch.call("Session.command_output", shell.command_output)


def records(watch, count):
    """{:,} commands, events and resizes on record"""
    shell = ended(watch.client, "it", ["bash", "--norc", "-ic", "exit"])
    files, chance, now = files_of(shell), random.Random(), time.time()
    commands, writer = history.Writer(files.folder), journal.Writer(files.folder.child(journal.OUTPUT), 1 << 26, SIZE)
    for number in range(count):
        at, line = writer.end, f"git commit -m '{chance.choice(WIDE)} {number}'"
        commands.start(at, line, "/", timestamp(now - count + number))
        writer.append(plain(chance).replace("\n", "\r\n").encode(), now - count + number)
        commands.end(at, writer.end, 5, number % 2)
        writer.mark(size=(chance.randint(80, 200), 40))
        events.append(files, "activity", line, activity="idle", activity_since=timestamp(now), attention=None)
    writer.close()
    for line in ("history it", "history --failed --json", "logs it --command -1", "events it", "events --json"):
        watch.command(line)
    for line in ("logs it", "logs it -n 10", "grep retry", "screen it"):
        watch.command(line)
    watch.call("Session.history", shell.history)


def conversation(watch, turns):
    """{:,} turns of a scripted claude"""
    rig = watch.rig
    script(rig, "claude", f"#!{sys.executable}\n{Path(scripted_claude.__file__).read_text()}")
    agent = watch.client.create(["claude"], name="it")
    agent.ask("first")
    with next(rig.root.glob(".claude/projects/*/*.jsonl")).open("a") as file:
        file.write((scripted_claude.line("user", "old 漢字") + scripted_claude.ending("word " * 300)) * turns)
    for line in ("ask it hello", "transcript it", "transcript it --json", "transcript it --last", "grep heard"):
        watch.command(line)
    watch.call("Session.ask", lambda: agent.ask("hello"))
    watch.call("Session.transcript", lambda: exhaust(agent.transcript()))
    watch.call("Session.last_reply", agent.last_reply, before=lambda: time.sleep(0.3))  # it waits for a flush
    watch.command("hibernate it", before=lambda: agent.ask("hello"), repeats=1)
    watch.call("Session.hibernate", agent.hibernate, before=lambda: agent.ask("hello"), repeats=1)
    watch.command("send it hello", before=agent.hibernate, repeats=1)


def requests(watch, count):
    """{} open requests"""
    rig, client = watch.rig, watch.client
    asked = {"hook_event_name": "PermissionRequest", "tool_name": "Bash", "tool_input": {"command": "ls 漢字 " * 99}}
    (rig.root / "asked").write_text(json.dumps(asked))
    hook = f"{sys.executable} -I -S {Path(dpty.__file__).parent}/hook.py"
    script(rig, "claude", f"#!/bin/sh\nfor n in $(seq {count}); do {hook} < asked & done; cat")
    client.create(["claude"])
    until(lambda: len(client.requests()) == count)
    ids = [each.id for each in client.requests()]
    watch.command("requests")
    watch.command("approve", ids[0], repeats=1)
    watch.command("deny", ids[1], repeats=1)
    watch.call("Client.approve", lambda: client.approve(ids[2]), repeats=1)
    watch.call("Client.deny", lambda: client.deny(ids[3]), repeats=1)


def terminal(watch, size):
    """a terminal of {0[0]}x{0[1]}, with full scrollback"""
    rig, client = watch.rig, watch.client
    client.create(["sh", "-c", f"cat {rig.sample('coloured logs', 2e6)}; echo @@@; cat"], name="it", size=SIZE).wait(
        "@@@"
    )
    client.create(["sh"], name="shell")

    def attach():
        with Terminal(rig, [DPTY, "attach", "it"], size) as shown:
            return shown.expect(b"@@@") - shown.began, 0

    def switch(line):
        with Terminal(rig, [DPTY, "attach", "shell"], size) as shown:
            shown.drain(0.4)
            began = time.perf_counter()
            shown.type(f"{line}\r".encode())
            return shown.expect(b"@@@") - began, 0

    watch.measure("`attach it`", attach)
    watch.measure("`switch it`", partial(switch, f"{DPTY} switch it"))
    watch.measure(
        "`Client.switch`", partial(switch, f"{sys.executable} -c 'import dpty; dpty.Client().switch(\"it\")'")
    )
    watch.command("screen it --ansi")


def paste(watch, megabytes):
    """{} MB of input"""
    for kind in ("plain logs", "wide text", "one line"):
        (text := watch.rig.root / "text").write_bytes(output_of(kind, megabytes * 1e6) + b"@@@")
        session = watch.client.create(["sh", "-c", "stty raw -echo; echo up; exec cat"], name=kind.replace(" ", "-"))
        session.wait("up")
        line = f"{DPTY} send {session.id} - && {DPTY} wait {session.id} @@@"
        watch.program(f"`send -` of {kind}, until echoed", ["/bin/sh", "-c", line], stdin=text, repeats=1)


def pipe(watch, count):
    """{:,} lines in pipe mode"""
    lines = watch.rig.root / "lines"
    lines.write_text("".join(json.dumps({"type": "delta", "n": n, "text": "word " * 30}) + "\n" for n in range(count)))
    session = watch.client.create(["cat"], name="it", pipe=True)
    session.send(lines.read_bytes()[: 1 << 22].rpartition(b"\n")[0])
    watch.command("attach it", stdin=lines, repeats=1)
    for line in ("logs it", "screen it --scrollback", "grep 9,"):
        watch.command(line)
    watch.call("Session.frames", lambda: exhaust(session.frames()))
    watch.call(
        "Session.acknowledge", lambda: [session.acknowledge("a", each) for each in session.frames("a")], repeats=1
    )


def transcripts(watch, count):
    """{:,} codex transcripts"""
    for number in range(count):
        folder = watch.rig.root / f".codex/sessions/2026/{number % 12 + 1:02}/{number % 29:02}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"rollout-2026-01-01T00-00-00-{(newest := uuid.uuid4())}.jsonl").write_text("{}\n")
    script(watch.rig, "codex", "#!/bin/sh\nexec cat")
    watch.client.create(["codex"], name="it").tag(str(newest))
    watch.command("restart it")


CASES = {
    "sessions": (sessions, 100, 1000),
    "live": (live, 20, 200),
    **{kind.split()[-1 if kind.startswith("a ") else 0]: (partial(output, kind), 1, 10) for kind in OUTPUTS},
    "flood": (flood, 2, 20),
    "records": (records, 500, 5000),
    "conversation": (conversation, 2000, 20_000),
    "requests": (requests, 4, 40),
    "terminal": (terminal, (120, 40), (400, 120)),
    "paste": (paste, 1, 10),
    "pipe": (pipe, 10_000, 100_000),
    "transcripts": (transcripts, 1000, 10_000),
}


def measure(case, size, options):
    with Rig() as rig:
        (rig.root / "bin").mkdir()
        rig.env["PATH"] = f"{rig.root}/bin:/usr/bin:/bin"  # no real agent is run
        os.environ.clear()
        os.environ.update(rig.env)
        os.chdir(rig.root)
        watch = Stopwatch(rig, options.rows, uses_cpu_time=options.cpu)
        case(watch, size)
        return watch.rows


def without_rows(labels):
    names = [*cli.list_commands(None)]
    names += [
        f"{kind.__name__}.{name}" for kind in (dpty.Client, dpty.Session) for name in vars(kind) if name[0] != "_"
    ]
    return sorted({*names} - {re.split("[` ]", label)[1] for label in labels} - UNTIMED)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rows", default="", metavar="REGEX", help="only the rows that match")
    parser.add_argument("--cpu", action="store_true", help="the command's own CPU time, for a machine that is not idle")
    options, labels = parser.parse_args(), []
    for name in options.cases or CASES:
        case, *sizes = CASES[name]
        small, large = (measure(case, size, options) for size in sizes)
        what = f"{output.__doc__} {case.args[0]}" if isinstance(case, partial) else case.__doc__
        heading = [f"{name}: {what.format(sizes[1])}", "A tenth (ms)", "All (ms)", "Growth", "Memory (MB)"]
        print_table(heading, [[label, *cells(small[label], large[label])] for label in small])
        labels += small
    if not (options.cases or options.rows) and (missing := without_rows(labels)):
        sys.exit(f"no row times {', '.join(missing)}")


if __name__ == "__main__":
    main()
