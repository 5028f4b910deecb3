"""A terminal's way from session to session, and through the picker.

The command that first took the terminal stays with it all the way. One typed later, inside a session, only tells that
session's keeper where to send it, so nothing nests.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from dpty.api import switching
from dpty.api.client import Client
from dpty.api.session import Session
from dpty.console import attach
from dpty.console.loan import Loan
from dpty.console.output import complain, has_terminal
from dpty.errors import Conflict, DptyError, NotFound
from dpty.messages import Switch
from dpty.store import state
from dpty.values import build, replace

if TYPE_CHECKING:
    from dpty.console.abroad import Abroad
    from dpty.console.picker import Picker


def pick(client: Client) -> int:
    return 0 if _move_own_terminal(client, Switch()) else Journey(client, is_from_picker=True).run(Switch())


def enter(client: Client, reference: str | None, *, create: bool, nest: bool, **manner: Any) -> int:
    """`dpty attach`. `manner` is the rest of a `Switch`."""
    host = None
    if reference and ":" in reference:
        from dpty.remote import address

        host, reference = address.locate(client.home, reference)
    if host:
        how = Switch(to=reference, host=host, create=create)
    elif reference == switching.BACK:
        how = Switch(to=switching.before_last(client.home, switching.own_session(client.home)), back=True)
    else:
        session, is_new = attach.choose(client, reference, create)
        how = Switch(to=session.id, is_new=is_new)
    return _go(client, replace(how, returns=manner["read_only"], **manner), nest)


def enter_new(client: Client, session: Session, *, nest: bool) -> int:
    return _go(client, replace(_step_to(session, is_new=True), returns=True), nest)


def _step_to(session: Session, *, is_new: bool) -> Switch:
    return Switch(to=session.id, host=session.host, is_new=is_new)


def _go(client: Client, how: Switch, nest: bool) -> int:
    if not how.host and (files := state.SessionFiles(client.home, how.to or "")).stored_status().pipe:
        return attach.to_pipes(files, read_only=how.read_only)
    attach.require_terminal()
    return 0 if not nest and _move_own_terminal(client, how) else Journey(client).run(how)


def _move_own_terminal(client: Client, how: Switch) -> bool:
    """False if there is none that can be moved there. Attaching in place will then either work, or say why not."""
    if not (has_terminal() and (here := switching.own_session(client.home))):
        return False
    try:
        switching.move(here, how)
    except Conflict:
        return False
    return True


class Journey:
    """Each step is a `Switch`, and one with nowhere to go is the picker."""

    def __init__(self, client: Client, *, is_from_picker: bool = False) -> None:
        self._client, self._is_from_picker, self._loan = client, is_from_picker, Loan()
        self._here: Switch | None = None  # the latest visit
        self._before: Switch | None = None
        self._came_from: dict[str, Switch] = {}  # where to go back to, once it has finished with each of these
        self._shared: set[str] = set()  # where it has had company, which coming back must not replace
        self._is_away = False  # from a session that it has not finished with
        self._message = ""
        self._abroad: Abroad | None = None
        self._is_unasked = False  # the next step is a return that nobody asked for

    def run(self, step: Switch) -> int:
        """Returns the exit status for the command."""
        following: Switch | int = step
        try:
            while isinstance(following, Switch):
                following = self._visit(following) if following.to or following.host else self._choose()
        finally:
            self._loan.end()
            if self._abroad:
                self._abroad.close()
        return following

    @cached_property
    def _picker(self) -> Picker:
        from dpty.console.picker import Picker

        return Picker(self._client)

    def _choose(self) -> Switch | int:
        self._loan.end(keeps_keys=True)
        here, message, self._message = self._here, self._message, ""
        choice = self._picker.choose(
            last=_where(here) if here else None, message=message, is_over_session=self._is_away
        )
        if choice:
            return _step_to(choice[0], is_new=choice[1])
        return _again(here) if here and self._is_away else 0

    def _visit(self, step: Switch) -> Switch | int:
        if step.back and self._before and self._can_return_to(self._before):
            step = replace(step, to=self._before.to, host=self._before.host)
        step = replace(step, share=step.share or _where(step) in self._shared)
        is_unasked, self._is_unasked = self._is_unasked, False
        try:
            if step.host:
                step, outcome = self._visit_host(step, is_unasked)
            else:
                outcome = attach.visit(self._loan, state.SessionFiles(self._client.home, step.to or ""), step)
        except DptyError as error:
            self._loan.end()
            if not (self._is_from_picker or self._is_away):
                raise
            self._message = str(error)
            self._is_away = self._is_away and self._here is not None and _where(self._here) != _where(step)
            return Switch()
        if self._here and _where(self._here) != _where(step):
            self._before = self._here
            if step.returns:
                self._came_from[_where(step)] = self._here
        self._here, farewell = step, outcome.farewell
        if step.share or farewell.shared:
            self._shared.add(_where(step))
        self._is_away = bool(farewell.switch) and not outcome.signal
        if farewell.switch and self._is_away:
            return self._onward(step, build(Switch, farewell.switch))
        complain(outcome.message)
        is_done_with = farewell.end != "replaced" and (step.read_only or farewell.end != "detached")
        if outcome.signal:
            return outcome.status
        if is_done_with and (origin := self._came_from.pop(_where(step), None)) and self._is_free(origin):
            self._is_unasked = True
            return _again(origin)
        self._message = "" if farewell.end == "detached" else outcome.message
        return Switch() if self._is_from_picker else outcome.status

    def _visit_host(self, step: Switch, is_unasked: bool) -> tuple[Switch, attach.Outcome]:
        from dpty.console.abroad import Abroad

        self._abroad = self._abroad or Abroad(self._client.home, self._loan)
        return self._abroad.visit(step, is_unasked=is_unasked)

    def _onward(self, step: Switch, asked: Switch) -> Switch:
        """A host names its own sessions. It never sends this terminal to another machine."""
        if not step.host or asked.to is None:
            return replace(asked, host=None) if step.host else asked
        if not asked.host or asked.host == step.host:
            return replace(asked, host=step.host)
        self._message = f"{step.host} cannot send this terminal to {asked.host:.80}; choose it here, or use --nest"
        return Switch()

    def _can_return_to(self, step: Switch) -> bool:
        try:
            return bool(step.host) or switching.can_return_to(state.SessionFiles(self._client.home, step.to or ""))
        except NotFound:
            return False

    def _is_free(self, step: Switch) -> bool:
        """To go back to unasked, which must neither start a program nor replace anyone."""
        if step.host:
            return True  # the host sees to that
        status = state.statuses(self._client.home).get(step.to or "")
        return bool(status and status.state == "running" and (not status.attached or step.to in self._shared))


def _where(step: Switch) -> str:
    return f"{step.host}:{step.to}" if step.host else step.to or ""


def _again(step: Switch) -> Switch:
    return replace(step, back=False, create=False, is_new=False, returns=False, lines=None)
