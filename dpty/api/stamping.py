"""The same lines as `logs` gives, each with its time, and sooner where the output is simple.

Stamped text is text with stamps in it, each of which holds until the next. A line's time is the second since which it
has stood on the screen as it finally reads.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from dpty.api.clock import Clock, as_local
from dpty.api.text import Manner, Model, Pieces, as_shown, earlier_than, render, whole_lines
from dpty.screen.simple import text_of
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles
from dpty.store.times import UNKNOWN

Cut = Callable[[int, bytes], Iterable[tuple[int, bytes]]]  # as `Clock.cut`

_PIECE = 32 * 1024


def stamp(second: int, text: bytes) -> bytes:
    """No text holds a NUL of its own."""
    return b"\0%d\0%b" % (second, text) if text else b""


def runs(stamped: bytes) -> Iterator[tuple[int, bytes]]:
    parts = stamped.split(b"\0")
    return zip(map(int, parts[1::2]), parts[2::2], strict=True)


def untimed(_at: int, data: bytes) -> Iterator[tuple[int, bytes]]:
    yield UNKNOWN, data


def stamped(
    files: SessionFiles, source: Iterable[Entry], clock: Clock, manner: Manner, *, is_guarded: bool = True
) -> Pieces:
    """Without `is_guarded`, output that crashes libghostty ends this process."""
    status = files.stored_status()
    if status.pipe:
        return _stamped_lines(whole_lines(clock.split(source), manner), clock)
    stamper = Stamper(status.size, clock.cut, is_guarded=is_guarded, may_lag=not manner.place)
    return as_shown(source, status.size, manner, earlier_than(files, manner), stamper)


def render_quickly(files: SessionFiles, source: Iterable[Entry], raw: bool, manner: Manner) -> Pieces:
    """As `text.render`."""
    status = files.stored_status()
    if raw or status.pipe:
        yield from render(files, source, raw, manner)
        return
    stamper = Stamper(status.size, untimed, is_guarded=True, may_lag=not manner.place)
    with closing(as_shown(source, status.size, manner, earlier_than(files, manner), stamper)) as pieces:
        for piece, place in pieces:
            yield b"".join(text for _, text in runs(piece)), place


def render_timed(
    files: SessionFiles, source: Iterable[Entry], raw: bool, manner: Manner, *, clock: Clock, shows_times: bool
) -> Pieces:
    """As `text.render`, less what is older than the clock's `since`."""
    if raw:
        for text, place in render(files, clock.split(source), True, manner):
            yield text if clock.now >= clock.since else b"", place
        return
    is_line_start = True
    with closing(stamped(files, source, clock, manner)) as pieces:
        for piece, place in pieces:
            parts = []
            for second, text in runs(piece):
                if second >= clock.since:
                    lead = f"{as_local(second)} ".encode() if shows_times else b""
                    parts += [lead * is_line_start, text[:-1].replace(b"\n", b"\n" + lead), text[-1:]]
                    is_line_start = text.endswith(b"\n")
            yield b"".join(parts), place


def _stamped_lines(pieces: Pieces, clock: Clock) -> Pieces:
    for text, place in pieces:
        yield stamp(clock.now, text), place


