"""The bounds that spare searches never refuse what the search would have found."""

from functools import partial

import pytest

from benchmarks.engine_crowded import Crowded
from benchmarks.engine_fractions import Shared
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.placing import seating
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


@pytest.mark.parametrize("load", [Crowded, Shared])
def test_among_distinct_priorities_and_time_limits(refused, load):
    load(100, distinct=True).events(100)
    assert len(refused) > 500


def test_in_histories(refused):
    for first in (0, FIRST_DIRECTED, FIRST_TIED):
        for seed in range(first, first + 5):
            play(seed)
    assert refused


@pytest.mark.parametrize("load", [Crowded, Shared])
def test_a_borrower_that_plainly_lacks_quota_could_not_have_been_charged(monkeypatch, load):
    plainly, reseat, refused = seating._lacks_quota, seating.reseat, []

    def checked(state, request):
        lacks = plainly(request, list(request.unit.seats))
        refused.append(lacks)
        charged = reseat(state, request)
        assert not (lacks and charged), request.unit.job.spec.uid
        return charged

    monkeypatch.setattr(seating, "_lacks_quota", lambda *_: False)
    monkeypatch.setattr(seating, "reseat", checked)
    load(100, distinct=True).events(100)
    assert sum(refused) > 50


@pytest.mark.parametrize("load", [Crowded, Shared])
def test_borrowers_that_are_passed_over_could_not_have_been_promoted(monkeypatch, load):
    hopeful, passed = promotion._hopeful, []

    def checked(state, team):
        found = hopeful(state, team)
        for unit in team.borrowers if found is not None else ():
            if unit not in found and unit.job.may_own:
                passed.append(unit)
                covers = partial(promotion._covers, state, unit)
                with state.journal.uncounted(), state.journal.trial():
                    assert not (covers() or priorities.take_quota(state, unit, covers)), unit.job.spec.uid
        return found

    monkeypatch.setattr(promotion, "_hopeful", checked)
    load(100).events(100)
    assert len(passed) > 100
