"""What the commands that start and end sessions have in common."""

from __future__ import annotations

from collections.abc import Callable

from dpty.client import Client
from dpty.errors import DptyError
from dpty.printing import complain
from dpty.session import Session


def outlive_terminal() -> None:
    """The session being stopped may be the one that this command runs in."""
    import signal

    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def tell_notice(session: Session) -> None:
    if notice := session.info().notice:
        complain(notice)


def for_each(references: tuple[str, ...], act: Callable[[Session], object]) -> int:
    """Side by side, so that one slow or failing session does not hold up the rest."""

    def attempt(reference: str) -> bool:
        try:
            act(Client().get(reference))
        except (DptyError, OSError) as error:
            complain(str(error) if isinstance(error, DptyError) else f"{reference}: {error}; see dpty doctor")
            return False
        return True

    if len(references) < 2:
        return int(not all(map(attempt, references)))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(32) as pool:
        return int(not all([*pool.map(attempt, dict.fromkeys(references))]))
