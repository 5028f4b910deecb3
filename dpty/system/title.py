"""What `ps` and `pkill` see of this process. Left alone it is Python, and an agent's `pkill python` would end it."""

import sys

_ARGUMENTS = slice(45, 47)  # where they start and end, among the fields of /proc/PID/stat that follow the name


def set_title(*words: str) -> None:
    """Call before starting any thread. The title is cut to the length of the original command line."""
    if sys.platform != "linux":
        from setproctitle import setproctitle  # it imports logging, which a holder could not afford on Linux

        setproctitle(" ".join(words))
        return
    try:
        with open("/proc/self/comm", "wb", buffering=0) as name:
            name.write(words[0].encode())
        with open("/proc/self/stat", "rb", buffering=0) as stat:
            start, end = map(int, stat.read().rpartition(b")")[2].split()[_ARGUMENTS])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(start)
            memory.write("\0".join(words).encode(errors="surrogateescape")[: end - start - 1].ljust(end - start, b"\0"))
    except OSError:
        pass  # a hardened kernel may forbid it, and a name is no reason not to run
