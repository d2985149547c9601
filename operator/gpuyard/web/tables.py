"""The teams, the queue, the people and the reservations, as the dashboard lists them."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict

from gpuyard.engine.explain.views import View
from gpuyard.engine.model import Amounts, JobSpec, Reservation
from gpuyard.engine.plan import ReservationReport
from gpuyard.engine.record import Phase, Record
from gpuyard.engine.usage import Allowance, Reading
from gpuyard.engine.wording import quantity
from gpuyard.intake.lenient import Json
from gpuyard.web.node_map import moment

Entry = tuple[JobSpec, Record, str]
MOST_JOBS = 10_000
MOST_PEOPLE = 2_000
UNEXPLAINED = "New"
_STANDINGS = ("running", "waiting", "suspended")
_PERSONAL = ("gpus", "cpu", "memory")


def waiting_since(spec: JobSpec, record: Record) -> float:
    return max(spec.created, record.stop.at if record.stop else 0)


def reason_of(record: Record) -> str:
    if record.phase is not Phase.PENDING:
        return record.phase.value
    return record.reason.value if record.reason else UNEXPLAINED


def teams(state: View, names: Iterable[str]) -> list[Json]:
    """Jobs are counted as `status` lists them, which includes those that can't be queued."""
    counts: Counter[tuple[str, str]] = Counter()
    for _, record, team in state.each_job():
        counts[team, _standing(record)] += 1
    for (team, standing), jobs in list(counts.items()):
        counts.update({(above, standing): jobs for above in state.tree.above(team)})
    found = []
    for name in (name for name in names if name in state.teams):
        report, usage = state.team_report(name), state.usage(name)
        row: Json = asdict(report) | {standing: counts[name, standing] for standing in _STANDINGS}
        for quota in row["quotas"]:
            quota["set_aside"] = state.idle_in_reservations(name, quota["flavor"])
        row["problems"] = (*row.pop("misplaced"), *report.problems)
        row["idle_gpus"] = usage.idle.rate if usage.idle else 0
        found.append(row | {"name": name, "budget": _budget(state.teams[name].allowance, usage.spending)})
    return found


def _standing(record: Record) -> str:
    if record.entitlement:
        return "running"
    return "" if record.phase.finished else "waiting" if record.phase is Phase.PENDING else "suspended"


def _budget(terms: Allowance | None, spending: Reading | None) -> Json | None:
    """The page adds what has been spent since `at`, so that the document need not change."""
    if terms is None or spending is None:
        return None
    counter = {"spent": spending.value, "rate": spending.rate, "at": spending.at}
    return {"amount": terms.amount, "period": terms.period, "until": moment(spending.until), **counter}


def personal_budget(state: View, team: str, user: str) -> Json | None:
    terms = dict(state.teams[team].personal_allowances)
    spending = next((one.spending for one in state.usage(team).people if one.user == user), None)
    return _budget(terms.get(user, terms.get("")), spending)


def queue(state: View) -> dict[str, object]:
    """The whole queue, so that filtering it is the browser's work. Jobs point to the messages they share."""
    stopped = (Phase.PENDING, Phase.SUSPENDED, Phase.DEACTIVATED)
    jobs = [job for job in state.each_job() if job[1].phase in stopped]
    messages: dict[str, int] = {}
    rows = [
        (
            spec.name,
            spec.team,
            spec.user,
            state.gang_gpus(spec.uid),
            spec.priority,
            moment(waiting_since(spec, record)),
            reason_of(record),
            messages.setdefault(record.message, len(messages)),
            moment(record.expected_start),
        )
        for spec, record, _ in _in_their_teams_order(state, heapq.nsmallest(MOST_JOBS, jobs, key=_place))
    ]
    waiting = sum(record.phase is Phase.PENDING for _, record, _ in jobs)
    return {"total": len(jobs), "waiting": waiting, "jobs": rows, "messages": list(messages)}


def _place(job: Entry) -> tuple[bool, int, tuple[float, int]]:
    spec, record, _ = job
    return record.phase is not Phase.PENDING, -spec.priority, record.queued


def _in_their_teams_order(state: View, jobs: list[Entry]) -> list[Entry]:
    """Each team keeps its places in the list, since past use means nothing between teams."""
    own: dict[str, list[Entry]] = {}
    for job in sorted(jobs, key=lambda job: (*_place(job)[:2], state.past_use(job[0].uid)))[::-1]:
        own.setdefault(job[2], []).append(job)
    return [own[team].pop() for _, _, team in jobs]


def people(state: View, wanted: Callable[[str, str], bool] = lambda *_: True) -> Json:
    """Those with unfinished jobs, heaviest first. A limit is known through the jobs that it applies to."""
    limits: dict[tuple[str, str], Amounts] = {}
    running: Counter[tuple[str, str]] = Counter()
    waiting: Counter[tuple[str, str]] = Counter()
    for spec, record, team in state.each_job():
        if spec.user and not record.phase.finished and wanted(team, spec.user):
            key = team, spec.user
            limits[key] = spec.user_limits or limits.get(key, ())
            if record.entitlement:
                running[key] += 1
            elif record.phase is Phase.PENDING:
                waiting[key] += 1

    gpus = {(team, user): state.personal_use(team, user, "gpus") for team, user in limits}
    rows = [
        {
            "team": key[0],
            "user": key[1],
            "running": running[key],
            "waiting": waiting[key],
            **{
                name: _against(name, state.personal_use(*key, name), dict(limits[key]).get(name))
                for name in _PERSONAL
            },
        }
        for key in heapq.nsmallest(MOST_PEOPLE, limits, key=lambda key: (-gpus[key], key))
    ]
    return {"total": len(limits), "rows": rows}


def _against(name: str, used: float, limit: int | None) -> Json:
    """In the words of `status`, and as the part of the limit that is used."""
    words = [quantity(name, amount) if amount else "0" for amount in (used, limit) if amount is not None]
    return {"words": " of ".join(words), "part": None if limit is None else used / limit if limit else 1}


def reservations(
    state: View, wanted: Callable[[Reservation, ReservationReport], bool] = lambda *_: True
) -> list[Json]:
    known = ((state.reservations.get(name), verdict) for name, verdict in state.verdicts.items())
    return [
        {
            "name": spec.name,
            "team": spec.team,
            "users": spec.users,
            "flavor": spec.flavor,
            "reason": spec.reason,
            "start": moment(spec.start),
            "end": moment(spec.end),
            "phase": report.phase.value,
            "nodes": report.nodes or spec.nodes or [node for node, _ in spec.cards],
            "cards": dict(spec.cards),
            "gpus": report.gpus,
            "message": report.message,
            "blockers": report.blockers,
        }
        for spec, verdict in known
        if spec and wanted(spec, verdict)
        for report in (state.reservation_report(spec.name),)
    ]
