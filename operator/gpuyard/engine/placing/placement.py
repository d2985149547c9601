"""Finding a complete placement for one unit: which flavors, which region, and then its pods one by one."""

from collections.abc import Iterator
from itertools import chain, islice, product
from math import inf

from gpuyard.engine.cluster import suspects
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.hosts import hosts_in, mask_of
from gpuyard.engine.cluster.jobs import Job, Seat, Shape, Unit
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.matching import NAME
from gpuyard.engine.model import CARD, ELSEWHERE, NODE, Ties
from gpuyard.engine.placing import candidates, charging, ties
from gpuyard.engine.placing.filling import allowed, fill
from gpuyard.engine.placing.request import PodSet, Request, loads_by_pool

CHOICES = 32
"""How many combinations of flavors are tried for a gang of several tasks."""
TRIES = 4
"""How many domains of a level are tried where closeness is only a wish, or compared for their victims."""


def request_for(state: State, unit: Unit, in_quota: bool) -> Request:
    return Request(unit, in_quota, state.now, unit.end(state.now))


def pools_for(state: State, job: Job, shape: Shape) -> list[Pool | None]:
    """The flavors that a pod may use, in order of preference."""
    listed = [quota.flavor for quota in job.team.spec.quotas]
    if not shape.gpus and not shape.task.flavors:
        return [None]
    if job.spec.collective and job.gang.run and not shape.task.flavors:  # its replicas train together
        peers = (spot for spot in job.gang.run.spots if _unnamed(job.shapes.get(spot.task)) == shape.resource)
        listed = [spot.flavor for spot in islice(peers, 1) if spot.flavor in listed] or listed
    pools, level = state.layout.pools, job.spec.required_level
    return [
        pool
        for name in shape.task.flavors or listed
        if name in listed and (pool := pools.get(name)) and shape.resource in ("", pool.resource)
        if (pool.shares or not shape.shares) and (not level or level_named(pool, level) is not None)
    ]


def _unnamed(shape: Shape | None) -> str:
    """The GPU resource of a task that names no flavor."""
    return shape.resource if shape and not shape.task.flavors else ""


def level_named(pool: Pool, name: str) -> int | None:
    names = pool.levels[: pool.node_level + 1]
    return names.index(name) if name in names else None


def choices(state: State, request: Request) -> Iterator[list[PodSet]]:
    job, options = request.unit.job, []
    for task, pods in request.unit.tasks:
        pools = [request.pools[task]] if request.pools else pools_for(state, job, job.shapes[task])
        options.append([PodSet(task, job.shapes[task], pods, pool) for pool in pools])
    if not job.spec.collective or len(options) == 1:
        return map(list, islice(product(*options), CHOICES))
    groups: dict[str, list[list[PodSet]]] = {}
    for (task, _), podsets in zip(request.unit.tasks, options, strict=True):
        groups.setdefault(_unnamed(job.shapes[task]) or f"task {task}", []).append(podsets)
    order = [task for task, _ in request.unit.tasks]
    together = islice(product(*(zip(*group, strict=False) for group in groups.values())), CHOICES)
    return (sorted(chain(*choice), key=lambda podset: order.index(podset.task)) for choice in together)


def place(state: State, request: Request) -> Miss | None:
    """Seat the unit in the current what-if, or change nothing and say why not."""
    unit, miss, limit = request.unit, None, request.within
    state.journal.work += 4
    resorts, lead = suspects.last_resorts(state, unit.job), unit.job.shapes[unit.tasks[0][0]]
    for claim in charging.reservations_for(state, request, lead) if request.in_quota and state.claims else ():
        idle = (
            h for h, share in claim.shares.items() if share.whole or lead.shares or share.idle(lead.resource)
        )
        request.within = limit & mask_of(idle) & ~resorts[0]  # It is paid for, whichever rack is tighter.
        if any(not _place_podsets(state, request, podsets) for podsets in choices(state, request)):
            return None
    for avoided in resorts:
        request.within = limit & ~avoided
        for podsets in choices(state, request):
            request.in_the_way = ()
            found = _affordable(state, request, podsets) or _place_podsets(state, request, podsets)
            if found is None:
                return None
            if miss is None:
                miss = found
            elif miss.cause is Cause.QUOTA is not found.cause or (found.outside and not miss.outside):
                found.also(miss)
                miss = found
            else:
                miss.also(found)
    return miss or Miss(Cause.NEVER)


