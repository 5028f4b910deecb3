"""The public entry point: all the sessions of one state directory."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dpty import checks, limits
from dpty.api import catalogue
from dpty.api.crossing import crosses
from dpty.api.results import Request, SessionInfo
from dpty.api.session import Session, check_fields
from dpty.messages import Switch
from dpty.store import state
from dpty.values import Value

if TYPE_CHECKING:
    import threading

    from dpty.api.clock import When
    from dpty.api.history import Command
    from dpty.api.overview import Changes
    from dpty.api.search import Match
    from dpty.api.several import Held
    from dpty.api.stopping import Stopped
    from dpty.remote.job import Route
    from dpty.store.events import Event
    from dpty.store.record import Status

DEFAULT_SIZE = (80, 24)


class Resumed(Value):
    """What `Client.resume_all` did with one lost session."""

    session: SessionInfo
    outcome: str  # resumed, skipped or failed
    reason: str | None = None


@crosses
class Client:
    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        host: str | None = None,
        prompts: bool = True,
        timeout: float | None = None,
        on_outage: Callable[[str | None], object] | None = None,
    ) -> None:
        """With `host`, every call is made there, through ssh, which may ask for a password unless `prompts` is false.

        `timeout` is how long the host may be silent before a call raises HostUnreachable. Once it has begun, a call
        that waits or follows outlasts outages; `on_outage` is told why, and then None. `home` is always this machine's.
        """
        self.home, self.host = os.path.abspath(home) if home else state.default_home(), host
        self.route: Route | None = None
        self._manner: dict[str, Any] = {"prompts": prompts, "timeout": timeout, "on_outage": on_outage}
        if host is not None:
            from dpty.remote import address, job

            checks.check_seconds(timeout or 0)
            self.route = job.Route(self.home, address.check_host(host), **self._manner)

    def close(self) -> None:
        """From any thread, end the calls that are under way on its host. Sessions run on."""
        if self.route:
            self.route.close()

    def _locate(self, reference: str) -> tuple[Client, str]:
        """The client for `HOST:ID`, and the ID."""
        if ":" not in reference:
            return self, reference
        from dpty.remote import address

        host, there = address.locate(self.home, reference)
        return self._at(host), there

    def _at(self, host: str | None) -> Client:
        return Client(self.home, host=host, **self._manner) if host else self

    def create(
        self,
        command: Sequence[str] = (),
        *,
        name: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        size: tuple[int, int] | tuple[int, int, int, int] = DEFAULT_SIZE,
        restart: str | None = None,
        kind: str | None = None,
        resume_cmd: str | None = None,
        pipe: bool = False,
        rm: bool = False,
        await_terminal: bool = False,
    ) -> Session:
        """Returns once the program has been executed. It runs until it ends or is stopped, whatever
        becomes of the caller. `env` adds to this process's environment. With `rm`, the session is forgotten once
        it has exited with status 0."""
        from dpty.api import creation

        fields = check_fields(name=name, restart=restart, kind=kind, resume_cmd=resume_cmd, labels=labels)
        cols, rows, width, height = (*size, 0, 0)[:4]
        files = creation.create(
            self.home,
            command,
            fields,
            cwd=os.fspath(cwd) if cwd else None,
            env=env or {},
            size=(*checks.check_size(cols, rows), width, height),
            pipe=pipe,
            rm=rm,
            await_terminal=await_terminal,
        )
        return Session(self.home, files.id)

    def get(self, reference: str, *, name_prefix: bool = False) -> Session:
        """By id, name, a unique prefix of an id, or HOST:ID. `name_prefix` is for looking, never to end or type."""
        client, there = self._locate(reference)
        if client is not self:
            return client.get(there, name_prefix=name_prefix)
        return Session(self.home, catalogue.find(self.home, there, name_prefix=name_prefix))

    def list(
        self,
        *,
        status: str | None = None,
        labels: Mapping[str, str] | None = None,
        activity: str | None = None,
        attention: bool = False,
    ) -> builtins.list[SessionInfo]:
        """Oldest first. Starts and changes nothing. `attention` keeps only those that need the user."""
        doing = activity and checks.check_choice("activity", activity, checks.ACTIVITIES)
        wanted = status and checks.check_choice("status", status, checks.STATUSES)

        def fits(each: Status) -> bool:
            return wanted in (None, each.state) and bool(each.attention or not attention)

        return [
            info
            for info in catalogue.select(self.home, fits if wanted or attention else None)
            if wanted in (None, info.status) and doing in (None, info.activity) and (info.attention or not attention)
            if (labels or {}).items() <= info.labels.items()
        ]

    def status(self) -> dict[str, int]:
        """How many sessions have each value of `attention`."""
        from dpty.store import attention

        return attention.count(self.home)

    def overview(self) -> Generator[Changes, None, None]:
        """Every session, and then for ever what changes, at least every two seconds. It is what the picker shows."""
        from dpty.api import overview

        return overview.changes(self.home)

    def latest(self) -> Session:
        """The session that a bare `dpty attach` means: the live or lost one used last, detached ones first.
        Never a lost one-off command, which attaching would run again."""
        return Session(self.home, catalogue.latest(self.home))

    def switch(self, reference: str | None = None) -> None:
        """Move the terminal that this process is at to that session, with "-" to the one before, or to the picker.

        Raises Conflict unless standard input is a session's own terminal, and a user's terminal is attached to it.
        """
        from dpty.api import switching

        here = switching.require_own_session(self.home)
        client, there = (self, reference) if self.host or reference is None else self._locate(reference)
        if client.host:
            how = Switch(to=(client.get(there, name_prefix=True) if there else client.latest()).id, host=client.host)
        elif reference == switching.BACK:
            how = Switch(to=switching.before_last(self.home, here), back=True)
        else:
            how = Switch(to=None if reference is None else self.get(reference, name_prefix=True).id)
        switching.move(here, how)

    def resume_all(self, *, keep_trying: float = 0) -> Iterator[Resumed]:
        """Bring back every lost session that is safe to run again. Nothing happens until this is iterated.

        For `keep_trying` seconds, those that fail or are lost again are tried again, and reported each time.
        """
        from dpty.api import recovery

        outcomes = recovery.resume_all(self.home, self.list(status="lost"), checks.check_seconds(keep_trying))
        for info, outcome, reason in outcomes:
            yield Resumed(session=info, outcome=outcome, reason=reason)

    def stop_all(
        self, timeout: float = limits.STOP_SECONDS, *, labels: Mapping[str, str] | None = None, everything: bool = False
    ) -> builtins.list[Stopped]:
        """Every running or hibernating session with these labels. A lost one stays lost, so that it can be resumed."""
        from dpty.api import stopping

        wanted = {*checks.STATUSES} - {"lost"} if everything else {"running", "hibernating"}
        infos = [info for info in self.list(labels=labels) if info.status in wanted]
        return stopping.stop_each(self.home, infos, checks.check_seconds(timeout), everything=everything)

    def forget_ended(self) -> builtins.list[SessionInfo]:
        """Never one that is lost."""
        from dpty.api import stopping

        return stopping.forget_ended(self.home, self.list())

    def history(self, *, failed: bool = False) -> builtins.list[Command]:
        """The commands of every session's shell, oldest first."""
        from dpty.api import history

        return history.commands(self.home, state.session_ids(self.home), failed=failed)

    def requests(self) -> builtins.list[Request]:
        from dpty.api import answering

        return answering.open_requests(self.home)

    def approve(self, request: Request | str | None = None) -> Request | None:
        """Grant one request. Given only a prefix of its id, its session, or nothing, there must be exactly one that
        fits, and it is returned."""
        from dpty.api import answering

        client, there = self._locate_request(request)
        return answering.answer(self.home, there, allow=True, why=None) if client is self else client.approve(there)

    def deny(self, request: Request | str | None = None, why: str | None = None) -> Request | None:
        from dpty.api import answering

        client, there = self._locate_request(request)
        return answering.answer(self.home, there, allow=False, why=why) if client is self else client.deny(there, why)

    def _locate_request(self, request: Request | str | None) -> tuple[Client, Request | str | None]:
        return (
            self._locate(request) if isinstance(request, str) else (self._at(getattr(request, "host", None)), request)
        )

    def events(self, session: Session | None = None, *, follow: bool = False) -> Iterator[Event]:
        """Oldest first, of one session or of all, including those created while following."""
        from dpty.api import happenings

        if session and session.host:
            yield from self._at(session.host).events(session, follow=follow)
        else:
            yield from happenings.stream(self.home, session.id if session else None, follow=follow)

    def grep(
        self,
        pattern: str,
        sessions: Sequence[Session | str] | None = None,
        *,
        ignore_case: bool = False,
        fixed: bool = False,
        context: int = 0,
        breaks: bool = False,
        since: When | None = None,
        timeout: float | None = None,
        cancel: threading.Event | None = None,
        on_problem: Callable[[str], object] | None = None,
    ) -> Generator[Match, None, None]:
        """Lines of output and of agents' conversations, newest session first, as they are found.

        Closing or dropping the iterator ends the search, as does setting `cancel` from any thread. What cannot be
        read is told to `on_problem`, or else raises StorageError after the last match. With `breaks`, each `--`
        that the command prints between groups of context comes as a match whose source is "break".
        """
        from dpty.api import search

        found = self._sessions(sessions or ())
        infos = self.list() if sessions is None else [each.info() for each in found if not each.host]
        query = search.Query(regex=pattern, ignore_case=ignore_case, fixed=fixed, context=context, since=since)
        here = search.matches(search.search(self.home, infos, query, timeout, cancel, on_problem), breaks)
        if not (hosts := dict.fromkeys(each.host for each in found if each.host)):
            return here
        manner: dict[str, Any] = {"ignore_case": ignore_case, "fixed": fixed, "context": context, "breaks": breaks}
        manner |= {"since": since, "timeout": timeout, "cancel": cancel, "on_problem": on_problem}
        there = [self._at(host).grep(pattern, [s for s in found if s.host == host], **manner) for host in hosts]
        return (match for matches in (here, *there) for match in matches)

    def wait(
        self,
        sessions: Sequence[Session | str],
        pattern: str | None = None,
        *,
        first: bool = False,
        activity: str | Sequence[str] | None = None,
        timeout: float | None = None,
        new: bool = False,
        screen: bool = False,
    ) -> builtins.list[Held]:
        """As `Session.wait`, for all of the sessions or for the `first`. Returns them in the order that they held."""
        from dpty.api import several

        found = self._sessions(sessions)
        condition = {"regex": pattern, "activity": activity, "timeout": timeout, "new": new, "screen": screen}
        return [*several.as_they_hold(found, needs_all=not first, **condition)]

    def _sessions(self, given: Sequence[Session | str]) -> builtins.list[Session]:
        ids = catalogue.ids_by_name(self.home, [each for each in given if isinstance(each, str)])
        return [self.get(ids.get(each, each)) if isinstance(each, str) else each for each in given]
