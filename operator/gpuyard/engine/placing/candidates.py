"""In what order hosts and topology domains are tried for a task's pods."""

from collections.abc import Iterator
from itertools import islice

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Domain, Pool
from gpuyard.engine.cluster.hosts import Classes, mask_of
from gpuyard.engine.cluster.jobs import Job, Shape
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import HARDWARE, LABELS, NODES
from gpuyard.engine.matching import untolerated
from gpuyard.engine.model import CARD
from gpuyard.engine.placing import charging
from gpuyard.engine.placing.request import PodSet, Request

DOMAINS_SEEN = 32
"""How many domains are compared where closeness is only a wish."""


def accepting(state: State, shape: Shape, pool: Pool | None, prospects: int = 0) -> int:
    """The healthy hosts whose labels and taints suit the pod. Of those that don't exist, only `prospects`."""
    shape, layout = shape.rough, state.layout
    mask, wait = shape.accepting.get(pool.name if pool else "", (0, None))
    if state.wakeups.over(wait):
        mask = selected(state, shape) & layout.healthy & (pool.mask if pool else -1)
        tolerations = shape.task.tolerations + (pool.flavor.tolerations if pool else ())
        for taints, hosts in layout.tainted.items():
            if untolerated(taints, tolerations):
                mask &= ~hosts
        state.journal.work += len(layout.tainted) * len(tolerations) // 32
        shape.accepting[pool.name if pool else ""] = mask, state.wakeups.wait(NODES, LABELS)
    return mask & (prospects | ~layout.prospects) if layout.prospects else mask


def selected(state: State, shape: Shape) -> int:
    shape, layout = shape.rough, state.layout
    if state.wakeups.over(shape.selected[1]):
        hosts = layout.matching(shape.task.affinity) if shape.task.affinity else layout.present
        state.journal.work += sum(1 + len(need.values) for term in shape.task.affinity for need in term) // 8
        shape.selected = hosts, state.wakeups.wait(HARDWARE, LABELS)
    return shape.selected[0]


def with_volumes(state: State, job: Job, task: str) -> int:
    """The hosts that can mount all of a task's volumes."""
    if task not in job.ties:
        return -1
    hosts, wait = job.volume_hosts.get(task, (-1, None))
    if state.wakeups.over(wait):
        hosts = -1
        for volume in job.ties[task].volumes:
            hosts &= state.layout.matching(volume.terms)
            state.journal.work += len(volume.terms) // 8
        job.volume_hosts[task] = hosts, state.wakeups.wait(HARDWARE, LABELS)
    return hosts


def room_classes(request: Request, pool: Pool) -> Classes:
    """Hosts by how many GPUs the request could have there at best."""
    if request.rule is None:
        return pool.by_free
    return pool.by_size if request.rule.moves_owners else pool.by_unowned


def _joinable(request: Request, pool: Pool, least: int) -> int:
    """The hosts on which a card that has parts may have room for one more."""
    account, rule = request.unit.job.team.account(pool), request.rule
    if rule is None:
        return account.rests().at_least(least)
    beside_owners = request.in_quota and not rule.moves_owners
    return account.owned_rests().at_least(least) if beside_owners else pool.sharing


def with_room(request: Request, pool: Pool, shape: Shape) -> int:
    """The hosts that could take one pod, by GPUs alone."""
    hosts = room_classes(request, pool).at_least(shape.gpus)
    if not shape.shares:
        return hosts
    return (hosts | _joinable(request, pool, shape.least(pool))) & pool.by_memory.at_least(
        shape.task.gpu_memory
    )


def pods_at_most(request: Request, pool: Pool, shape: Shape, hosts: int) -> int:
    """How many the hosts could take."""
    classes = room_classes(request, pool)
    if not shape.shares:
        return classes.pods(shape.gpus, hosts)
    return parts_at_most(pool, shape, classes, _joinable(request, pool, shape.least(pool)), hosts)


