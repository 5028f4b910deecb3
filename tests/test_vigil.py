"""The keeper stays awake for an echo only while that helps."""

import itertools

import pytest

from dpty.keeper import vigil


@pytest.mark.parametrize(("idle_cores", "stays_awake"), [(1.0, True), (0.1, False)])
def test_a_vigil_needs_a_free_core(monkeypatch, idle_cores, stays_awake):
    ticks, start, looks = itertools.count(), [0], []
    monkeypatch.setattr(vigil, "monotonic", lambda: start[0] + next(ticks) / 1e5)
    monkeypatch.setattr(vigil, "_idle_seconds", lambda: start[0] * idle_cores)
    kept = vigil.Vigil()
    for start[0] in (1, 2, 3):
        looks.clear()
        kept.keep(lambda: looks.append(True))
    assert bool(looks) == stays_awake
