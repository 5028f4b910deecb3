"""`dpty` alone: a list of sessions with a live preview. The only module that imports prompt_toolkit."""

from __future__ import annotations

import os
import re
import select
import threading
import time
from collections.abc import Callable

from prompt_toolkit import ANSI, Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples, to_formatted_text
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import BeforeInput

from dpty.api.client import Client
from dpty.api.results import SessionInfo
from dpty.api.session import Session
from dpty.api.text import read_screen
from dpty.checks import visible
from dpty.console import attach, table
from dpty.console.output import wants_colour
from dpty.errors import DptyError
from dpty.store import events
from dpty.store.state import SessionFiles

_HELP = "Enter attach   ^N new   ^R resume   ^K stop   ^X forget   Esc quit"
_PREVIEW_SECONDS, _LIST_SECONDS = 0.3, 3.0  # events refresh the list at once, but a killed keeper sends none
_ORDER = ("waiting", "idle", "working", "running", "hibernating", "lost", "restart-loop", "exited", "stopped")
_FANCY_UNDERLINE = re.compile(r"\x1b\[(4:\d|58;[\d;]+)m")  # prompt_toolkit would print these as text


def shortlist(infos: list[SessionInfo], typed: str) -> list[SessionInfo]:
    """Those that hold every typed word, with the ones that wait for the user first."""

    def matches(info: SessionInfo) -> bool:
        labels = (f"{key}={value}" for key, value in info.labels.items())
        text = " ".join([*table.session_cells(info).values(), *labels]).casefold()
        return all(word in text for word in typed.casefold().split())

    def rank(info: SessionInfo) -> tuple[bool, int]:
        state = info.activity or info.status
        return typed.strip().casefold() not in info.name.casefold(), _ORDER.index(state) if state in _ORDER else 0

    return sorted(filter(matches, reversed(infos)), key=rank)


