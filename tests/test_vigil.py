"""The keeper stays awake for an echo only while that helps."""

import itertools

import pytest

from dpty.keeper import vigil
from dpty.keeper.watch.watcher import shell_interval


@pytest.mark.parametrize(("idle_cores", "stays_awake"), [(1.0, True), (0.1, False)])
def test_a_vigil_needs_a_free_core(monkeypatch, idle_cores, stays_awake):
    ticks, start, looks = itertools.count(), [0], []
    monkeypatch.setattr(vigil, "monotonic", lambda: start[0] + next(ticks) / 1e5)
    monkeypatch.setattr(vigil, "_idle_seconds", lambda: start[0] * idle_cores)
    kept = vigil.Vigil(lambda: False)
    for start[0] in (1, 2, 3):
        looks.clear()
        kept.keep(lambda: looks.append(True))
    assert bool(looks) == stays_awake


@pytest.mark.parametrize("has_work", [True, False])
def test_the_next_key_ends_a_vigil(monkeypatch, has_work):
    ticks, yields = itertools.count(), []
    monkeypatch.setattr(vigil, "monotonic", lambda: next(ticks) / 1e5)
    monkeypatch.setattr(vigil.os, "sched_yield", lambda: yields.append(True))
    vigil.Vigil(lambda: has_work).keep(lambda: True)
    assert (len(yields) == 1) == has_work


def test_only_typing_between_commands_puts_off_a_look():
    typing, after_enter, unprompted = shell_interval(0.01, 5), shell_interval(0.01, 0.5), shell_interval(1, 5)
    assert typing > after_enter == unprompted
