"""The search of one session at a time. It runs in a child, which a pattern may hang and output may crash."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dpty.api.clock import Clock
from dpty.api.feed import segments, stored
from dpty.api.sieve import Picked, Sieve
from dpty.api.stamping import Stamper, runs, stamped, untimed
from dpty.api.text import Manner, Place, as_shown, harmless
from dpty.errors import Conflict, DptyError, NotFound
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles
from dpty.timestamps import unix_time

OUTPUT, TRANSCRIPT, CAVEAT, PROBLEM, DONE = "output", "transcript", "caveat", "problem", "done"
Position = tuple[int, int]  # an offset in the journal, and how many pieces of text had come at it
Step = tuple[str, list[Picked], str, Position]  # one of the above, lines, a message, and how far it has got

_STEP_BYTES, _BIG_BYTES = 128 * 1024, 4 * 1024 * 1024
_SLOW_BYTES, _FEW_SECONDS = 16 * 1024, 8  # the first is for each second


def _scout(files: SessionFiles, end: int, sieve: Sieve, is_guarded: bool) -> Iterator[int]:
    """The end of each entry during which a matching line was on the screen, found with no regard to time."""
    size = files.stored_status().size
    stamper = Stamper(size, untimed, is_guarded=is_guarded, may_lag=False)
    for text, place in as_shown(stored(files, 0, end), size, Manner(place=Place()), drawer=stamper):
        has_matched = any([sieve.feed(*run) for run in runs(text)])  # noqa: C419 (it must be fed them all)
        if place and (has_matched or sieve.has_match(stamper.ungiven())):
            yield place.offset
    if sieve.finish():
        yield end


def _is_slow(files: SessionFiles, clock: Clock) -> bool:
    seconds = clock.seconds_with_output()
    return seconds > _FEW_SECONDS and sum(end - start for start, end in segments(files)) < seconds * _SLOW_BYTES


class ScoutedClock(Clock):
    """Reading the screen for each second of slow output takes longer than drawing it all twice. So a scout goes ahead,
    and only the entries in which it saw a match get their times."""

    def __init__(self, files: SessionFiles, since: int, ends: Iterator[int]) -> None:
        super().__init__(files, since=since)
        self._ends = ends
        self.next_end = next(ends, None)

    def cut(self, start: int, data: bytes) -> Iterator[tuple[int, bytes]]:
        end = start + len(data)
        while self.next_end is not None and self.next_end < end:
            self.next_end = next(self._ends, None)
        return super().cut(start, data) if self.next_end == end else untimed(start, data)


class Scanner:
    def __init__(self, home: str, regex: str, flags: int, context: int, since: int) -> None:
        self._home, self._pattern, self._context, self._since = home, re.compile(regex, flags), context, since
        self._steps: Iterator[Step] = iter(())
        bytes(_BIG_BYTES)  # once it has freed this much, glibc stops handing each buffer back to the kernel

    def start(self, session_id: str, end: int, crashed_after: Position | None) -> Step:
        """After a crash it goes over the same output with a guard, and gives only what is new."""
        self._steps = self._scan(session_id, end, crashed_after)
        return self.step()

    def step(self) -> Step:
        return next(self._steps, (DONE, [], "", (0, 0)))

    def _scan(self, session_id: str, end: int, crashed_after: Position | None) -> Iterator[Step]:
        for source in (OUTPUT, TRANSCRIPT):
            try:
                files = SessionFiles(self._home, session_id)
                yield from self._output(files, end, crashed_after) if source == OUTPUT else self._said(files, end)
            except NotFound:
                continue
            except (DptyError, OSError) as error:
                yield PROBLEM, [], f"cannot search the {source}: {error}", (end + 1, 0)

    def _output(self, files: SessionFiles, end: int, crashed_after: Position | None) -> Iterator[Step]:
        clock, sieve = Clock(files, since=self._since), Sieve(self._pattern, self._context, self._since)
        picked: list[Picked] = []
        position, reported, is_guarded = (0, 0), 0, bool(crashed_after)
        may_match = not self._since or clock.has_recent()
        if may_match and not (self._context or files.stored_status().pipe) and _is_slow(files, clock):
            clock = ScoutedClock(files, self._since, _scout(files, end, Sieve(self._pattern, 0, 0), is_guarded))
            may_match = clock.next_end is not None

        def source() -> Iterator[Entry]:
            nonlocal position
            for entry in stored(files, 0, end):
                position = max(position, (entry.at + len(entry.data), 0))
                yield entry

        if may_match:
            for text, _ in stamped(files, source(), clock, Manner(), is_guarded=is_guarded):
                position = position[0], position[1] + 1
                fresh = [each for run in runs(text) for each in sieve.feed(*run)]
                if not crashed_after or position > crashed_after:
                    picked += fresh
                if picked and (not reported or position[0] - reported >= _STEP_BYTES):
                    yield OUTPUT, picked, "", position
                    picked, reported = [], position[0]
        if picked := picked + sieve.finish():
            yield OUTPUT, picked, "", (end + 1, 0)
        if caveat := clock.caveat():
            yield CAVEAT, [], caveat, (end + 1, 0)

    def _said(self, files: SessionFiles, end: int) -> Iterator[Step]:
        record = files.record()
        if not (record.agent_session_id or record.earlier):
            return
        from dpty.api import conversation

        sieve = Sieve(self._pattern, self._context, self._since)
        try:
            for message in conversation.messages(files):
                text = harmless(message.text.encode()).removesuffix(b"\n") + b"\n"
                if picked := sieve.feed(int(unix_time(message.time)), text):
                    yield TRANSCRIPT, picked, "", (end + 1, 0)
        except Conflict:
            return  # its agent keeps no record that can be read
