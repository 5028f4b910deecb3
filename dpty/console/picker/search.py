"""Searching every session's output and conversation as the user types."""

from __future__ import annotations

import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from prompt_toolkit.formatted_text import StyleAndTextTuples

from dpty.api.client import Client
from dpty.api.search import Match
from dpty.checks import visible
from dpty.console import table
from dpty.errors import DptyError
from dpty.values import replace

if TYPE_CHECKING:
    from dpty.api.hosts.all_hosts import AllHosts

_TYPING_SECONDS, _REDRAW_SECONDS = 0.15, 0.2
_KEPT_LINES, _KEPT_CHARACTERS = 200, 2000
_MOST_SESSIONS = 500  # of one host


class Search:
    """For plain text, in either case unless it has a capital. It runs on a thread until done or cancelled."""

    def __init__(self, client: Client | AllHosts, text: str, on_news: Callable[[], object]) -> None:
        self.found: dict[str, deque[Match]] = {}  # by session's key, in the order that they were found
        self.problem = ""
        self._client, self._text, self._on_news = client, text, on_news
        self._ignores_case = text == text.lower()
        self._counts: Counter[str] = Counter()
        self._cancelled = threading.Event()
        self.is_running = bool(text)
        if text:
            threading.Thread(target=self._run, daemon=True).start()

    def cancel(self) -> None:
        self._cancelled.set()

    def caption(self, session_id: str) -> str:
        count = self._counts[session_id]
        return f"{count} line{'s' * (count != 1)}" + ", searching" * self.is_running

    def lines(self, session_id: str, columns: int, rows: int) -> StyleAndTextTuples:
        """The session's latest matches, each moved along far enough to show what was found."""
        pattern = re.compile(f"({re.escape(visible(self._text))})", re.IGNORECASE if self._ignores_case else 0)
        fragments: StyleAndTextTuples = []
        for match in [*self.found.get(session_id, ())][-rows:]:
            line = visible(match.line.strip().expandtabs())
            if (at := pattern.search(line)) and at.end() > columns - 10:
                line = "…" + line[max(0, at.start() - columns // 4) :]
            fragments.append(("dim", f"{table.age(match.time):>4}  "))
            pieces = pattern.split(line[:columns])
            fragments += [("reverse" if number % 2 else "", piece) for number, piece in enumerate(pieces)]
            fragments.append(("", "\n"))
        return fragments

    def _run(self) -> None:
        if self._cancelled.wait(_TYPING_SECONDS):
            return
        drawn_at, sessions = 0.0, Counter[str | None]()
        try:
            for match in self._client.grep(
                self._text, fixed=True, ignore_case=self._ignores_case, cancel=self._cancelled, on_problem=self._note
            ):
                key = table.on_host(match.host, match.session)
                sessions[match.host] += key not in self.found
                is_too_much = sessions[match.host] > _MOST_SESSIONS or len(key) > _KEPT_CHARACTERS
                if match.host and is_too_much and key not in self.found:
                    continue
                self.found.setdefault(key, deque(maxlen=_KEPT_LINES)).append(self._shortened(match))
                self._counts[key] += 1
                if self._counts[key] == 1 or time.monotonic() > drawn_at + _REDRAW_SECONDS:
                    drawn_at = time.monotonic()
                    self._on_news()
        except (DptyError, OSError) as error:
            self._note(str(error))
        self.is_running = False
        self._on_news()

    def _shortened(self, match: Match) -> Match:
        """To the part that can be shown."""
        at = (match.line.lower() if self._ignores_case else match.line).find(self._text)
        line = match.line[max(0, at - _KEPT_CHARACTERS // 2) :][:_KEPT_CHARACTERS]
        return replace(match, line=line, name="", source="", time=match.time and match.time[:64])

    def _note(self, problem: str) -> None:
        self.problem = problem
