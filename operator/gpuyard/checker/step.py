"""What one round of decisions may do: whom it may admit, and where."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from gpuyard.checker import accounting, departments, growth, timeline
from gpuyard.checker.cells import COUNT, Account
from gpuyard.checker.devices import device_violations, unowned_neighbours
from gpuyard.checker.evictions import check_evictions
from gpuyard.checker.hardware import amount_of
from gpuyard.checker.people import personal_limits
from gpuyard.checker.settled import may_start
from gpuyard.checker.snapshot import Seat, Snapshot, Violation, by_node, promised, task_of, total
from gpuyard.checker.ties import tie_violations
from gpuyard.engine.model import JobSpec, SchedulingClass, is_prospect
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.record import Entitlement, Phase, Record, Run, Stage

PLACING = (Action.CLAIM, Action.START)


def check_step(before: Snapshot, after: Snapshot, decisions: Sequence[Decision]) -> list[Violation]:
    """`before` holds the outside changes; `after` differs from it only by these decisions' records."""
    if not decisions and before.jobs == after.jobs:
        return []
    found = [*_reruns(before, after), *check_evictions(before, after, decisions)]
    found += accounting.step_violations(before, after, decisions)
    decided = {decision.job for decision in decisions}
    moved = {decision.job for decision in decisions if decision.action is Action.MOVE}
    placed: list[Seat] = []
    started: list[Seat] = []
    protected: set[tuple[str, int]] = set()
    for key, run in after.runs.items():
        old = before.runs.get(key)
        if old is run:
            continue
        spec, record = after.job[key[0]]
        if old is None:
            placed += after.seat(spec, record, run)
            found += _placement(after, spec, run, moved=spec.uid in moved)
            found += _queue_order(before, after, spec, record, run, decided)
        if run.stage is not Stage.CLAIMED and (old is None or old.stage is Stage.CLAIMED):
            started += after.seat(spec, record, run)
        if run.entitlement is Entitlement.IN_QUOTA and (
            old is None or old.entitlement is Entitlement.BORROWED
        ):
            protected.add(key)
    if placed or started:
        found += [
            *_nodes(after, placed, started),
            *_limits(after, placed, started),
            *_borrowing(after, placed),
            *departments.borrow_violations(after, placed),
            *personal_limits(after, placed, claims=True),
            *personal_limits(after, started, claims=False),
            *device_violations(after, placed, started),
            *tie_violations(before, after, decisions, placed, started),
        ]
    if after.windows:
        gained = [
            s for s in after.seats if (s.job.uid, s.run.serial) in protected or _extended(before, after, s)
        ]
        found += timeline.admissions(after, placed, gained)
    found += _purchases(before, after)
    return [*found, *_classes(before, after, decisions), *_deficits(before, after, protected)]


def _purchases(before: Snapshot, after: Snapshot) -> Iterator[Violation]:
    for flavor in (flavor for flavor in after.flavors if flavor.autoscale):
        nodes = after.hardware.pools[flavor.name].gpus
        old, new = (growth.named(record for _, record in one.jobs) & nodes.keys() for one in (before, after))
        has = len(new) + sum(not is_prospect(node) for node in nodes)
        if flavor.autoscale and len(new) > len(old) and has > flavor.autoscale.max_nodes:
            yield Violation(1, "scale-up", f"{flavor.name} is taken to {has} nodes, beyond its maximum")


def _extended(before: Snapshot, after: Snapshot, seat: Seat) -> bool:
    uid = seat.job.uid
    ran = seat.in_quota and (uid, seat.run.serial) in before.runs
    return ran and timeline.gone_by(after, uid) > timeline.gone_by(before, uid)


def _reruns(before: Snapshot, after: Snapshot) -> Iterator[Violation]:
    for spec, record in before.jobs:
        if (
            record.phase.finished
            and spec.uid in after.job
            and (record.phase is Phase.SUCCEEDED or spec.retry_token in ("", record.retry_token))
            and after.job[spec.uid][1].phase is not record.phase
        ):
            yield Violation(8, "rerun", f"{spec.name} was {record.phase} and no longer is")


