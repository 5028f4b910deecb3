"""`dpty grep` beside a loop of `dpty logs | grep`, over ended sessions whose journals are in the page cache.

Usage: searching.py [--quick]. The loop is timed on the first 100 MB or so, since it takes each session on its own.
"""

import json
import os
import resource
import subprocess
import sys
import time

import psutil
from rig import DPTY, SIZE, Rig, print_table

from dpty.store import journal
from dpty.system.folder import Folder

MB = 1_000_000
DISTINCT = 4
NEEDLE = b"kernel: \x1b[31mseg\x1b[mfault at 0\r\n"
PATTERNS = {"rare": ["segfault"], "rare, -i": ["-i", "SegFault at [0-9]+"], "common": ["timeout"]}
LOOP = 'for id in $IDS; do "$0" logs "$id" | grep -E "$@"; done; true'


def fill(rig, kind, count, size):
    """Each journal is written as a keeper would, at 100 kB a second. To spare the disk, sessions share files."""
    data = rig.sample(kind, size).read_bytes().replace(b"\n", b"\r\n") + NEEDLE
    ids = [rig.dpty("new", "-d", "--size", "{}x{}".format(*SIZE), "--", "true") for _ in range(count)]
    rig.dpty("stop", *ids)
    folders = [rig.root / "state/keepers" / each / journal.OUTPUT for each in ids]
    for number, folder in enumerate(folders):
        if number >= DISTINCT:
            for path in folders[number % DISTINCT].iterdir():
                (folder / path.name).unlink(missing_ok=True)
                os.link(path, folder / path.name)
            continue
        writer = journal.Writer(Folder(str(folder)), max(64 * MB, 2 * size), SIZE)
        for second, at in enumerate(range(0, len(data), 100_000)):
            writer.append(data[at : at + 100_000], time.time() - 3600 + second)
        writer.close()
    return ids, len(data)


def measure(rig, argv, **env):
    """Seconds, seconds of CPU, lines, and the peak memory of all its processes."""
    before, began, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    process = psutil.Popen(argv, env=rig.env | env, stdout=subprocess.PIPE)
    counter = subprocess.Popen(["wc", "-l"], stdin=process.stdout, stdout=subprocess.PIPE)
    process.stdout.close()
    while True:
        try:
            lines = int(counter.communicate(timeout=0.2)[0])
            break
        except subprocess.TimeoutExpired:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
            except psutil.Error:
                continue
    process.wait()
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, lines, peak


def first_result(rig):
    began = time.perf_counter()
    with subprocess.Popen([DPTY, "grep", "--json", "timeout"], env=rig.env, stdout=subprocess.PIPE) as process:
        assert "timeout" in json.loads(process.stdout.readline())["line"]
        return time.perf_counter() - began


def rows(rig, kind, count, size):
    ids, each_bytes = fill(rig, kind, count, size)
    looped = ids[: max(1, 100 * MB // size)]
    for name, words in PATTERNS.items():
        seconds, cpu, lines, peak = measure(rig, [DPTY, "grep", *words])
        loop, loop_cpu, loop_lines, _ = measure(rig, ["sh", "-c", LOOP, DPTY, *words], IDS=" ".join(looped))
        assert lines * len(looped) == loop_lines * count > 0
        speed, loop_speed = count * each_bytes / seconds / MB, len(looped) * each_bytes / loop / MB
        yield [
            f"{count} × {size // MB} MB of {kind}, {name}",
            f"{speed:.0f}",
            f"{loop_speed:.0f}",
            f"{speed / loop_speed:.1f}",
            f"{count * each_bytes / cpu / MB:.0f} / {len(looped) * each_bytes / loop_cpu / MB:.0f}",
            f"{peak / MB:.0f}",
            f"{first_result(rig) * 1000:.0f}" if name == "common" else "",
        ]
    rig.clear()


def main():
    shapes = [(20, 10 * MB)] if "--quick" in sys.argv else [(20, 10 * MB), (20, 100 * MB)]
    heading = ["Search", "grep (MB/s)", "Loop (MB/s)", "Ratio", "MB per CPU second", "Memory (MB)", "First line (ms)"]
    with Rig() as rig:
        kinds = ("plain logs", "coloured logs")
        print_table(heading, [row for shape in shapes for kind in kinds for row in rows(rig, kind, *shape)])


if __name__ == "__main__":
    main()
