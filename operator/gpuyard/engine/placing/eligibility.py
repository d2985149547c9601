"""What the configuration alone says about a waiting job: whether it can ever run, and ever in quota."""

from collections.abc import Iterator
from operator import mul

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.hosts import Host, hosts_in
from gpuyard.engine.cluster.jobs import Job, Shape, Unit
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs, Size
from gpuyard.engine.cluster.wakeups import HARDWARE
from gpuyard.engine.model import CARD, PORT
from gpuyard.engine.placing.placement import choices, level_named, pools_for, request_for
from gpuyard.engine.placing.request import PodSet, loads_by_pool
from gpuyard.engine.plan import ReservationPhase
from gpuyard.engine.wording import amount, called, count, gpus_text, limited, quantity, quota_text


def survey(state: State, line: EqualJobs) -> None:
    if not state.wakeups.over(line.surveyed):
        return
    unit, (lead, pods) = line.head, line.kind[0]
    line.surveyed, line.eligible = state.wakeups.wait(HARDWARE), False
    state.journal.work += 4
    found = (pool for task, _ in unit.tasks for pool in pools_for(state, unit.job, unit.job.shapes[task]))
    line.load = unit.load if line.shares else line.load
    line.pools = list(dict.fromkeys(pool for pool in found if pool))
    line.sizes = tuple(Size(pool, lead.rough, pods) for pool in (line.pools if lead.gpus else [None]))
    line.never = _unknown(state, unit) or _beyond_caps(unit)
    if line.never:
        return
    verdicts = []
    for podsets in choices(state, request_for(state, unit, True)):
        verdict, eligible = _too_big(state, unit, podsets), _within_quota(state, unit, podsets)
        line.eligible |= line.may_own and eligible and not verdict
        verdicts.append(verdict or _beyond_quota(line, podsets, eligible))
    if all(verdicts):
        line.never = Miss(Cause.NEVER, text="; ".join(dict.fromkeys(verdicts[:3])))


def _unknown(state: State, unit: Unit) -> Miss | None:
    job, team = unit.job, unit.job.team
    if not team.exists:
        return Miss(Cause.INVALID, text=f"spec.virtualCluster: there is no team {team.name}")
    if team.members:
        return Miss(
            Cause.INVALID, text=f"spec.virtualCluster: {team.name} is a department; name one of its teams"
        )
    for task, _ in unit.tasks:
        shape = job.shapes[task]
        if miss := _unreservable(state, job, task):
            return miss
        if not pools_for(state, job, shape):
            wanted = " or ".join(shape.task.flavors) or f"a flavor of {shape.resource}"
            level = f" with the level {job.spec.required_level}" if job.spec.required_level else ""
            allowed = ", ".join(quota.flavor for quota in team.spec.quotas) or "no flavor"
            level += " that sets devices.fractions" if shape.shares else ""
            text = f"task {task} needs {wanted}{level}; team {team.name} may use {allowed}"
            return Miss(Cause.NEVER, text=text)
    return None


def _unreservable(state: State, job: Job, task: str) -> Miss | None:
    shape = job.shapes[task]
    verdict, claim = state.verdicts.get(name := shape.task.reservation), state.claims.get(name)
    if name and verdict is None:
        return Miss(Cause.INVALID, text=f"task {task}: there is no reservation {name}")
    if verdict and verdict.phase is ReservationPhase.CONFLICT:
        return Miss(Cause.CLAIM, text=f"its reservation {name} is in conflict: {verdict.message}")
    if claim and not claim.serves(job.spec, name):
        return Miss(Cause.INVALID, text=f"task {task}: reservation {name} is not for this team and user")
    if claim and claim.account and shape.gpus and claim.account.pool not in pools_for(state, job, shape):
        text = f"reservation {name} is of the flavor {claim.account.pool.name}, which the task can't use"
        return Miss(Cause.INVALID, text=f"task {task}: {text}")
    return Miss(Cause.CLAIM, claim=claim) if claim and claim.start > state.now else None


def _beyond_caps(unit: Unit) -> Miss | None:
    team, demand, personal = unit.job.team, unit.demand(), unit.demand(personal=True)
    for name, limit in unit.job.user_limits.items():
        if personal.get(name, 0) > limit:
            return Miss(Cause.PERSON, resource=name)
    for scope in team.limited:
        for name, limit in scope.limits.items():
            if demand.get(name, 0) > limit:
                needs, has = limited(name, demand[name]), limited(name, limit)
                return Miss(Cause.NEVER, text=f"needs {needs}, but {called(scope)}'s limit is {has}")
    return None


def _kinds(state: State, pool: Pool | None) -> Iterator[tuple[Host, int]]:
    """One host of each size, with how many there are."""
    for mask in state.layout.kinds.values():
        if hosts := mask & pool.mask if pool else mask:
            yield next(hosts_in(state.layout.hosts, hosts)), hosts.bit_count()


def _has(host: Host, resource: str) -> int:
    """With nothing broken."""
    member = host.members.get(resource)
    return member.full if member else host.capacity[resource]


