"""What the checker is shown, and who is where according to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import cast

from gpuyard.checker import growth
from gpuyard.checker.hardware import Hardware, survey
from gpuyard.checker.outside import less_outside
from gpuyard.checker.windows import Window, window
from gpuyard.engine.model import (
    CARD,
    Amounts,
    Flavor,
    JobSpec,
    Node,
    Owner,
    Pod,
    PodPhase,
    Quota,
    Reservation,
    Settings,
    Task,
    Team,
)
from gpuyard.engine.plan import ReservationPhase, ReservationReport
from gpuyard.engine.record import Entitlement, Record, Run, Spot, Stage
from gpuyard.engine.usage import Allowance, Usage

ENDED = (PodPhase.SUCCEEDED, PodPhase.FAILED)
PodKey = tuple[str, int, str, int]
"""A job's UID, a run's serial, a task and a replica."""


@dataclass(frozen=True, slots=True)
class Violation:
    promise: int
    rule: str
    """Which check failed, in a word or two."""
    message: str

    def __str__(self) -> str:
        return f"promise {self.promise} ({self.rule}): {self.message}"


@dataclass(slots=True)
class Seat:
    """A spot whose pod has not succeeded, and so takes up room."""

    job: JobSpec
    team: str
    run: Run
    spot: Spot
    requests: Amounts
    gpus: int
    in_quota: bool
    flavor: str
    """The flavor that its GPUs count in; empty if its node has left that flavor."""


@dataclass(frozen=True)
class Snapshot:
    """The cluster at one instant. Its sequences must not change afterwards."""

    now: float
    settings: Settings
    nodes: Sequence[Node]
    flavors: Sequence[Flavor]
    teams: Sequence[Team]
    reservations: Sequence[Reservation] = ()
    jobs: Sequence[tuple[JobSpec, Record]] = ()
    pods: Sequence[Pod] = ()
    verdicts: Mapping[str, ReservationReport] = field(default_factory=dict)
    """The reservations' statuses, which say whether each stands and on what nodes."""
    budgets: Mapping[str, int] = field(default_factory=dict)
    """How many healthy pods each disruption budget needs."""
    usage: Mapping[str, Usage] = field(default_factory=dict)
    """The counters in the teams' statuses."""

    @cached_property
    def windows(self) -> list[Window] | None:
        """The reservations that stand; None if some reservation's status is not known."""
        if any(spec.name not in self.verdicts for spec in self.reservations):
            return None
        return [
            window(spec, verdict.nodes, self.hardware)
            for spec in self.reservations
            if (verdict := self.verdicts[spec.name]).phase
            in (ReservationPhase.SCHEDULED, ReservationPhase.ACTIVE)
        ]

    def reserves(self, flavor: str) -> bool:
        """Whether a reservation may be taking some of the flavor's nodes, and so changing what is owed."""
        nodes = self.hardware.pools[flavor].gpus
        return self.windows is None or any(not one.nodes.isdisjoint(nodes) for one in self.windows)

    @cached_property
    def hardware(self) -> Hardware:
        real = survey(tuple(self.nodes), tuple(self.flavors))
        growing = (flavor for flavor in self.flavors if flavor.autoscale)
        more = [n for f in growing for n in growth.prospects(f, len(real.pools[f.name].gpus), self.jobs)]
        return survey((*self.nodes, *more), tuple(self.flavors)) if more else real

    @cached_property
    def team(self) -> dict[str, Team]:
        """Each team with what is left to its queue, beside its pods that bypass that."""
        charged = [pod for pod in self.foreign if pod.team and not self.lost(pod.node)]
        return {
            team.name: less_outside(team, charged, self.hardware) if charged else team for team in self.teams
        }

    @cached_property
    def quota(self) -> dict[tuple[str, str], Quota]:
        return {(team.name, quota.flavor): quota for team in self.team.values() for quota in team.quotas}

    @cached_property
    def job(self) -> dict[str, tuple[JobSpec, Record]]:
        return {entry[0].uid: entry for entry in self.jobs}

    @cached_property
    def runs(self) -> dict[tuple[str, int], Run]:
        return {(spec.uid, run.serial): run for spec, record in self.jobs for run in record.runs}

    @cached_property
    def ours(self) -> dict[PodKey, Pod]:
        """A spot of an adopted job has one pod after another, and the unfinished one counts."""
        pods = sorted(self.pods, key=lambda pod: pod.phase not in ENDED)
        return {(o.job, o.serial, o.task, o.replica): pod for pod in pods if (o := pod.owner)}

    @cached_property
    def foreign(self) -> list[Pod]:
        return [
            pod for pod in self.pods if pod.owner is None and pod.phase not in ENDED and not pod.placeholder
        ]

    @cached_property
    def leaving(self) -> list[Pod]:
        """Our unfinished pods that belong to no run, or that count as succeeded while a helper runs on."""
        pods = (p for p in self.pods if p.owner and p.phase not in ENDED and not self._wants(p.owner))
        return [replace(p, requests=self._in_parts(p.requests, p.part)) if p.part else p for p in pods]

    def _in_parts(self, requests: Amounts, part: int) -> Amounts:
        gpus = {flavor.resource for flavor in self.flavors}
        return tuple((name, exactly(part) if name in gpus else amount) for name, amount in requests)

    @cached_property
    def overdue(self) -> list[Pod]:
        """Those whose grace period is over. One spoils its node as a cell, and no charge shows that."""
        return [pod for pod in self.leaving if pod.deleted_by is not None and pod.deleted_by < self.now]

    def _wants(self, owner: Owner) -> bool:
        running = (owner.job, owner.serial) in self.runs
        return running and (owner.task, owner.replica) not in self.job[owner.job][1].succeeded

    @cached_property
    def seats(self) -> list[Seat]:
        """A job's seats depend only on immutable values, so they are kept for as long as those are."""
        known, seats = self.hardware.seated, []
        for spec, record in self.jobs:
            if record.runs:
                entry = known.get(spec.uid)
                if entry is None or entry[0] is not spec or entry[1] is not record:
                    own = [seat for run in record.runs for seat in self.seat(spec, record, run)]
                    entry = known[spec.uid] = spec, record, own
                seats += entry[2]
        if len(known) > 2 * len(self.jobs):
            known.clear()
        return seats

    def seat(self, spec: JobSpec, record: Record, run: Run) -> list[Seat]:
        seats = []
        in_quota, pools = run.entitlement is Entitlement.IN_QUOTA, self.hardware.pools
        requests: Amounts = ()
        name, gpus = None, 0
        for spot in run.spots:
            if record.succeeded and (spot.task, spot.replica) in record.succeeded:
                continue
            if spot.task != name:
                task = task_of(spec, spot.task)
                name, requests, gpus = spot.task, task.requests, task.gpus
            pool = pools.get(spot.flavor)
            flavor = spot.flavor if pool and spot.node in pool.gpus else ""
            takes = (
                (self._in_parts(requests, spot.part), exactly(spot.part)) if spot.part else (requests, gpus)
            )
            seats.append(Seat(spec, record.team, run, spot, *takes, in_quota, flavor))
        return seats

    def may_own(self, job: JobSpec) -> bool:
        idle = self.job[job.uid][1].idle
        return job.may_own and not (self.overstays(job) or self.spent(job) or (idle and idle.demoted))

    def overstays(self, job: JobSpec) -> bool:
        """A service that has had its time borrows from then on."""
        record, limit = self.job[job.uid][1], job.in_quota_for
        return bool(record.entitlement and limit is not None and self.now >= record.runs[0].since + limit)

    @cached_property
    def line(self) -> dict[str, list[str]]:
        """Each team, followed by its departments. A parent counts if it may be one, and is in no loop."""
        known = {team.name: team for team in self.teams}
        fit = {t.name for t in self.teams if not (t.has_namespaces or any(q.cells for q in t.quotas))}

        def chain(name: str, links: Mapping[str, str]) -> list[str]:
            found = [name]
            while found[-1] in links and links[found[-1]] not in found:
                found.append(links[found[-1]])
            return found

        links = {name: team.parent for name, team in known.items() if team.parent in fit}
        sound = {name: parent for name, parent in links.items() if name not in chain(parent, links)}
        return {name: chain(name, sound) for name in known}

    @cached_property
    def members(self) -> dict[str, set[str]]:
        """By team or department: itself, and all that are part of it."""
        found: dict[str, set[str]] = {name: set() for name in self.line}
        for name, line in self.line.items():
            for one in line:
                found[one].add(name)
        return found

    def spent(self, job: JobSpec) -> list[Allowance]:
        """Those of the job's person, team and departments that have run out."""
        if not (self.usage and job.team in self.line and any(task.gpus for task in job.tasks)):
            return []
        counters = [
            (self.team[n].allowance, self.usage.get(n, Usage()).spending) for n in self.line[job.team]
        ]
        if job.user and (personal := dict(self.team[job.team].personal_allowances)):
            own = (one.spending for one in self.usage.get(job.team, Usage()).people if one.user == job.user)
            counters.append((personal.get(job.user, personal.get("")), next(own, None)))
        totals = ((terms, reading.total(self.now) if reading else 0) for terms, reading in counters)
        return [terms for terms, total in totals if terms and total >= terms.amount]

    @cached_property
    def guarded(self) -> set[str]:
        """The jobs that a disruption budget may keep in place."""
        return {p.owner.job for p in self.pods if p.owner and any(map(self.budgets.get, p.budgets))}

    def lost(self, name: str) -> bool:
        node = self.hardware.nodes.get(name)
        if node is None:
            return True
        since = node.not_ready_since
        return since is not None and self.now - since >= self.settings.node_lost_timeout

    def team_use(self, team: str, claims: bool) -> dict[str, int]:
        """What a team's `limits` count: its started runs, and either its claims or its leaving pods."""
        own = self.members[team]
        used = [
            s.requests for s in self.seats if s.team in own and (claims or s.run.stage is not Stage.CLAIMED)
        ]
        if not claims:
            used += [p.requests for p in self.leaving if self.team_of(p) in own and not self.lost(p.node)]
        return total(used)

    def team_of(self, pod: Pod) -> str | None:
        entry = self.job.get(pod.owner.job) if pod.owner else None
        return entry[1].team if entry else None


def exactly(part: int) -> int:
    """In GPUs, as a ratio. That adds and compares as exactly as the integers beside it."""
    return cast(int, Fraction(part, CARD))


def task_of(spec: JobSpec, name: str) -> Task:
    for task in spec.tasks:
        if task.name == name:
            return task
    return Task(name, ())


def total(amounts: Iterable[Amounts]) -> dict[str, int]:
    result: dict[str, int] = defaultdict(int)
    for requests in amounts:
        for resource, amount in requests:
            result[resource] += amount
    return result


def by_node(seats: Iterable[Seat], pods: Iterable[Pod] = ()) -> dict[str, list[Amounts]]:
    result: dict[str, list[Amounts]] = defaultdict(list)
    for seat in seats:
        result[seat.spot.node].append(seat.requests)
    for pod in pods:
        result[pod.node].append(pod.requests)
    return result


def promised(snapshot: Snapshot, quota: Quota) -> int:
    pool = snapshot.hardware.pools.get(quota.flavor)
    return quota.gpus + sum(count * pool.gpus_in(shape) for shape, count in quota.cells if pool)
