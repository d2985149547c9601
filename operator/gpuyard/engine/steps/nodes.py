"""Following nodes that come, go or change, at the cost of those nodes and the work on them."""

from collections.abc import Iterable

from gpuyard.engine.cluster import seen_pods
from gpuyard.engine.cluster.hosts import Host, mask_of
from gpuyard.engine.cluster.jobs import Job, Seat
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import HARDWARE, LABELS, NODES, ROOM
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.model import Node
from gpuyard.engine.steps import recharge
from gpuyard.engine.timeline import holds, reservations

AT_ONCE = 64
"""If more nodes than this change their places together, a rebuild in slices is kinder to the loop."""


def follow(state: State) -> bool:
    """False if it takes a rebuild: a flavor's usual node or rack is another, or a reservation's fate is.

    So too if a flavor has become small, since what was refused without a full search is then owed one.
    """
    layout, names, state.stale_nodes = state.layout, state.stale_nodes, {}
    pairs = [(layout.named.get(name), state.nodes.get(name) or state.prospects.get(name)) for name in names]
    moved = [(host, node) for host, node in pairs if not (host and node and layout.keeps_place(host, node))]
    if len(moved) > AT_ONCE:
        return False
    stayed = [(host, node) for host, node in pairs if host and node and (host, node) not in moved]
    shaken = [host for host, node in stayed if _restate(state, host, node)]
    if not moved and not shaken:
        return True
    gone = [host for host, _ in moved if host]
    large = [pool for pool in layout.pools.values() if not pool.small]
    jobs = _unseat(state, (seat for host in gone for seat in host.seats))
    for host in gone:
        _remove(state, host)
    shaken += [*gone, *(_add(state, node) for _, node in moved if node)]
    if any(pool.usual_shapes() != pool.shapes for pool in layout.pools.values()):
        return False
    changes = None if any(pool.small for pool in large) else reservations.judge_again(state)
    if changes is None:
        return False
    for claim, new in changes:
        hosts = claim.differences(new)
        jobs += _unseat(state, (seat for host in hosts for seat in host.seats if seat.claim is claim))
        reservations.amend(state, claim, new)
        shaken += hosts
    for job in jobs:
        recharge.seat_as_borrower(state, job)
        state.stale_pods.update(state.pods_of.get(job.spec.uid, {}))
    if any(node for _, node in moved):
        state.stale_pods.update((seen, None) for seen in state.strays if seen.pod.node in names)
    state.wakeups.emit(NODES, ROOM, *([HARDWARE] if moved or changes else []))
    seen_pods.recount(state)
    for _ in recharge.restore_entitlements(state, jobs):
        pass
    for host in shaken:
        state.wakeups.emit(*host.awaited_by())
        for cell in [host.cell] if host.cell else host.subcells:
            cell.account.recount(cell)
            state.wakeups.freed(cell.account.team.topics, in_quota=True)
        for seat in host.seats:
            seat.unit.unpromoted = None
            state.touch(seat.unit.job.team)
            if seat.part:  # The rest of its card is to its team what the rest of a cell is.
                state.wakeups.freed(seat.unit.job.team.topics, seat.in_quota)
    holds.doubt(state, mask_of(shaken))
    state.stale_jobs.update(state.judging)
    return True


def _restate(state: State, host: Host, node: Node) -> bool:
    """False if only its labels have changed."""
    old = host.node
    state.layout.restate(host, node)
    state.stale_jobs.update((seat.unit.job, None) for seat in host.seats)
    state.stale_pods.update(host.leaving | host.fixed)
    if not state.layout.consulted.isdisjoint(key for key, _ in set(old.labels) ^ set(node.labels)):
        state.wakeups.emit(LABELS)
        holds.doubt(state, host.bit, only_choosy=True)
    health = ("taints", "cordoned", "not_ready_since", "problem", "broken")
    return old is node or any(getattr(old, name) != getattr(node, name) for name in health)


def _unseat(state: State, seats: Iterable[Seat]) -> list[Job]:
    jobs = list(dict.fromkeys(seat.unit.job for seat in seats))
    for job in jobs:
        state.journal.lift_whole(job.gang)
    state.journal.commit()
    return jobs


def _remove(state: State, host: Host) -> None:
    state.stale_pods.update(host.fixed | host.leaving)
    for seen in (*host.fixed, *host.leaving):
        seen_pods.forget(state, seen)
    for claim in list(host.claims):
        if claim.holder:
            runs.drop_hold(state, claim.holder.job.team)
    if cell := host.cell:
        state.journal.cover(host, cell, -1)
    state.layout.remove(host)
    if cell:
        cell.account.recount(cell)


def _add(state: State, node: Node) -> Host:
    host = state.layout.add(node)
    for member in host.members.values():
        for domain in filter(None, member.domains[:-1]):
            cell = domain.members[0].host.cell
            if cell and cell.members is domain.members and not host.cell:
                state.journal.cover(host, cell, 1)
    host.refresh()
    return host
