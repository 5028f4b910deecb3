"""A terminal that answers what it is asked, as a user's does, with xterm.js or a bare libghostty behind it."""

from dpty.screen.ghostty import ffi
from dpty.screen.model import blank_terminal
from tests.support.driver import until
from tests.support.xterm import assert_same


class XtermJs:
    def __init__(self, xterm, *, graphemes=False):
        self._xterm, self._graphemes = xterm, graphemes

    def answers(self, size, output):
        return self._xterm(size, output, graphemes=self._graphemes)["replies"].encode()

    def assert_same(self, size, restored, live):
        assert_same(*(self._xterm(size, output, graphemes=self._graphemes) for output in (restored, live)))


class Ghostty:
    """`setup` is sent to it first, as its user's preferences."""

    def __init__(self, setup=b"", *, clusters=True):
        self._setup, self._clusters = setup, clusters

    def after(self, size, output):
        terminal, said = blank_terminal(*size, clusters=self._clusters), []
        terminal.write(self._setup)
        on_reply = ffi.callback(
            "GhosttyTerminalWritePtyFn", lambda _t, _u, data, n: said.append(ffi.buffer(data, n)[:])
        )
        terminal.set("WRITE_PTY", on_reply)
        terminal.write(output)
        terminal.set("WRITE_PTY", ffi.NULL)
        return terminal, b"".join(said)

    def answers(self, size, output):
        return self.after(size, output)[1]

    def assert_same(self, size, restored, live):
        def picture(output):
            terminal = self.after(size, output)[0]
            rows = range(terminal.history_rows + terminal.rows)
            return [terminal.format(y, y + 1, trim=True).decode() for y in rows], terminal.cursor

        assert picture(restored) == picture(live)


class Window:
    def __init__(self, terminal, emulator):
        self.terminal, self._emulator, self._given = terminal, emulator, 0

    def owed(self):
        """The answers that it has yet to send, which are from now on the caller's to send."""
        answers = self._emulator.answers(self.terminal.size, bytes(self.terminal.received))
        owed, self._given = answers[self._given :], len(answers)
        return owed

    def answer(self):
        self.terminal.type(self.owed())


def attach(dpty, session, emulator, *options, **settings):
    """Returns once the keeper has taken in the answers. The session must have had no such terminal just before."""
    path = dpty.folder(session) / "terminal.json"
    before = path.exists() and path.read_text()
    window = Window(dpty.attach(session, *options, **settings), emulator)
    window.answer()
    until(lambda: path.exists() and path.read_text() != before)
    return window


def assert_shows_all_output(dpty, session, terminal, emulator):
    """The terminal equals one of its kind that saw all of the program's output."""
    mark = 0
    while True:
        live = dpty.run("logs", "--raw", session).stdout
        dpty("screen", session)  # the keeper answers this after it has painted
        while mark != (mark := terminal.read(0.1) and len(terminal.received)):
            pass
        try:
            return emulator.assert_same(terminal.size, bytes(terminal.received), live)
        except AssertionError:
            if dpty.run("logs", "--raw", session).stdout == live:  # otherwise the program drew more between the looks
                raise
