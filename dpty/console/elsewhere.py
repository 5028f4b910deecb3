"""Any command on another host. Its words go there as they were typed, and its output and status come back."""

from __future__ import annotations

import codecs
import os
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial

from dpty import checks
from dpty.console.output import complain, give_up, wants_colour, write
from dpty.errors import DptyError
from dpty.remote import address, repeats, stream
from dpty.remote.job import Job, Route
from dpty.store import state

_PASS_ON_A_STATUS = ("wait", "run", "ask")
_LASTING = (*_PASS_ON_A_STATUS, "logs", "events", "mcp", "attach")
_ONLY_READ = ("ls", "list", "ps", "status", "screen", "logs", "grep", "wait", "events", "requests", "history")
_NEED_THIS_END = ("new", "attach", "a", "switch", "doctor")
_OF_A_WHOLE_LOG = re.compile(r"[^-].*|-[ft]+|--follow|--raw|--timestamps")
_OF_ONE_SESSION = ("send", "screen", "logs", "ask", "run", "transcript", "approve", "deny")


def run_if_plain(words: Sequence[str]) -> int | None:
    """The usual forms need no parsing here, which saves importing click twice. None for any other."""
    if words[0] == "-H" and words[2:] and words[2].isalpha() and words[2] not in _NEED_THIS_END:
        end_jobs_on_signals(words[2])
        return run(words[1], words[2:])
    if words[0] in _OF_ONE_SESSION:
        host, there = address.locate(state.default_home(), words[1])
        if host and there[:1].isalnum():
            end_jobs_on_signals(words[0])
            return run(host, [words[0], there, *words[2:]])
    return None


def run(host: str, words: Sequence[str], references: Mapping[str, str | None] | None = None) -> int:
    """`references` is for `store.visit`."""
    name, flags = words[0], words[1 : words.index("--")] if "--" in words else words[1:]
    # Any other command leaves stdin alone, so that it can be used in a loop that reads from there.
    reads_stdin = name in ("mcp", "attach") or (name in ("send", "ask") and "-" in words)
    reads_stdin |= name == "tag-agent" and len(words) < 3 and not os.isatty(0)
    order = {
        "words": [*words],
        "references": references,
        "terminal": os.get_terminal_size(1) if os.isatty(1) else None,
        "colour": wants_colour(),
    }
    stdout = partial(write) if "--raw" in flags and name == "logs" else _writer(1)
    writers = {stream.OUTPUT: stdout, stream.ERRORS: _writer(2) if name == "attach" else _complainer(host)}
    try:
        job = Job(
            route(host),
            order,
            source=0 if reads_stdin else None,
            lasts=name in _LASTING,
            only_reads=name in _ONLY_READ,
            starts_over=name == "wait" and "--new" not in flags,
            repeats=_repeats(name, flags),
            sessions=[word.removeprefix(f"{host}:") for word in words[1:] if word and name != "events"],
            limit=_time_limit(flags) if name in _PASS_ON_A_STATUS else None,
        )
        with closing(job.run()) as pieces:
            for kind, data in pieces:
                writers[kind](data)
        for writer in writers.values():
            writer(b"")
        return job.status or 0
    except DptyError as error:
        status = give_up(error)
        return status if name in _PASS_ON_A_STATUS else 1


def route(host: str) -> Route:
    """While a person may be logging in, what ssh says is shown: it may ask for a key to be touched."""
    is_watched = os.isatty(2)

    def tell(why: str | None) -> None:
        if is_watched:
            complain(why or f"{host} is back")

    notice = _writer(2) if is_watched else None
    return Route(state.default_home(), address.check_host(host), prompts=True, on_outage=tell, on_notice=notice)


def end_jobs_on_signals(command: str) -> None:
    """Otherwise the host would take this process's death for an outage, and keep a wait or a follower for a day."""

    def leave(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP) if command in _LASTING else ():
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, leave)


def by_host(references: Sequence[str]) -> dict[str | None, dict[str, str]]:
    """For each host, with None for this machine, what each of its references means there."""
    found: dict[str | None, dict[str, str]] = {}
    for reference in references:
        host, there = address.locate(state.default_home(), reference)
        found.setdefault(host, {})[reference] = there
    return found


def run_on_each(words: Sequence[str], places: dict[str | None, dict[str, str]], here: Callable[[], int]) -> int:
    """Each host is given the whole command, and told which of the sessions are its own."""
    end_jobs_on_signals(words[0])
    others = dict.fromkeys(reference for own in places.values() for reference in own)
    parts = [partial(run, host, words, others | own) for host, own in places.items() if host]
    if len(places) == 1:
        return parts[0]()
    if words[0] == "grep":  # a match anywhere is a success, and lines must not be mixed
        return min([part() for part in [here] * (None in places) + parts])
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(len(parts))
    running = [pool.submit(part) for part in parts]
    try:
        status = here() if None in places else 0
    except DptyError as error:
        complain(str(error))
        status = 1
    return max(status, *(each.result() for each in running))


def _repeats(name: str, flags: Sequence[str]) -> repeats.Events | repeats.Log | None:
    """With `-n`, `--since` or `--reader`, a log would begin somewhere else the second time."""
    if name == "logs" and all(map(_OF_A_WHOLE_LOG.fullmatch, flags)):
        return repeats.Log()
    return repeats.Events() if name == "events" else None


def _time_limit(flags: Sequence[str]) -> float | None:
    given = re.findall(r"\0--timeout[\0=]([^\0]*)", "\0".join(["", *flags]))
    try:
        return checks.check_seconds(float(given[-1])) if given else None
    except (ValueError, DptyError):
        return None  # the host will say what is wrong with it


def _writer(fd: int) -> Callable[[bytes], None]:
    if not os.isatty(fd):
        return partial(write, fd=fd)
    text = Harmless()
    return lambda data: write(text.feed(data), fd)


def _complainer(host: str) -> Callable[[bytes], None]:
    """An attach to a pipe session has no use for this, since its errors are the program's."""
    show = _writer(2)

    def reword(found: re.Match[bytes]) -> bytes:
        from dpty.remote import advice

        return os.fsencode(f"dpty: {advice.from_host(host, os.fsdecode(found[1]))}")

    return lambda data: show(re.sub(rb"(?m)^dpty: (.*)", reword, data) if data else data)


class Harmless:
    """Makes a host's output fit for a terminal: text and colours pass, and every other command is spelt out. No I/O."""

    _PARTS = re.compile(
        r"(\x1b\[[0-9;:]{0,64}m|[\n\r\t]+)|\x1b\]8;[^\a\x1b\n]{0,2048}(?:\a|\x1b\\)|(\x1b|[^\x1b\n\r\t]+)"
    )
    _UNFINISHED = re.compile(r"\x1b(?:\[[0-9;:]{0,64}|\](?:8(?:;[^\a\x1b\n]{0,2048}\x1b?)?)?)?\Z")

    def __init__(self) -> None:
        self._decoder, self._held = codecs.getincrementaldecoder("utf-8")("replace"), ""

    def feed(self, data: bytes) -> bytes:
        """Empty `data` is the end."""
        text = self._held + self._decoder.decode(data, not data)
        cut = (
            match.start() if data and (match := self._UNFINISHED.search(text, max(0, len(text) - 2100))) else len(text)
        )
        self._held = text[cut:]
        return self._PARTS.sub(lambda part: part[1] or checks.visible(part[2] or ""), text[:cut]).encode()