def _classes(before: Snapshot, after: Snapshot, decisions: Sequence[Decision]) -> Iterator[Violation]:
    moved = {decision.job for decision in decisions if decision.action is Action.MOVE}
    seen: set[tuple[str, int]] = set()
    for decision in decisions:
        key = decision.job, decision.run.serial
        new = decision.action in PLACING and key not in before.runs and key not in seen
        seen.add(key)
        if new and decision.run.entitlement is Entitlement.BORROWED and decision.job not in moved:
            spec = after.job[decision.job][0]
            if spec.scheduling_class is SchedulingClass.GUARANTEED and not spec.surge:
                yield Violation(3, "class", f"{spec.name} is Guaranteed and starts by borrowing")


def _placement(after: Snapshot, spec: JobSpec, run: Run, moved: bool) -> Iterator[Violation]:
    hardware = after.hardware
    for spot in run.spots:
        task = task_of(spec, spot.task)
        listed = (spec.team, spot.flavor) in after.quota and (not task.flavors or spot.flavor in task.flavors)
        if (
            spec.suspend
            or (task.gpus and not (listed or moved))
            or not hardware.allows(task, spot.flavor, spot.node)
        ):
            yield Violation(1, "forbidden node", f"{spec.name} may not put {spot.task} on {spot.node}")
    if len({(spot.task, spot.flavor) for spot in run.spots}) > len({spot.task for spot in run.spots}):
        yield Violation(2, "split task", f"a task of {spec.name} is spread over flavors")
    unnamed = (spot for spot in run.spots if not task_of(spec, spot.task).flavors and spot.flavor)
    types = {(task_of(spec, spot.task).resource, spot.flavor) for spot in unnamed if spec.collective}
    if len(types) > len(dict(types)):
        yield Violation(2, "mixed flavors", f"the tasks of {spec.name} train together on several GPU types")
    if level := spec.required_level:
        pools = [(hardware.pools.get(spot.flavor), spot.node) for spot in run.spots]
        domains = {(pool, pool.domain.get(level, {}).get(node)) for pool, node in pools if pool}
        if len(domains) > len({pool for pool, _ in domains}):
            yield Violation(2, "topology", f"{spec.name} is spread over more than one {level}")


def _queue_order(
    before: Snapshot, after: Snapshot, spec: JobSpec, record: Record, run: Run, decided: set[str]
) -> Iterator[Violation]:
    if run.extra or (spec.uid in before.job and before.job[spec.uid][1].runs):
        return
    for other, theirs in after.jobs:
        if (
            theirs.runs
            or other.team != spec.team
            or (theirs.queued >= record.queued and other.user == spec.user)
            or other.tasks != spec.tasks
            or theirs.unbindable
            or theirs.stockouts
        ):
            continue
        waited = other.uid in before.job and other.uid not in decided
        if not (waited and theirs.phase is Phase.PENDING and may_start(after, other, theirs)):
            continue
        if accounting.twins(spec, other) and not (spec.uid in before.job and before.job[spec.uid][1].overdue):
            yield Violation(7, "passed over", f"{spec.name} starts before its older equal {other.name}")
            return
        if other.user != spec.user and accounting.passes_a_newcomer(before, after, spec, other):
            yield Violation(7, "past use", f"{spec.name} starts before {other.name}, whose user is new")
            return


def _nodes(after: Snapshot, placed: list[Seat], started: list[Seat]) -> Iterator[Violation]:
    """A claim must fit once the leaving pods are gone, and a start must fit beside them."""
    nodes = {seat.spot.node for seat in placed + started}
    near = [seat for seat in after.seats if seat.spot.node in nodes]
    later = by_node(near, (pod for pod in after.foreign if pod.deleted_by is None))
    now = by_node(
        (seat for seat in near if seat.run.stage is not Stage.CLAIMED), after.foreign + after.leaving
    )
    for seats, load in ((placed, later), (started, now)):
        for node, resource in sorted({(s.spot.node, r) for s in seats for r, amount in s.requests if amount}):
            used = sum(amount for requests in load[node] for r, amount in requests if r == resource)
            if used > (has := amount_of(after.hardware.allocatable.get(node, {}), resource)):
                yield Violation(1, "node", f"an admission takes {node} to {used} {resource} of {has}")


