"""A keeper's life as one table, and the restart policy that steers it. No I/O.

Theory of operation
-------------------

A keeper is always in exactly one `Phase`. An `Event` moves it to another, and `TABLE` names the actions to take on the
way in. An event that a phase has no row for is ignored.

Events come from outside (the program ended; a stop; a shutdown) or from the phase's own work. That work is its actions,
done in order. They may wait, for a timer or the disk or processes to end, and the last one's outcome is the next event:
`DONE`, `FAILED` if it raised, or a verdict of its own. If an outside event moves the keeper on meanwhile, the rest of
the old work is dropped, and so is its outcome.

Two rules follow, and the tests hold them under random events and faults:

- Every phase has a row for both `DONE` and `FAILED`, except `RUNNING`, which waits for the program. So no fault of ours
  can leave a session running with no program and nothing to wait for.
- From `STOPPING` and `SHUTTING_DOWN` every path leads to `GONE`, and none launches anything.

The usual round is CLEARING -> PAUSED -> PREPARING -> LAUNCHING -> RUNNING -> JUDGING, and then again or to an end.

A keeper may die in any phase. Its holder keeps a memo of the phase, and the next keeper enters that phase afresh.

The shutdown verdict
--------------------

At a shutdown every process is signalled at about the same time, in no fixed order. The program may go first, and many
exit with status 0 when told to, which looks like the user quitting. Waiting to see would delay every honest exit. So
the keeper announces the exit at once and then lingers, in `EXITED` or `LOOPED`. If the shutdown reaches it meanwhile,
it takes the verdict back, and the session is `lost`, which is what brings it back after the reboot.
"""

from __future__ import annotations

from enum import Enum

from dpty.errors import Ended, Hibernating

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MOST_RESTARTS, WINDOW_SECONDS = 5, 60
LINGER_SECONDS = 1.5
# By how many restarts the window already holds. The total outlasts a shutdown's signals, so that a
# program being killed by one does not use up its restarts.
_PAUSES = (0, 0.25, 0.5, 1, 2)


class Phase(Enum):
    NEW = "new"
    CLEARING = "ending what is left of the last run"
    PAUSED = "pausing before a restart"
    PREPARING = "deciding what to run, and saving that"
    LAUNCHING = "starting the program"
    RUNNING = "running"
    JUDGING = "deciding what follows a run"
    STOPPING = "stopping"
    HIBERNATING = "ending an idle agent"
    SHUTTING_DOWN = "shutting down"
    EXITED = "exited, and lingering"
    LOOPED = "in a restart loop, and lingering"
    STOPPED = "stopped"
    HIBERNATED = "hibernating"
    LOST = "lost"
    RELAPSED = "lost again"
    CLOSING = "closing"
    GONE = "gone"


class Event(Enum):
    START = "start a program"
    PROGRAM_ENDED = "the program ended"
    STOP = "dpty stop"
    HIBERNATE = "the agent is idle, and may be ended"
    RELEASE = "a client wants the keeper gone"
    SHUTDOWN = "a shutdown or logout"
    DONE = "the phase's work is done"
    FAILED = "the phase's work raised"
    RETRY = "the policy restarts it"
    FINISH = "the policy leaves it ended"
    GIVE_UP = "it needs one restart too many"
    RELAPSE = "it cannot be brought back from an interruption just now"
    REFUSE = "it could not be started at all, which the launcher reports"


class Action(Enum):
    END_REMAINS = "end the program, and what must not run beside the next one"
    PAUSE = "wait as long as the policy said"
    PREPARE = "plan the launch, and save the record"
    LAUNCH = "start the program"
    CONNECT = "relay and watch it"
    COLLECT = "take its last output and its status"
    JUDGE = "apply the policy"
    FREEZE = "take a last look at the agent, and save the status"
    END_PROCESSES = "end all that a stop ends"
    KEEP_SCREEN = "ignore what the program prints as it ends"
    NOTE_LOSS = "record the shutdown, and save the screen"
    ANNOUNCE = "save the verdict, and tell every client"
    LINGER = "wait for a shutdown that may be under way"
    CLOSE = "save everything, and let readers finish"
    REPORT_REFUSAL = "tell the launcher why"
    EXIT = "exit"


Step = tuple[Phase, tuple[Action, ...]]
_P, _E, _A = Phase, Event, Action

_CLEARING: Step = (_P.CLEARING, (_A.END_REMAINS,))
_RUNNING: Step = (_P.RUNNING, (_A.CONNECT,))
_JUDGING: Step = (_P.JUDGING, (_A.COLLECT, _A.JUDGE))
_EXITED: Step = (_P.EXITED, (_A.ANNOUNCE, _A.LINGER))
_STOPPING: Step = (_P.STOPPING, (_A.FREEZE, _A.END_PROCESSES, _A.COLLECT))
_SHUTTING_DOWN: Step = (_P.SHUTTING_DOWN, (_A.FREEZE, _A.NOTE_LOSS, _A.END_REMAINS, _A.COLLECT))
_HIBERNATING: Step = (_P.HIBERNATING, (_A.KEEP_SCREEN, _A.FREEZE, _A.END_PROCESSES, _A.COLLECT))
_CLOSING: Step = (_P.CLOSING, (_A.CLOSE,))
_INTERRUPTIONS = {_E.STOP: _STOPPING, _E.SHUTDOWN: _SHUTTING_DOWN}


def _then(following: Step) -> dict[Event, Step]:
    return {_E.DONE: following, _E.FAILED: following}