def place_free(state: State, unit: Unit, in_quota: bool, within: int = -1) -> Miss | None:
    """Place a unit with no victims: where it can start at once, else where pods are already leaving."""
    request = request_for(state, unit, in_quota)
    request.prompt, request.within = bool(state.leaving), within
    with state.journal.trial() as trial:
        miss = place(state, request)
        if miss and request.prompt and (miss.outside or miss.cause is Cause.CELLS):
            miss = place(state, Request(unit, in_quota, request.start, request.end, within=within))
        if miss is None and (account := unit.overdrawn):  # its reservation had no room, so quota paid
            miss = Miss.at_borrow_limit(account)
        trial.keep(miss is None)
    return miss


def fits_free(state: State, unit: Unit, in_quota: bool) -> bool:
    """The same, and quicker, where the reason for a miss is not wanted."""
    idle = sum(pool.free for pool in state.layout.pools.values())
    return (idle >= unit.gpus or unit.shares) and place_free(state, unit, in_quota) is None


def _affordable(state: State, request: Request, podsets: list[PodSet]) -> Miss | None:
    if request.in_quota and state.claims:
        podsets = [
            podset for podset in podsets if not charging.reservations_for(state, request, podset.shape)
        ]
    for pool, load in loads_by_pool(podsets).items():
        account = request.unit.job.team.account(pool)
        if request.in_quota and load > account.left:
            return Miss(Cause.QUOTA, pool, by_gpus=True)
        gpus = sum([podset.shape.whole * podset.count for podset in podsets if podset.pool is pool])
        if request.in_quota and gpus and gpus > account.total - account.in_quota:
            return Miss(Cause.CELLS, pool, by_gpus=True, unpaid=True)
        on_count = request.in_quota and gpus and account.claims and account.total == account.promised[-1]
        if on_count and not request.affords(account, pool.count_level, gpus):
            claim, ending = request.claim, request.ending
            return Miss(Cause.CLAIM, pool, claim=claim, own=True, by_gpus=True, unpaid=True, ending=ending)
        room = account.room if request.rule else account.headroom  # victims make room in a department
        if load > room and not request.pools and not (request.in_quota and request.rule):
            return Miss.at_borrow_limit(account, load, by_gpus=True)
    return None


def _place_podsets(state: State, request: Request, podsets: list[PodSet]) -> Miss | None:
    job = request.unit.job
    ways = (False, True) if job.ties else (True,)  # A refusal without its volumes holds for more lines.
    request.mounts = False
    offers = [(podset, _offered(state, request, podset)) for podset in podsets]
    for mounts in ways:
        if stuck := _short(state, request, offers, mounts):
            break
    request.mounts = True
    by_gpus = any_size = stuck is not None
    if stuck is None:
        for strategy in _strategies(request, podsets):
            request.bound_only, request.wide_first = strategy
            for ordered in _orders(job, podsets):
                stuck = _search(state, request, ordered, podsets[0])
                if stuck is None:
                    return None
        request.bound_only = request.wide_first = False
        for mounts in ways:
            request.mounts = mounts
            if any_size := _behind_its_hold(state, request, podsets):
                break
    assert stuck is not None
    request.mounts = True
    confined = request.in_quota and _confined(state, request, stuck)
    pool, team, claim = stuck.pool, job.team, request.claim
    cells = team.account(pool).cells.values() if confined and pool else ()
    cards = team.account(pool).cards if confined and pool else ()
    cause = Cause.CLAIM if claim else Cause.CELLS if cells or cards else Cause.NODES
    own = confined and team.hold is not None and claim in team.hold.claims
    ending = request.ending if claim else -inf
    miss = Miss(cause, pool, stuck.task, claim, own=own, by_gpus=by_gpus, any_size=any_size, ending=ending)
    miss.tied = job.sociable or (mounts and bool(job.ties))
    miss.minds_a_claim, miss.unpaid = request.minds_a_claim, not offers[0][1]
    miss.by_labels = miss.tied or any(podset.shape.task.affinity for podset in podsets)
    others = [one for one in request.in_the_way if one.team != team.name and not one.on_named_nodes]
    if (cells or cards) and claim and len(podsets) == 1 and all(one.holder for one in others):
        miss.watches, miss.rivals = False, frozenset(one.team for one in others)
    miss.watches |= job.sociable or request.minds_a_claim or bool(others and not miss.rivals)
    if cells and pool and not by_gpus:  # A sub-node cell shares its node with others' work.
        miss.watches |= any(team.account(pool).used[pool.node_level + 1 : -1])
    if stuck.shape.shares and not by_gpus:  # Others' work may be using the CPUs beside its team's cards.
        lone, least = len(podsets) == stuck.count == 1, stuck.shape.least(pool)
        roomy = (card.host for card in cards if CARD - card.owned >= least)
        fit = (not host.divided and host.unowned.fits(stuck.shape.requests) for host in roomy)
        miss.watches |= not (lone and all(fit))
    return miss


