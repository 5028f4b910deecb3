"""`dpty wait`. The matching happens on the client's side, where a slow pattern cannot hurt the keeper."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing

from dpty import checks
from dpty.api.deadline import Deadline
from dpty.api.feed import BUSY, Feed, glance, stored, stored_end, stored_farewell
from dpty.api.matching import FOUND, FOUND_AT_EDGE, MISSING, Search
from dpty.api.text import read_screen
from dpty.errors import DptyError, Ended, InvalidInput, TimedOut
from dpty.messages import Follow
from dpty.store.event_readers import Cursor
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles
from dpty.system.child import Child, Died

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.api.renderer import Renderer

States = str | Sequence[str] | None

_END_OF_STRING = re.compile(rb"[^\n\a\x1b]*+(?:\a|\x1b\\)")
_LOOK_INTERVAL, _QUIET_SECONDS = 0.1, 0.03
_GRACE_SECONDS = 0.5  # so that even `--timeout 0` finds what is already there
_DRAWN_BYTES, _FLOOD_BYTES, _KEPT_BYTES = 256 * 1024, 32 * 1024, 16 * 1024


def wait(
    files: SessionFiles, regex: str | None, activity: States, timeout: float | None, *, new: bool, screen: bool
) -> int:
    wanted = check(regex, activity, timeout, new=new, screen=screen)
    deadline = Deadline(timeout)
    has_pattern = regex is not None
    try:
        with ExitStack() as cleanup:
            request = Follow(output=has_pattern, hold=True, screen=has_pattern and not new)
            if feed := Feed.lasting(files, None, request, deadline.left(), outlasts_hibernation=True):
                cleanup.callback(feed.close)
            if regex is not None:
                with closing(Lookout(files, regex, deadline, only_screen=screen)) as lookout:
                    is_found = lookout.follow(feed, new) if feed else not new and lookout.look_back()
                if is_found and not wanted:
                    return 0
            while feed and not feed.farewell:
                if feed.activity in wanted:
                    _refuse_cut_turn(files, feed)
                    return 0
                for _ in feed.step(deadline.left()):
                    deadline.check()
    except TimeoutError:
        raise TimedOut(f"timed out after {timeout:g} s waiting for session {files.name()}") from None
    except Died:
        raise DptyError("the process that searched the output was killed; try again") from None
    farewell = (feed and feed.farewell) or stored_farewell(files)
    ending, code = farewell.end, farewell.exit_code
    if has_pattern or wanted or ending == "lost" or code is None:
        name = files.reference()
        raise Ended(
            f"session {name} is not running ({ending}), so the wait cannot end as asked; see dpty events {name}"
        )
    return code


def _refuse_cut_turn(files: SessionFiles, feed: Feed) -> None:
    """An agent that was started again in the middle of a turn is idle, but has not finished."""
    if feed.activity != "idle":
        return
    if files.status().attention == "interrupted" or (feed.has_lost_track and _has_ended_since_busy(files)):
        name = files.reference()
        raise Ended(f"session {name} did not finish: its turn was cut off; send it a prompt, or attach")


def _has_ended_since_busy(files: SessionFiles) -> bool:
    """Covers what asks for nobody's attention, such as `dpty restart`."""
    for event in reversed(Cursor().read(files)):
        if event.details.get("activity") in BUSY:
            break
        if event.event in ("exit", "restart", "resume", "hibernating"):
            return True
    return False


