"""`dpty wait`. The matching happens here, where a slow pattern cannot hurt the keeper."""

from __future__ import annotations

import codecs
import re
import time

from dpty import checks
from dpty.api.connection import Gone, connect
from dpty.api.feed import Feed, stored_farewell
from dpty.api.text import read_screen
from dpty.errors import Ended, InvalidInput, TimedOut
from dpty.messages import Follow
from dpty.screen import sequences
from dpty.store.state import SessionFiles

_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|[]P_^X][^\a\x1b]*\x1b?|[ -/]*)\Z")
_LOOKBACK = 16 * 1024  # the longest match that is sure to be found across reads
_SCREEN_INTERVAL, _EDGE_SECONDS = 0.1, 0.03


class StreamMatcher:
    """Searches finished lines of output, less escape sequences, however it is split. No I/O."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._held, self._text = b"", ""

    def feed(self, data: bytes) -> bool:
        data, self._held = self._held + data, b""
        if b"\x1b" in data:
            last = data.rfind(b"\x1b")
            if unfinished := _UNFINISHED.search(data, max(0, data.rfind(b"\x1b", 0, last))):
                # Of a long string, such as an image, only the start and a possible terminator matter.
                data, held = data[: unfinished.start()], unfinished[0]
                self._held = held if len(held) < 256 else held[:128] + held[-1:]
            data = sequences.strip(data)
        text = self._text + self._decode(data)
        carriage = "\r" if text.endswith("\r") else ""
        text = text.removesuffix(carriage).replace("\r\n", "\n").replace("\r", "\n")
        end = text.rfind("\n") + 1
        end = len(text) if len(text) - end > _LOOKBACK else end
        match = self._pattern.search(text, 0, end)
        cut = text.find("\n", max(0, end - _LOOKBACK), end) + 1 if end > _LOOKBACK else 0
        self._text = text[cut or max(0, len(text) - 2 * _LOOKBACK) :] + carriage
        return bool(match and match.start() < end)


def wait(
    files: SessionFiles, regex: str | None, activity: str | None, timeout: float | None, *, new: bool, screen: bool
) -> int:
    try:
        pattern = None if regex is None else re.compile(regex, re.MULTILINE)
    except re.error as error:
        raise InvalidInput(f"{regex!r:.80} is not a regular expression: {error}; escape it with \\") from None
    wanted = activity and checks.check_choice("activity", activity, checks.ACTIVITIES)
    deadline = None if timeout is None else time.monotonic() + checks.check_seconds(timeout)
    farewell = None
    if connection := connect(files):
        with connection:
            try:
                feed = Feed(files, connection, None, Follow(output=bool(pattern), hold=True, screen=bool(pattern)))
                if pattern and _await_match(files, feed, pattern, deadline):
                    pattern = None
                if regex is not None and not (pattern or wanted):
                    return 0
                while not feed.farewell:
                    if wanted and feed.activity == wanted:
                        return 0
                    for _ in feed.step(_left(deadline)):
                        _check(deadline)
                farewell = feed.farewell
            except TimeoutError:
                raise TimedOut(f"timed out after {timeout:g} s waiting for session {files.name()}") from None
            except Gone:
                pass
    if pattern and not wanted and _search(pattern, read_screen(files, unwrap=True)):
        return 0
    farewell = farewell or stored_farewell(files)
    ending, code = farewell.end, farewell.exit_code
    if regex is not None or wanted or ending == "lost" or code is None:
        name = files.reference()
        raise Ended(
            f"session {name} is not running ({ending}), so the wait cannot end as asked; see dpty events {name}"
        )
    return code


def _await_match(files: SessionFiles, feed: Feed, pattern: re.Pattern[str], deadline: float | None) -> bool:
    """False if the session ended first. The screen shows what is drawn by moving the cursor, and the last line."""
    stream = StreamMatcher(pattern)
    screen: str | None = feed.first.screen or read_screen(files)
    looked_at, is_stale = time.monotonic(), False
    while not feed.farewell:
        if screen is not None and (match := _search(pattern, screen)):
            if match.end() < len(match.string.rstrip()) or not re.search(r"\$|\\[bZ]", pattern.pattern):
                return True
            time.sleep(_EDGE_SECONDS)  # `1$` must not match the first half of `10`
            if _search(pattern, read_screen(files, unwrap=True)):
                return True
        screen, is_quiet = None, False
        try:
            for entry in feed.step(0 if is_stale else _left(deadline)):
                is_stale = True
                if stream.feed(entry.data):
                    return True
                _check(deadline)
        except TimeoutError:
            _check(deadline)
            is_quiet = True
        if is_stale and (is_quiet or time.monotonic() - looked_at > _SCREEN_INTERVAL):
            screen, looked_at, is_stale = read_screen(files, unwrap=True), time.monotonic(), False
    return stream.feed(b"\n")


def _search(pattern: re.Pattern[str], screen: str) -> re.Match[str] | None:
    return pattern.search(screen) or pattern.search("\n".join(line.rstrip() for line in screen.split("\n")))


def _left(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - time.monotonic()


def _check(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() >= deadline:
        raise TimeoutError
