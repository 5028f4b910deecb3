"""What a session on a terminal and a session on pipes have in common, and what each must say for itself."""

from __future__ import annotations

from functools import partial

from dpty import messages
from dpty.errors import Conflict
from dpty.keeper.follower import Follower
from dpty.keeper.relay import Relay
from dpty.keeper.watch.activity import Activity
from dpty.keeper.watch.draft import Draft
from dpty.keeper.watch.requests import Requests
from dpty.keeper.watch.watcher import Watcher
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.ledger import Ledger
    from dpty.keeper.life import Life
    from dpty.keeper.loop import Callback, Loop
    from dpty.keeper.recorder import Recorder
    from dpty.keeper.run import Ends, Run
    from dpty.keeper.server import Peer
    from dpty.keeper.tether import Inheritance, Tether
    from dpty.keeper.watch.sight import Sight, View
    from dpty.store.journal import Entry
    from dpty.system.terminal import Size


class Mode:
    """`on_change` is called after anything that the session's status is derived from may have changed."""

    def __init__(
        self,
        loop: Loop,
        ledger: Ledger,
        life: Life,
        tether: Tether,
        found: Inheritance,
        order: messages.Order | None,
        on_change: Callback,
    ) -> None:
        self._loop, self._ledger, self._life, self._on_change = loop, ledger, life, on_change
        self._recalled = found.memo("state")
        size = order.size if order else tuple(self._recalled["size"])
        self.recorder = self._make_recorder(tether, found, size or (*ledger.found_status.size, 0, 0))
        self.relay = Relay(loop, ledger, self.recorder, self._on_attachment)
        self.draft = Draft(loop, self._recalled.get("draft", {}), on_change)
        self.activity = Activity(loop, self._on_activity)
        self.requests = Requests(loop, ledger, self.relay, self._on_activity)
        self.watcher = Watcher(loop, ledger, self.relay, self.activity, self._view, self._on_sight)

    @property
    def size(self) -> Size:
        raise NotImplementedError

    @property
    def title(self) -> str | None:
        return None

    @property
    def shown_activity(self) -> str | None:
        return "waiting" if self.requests.open else self.doing  # a hook can tell us before the agent does

    # From one keeper to the next

    @staticmethod
    def rehearse() -> None:
        """Raises if this installation could not serve such a session."""

    def memo(self) -> dict[str, Any]:
        driver = self.relay.driver
        return {
            "size": self.size,
            "driver": driver.peer.pid if driver else None,
            "relay": self.relay.memo(with_keys=bool(self.watcher.agent or self.requests.open)),
            "activity": self.activity.memo(),
            "draft": self.draft.memo(),
            "requests": self.requests.memo(),
            "watcher": self.watcher.memo(),
        }

    async def recover(self, found: Inheritance, run: Run | None) -> None:
        """Go on from where the last keeper was. `run` is the one that it was relaying."""
        memo = self._recalled
        self.activity.recall(memo["activity"])
        if run:
            self.relay.connect(run)
            self.watcher.adopt(run, memo["watcher"])
        self.relay.recall(memo["relay"])

    async def hand_over(self) -> None:
        await self.recorder.hand_over()
        await self.watcher.look()

    @property
    def doing(self) -> str | None:
        return self.activity.shown

    def doing_for_waiters(self) -> str | None:
        return self.activity.for_waiters

    def is_finish_worth_telling(self) -> bool:
        """For when the activity has gone from working to idle."""
        return True

    # The program

    def open_ends(self) -> Ends:
        raise NotImplementedError

    def connect(self, run: Run, reason: str, *, is_prompted: bool) -> None:
        """`reason` is why there is a new run, unless it is the first."""
        self.relay.connect(run)
        self.watcher.begin(run)
        self.draft.clear()
        if is_prompted:
            self.activity.expect_work()

    async def disconnect(self) -> None:
        self.relay.disconnect()
        await self.recorder.settled()
        self.requests.close_all("the program ended")
        self.activity.set(None)

    def was_quit(self, exit_code: int) -> bool:
        """Whether a status other than 0 was the user's doing."""
        return False

    async def save(self) -> None:
        await self.recorder.save()

    async def start_again_on_disk(self) -> None:
        """For when the journal has been deleted."""
        await self.recorder.start_again_on_disk()

    # The clients

    async def attach(self, peer: Peer, request: messages.Attach) -> None:
        raise NotImplementedError

    def switch(self, request: messages.Switch) -> None:
        raise Conflict("a pipe session has no terminal to move")

    def alert(self, peer: Peer, data: bytes) -> None:
        """Only a terminal can be alerted."""

    def expect_terminal(self) -> None:
        """One is about to attach."""

    def fit_terminal(self) -> None:
        """An attached terminal's size may have changed."""

    async def follow(self, peer: Peer, request: messages.Follow) -> None:
        raise NotImplementedError

    async def send(self, peer: Peer, request: messages.Send, body: bytes) -> None:
        raise NotImplementedError

    async def run(self, peer: Peer, line: bytes) -> None:
        raise Conflict("a pipe session has no shell; use dpty send")

    async def volunteer(self, text: Callable[[], bytes | None]) -> None:
        """Send a prompt of dpty's own, unless the agent is at a dialog. `text` is asked for once the agent is ready."""

    async def text(self, request: messages.Screen) -> str:
        return ""

    async def hook(self, peer: Peer, request: messages.Hook) -> None:
        peer.send(messages.HookAnswer())

    def tell_followers(self) -> None:
        """Once the status is saved, so that a script which waits and then looks sees what it waited for."""
        if followers := [client for client in self.relay.clients if isinstance(client, Follower)]:
            activity = "waiting" if self.requests.open else self.doing_for_waiters()
            saved = self._ledger.saved()
            for follower in followers:
                saved.then(partial(follower.tell, activity))

    def _add_follower(self, peer: Peer, request: messages.Follow, first: messages.Following) -> Follower:
        peer.send(first)
        self.relay.add(follower := Follower(self.relay, self.recorder, peer, request))
        self.tell_followers()
        return follower

    # From the parts

    def _make_recorder(self, tether: Tether, found: Inheritance, size: Size) -> Recorder:
        raise NotImplementedError

    def _on_recorded(self, entry: Entry, replies: bytes) -> None:
        self.relay.on_recorded(entry, replies)
        if entry.restart is None:  # or our own line between two runs would pass for the agent's first words
            self.watcher.on_output()

    def _on_activity(self) -> None:
        self.draft.on_activity("waiting" if self.requests.open else self.activity.shown)
        self._on_change()

    def _on_attachment(self) -> None:
        self.requests.update_clocks()

    async def _view(self, *, with_text: bool) -> View:
        raise NotImplementedError

    def _on_sight(self, sight: Sight) -> None:
        """The watcher has had a look."""