def _orders(job: Job, podsets: list[PodSet]) -> Iterator[list[PodSet]]:
    """Largest first, and then smallest first; but a task comes after those that it seeks."""
    for ordered in (podsets, podsets[::-1]) if len(podsets) > 1 else (podsets,):
        yield (
            sorted(ordered, key=lambda podset: _follows(job.ties.get(podset.task)))
            if job.sociable
            else ordered
        )


def _follows(own: Ties | None) -> bool:
    return bool(own and own.seeks and own.seeks[0].mark not in own.marks)


def _behind_its_hold(state: State, request: Request, podsets: list[PodSet]) -> bool:
    """Whether a lone pod's GPUs alone find no place in its team's cells. Many lines share that answer."""
    rule, lead, lone = request.rule, podsets[0], request.in_quota and len(podsets) == podsets[0].count == 1
    if not (
        lone and rule and rule.thorough and request.unit.job.team.hold and _confined(state, request, lead)
    ):
        return False
    priced, rule.priced = rule.priced, False
    with state.journal.trial():
        stuck = fill(state, request, [PodSet(lead.task, lead.shape.rough, 1, lead.pool)], -1)
    rule.priced = priced
    return stuck is not None


def _confined(state: State, request: Request, podset: PodSet) -> bool:
    """Whether nothing can pay for the pod but cells and cards that are charged already."""
    if podset.pool is None or not podset.shape.gpus:
        return False
    sources = (
        s for s in charging.sources(state, request, podset) if s not in (charging.BOUND, charging.JOINED)
    )
    return all(candidates.payable(request, podset, source) != -1 for source in sources)


def _offered(state: State, request: Request, podset: PodSet) -> int:
    hosts = allowed(state, request, podset)
    alone = podset.pool and podset.shape.gpus and len(request.unit.tasks) == 1
    return candidates.usable(state, request, podset, hosts) if alone else hosts


def _short(state: State, request: Request, offers: list[tuple[PodSet, int]], mounts: bool) -> PodSet | None:
    """The pod set that its hosts plainly can't take. This count of GPUs spares most hopeless searches."""
    for podset, offered in offers:
        hosts = offered & candidates.with_volumes(state, request.unit.job, podset.task) if mounts else offered
        pool, shape = podset.pool, podset.shape
        if not hosts or (
            pool and shape.gpus and candidates.pods_at_most(request, pool, shape, hosts) < podset.count
        ):
            return podset
    return None


def _strategies(request: Request, podsets: list[PodSet]) -> Iterator[tuple[bool, bool]]:
    """Whether to keep to bound cells, and whether to bind the widest cell first rather than the narrowest."""
    lead, spec = podsets[0], request.unit.job.spec
    if not request.in_quota or lead.pool is None or (len(podsets) == 1 and lead.count == 1):
        yield False, False
        return
    account = request.unit.job.team.account(lead.pool)
    if account.cells and not (request.rule or spec.required_level or spec.preferred_level):
        yield True, False
    yield False, False
    if sum(bool(count) for count in account.promised[:-1]) > 1:
        yield False, True


