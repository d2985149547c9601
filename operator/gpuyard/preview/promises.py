"""The promises that an engine's state can't keep, as the statuses of its settings would say."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuyard.api import names
from gpuyard.engine.cluster.state import State
from gpuyard.engine.explain.report import flavor_report, reservation_report, team_report
from gpuyard.engine.plan import ReservationPhase


@dataclass(frozen=True)
class Broken:
    kind: str
    name: str
    problem: str
    flavors: frozenset[str] = field(compare=False)
    """Those that it may be about."""


def broken_promises(state: State) -> Iterator[Broken]:
    for name in sorted(state.flavors):
        for problem in flavor_report(state, name).problems:
            yield Broken(names.FLAVOR_KIND, name, problem, frozenset([name]))
    for name in sorted(state.teams):
        report = team_report(state, name)
        short = frozenset(quota.flavor for quota in report.quotas if quota.short)
        yield from (Broken(names.TEAM_KIND, name, problem, short) for problem in report.problems)
    for name, reservation in sorted(state.reservations.items()):
        verdict = reservation_report(state, name)
        if verdict.phase is ReservationPhase.CONFLICT or verdict.blockers:
            yield Broken(names.RESERVATION_KIND, name, verdict.message, frozenset([reservation.flavor]))
