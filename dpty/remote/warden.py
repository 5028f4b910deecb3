"""The far end of a job. It keeps the job's output until that has arrived, through any number of connections.

sshd starts a doorman for each connection, which hands its two streams to the job's warden and waits. The warden's
child, the worker, is an ordinary dpty command.
"""

import json
import os
import select
import signal
import time

from dpty import protocol
from dpty.remote import sockets as places
from dpty.remote import stream
from dpty.store import state, visit
from dpty.system import sockets
from dpty.system.folder import Folder
from dpty.system.sockets import Socket
from dpty.values import Value, build

_BACKLOG_BYTES = 1024 * 1024
_RESUME_SECONDS, _LOOK_SECONDS = 60.0, 0.25


class Order(Value):
    words: list[str]
    host: str
    patience: float  # how long to wait for a new connection
    lasts: bool  # it may never end by itself
    references: dict[str, str | None] | None = None
    terminal: tuple[int, int] | None = None  # columns and rows, if the output goes to one
    colour: bool = True
    awaited: list[str] | None = None  # for a job that starts over, the words that may name its sessions


def serve() -> list[str]:
    """Returns only in the worker, with the command that it is to run."""
    lengths = _read(8)
    hello = json.loads(_read(int.from_bytes(lengths[:4])))  # and no more, since the rest is for the warden
    place = places.folder(state.default_home()), f"job-{int(hello['job'], 16):x}"
    if not hello["new"]:
        _rejoin(*place)
    listener, talk = _listen(*place), stream.Stream()
    frames: list[tuple[str, bytes]] = []
    while not frames:
        if not (data := os.read(0, stream.PIECE_BYTES)):
            _leave(*place)
        frames = talk.receive(data)
    order = build(Order, json.loads(frames[0][1]))
    door, doormans = sockets.pair()
    if os.fork():
        door.close()
        doormans.recv(1)
        os._exit(0)
    doormans.close()
    (stdin, to_worker), (output, stdout), (errors, stderr) = os.pipe(), _output(order), os.pipe()
    if worker := os.fork():
        for fd in (stdin, stdout, stderr):
            os.close(fd)
        warden = Warden(order, talk, listener, door, worker, to_worker, {output: stream.OUTPUT, errors: stream.ERRORS})
        try:
            warden.run(frames[1:])
        finally:
            _leave(*place)
    for number, fd in enumerate((stdin, stdout, stderr)):
        os.dup2(fd, number)
    for fd in (stdin, stdout, stderr, to_worker, output, errors, door.detach(), listener.detach()):
        os.close(fd)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    visit.host, visit.references = order.host, order.references or {}
    if order.terminal:
        os.environ["TERM"] = "xterm-256color" if order.colour else "dumb"
    if order.awaited:
        _await_resumes(tuple(order.awaited))
    return order.words


def _await_resumes(references: tuple[str, ...]) -> None:
    """At boot sshd may be ready before the sessions are, and a wait or a follower would take them for ended."""
    home, deadline = state.default_home(), time.monotonic() + _RESUME_SECONDS

    def is_meant(files: state.SessionFiles) -> bool:
        return files.id.startswith(references) or files.name().startswith(references)

    while time.monotonic() < deadline and any(each.state == "lost" for each in state.statuses(home, is_meant).values()):
        time.sleep(_LOOK_SECONDS)


def _read(size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := os.read(0, size - len(data))):
            os._exit(0)  # another connection won the race
        data += more
    return data


def _listen(folder: Folder | None, name: str) -> Socket:
    """Without a place for it, as on a full disk, the job runs but cannot be rejoined."""
    listener = Socket(places.FAMILY)
    try:
        if folder:
            listener.bind(places.address(folder, name))
            listener.listen(8)
    except OSError:
        pass
    return listener


def _rejoin(folder: Folder | None, name: str) -> None:
    if door := folder and places.connect(folder, name):
        sockets.send(door, b"0", 0)
        sockets.send(door, b"1", 1)
        sockets.receive(door)
    else:
        os.write(1, protocol.encode({"kind": stream.LOST}))
    os._exit(0)


def _leave(folder: Folder | None, name: str) -> None:
    try:
        if folder:
            folder.remove(name)
    finally:
        os._exit(0)


def _output(order: Order) -> tuple[int, int]:
    if not order.terminal:
        return os.pipe()
    import termios
    import tty

    ours, workers = os.openpty()
    tty.setraw(workers)
    termios.tcsetwinsize(workers, (order.terminal[1], order.terminal[0]))
    return ours, workers


