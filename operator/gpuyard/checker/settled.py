"""What holds once the scheduler is quiet: nobody waits who could start, and all who wait are told why."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, reduce
from math import inf
from operator import and_

from gpuyard.checker import departments, devices, growth
from gpuyard.checker.borrowers import missed_promotions, unfair_victim
from gpuyard.checker.cells import Account
from gpuyard.checker.fit import Ask, Room, fits_in_quota, within_shares
from gpuyard.checker.people import cost, personal_use
from gpuyard.checker.snapshot import Seat, Snapshot, Violation, promised, total
from gpuyard.checker.ties import welcoming
from gpuyard.engine.model import (
    CARD,
    NODE,
    Assignment,
    Fractions,
    JobSpec,
    SchedulingClass,
    Task,
    Team,
    WithinTeam,
    is_prospect,
)
from gpuyard.engine.record import Entitlement, Held, Phase, Record, Stage

Wanted = tuple[tuple[Task, int], ...]
"""Tasks, each with how many of its pods must start together."""


def check_settled(snapshot: Snapshot) -> list[Violation]:
    """For a snapshot after which the scheduler will do nothing until time passes or something changes."""
    found = [*_pods(snapshot), *_claims(snapshot), *missed_promotions(snapshot)]
    search = _Search(snapshot)
    for spec, record in snapshot.jobs:
        if record.phase is Phase.PENDING and not (record.reason and record.message):
            found.append(Violation(7, "no reason", f"{spec.name} waits and is not told why"))
        if record.expected_start is not None and (record.runs or record.expected_start < snapshot.now):
            found.append(Violation(7, "expected start", f"the expected start of {spec.name} is out of date"))
        for wanted in _wanted(snapshot, spec, record):
            found += search.missed_start(spec, record, wanted)
    return found


def may_start(snapshot: Snapshot, spec: JobSpec, record: Record) -> bool:
    backing_off = record.requeue_at is not None and record.requeue_at > snapshot.now
    if spec.invalid or spec.suspend or backing_off or record.failure:
        return False
    return len(snapshot.members.get(spec.team, ())) == 1 and not any(t.waits for t in snapshot.spent(spec))


def _pods(snapshot: Snapshot) -> Iterator[Violation]:
    for pod in snapshot.leaving:
        if pod.deleted_by is None:
            yield Violation(2, "stray pod", f"{pod.name} belongs to no run and is not being deleted")
    for seat in snapshot.seats:
        key = seat.job.uid, seat.run.serial, seat.spot.task, seat.spot.replica
        if (
            seat.job.adopted
            and key not in snapshot.ours
            and snapshot.job[key[0]][1].unready_since is not None
        ):
            continue  # its controller has until the recovery timeout to replace the pod
        if (key in snapshot.ours) == (seat.run.stage is Stage.CLAIMED):
            state = "exists too early" if key in snapshot.ours else "is missing"
            yield Violation(2, "partial gang", f"pod {key[2]}-{key[3]} of {seat.job.name} {state}")


def _claims(snapshot: Snapshot) -> Iterator[Violation]:
    leaving = any(pod.deleted_by is not None for pod in snapshot.foreign)
    if not (snapshot.leaving or leaving or any(pod.placeholder for pod in snapshot.pods)):
        for spec, record in snapshot.jobs:
            awaits_nodes = growth.named([record]) and record.scale_up and snapshot.now < record.scale_up.due
            if any(run.stage is Stage.CLAIMED for run in record.runs) and not awaits_nodes:
                yield Violation(4, "idle claim", f"{spec.name} holds room, and no victim is leaving")


def _wanted(snapshot: Snapshot, spec: JobSpec, record: Record) -> Iterator[Wanted]:
    """The job's gang if it waits, else one waiting replica of each task."""
    if not record.runs:
        if record.phase is Phase.PENDING and may_start(snapshot, spec, record):
            yield tuple((task, task.min_replicas) for task in spec.tasks if task.min_replicas)
        return
    for task in spec.tasks if snapshot.now >= (record.extras_after or 0) else ():
        if task.replicas > task.min_replicas and record.entitlement and not spec.required_level:
            present = {spot.replica for run in record.runs for spot in run.spots if spot.task == task.name}
            if spec.collective and any(name == task.name for name, _ in record.succeeded):
                continue  # The task is ending, and gets no more replicas.
            present.update(replica for name, replica in record.succeeded if name == task.name)
            # A replica whose last pod is still leaving may wait for it.
            lingering = any(pod.owner and pod.owner.job == spec.uid for pod in snapshot.leaving)
            if len(present) < task.replicas and not lingering and may_start(snapshot, spec, record):
                yield ((task, 1),)


