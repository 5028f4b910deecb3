"""What clients can ask of a keeper. Each handler replies, or raises a DptyError that is sent instead."""

from __future__ import annotations

import os

from dpty import checks, limits
from dpty.agents import foreground
from dpty.errors import Conflict, InvalidInput, StorageError
from dpty.keeper.follower import Follower
from dpty.keeper.viewer import Viewer
from dpty.keeper.watch.requests import ALLOW, DENY
from dpty.screen import restore
from dpty.system import terminal
from dpty.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.keeper import Keeper
    from dpty.keeper.server import Handler, Peer
    from dpty.protocol import Header


class Commands:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self._ledger, self._relay = keeper, keeper.ledger, keeper.relay
        names = "status attach resize leave detach follow send screen set tag hook answer stop release"
        self.handlers: dict[str, Handler] = {name: getattr(self, name) for name in names.split()}

    def status(self, peer: Peer, _request: Header, _body: bytes) -> None:
        peer.send({"status": vars(self._ledger.status)})

    def attach(self, peer: Peer, request: Header, _body: bytes) -> None:
        status = self._ledger.status
        if self._ledger.record.pipe or peer.fd is None or not os.isatty(peer.fd):
            raise InvalidInput("attaching needs a terminal on both sides; use dpty logs or dpty send")
        if status.tty and os.fstat(peer.fd).st_rdev == os.stat(status.tty).st_rdev:
            raise Conflict("this terminal is that session's own; detach first")
        viewer = Viewer(self._relay, peer, peer.fd, request)
        peer.fd = None
        self._relay.attach(viewer)
        if "end" in (news := self._keeper.news()):
            self._relay.detach(viewer, "the session ended", news)

    def resize(self, _peer: Peer, _request: Header, _body: bytes) -> None:
        driver = self._relay.driver
        if isinstance(driver, Viewer):
            self._relay.resize(terminal.size(driver.fd) or self._relay.size)
            self._ledger.save_status()

    def leave(self, peer: Peer, _request: Header, _body: bytes) -> None:
        for viewer in self._relay.viewers:
            if viewer.peer is peer:
                self._relay.detach(viewer, "its client was signalled")
        for follower in self._relay.followers:
            if follower.peer is peer:
                self._keeper.recorder.settle()
                self._relay.unfollow(follower, "its client left")
                follower.dismiss({"end": "detached"})

    def detach(self, peer: Peer, _request: Header, _body: bytes) -> None:
        driver = self._relay.driver
        if isinstance(driver, Viewer):
            driver.on_released.append(lambda: peer.send({"was_attached": True}))
        else:
            peer.send({"was_attached": driver is not None})
        self._relay.dismiss_driver("dpty detach", "detached")

    def follow(self, peer: Peer, request: Header, _body: bytes) -> None:
        keeper, follower = self._keeper, Follower(self._relay, peer, request)
        keeper.recorder.settle()
        first: Header = {"at": keeper.recorder.end}
        if request.get("screen") and not keeper.pipe:
            first["screen"] = self._text(unwrap=True)
        if keeper.pipe:
            first["requests"] = [(end, os.fsdecode(line)) for end, line in keeper.pipe.open_requests()]
        peer.send(first)
        self._relay.follow(follower, drive=bool(request.get("drive") and keeper.pipe))
        if "end" in (news := keeper.news()):
            follower.dismiss(news)
        else:
            follower.tell(news)

    def send(self, peer: Peer, request: Header, body: bytes) -> None:
        keeper = self._keeper
        keeper.require_running()
        if not keeper.pipe:
            keeper.typist.send(peer, body if request["text"] else None, request["enter"], request["keys"])
            return
        if request.get("keys") or not request.get("enter", True):
            raise InvalidInput("a pipe session takes whole lines, not keys; send text alone")
        for line in body.split(b"\n"):
            keeper.pipe.send(line)
        if not request.get("quiet"):
            peer.send({})

    def screen(self, peer: Peer, request: Header, _body: bytes) -> None:
        if request.get("scrollback"):
            self._keeper.recorder.touch_history()
        text = self._text(**{name: bool(request.get(name)) for name in ("scrollback", "ansi", "unwrap")}).encode()
        for start in range(0, len(text), limits.MIB):
            peer.send({"more": True}, text[start : start + limits.MIB])
        peer.send({})

    def set(self, peer: Peer, request: Header, _body: bytes) -> None:
        ledger, keeper = self._ledger, self._keeper
        before = dict(vars(ledger.record))
        ledger.record.change(request["fields"])
        if not ledger.save_record():
            vars(ledger.record).update(before)
            raise StorageError(f"{ledger.problems['record']}; nothing was changed")
        if before["kind"] != ledger.record.kind and self._relay.run:
            ledger.record.forget_typed_agent()
            keeper.watcher.begin(self._relay.run.pid)
        keeper.requests.update_clocks()
        peer.send({})

    def tag(self, peer: Peer, request: Header, _body: bytes) -> None:
        conversation = checks.check_text("an agent's id", request["id"])
        self._keeper.watcher.tag(conversation, Process(peer.pid))
        if problem := self._ledger.problems.get("record"):
            raise StorageError(f"{problem}; the id holds only until the keeper ends")
        peer.send({})

    def hook(self, peer: Peer, request: Header, _body: bytes) -> None:
        watcher = self._keeper.watcher
        watcher.look()
        agent, top = watcher.agent, watcher.top
        is_ours = agent and top and foreground.is_top_level(Process(peer.pid), top, agent)
        summary = agent.hook_request(request["payload"]) if agent and is_ours else None
        if agent and summary:
            self._keeper.dialogs.on_hook(agent, peer, summary)
        else:
            peer.send({})

    def answer(self, peer: Peer, request: Header, _body: bytes) -> None:
        self._keeper.watcher.look()
        self._keeper.requests.answer(request["id"], ALLOW if request["allow"] is True else DENY, request.get("why"))
        peer.send({})

    def stop(self, peer: Peer, request: Header, _body: bytes) -> None:
        """The reply is the end of the connection, when the keeper exits."""
        self._keeper.stop(float(request["timeout"]), peer.pid)
        self._keeper.stop_lingering()

    def release(self, _peer: Peer, _request: Header, _body: bytes) -> None:
        self._keeper.stop_lingering()

    def _text(self, **options: bool) -> str:
        return self._keeper.recorder.ask(lambda screen: restore.text(screen, **options), "")
