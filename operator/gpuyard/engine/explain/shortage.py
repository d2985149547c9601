"""Describing why the nodes, as they are, have no place for a task's pods."""

from collections.abc import Iterator
from itertools import islice

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.hosts import Host, hosts_in, mask_of
from gpuyard.engine.cluster.jobs import Shape, Unit
from gpuyard.engine.cluster.misses import Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.explain.obstacles import among_its_own, obstacles
from gpuyard.engine.matching import untolerated
from gpuyard.engine.model import PORT, in_gpus
from gpuyard.engine.placing import candidates
from gpuyard.engine.placing.placement import level_named
from gpuyard.engine.wording import amount, count, gpus_text, some

SAMPLE = 64


def nodes_text(state: State, unit: Unit, miss: Miss, in_quota: bool) -> str:
    task, pods = next((part for part in unit.tasks if part[0] == miss.task), unit.tasks[0])
    shape, pool = unit.job.shapes[task], miss.pool
    in_quota &= not (unit.job.record.unbindable or miss.budget)  # It has only the room that is free.
    kind = f"{pool.name} " if pool else ""
    needs = f"needs {count(pods, 'pod')}" + (
        f" of {gpus_text(shape.least(pool), kind.strip())}" if shape.gpus else ""
    )
    everything = (pool.mask if pool else state.layout.present) & ~state.layout.prospects
    if not everything:
        return f"{needs}, but there is no {kind}node"
    if named := state.claims.get(shape.task.reservation):
        needs, everything = f"{needs} in reservation {shape.task.reservation}", everything & named.mask
        if not everything:
            return f"{needs}, which has no {kind}node left"
    suitable = candidates.accepting(state, shape, pool) & everything
    closed = {n: hosts & suitable for n, hosts in _closed(state, unit, shape, in_quota) if hosts & suitable}
    usable = suitable & ~sum(closed.values())
    in_its_way, usable = obstacles(state, unit, task, usable, in_quota)
    own = among_its_own(unit, task)
    notes = [*([_room(state, unit, shape, pool, pods, usable, in_quota, own)] if usable else []), *in_its_way]
    notes += [f"reservation {n} keeps {count(hosts.bit_count(), 'node')}" for n, hosts in closed.items()][:3]
    notes += _unusable(state, shape, pool, everything & ~suitable, kind)
    if pool and (foreign := _foreign(state, pool, usable)):
        notes.append(foreign)
    return "; ".join([needs, *notes])


def _closed(state: State, unit: Unit, shape: Shape, in_quota: bool) -> Iterator[tuple[str, int]]:
    """The open reservations that keep such a pod off whole nodes, with those. No two share one."""
    for name, claim in state.claims.items():
        lent = claim.lends and not in_quota
        if claim.start <= state.now and not lent and not claim.serves(unit.job.spec, shape.task.reservation):
            yield name, mask_of(host for host, share in claim.shares.items() if share.whole)


