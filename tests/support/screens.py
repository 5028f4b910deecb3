"""Judging what a terminal shows now, whatever else it has in its scrollback."""

from tests.support.driver import until

_PARTS = ("active", "cursor", "pen", "modes")


def settle(dpty, session, terminal):
    dpty("screen", session)  # the keeper answers this after it has painted
    mark = -1
    while mark != (mark := terminal.read(0.05) and len(terminal.received)):
        pass


def _view(state, rows):
    lines = state["alternate"] or state["main"][-rows:]
    return {"rows": [line["styled"] for line in lines]} | {part: state[part] for part in _PARTS}


def assert_shows_screen(dpty, xterm, session, terminal):
    """The same screen and modes as a new terminal of its size is given."""
    views = []

    def is_same():
        fresh = dpty.attach(session, "--read-only", size=terminal.size)
        for each in (fresh, terminal):
            settle(dpty, session, each)
        fresh.close()
        views[:] = (_view(xterm(terminal.size, bytes(each.received)), terminal.size[1]) for each in (terminal, fresh))
        return views[0] == views[1]

    def describe():
        return [(views[0][part], views[1][part]) for part in views[0] if views[0][part] != views[1][part]]

    until(is_same, describe=describe)  # the program may have drawn more between the looks