class Warden:
    def __init__(
        self,
        order: Order,
        talk: stream.Stream,
        listener: Socket,
        door: Socket,
        worker: int,
        to_worker: int,
        outputs: dict[int, str],
    ) -> None:
        self._order, self._talk, self._listener, self._outputs = order, talk, listener, outputs
        self._worker: int | None = worker
        self._to_worker: int | None = to_worker
        self._input, self._is_input_whole, self._is_dismissed = bytearray(), False, False
        self._link: tuple[int, int, Socket] | None = None
        self._spoke_at = self._reached_at = time.monotonic()
        self._is_listening = bool(listener.getsockname())
        os.set_blocking(to_worker, False)
        self._take_link(os.dup(0), os.dup(1), door)
        null = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1, 2):
            os.dup2(null, fd)

    def run(self, frames: list[tuple[str, bytes]]) -> None:
        self._obey(frames)
        while not self._is_dismissed and (self._link or time.monotonic() - self._reached_at < self._order.patience):
            self._turn()
        if self._worker and (self._is_dismissed or self._order.lasts):
            os.kill(self._worker, signal.SIGINT)

    def _turn(self) -> None:
        talk, link = self._talk, self._link
        if link and not talk.unsent and time.monotonic() - self._spoke_at >= stream.BEAT_SECONDS:
            self._send_receipt()
        reading = [*self._outputs] * talk.has_room + [self._listener.fileno()] * self._is_listening
        writing = [self._to_worker] if self._to_worker and (self._input or self._is_input_whole) else []
        if link:
            reading.append(link[0])
            writing += [link[1]] * bool(talk.unsent)
        pause = stream.BEAT_SECONDS if link else min(self._order.patience, 60)
        readable, writable, _ = select.select(reading, writing, (), pause)
        if self._to_worker and self._to_worker in writable:
            self._feed(self._to_worker)
        for fd in self._outputs.keys() & readable:
            self._collect(fd)
        if link:
            self._exchange(link[0] in readable, *link[:2])
        if self._listener.fileno() in readable:
            self._admit()

    def _exchange(self, has_data: bool, incoming: int, outgoing: int) -> None:
        talk = self._talk
        try:
            if has_data:
                if not (data := os.read(incoming, 4 * stream.PIECE_BYTES)):
                    raise EOFError
                self._obey(talk.receive(data))
            if talk.unsent:
                del talk.unsent[: os.write(outgoing, talk.unsent)]
                self._spoke_at = time.monotonic()
        except BlockingIOError:
            pass
        except BrokenPipeError:  # ssh says that it will hear no more ahead of the last that it has to say
            talk.unsent.clear()
        except (OSError, EOFError):
            self._drop_link()

    def _obey(self, frames: list[tuple[str, bytes]]) -> None:
        for kind, body in frames:
            self._is_dismissed |= kind == stream.BYE
            if kind == stream.INPUT and self._to_worker:
                self._input += body
                self._is_input_whole = not body
        if frames:
            self._send_receipt()

    def _send_receipt(self) -> None:
        """While the worker is not reading, an empty one keeps the other end from sending more."""
        if len(self._input) < _BACKLOG_BYTES:
            self._talk.send_receipt()
        else:
            self._talk.unsent += protocol.encode({"kind": stream.RECEIPT, "upto": 0})

    def _feed(self, fd: int) -> None:
        was_backed_up = len(self._input) >= _BACKLOG_BYTES
        try:
            del self._input[: os.write(fd, self._input)]
        except BrokenPipeError:
            self._input, self._is_input_whole = bytearray(), True
        if was_backed_up and len(self._input) < _BACKLOG_BYTES:
            self._send_receipt()
        if self._is_input_whole and not self._input:
            os.close(fd)
            self._to_worker = None

    def _collect(self, fd: int) -> None:
        try:
            data = os.read(fd, stream.PIECE_BYTES)
        except OSError:  # how a pseudo-terminal ends
            data = b""
        if data:
            self._talk.send(self._outputs[fd], data)
            return
        del self._outputs[fd]
        if not self._outputs and self._worker:
            status = os.waitstatus_to_exitcode(os.waitpid(self._worker, 0)[1])
            self._talk.send(stream.EXIT, bytes([status if status >= 0 else 128 - status]))
            self._worker = None

    def _admit(self) -> None:
        door = sockets.accept(self._listener)
        door.setblocking(True)
        fds: list[int] = []
        while len(fds) < 2 and (received := sockets.receive(door))[0]:
            fds += received[1]
        if len(fds) == 2:
            self._drop_link()
            self._talk.start_over()
            self._send_receipt()
            self._take_link(fds[0], fds[1], door)

    def _take_link(self, incoming: int, outgoing: int, door: Socket) -> None:
        os.set_blocking(outgoing, False)
        self._link = incoming, outgoing, door

    def _drop_link(self) -> None:
        if link := self._link:
            os.close(link[0])
            os.close(link[1])
            link[2].close()
            self._link, self._reached_at = None, time.monotonic()