_LINGERING = {**_then(_CLOSING), _E.STOP: _CLOSING, _E.RELEASE: _CLOSING, _E.SHUTDOWN: _SHUTTING_DOWN}
TABLE: dict[Phase, dict[Event, Step]] = {
    _P.NEW: {_E.START: _CLEARING},
    _P.CLEARING: {**_then((_P.PAUSED, (_A.PAUSE,))), **_INTERRUPTIONS},
    _P.PAUSED: {**_then((_P.PREPARING, (_A.PREPARE,))), _E.FINISH: _EXITED, **_INTERRUPTIONS},
    _P.PREPARING: {_E.DONE: (_P.LAUNCHING, (_A.LAUNCH,)), _E.FAILED: _JUDGING, **_INTERRUPTIONS},
    _P.LAUNCHING: {_E.DONE: _RUNNING, _E.FAILED: _JUDGING, **_INTERRUPTIONS},
    _P.RUNNING: {_E.PROGRAM_ENDED: _JUDGING, _E.HIBERNATE: _HIBERNATING, **_INTERRUPTIONS},
    _P.JUDGING: {
        **_then(_EXITED),
        _E.FINISH: _EXITED,
        _E.RETRY: _CLEARING,
        _E.GIVE_UP: (_P.LOOPED, (_A.ANNOUNCE, _A.LINGER)),
        _E.RELAPSE: (_P.RELAPSED, (_A.ANNOUNCE,)),
        _E.REFUSE: (_P.GONE, (_A.REPORT_REFUSAL, _A.EXIT)),
        **_INTERRUPTIONS,
    },
    _P.STOPPING: _then((_P.STOPPED, (_A.ANNOUNCE,))),
    _P.SHUTTING_DOWN: _then((_P.LOST, (_A.ANNOUNCE,))),
    _P.HIBERNATING: {**_then((_P.HIBERNATED, (_A.ANNOUNCE,))), _E.STOP: _STOPPING},
    _P.EXITED: _LINGERING,
    _P.LOOPED: _LINGERING,
    _P.STOPPED: _then(_CLOSING),
    _P.HIBERNATED: _then(_CLOSING),
    _P.LOST: _then(_CLOSING),
    _P.RELAPSED: _then(_CLOSING),
    _P.CLOSING: _then((_P.GONE, (_A.EXIT,))),
    _P.GONE: {},
}
_VERDICTS = {_P.EXITED: "exited", _P.LOOPED: "restart-loop", _P.STOPPED: "stopped", _P.LOST: "lost"}
_VERDICTS |= {_P.HIBERNATED: "hibernating", _P.RELAPSED: "lost"}
_WORK = {phase: actions for row in TABLE.values() for phase, actions in row.values()} | {_P.GONE: (_A.EXIT,)}


def step(phase: Phase, event: Event) -> Step:
    return TABLE[phase].get(event, (phase, ()))


class Life:
    """Walks the table. `begin` is given each phase's work, with a ticket that is void once the phase is left."""

    def __init__(self, begin: Callable[[tuple[Action, ...], int], object]) -> None:
        self._begin = begin
        self.phase = Phase.NEW
        self.verdict: str | None = None  # how the session ended, as `ls` would say it
        self.ticket = 0

    def handle(self, event: Event) -> None:
        self.phase, actions = step(self.phase, event)
        if actions:
            if self.phase not in (Phase.CLOSING, Phase.GONE):
                self.verdict = _VERDICTS.get(self.phase)
            self.ticket += 1
            self._begin(actions, self.ticket)

    def take_over(self, phase: Phase, verdict: str | None, *, has_program: bool) -> None:
        """Go on from the phase that the last keeper was in, by doing its work again."""
        if phase in (Phase.LAUNCHING, Phase.RUNNING):  # it may have died on either side of the launch
            phase = Phase.RUNNING if has_program else Phase.PREPARING
        self.phase, self.verdict, self.ticket = phase, verdict, self.ticket + 1
        self._begin(_WORK[phase], self.ticket)

    def finish(self, ticket: int, outcome: Event) -> None:
        if ticket == self.ticket:
            self.handle(outcome)

    def require_running(self, name: str) -> None:
        if self.phase is Phase.HIBERNATING or self.verdict == "hibernating":
            raise Hibernating(f"session {name} is hibernating; wake it with dpty resume")
        if self.verdict or self.phase is Phase.SHUTTING_DOWN:
            raise Ended(f"session {name} has ended; start it again with dpty resume")


def wants_restart(policy: str, has_failed: bool) -> bool:
    return policy == "always" or (policy == "on-failure" and has_failed)


class RestartWindow:
    def __init__(self, restarts: tuple[float, ...] = ()) -> None:
        self.restarts = restarts  # when each was

    def admit(self, now: float) -> float | None:
        """Seconds to pause before the restart, or None if it would be one too many."""
        self.restarts = tuple(then for then in self.restarts if now - then < WINDOW_SECONDS)
        if len(self.restarts) >= MOST_RESTARTS:
            return None
        pause = _PAUSES[len(self.restarts)]
        self.restarts += (now + pause,)
        return pause

    def judge(self, policy: str, now: float, *, has_failed: bool, is_recovering: bool) -> tuple[Event, float]:
        """What follows a run, and the pause before a restart.

        `is_recovering`: an interrupted session has yet to run properly again. Its failure is then probably the boot's
        fault, such as a network that is not up, so it stays lost, where `resume --all` will try again.
        """
        is_relapse = has_failed and is_recovering
        if not wants_restart(policy, has_failed):
            return Event.RELAPSE if is_relapse else Event.FINISH, 0
        if (pause := self.admit(now)) is None:
            return Event.RELAPSE if is_relapse else Event.GIVE_UP, 0
        return Event.RETRY, pause