def _limits(after: Snapshot, placed: list[Seat], started: list[Seat]) -> Iterator[Violation]:
    for team in after.team.values():
        for seats, claims in ((placed, True), (started, False)) if team.limits else ():
            if added := total(seat.requests for seat in seats if seat.team in after.members[team.name]):
                used = after.team_use(team.name, claims)
                for resource, limit in team.limits:
                    if added[resource] and used[resource] > limit:
                        yield Violation(
                            1, "limits", f"{team.name} is taken to {used[resource]} {resource} of {limit}"
                        )


def _borrowing(after: Snapshot, placed: list[Seat]) -> Iterator[Violation]:
    """What runs in a reservation is outside the limit, since unpromised hardware may have paid for it."""

    def counts(seat: Seat) -> bool:
        return seat.gpus > 0 and not seat.spot.charge.startswith("reservation:")

    for team, flavor in sorted({(seat.team, seat.flavor) for seat in placed if counts(seat)}):
        quota = after.quota.get((team, flavor))
        if quota and quota.borrow_limit is not None:
            used = sum(s.gpus for s in after.seats if s.team == team and s.flavor == flavor and counts(s))
            if used > (cap := promised(after, quota) + quota.borrow_limit):
                yield Violation(1, "borrow limit", f"{team} is taken to {used} {flavor} GPUs of {cap}")


def _frees_a_damaged_cell(before: Snapshot, after: Snapshot, flavor: str) -> bool:
    """A whole one is owed for it from then on, whichever admissions came first."""
    pool = before.hardware.pools[flavor]

    def intact(seat: Seat) -> bool:
        domains = pool.members.get(seat.spot.charge, {}).values()
        nodes = next((domain for domain in domains if seat.spot.node in domain), [seat.spot.node])
        return all(node in pool.whole for node in nodes)

    damaged = (seat for seat in before.seats if seat.flavor == flavor and not intact(seat))
    runs = (after.runs.get((s.job.uid, s.run.serial)) for s in damaged if s.spot.charge not in ("", COUNT))
    return any(run is None or run.entitlement is Entitlement.BORROWED for run in runs)


def _deficits(before: Snapshot, after: Snapshot, protected: set[tuple[str, int]]) -> Iterator[Violation]:
    """A release can deepen a deficit too, so blame admissions only if it would be smaller without them."""
    stuck = {pod.node for pod in after.overdue}
    for name, pool in after.hardware.pools.items() if protected else ():
        if not stuck.isdisjoint(pool.healthy) or _frees_a_damaged_cell(before, after, name):
            continue
        if (terms := pool.flavor.autoscale) and len(before.hardware.pools[name].gpus) > terms.max_nodes:
            continue  # A prospect stood in for a node that is there, and not sound.
        account = Account(after, pool, after.seats)
        if after.reserves(name) or not account.plain or not (short := account.deficits()):
            continue
        # A claim that moves to a node which has come is no admission. It makes no deficit, but may shift one.
        was_short = Account(before, pool, before.seats).deficits(partial(unowned_neighbours, before))
        moved = {spec.uid for spec, record in before.jobs if was_short and record.scale_up}
        rest = (s for s in after.seats if (s.job.uid, s.run.serial) not in protected or s.job.uid in moved)
        excuses = [Account(after, pool, rest).deficits(), was_short]
        # Where parts or pods without GPUs hold CPU, fewer sub-node cells are left than the GPUs suggest.
        cpu_decides = any(excuses) and any(
            seat.in_quota and (seat.spot.part or not seat.gpus) for seat in before.seats + after.seats
        )
        for shape, gpus in short.items():
            if not (cpu_decides and isinstance(shape, int)) and gpus > (
                was := max(excuse.get(shape, 0) for excuse in excuses)
            ):
                message = f"admissions leave {name} {gpus} GPUs short at level {shape}, up from {was}"
                yield Violation(3, "deficit", message)