class Picker:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._infos = client.list()
        self._shown = shortlist(self._infos, "")
        self._chosen_id: str | None = None
        self._preview = ("", "")  # a session's id and its screen
        self._message = ""
        self._is_showing = threading.Event()
        self._confirming: Callable[[], object] | None = None
        self._filter = Buffer(multiline=False, on_text_changed=self._on_filter)
        prompt = BufferControl(self._filter, input_processors=[BeforeInput("dpty> ", "bold")])
        parts = [
            Window(prompt, height=1),
            Window(FormattedTextControl(self._list_text), height=lambda: self._list_height() + 1),
            Window(height=1, char="─", style="dim"),
            Window(FormattedTextControl(self._preview_text)),
            Window(FormattedTextControl(lambda: f" {visible(self._message) or _HELP}"), height=1, style="reverse"),
        ]
        self._app: Application[tuple[Session, bool] | None] = Application(
            Layout(HSplit(parts)), key_bindings=self._keys(), full_screen=True
        )
        self._app.ttimeoutlen = 0.05

    def run(self) -> int:
        listener = events.Listener(self._client.home)
        threading.Thread(target=self._refresh, args=(listener,), daemon=True).start()
        try:
            while choice := self._app.run(pre_run=self._is_showing.set):
                self._is_showing.clear()
                self._filter.reset()
                self._chosen_id = choice[0].id
                try:
                    attach.attach(choice[0], is_new=choice[1])
                except DptyError as error:
                    self._message = str(error)
                self._reload()
        finally:
            self._is_showing.clear()
            listener.close()
        return 0

    @property
    def _chosen(self) -> SessionInfo | None:
        shown = self._shown
        return next((info for info in shown if info.id == self._chosen_id), shown[0] if shown else None)

    def _keys(self) -> KeyBindings:
        keys, is_confirming = KeyBindings(), Condition(lambda: self._confirming is not None)
        actions: dict[str, Callable[[], object]] = {
            "up": lambda: self._move(-1),
            "down": lambda: self._move(1),
            "pageup": lambda: self._move(-self._list_height()),
            "pagedown": lambda: self._move(self._list_height()),
            "enter": self._open,
            "c-n": self._create,
            "c-r": lambda: self._on_chosen("Resume", Session.resume, confirm=False),
            "c-k": lambda: self._on_chosen("Stop", Session.stop, confirm=True),
            "c-x": lambda: self._on_chosen("Forget", Session.forget, confirm=True),
            "escape": self._back_out,
            "c-c": lambda: self._app.exit(),
            "c-d": lambda: self._app.exit(),
        }

        def handler(action: Callable[[], object]) -> Callable[[KeyPressEvent], None]:
            def handle(event: KeyPressEvent) -> None:
                confirming, self._confirming, self._message = self._confirming, None, ""
                if confirming is None:
                    action()
                elif event.data in ("y", "Y"):
                    confirming()

            return handle

        for key, action in actions.items():
            keys.add(key, eager=True)(handler(action))
        keys.add("<any>", filter=is_confirming)(handler(lambda: None))
        return keys

    def _back_out(self) -> None:
        if self._filter.text:
            self._filter.text = ""
        else:
            self._app.exit()

    def _move(self, steps: int) -> None:
        if chosen := self._chosen:
            self._chosen_id = self._shown[max(0, min(self._shown.index(chosen) + steps, len(self._shown) - 1))].id
            events.ring(self._client.home)

    def _open(self) -> None:
        chosen = self._chosen
        if chosen is None:
            self._create()
        elif chosen.pipe:
            self._message = f"{chosen.name} runs on pipes, and has no terminal to attach to"
        elif chosen.status not in ("running", "lost", "hibernating"):
            self._message = f"{chosen.name} has ended; ^R resumes it"
        else:
            self._app.exit(result=(Session(self._client.home, chosen.id), False))

    def _create(self) -> None:
        try:
            self._app.exit(result=(attach.create_here(self._client, name=self._filter.text.strip() or None), True))
        except DptyError as error:
            self._message = str(error)

    def _on_chosen(self, verb: str, act: Callable[[Session], object], *, confirm: bool) -> None:
        if not (chosen := self._chosen):
            return
        self._chosen_id = chosen.id

        def work() -> None:
            try:
                act(Session(self._client.home, chosen.id))
            except (DptyError, OSError) as error:
                self._message = str(error)
            events.ring(self._client.home)

        start = threading.Thread(target=work).start
        if confirm:
            self._message, self._confirming = f"{verb} {chosen.name}? y/n", start
        else:
            start()

    def _on_filter(self, _buffer: Buffer) -> None:
        self._shown, self._chosen_id, self._message = shortlist(self._infos, self._filter.text), None, ""

    def _reload(self) -> None:
        # Once the user has seen a row chosen, news must not move the choice to another session.
        self._chosen_id = chosen.id if (chosen := self._chosen) else None
        self._infos = self._client.list()
        self._shown = shortlist(self._infos, self._filter.text)

    def _refresh(self, listener: events.Listener) -> None:
        """In a thread, so that a slow keeper never freezes the keys."""
        listed_at = time.monotonic()
        while self._is_showing.wait():
            chosen = self._chosen
            try:
                if chosen and (chosen.keeper_pid or self._preview[0] != chosen.id):
                    self._preview = (
                        chosen.id,
                        read_screen(SessionFiles(self._client.home, chosen.id), ansi=wants_colour(), wake=False),
                    )
            except (DptyError, OSError) as error:
                self._preview = (chosen.id if chosen else "", visible(str(error)))
            self._app.invalidate()
            try:
                has_news = select.select([listener.fd], [], [], _PREVIEW_SECONDS)[0] and os.read(listener.fd, 65536)
                if has_news or time.monotonic() - listed_at > _LIST_SECONDS:
                    self._reload()
                    listed_at = time.monotonic()
            except (DptyError, OSError):
                return  # the picker has closed

    def _list_height(self) -> int:
        return max(1, min(len(self._shown), (self._app.output.get_size().rows - 4) // 2))

    def _list_text(self) -> StyleAndTextTuples:
        shown, chosen, height = self._shown, self._chosen, self._list_height()
        if chosen not in shown or chosen is None:
            what = f"a shell named {visible(self._filter.text.strip())}" if self._filter.text.strip() else "a shell"
            return [("dim", f"\n  No sessions{' match' * bool(self._infos)}. Enter starts {what}.")]
        at = shown.index(chosen)
        first = max(0, min(at - height // 2, len(shown) - height))
        text = table.sessions(shown[first : first + height], self._app.output.get_size().columns - 2, wants_colour())
        fragments: StyleAndTextTuples = []
        for row, line in enumerate(text.splitlines(), first - 1):
            fragments += to_formatted_text(
                ANSI(f"{'>' if row == at else ' '} {line}\n"), "reverse" if row == at else ""
            )
        return fragments

    def _preview_text(self) -> StyleAndTextTuples:
        session_id, screen = self._preview
        if not (self._chosen and self._chosen.id == session_id):
            return []
        height = max(1, self._app.output.get_size().rows - self._list_height() - 4)
        lines = _FANCY_UNDERLINE.sub("", screen).splitlines()
        if len(lines) > height:  # a full-screen program leaves most of its rows blank
            lines = [line for line in lines if line.strip()]
        return to_formatted_text(ANSI("\n".join(lines[-height:])))