def parts_at_most(pool: Pool, shape: Shape, whole: Classes, joinable: int, hosts: int) -> int:
    hosts &= pool.by_memory.at_least(shape.task.gpu_memory)
    cards = whole.pods(1, hosts & ~joinable) + pool.by_size.pods(1, hosts & joinable)
    return cards * (CARD // shape.least(pool))


def payable(request: Request, podset: PodSet, source: int) -> int:
    """Where the team has that kind of quota left: anywhere (-1), nowhere, or where its claims leave room."""
    if source < 0 or podset.pool is None:
        return -1
    return payable_at(request, request.unit.job.team.account(podset.pool), source, podset.shape.gpus)


def payable_at(request: Request, account: Account, level: int, gpus: int) -> int:
    if level == account.pool.count_level:
        return -1 if request.affords(account, level, gpus) else 0
    if request.affords(account, level, 1):
        return -1
    hosts, resource = 0, account.pool.resource
    for claim in account.claims:
        held = claim.holder and request.end > max(claim.start, request.start) and request.meets(claim)
        for host, share in claim.shares.items():
            if not held or share.amounts.get(resource, 0) + gpus <= host.capacity[resource]:
                hosts |= host.bit
    return hosts


def _reach(state: State, request: Request, podset: PodSet, source: int) -> int:
    hosts = charging.reach(state, request, podset, source)
    if hosts and podset.shape.gpus and source in (charging.BOUND, charging.JOINED):
        return hosts & ~_held_whole(request, podset.shape.resource, hosts)
    return hosts and hosts & payable(request, podset, source)


def _held_whole(request: Request, resource: str, hosts: int) -> int:
    """Those of which its team's hold needs every GPU. What is free there, no pod can have."""
    hold, held = request.unit.job.team.hold, 0
    for claim in hold.claims if hold else ():
        if claim.mask & hosts and request.end > max(claim.start, request.start) and request.meets(claim):
            whole = (h for h, share in claim.shares.items() if share.idle(resource) >= h.capacity[resource])
            if found := hosts & mask_of(whole):
                request.in_the_way += (claim,)
                held |= found
    return held


def usable(state: State, request: Request, podset: PodSet, within: int) -> int:
    """The hosts of `within` on which some source might pay for the pod."""
    if not request.in_quota or (request.rule and request.rule.moves_owners):
        return within
    hosts = 0
    for source in charging.sources(state, request, podset):
        hosts |= _reach(state, request, podset, source)
    return hosts & within


def tiers(
    state: State, request: Request, podset: PodSet, source: int, within: int, wanted: int
) -> Iterator[int]:
    """Sets of equally good hosts, best first, for `wanted` more pods paid for by the source."""
    pool, gpus = podset.pool, podset.shape.gpus
    if not (request.rule and request.rule.moves_owners):
        within &= _reach(state, request, podset, source)
    if not within:
        return
    if pool is None or not gpus:
        yield within & ~state.layout.with_gpus
        yield within & state.layout.with_gpus
        return
    within &= with_room(request, pool, podset.shape)
    binds = request.in_quota and 0 <= source <= pool.node_level
    if podset.shape.shares and not (request.rule or binds):
        rests, least = request.unit.job.team.account(pool).rests(), podset.shape.least(pool)
        for rest in sorted(rest for rest in rests if rest >= least) if source < 0 else ():
            if hosts := within & rests.get(rest, 0):
                within ^= hosts
                yield hosts
    if request.rule or binds:
        sizes = sorted(pool.by_free, reverse=True)
    else:
        fit = (size for size in pool.by_free if size >= gpus)
        sizes = sorted(fit, key=lambda size: (-min(size // gpus, wanted), size))
    for area in _emptiest(state, pool, source, within) if binds else (within,):
        for size in sizes:
            if hosts := area & pool.by_free.get(size, 0):
                area ^= hosts
                yield from _lightest_first(pool, hosts) if request.rule else _broken_first(pool, hosts)
        if request.rule or podset.shape.shares:
            yield from _lightest_first(pool, area)


def _lightest_first(pool: Pool, hosts: int) -> Iterator[int]:
    """A card with little on it is the cheapest to clear."""
    for _, mask in sorted(pool.rests().items(), reverse=True) if hosts & pool.sharing else ():
        if light := hosts & mask:
            hosts ^= light
            yield light
    yield from _broken_first(pool, hosts)


def _emptiest(state: State, pool: Pool, level: int, within: int) -> Iterator[int]:
    """Where to bind a new cell: whole hardware before damaged, and the fewest borrowers first."""
    whole = within & pool.whole_mask[level]
    if level < pool.node_level:
        found = islice(domains_in(state, pool, level, whole), DOMAINS_SEEN)
        for domain in sorted(found, key=lambda domain: -pool.by_free.pods(1, domain.mask)):
            yield whole & domain.mask
            whole &= ~domain.mask
    yield whole
    yield within & ~pool.whole_mask[level]


def _broken_first(pool: Pool, hosts: int) -> Iterator[int]:
    """Use up what is already split before splitting a whole node, and that before a whole rack."""
    for whole in reversed(pool.whole_mask):
        if not hosts:
            return
        if broken := hosts & ~whole:
            yield broken
            hosts ^= broken
    if hosts:
        yield hosts


def domains_in(state: State, pool: Pool, level: int, hosts: int) -> Iterator[Domain]:
    hosts &= pool.mask
    while hosts:
        host = state.layout.hosts[(hosts & -hosts).bit_length() - 1]
        domain = host.members[pool.resource].domains[level]
        hosts &= ~(domain.mask if domain else host.bit)
        if domain:
            yield domain


def ranked_domains(
    state: State, request: Request, podset: PodSet, level: int, within: int, wanted: int, every: bool = False
) -> list[tuple[Domain, int]]:
    """Domains with how many pods each could take: the tightest that takes all first, then the largest."""
    pool = podset.pool
    assert pool is not None
    within = usable(state, request, podset, within) & with_room(request, pool, podset.shape)
    found: list[tuple[Domain, int]] = []
    for domain in domains_in(state, pool, level, within):
        found.append((domain, pods_at_most(request, pool, podset.shape, domain.mask & within)))
        if not every and len(found) >= DOMAINS_SEEN:
            break
    if request.rule:
        return sorted(found, key=lambda entry: -pool.by_free.pods(1, entry[0].mask))
    return sorted(found, key=lambda entry: (entry[1] < wanted, abs(entry[1] - wanted)))
