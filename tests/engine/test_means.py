"""The bounds that spare searches never refuse what the search would have found."""

from functools import partial

import pytest

from benchmarks.engine_crowded import Crowded
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.reshuffle import means, priorities
from gpuyard.engine.reshuffle.takeover import Takeover
from gpuyard.engine.steps import promotion
from tests.engine.histories import FIRST_DIRECTED, FIRST_TIED, play


@pytest.fixture
def refused(monkeypatch):
    """Each refusal is checked by the search that it spares."""
    bound, found = means.within_reach, []

    def checked(state, unit, *hosts, **how):
        if bound(state, unit, *hosts, **how):
            return True
        found.append(unit.job.spec.uid)
        work = state.journal.work
        with state.journal.trial():
            if unit.seats:
                covers = partial(promotion._covers, state, unit)
                assert not (covers() or priorities.take_quota(state, unit, covers)), found[-1]
            else:
                assert not Takeover(state, unit, Miss(Cause.QUOTA)).propose(), found[-1]
        state.journal.work = work
        return False

    monkeypatch.setattr(means, "within_reach", checked)
    return found


def test_among_distinct_priorities_and_time_limits(refused):
    Crowded(100, distinct=True).events(100)
    assert len(refused) > 500


def test_in_histories(refused):
    for first in (0, FIRST_DIRECTED, FIRST_TIED):
        for seed in range(first, first + 5):
            play(seed)
    assert refused