def _search(state: State, request: Request, podsets: list[PodSet], lead: PodSet) -> PodSet | None:
    """Take the first region that fits or, if it costs victims, the cheapest of the first few."""
    journal, stuck, priced = state.journal, lead, request.rule and request.rule.priced
    for regions in _regions(state, request, podsets, lead):
        plans: list[tuple[tuple[float, int, float], int, list[tuple[Seat, int]]]] = []
        for region in regions:
            with journal.trial() as trial:
                failed = fill(state, request, podsets, region)
                failed = failed or (None if ties.acceptable(state, request) else lead)
                if trial.keep(failed is None and (region == -1 or not priced)):
                    return None
                entries = journal.entries[trial.begun :]
            if failed:
                stuck = failed
            elif request.rule:
                victims = list({seat.unit: None for seat, sign in entries if sign < 0})
                plans.append((request.rule.price(victims), len(plans), entries))
                if len(plans) >= 2 * TRIES:
                    break
        if plans:
            journal.redo(min(plans)[2])
            return None
    return stuck


def _regions(state: State, request: Request, podsets: list[PodSet], lead: PodSet) -> Iterator[Iterator[int]]:
    """For each level from the node outwards, the domains that might hold the whole unit; then anywhere."""
    unit, spec = request.unit, request.unit.job.spec
    named = spec.required_level or spec.preferred_level
    having = (p for p in state.layout.pools.values() if named and level_named(p, named) is not None)
    pool = lead.pool or next(having, None)
    level = level_named(pool, named) if pool else None
    if unit.extra:
        yield iter([_gang_domain(state, unit.job, pool) if spec.required_level else -1])
        return
    own = unit.job.ties.get(lead.task)
    packed = lead.shape.gpus and not (spec.service and own and (own.leanings or own.preferred))
    if pool and (named or (packed and (len(podsets) > 1 or lead.count > 1))):
        widest = level if level is not None and spec.required_level else 0
        for at in range(pool.node_level, widest - 1, -1):
            if at == level or (request.rule is None and lead.shape.gpus):
                yield _domains(state, request, podsets, lead, pool, at, every=at == level)
    if not spec.required_level:
        yield iter([-1])
        if own and (label := _gathers_by(own)) and (len(podsets) > 1 or lead.count > 1):
            # Its first pod chose for all, and may have chosen a domain that is too small.
            yield state.layout.domains(label, allowed(state, request, lead))
        if pool and request.rule and request.rule.thorough and unit.gpus > lead.shape.gpus > 0:
            # Pod by pod, a cell may have been bound where the rest of it can't be cleared.
            yield _domains(state, request, podsets, lead, pool, pool.node_level, every=pool.small)
    elif pool is None and named == NODE:
        yield (host.bit for host in state.layout.named.values())


def _gathers_by(own: Ties) -> str:
    """The label of which its pods must all have one value."""
    if any(tie.label == ELSEWHERE for tie in own.shuns):
        return NAME
    return own.seeks[0].label if own.seeks and own.seeks[0].mark in own.marks else ""


def _domains(
    state: State, request: Request, podsets: list[PodSet], lead: PodSet, pool: Pool, level: int, every: bool
) -> Iterator[int]:
    within = allowed(state, request, lead)
    if not lead.shape.gpus:
        if level == pool.node_level:
            return (host.bit for host in hosts_in(state.layout.hosts, within))
        return (domain.reach for domain in pool.domains[level].values() if domain.reach & within)
    gpus = sum(podset.shape.gpus * podset.count for podset in podsets if podset.pool is pool)
    wanted = max(lead.count, gpus // lead.shape.gpus)
    if level == pool.node_level:
        whole = sum(podset.shape.whole * podset.count for podset in podsets if podset.pool is pool)
        within &= candidates.room_classes(request, pool).at_least(whole) if whole else -1
        sources = charging.sources(state, request, lead) if within else []
        tiers = (tier for s in sources for tier in candidates.tiers(state, request, lead, s, within, wanted))
        found = (host.bit for tier in tiers for host in hosts_in(state.layout.hosts, tier))
    else:
        ranked = candidates.ranked_domains(state, request, lead, level, within, wanted, every)
        found = (domain.reach for domain, room in ranked if room >= lead.count)
    return found if every else islice(found, TRIES)


def _gang_domain(state: State, job: Job, pool: Pool | None) -> int:
    """Where the gang is, at the level that the job requires."""
    level = level_named(pool, job.spec.required_level) if pool else None
    hosts = state.layout.mask(spot.node for spot in job.gang.run.spots) if job.gang.run else 0
    if pool is None or level is None or level == pool.node_level:
        return hosts
    return next((domain.reach for domain in pool.domains[level].values() if domain.reach & hosts), 0)
