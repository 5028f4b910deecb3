"""`PlainText` in a child process, because what a program prints can crash libghostty.

The parent keeps the child's last saved state and the calls since. After a crash it brings a new child to the same
point, and feeds it the same output in ever smaller pieces, until only the character or sequence at fault is left out.
"""

from __future__ import annotations

from typing import Any

from dpty.screen.plain import PlainText
from dpty.system.child import Child, Died

_PIECES = 64
_REPLAYED_BYTES, _REPLAYED_CALLS = 1024 * 1024, 100


class Renderer:
    def __init__(self, size: tuple[int, int]) -> None:
        self._size, self._saved = size, b""
        self._calls: list[tuple[Any, ...]] = []
        self._fed = 0
        self._pending: bytes | None = None
        self._child = Child(PlainText, *size)

    def close(self) -> None:
        self._child.close()

    def load(self, saved: bytes) -> bool:
        is_loaded = bool(self.call("load", saved))
        self.save()
        return is_loaded

    def save(self) -> bytes:
        try:
            self._saved, self._calls, self._fed = self._child.call("save"), [], 0
        except Died:
            self._start_again()
        return self._saved

    def feed(self, data: bytes) -> bytes:
        self.begin(data)
        return self.collect()

    def begin(self, data: bytes, at: int = 0) -> None:
        """Feed without waiting. `collect` must be called next. The offset is for drawers that tell the time."""
        if self._fed > _REPLAYED_BYTES:
            self.save()
        self._pending = data
        self._child.begin("feed", data)

    def collect(self) -> bytes:
        data, self._pending = self._pending, None
        if data is None:
            return b""
        try:
            text: bytes = self._child.result()
        except Died:
            self._start_again()
            if len(data) <= 1:
                return self.call("skip")
            step = -(-len(data) // _PIECES)
            return b"".join([self.feed(data[at : at + step]) for at in range(0, len(data), step)])
        self._note("feed", data, size=len(data))
        return text

    def call(self, method: str, *arguments: object) -> bytes:
        """Any other method of `PlainText`. One that crashes is left undone."""
        try:
            text: bytes = self._child.call(method, *arguments)
        except Died:
            self._start_again()
            return b""
        self._note(method, *arguments)
        return text

    def _note(self, *call: object, size: int = 0) -> None:
        self._calls.append(call)
        self._fed += size + _REPLAYED_BYTES // _REPLAYED_CALLS

    def _start_again(self) -> None:
        """Each call worked once. Should a replay crash all the same, it goes back to the saved state, or to none."""
        loading = [("load", self._saved)]
        for calls in (loading + self._calls, loading, []):
            self._child.close()
            self._child = Child(PlainText, *self._size)
            try:
                for call in calls:
                    self._child.call(*call)
                self._saved, self._calls, self._fed = self._child.call("save"), [], 0
                return
            except Died:
                continue


class Unguarded(PlainText):
    """Called as a `Renderer` is, for a process that may itself crash."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__(*size)

    def call(self, method: str, *arguments: object) -> bytes:
        text: bytes = getattr(self, method)(*arguments)
        return text

    def close(self) -> None:
        pass
