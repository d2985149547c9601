"""What the statuses of flavors, teams and reservations say. Read it after a cycle."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from gpuyard.engine.cluster import prospects
from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import NodeInFlavor, Pool
from gpuyard.engine.cluster.hosts import hosts_in
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.model import CARD, Node, in_gpus, total_gpus
from gpuyard.engine.plan import FlavorReport, QuotaReport, ReservationReport, TeamReport
from gpuyard.engine.timeline import windows
from gpuyard.engine.timeline.reservation_costs import gpus_in
from gpuyard.engine.wording import count, level_text, some


@dataclass(frozen=True, slots=True)
class Outsider:
    """The GPUs of one flavor that a pod outside the queue holds."""

    pod: str
    team: str
    node: str
    flavor: str
    resource: str
    gpus: int
    in_quota: bool


def outsiders(state: State) -> list[Outsider]:
    found, used = [], Counter[Account]()
    for seen in sorted(state.outside, key=lambda seen: seen.pod.name):
        pod, members = seen.pod, seen.host.members if seen.host else {}
        for resource, gpus in (entry for entry in seen.requests if entry[0] in members):
            account = state.team(seen.payer).account(members[resource].pool)
            used[account] += gpus
            where = pod.node, account.pool.name, resource
            found.append(Outsider(pod.name, seen.payer, *where, gpus, used[account] <= account.total))
    return found


def flavor_report(state: State, name: str) -> FlavorReport:
    pool = state.layout.pools[name]
    members = [member for member in pool.members if not member.host.bit & state.layout.prospects]
    capacity, most = sum(member.full for member in members), sum(member.full for member in pool.members)
    healthy = sum(_outside_maintenance(member, state.now) for member in members if member.sound)
    promised = sum(_promised(account) for account in pool.accounts.values())
    used = sum(_in_quota(a) + _borrowed(a) for a in pool.accounts.values())
    exist = "can exist" if pool.flavor.autoscale else "exist"
    problems = [f"{promised} GPUs are promised but only {most} {exist}"] if promised > most else []
    problems += [f"short of {level_text(pool, level, n)}" for level, n in _deficits(pool).items()]
    if prospects.may_add(state.layout, pool) and not pool.mask & state.layout.prospects:
        problems.append("spec.autoscale has no effect: a node with its labels would belong to another flavor")
    problems += _untileable(pool)
    problems += [problem for account in pool.accounts.values() for problem in _unshaped(account)]
    problems += [f"node {node.name} is out of use: {node.problem}" for node in _doubtful(state, pool)][:5]
    short = max((n * pool.size[level] for level, n in _deficits(pool).items()), default=0)
    short += sum(_damaged(account) + _promised(account) - account.total for account in pool.accounts.values())
    nodes = [member.host.node for member in members]
    broken = tuple(f"node {node.name} takes no new work: {node.broken}" for node in nodes if node.broken)
    suspects = tuple(state.suspects[node.name] for node in nodes if node.name in state.suspects)
    awaited = pool.mask & prospects.claimed(state)
    used -= sum(seat.load for host in hosts_in(state.layout.hosts, awaited) for seat in host.seats)
    counts = len(members), capacity, healthy, promised, in_gpus(used), short
    return FlavorReport(*counts, tuple(problems), broken, suspects, awaited.bit_count())


def _outside_maintenance(member: NodeInFlavor, now: float) -> int:
    open_now = (c for c in member.host.claims if c.reservation and not c.team and c.start <= now)
    return max(member.gpus - sum(gpus_in(claim, member.host, member.pool) for claim in open_now), 0)


def _doubtful(state: State, pool: Pool) -> list[Node]:
    return [n for n in state.nodes.values() if n.problem and set(n.labels) >= set(pool.flavor.labels)]


def _promised(account: Account) -> int:
    return account.total + sum(shape * n for shape, n in account.unshaped if isinstance(shape, int))


def _in_quota(account: Account) -> int:
    return CARD * account.in_quota - account.unfilled + account.reserved


def _borrowed(account: Account) -> int:
    return account.borrowed + CARD * max(account.outside - account.total, 0)


def _deficits(pool: Pool) -> dict[int, int]:
    """The levels at which something is promised that the healthy hardware can't give."""
    levels = [level for level in range(len(pool.levels)) if pool.unbound[level]]
    return {level: min(-pool.slack(level), pool.unbound[level]) for level in levels if pool.slack(level) < 0}


def _damaged(account: Account) -> int:
    """GPUs of its bound cells that are on hardware which is out of use."""
    pool, short = account.pool, 0
    for cell in account.cells.values():
        good = sum(member.gpus for member in cell.members if member.sound)
        short += max(pool.size[cell.level] - good, 0)
    return short


