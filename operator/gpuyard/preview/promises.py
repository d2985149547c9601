"""The promises that an engine's state can't keep, as the statuses of its settings would say."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuyard.api import names
from gpuyard.engine.explain.views import View
from gpuyard.engine.plan import ReservationPhase


@dataclass(frozen=True)
class Broken:
    kind: str
    name: str
    problem: str
    flavors: frozenset[str] = field(compare=False)
    """Those that it may be about."""


def broken_promises(state: View) -> Iterator[Broken]:
    for name in sorted(state.flavors):
        for problem in state.flavor_report(name).problems:
            yield Broken(names.FLAVOR_KIND, name, problem, frozenset([name]))
    for name in sorted(state.teams):
        report = state.team_report(name)
        short = frozenset(quota.flavor for quota in report.quotas if quota.short)
        yield from (
            Broken(names.TEAM_KIND, name, problem, short) for problem in (*report.misplaced, *report.problems)
        )
    for name, reservation in sorted(state.reservations.items()):
        verdict = state.reservation_report(name)
        if verdict.phase is ReservationPhase.CONFLICT or verdict.blockers:
            yield Broken(names.RESERVATION_KIND, name, verdict.message, frozenset([reservation.flavor]))
