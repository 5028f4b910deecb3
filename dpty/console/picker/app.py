"""The picker's keys, and what each does."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from functools import partial

from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import BeforeInput

from dpty.api.client import Client
from dpty.api.results import SessionInfo
from dpty.api.session import Session
from dpty.console import attach, table
from dpty.console.output import wants_colour
from dpty.console.picker import order
from dpty.console.picker.keyboard import keyboard
from dpty.console.picker.machines import Machines
from dpty.console.picker.review import Review
from dpty.console.picker.search import Search
from dpty.console.picker.view import View
from dpty.console.picker.watch import Watch
from dpty.errors import DptyError

Choice = tuple[Session, bool]  # and whether it has just been created
_ERRAND_SECONDS = 5.0


class Picker:
    """Other threads change the view only through `_later`, so a key always acts on what was last drawn or typed."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._machines: Machines
        self._view: View
        self._watch: Watch
        self._errands: list[threading.Thread] = []  # to other hosts
        self._confirming: Callable[[], object] | None = None
        self._is_asking = Condition(lambda: bool(self._confirming or self._view.review))
        self._typed = Buffer(multiline=False, on_text_changed=self._on_typing)
        prompt = BeforeInput(lambda: "search> " if self._view.search else "dpty> ", "bold")
        parts = [
            Window(BufferControl(self._typed, [prompt]), height=1, always_hide_cursor=self._is_asking),
            Window(FormattedTextControl(self._draw)),
        ]
        self._loop = asyncio.new_event_loop()  # kept, since closing one would delay each attach
        self._app: Application[Choice | None] = Application(
            Layout(HSplit(parts)), key_bindings=self._keys(), full_screen=True, erase_when_done=True, input=keyboard()
        )
        self._app.ttimeoutlen = 0.05

    def choose(self, *, last: str | None = None, message: str = "", is_over_session: bool = False) -> Choice | None:
        """None if the user backs out. `last` is the session that this terminal has just left, as ID or HOST:ID."""
        host, _, session_id = (last or "").rpartition(":")
        last = table.on_host(host, session_id)
        self._machines = machines = Machines(self._client, host)
        way_out = "back" if is_over_session else "quit"
        self._view = view = View(machines.rows(), last, message or machines.problem, way_out, wants_colour())
        view.absent = machines.absent()
        self._watch = Watch(
            machines,
            lambda: self._later(lambda: view.update(machines.rows(), machines.absent())),
            lambda *screen: self._later(lambda: setattr(view, "screen", screen)),
        )
        self._confirming = None
        self._typed.reset()
        clear_typeahead(self._app.input)
        try:
            choice = self._loop.run_until_complete(self._app.run_async(pre_run=self._watch.start))
        except EOFError:  # the terminal has gone
            return None
        finally:
            self._watch.stop()
            if view.search:
                view.search.cancel()
        deadline = time.monotonic() + _ERRAND_SECONDS
        for errand in () if choice or is_over_session else self._errands:  # or `y`, then Esc, would never be sent
            errand.join(max(0, deadline - time.monotonic()))
        return choice

    def _later(self, change: Callable[[], object] = lambda: None) -> None:
        def apply() -> None:
            change()
            self._app.invalidate()

        self._loop.call_soon_threadsafe(apply)

    def _draw(self) -> StyleAndTextTuples:
        view, size = self._view, self._app.output.get_size()
        self._watch.show(None if view.search or view.review else view.chosen())
        return view.draw(size.columns, size.rows - 1)

    def _keys(self) -> KeyBindings:
        anywhere: dict[str, Callable[[], object]] = {
            **dict.fromkeys(("up", "c-p"), lambda: self._view.move(lines=-1)),
            **dict.fromkeys(("down", "c-n"), lambda: self._view.move(lines=1)),
            "pageup": lambda: self._view.move(pages=-1),
            "pagedown": lambda: self._view.move(pages=1),
            **dict.fromkeys(("enter", "c-j"), self._open),
            "escape": self._back_out,
            **dict.fromkeys(("c-c", "c-d"), lambda: self._app.exit()),
        }
        in_list: dict[str, Callable[[], object]] = {
            "c-t": self._create,
            "c-a": self._review,
            "c-f": lambda: self._narrow(is_search=not self._view.search),
            "c-r": partial(self._on_chosen, "resume"),
            "c-k": partial(self._on_chosen, "stop", asks=True),
            "c-x": partial(self._on_chosen, "forget", asks=True),
            "c-z": partial(self._on_chosen, "hibernate", asks=True),
        }
        in_review: dict[str, Callable[[], object]] = {
            "y": partial(self._answer, allow=True),
            "n": partial(self._answer, allow=False),
            "space": lambda: self._view.move(pages=1),
        }

        def handle(action: Callable[[], object], event: KeyPressEvent) -> None:
            confirming, self._confirming, self._view.message = self._confirming, None, ""
            if confirming is None:
                action()
            elif event.data in ("y", "Y"):
                confirming()

        keys, is_reviewing = KeyBindings(), Condition(lambda: self._view.review is not None)
        for actions, when in ((anywhere, True), (in_list, ~is_reviewing), (in_review, is_reviewing)):
            for key, action in actions.items():
                keys.add(key, eager=True, filter=when)(partial(handle, action))
        keys.add("<any>", eager=True, filter=self._is_asking)(partial(handle, lambda: None))
        return keys

    def _on_typing(self, _buffer: Buffer) -> None:
        self._narrow(is_search=self._view.search is not None)

    def _narrow(self, *, is_search: bool) -> None:
        if self._view.search:
            self._view.search.cancel()
        text = self._typed.text
        self._view.narrow(text, Search(self._machines.searcher(), text, self._later) if is_search else None)

    def _back_out(self) -> None:
        if self._view.review:
            self._view.review = None
        elif self._view.search or self._typed.text:
            self._typed.reset()
            self._narrow(is_search=False)
        else:
            self._app.exit()

    def _open(self) -> None:
        view = self._view
        chosen = view.chosen()
        if view.review and not (chosen and order.key(chosen) == view.review.key):
            view.review = None
        elif chosen is None:
            # What was typed may well be the name of a session on a host that is about to answer.
            if not (view.search or (view.awaited and view.typed.strip())):
                self._create()
        elif (order.is_live(chosen) or chosen.host in view.absent) and not chosen.pipe:
            self._app.exit(result=(self._machines.session(chosen), False))
        else:
            why = "runs on pipes, and has no terminal to attach to" if chosen.pipe else "has ended; ^R resumes it"
            view.message = f"{_name(chosen)} {why}"
            self._in_background(self._machines.session(chosen).mark_seen)

    def _create(self) -> None:
        name = None if self._view.search else self._typed.text.strip() or None
        host = next((each for each in self._machines.hosts if (name or "").startswith(table.on_host(each, ""))), None)
        if host and name:
            return self._create_on(host, name.removeprefix(table.on_host(host, "")) or None)
        try:
            self._app.exit(result=(attach.create_here(self._client, name=name), True))
        except DptyError as error:
            self._view.message = str(error)

    def _create_on(self, host: str, name: str | None) -> None:
        view, client = self._view, self._machines.client(host)

        def enter(session: Session) -> None:
            is_still_wanted = self._view is view and view.message == starting  # any command key clears that
            if is_still_wanted and self._app.is_running and not self._app.is_done:
                self._app.exit(result=(session, True))

        def create() -> None:
            self._later(partial(enter, attach.create_here(client, name=name)))

        self._in_background(create, host=host)
        starting = view.message

    def _review(self) -> None:
        if chosen := self._view.chosen():
            if found := next(row.requests for row in self._view.rows if row.info is chosen):
                self._view.review = Review(found[0], _name(chosen))
            else:
                self._view.message = f"{_name(chosen)} has no open request"

    def _answer(self, *, allow: bool) -> None:
        review = self._view.review
        if review and not review.unread and not (allow and review.request.host and review.request.needs_attach):
            self._view.review = None
            client = self._machines.client(review.request.host)
            answer, verdict = (client.approve, "Approved") if allow else (client.deny, "Denied")
            success = f"{verdict} the request of {review.name}"
            self._in_background(partial(answer, review.request), success, host=review.request.host)

    def _on_chosen(self, method: str, *, asks: bool = False) -> None:
        if chosen := self._view.chosen():
            start = partial(self._in_background, getattr(self._machines.session(chosen), method), host=chosen.host)
            if asks:
                self._view.message, self._confirming = f"{method.title()} {_name(chosen)}? y/n", start
            else:
                start()

    def _in_background(self, job: Callable[[], object], success: str = "", *, host: str | None = None) -> None:
        """With `host`, the user is told that it is under way, and quitting waits for it."""
        view = self._view
        if host:
            view.message = f"Asking {host}…"
        meanwhile = view.message

        def work() -> None:
            message = success
            try:
                job()
            except (DptyError, OSError) as error:
                message = str(error)
            self._later(lambda: report(message))

        def report(message: str) -> None:
            if message:  # a question that it covers is withdrawn, since y must answer only what is in view
                view.message, self._confirming = message, None
            elif host and view.message == meanwhile:
                view.message = ""

        (thread := threading.Thread(target=work)).start()
        self._errands = [each for each in self._errands if each.is_alive()] + [thread] * bool(host)


def _name(info: SessionInfo) -> str:
    return table.on_host(info.host, info.name)