def _untileable(pool: Pool) -> list[str]:
    problems = []
    node = pool.size[pool.node_level]
    for wide, narrow in pairwise(pool.size[pool.node_level : -1]):
        if wide % narrow:
            problems.append(
                f"cells of {narrow} GPUs don't divide {'the node' if wide == node else 'cells'} of {wide}"
            )
    for level in range(pool.guarded[0], pool.node_level + 1) if pool.guarded else ():
        sizes = sorted({pool.by_full.pods(1, domain.mask) for domain in pool.domains[level].values()})
        if len(sizes) > 1 and (level in pool.guarded or level == pool.node_level):
            problems.append(
                f"{pool.levels[level]}s are not uniform: "
                f"they have {some([str(size) for size in sizes], 5)} GPUs, and a cell is {pool.size[level]}"
            )
    return problems


def _unshaped(account: Account) -> list[str]:
    pool, team = account.pool, account.team.name
    levels = ", ".join(str(level) for level in pool.levels[: pool.node_level + 1])
    return [
        f"team {team}'s cells of {shape} GPUs don't fit {pool.name} nodes of {pool.size[pool.node_level]}"
        if isinstance(shape, int)
        else f"team {team}'s cells name the level {shape}, but {pool.name} has only {levels}"
        for shape, _ in account.unshaped
    ]


def team_report(state: State, name: str) -> TeamReport:
    tree, team = state.tree, state.team(name)
    own = _own_report(state, team)
    if team.members:
        parts = [own, *(_own_report(state, member) for member in team.members)]
        by_flavor: dict[str, list[QuotaReport]] = {}
        for quota in (quota for part in parts for quota in part.quotas):
            by_flavor.setdefault(quota.flavor, []).append(quota)
        quotas = tuple(map(_sum, by_flavor.values()))
        own = TeamReport(quotas, sum(p.running for p in parts), sum(p.waiting for p in parts), own.problems)
    misplaced, teams = tuple(tree.problems.get(name, ())[:5]), tuple(tree.children.get(name, ()))
    return replace(own, misplaced=misplaced, department=tree.parent.get(name, ""), teams=teams)


def _sum(quotas: list[QuotaReport]) -> QuotaReport:
    return QuotaReport(
        quotas[0].flavor,
        sum(one.promised for one in quotas),
        total_gpus(one.in_quota for one in quotas),
        total_gpus(one.borrowed for one in quotas),
        sum(one.short for one in quotas),
        sum(one.outside for one in quotas),
    )


def _own_report(state: State, team: TeamState) -> TeamReport:
    quotas, problems = [], []
    for quota in team.spec.quotas:
        pool = state.layout.pools.get(quota.flavor)
        if pool is None:
            quotas.append(QuotaReport(quota.flavor, quota.gpus, 0, 0, quota.gpus))
            problems.append(f"there is no flavor {quota.flavor}")
            continue
        account = team.account(pool)
        lacking = {level: min(n, account.unbound[level]) for level, n in _deficits(pool).items()}
        texts = (level_text(pool, level, n) for level, n in lacking.items() if n)
        problems += [f"{pool.name} is short of {text} of its own" for text in texts]
        if damaged := _damaged(account):
            problems.append(f"{count(damaged, 'GPU')} of its {pool.name} cells are out of use")
        problems += _unshaped(account)
        short = sum(n * pool.size[level] for level, n in lacking.items()) + damaged
        short += _promised(account) - account.total
        in_quota, borrowed = in_gpus(_in_quota(account)), in_gpus(_borrowed(account))
        quotas.append(QuotaReport(pool.name, _promised(account), in_quota, borrowed, short, account.outside))
    gangs = [unit for unit in (*team.owners, *team.borrowers) if not unit.extra]
    running = sum(unit.started for unit in gangs)
    waiting = sum(len(line.units) for line in team.queue if not line.head.extra) + len(gangs) - running
    return TeamReport(tuple(quotas), running, waiting, tuple(problems))


def reservation_report(state: State, name: str) -> ReservationReport:
    verdict, claim = state.verdicts[name], state.claims.get(name)
    if claim is None:
        return verdict
    units = (unit for unit in windows.intruders(claim) if unit.in_quota)
    stuck = (u for u in units if not u.job.spec.portability or u.extra or state.now >= claim.due(u.job.spec))
    blockers = sorted({unit.job.spec.name for unit in stuck})
    if not blockers:
        return verdict
    message = f"{verdict.message}; in-quota work that can't be moved is in the way: {some(blockers, 10)}"
    return replace(verdict, blockers=tuple(blockers), message=message)