class _Search:
    """Tries each kind of waiting job once. Where a rule may excuse a wait, it is taken to."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.tried: set[tuple[object, ...]] = set()
        self.without_victims: dict[tuple[str, int, str], tuple[Account, Room]] = {}

    @cached_property
    def room(self) -> Room:
        snapshot = self.snapshot
        return Room(snapshot.hardware, devices.by_card(snapshot, snapshot.seats))

    @cached_property
    def delicate(self) -> bool:
        """Whether a claim waits whose affinity or spread others must not break meanwhile."""
        claims = (seat.job for seat in self.snapshot.seats if seat.run.stage is Stage.CLAIMED)
        return any(t.ties and (t.ties.seeks or t.ties.spreads) for job in claims for t in job.tasks)

    @cached_property
    def seats_of(self) -> dict[str, list[Seat]]:
        seats: dict[str, list[Seat]] = {team: [] for team in self.snapshot.team}
        for seat in self.snapshot.seats:
            seats.setdefault(seat.team, []).append(seat)
        return seats

    @cached_property
    def holders(self) -> list[tuple[JobSpec, Record, set[str]]]:
        return [
            (spec, record, self._nodes(record.held)) for spec, record in self.snapshot.jobs if record.held
        ]

    def _nodes(self, held: Held) -> set[str]:
        """A cell is held whole."""
        nodes = {spot.node for spot, _ in held.spots}
        for spot, _ in held.spots:
            pool = self.snapshot.hardware.pools.get(spot.flavor)
            domains = pool.members.get(spot.charge, {}).values() if pool else ()
            nodes.update(*(domain for domain in domains if spot.node in domain))
        return nodes

    def _unheld(self, spec: JobSpec, record: Record, ask: Ask) -> Ask | None:
        """What is left to the job beside the holds on this flavor. None if its own team's takes its quota."""
        pool, nodes = self.snapshot.hardware.pools[ask.flavor], set(ask.nodes)
        for holder, theirs, held in self.holders:
            if holder.uid == spec.uid or pool.gpus.keys().isdisjoint(held):
                continue
            if holder.team == spec.team:
                by_use = holder.standing == spec.standing and (holder.user != spec.user or theirs.overdue)
                if by_use or (-holder.standing, theirs.queued) <= (-spec.standing, record.queued):
                    return None
                continue
            # A cell that is wider than a node would shut the holder out of all of it.
            owned = dict(self.snapshot.quota[spec.team, ask.flavor].cells)
            wide = [level for level in pool.members if level in owned]
            domains = (domain for level in {NODE, *wide} for domain in pool.members[level].values())
            nodes.difference_update(*(domain for domain in domains if not held.isdisjoint(domain)))
        return replace(ask, nodes=frozenset(nodes))

    def missed_start(self, spec: JobSpec, record: Record, wanted: Wanted) -> Iterator[Violation]:
        kind = (
            spec.team,
            spec.scheduling_class,
            spec.standing,
            spec.required_level,
            wanted,
            record.entitlement,
            spec.user,
            spec.surge,
            record.unbindable,
            record.stockouts,
        )
        ties = next((task.ties for task, _ in wanted if task.ties and task.ties.sociable), None)
        if kind in self.tried or any(task.reservation for task, _ in wanted):
            return
        if ties and sum(count for _, count in wanted) > 1:
            return
        if self.delicate:
            return
        self.tried.add(kind)
        team = self.snapshot.team[spec.team]
        if not wanted or not self._within_limits(team, wanted) or not self._within_own_limits(spec, wanted):
            return
        if not departments.within_limits(self.snapshot, spec, wanted):
            return
        for holder, _, _ in self.holders if team.limits or spec.user_limits else ():
            if holder is not spec and holder.team == team.name and (team.limits or holder.user == spec.user):
                return  # A hold keeps room under its team's and its person's limits, from borrowers too.
        borrows = spec.scheduling_class is not SchedulingClass.GUARANTEED or spec.surge
        evicts = not (record.unbindable or (ties and (ties.seeks or ties.spreads)))
        owed = (
            evicts
            and self.snapshot.may_own(spec)
            and record.entitlement is not Entitlement.BORROWED
            and len({(task.requests, task.affinity, task.tolerations, task.flavors) for task, _ in wanted})
            == 1
        )
        for ask in self._asks(spec, team, wanted):
            allowed = self._among(ask, wanted[0][0], self.snapshot.seats)
            if (
                borrows
                and self._may_borrow(team, ask)
                and self._has_room(team, ask)
                and any(self.room.groups(allowed))
            ):
                yield Violation(4, "idle", f"{spec.name} waits, and fits on idle {ask.flavor or 'nodes'}")
                return
            if self._fits_beside_others(spec, wanted, allowed, borrows, owed):
                yield Violation(4, "idle part", f"{spec.name} waits, and fits on a shared {ask.flavor} card")
                return
            lone = borrows and evicts and ask.gpus and not record.runs and self._may_borrow(team, ask)
            if (
                lone
                and not self.snapshot.spent(spec)
                and (victim := unfair_victim(self.snapshot, spec, allowed))
            ):
                yield Violation(
                    4, "unfair", f"{spec.name} waits, and {victim.job.name} has more than its share"
                )
                return
            ask = self._grown(record, ask, wanted[0][0])
            left = (
                self._unheld(spec, record, ask) if owed and ask.gpus and self._knowable(ask.flavor) else None
            )
            if left and self._entitled(spec, team, left, wanted[0][0]):
                yield Violation(3, "entitled", f"{spec.name} waits, and fits its team's {ask.flavor} quota")
                return

    def _fits_beside_others(self, spec: JobSpec, wanted: Wanted, ask: Ask, borrows: bool, owed: bool) -> bool:
        snapshot, team, task = self.snapshot, self.snapshot.team[spec.team], wanted[0][0]
        if not (task.shares and ask.count == 1 and self._may_borrow(team, ask) and self._has_room(team, ask)):
            return False
        if not (borrows or (owed and not self.holders and self._knowable(ask.flavor))):
            return False
        return any(self.room.groups(devices.beside_others(snapshot, team.name, task, ask, not borrows)))

    def _grown(self, record: Record, ask: Ask, task: Task) -> Ask:
        """With the nodes that could be bought for it."""
        snapshot, hardware = self.snapshot, self.snapshot.hardware
        paused = any(one.flavor == ask.flavor and one.until > snapshot.now for one in record.stockouts)
        if record.runs or paused or not (ask.flavor and hardware.pools[ask.flavor].flavor.autoscale):
            return ask
        taken = growth.named(record for _, record in snapshot.jobs)
        free = (node for node in hardware.pools[ask.flavor].gpus if is_prospect(node) and node not in taken)
        return replace(
            ask, nodes=ask.nodes | {node for node in free if hardware.allows(task, ask.flavor, node)}
        )

    def _has_room(self, team: Team, ask: Ask) -> bool:
        """Under its departments' borrow limits."""
        room = departments.room(self.snapshot, team.name, ask.flavor)
        return (
            not ask.gpus
            or room == inf
            or (departments.knowable(self.snapshot) and room >= ask.gpus * ask.count)
        )

    def _among(self, ask: Ask, task: Task, seats: list[Seat]) -> Ask:
        """What the rules between pods leave to a lone pod."""
        if not (task.ties and task.ties.sociable):
            return ask
        return replace(ask, nodes=ask.nodes & welcoming(self.snapshot, task, ask.flavor, seats))

    def _knowable(self, flavor: str) -> bool:
        """Whether the charges alone say what is owed: not beside reservations, nor in cells of devices."""
        snapshot = self.snapshot
        pool = snapshot.hardware.pools[flavor]
        exact = pool.flavor.assignment is not Assignment.COUNT
        shapes = [shape for quota in snapshot.quota.values() for shape, _ in quota.cells]
        if shapes and any(pod.node in pool.healthy for pod in snapshot.overdue):
            return False
        return not snapshot.reserves(flavor) and not (exact and any(isinstance(s, int) for s in shapes))

    def _closed(self, spec: JobSpec) -> set[str]:
        """The nodes that a reservation may keep the job from borrowing."""
        snapshot = self.snapshot
        if snapshot.windows is None:
            return set(snapshot.hardware.nodes)
        closed = (w for w in snapshot.windows if not w.lends and w.near(spec, snapshot.now))
        return {node for window in closed for node in window.nodes}

    def _within_own_limits(self, spec: JobSpec, wanted: Wanted) -> bool:
        if not spec.user_limits:
            return True
        if any(
            self.snapshot.team_of(pod) is None or self.snapshot.lost(pod.node)
            for pod in self.snapshot.leaving
        ):
            return False
        need = total(cost(task) for task, count in wanted for _ in range(count))
        used = personal_use(self.snapshot, spec, claims=True, leaving=True)
        return all(not need[name] or used[name] + need[name] <= limit for name, limit in spec.user_limits)

    def _asks(self, spec: JobSpec, team: Team, wanted: Wanted) -> Iterator[Ask]:
        snapshot, tasks = self.snapshot, [task for task, _ in wanted]
        hardware, count = snapshot.hardware, sum(count for _, count in wanted)
        largest = tuple(sorted(dict(sorted(pair for task in tasks for pair in task.requests)).items()))
        gpus = max(task.gpus for task in tasks)
        if not all(task.gpus for task in tasks):
            # Pods without GPUs stay off whatever a cell or a reservation is owed.
            if snapshot.windows != [] or any(quota.cells for quota in snapshot.quota.values()):
                return
            if not gpus and not any(task.flavors for task in tasks):
                nodes = reduce(and_, (hardware.usable(task, "") for task in tasks))
                yield Ask(largest, 0, count, "", nodes, spec.required_level)
        for quota in team.quotas if gpus else ():
            pool = hardware.pools.get(quota.flavor)
            if pool is None:
                continue
            # A pod's requests don't show its exact devices, and one pod can't have a shared device twice.
            unseen = snapshot.leaving or snapshot.foreign or (pool.flavor.pods_per_device > 1 and gpus > 1)
            if pool.flavor.assignment is not Assignment.COUNT and unseen:
                continue
            if any(task.gpus and task.resource != pool.flavor.resource for task in tasks):
                continue
            if all(not task.flavors or quota.flavor in task.flavors for task in tasks):
                usable = [hardware.usable(task, quota.flavor if task.gpus else "") for task in tasks]
                nodes = reduce(and_, usable) - self._closed(spec)
                for task in (task for task in tasks if task.shares):
                    cards = (
                        n
                        for n in nodes
                        if all(devices.needed(task, d) <= CARD for d in hardware.nodes[n].devices)
                    )
                    nodes = frozenset(cards if pool.flavor.fractions is not Fractions.NEVER else ())
                yield Ask(largest, gpus, count, quota.flavor, nodes, spec.required_level)

    def _leaving(self, team: Team) -> dict[str, int]:
        snapshot = self.snapshot
        return total(pod.requests for pod in snapshot.leaving if snapshot.team_of(pod) in (team.name, None))

    def _within_limits(self, team: Team, wanted: Wanted) -> bool:
        if not team.limits:
            return True
        need = [task.requests for task, count in wanted for _ in range(count)]
        used = total(need + [seat.requests for seat in self.seats_of[team.name]])
        leaving = self._leaving(team)
        return all(used[resource] + leaving[resource] <= limit for resource, limit in team.limits)

    def _may_borrow(self, team: Team, ask: Ask) -> bool:
        quota = self.snapshot.quota.get((team.name, ask.flavor))
        if quota is None or quota.borrow_limit is None:
            return True
        used = sum(seat.gpus for seat in self.seats_of[team.name] if seat.spot.flavor == ask.flavor)
        used += self._leaving(team)[self.snapshot.hardware.pools[ask.flavor].flavor.resource]
        return used + ask.gpus * ask.count <= promised(self.snapshot, quota) + quota.borrow_limit

    def _plain(self, spec: JobSpec, stays: Callable[[Seat], bool]) -> bool:
        """Whether all its departments' borrowers would give way, so that their limits can't keep it out."""
        own = self.snapshot.members[self.snapshot.line[spec.team][-1]]
        return not any(seat.team in own and not seat.in_quota and stays(seat) for seat in self.snapshot.seats)

    def _entitled(self, spec: JobSpec, team: Team, ask: Ask, task: Task) -> bool:
        snapshot = self.snapshot

        def stays(seat: Seat) -> bool:
            outranked = seat.team == team.name and seat.gpus > 0 and seat.job.standing < spec.standing
            if seat.run.stage is Stage.CLAIMED or (seat.in_quota and not seat.gpus):
                return True
            if seat.team == team.name and seat.job.uid in snapshot.guarded:
                return True
            if outranked and seat.in_quota and team.within_team is not WithinTeam.NEVER:
                return snapshot.now - seat.run.since < team.min_runtime
            return seat.in_quota or would_take_it(seat)

        def would_take_it(seat: Seat) -> bool:
            outranks = seat.team == team.name and seat.job.standing > spec.standing
            return snapshot.may_own(seat.job) and outranks and team.within_team is not WithinTeam.NEVER

        quota, need = snapshot.quota[team.name, ask.flavor], ask.gpus * ask.count
        kept = [seat for seat in self.seats_of[team.name] if seat.flavor == ask.flavor and stays(seat)]
        if need + sum(seat.gpus for seat in kept if seat.in_quota) > promised(snapshot, quota):
            return False
        beyond = (
            need
            + sum(s.gpus for s in kept if s.in_quota or would_take_it(s) or s.job.uid in snapshot.guarded)
            - promised(snapshot, quota)
        )
        stuck = total(pod.requests for pod in snapshot.overdue if snapshot.team_of(pod) in (team.name, None))
        beyond += stuck[snapshot.hardware.pools[ask.flavor].flavor.resource]
        if quota.borrow_limit is not None and beyond > quota.borrow_limit:
            return False
        if not self._has_room(team, ask) and not (
            departments.knowable(snapshot) and self._plain(spec, stays)
        ):
            return False
        key = team.name, spec.standing, ask.flavor
        if key not in self.without_victims:
            seats = [seat for seat in snapshot.seats if stays(seat)]
            self.without_victims[key] = (
                Account(snapshot, snapshot.hardware.pools[ask.flavor], seats),
                Room(snapshot.hardware, devices.by_card(snapshot, seats)),
            )
        account, room = self.without_victims[key]
        if task.ties and task.ties.sociable:
            if any(one.ties for holder, _, _ in self.holders if holder is not spec for one in holder.tasks):
                return False  # A hold also keeps away those whom the holder shuns.
            ask = self._among(ask, task, list(filter(stays, snapshot.seats)))
        return fits_in_quota(ask, team.name, account, room) and within_shares(ask, account, snapshot)
