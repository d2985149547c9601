"""The teams, the queue, the people and the reservations, as the dashboard lists them."""

import heapq
from collections import Counter
from dataclasses import asdict

from gpuyard.engine.explain.views import View
from gpuyard.engine.model import Amounts, JobSpec
from gpuyard.engine.plan import ReservationReport
from gpuyard.engine.record import Phase, Record
from gpuyard.web.node_map import moment

Entry = tuple[JobSpec, Record, str]
MOST_JOBS = 10_000
MOST_PEOPLE = 2_000
UNEXPLAINED = "New"
_PERSONAL = ("gpus", "cpu", "memory")


def reservation_reports(state: View) -> dict[str, ReservationReport]:
    return {name: state.reservation_report(name) for name in state.verdicts if name in state.reservations}


def waiting_since(spec: JobSpec, record: Record) -> float:
    return max(spec.created, record.stop.at if record.stop else 0)


def reason_of(record: Record) -> str:
    if record.phase is not Phase.PENDING:
        return record.phase.value
    return record.reason.value if record.reason else UNEXPLAINED


def teams(state: View) -> list[dict[str, object]]:
    found = []
    for name, report in state.team_reports().items():
        team = asdict(report)
        for quota in team["quotas"]:
            quota["set_aside"] = state.idle_in_reservations(name, quota["flavor"])
        usage, allowance = state.usage(name), state.teams[name].allowance
        team["problems"] = (*team.pop("misplaced"), *report.problems)
        team["idle_gpus"] = usage.idle.rate if usage.idle else 0
        if allowance and (spending := usage.spending):
            team["budget"] = {"amount": allowance.amount, "spent": spending.value, "at": moment(spending.at)}
        found.append(team | {"name": name})
    return found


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


def people(state: View) -> dict[str, object]:
    """Those with unfinished jobs, heaviest first. A limit is known through the jobs that it applies to."""
    limits: dict[tuple[str, str], Amounts] = {}
    running: Counter[tuple[str, str]] = Counter()
    waiting: Counter[tuple[str, str]] = Counter()
    for spec, record, team in state.each_job():
        if spec.user and not record.phase.finished:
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
            **{name: (state.personal_use(*key, name), dict(limits[key]).get(name)) for name in _PERSONAL},
        }
        for key in heapq.nsmallest(MOST_PEOPLE, limits, key=lambda key: (-gpus[key], key))
    ]
    return {"total": len(limits), "rows": rows}


def reservations(state: View) -> list[dict[str, object]]:
    return [
        {
            "name": name,
            "team": spec.team,
            "users": spec.users,
            "flavor": spec.flavor,
            "reason": spec.reason,
            "start": moment(spec.start),
            "end": moment(spec.end),
            "phase": report.phase.value,
            "nodes": len(report.nodes),
            "gpus": report.gpus,
            "message": report.message,
        }
        for name, report in reservation_reports(state).items()
        for spec in (state.reservations[name],)
    ]