class Stamper:
    """Stands in for a `Renderer`, and gives stamped text.

    Simple lines wait in a queue. Once a screenful has followed one, nothing can rewrite it. If the terminal is then
    *flowing*, with its cursor on a blank last row and no mode set that would alter text, it need never see that line.
    Whatever else comes, the terminal is first shown the queue, which leaves it as if it had seen everything.
    """

    def __init__(self, size: tuple[int, int], cut: Cut, *, is_guarded: bool, may_lag: bool) -> None:
        """`save` and `ungiven` are only for one that may not lag, whose queue is empty between entries."""
        from dpty.api.renderer import Renderer, Unguarded

        self._model: Model = Renderer(size) if is_guarded else Unguarded(size)
        (self._cols, self._rows), self._cut, self._may_lag = size, cut, may_lag
        self._out: list[bytes] = []
        self._queue: deque[tuple[int, bytes, bytes, int]] = deque()  # time, output, its text, lines (up to a screenful)
        self._queued_lines = self._drawn_lines = 0  # the second counts simple ones in a row
        self._is_flowing = False
        self._begun, self._begun_at = b"", UNKNOWN  # the start of a line, after the queue
        self._drawn_at = UNKNOWN
        self._standing: dict[bytes, deque[int]] = {}  # times of the lines on the screen that are older than that

    def close(self) -> None:
        self._model.close()

    def load(self, saved: bytes) -> bool:
        return self._model.load(saved)

    def save(self) -> bytes:
        return self._model.save()

    def feed(self, data: bytes) -> bytes:
        return self._model.feed(data)

    def begin(self, data: bytes, at: int) -> None:
        for second, part in self._cut(at, data):
            self._take(second, part)
        if not self._may_lag:
            self._settle()

    def collect(self) -> bytes:
        out, self._out = self._out, []
        return b"".join(out)

    def call(self, method: str, *arguments: object) -> bytes:
        self._settle()
        if method == "resize":
            self._cols, self._rows = map(int, map(str, arguments))
        self._give(self._model.call(method, *arguments))
        return self.collect()

    def ungiven(self) -> bytes:
        """The lines that are still on the screen, unstamped."""
        return self._model.call("ungiven")

    def _take(self, now: int, data: bytes) -> None:
        start = 0
        if self._begun:
            start = data.find(b"\n") + 1
            text = text_of(self._begun + data[:start], self._cols) if start else None
            if text is None:
                self._settle()
                start = 0
            else:
                is_unchanged = text.strip() and text == text_of(self._begun + b"\r\n", self._cols)
                self._enqueue(self._begun_at if is_unchanged else now, self._begun + data[:start], text)
                self._begun = b""
        taken, last = start, data.rfind(b"\n") + 1
        while start < last:
            end = data.find(b"\n", start + _PIECE) + 1 or last
            if (text := text_of(lines := data[start:end], self._cols)) is not None:
                self._draw_after_queue(now, data[taken:start])
                self._enqueue(now, lines, text)
                taken = end
            start = end
        self._draw_after_queue(now, data[taken:last])
        self._begun, self._begun_at = data[last:], now

    def _draw_after_queue(self, now: int, data: bytes) -> None:
        if data:
            self._settle()
            self._draw(now, data)

    def _enqueue(self, second: int, lines: bytes, text: bytes) -> None:
        rows, queue = self._rows, self._queue
        count = text.count(b"\n", 0, 256 * rows)
        count = text.count(b"\n") if count < rows else rows
        queue.append((second, lines, text, count))
        self._queued_lines += count
        while self._queued_lines - queue[0][3] >= rows:
            second, lines, text, count = queue.popleft()
            self._queued_lines -= count
            if self._is_flowing and not all(each[2].isspace() for each in queue):
                self._out.append(stamp(second, text))
                continue
            self._is_flowing = False  # the terminal must see the last line with text, whose gap it remembers
            self._draw(second, lines)
            self._drawn_lines += count
            if self._drawn_lines >= rows:
                self._drawn_lines = 0
                self._is_flowing = bool(self._model.call("is_flowing", self._cols, rows, text[-256:]))
                if self._is_flowing:
                    self._give(self._model.call("give_above_cursor"))

    def _settle(self) -> None:
        for second, lines, _, _ in self._queue:
            self._draw(second, lines)
        if self._begun:
            self._draw(self._begun_at, self._begun)
        self._queue.clear()
        self._begun, self._is_flowing, self._queued_lines, self._drawn_lines = b"", False, 0, 0

    def _draw(self, second: int, data: bytes) -> None:
        if second != self._drawn_at:
            standing: dict[bytes, deque[int]] = defaultdict(deque)
            for line in self._model.call("ungiven").splitlines():
                standing[line].append(self._time_of(line))
            self._standing, self._drawn_at = dict(standing), second
        self._give(self._model.feed(data))

    def _time_of(self, line: bytes) -> int:
        if not (seconds := self._standing.get(line)):
            return self._drawn_at
        if len(seconds) == 1:
            del self._standing[line]
        return seconds.popleft()

    def _give(self, text: bytes) -> None:
        lines = text.splitlines() if self._standing else []
        if self._standing.keys().isdisjoint(lines):
            self._out.append(stamp(self._drawn_at, text))
            return
        start = end = 0
        current = self._drawn_at
        for line in lines:
            if (second := self._time_of(line)) != current:
                self._out.append(stamp(current, text[start:end]))
                start, current = end, second
            end += len(line) + 1
        self._out.append(stamp(current, text[start:]))
