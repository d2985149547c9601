"""The teams, the queue, the people and the reservations, as the dashboard lists them."""

import heapq
from collections import Counter
from dataclasses import asdict

from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.model import Amounts
from gpuyard.engine.plan import ReservationReport, TeamReport
from gpuyard.engine.record import Phase
from gpuyard.engine.scheduler import Scheduler
from gpuyard.web.floor import moment

MOST_JOBS = 10_000
MOST_PEOPLE = 2_000
UNEXPLAINED = "New"
_PERSONAL = ("gpus", "cpu", "memory")


def team_reports(state: Scheduler) -> dict[str, TeamReport]:
    """Of those that a cycle has seen."""
    return {name: state.team_report(name) for name in sorted(state.teams) if name in state.team_states}


def reservation_reports(state: Scheduler) -> dict[str, ReservationReport]:
    return {name: state.reservation_report(name) for name in state.verdicts if name in state.reservations}


def waiting_since(job: Job) -> float:
    return max(job.spec.created, job.record.stop.at if job.record.stop else 0)


def reason_of(job: Job) -> str:
    record = job.record
    if record.phase is not Phase.PENDING:
        return record.phase.value
    return record.reason.value if record.reason else UNEXPLAINED


def teams(state: Scheduler) -> list[dict[str, object]]:
    found = []
    for name, report in team_reports(state).items():
        team = asdict(report)
        for quota in team["quotas"]:
            account = state.team_states[name].accounts.get(quota["flavor"])
            quota["set_aside"] = max(account.paid - account.reserved, 0) if account else 0
        found.append(team | {"name": name})
    return found


def queue(state: Scheduler) -> dict[str, object]:
    """The whole queue, so that filtering it is the browser's work. Jobs point to the messages they share."""
    stopped = (Phase.PENDING, Phase.SUSPENDED, Phase.DEACTIVATED)
    jobs = [job for job in state.jobs.values() if job.record.phase in stopped]
    messages: dict[str, int] = {}
    rows = [
        (
            job.spec.name,
            job.spec.team,
            job.spec.user,
            job.gang.gpus,
            job.spec.priority,
            moment(waiting_since(job)),
            reason_of(job),
            messages.setdefault(job.record.message, len(messages)),
            moment(job.record.expected_start),
        )
        for job in heapq.nsmallest(MOST_JOBS, jobs, key=_place)
    ]
    waiting = sum(job.record.phase is Phase.PENDING for job in jobs)
    return {"total": len(jobs), "waiting": waiting, "jobs": rows, "messages": list(messages)}


def _place(job: Job) -> tuple[bool, int, tuple[float, int]]:
    return job.record.phase is not Phase.PENDING, -job.spec.priority, job.record.queued


def people(state: Scheduler) -> dict[str, object]:
    """Those with unfinished jobs, heaviest first. A limit is known through the jobs that it applies to."""
    limits: dict[tuple[str, str], Amounts] = {}
    running: Counter[tuple[str, str]] = Counter()
    waiting: Counter[tuple[str, str]] = Counter()
    for job in state.jobs.values():
        if job.spec.user and not job.record.phase.finished:
            key = job.team.name, job.spec.user
            limits[key] = job.spec.user_limits or limits.get(key, ())
            if job.gang.started:
                running[key] += 1
            elif job.record.phase is Phase.PENDING:
                waiting[key] += 1

    def used(key: tuple[str, str]) -> Counter[str]:
        tenant = state.team_states.get(key[0])
        return (tenant.people.get(key[1]) if tenant else None) or Counter()

    rows = [
        {
            "team": key[0],
            "user": key[1],
            "running": running[key],
            "waiting": waiting[key],
            **{name: (used(key)[name], dict(limits[key]).get(name)) for name in _PERSONAL},
        }
        for key in heapq.nsmallest(MOST_PEOPLE, limits, key=lambda key: (-used(key)["gpus"], key))
    ]
    return {"total": len(limits), "rows": rows}


def reservations(state: Scheduler) -> list[dict[str, object]]:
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
