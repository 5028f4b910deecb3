"""The table of a keeper's life, walked by seeded random events and faults."""

import random

import pytest

from dpty.keeper.life import TABLE, Action, Event, Life, Phase, RestartWindow

OUTSIDE = [Event.PROGRAM_ENDED] * 8 + [
    Event.STOP,
    Event.SHUTDOWN,
    Event.RELEASE,
    Event.START,
    Event.HIBERNATE,
    "takeover",
    "takeover",
]
VERDICTS = {
    Action.JUDGE: [Event.RETRY] * 8 + [Event.FINISH, Event.GIVE_UP, Event.RELAPSE, Event.REFUSE],
    Action.PAUSE: [Event.DONE] * 8 + [Event.FINISH],
}


class World:
    """Carries out the actions as a keeper would, one at a time, with one in five failing."""

    def __init__(self, chance):
        self.chance, self.life = chance, Life(self.begin)
        self.work, self.done = [], []  # (actions left, ticket), old phases' too
        self.has_program = False

    def begin(self, actions, ticket):
        self.work.append(([*actions], ticket))

    def happen(self, event):
        if event == "takeover":  # the keeper dies, and all its work with it
            old, self.life, self.work = self.life, Life(self.begin), []
            self.life.take_over(old.phase, old.verdict, has_program=self.has_program)
            return
        if event is Event.PROGRAM_ENDED:
            if not self.has_program:
                return
            self.has_program = False
        self.life.handle(event)

    def advance(self):
        actions, ticket = entry = self.chance.choice(self.work)
        action, fails = actions.pop(0), self.chance.random() < 0.2
        if ticket == self.life.ticket:
            self.done.append(action)
            if action is Action.LAUNCH:
                assert not self.has_program, "a second copy"
                self.has_program = not fails
            elif action in (Action.END_REMAINS, Action.END_PROCESSES):
                self.has_program = False
        if not actions:
            self.work.remove(entry)
            self.life.finish(ticket, Event.FAILED if fails else self.chance.choice(VERDICTS.get(action, [Event.DONE])))

    @property
    def has_work(self):
        return any(ticket == self.life.ticket for _, ticket in self.work)


def walk(world, steps):
    for _ in range(steps):
        if world.work and world.chance.random() < 0.85:
            world.advance()
        else:
            world.happen(world.chance.choice(OUTSIDE))
        phase = world.life.phase
        assert world.has_work or phase is Phase.GONE or (phase is Phase.RUNNING and world.has_program), phase
        yield phase


def started(seed):
    world = World(random.Random(seed))
    world.happen(Event.START)
    return world


def test_it_is_never_running_with_no_program_and_nothing_to_wait_for():
    reached = {phase for seed in range(2000) for phase in walk(started(seed), 80)}
    assert reached == {*Phase} - {Phase.NEW}


@pytest.mark.parametrize(("event", "verdict"), [(Event.STOP, "stopped"), (Event.SHUTDOWN, "lost")])
def test_a_stop_or_a_shutdown_always_ends_and_launches_nothing(event, verdict):
    for seed in range(2000):
        world = started(seed)
        list(walk(world, seed % 30))
        is_live = not world.life.verdict and world.life.phase not in (
            Phase.STOPPING,
            Phase.SHUTTING_DOWN,
            Phase.HIBERNATING,
            Phase.GONE,
        )
        world.happen(event)
        before = len(world.done)
        list(walk(world, 100))
        assert (world.life.phase, world.has_program) == (Phase.GONE, False)
        assert Action.LAUNCH not in world.done[before:]
        assert world.life.verdict == verdict or not is_live


def test_every_phase_with_work_says_what_follows_a_fault():
    at_rest = {Phase.NEW, Phase.RUNNING, Phase.GONE}
    assert {phase for phase in Phase if not {Event.DONE, Event.FAILED} <= TABLE[phase].keys()} == at_rest


def test_a_shutdown_takes_back_the_verdict_only_while_the_keeper_lingers():
    for events, verdict in (([Event.SHUTDOWN, Event.DONE], "lost"), ([Event.DONE, Event.SHUTDOWN], "exited")):
        life = Life(lambda *_: None)
        life.take_over(Phase.RUNNING, None, has_program=True)
        for event in (Event.PROGRAM_ENDED, Event.FINISH, *events):
            life.handle(event)
        assert life.verdict == verdict


@pytest.mark.parametrize(
    ("policy", "has_failed", "is_recovering", "first", "sixth"),
    [
        ("never", True, False, Event.FINISH, Event.FINISH),
        ("never", True, True, Event.RELAPSE, Event.RELAPSE),
        ("on-failure", False, True, Event.FINISH, Event.FINISH),
        ("on-failure", True, False, Event.RETRY, Event.GIVE_UP),
        ("on-failure", True, True, Event.RETRY, Event.RELAPSE),
        ("always", False, False, Event.RETRY, Event.GIVE_UP),
    ],
)
def test_what_follows_a_run(policy, has_failed, is_recovering, first, sixth):
    window = RestartWindow()
    verdicts = [window.judge(policy, 0, has_failed=has_failed, is_recovering=is_recovering)[0] for _ in range(6)]
    assert verdicts == [first] * 5 + [sixth]
