"""The metrics that are read off the engine's state when Prometheus asks.

Label values are teams and flavors that exist, or fixed words. Nothing that a user types becomes one.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily

from gpuyard.engine.explain.views import View
from gpuyard.engine.model import total_gpus
from gpuyard.engine.plan import ReservationPhase
from gpuyard.engine.record import Phase, Reason
from gpuyard.engine.usage import LEVELS
from gpuyard.web.tables import reason_of, waiting_since

NO_TEAM = "_none"
"""No VirtualCluster can have this name."""
_USUAL_REASONS = (
    Reason.WAITING_FOR_QUOTA,
    Reason.WAITING_FOR_NODES,
    Reason.WAITING_FOR_VICTIMS,
    Reason.NEVER_FITS,
    Reason.USER_AT_LIMIT,
    Reason.BUDGET_SPENT,
    Reason.RESERVED,
    Reason.INVALID_SPEC,
)
_HOPELESS = (Reason.NEVER_FITS, Reason.INVALID_SPEC)
Key = tuple[str, ...]


def gauge(name: str, meaning: str, labels: Iterable[str], values: Mapping[Key, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"gpuyard_{name}", meaning, labels=list(labels))
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def team_label(state: View | None, team: str) -> str:
    return team if state and team in state.teams else NO_TEAM


def gauges(state: View, now: float) -> Iterator[GaugeMetricFamily]:
    yield from _hardware(state)
    yield from _quotas(state)
    yield from _usage(state, now)
    yield from _jobs(state, now)
    reports = [state.reservation_report(name) for name in state.verdicts if name in state.reservations]
    phases: dict[Key, int] = {(p.value,): sum(r.phase is p for r in reports) for p in ReservationPhase}
    yield gauge("reservations", "Reservations by phase.", ["phase"], phases)
    blocked = sum(bool(report.blockers) for report in reports)
    yield gauge("blocked_reservations", "Reservations with unmovable work in their way.", [], {(): blocked})
    yield gauge("stuck_pods", "Pods that were told to stop and won't exit.", [], {(): state.stuck_pods})


def _hardware(state: View) -> Iterator[GaugeMetricFamily]:
    reports = {flavor.name: state.flavor_report(flavor.name) for flavor in state.counted_flavors()}
    for name, field, meaning in (
        ("nodes", "nodes", "Nodes of the flavor."),
        ("gpus", "capacity", "GPUs of the flavor, working or not."),
        ("healthy_gpus", "healthy", "GPUs that promises can rely on."),
        ("promised_gpus", "promised", "GPUs promised to teams."),
        ("used_gpus", "used", "GPUs held by jobs."),
        ("short_gpus", "short", "Promised GPUs that can't be delivered in the promised shape."),
    ):
        values: dict[Key, int] = {(flavor,): getattr(report, field) for flavor, report in reports.items()}
        yield gauge(f"flavor_{name}", meaning, ["flavor"], values)
    suspect: dict[Key, int] = {
        (name, one.node): 1 for name, report in reports.items() for one in report.suspects
    }
    yield gauge(
        "suspect_node", "A node on which several jobs in a row have failed.", ["flavor", "node"], suspect
    )


def _quotas(state: View) -> Iterator[GaugeMetricFamily]:
    """Departments are left out, so that a sum counts nothing twice."""
    teams = (name for name, _ in state.tree.walk() if name in state.teams and name not in state.tree.children)
    quotas = {(team, q.flavor): q for team in teams for q in state.team_report(team).quotas}
    for name, field, meaning in (
        ("quota_gpus", "promised", "GPUs promised to the team."),
        ("in_quota_gpus", "in_quota", "GPUs that the team uses within its quota and reservations."),
        ("borrowed_gpus", "borrowed", "GPUs that the team borrows."),
        ("short_gpus", "short", "GPUs of the team's promise that can't be delivered."),
    ):
        values: dict[Key, int] = {key: getattr(quota, field) for key, quota in quotas.items()}
        yield gauge(f"team_{name}", meaning, ["team", "flavor"], values)


def _usage(state: View, now: float) -> Iterator[GaugeMetricFamily]:
    amounts: dict[Key, float] = {}
    spent: dict[Key, float] = {}
    people: dict[Key, int] = {}
    idle: dict[Key, float] = {}
    for name, team in state.teams.items():
        usage, personal = state.usage(name), dict(team.personal_allowances)
        if team.allowance and usage.spending:
            amounts[name,], spent[name,] = team.allowance.amount, usage.spending.total(now)
        if name not in state.tree.children:
            idle[name,] = usage.idle.rate if usage.idle else 0
        terms = ((one.spending, personal.get(one.user, personal.get(""))) for one in usage.people)
        totals = [(reading.total(now), own.amount) for reading, own in terms if reading and own]
        for level in LEVELS if personal else ():
            people[name, f"{level:.0%}"] = sum(total >= level * amount for total, amount in totals)
    yield gauge("budget_amount", "The budget of a team or a department.", ["team"], amounts)
    yield gauge("budget_spent", "What it has spent of that in this period.", ["team"], spent)
    yield gauge("budget_people", "People who have spent that much of their own.", ["team", "level"], people)
    yield gauge("team_idle_gpus", "GPUs held by the team's idle jobs.", ["team"], idle)


def _jobs(state: View, now: float) -> Iterator[GaugeMetricFamily]:
    teams = (*state.teams, NO_TEAM)
    phases: Counter[Key] = Counter({(team, phase.value): 0 for team in teams for phase in Phase})
    reasons: Counter[Key] = Counter({(team, reason.value): 0 for team in teams for reason in _USUAL_REASONS})
    wanted: dict[Key, float] = {(team,): 0 for team in teams}
    longest: dict[Key, float] = {(team,): 0 for team in teams}
    for spec, record, charged in state.each_job():
        team = charged if (charged,) in wanted else NO_TEAM
        phases[team, record.phase.value] += 1
        if record.phase is Phase.PENDING:
            reasons[team, reason_of(record)] += 1
            if record.reason not in _HOPELESS:
                wanted[team,] = total_gpus([wanted[team,], state.gang_gpus(spec.uid)])
                longest[team,] = max(longest[team,], now - waiting_since(spec, record))
    yield gauge("jobs", "Jobs by phase.", ["team", "phase"], phases)
    yield gauge("waiting_jobs", "Pending jobs by reason.", ["team", "reason"], reasons)
    yield gauge("waiting_gpus", "GPUs needed by pending jobs that can ever start.", ["team"], wanted)
    yield gauge("longest_wait_seconds", "The longest wait of a job that can ever start.", ["team"], longest)