def _room(
    state: State,
    unit: Unit,
    shape: Shape,
    pool: Pool | None,
    pods: int,
    usable: int,
    in_quota: bool,
    own: str,
) -> str:
    if pool and shape.shares:
        account, classes = unit.job.team.account(pool), pool.by_unowned if in_quota else pool.by_free
        rests = account.owned_rests() if in_quota else account.rests()
        joinable = rests.at_least(shape.least(pool))
        if (room := candidates.parts_at_most(pool, shape, classes, joinable, usable)) < pods:
            most = in_gpus(max((rest for rest, mask in rests.items() if mask & usable), default=0))
            beside = f"no card is free, and at most {most} is left of one that it may share"
            return f"there is room for only {room}" if room else beside
        usable &= joinable | classes.at_least(1)
    elif pool and shape.gpus:
        classes = pool.by_unowned if in_quota else pool.by_free
        total = classes.pods(1, usable)
        most = max((n for n, mask in classes.items() if mask & usable), default=0)
        free = f"{count(total, 'GPU')} {'is' if total == 1 else 'are'} free{' or borrowed' * in_quota}"
        if not total:
            without = ", or run without a GPU" if unit.gpus == 1 and not unit.extra else ""
            return f"all {pool.by_size.pods(1, usable)} are in use: wait for a job to end{without}"
        if total < shape.gpus * pods:
            return f"only {free}"
        if (room := classes.pods(shape.gpus, usable)) < pods:
            return f"{free} but fragmented: at most {most} on one node, and room for {room} such pods"
        if (level := level_named(pool, unit.job.spec.required_level)) is not None:
            rooms = (classes.pods(shape.gpus, d.mask & usable) for d in pool.domains[level].values())
            if (best := max(rooms, default=0)) < pods:
                return f"{free} but one {pool.levels[level]} has room for at most {count(best, 'such pod')}"
        usable &= classes.at_least(shape.gpus)
    hosts = list(islice(hosts_in(state.layout.hosts, usable), SAMPLE))
    if lacking := _lacking(hosts, shape, pods, in_quota):
        return lacking
    if own and (pods > 1 or len(unit.tasks) > 1):
        return own
    if in_quota and shape.task.reservation in state.claims:
        return "too little of the reservation is left"
    roomy = f"the {count(usable.bit_count(), 'node')} with room"
    if in_quota and not unit.gpus:
        return f"on {roomy}, CPU and memory go with other teams' GPUs; as a Flexible job it could borrow them"
    if in_quota and any(other.guarded for other in state.layout.pools.values()):
        verb = "is" if usable.bit_count() == 1 else "are"
        return f"{roomy} {verb} owed to teams' cells, or in use by other teams"
    return f"{roomy} can't take all the job's tasks together"


def _lacking(hosts: list[Host], shape: Shape, pods: int, in_quota: bool) -> str:
    rooms = [host.unowned if in_quota else host.free for host in hosts]
    for name, wanted in shape.requests:
        if name != shape.resource and sum(max(room[name], 0) // wanted for room in rooms) < pods:
            if name.startswith(PORT):
                return f"host {name.replace('/', ' ')} is taken on the nodes that have room"
            most = amount(name, max(max(room[name] for room in rooms), 0))
            return f"each needs {amount(name, wanted)}, but a node that could take it has at most {most} free"
    return ""


def _unusable(state: State, shape: Shape, pool: Pool | None, hosts: int, kind: str) -> list[str]:
    unselected = hosts & ~candidates.selected(state, shape) if hosts else 0
    found: dict[str, list[str]] = {}
    tolerations = shape.task.tolerations + (pool.flavor.tolerations if pool else ())
    for host in hosts_in(state.layout.hosts, hosts & ~unselected):
        node, taint = host.node, untolerated(host.node.taints, tolerations)
        if node.not_ready_since is not None or node.cordoned:
            why = "cordoned" if node.not_ready_since is None else "not ready"
        else:
            fault = node.problem or node.broken
            why = f"unusable ({fault})" if fault else f"tainted {taint.key if taint else ''}"
        found.setdefault(why, []).append(host.name)
    notes = [f"{count(len(names), kind + 'node')} {why}: {some(names)}" for why, names in found.items()]
    if unselected:
        keys = some(list(dict.fromkeys(need.key for term in shape.task.affinity for need in term)))
        notes.append(f"its node selector ({keys}) rules out {count(unselected.bit_count(), kind + 'node')}")
    return notes[:4]


def _foreign(state: State, pool: Pool, usable: int) -> str:
    """The pods that hold GPUs outside the queue, or that were told to go and have not."""
    holders = [
        (seen.pod.name, gpus)
        for host in hosts_in(state.layout.hosts, usable & state.layout.with_fixed_gpus)
        for seen in host.fixed
        if (gpus := dict(seen.requests).get(pool.resource, 0))
    ]
    if not holders:
        return ""
    names = some(sorted(name for name, _ in holders))
    held = count(sum(gpus for _, gpus in holders), "GPU")
    return f"{held} held by pods outside the queue or slow to exit: {names}"