def check(regex: str | None, activity: States, timeout: float | None, *, new: bool, screen: bool) -> list[str]:
    """Returns the states that are wanted."""
    checks.check_seconds(timeout or 0)
    if new and screen:
        raise InvalidInput("--new and --screen cannot go together; drop one")
    if regex is None and (new or screen):
        raise InvalidInput("--new and --screen say where to look for a pattern; give one")
    try:
        re.compile(regex or "", re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidInput(f"{regex!r:.80} is not a regular expression: {error}; escape it with \\") from None
    states = [activity] if activity and isinstance(activity, str) else activity or ()
    return [checks.check_choice("activity", each, checks.ACTIVITIES) for each in states]


class Lookout:
    """Looks for a pattern in three places.

    All output is searched less its escape sequences. What moving the cursor draws, and the unfinished last line, are
    seen by drawing the latest output on a blank terminal, where there is nothing older to match. And the session's own
    screen is searched if that was asked for, or while a program that had the full screen at the start still has it.
    """

    def __init__(self, files: SessionFiles, regex: str, deadline: Deadline, *, only_screen: bool) -> None:
        status = files.stored_status()
        self._files, self._deadline, self._only_screen = files, deadline, only_screen
        self._size, self._is_pipe = status.size, status.pipe
        self._search = Child(Search, regex)
        self._limit = Deadline(None if (left := deadline.left()) is None else left + _GRACE_SECONDS)
        self._renderer: Renderer | None = None
        self._undrawn: deque[bytes] = deque()
        self._undrawn_bytes = 0
        self._scrolled = b""  # the last lines to leave the blank terminal
        self._is_cut = self._is_full_screen = False
        self._uses_screen = only_screen
        self._place = 0

    def close(self) -> None:
        self._search.close()
        if self._renderer:
            self._renderer.close()

    def look_back(self) -> bool:
        """For a session with no keeper."""
        start = self._files.stored_status().input_at
        if start is None or self._only_screen:
            return bool(self._ask("in_text", read_screen(self._files, unwrap=True)))
        self._place = start
        return self._take(stored(self._files, start)) or bool(self._look())

    def follow(self, feed: Feed, new: bool) -> bool:
        """False if the session ended first."""
        first, outcome = feed.first, MISSING
        self._is_full_screen, self._place = first.full_screen, first.at
        # A keeper of 0.2.0 does not know when the last input was, so its screen stands for what came since.
        self._uses_screen |= first.input_at is None and not new
        if self._uses_screen or first.full_screen:
            outcome = self._ask("in_text", first.screen or read_screen(self._files, unwrap=True))
        elif first.input_at is not None and first.input_at < first.at and not new:
            self._place = first.input_at
            earlier: Iterable[Entry] = stored(self._files, first.input_at, first.at)
            if first.since_input:
                earlier = [Entry(at=first.input_at, data=first.since_input.encode("latin-1"))]
            outcome = FOUND if self._take(earlier) else self._look()
        looked_at, is_stale = time.monotonic(), False
        while outcome != FOUND and not feed.farewell:
            place, is_quiet = self._place, False
            if outcome == FOUND_AT_EDGE or self._undrawn_bytes > _FLOOD_BYTES:
                patience: float | None = _QUIET_SECONDS
            else:
                patience = 0 if is_stale else self._deadline.left()
            try:
                if self._take(feed.step(patience)):
                    return True
            except _Overdue:
                raise
            except TimeoutError:
                if outcome == FOUND_AT_EDGE:
                    return True
                is_quiet = True
            if self._place != place or feed.first is not first:
                first, outcome, is_stale = feed.first, MISSING, True
            if is_stale and (is_quiet or time.monotonic() - looked_at > _LOOK_INTERVAL):
                outcome, looked_at, is_stale = self._look(), time.monotonic(), False
            if outcome == MISSING:
                self._deadline.check()
        return bool(outcome or (is_stale and self._look()))

    def _take(self, entries: Iterable[Entry]) -> bool:
        for entry in entries:
            missed = range(self._place, entry.at)
            self._size, self._place = entry.size or self._size, entry.at + len(entry.data)
            if self._only_screen:
                continue
            if missed and self._is_in_scrollback(missed):
                return True
            data = b"\x18\r\n" if entry.restart is not None else entry.data
            if data and self._ask("in_output", data.removeprefix(b"\x18")):
                return True
            self._keep(data)
        return False

    def _is_in_scrollback(self, missed: range) -> bool:
        """For output that the journal does not have. It cannot have drawn more characters than it had bytes."""
        text = read_screen(self._files, scrollback=True, unwrap=True)
        now = glance(self._files, screen=False)
        end = now.at if now else max(missed.stop, stored_end(self._files))
        return bool(self._ask("in_text", text, end - missed.start))

    def _keep(self, data: bytes) -> None:
        if data:
            self._undrawn.append(data)
            self._undrawn_bytes += len(data)
        while self._undrawn and self._undrawn_bytes - len(self._undrawn[0]) > _DRAWN_BYTES:
            self._undrawn_bytes -= len(self._undrawn.popleft())
            self._is_cut = True

    def _look(self) -> int:
        data, self._undrawn_bytes = b"".join(self._undrawn), 0
        self._undrawn.clear()
        if self._uses_screen:
            return self._ask("in_text", read_screen(self._files, unwrap=True))
        if self._is_pipe:
            return self._ask("in_last_line")
        if self._is_full_screen:
            now = glance(self._files, screen=True)
            if now and now.full_screen:
                return self._ask("in_text", now.screen)
            self._is_full_screen = False
        return self._ask("in_text", text) if data and (text := self._draw(data)) else MISSING

    def _draw(self, data: bytes) -> str:
        from dpty.api.renderer import Renderer

        if self._is_cut and b"\x1b" not in data and b"\a" not in data and self._ask("is_in_sequence"):
            return ""  # it is all the middle of one string, such as an image
        renderer = self._renderer = self._renderer or Renderer(self._size)
        if self._is_cut:
            renderer.call("restart")
            start = string.end() if (string := _END_OF_STRING.match(data)) else data.find(b"\n") + 1
            data, self._scrolled, self._is_cut = data[start:], b"", False
        scrolled = self._scrolled + renderer.call("resize", *self._size) + renderer.feed(data)
        self._scrolled = scrolled if len(scrolled) < _KEPT_BYTES else scrolled[-_KEPT_BYTES:].partition(b"\n")[2]
        screen = renderer.call("peek").rstrip(b"\n")
        return (scrolled + screen + b"\n" * bool(screen)).decode(errors="replace")

    def _ask(self, method: str, *arguments: object) -> int:
        left = self._limit.left()
        try:
            self._limit.check()
            return int(self._search.call(method, *arguments, timeout=left))
        except TimeoutError:
            raise _Overdue from None


class _Overdue(TimeoutError):
    """The wait's time is up, as against that of one step."""