def _holds(host: Host, shape: Shape) -> int:
    member = host.members.get(shape.resource)
    if member and member.devices and len(member.devices) < shape.gpus:
        return 0
    most = member.full * (CARD // shape.least(member.pool)) if member and shape.shares else 1_000_000
    return min((most, *(_has(host, name) // wanted for name, wanted in shape.requests)))


def _no_card(podset: PodSet) -> str:
    pool, memory = podset.pool, podset.shape.task.gpu_memory
    if not (pool and podset.shape.shares and pool.members) or podset.shape.parts_on(pool):
        return ""
    if not pool.by_memory:
        return f"task {podset.task} needs a part of a GPU, but {pool.name} can share none; see its status"
    needs = f"task {podset.task} needs {quantity('memory', memory)} of GPU memory"
    if (largest := max(pool.by_memory)) == 1:
        return f"{needs}, but that of {pool.name}'s cards is not known; use gpuFraction instead"
    return f"{needs}, but the largest {pool.name} card has {quantity('memory', largest)}"


def _too_big(state: State, unit: Unit, podsets: list[PodSet]) -> str:
    for podset in podsets:
        if verdict := _no_card(podset):
            return verdict
        kinds, room, flavor = [], 0, f"{podset.pool.name} " if podset.pool else ""
        for host, nodes in _kinds(state, podset.pool):
            kinds.append(host)
            if (room := room + _holds(host, podset.shape) * nodes) >= podset.count:
                break
        if kinds and not room:
            largest = max(kinds, key=lambda h: (_has(h, podset.shape.resource), h.capacity["cpu"]))
            over = (
                (n, a) for n, a in podset.shape.requests if a > _has(largest, n) and not n.startswith(PORT)
            )
            name, wanted = next(over, (podset.shape.resource, podset.shape.gpus))
            member = largest.members.get(name)
            has = len(member.devices) if member and member.devices else _has(largest, name)
            return (
                f"a pod of task {podset.task} needs {amount(name, wanted)}, but the largest {flavor}node, "
                f"{largest.name}, has {amount(name, has)}; ask for less in each pod"
            )
        if kinds and room < podset.count:
            pods = count(podset.count, "pod")
            return f"task {podset.task} needs {pods} at once, but all {flavor}nodes hold only {room}"
        if claim := state.claims.get(name := podset.shape.task.reservation):
            room = sum(_holds(host, podset.shape) for host in hosts_in(state.layout.hosts, claim.mask))
            if room < podset.count:
                pods = count(podset.count, "pod")
                return f"task {podset.task} needs {pods} at once, but reservation {name} holds only {room}"
    level_name = unit.job.spec.required_level
    for pool, load in loads_by_pool(podsets).items():
        gpus = load / CARD
        level = level_named(pool, level_name)
        most = pool.by_full.pods(1, -1) if level is None else 0
        for domain in () if level is None else pool.domains[level].values():
            if (most := max(most, pool.by_full.pods(1, domain.mask))) >= gpus:
                break
        if pool.members and most < gpus:
            place = f"the largest {level_name} of" if level is not None else "all of"
            return f"needs {gpus_text(load)} at once, but {place} {pool.name} has {most}"
    return ""


def _pods_in_quota(account: Account, shape: Shape) -> int:
    pool, gpus = account.pool, shape.gpus
    if shape.shares:
        return account.total * (CARD // shape.least(pool))
    node = pool.size[pool.node_level]
    per_cell = [nodes * (node // gpus) for nodes in pool.nodes_in]
    per_cell += [size // gpus for size in pool.size[pool.node_level + 1 : -1]]
    return sum(map(mul, account.promised, per_cell)) + account.promised[-1] // gpus


def _within_quota(state: State, unit: Unit, podsets: list[PodSet]) -> bool:
    account, claims, spec = unit.job.team.account, state.claims.values(), unit.job.spec
    podsets = [
        podset for podset in podsets if not any(c.serves(spec, podset.shape.task.reservation) for c in claims)
    ]
    fit = (p.count <= _pods_in_quota(account(p.pool), p.shape) for p in podsets if p.pool and p.shape.gpus)
    return all(fit) and all(
        load <= CARD * account(pool).total for pool, load in loads_by_pool(podsets).items()
    )


def _beyond_quota(line: EqualJobs, podsets: list[PodSet], eligible: bool) -> str:
    for pool, load in () if eligible and line.may_own else loads_by_pool(podsets).items():
        account, gpus = line.team.account(pool), load / CARD
        limit = account.quota.borrow_limit if account.quota else None
        needs = f"needs {gpus_text(load, pool.name)}"
        start = f"{needs}, but team {line.team.name}'s whole quota is {quota_text(account)}"
        if not pool.members:
            continue
        if not line.may_borrow:
            return f"{start}, and a Guaranteed job never borrows; ask for less, or make it Flexible"
        if limit is not None and gpus > account.total + limit:
            return f"{start} and its borrowLimit is {limit}"
        for one in account.above:
            if one.limit is not None and gpus > one.total + one.limit:
                return f"{needs}, but {called(one.team)} has {one.total} and a borrowLimit of {one.limit}"
    return ""
