"""Rebuilding hosts, pools and accounts from the configuration, and seating the recorded runs in them.

This is all that a restart or a reconfiguration does, which is why neither can stop anything: the worst
that happens to a run is that no quota covers it any more, and it goes on as a borrower.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from math import inf

from gpuyard.engine.cluster import seen_pods
from gpuyard.engine.cluster.cells import Domain, NodeInFlavor, Pool
from gpuyard.engine.cluster.hosts import Host
from gpuyard.engine.cluster.jobs import Job, Seat, Shape, Unit
from gpuyard.engine.cluster.journal import Journal
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import Assignment, Device, Flavor, Node, Pod, Task
from gpuyard.engine.record import Spot
from gpuyard.engine.steps import recharge
from gpuyard.engine.timeline import reservations


def update(state: State) -> None:
    _update(state)
    seen_pods.recount(state)
    state.stale_layout = state.overdrawn
    _update(state)
    state.overdrawn = False


def _update(state: State) -> None:
    if state.stale_layout or state.now >= state.relayout_at:
        _rebuild(state)
    elif state.stale_nodes:
        for name in state.stale_nodes:
            host = state.host_named[name]
            _index(state, host, False)
            host.node = state.nodes[name]
            _index(state, host, True)
            host.refresh()
            state.stale_jobs.update((seat.unit.job, None) for seat in host.seats)
            state.stale_pods.update(host.leaving | host.fixed)
    else:
        return
    state.stale_jobs.update(state.judging)
    state.stale_nodes.clear()
    state.stale_layout = False
    state.note_any_change()
    state.nodes_changed = state.any_change


def _index(state: State, host: Host, present: bool) -> None:
    """Put a host into the sets of healthy and tainted hosts, or take it out of them."""
    if host.node.healthy:
        state.healthy ^= host.bit
    if taints := host.node.taints:
        state.tainted[taints] = state.tainted.get(taints, 0) ^ host.bit
        if not present and not state.tainted[taints]:
            del state.tainted[taints]


def _rebuild(state: State) -> None:
    state.journal, state.relayout_at, state.holds_lost = Journal(), inf, True
    state.leaving, state.stuck, state.claims, state.outside = {}, {}, {}, {}
    state.outside_changed, state.putting_off = state.tick(), {}
    _build_hosts(state)
    _build_accounts(state)
    _inherit_searches(state)
    for seen in state.pods.values():
        seen.role, seen.host = seen_pods.Role.UNCOUNTED, None
        seen.team = seen.account = None
        seen.payer = ""
    state.stale_pods = dict.fromkeys(state.pods.values())
    placed = [job for job in state.jobs.values() if job.gang.run]
    for job in placed:
        _seat_as_borrower(state, job)
        state.stale_jobs[job] = None
    state.journal.commit()
    seen_pods.recount(state)
    reservations.arrange(state)
    recharge.restore_entitlements(state, placed)


def _build_hosts(state: State) -> None:
    flavors = sorted(state.flavors.values(), key=lambda flavor: (-len(flavor.labels), flavor.name))
    state.pools = {name: Pool(state.flavors[name]) for name in sorted(state.flavors)}
    found = [(node, _flavors_of(node, flavors)) for node in state.nodes.values()]
    found.sort(key=lambda entry: (_path(entry[0], entry[1]), len(entry[0].name), entry[0].name))
    state.hosts, state.tainted, state.labelled, state.node_kinds = [], {}, {}, {}
    state.healthy = state.with_gpus = state.with_fixed_gpus = 0
    for index, (node, owned) in enumerate(found):
        capacity = dict(node.allocatable)
        capacity.update((flavor.resource, len(own) * flavor.pods_per_device) for flavor, own in owned if own)
        host = Host(node, index, capacity)
        state.hosts.append(host)
        _index(state, host, True)
        for flavor, devices in owned:
            _enrol(state.pools[flavor.name], host, devices)
            state.with_gpus |= host.bit
    state.host_named = {host.name: host for host in state.hosts}
    for pool in state.pools.values():
        for host in state.hosts:
            for level, key in enumerate(_keys(pool, host)):
                if domain := pool.domains[level].get(key):
                    domain.reach |= host.bit


def _flavors_of(node: Node, flavors: list[Flavor]) -> list[tuple[Flavor, tuple[Device, ...]]]:
    """For each GPU resource of the node, the most specific flavor that matches, with its exact devices."""
    labels = set(node.labels)
    has = {name for name, amount in (*node.allocatable, *node.capacity) if amount > 0}
    owned: dict[str, tuple[Flavor, tuple[Device, ...]]] = {}
    for flavor in flavors:
        if flavor.resource not in owned and labels.issuperset(flavor.labels):
            exact = flavor.assignment is not Assignment.COUNT
            devices = [device for device in node.devices if exact and device.resource == flavor.resource]
            devices.sort(key=lambda device: (device.group, len(device.card), device.card))
            if devices if exact else flavor.resource in has:
                owned[flavor.resource] = (flavor, tuple(devices))
    return list(owned.values())


def _path(node: Node, owned: list[tuple[Flavor, tuple[Device, ...]]]) -> tuple[tuple[int, str], ...]:
    labels = dict(node.labels)
    values = (labels.get(level.label, "") for flavor, _ in owned[:1] for level in flavor.topology)
    return tuple((len(value), value) for value in values)


def _keys(pool: Pool, host: Host) -> list[tuple[str, ...]]:
    """The host's domain at each level, or () where a label is missing. Blocks may reuse rack names."""
    values = [host.labels.get(level.label) for level in pool.flavor.topology]
    paths = [tuple(v or "" for v in values[: at + 1]) if value else () for at, value in enumerate(values)]
    return [*paths, (host.name,)]


