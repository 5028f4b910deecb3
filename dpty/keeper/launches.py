"""A session's launches: each plan in turn, and what to try instead when an agent will not start."""

from __future__ import annotations

from dpty.agents.base import Launch
from dpty.keeper import relaunch
from dpty.keeper.relaunch import Fallback, Plan
from dpty.keeper.run import describe_exit
from dpty.values import Any, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger

_AT_ONCE_SECONDS = 10.0  # long enough for a package runner on a busy machine


def _frozen(value: Plan | Fallback | None) -> dict[str, Any] | None:
    if value is None:
        return None
    return {name: vars(each) if isinstance(each, Launch) else each for name, each in vars(value).items()}


def _thawed(kind: type, fields: dict[str, Any] | None) -> Any:
    if fields is None:
        return None
    return kind(**fields | {name: Launch(**fields[name]) for name in ("launch", "bare") if fields.get(name)})


class Launches:
    def __init__(self, ledger: Ledger, memo: dict[str, Any]) -> None:
        self._ledger = ledger
        self._plan: Plan | None = _thawed(Plan, memo.get("plan"))
        self._fallback: Fallback | None = _thawed(Fallback, memo.get("fallback"))
        self._may_try_bare: bool = memo.get("may_try_bare", True)
        self._was_prompt_sent: bool = memo.get("was_prompt_sent", False)  # when the run began

    def memo(self) -> dict[str, Any]:
        plan = self._plan and replace(self._plan, argv=[], env={})
        kept = {"may_try_bare": self._may_try_bare, "was_prompt_sent": self._was_prompt_sent}
        return kept | {"plan": _frozen(plan), "fallback": _frozen(self._fallback)}

    @property
    def is_falling_back(self) -> bool:
        """The next launch is a second try, which the restart policy neither counts nor forbids."""
        return self._fallback is not None

    @property
    def notice(self) -> str | None:
        """What the last launch had to say, for as long as it is true."""
        record, plan = self._ledger.record, self._plan
        if not plan or plan.typed_kind not in (None, record.typed_kind) or plan.is_shell_alone > record.typed_away:
            return None
        has_messages = record.agent_session_id and not record.conversation_is_empty
        return plan.launch.doubt if plan.launch.is_new and has_messages else plan.launch.notice

    async def prepare(self) -> Plan:
        fallback, self._fallback, self._plan = self._fallback, None, None
        self._plan = await relaunch.prepare(self._ledger, fallback)
        self._was_prompt_sent = self._ledger.record.prompt_sent
        return self._plan

    def fall_back(
        self, exit_code: int, seconds: float, *, has_had_input: bool, is_agent_job: bool, may_stay_lost: bool
    ) -> str | None:
        """After a run that failed: why there is to be a second try, if there is.

        `is_agent_job`: the status is that of an agent that was being brought back into a shell.
        `may_stay_lost`: nobody is waiting for that shell, so `resume --all` had better try the agent again.
        """
        record, plan, what_happened = self._ledger.record, self._plan, describe_exit(exit_code)
        is_untouched = not has_had_input and record.prompt_sent == self._was_prompt_sent
        is_at_once = exit_code < 128 and seconds < _AT_ONCE_SECONDS and is_untouched
        is_agents = is_agent_job or record.kind != "shell"
        may_try_bare, self._may_try_bare = self._may_try_bare, not is_at_once
        if plan and plan.bare and is_agents and is_at_once and may_try_bare:
            self._fallback = Fallback(launch=plan.bare)
            return f"{what_happened}; started again without dpty's additions"
        if is_agent_job and not may_stay_lost:
            self._fallback = Fallback(failure=what_happened)
            return "the shell was started"
        return None