def _enrol(pool: Pool, host: Host, devices: tuple[Device, ...]) -> None:
    member = host.members[pool.resource] = NodeInFlavor(host, pool, devices)
    pool.members.append(member)
    pool.mask |= host.bit
    pool.by_size.move(host.bit, 0, member.gpus)
    for level, key in enumerate(_keys(pool, host)):
        domain = pool.domains[level].setdefault(key, Domain(key)) if key else None
        member.domains.append(domain)
        if domain:
            domain.members.append(member)
            domain.mask |= host.bit


def _build_accounts(state: State) -> None:
    names = {*state.teams, *(job.team.name for job in state.jobs.values())}
    state.team_states = {name: state.team(name) for name in sorted(names)}
    for name, team in state.team_states.items():
        team.configure(state.teams.get(name), bool(state.reservations))
        team.hold, team.leaving = None, {}
    state.holders = {job: None for job in state.jobs.values() if job.record.held}
    for pool in state.pools.values():
        quotas = [(t, q) for t in state.team_states.values() for q in t.spec.quotas if q.flavor == pool.name]
        pool.shape_levels(
            shape for _, q in quotas for shape, count in q.cells if count and isinstance(shape, int)
        )
        accounts = [team.account(pool) for team, _ in quotas]
        pool.guarded = [
            level for level in range(pool.count_level) if any(a.promised[level] for a in accounts)
        ]
        for member in pool.members:
            member.refresh()


def _inherit_searches(state: State) -> None:
    """For work that has been tried before: gangs that were told why they wait, and elastic replicas."""
    kinds: dict[str, set[Hashable]] = {}
    for job in state.jobs.values():
        if job.gang.run:
            elastic = (task.name for task in job.spec.tasks if task.replicas > task.min_replicas)
            kinds.setdefault(job.team.name, set()).update(((job.shapes[task], 1),) for task in elastic)
        elif job.record.reason and not job.record.phase.finished:
            kinds.setdefault(job.spec.team, set()).add(job.gang.kind)
    for name, waited in kinds.items():
        for account in state.team(name).accounts.values():
            account.put_off.inherit(waited, state.now)


def _seat_as_borrower(state: State, job: Job) -> None:
    owned = (seen.pod for seen in state.pods_of.get(job.spec.uid, ()))
    pods = {(pod.owner.serial, pod.owner.task, pod.owner.replica): pod for pod in owned if pod.owner}
    for unit in job.units():
        unit.seats = {}
        for spot in unit.run.spots if unit.run else ():
            host = state.host_named.get(spot.node)
            if unit.run and host and (spot.task, spot.replica) not in job.record.succeeded:
                shape = _shape(state, job, spot, pods.get((unit.run.serial, spot.task, spot.replica)))
                state.journal.occupy(_seat(state, unit, spot, shape, host))


def _seat(state: State, unit: Unit, spot: Spot, shape: Shape, host: Host) -> Seat:
    member = host.members.get(shape.resource)
    account = unit.job.team.account(member.pool) if member else None
    return Seat(
        unit, spot.task, spot.replica, shape, host, member, account,
        shape.requests, shape.gpus, False, unit.end(state.now), devices=spot.devices,
    )  # fmt: skip


def _shape(state: State, job: Job, spot: Spot, pod: Pod | None) -> Shape:
    """The job's spec may have been edited since; then its pod knows best how many GPUs it has."""
    if spot.task not in job.shapes:
        job.shapes[spot.task] = state.shape(Task(spot.task, pod.requests if pod else ()))
    shape, flavor = job.shapes[spot.task], state.flavors.get(spot.flavor)
    if pod and flavor and dict(pod.requests).get(flavor.resource, shape.gpus) != shape.gpus:
        return state.shape(replace(shape.task, requests=pod.requests, resource=flavor.resource))
    return shape
